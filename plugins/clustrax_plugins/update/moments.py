"""Per-cluster sums about the centers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

import clustrax as cx


class Moments(NamedTuple):
    """Weighted sums over each cluster's rows x, about its center c.

    For hard labels, summing x - c keeps a tight cluster's mean exact wherever it lies.
    """

    mass: Float[Array, " k"]  # of 1
    offset: Float[Array, "k d"]  # of x - c
    error: Float[Array, " k"]  # of |x - c|²

    @classmethod
    def of_labels(
        cls, tile: cx.Tile, labels: Int[Array, " rows"], times: Float[Array, " rows"] | float = 1
    ) -> "Moments":
        """With each row counted so many `times`."""
        points = tile.centers.points

        def total(values: Array) -> Array:
            return tile.sum_by_label((values.T * times).T, labels, len(points))

        offsets = tile.x - cx.kernels.take(points, labels)
        if offsets.shape[1] > cx.kernels.NARROW:
            errors = (offsets**2).sum(1)
            return cls(total(jnp.ones_like(errors)), total(offsets), total(errors))
        errors = jax.tree.reduce(jnp.add, [column**2 for column in offsets.T])
        sums = total(jnp.column_stack([jnp.ones_like(errors), errors, offsets]))
        return cls(sums[:, 0], sums[:, 2:], sums[:, 1])

    @classmethod
    def of_pulls(cls, tile: cx.Tile, pulls: Float[Array, "k rows"]) -> "Moments":
        points, active, scale = tile.centers
        pulls = tile.weighted(pulls)
        mass = pulls.sum(1)
        # About no other origin: this way a mean is as fine as the rows around it.
        offset = cx.kernels.matmul(pulls, tile.x) - mass[:, None] * points
        error = (pulls * jnp.where(active[:, None], tile.distances, 0)).sum(1) / scale
        return cls(mass, offset, error)

    @property
    def to_mean(self) -> Float[Array, "k d"]:
        """From each center to the mean of its rows; 0 if it has none."""
        return per_mass(self.offset, self.mass)

    def moved(self, shift: Float[Array, "k d"]) -> "Moments":
        """The same sums about c + shift."""
        offset = self.offset - self.mass[:, None] * shift
        return Moments(self.mass, offset, self.error - (shift * (self.offset + offset)).sum(1))


def per_mass(sums: Float[Array, "k d"], mass: Float[Array, " k"]) -> Float[Array, "k d"]:
    """Means, and 0 where there is no mass."""
    return sums / jnp.where(mass > 0, mass, jnp.inf)[:, None]
