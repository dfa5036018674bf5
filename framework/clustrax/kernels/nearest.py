"""The nearest point to each row, and how safely it is the nearest.

`argmin` is slow on a CPU and a minimum of integers is fast. Non-negative floats sort like their
bit patterns, so each distance becomes an integer key with the point's index in its lowest bits.
Rows whose two smallest keys are within the error of this get a second look.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from clustrax.kernels.distances import (
    NARROW,
    Rows,
    Targets,
    by_differences,
    cross_term,
    rounding,
    second_look,
)
from clustrax.kernels.hardware import Hardware


class Nearest(NamedTuple):
    """Each row's nearest point, the first in a tie."""

    labels: Int[Array, " rows"]
    # At most the distance to any other point minus that to the nearest. Not squared.
    margins: Float[Array, " rows"]


def nearest(rows: Rows, targets: Targets, hardware: Hardware) -> Nearest:
    """The labels that exact differences give."""
    (x, norms), targets = lax.stop_gradient((rows, targets))
    k, d = targets.points.shape
    index_mask = (1 << (k - 1).bit_length()) - 1
    relative = rounding(x) + (index_mask + 1) * float(jnp.finfo(x.dtype).eps)

    if d <= NARROW:
        columns = list(lax.optimization_barrier(x.T))
        terms, unroll, absolute = (targets.points,), 8, jnp.zeros((), x.dtype)

        def square(point: Array) -> Array:
            return sum((column - point[i]) ** 2 for i, column in enumerate(columns))

    else:
        terms, unroll = (cross_term(x, targets), targets.norms), 16
        # The error follows |x|² + |c|², and |c|² ≤ 2 |x|² + 2 |x - c|².
        absolute = 3 * rounding(x) * norms * targets.scale.max()
        relative += rounding(x)

        def square(cross: Array, norm: Array) -> Array:
            return norms + cross + norm

    @jax.jit  # Traced once, however often it is unrolled.
    def key(index: Array, scale: Array, barred: Array, *terms: Array) -> Array:
        distance = square(*terms) * scale + barred
        return _as_int(distance) & ~index_mask | index

    index = jnp.arange(k, dtype=_as_int(x).dtype)
    per_point = (index, targets.scale, targets.barred, *terms)
    if hardware.is_cpu:
        first, second = _two_smallest_by_groups(key, per_point, len(x), unroll)
    else:
        first, second = _two_smallest(jax.vmap(key)(*per_point))

    upper = _as_float(first & ~index_mask) * (1 + relative) + absolute
    lower = _as_float(second & ~index_mask) * (1 - relative) - absolute
    margins = jnp.sqrt(jnp.maximum(lower, 0)) - jnp.sqrt(jnp.maximum(upper, 0))
    labels = (first & index_mask).astype(jnp.int32)
    labels = second_look(labels, ~(margins > 0), _first_smallest, x, targets, hardware)
    return Nearest(labels, margins)


def _first_smallest(distances: Float[Array, "k rows"]) -> Int[Array, " rows"]:
    return lax.argmin(distances, 0, jnp.int32)


def _two_smallest(keys: Int[Array, "k rows"]) -> tuple[Int[Array, " rows"], Int[Array, " rows"]]:
    first = keys.min(0)
    return first, jnp.where(keys == first, _infinity(keys), keys).min(0)


def _two_smallest_by_groups(
    key: Callable[..., Int[Array, " rows"]], per_point: Sequence[Array], rows: int, unroll: int
) -> tuple[Int[Array, " rows"], Int[Array, " rows"]]:
    """The two smallest keys, by one vectorized loop over rows for each few points."""
    k = len(per_point[0])
    groups = -(-k // unroll)
    size = -(-k // groups)

    def body(group: Array, pair: Array) -> Array:
        # The last group steps back to fit, and bars the points that it meets again.
        index, scale, barred, *terms = (
            lax.dynamic_slice_in_dim(a, group * size, size, allow_negative_indices=False)
            for a in per_point
        )
        barred = jnp.where(index < group * size, jnp.inf, barred)
        first, second = _as_int(pair.real), _as_int(pair.imag)
        for point in zip(index, scale, barred, *terms, strict=True):
            new = key(*point)
            first, second = jnp.minimum(first, new), jnp.minimum(second, jnp.maximum(first, new))
        # XLA gives each output its own loop, so two keys travel as one complex number.
        return lax.complex(_as_float(first), _as_float(second))

    far = _as_float(jnp.full(rows, _infinity(per_point[0])))
    pair = lax.fori_loop(jnp.int32(0), jnp.int32(groups), body, lax.complex(far, far))
    return _as_int(pair.real), _as_int(pair.imag)


def _as_int(a: Array) -> Array:
    return lax.bitcast_convert_type(a, np.dtype(f"i{a.dtype.itemsize}"))


def _as_float(a: Array) -> Array:
    return lax.bitcast_convert_type(a, np.dtype(f"f{a.dtype.itemsize}"))


def _infinity(keys: Array) -> np.ndarray:
    return np.array(np.inf, f"f{keys.dtype.itemsize}").view(keys.dtype)
