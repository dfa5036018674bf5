from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import clustrax as cx


class Standardize(cx.Transform):
    """Give each column a weighted mean of 0 and variance of 1. A constant column becomes 0."""

    mean: Float[Array, " d"] | float = 0.0
    std: Float[Array, " d"] | float = 1.0

    def fit(self, data: cx.Data, key: PRNGKeyArray) -> Self:
        mean = data.mean(lambda tile: tile.x)

        def deviations(tile: cx.Tile) -> Float[Array, "rows d"]:
            return jnp.where(tile.weights[:, None] > 0, tile.x - mean, 0)

        # Each column is squared in its own unit, so a tiny one beside a huge one survives.
        reach = data.sweep(lambda tile: abs(deviations(tile)).max(0), combine="max")
        unit = jnp.where(reach > 0, reach, 1)
        std = unit * jnp.sqrt(data.mean(lambda tile: (deviations(tile) / unit) ** 2))
        frame = data.space.frame
        return type(self)(frame.leave(mean), jnp.where(std > 0, std * frame.unit, 1))

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows d"]:
        return (x - self.mean) / self.std

    def invert(self, points: Float[Array, "k d"]) -> Float[Array, "k d"]:
        return points * self.std + self.mean
