from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

import clustrax as cx
from clustrax_plugins.update.moments import Moments


class Mean(cx.Update):
    """Move each center to the mean of the rows, weighted by their pull on it.

    An empty cluster takes the row that is farthest from its center, with that row's duplicates,
    unless this would empty another.
    """

    by_value: ClassVar[bool] = True

    def stats(self, tile: cx.Tile, pull: cx.Membership) -> Moments:
        return Moments.of_labels(tile, pull) if pull.ndim == 1 else Moments.of_pulls(tile, pull)

    def cost(self, centers: cx.Centers, stats: Moments) -> Float[Array, ""]:
        return (centers.scale * stats.error).sum()

    def apply(
        self, data: cx.Data, centers: cx.Centers, stats: Moments, state: PyTree
    ) -> tuple[cx.Centers, PyTree]:
        points, moments = refilled(data, centers, stats)
        return centers._replace(points=points + moments.to_mean), state


def refilled(
    data: cx.Data, centers: cx.Centers, moments: Moments
) -> tuple[Float[Array, "k d"], Moments]:
    """The centers and their sums, after each empty cluster has taken a row."""
    is_due, same = _empty(centers, moments).any(), (centers.points, moments)
    return cx.rarely(data, is_due, lambda: _refill(data, centers, moments), same)


def _empty(centers: cx.Centers, moments: Moments) -> Bool[Array, " k"]:
    return centers.active & (moments.mass <= 0)


def _refill(
    data: cx.Data, centers: cx.Centers, moments: Moments
) -> tuple[Float[Array, "k d"], Moments]:
    def place(tile: cx.Tile) -> tuple[Array, Array]:
        labels = tile.nearest
        squares = ((tile.x - centers.points[labels]) ** 2).sum(1)
        return labels, jnp.where(tile.weights > 0, squares, 0)

    def more(state: tuple) -> Bool[Array, ""]:
        _, moments, _, squares = state
        return _empty(centers, moments).any() & (squares.max() > 0)

    def move_farthest(state: tuple) -> tuple:
        points, (mass, offset, error), labels, squares = state
        row = squares.argmax()
        point, donor = data.take(row), labels[row]
        copies = data.map(lambda tile: (tile.x == point).all(1))
        taken = jnp.where(copies, data.weights, 0).sum()
        left = jnp.where((labels == donor) & ~copies, data.weights, 0).sum()
        # If no row would be left, the updates aim past the last slot and are dropped.
        slot = jnp.where(left > 0, _empty(centers, state[1]).argmax(), len(points))
        giver = jnp.where((left > 0) & (mass[donor] > taken), donor, len(points))
        offset = offset.at[giver].add(taken * (points[donor] - point)).at[slot].set(0)
        mass = mass.at[giver].add(-taken).at[slot].set(taken)
        labels, squares = jnp.where(copies, -1, labels), jnp.where(copies, 0, squares)
        return points.at[slot].set(point), Moments(mass, offset, error), labels, squares

    start: tuple = centers.points, moments, *data.against(centers).map(place)
    points, moments, _, _ = cx.repeat(data, more, move_farthest, start)
    return points, moments
