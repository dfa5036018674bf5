"""Grouping rows without a sort: by equal values, and by the root of a forest."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Shaped, UInt32

from clustrax.kernels.selection import put, take

_GOLDEN = np.uint32(0x9E3779B1)


def first_equal(values: Int[Array, "n m"], among: Bool[Array, " n"]) -> Int[Array, " n"]:
    """For each row `among` those that count, the first with the same values. The others get n.

    Rows are hashed, and the first in each bucket settles its equals. The rest hash again.
    """
    n = len(values)

    def settle(state: tuple) -> tuple:
        firsts, is_open, salt = state
        first = first_alike(hashes(values, salt), is_open)
        found = is_open & (take(values, first) == values).all(1)
        return jnp.where(found, first, firsts), is_open & ~found, salt + _GOLDEN

    start = jnp.full(n, n, jnp.int32), among, _GOLDEN
    return lax.while_loop(lambda state: state[1].any(), settle, start)[0]


def first_alike(hashed: UInt32[Array, " n"], among: Bool[Array, " n"]) -> Int[Array, " n"]:
    """For each row `among` those that count, the first in its bucket. Few hashes share one."""
    n, bits = len(hashed), len(hashed).bit_length()
    buckets = jnp.where(among, hashed >> 32 - bits, 1 << bits).astype(jnp.int32)
    rows, table = jnp.arange(n, dtype=jnp.int32), jnp.full(1 << bits, n, jnp.int32)
    return take(table.at[buckets].min(rows, mode="drop", wrap_negative_indices=False), buckets)


def hashes(values: Shaped[Array, "n m"], salt: Any = _GOLDEN) -> UInt32[Array, " n"]:
    """A hash of each row's bits. The salt is a 32-bit number, or a column of one for each row."""
    words = lax.bitcast_convert_type(values, jnp.uint32).reshape(len(values), -1)
    columns = jnp.arange(words.shape[1], dtype=jnp.uint32)
    return _mix(words ^ _mix(salt + columns)).sum(1, dtype=jnp.uint32)


def _mix(words: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    for shift in (16, 15):
        words = (words ^ words >> shift) * _GOLDEN
    return words


def roots(parents: Int[Array, " n"]) -> Int[Array, " n"]:
    """Where each row's line of parents ends. A root is its own parent."""
    return lax.while_loop(lambda up: (take(up, up) != up).any(), lambda up: take(up, up), parents)


def inverse(order: Int[Array, " m"], n: int, missing: int = 0) -> Int[Array, " n"]:
    """Where each number below n stands in `order`."""
    return put(jnp.full(n, missing, jnp.int32), order, jnp.arange(len(order), dtype=jnp.int32))
