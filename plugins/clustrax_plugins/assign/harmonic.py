from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

import clustrax as cx
from clustrax_plugins.assign.fuzzy import inverse_shares, power, sharpness


class Harmonic(cx.Assign):
    """k-harmonic means: a row costs h = 1 / Σ d^-p, and its memberships follow d^(-p - 2).

    A row pulls with d^(-p - 2) h², over a factor that all rows share. This keeps any power within
    range, and makes the cost W (mean h)^(2 / p) for total weight W: a squared distance for every p.

    `m` below 2 hardens the mean, to h = (Σ d^(-p / (m - 1)))^(1 - m). At p = 2 the centers are
    those of `Fuzzy(m)`.

    Zhang, Hsu and Dayal, "K-Harmonic Means: A Data Clustering Algorithm".
    """

    p: Float[Array, ""]
    m: Float[Array, ""]
    by_value: ClassVar[bool] = True

    def __init__(self, p: float = 2.0, m: float = 2.0) -> None:
        self.p = cx.settings.number("p", p, at_least=2, at_most=1000)
        self.m = cx.settings.number("m", m, above=1)

    def member(self, tile: cx.Tile) -> Float[Array, "k rows"]:
        return inverse_shares(tile.distances, self.p / 2 * sharpness(self.m) + 1, usual=2)

    def weigh(self, tile: cx.Tile, member: cx.Membership) -> Float[Array, "k rows"]:
        nearest, part, crowding = self._per_row(tile, member)
        floor = jnp.finfo(member.dtype).tiny ** 0.5
        boost = power(nearest / tile.survey, self.p / 2 - 1, usual=0).clip(floor, 1 / floor)
        return member * (boost * part * crowding)

    def survey(self, data: cx.Data) -> Float[Array, ""]:
        """(mean h)^(2 / p). At p = 2 no pull depends on it."""

        def per_row(tile: cx.Tile) -> tuple[Array, Array, Array]:
            tile = tile._replace(known=tile.distances)
            return self._per_row(tile, self.member(tile))

        def measure() -> Float[Array, ""]:
            nearest, _, crowding = data.map(per_row)
            log_h = self.p / 2 * jnp.log(nearest) + jnp.log(crowding)
            return jnp.exp(2 / self.p * jax.nn.logsumexp(log_h, b=data.weights / data.mass))

        return lax.cond(self.p == 2, lambda: jnp.ones_like(data.mass), measure)

    def _per_row(self, tile: cx.Tile, member: Float[Array, "k rows"]) -> tuple[Array, Array, Array]:
        """A row's least d²; that over its mean d² by membership; and h over its least d^p.

        With r for the least d² over each d², and a = p / (2 (m - 1)), the second is
        Σ r^(a + 1) / Σ r^a and the largest membership is 1 / Σ r^(a + 1). So their product is
        1 / Σ r^a, and no second power of k numbers is needed.
        """
        tiny = 4 * jnp.finfo(member.dtype).tiny
        nearest = jnp.maximum(cx.kernels.least(tile.distances), tiny)
        mean = (member * jnp.where(member > 0, tile.distances, 0)).sum(0)
        part = jnp.where(mean > tiny, nearest / jnp.where(mean > tiny, mean, 1), 1)
        return nearest, part, power(cx.kernels.most(member) * part, self.m - 1, usual=1)
