"""A loop's passes within one program."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

import clustrax.engine.lanes as lanes
from clustrax.compiling import compiled
from clustrax.data import Data
from clustrax.engine.control import choose, repeat
from clustrax.engine.rare import without_rare


class Passes(NamedTuple):
    state: PyTree
    total: PyTree  # Of the latest pass.
    done: Int[Array, ""]  # How often the state has advanced.
    is_halted: Bool[Array, ""]  # The state is measured, and is the last or needs a rare branch.
    is_last: Bool[Array, ""]


def passes(
    loop: Any, data: Data, state: PyTree, memo: PyTree, limit: int | None = None
) -> tuple[Passes, PyTree]:
    """Passes within a program. One with a `limit` leaves rare branches to the host."""
    measure = jax.jit(lambda state, memo: lanes.measure(loop, data, state, memo))

    def body(carry: tuple[Passes, PyTree]) -> tuple[Passes, PyTree]:
        (state, _, done, _, _), memo = carry
        total, memo = measure(state, memo)
        is_last, whole = loop.is_last(state), lambda: lanes.whole(memo, data.layout)

        def advance() -> tuple[PyTree, Array]:
            call = functools.partial(loop.advance, data, state, total, whole)
            new, is_due = (call(), None) if limit is None else without_rare(call)
            return (new, is_last) if is_due is None else (choose(is_due, state, new), is_due)

        new, is_halted = lax.cond(is_last, lambda: (state, is_last), advance)
        return Passes(new, total, done + ~is_halted, is_halted, is_last), memo

    def more(carry: tuple[Passes, PyTree]) -> Bool[Array, ""]:
        return ~carry[0].is_halted & (limit is None or carry[0].done < limit)

    total = jax.tree.map(jnp.zeros_like, measure.eval_shape(state, memo)[0])
    start = Passes(state, total, jnp.int32(0), jnp.bool(False), jnp.bool(False))
    return repeat(data, more, body, (start, memo))


@compiled
def at_once(loop: Any, data: Data, args: tuple) -> Any:
    state, memo = loop.start(data, *args)
    end, memo = passes(loop, data, state, lanes.own(memo, data.layout))
    return loop.finish(data, end.state, end.total, lanes.whole(memo, data.layout))
