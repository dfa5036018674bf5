"""The one driver for anything that passes over the data again and again."""

import dataclasses
import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PyTree

from clustrax.compiling import ONE_CORE, Sealed, compiled
from clustrax.data import Data
from clustrax.engine.threads import thread_pool
from clustrax.registry import plugins

State = TypeVar("State")
Result = TypeVar("Result")


class Loop(eqx.Module, Generic[State, Result]):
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
        if layout.stepwise and (
            points is None or layout.hardware.length(layout.rows, data.columns, points) > 0
        ):
            return _run_stepwise(self, data, args, task, passes)
        return _run_at_once(self, data, args)


@compiled
def _run_at_once(loop: Loop[State, Result], data: Data, args: tuple) -> Result:
    state, memo = loop.start(data, *args)
    measure = jax.jit(lambda state, memo: loop.measure(data, state, memo))

    def body(carry: tuple) -> tuple:
        state, _, memo, _ = carry
        total, memo = measure(state, memo)
        last = loop.is_last(state)
        state = lax.cond(
            last, lambda: state, lambda: loop.advance(data, state, total, lambda: memo)
        )
        return state, total, memo, last

    total = jax.tree.map(jnp.zeros_like, measure.eval_shape(state, memo)[0])
    carry = lax.while_loop(lambda carry: ~carry[3], body, (state, total, memo, jnp.bool(False)))
    return loop.finish(data, *carry[:3])


def _run_stepwise(
    loop: Loop[State, Result], data: Data, args: tuple, task: str, passes: int | None
) -> Result:
    report = plugins().hook.clustrax_progress
    sealed = Sealed.of((loop, data))
    state, last, memos, lanes = _start(loop, data, args)
    with thread_pool(len(lanes)) as pool:
        for done in itertools.count():
            # JAX queues calls and returns, so Python stays a pass ahead of the work. It runs each
            # thread's calls in order, and those of different threads side by side.
            others = [
                pool.submit(_measure, sealed, lane, state, memo)
                for lane, memo in zip(lanes[1:], memos[1:], strict=True)
            ]
            measured = [_measure(sealed, lanes[0], state, memos[0])]
            totals, memos = zip(*measured, *(other.result() for other in others), strict=True)
            if np.asarray(last):
                break
            report(task=task, done=done, total=passes)
            state, last = _advance(sealed, state, totals, memos)
    result = _finish(loop, data, state, totals, memos)
    report(task=task, done=passes or done, total=passes or done)
    return result


@compiled
def _start(loop: Loop, data: Data, args: tuple) -> tuple:
    state, memo = loop.start(data, *args)
    lanes, stripes = data.layout.lanes, data.layout.rows // data.layout.stripe

    def deal(lane: int, array: Array) -> Array:
        rest = array.shape[1:]
        return array.reshape(stripes, -1, *rest)[lane::lanes].reshape(-1, *rest)

    memos = [jax.tree.map(functools.partial(deal, lane), memo) for lane in range(lanes)]
    return state, loop.is_last(state), memos, [jnp.int32(lane) for lane in range(lanes)]


@functools.partial(jax.jit, donate_argnames="memo", compiler_options=ONE_CORE)
def _measure(sealed: Sealed, lane: Array, state: PyTree, memo: PyTree) -> tuple:
    loop, data = sealed.open()
    return loop.measure(dataclasses.replace(data, lane=lane), state, memo)


@jax.jit
def _advance(sealed: Sealed, state: PyTree, totals: tuple, memos: tuple) -> tuple:
    loop, data = sealed.open()
    state = loop.advance(data, state, _add(totals), lambda: _join(data, memos))
    return state, loop.is_last(state)


@compiled
def _finish(loop: Loop, data: Data, state: PyTree, totals: tuple, memos: tuple) -> Any:
    return loop.finish(data, state, _add(totals), _join(data, memos))


def _add(totals: tuple) -> PyTree:
    return jax.tree.map(lambda *parts: functools.reduce(jnp.add, parts), *totals)


def _join(data: Data, memos: tuple) -> PyTree:
    turns = data.layout.rows // data.layout.stripe // data.layout.lanes

    def interleave(*parts: Array) -> Array:
        rest = parts[0].shape[1:]
        return jnp.stack([part.reshape(turns, -1, *rest) for part in parts], 1).reshape(-1, *rest)

    return jax.tree.map(interleave, *memos)
