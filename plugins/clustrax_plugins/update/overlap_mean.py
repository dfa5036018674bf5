from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

import clustrax as cx
from clustrax_plugins.update.mean import refilled
from clustrax_plugins.update.moments import Moments


class Overlaps(NamedTuple):
    """Weighted sums over rows x with shares z of the centers C, and residuals r = x - z C.

    `offset` is B - G C for the usual G = ZᵀZ and B = ZᵀX, without their cancellation.
    """

    mass: Float[Array, " k"]  # of z
    offset: Float[Array, "k d"]  # of z r
    error: Float[Array, " k"]  # of z |r|²
    gram: Float[Array, "k k"]  # of z zᵀ
    excess: Float[Array, " k"]  # What rounding has added to `error` over a stream.

    def moved(self, shift: Float[Array, "k d"]) -> "Overlaps":
        """The same sums about C + shift. Of `error`, only the total stays exact."""
        offset = self.offset - cx.kernels.matmul(self.gram, shift)
        error = self.error - (shift * (self.offset + offset)).sum(1)
        return self._replace(offset=offset, error=error)


class OverlapMean(cx.Update):
    """Lower the squared distances from rows to their images, the means of centers by pull.

    Centers move one at a time, each to its best place given the others, so the cost cannot rise.
    With a hard assignment this is `Mean`.
    """

    by_value: ClassVar[bool] = True

    def stats(self, tile: cx.Tile, pull: cx.Membership) -> Overlaps:
        if pull.ndim == 1:
            pull = jax.nn.one_hot(pull, len(tile.centers.points), dtype=tile.data.dtype, axis=0)
        total = pull.sum(0)
        part = 1 / jnp.where(total > 0, total, 1)
        residuals = tile.residuals(pull, part)
        weighted = pull * (tile.weights * part)
        error = (weighted * cx.kernels.dot(residuals, residuals)).sum(1)
        offset = cx.kernels.matmul(weighted, cx.kernels.as_matrix(residuals))
        gram = cx.kernels.matmul(weighted * part, pull.T)
        return Overlaps(weighted.sum(1), offset, error, gram, jnp.zeros_like(error))

    def cost(self, centers: cx.Centers, stats: Overlaps) -> Float[Array, ""]:
        return jnp.maximum(stats.error.sum(), 0)

    def apply(
        self, data: cx.Data, centers: cx.Centers, stats: Overlaps, state: PyTree
    ) -> tuple[cx.Centers, PyTree]:
        # No image depends on an unused center, so it can move to a far row at no cost.
        points, _ = refilled(data, centers, Moments(*stats[:3]))
        points, _ = _move_in_turn(data, points, stats, centers.active)
        return centers._replace(points=points), state

    def absorb(
        self, tile: cx.Tile, pull: cx.Membership, stats: Overlaps
    ) -> tuple[cx.Centers, Overlaps]:
        """Add the row's sums, then move its own centers in turn."""
        more = self.stats(tile, pull)
        errors = cx.kernels.Total(stats.error, stats.excess)
        stats = jax.tree.map(jnp.add, stats, more)._replace(error=more.error)
        points, stats = _move_in_turn(tile.data, tile.centers.points, stats, more.mass > 0)
        error, excess = errors.add(stats.error, "sum")
        return tile.centers._replace(points=points), stats._replace(error=error, excess=excess)


def _move_in_turn(
    data: cx.Data, points: Float[Array, "k d"], stats: Overlaps, movers: Bool[Array, " k"]
) -> tuple[Float[Array, "k d"], Overlaps]:
    gram, slots = stats.gram, jnp.arange(len(points), dtype=jnp.int32)
    movers &= jnp.diagonal(gram) > 0

    def next_from(slot: Array) -> Array:
        return jnp.where(movers & (slots >= slot), slots, len(slots)).min()

    def move(state: tuple) -> tuple:
        j, points, offset, error = state
        point = points[j] + offset[j] / gram[j, j]
        shift = point - points[j]  # What rounding leaves undone stays in the offset.
        error = error.at[j].add(-(shift * (2 * offset[j] - gram[j, j] * shift)).sum())
        return next_from(j + 1), points.at[j].set(point), offset - gram[j, :, None] * shift, error

    start = next_from(slots[0]), points, stats.offset, stats.error
    _, points, offset, error = cx.repeat(data, lambda state: state[0] < len(slots), move, start)
    return points, stats._replace(offset=offset, error=error)
