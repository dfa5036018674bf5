from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

import clustrax as cx


class Fuzzy(cx.Assign):
    """Fuzzy c-means: memberships u ∝ d^(-2 / (m - 1)) add up to 1, and a row pulls with u^m.

    Bezdek, "Pattern Recognition with Fuzzy Objective Function Algorithms".
    """

    m: Float[Array, ""]
    by_value: ClassVar[bool] = True

    def __init__(self, m: float = 2.0) -> None:
        self.m = cx.settings.number("m", m, above=1)

    def member(self, tile: cx.Tile) -> Float[Array, "k rows"]:
        return inverse_shares(tile.distances, sharpness(self.m), usual=1)

    def weigh(self, tile: cx.Tile, member: cx.Membership) -> Float[Array, "k rows"]:
        return power(member, self.m, usual=2)


def sharpness(m: Float[Array, ""]) -> Float[Array, ""]:
    """1 / (m - 1), which stays finite if m has rounded to 1."""
    return 1 / jnp.maximum(m - 1, 2.0**-60)


def inverse_shares(
    distances: Float[Array, "k rows"], exponent: Float[Array, ""], usual: int
) -> Float[Array, "k rows"]:
    """Shares of 1 in proportion to distances^-exponent. A center that a row is on takes it all."""

    def shares(parts: Float[Array, "k rows"]) -> Float[Array, "k rows"]:
        return parts * (1 / parts.sum(0))

    def ratios() -> Float[Array, "k rows"]:
        """At most 1, so that no power of them overflows."""
        return jnp.where(distances > 0, cx.kernels.least(distances) / distances, 1)

    floor = jnp.finfo(distances.dtype).tiny ** 0.75
    fast = lax.cond(
        exponent == usual,
        lambda: shares(1 / (distances + floor) if usual == 1 else ratios() ** usual),
        lambda: shares(_raised(ratios(), exponent)),
    )
    is_finite = distances < jnp.inf
    logs = jnp.log(jnp.where(is_finite & (distances > floor), distances, floor))
    return cx.kernels.with_slope(fast, jax.nn.softmax(-exponent * logs, 0, where=is_finite))


def power(base: Float[Array, "*shape"], exponent: Float[Array, ""], usual: int) -> Array:
    """`base ** exponent`, and far faster for the usual exponent."""
    fast = lax.cond(exponent == usual, lambda: base**usual, lambda: _raised(base, exponent))
    is_usable = base > jnp.finfo(base.dtype).tiny ** 0.75
    plain = jnp.where(is_usable, _raised(jnp.where(is_usable, base, 1), exponent), 0)
    return cx.kernels.with_slope(fast, plain)


def _raised(base: Float[Array, "*shape"], exponent: Float[Array, ""]) -> Array:
    return jnp.exp(exponent * jnp.log(base))  # These vectorize, and `**` does not.
