from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

import clustrax as cx

_WORD = 32  # Slots to each word of the memo.


class Overlapping(cx.Assign):
    """Each row belongs to a set of clusters, and its image is the mean of their centers.

    Rules:
        "greedy": Add centers, nearest first, while the image gets closer. In a loop, a row keeps
            its last set if that is better, so the cost cannot rise. Cleuziou, "An Extended Version
            of the k-Means Method for Overlapping Clustering".
        "threshold": Every center within the row's mean squared distance to the centers.
    """

    rule: str = eqx.field(static=True)
    by_value: ClassVar[bool] = True

    def __init__(self, rule: str = "greedy") -> None:
        self.rule = cx.settings.choice("rule", rule, ("greedy", "threshold"))

    def member(self, tile: cx.Tile) -> Float[Array, "k rows"]:
        chosen = _greedy(tile) if self.rule == "greedy" else _threshold(tile)
        return chosen.astype(tile.data.dtype)

    def weigh(self, tile: cx.Tile, member: cx.Membership) -> Float[Array, "k rows"]:
        return member * (1 / member.sum(0))

    def label(self, tile: cx.Tile, member: cx.Membership) -> Int[Array, " rows"]:
        """The nearest center in the row's set."""
        keys = cx.kernels.sort_keys(jnp.where(member > 0, tile.distances, jnp.inf))
        return cx.kernels.slot_of(keys.min(0), len(keys))

    def remember(self, tile: cx.Tile, member: cx.Membership) -> UInt32[Array, "rows words"]:
        """Each row's set, a bit for each slot."""
        bits = (member > 0).astype(jnp.uint32) << _places(len(member))[:, None] % _WORD
        words = [bits[i : i + _WORD].sum(0, dtype=jnp.uint32) for i in range(0, len(bits), _WORD)]
        return jnp.stack(words, 1)


def _places(k: int) -> UInt32[Array, " k"]:
    return jnp.arange(k, dtype=jnp.uint32)


def _threshold(tile: cx.Tile) -> Bool[Array, "k rows"]:
    distances, active = tile.distances, tile.centers.active
    mean = jnp.where(active[:, None], distances, 0).sum(0) / active.sum(dtype=distances.dtype)
    return distances <= jnp.maximum(mean, cx.kernels.least(distances))


def _greedy(tile: cx.Tile) -> Float[Array, "k rows"]:
    points, active, _ = tile.centers
    keys, k = cx.kernels.sort_keys(tile.distances), len(points)

    def add_next(state: tuple) -> tuple:
        size, growing, last, offsets, error = state
        key = jnp.where(keys > last, keys, jnp.iinfo(keys.dtype).max).min(0)
        offsets = jax.tree.map(jnp.add, offsets, tile.offsets(cx.kernels.slot_of(key, k)))
        tried = cx.kernels.dot(offsets, offsets) / (size + 1) ** 2
        growing &= (tried < error) | (size == 0)
        last, error = jnp.where(growing, key, last), jnp.where(growing, tried, error)
        return size + 1, growing, last, offsets, error

    x = tile.rows.read(tile.rows.stored)
    size, error = jnp.zeros((), points.dtype), jnp.zeros_like(tile.weights)
    start = size, error == 0, jnp.full_like(keys[0], -1), jax.tree.map(jnp.zeros_like, x), error
    _, _, last, _, error = lax.while_loop(
        lambda state: state[1].any() & (state[0] < active.sum()), add_next, start
    )
    # XLA may compute the keys again out here, and round the last one above itself.
    chosen = (keys <= last) | (
        jnp.arange(k, dtype=jnp.int32)[:, None] == cx.kernels.slot_of(last, k)
    )
    if tile.memo is None:
        return chosen.astype(points.dtype)
    bits = tile.memo.T[:, None] >> _places(min(k, _WORD))[:, None] & 1
    before = bits.reshape(-1, len(last))[:k].astype(points.dtype)
    count = lax.population_count(tile.memo).sum(1).astype(points.dtype)
    misses = tile.residuals(before, 1 / count)
    return jnp.where(cx.kernels.dot(misses, misses) < error, before, chosen)
