"""Squared distances from a tile of rows to a set of points.

Narrow rows use differences, which are exact to rounding. Wide rows use the expanded square
|x|² - 2 x·c + |c|², a matrix product, which cancels when x and c are close together and far
from the origin; rows where that matters get a second look with differences.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Shaped

from clustrax.kernels.hardware import Hardware
from clustrax.kernels.selection import select, take
from clustrax.kernels.sums import matmul

NARROW = 8  # Up to this many columns, differences beat the product.


class Rows(NamedTuple):
    """Rows, with their squared distances from the origin of the expanded square."""

    x: Float[Array, "rows d"]
    norms: Float[Array, " rows"]


class Targets(NamedTuple):
    """Points, with the terms of the expanded square that every tile shares."""

    points: Float[Array, "k d"]
    scale: Float[Array, " k"]  # Multiplies the squared distance.
    barred: Float[Array, " k"]  # Added to it: infinity for an inactive point, else 0.
    origin: Float[Array, " d"]
    doubled: Float[Array, "k d"]  # -2 (points - origin)
    norms: Float[Array, " k"]  # |points - origin|²

    @classmethod
    def of(
        cls,
        points: Float[Array, "k d"],
        active: Bool[Array, " k"],
        scale: Float[Array, " k"],
        origin: Float[Array, " d"],
    ) -> "Targets":
        points = jnp.where(active[:, None], points, origin)
        offsets = points - origin
        barred = jnp.where(active, jnp.zeros_like(scale), jnp.inf)
        return cls(points, scale, barred, origin, -2 * offsets, (offsets**2).sum(1))


def by_differences(x: Float[Array, "rows d"], targets: Targets) -> Float[Array, "k rows"]:
    """Scaled squared distances, exact to rounding."""
    points = targets.points
    if x.shape[1] <= NARROW:
        columns = lax.optimization_barrier(x.T)
        squares = sum((column - points[:, i, None]) ** 2 for i, column in enumerate(columns))
    else:
        squares = ((x - points[:, None]) ** 2).sum(2)
    return squares * targets.scale[:, None] + targets.barred[:, None]


def cross_term(x: Float[Array, "rows d"], targets: Targets) -> Float[Array, "k rows"]:
    """-2 x·c, about the origin."""
    return matmul(targets.doubled, (x - targets.origin).T)


def rounding(x: Float[Array, "rows d"]) -> float:
    """The relative error allowed for in a sum over the columns of `x`.

    Rounding errors add up like a random walk; the worst case, linear in d, would send a large
    share of wide rows to the second look.
    """
    return (4 + 2 * math.sqrt(x.shape[1])) * float(jnp.finfo(x.dtype).eps)


def second_look(
    result: Shaped[Array, "... rows"],
    doubtful: Bool[Array, " rows"],
    exact: Callable[[Float[Array, "k batch"]], Shaped[Array, "... batch"]],
    x: Float[Array, "rows d"],
    targets: Targets,
    hardware: Hardware,
) -> Shaped[Array, "... rows"]:
    """Replace the doubtful rows' results with `exact(distances by differences)`."""
    batch = max(1, min(hardware.tile_elements // targets.points.size, len(x) // 32))

    def revise(result: Array, rows: Array) -> Array:
        revised = exact(by_differences(take(x, rows), targets))
        return result.at[..., rows].set(revised, mode="drop", wrap_negative_indices=False)

    return select(doubtful, hardware).fold(revise, result, batch)


def squared_distances(rows: Rows, targets: Targets, hardware: Hardware) -> Float[Array, "k rows"]:
    """Scaled squared distances: 0 for a row on a point, infinite for an inactive point.

    Each is good to half the digits of the dtype at worst.
    """
    x, norms = rows
    if x.shape[1] <= NARROW:
        return by_differences(x, targets)
    squares = norms + cross_term(x, targets) + targets.norms[:, None]
    distances = squares * targets.scale[:, None] + targets.barred[:, None]
    # A point that is close to x has about the norm of x.
    floor = 2 * math.sqrt(jnp.finfo(x.dtype).eps) * norms
    doubtful = (squares + targets.barred[:, None] <= floor).any(0)
    return second_look(distances, doubtful, lambda exact: exact, x, targets, hardware)
