from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

import clustrax as cx
from clustrax_plugins.transform.neighbor_graph import NeighborGraph


class MarkNoise(cx.Step):
    """Mark rows whose neighbors are over `factor` times as far as is usual in their slot.

    The usual is the median over distinct rows. Marked rows have no say in fusion.

    Args:
        label: Also label them -1, and with them new rows that lie as far from all others.
    """

    factor: Float[Array, ""]
    label: bool
    reads_labels: ClassVar[bool] = True
    needs: ClassVar = (NeighborGraph,)

    def __init__(self, factor: float = 3.0, label: bool = False) -> None:
        self.factor = cx.settings.number("The noise factor", factor, at_least=1)
        self.label = cx.settings.flag("label", label)

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        assert fit is not None
        assert fit.labels is not None
        graph, k = NeighborGraph.of(data), len(fit.clusters)
        labels = fit.labels[graph.places.rows]
        slots = jnp.where((graph.places.data.weights > 0) & (labels >= 0), labels, k)
        sizes = jnp.bincount(slots, length=k + 1)
        ordered = lax.sort((slots, graph.spacing), num_keys=2)[1]
        firsts = jnp.cumsum(sizes) - sizes
        middle = cx.kernels.take(ordered, firsts + jnp.stack([sizes - 1, sizes]) // 2).mean(0)
        limit = self.factor * middle[slots]
        return graph.places.with_noise(fit, graph.spacing > limit, limit, self.label)
