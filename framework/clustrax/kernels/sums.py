"""Products and sums."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from clustrax.kernels.hardware import Hardware

Combine = Literal["sum", "min", "max"]


def matmul(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """`a @ b` in full precision, where GPUs would default to TF32 and TPUs to bfloat16."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def weighted_sum(values: Float[Array, "rows *m"], weights: Float[Array, " rows"]) -> Array:
    return (weights * values).sum() if values.ndim == 1 else matmul(weights, values)


def sum_by_label(
    values: Float[Array, "rows *m"], labels: Int[Array, " rows"], k: int, hardware: Hardware
) -> Float[Array, "k *m"]:
    """Add up the rows of `values` that share a label in `range(k)`, in a reproducible order."""
    if hardware.is_cpu:
        sums = jnp.zeros((k, *values.shape[1:]), values.dtype)
        return sums.at[labels].add(values, mode="drop", wrap_negative_indices=False)
    # A GPU's scatter adds in whichever order its threads arrive.
    if k * len(labels) > 16 * hardware.tile_elements:
        return _sum_sorted(values, labels, k)
    one_hot = labels == jnp.arange(k, dtype=labels.dtype)[:, None]
    return matmul(one_hot.astype(values.dtype), values)


def _sum_sorted(values: Array, labels: Int[Array, " rows"], k: int) -> Array:
    order = jnp.argsort(labels, stable=True)
    labels, rows = labels[order], jnp.arange(len(labels))

    def double(i: Array, sums: Array) -> Array:
        earlier = rows - (1 << i)
        return sums + jnp.where((earlier >= 0) & (labels[earlier] == labels), sums[earlier].T, 0).T

    sums = lax.fori_loop(0, len(labels).bit_length(), double, values[order])
    at = jnp.where(labels != jnp.append(labels[1:], k), labels, k)  # Each label's last row.
    return jnp.zeros((k, *values.shape[1:]), values.dtype).at[at].set(sums, mode="drop")


class Total(NamedTuple):
    """A running sum, minimum or maximum."""

    value: Array
    excess: Array  # What rounding has added to a sum, taken off the next term (Kahan).

    @classmethod
    def start(cls, like: jax.ShapeDtypeStruct, combine: Combine) -> "Total":
        low, high = -jnp.inf, jnp.inf
        if jnp.issubdtype(like.dtype, jnp.integer):
            low, high = jnp.iinfo(like.dtype).min, jnp.iinfo(like.dtype).max
        neutral = {"sum": 0, "min": high, "max": low}[combine]
        return cls(jnp.full(like.shape, neutral, like.dtype), jnp.zeros(like.shape, like.dtype))

    def add(self, term: Array, combine: Combine) -> "Total":
        if combine != "sum":
            extreme = jnp.minimum if combine == "min" else jnp.maximum
            return self._replace(value=extreme(self.value, term))
        corrected = term - self.excess
        value = self.value + corrected
        return Total(value, value - self.value - corrected)
