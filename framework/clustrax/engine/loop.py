"""The one driver for anything that passes over the data again and again."""

import dataclasses
import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

import clustrax.engine.lanes as lanes
import clustrax.engine.team as team
from clustrax.compiling import Sealed, compiled
from clustrax.data import Data
from clustrax.engine.checkpoints import journal
from clustrax.engine.control import choose, repeat
from clustrax.engine.rare import usual_first, without_rare
from clustrax.registry import plugins
from clustrax.threads import thread_pool


class Loop[State, Result](eqx.Module):
    """Measure the data, advance a small state, and repeat.

    A subclass supplies pure functions. `run` makes them one compiled loop or, in a stepwise fit,
    measures each lane on its own thread. The `memo` is whatever the loop keeps for each row.
    """

    @abstractmethod
    def start(self, data: Data, *args: Any) -> tuple[State, PyTree]:
        """The first state and memo, from the arguments of `run`."""

    @abstractmethod
    def measure(self, data: Data, state: State, memo: PyTree) -> tuple[PyTree, PyTree]:
        """One `data.scan`: a total that adds up over tiles, and the new memo."""

    @abstractmethod
    def advance(self, data: Data, state: State, total: PyTree, memo: Callable[[], PyTree]) -> State:
        """The next state. Calling `memo()` may cost a copy."""

    @abstractmethod
    def is_last(self, state: State) -> Bool[Array, ""]:
        """Whether to `finish` after measuring this state."""

    @abstractmethod
    def finish(self, data: Data, state: State, total: PyTree, memo: PyTree) -> Result:
        """The result."""

    def run(
        self,
        data: Data,
        *args: Any,
        task: str,
        passes: int | None = None,
        points: int | None = None,
    ) -> Result:
        """Run to the end.

        Args:
            task: What observers call this loop.
            passes: How many there will be, if that is known.
            points: How many a pass meets, if far fewer than the clusters. Short passes are not
                worth steering or sharing out.
        """
        layout = data.layout
        is_short = points is not None and not layout.hardware.length(
            layout.rows, data.columns, points
        )
        if is_short and not layout.is_streamed:
            alone = dataclasses.replace(layout, lanes=1)
            return _run_at_once(self, dataclasses.replace(data, layout=alone), args)
        if not layout.stepwise:
            return _run_at_once(self, data, args)
        report = functools.partial(plugins().hook.clustrax_progress, task=task, total=passes)
        steer = _run_in_bursts if layout.burst > 1 and journal.get() is None else _run_stepwise
        try:
            result, done = steer(self, data, args, report)
        except team.CallsBack:
            result, done = _run_stepwise(self, data, args, report)
        report(done=passes or done, total=passes or done)
        return result


@compiled
def _run_at_once[State, Result](loop: Loop[State, Result], data: Data, args: tuple) -> Result:
    state, memo = loop.start(data, *args)
    end, memo = _passes(loop, data, state, lanes.own(memo, data.layout))
    return loop.finish(data, end.state, end.total, lanes.whole(memo, data.layout))


def _run_in_bursts[State, Result](
    loop: Loop[State, Result], data: Data, args: tuple, report: Callable
) -> tuple[Result, int]:
    mesh, at_home, done = team.of(data.layout.lanes), Sealed.of((loop, data)), 0
    sealed, arguments = team.share(mesh, (at_home, Sealed.of(args)))
    state, memo = _start_team(mesh, (sealed, arguments), None)
    while True:
        end, memo = _burst(mesh, (sealed, state), memo)
        state, end = end.state, jax.device_get(end)
        before, done = done, done + int(end.done)
        if end.is_halted and not end.is_last:
            state, _ = _advance(at_home, end.state, (end.total,), team.parts(mesh, memo))
            state, done = team.share(mesh, state), done + 1
        for i in range(before, done):
            report(done=i)
        if end.is_last:
            return _finish(loop, data, end.state, (end.total,), team.parts(mesh, memo)), done


def _run_stepwise[State, Result](
    loop: Loop[State, Result], data: Data, args: tuple, report: Callable
) -> tuple[Result, int]:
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


class _Passes(NamedTuple):
    state: PyTree
    total: PyTree  # Of the latest pass.
    done: Int[Array, ""]  # How often the state has advanced.
    is_halted: Bool[Array, ""]  # The state is measured, and is the last or needs a rare branch.
    is_last: Bool[Array, ""]


def _passes(
    loop: Loop, data: Data, state: PyTree, memo: PyTree, limit: int | None = None
) -> tuple[_Passes, PyTree]:
    """Passes within a program. One with a `limit` leaves rare branches to the host."""
    measure = jax.jit(lambda state, memo: lanes.measure(loop, data, state, memo))

    def body(carry: tuple[_Passes, PyTree]) -> tuple[_Passes, PyTree]:
        (state, _, done, _, _), memo = carry
        total, memo = measure(state, memo)
        is_last, whole = loop.is_last(state), lambda: lanes.whole(memo, data.layout)

        def advance() -> tuple[PyTree, Array]:
            call = functools.partial(loop.advance, data, state, total, whole)
            new, is_due = (call(), None) if limit is None else without_rare(call)
            return (new, is_last) if is_due is None else (choose(is_due, state, new), is_due)

        new, is_halted = lax.cond(is_last, lambda: (state, is_last), advance)
        return _Passes(new, total, done + ~is_halted, is_halted, is_last), memo

    def more(carry: tuple[_Passes, PyTree]) -> Bool[Array, ""]:
        return ~carry[0].is_halted & (limit is None or carry[0].done < limit)

    total = jax.tree.map(jnp.zeros_like, measure.eval_shape(state, memo)[0])
    start = _Passes(state, total, jnp.int32(0), jnp.bool(False), jnp.bool(False))
    return repeat(data, more, body, (start, memo))


@team.program
def _start_team(shared: tuple[Sealed, Sealed], _: None) -> tuple[PyTree, PyTree]:
    (loop, data), args = (sealed.open() for sealed in shared)
    state, memo = loop.start(data, *args)
    return state, lanes.own(memo, data.layout)


@team.program
def _burst(shared: tuple[Sealed, PyTree], memo: PyTree) -> tuple[_Passes, PyTree]:
    (loop, data), state = shared[0].open(), shared[1]
    return _passes(loop, data, state, memo, data.layout.burst)


@compiled
def _start(loop: Loop, data: Data, args: tuple) -> tuple:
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
def _finish(loop: Loop, data: Data, state: PyTree, totals: tuple, memos: tuple) -> Any:
    return loop.finish(data, state, _add(totals), lanes.join(memos, data.layout))


def _add(totals: tuple) -> PyTree:
    return jax.tree.map(lambda *parts: functools.reduce(jnp.add, parts), *totals)
