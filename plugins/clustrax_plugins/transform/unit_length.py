import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

import clustrax as cx


class UnitLength(cx.Transform):
    """Scale rows and centers to length 1, which turns k-means into cosine k-means.

    A row of zeros has no direction: it gets a label, and no say in the fit.
    """

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows d"]:
        largest = abs(x).max(1, keepdims=True)  # Divided out first, so that squares are safe.
        x = x / jnp.where(largest > 0, largest, 1)
        return x / jnp.sqrt(jnp.where(largest > 0, (x * x).sum(1, keepdims=True), 1))

    def invert(self, points: Float[Array, "k d"]) -> Float[Array, "k d"]:
        return points

    def project(self, points: Float[Array, "k d"]) -> Float[Array, "k d"]:
        return self(points)

    def keeps(self, x: Float[Array, "rows d"]) -> Bool[Array, " rows"]:
        return (x != 0).any(1)
