from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

import clustrax as cx
from clustrax_plugins.fuse.pairs import all_pairs

METHODS = ("ward", "average", "single", "complete")


class Linkage(cx.Fusion):
    """Agglomerative clustering of up to 4,096 slots, each as its rows' weight at their mean.

    Args:
        method: "ward", "average", "single" or "complete", with scipy's distances.
        threshold: Without a requested count, merge only below this distance.

    Example:
        >>> Chain(KMeansPP(200), Lloyd(), Fuse(Linkage("average"), n_clusters=5))
    """

    method: str
    threshold: Float[Array, ""] | None
    pace: ClassVar[float] = 1

    def __init__(self, method: str = "ward", threshold: float | None = None) -> None:
        self.method = cx.settings.choice("method", method, METHODS)
        self.threshold = cx.settings.optional(cx.settings.number, "threshold", threshold, above=0)

    def __call__(self, data: cx.Data, fit: cx.Fit) -> cx.Graph:
        ends, k, labels = all_pairs(self, fit), len(fit.clusters), fit.counted_labels

        mass = data.sum_by_label(1, labels, k)
        sums = data.sweep(lambda tile, own: tile.sum_labelled(tile.x - data.origin, own, k), labels)
        unit = cx.Most(jnp.full(k, data.space.frame.unit, data.dtype))
        gaps = _gaps(mass, sums, ends)
        edges = {
            "ward": None,
            "average": gaps * mass[ends].prod(1),
            "single": cx.Least(gaps),
            "complete": cx.Most(gaps),
        }
        return cx.Graph((mass, sums, unit), ends, edges[self.method])

    def rank(self, graph: cx.Graph) -> Float[Array, " edges"]:
        mass, sums, _ = graph.nodes
        a, b = mass[graph.ends.T]
        if self.method == "ward":
            return _gaps(mass, sums, graph.ends) * jnp.sqrt(2 * a / (a + b) * b)
        return graph.edges / (a * b) if self.method == "average" else graph.edges.value

    @property
    def has_limit(self) -> bool:
        return self.threshold is not None

    def limit(self, graph: cx.Graph) -> Float[Array, ""] | float:
        return jnp.inf if self.threshold is None else self.threshold / graph.nodes[2].value[0]


def _gaps(
    mass: Float[Array, " k"], sums: Float[Array, "k d"], ends: Int[Array, "edges 2"]
) -> Float[Array, " edges"]:
    means = sums / jnp.where(mass > 0, mass, 1)[:, None]
    return lax.map(lambda mean: jnp.linalg.norm(means - mean, axis=1), means)[*ends.T]
