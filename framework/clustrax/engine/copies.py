"""Copies of a row, such as the pixels of one color, as one heavier row.

The merged table keeps its shape, and passes end early, so another count of copies compiles nothing.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

import clustrax.kernels as kernels
import clustrax.tiling as tiling
from clustrax.engine.staging import Staged


def abound(rows: Staged) -> bool:
    """Whether a narrow table seems to have at least twice as many rows as distinct ones.

    A sample's pairs tell (Chao, "Nonparametric Estimation of the Number of Classes in a
    Population"). A few very common rows, which save little, make none.
    """
    if not isinstance(rows.stored, tuple):
        return False
    n, random = int(rows.n), np.random.default_rng(0)
    sample = random.choice(n, min(n, 4 * math.isqrt(n)), replace=False, shuffle=False)
    keys = sum(np.asarray(column)[sample] * np.float64(random.random()) for column in rows.stored)
    singles, pairs = np.bincount(np.unique_counts(keys).counts, minlength=3)[1:3]
    return bool(singles**2 <= 2 * n * pairs)


def merged(rows: Staged) -> tuple[Staged, Int[np.ndarray, " n"]]:
    """Fewer rows, in the order of their first copies, and the place of each row among them."""
    with jax.enable_x64():
        stored, weights, count, places = _merged(rows.stored, rows.weights, rows.n)
    return Staged(stored, weights, count, rows.space), np.asarray(places)[: rows.n]


@jax.jit
def _merged(columns: Any, weights: Float[Array, " rows"], n: Int[Array, ""]) -> tuple:
    numbers, take = tiling.count(len(columns[0])), kernels.take
    hashes = [kernels.hashes(a[:, None], np.uint32(2 * i)) for i, a in enumerate(columns)]
    first = kernels.first_alike(jax.tree.reduce(jnp.add, hashes), numbers < n)
    # The few rows that find another one first in their bucket stay apart.
    is_copy = jax.tree.reduce(jnp.logical_and, [take(a, first) == a for a in columns])
    first = jnp.where(is_copy, first, numbers)
    kept, count = kernels.select((first == numbers) & (numbers < n), kernels.CPU)
    ranks = kernels.inverse(jnp.where(numbers < count, kept, len(kept)), len(kept))
    places = take(ranks, first)
    # In float64, or the weight of very many copies would stop growing.
    sums = kernels.sum_by_label(weights.astype(jnp.float64), places, len(places), kernels.CPU)
    return tuple(take(a, kept) for a in columns), sums.astype(weights.dtype), count, places
