"""The two moves of Fritzke, "Breathing K-Means"."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

import clustrax as cx
from clustrax_plugins.init.sampling import uniforms

_NUDGE = 0.01  # Of the root mean square error.


class BreatheIn(cx.Step):
    """Add `slots` slots, with centers beside the `depth` centers of largest error.

    `depth` is at most `slots`, and by default the same. Another depth compiles nothing.
    """

    slots: int
    depth: np.int32
    reads_labels: ClassVar[bool] = True
    gives_labels: ClassVar[bool] = False
    by_value: ClassVar[bool] = True

    def __init__(self, slots: int, depth: int | None = None) -> None:
        self.slots = cx.settings.count("slots", slots)
        self.depth = np.int32(cx.settings.count("depth", slots if depth is None else depth))

    def objection(self, before: cx.Piece) -> str | None:
        return "it needs the errors that a loop measures" if getattr(before, "needs", ()) else None

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        assert fit is not None
        self.check_stats(fit.stats, "error")
        (points, active, _), error = fit.centers, fit.stats.error
        places = jnp.arange(self.slots)
        worst = cx.kernels.take(jnp.argsort(jnp.where(active, -error, jnp.inf)), places)
        nudges = uniforms(key, (self.slots, data.columns)).astype(data.dtype) - 0.5
        added = points[worst] + _NUDGE * jnp.sqrt(error.sum() / data.mass) * nudges
        used = places < jnp.minimum(self.depth, active.sum())
        return cx.Fit.at(cx.Centers.at(jnp.vstack([points, added]), jnp.append(active, used)))


class BreatheOut(cx.Step):
    """Take away the last `slots` slots, and as many centers as they hold.

    The centers to go are those whose loss adds least to the SSE. Each one's nearest neighbor is
    spared, since the two look cheap only as long as the other stays.
    """

    slots: int
    gives_labels: ClassVar[bool] = False
    by_value: ClassVar[bool] = True

    def __init__(self, slots: int) -> None:
        self.slots = cx.settings.count("slots", slots)

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        if fit is None or len(fit.clusters) <= self.slots:
            raise ValueError("BreatheOut needs spare centers: put `BreatheIn` before it.")
        centers = cx.Centers.at(fit.centers.points, fit.centers.active)
        losses = data.against(centers).sweep(_losses)
        neighbors, _ = centers.neighbors

        def remove(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            kept, spared = state
            free = jnp.where((kept & ~spared).any(), kept & ~spared, kept)
            slot = jnp.where(free, losses, jnp.inf).argmin()
            return kept.at[slot].set(False), spared.at[neighbors[slot]].set(True)

        start = centers.active, jnp.zeros_like(centers.active)
        kept, _ = lax.fori_loop(0, centers.active[-self.slots :].sum(), remove, start)
        order = jnp.argsort(~kept)[: -self.slots]
        return cx.Fit.at(cx.Centers.at(centers.points[order], kept[order]))


def _losses(tile: cx.Tile) -> Float[Array, " k"]:
    """What each center's rows would add to the SSE by going to their second nearest."""
    labels, (rivals, _), _ = tile.ranking(rivals=2)
    first, second = tile.offsets(labels), tile.offsets(rivals)
    extra = cx.kernels.dot(second, second) - cx.kernels.dot(first, first)
    return tile.sum_by_label(extra, labels, len(tile.centers.points))
