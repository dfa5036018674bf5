"""One pass of a loop, by lanes: in a team, or each on a thread of the host."""

import dataclasses
import functools
import operator
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PyTree

import clustrax.engine.team as team
import clustrax.tiling as tiling
from clustrax.compiling import ONE_CORE, Sealed
from clustrax.data import Data
from clustrax.layout import Layout
from clustrax.threads import in_turn


def part(memo: PyTree, lane: Int[Array, ""] | int, layout: Layout) -> PyTree:
    """One lane's part of arrays with an entry for each row."""

    def of(array: Array) -> Array:
        rest = array.shape[1:]
        return array.reshape(layout.turns, layout.lanes, -1, *rest)[:, lane].reshape(-1, *rest)

    return memo if layout.lanes == 1 else jax.tree.map(of, memo)


def join(memos: tuple[PyTree, ...], layout: Layout) -> PyTree:
    """The arrays of which these are the parts."""

    def interleave(*parts: Array) -> Array:
        rest = parts[0].shape[1:]
        return jnp.stack([a.reshape(layout.turns, -1, *rest) for a in parts], 1).reshape(-1, *rest)

    return memos[0] if layout.lanes == 1 else jax.tree.map(interleave, *memos)


def own(memo: PyTree, layout: Layout) -> PyTree:
    """What this program keeps of a memo: in a team, its lane's part."""
    return part(memo, lax.axis_index(team.LANE), layout) if team.shares_out(layout) else memo


def whole(memo: PyTree, layout: Layout) -> PyTree:
    """Undoes `own`."""
    if not team.shares_out(layout):
        return memo
    stacked, lanes = lax.all_gather(memo, team.LANE), range(layout.lanes)
    return join(tuple(jax.tree.map(operator.itemgetter(i), stacked) for i in lanes), layout)


def measure(loop: Any, data: Data, state: PyTree, memo: PyTree) -> tuple[PyTree, PyTree]:
    """A whole pass, within a program."""
    if team.shares_out(data.layout):
        total, memo = loop.measure(_on(data, lax.axis_index(team.LANE)), state, memo)
        return lax.psum(total, team.LANE), memo
    if data.layout.ends_early:
        return loop.measure(_on(as_one(data), jnp.int32(0)), state, memo)
    return data.across(lambda part, own: loop.measure(part, state, own), memo)


def as_one(data: Data) -> Data:
    """The same rows, all in one lane."""
    return dataclasses.replace(data, layout=dataclasses.replace(data.layout, lanes=1))


def _on(data: Data, lane: Int[Array, ""]) -> Data:
    return dataclasses.replace(data, lane=lane)


def measure_lanes(
    pool: Executor, sealed: Sealed, data: Data, state: PyTree, memos: tuple
) -> tuple[tuple, tuple]:
    """Totals that add up to the pass's, and the new memos. `sealed` is the loop and the data."""
    if data.feed is not None:
        return _measure_stream(sealed, data, state, memos)
    # JAX queues calls and returns, so Python stays a pass ahead of the work. It runs each
    # thread's calls in order, and those of different threads side by side.
    others = [
        pool.submit(_measure_lane, sealed, np.int32(lane), state, memos[lane])
        for lane in range(1, len(memos))
    ]
    first = _measure_lane(sealed, np.int32(0), state, memos[0])
    totals, memos = zip(first, *(other.result() for other in others), strict=True)
    return totals, memos


def _measure_stream(sealed: Sealed, data: Data, state: PyTree, memos: tuple) -> tuple[tuple, tuple]:
    lanes, own = len(memos), list(memos)

    def work(numbered: tuple[int, np.ndarray]) -> PyTree:
        i, block = numbered
        partial, own[i % lanes] = _measure_block(sealed, np.int32(i), block, state, own[i % lanes])
        return jax.device_get(partial)

    # The state may come of a pass, and a source may allow only one at a time.
    jax.block_until_ready(state)
    # A block waits for the one before it in its lane.
    parts = in_turn(work, enumerate(data.feed.blocks()), lanes, ahead=lanes)  # type: ignore[union-attr]
    first = next(parts)
    total = jax.tree.map(lambda a: a.astype(np.float64) if a.dtype.kind == "f" else a, first)
    for partial in parts:
        total = jax.tree.map(np.add, total, partial)
    return (jax.tree.map(lambda a, like: a.astype(like.dtype), total, first),), tuple(own)


@functools.partial(jax.jit, donate_argnames="memo", compiler_options=ONE_CORE)
def _measure_lane(sealed: Sealed, lane: Array, state: PyTree, memo: PyTree) -> tuple:
    loop, data = sealed.open()
    if data.layout.lanes == 1:
        return measure(loop, data, state, memo)
    return loop.measure(_on(data, lane), state, memo)


@functools.partial(jax.jit, donate_argnames="memo", compiler_options=ONE_CORE)
def _measure_block(sealed: Sealed, i: Array, x: Array, state: PyTree, memo: PyTree) -> tuple:
    loop, data = sealed.open()
    turn = i // data.layout.lanes
    total, own = loop.measure(data.block(i, x), state, tiling.share(memo, turn, data.layout.turns))
    return total, tiling.put(memo, own, turn)
