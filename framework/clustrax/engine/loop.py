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
from clustrax.engine.control import repeat
from clustrax.engine.rare import usual_first, without_rare
from clustrax.layout import AXIS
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
                worth steering.
        """
        layout = data.layout
        is_long = points is None or layout.hardware.length(layout.rows, data.columns, points) > 0
        if not (layout.stepwise and (is_long or layout.is_streamed)):
            return _run_at_once(self, data, args)
        report = functools.partial(plugins().hook.clustrax_progress, task=task, total=passes)
        import os
        try:
            in_bursts = layout.burst > 1 and journal.get() is None and not os.environ.get("NOB")
            result, done = (_run_in_bursts if in_bursts else _run_stepwise)(self, data, args, report)
        except team.CallsBack:
            result, done = _run_stepwise(self, data, args, report)
        report(done=passes or done, total=passes or done)
        return result


@compiled
def _run_at_once[State, Result](loop: Loop[State, Result], data: Data, args: tuple) -> Result:
    state, memo = loop.start(data, *args)
    measure = jax.jit(lambda state, memo: lanes.measure(loop, data, state, memo))

    def body(carry: tuple) -> tuple:
        state, _, memo, _ = carry
        total, memo = measure(state, memo)
        last = loop.is_last(state)
        state = lax.cond(
            last, lambda: state, lambda: loop.advance(data, state, total, lambda: memo)
        )
        return state, total, memo, last

    total = jax.tree.map(jnp.zeros_like, measure.eval_shape(state, memo)[0])
    carry = repeat(data, lambda carry: ~carry[3], body, (state, total, memo, jnp.bool(False)))
    return loop.finish(data, *carry[:3])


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


class _Burst(NamedTuple):
    state: PyTree
    total: PyTree  # Of the latest pass.
    done: Int[Array, ""]  # Passes after which the state advanced.
    halted: Bool[Array, ""]  # The state was measured, and is the last or needs a rare branch.
    is_last: Bool[Array, ""]


def _run_in_bursts[State, Result](
    loop: Loop[State, Result], data: Data, args: tuple, report: Callable
) -> tuple[Result, int]:
    mesh, done, at_home = team.of(data.layout.lanes), 0, Sealed.of((loop, data))
    sealed, arguments = team.share(mesh, (at_home, Sealed.of(args)))
    state, memo = _start_lanes(mesh, (sealed, arguments), None)
    while True:
        burst, memo = _burst(mesh, (sealed, state), memo)
        state, burst = burst.state, jax.device_get(burst)
        if burst.halted and not burst.is_last:
            state, _ = _advance(at_home, burst.state, (burst.total,), team.parts(mesh, memo))
            state, burst = team.share(mesh, state), burst._replace(done=burst.done + 1)
        for _ in range(burst.done):
            report(done=done)
            done += 1
        if burst.is_last:
            return _finish(loop, data, burst.state, (burst.total,), team.parts(mesh, memo)), done


@team.program
def _start_lanes(shared: tuple[Sealed, Sealed], _: None) -> tuple[PyTree, PyTree]:
    (loop, data), args = (sealed.open() for sealed in shared)
    state, memo = loop.start(data, *args)
    return state, lanes.part(memo, lax.axis_index(AXIS), data.layout)


@team.program
def _burst(shared: tuple[Sealed, PyTree], memo: PyTree) -> tuple[_Burst, PyTree]:
    (loop, data), state = shared[0].open(), shared[1]
    own = dataclasses.replace(data, lane=lax.axis_index(AXIS))
    measure = jax.jit(lambda state, memo: lanes.measure(loop, own, state, memo))

    def body(carry: tuple[_Burst, PyTree]) -> tuple[_Burst, PyTree]:
        (state, _, done, _, _), memo = carry
        total, memo = measure(state, memo)
        total, is_last = lax.psum(total, AXIS), loop.is_last(state)

        def advance() -> tuple[PyTree, Array]:
            whole = functools.partial(lanes.gather, memo, data.layout)
            new, is_due = without_rare(loop.advance, data, state, total, whole)
            if is_due is None:
                return new, is_last
            return jax.tree.map(functools.partial(jnp.where, is_due), state, new), is_due

        new, halted = lax.cond(is_last, lambda: (state, is_last), advance)
        return _Burst(new, total, done + ~halted, halted, is_last), memo

    def more(carry: tuple[_Burst, PyTree]) -> Array:
        return ~carry[0].halted & (carry[0].done < data.layout.burst)

    total = jax.tree.map(jnp.zeros_like, measure.eval_shape(state, memo)[0])
    start = _Burst(state, total, jnp.int32(0), jnp.bool(False), jnp.bool(False))
    return lax.while_loop(more, body, (start, memo))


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
