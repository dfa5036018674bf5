"""A loop that the host steers. Both ways give its result and the count of advances."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

import clustrax.engine.lanes as lanes
import clustrax.engine.team as team
from clustrax.compiling import Sealed, compiled
from clustrax.data import Data
from clustrax.engine.checkpoints import journal
from clustrax.engine.passes import Passes, passes
from clustrax.engine.rare import usual_first
from clustrax.threads import thread_pool


def in_bursts(loop: Any, data: Data, args: tuple, report: Callable) -> tuple[Any, int]:
    """Many passes in each call, by a team."""
    at_home, done = Sealed.of((loop, data)), 0
    with team.of(data.layout.lanes) as mesh:
        sealed, arguments = team.share(mesh, (at_home, Sealed.of(args)))
        state, memo = _start_team(mesh, (sealed, arguments), None)

        def on_host(end: Passes, memo: PyTree) -> tuple:
            return *jax.device_get((end.state, (end.total,))), team.parts(mesh, memo)

        while True:
            end, memo = _burst(mesh, (sealed, state), memo)
            state, before, done = end.state, done, done + int(end.done)
            if end.is_rare_due:
                state, _ = _advance(at_home, *on_host(end, memo))
                state, done = team.share(mesh, state), done + 1
            for i in range(before, done):
                report(done=i)
            if end.is_last:
                return _finish(loop, data, *on_host(end, memo)), done


def pass_by_pass(loop: Any, data: Data, args: tuple, report: Callable) -> tuple[Any, int]:
    """A call for each lane in each pass."""
    sealed = Sealed.of((loop, data))
    first, (state, last, memos) = 0, _start(loop, data, args)
    if page := (book := journal.get()) and book.page(loop, data, args):
        first, (state, last, memos) = page.read((state, last, memos))
    with thread_pool(len(memos)) as pool:
        for done in itertools.count(first):
            if page and done > first:
                page.write(done, (state, last, memos), is_last=bool(last))
            totals, memos = lanes.measure_lanes(pool, sealed, data, state, memos)
            if np.asarray(last):
                break
            report(done=done)
            state, last = _advance(sealed, state, totals, memos)
    return _finish(loop, data, state, totals, memos), done


@team.program
def _start_team(shared: tuple[Sealed, Sealed], _: None) -> tuple[PyTree, PyTree]:
    (loop, data), args = (sealed.open() for sealed in shared)
    state, memo = loop.start(data, *args)
    return state, lanes.own(memo, data.layout)


@team.program
def _burst(shared: tuple[Sealed, PyTree], memo: PyTree) -> tuple[Passes, PyTree]:
    (loop, data), state = shared[0].open(), shared[1]
    return passes(loop, data, state, memo, burst=data.layout.burst)


@compiled
def _start(loop: Any, data: Data, args: tuple) -> tuple:
    state, memo = loop.start(data, *args)
    state, memo = data.layout.pin(state, per_row=False), data.layout.pin(memo, per_row=True)
    memos = tuple(lanes.part(memo, lane, data.layout) for lane in range(data.layout.lanes))
    return state, loop.is_last(state), memos


@usual_first(jax.jit)
def _advance(sealed: Sealed, state: PyTree, totals: tuple, memos: tuple) -> tuple:
    loop, data = sealed.open()
    state = loop.advance(data, state, _add(totals), lambda: lanes.join(memos, data.layout))
    return data.layout.pin(state, per_row=False), loop.is_last(state)


@usual_first(compiled)
def _finish(loop: Any, data: Data, state: PyTree, totals: tuple, memos: tuple) -> Any:
    return loop.finish(data, state, _add(totals), lanes.join(memos, data.layout))


def _add(totals: tuple) -> PyTree:
    return jax.tree.map(lambda *parts: functools.reduce(jnp.add, parts), *totals)
