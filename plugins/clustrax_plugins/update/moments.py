"""Per-cluster sums about the centers."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

import clustrax as cx


class Moments(NamedTuple):
    """Weighted sums over each cluster's rows x, about its center c.

    Summing x - c rather than x keeps a tight cluster's mean exact wherever it lies.
    """

    mass: Float[Array, " k"]  # of 1
    offset: Float[Array, "k d"]  # of x - c
    error: Float[Array, " k"]  # of |x - c|²

    @classmethod
    def of_labels(cls, tile: cx.Tile, labels: Int[Array, " rows"]) -> "Moments":
        points = tile.centers.points
        offsets = tile.x - cx.kernels.take(points, labels)
        errors = (offsets**2).sum(1, keepdims=True)
        terms = jnp.concatenate([jnp.ones_like(errors), offsets, errors], 1)
        sums = tile.sum_by_label(terms, labels, len(points))
        return cls(sums[:, 0], sums[:, 1:-1], sums[:, -1])

    @classmethod
    def of_pulls(cls, tile: cx.Tile, pulls: Float[Array, "k rows"]) -> "Moments":
        points, active, scale = tile.centers
        pulls, origin = pulls * tile.weights, tile.data.origin
        mass = pulls.sum(1)
        offset = cx.kernels.matmul(pulls, tile.x - origin) - mass[:, None] * (points - origin)
        error = (pulls * jnp.where(active[:, None], tile.distances, 0)).sum(1) / scale
        return cls(mass, offset, error)

    def moved(self, shift: Float[Array, "k d"]) -> "Moments":
        """The same sums about c + shift."""
        offset = self.offset - self.mass[:, None] * shift
        return Moments(self.mass, offset, self.error - (shift * (self.offset + offset)).sum(1))
