"""Work on the few rows that a mask picks out, at a cost that follows their number."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Shaped

from clustrax.kernels.hardware import Hardware

# For each byte, the positions of its set bits, followed by those of the others.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable")


def take(array: Shaped[Array, "n ..."], indices: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """`array[indices]`, where an index out of range gets the first or last entry."""
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)


def put(array: Shaped[Array, "... n"], rows: Int[Array, " m"], values: Array) -> Array:
    """`array` with `[..., rows]` set to `values`. Row numbers past the end are dropped."""
    return array.at[..., rows].set(values, mode="drop", wrap_negative_indices=False)


class Selection(NamedTuple):
    """Row numbers in rising order, of which the first `total` are meant."""

    rows: Int[Array, " n"]
    total: Int[Array, ""]

    def fold[Carry](
        self, fn: Callable[[Carry, Int[Array, " batch"]], Carry], carry: Carry, batch: int
    ) -> Carry:
        """Run `carry = fn(carry, rows)` over the selected rows, at most `batch` at a time.

        The last batch is filled up with the row number n, which `put` drops.
        """
        n = len(self.rows)
        batch = next(size for size in range(batch, 0, -1) if n % size == 0)

        def body(i: Array, carry: Carry) -> Carry:
            rows = lax.dynamic_slice(
                self.rows, (i * batch,), (batch,), allow_negative_indices=False
            )
            meant = jnp.arange(batch, dtype=jnp.int32) < self.total - i * batch
            return fn(carry, jnp.where(meant, rows, n))

        return lax.fori_loop(
            jnp.int32(0), lax.div(self.total + batch - 1, jnp.int32(batch)), body, carry
        )


def select(mask: Bool[Array, " n"], hardware: Hardware) -> Selection:
    """The rows where `mask` holds. n is a multiple of 8."""
    n = len(mask)
    if not hardware.is_cpu:
        return Selection(jnp.nonzero(mask, size=n)[0].astype(jnp.int32), mask.sum(dtype=jnp.int32))

    # Eight rows a step, in a loop small enough for XLA to compile into one function:
    # over ten times faster than `nonzero`.
    bits = mask.reshape(-1, 8).astype(jnp.int32) << jnp.arange(8, dtype=jnp.int32)
    octets = bits.sum(1, dtype=jnp.int32)
    set_bits = jnp.asarray(_SET_BITS, jnp.int32)

    def append(i: Array, found: Selection) -> Selection:
        octet = lax.dynamic_index_in_dim(octets, i, keepdims=False, allow_negative_indices=False)
        rows = 8 * i + lax.dynamic_index_in_dim(
            set_bits, octet, keepdims=False, allow_negative_indices=False
        )
        rows = lax.dynamic_update_slice(
            found.rows, rows, (found.total,), allow_negative_indices=False
        )
        return Selection(rows, found.total + lax.population_count(octet))

    steps = jnp.where(octets.max() > 0, n // 8, 0).astype(jnp.int32)
    nothing = Selection(jnp.zeros(n, jnp.int32), jnp.int32(0))
    return lax.fori_loop(jnp.int32(0), steps, append, nothing)
