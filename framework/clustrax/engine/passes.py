"""A loop's passes within one program."""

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
    is_last: Bool[Array, ""]  # Whether the last state has been measured.
    is_rare_due: Bool[Array, ""]  # Whether the state is measured, and waits for a rare branch.


def passes(
    loop: Any, data: Data, state: PyTree, memo: PyTree, burst: int | None = None
) -> tuple[Passes, PyTree]:
    """All passes, or a `burst` of so many, which leaves rare branches to the host."""
    measure = jax.jit(lambda state, memo: lanes.measure(loop, data, state, memo))
    no = jnp.bool(False)

    def advance(state: PyTree, total: PyTree, memo: PyTree) -> tuple[PyTree, Bool[Array, ""]]:
        arguments = data, state, total, lambda: lanes.whole(memo, data.layout)
        if burst is None:
            return loop.advance(*arguments), no
        new, is_due = without_rare(loop.advance, *arguments)
        return (new, no) if is_due is None else (choose(is_due, state, new), is_due)

    def body(carry: tuple[Passes, PyTree]) -> tuple[Passes, PyTree]:
        (state, _, done, _, _), memo = carry
        total, memo = measure(state, memo)
        is_last = loop.is_last(state)
        new, is_due = lax.cond(is_last, lambda: (state, no), lambda: advance(state, total, memo))
        return Passes(new, total, done + ~(is_last | is_due), is_last, is_due), memo

    def more(carry: tuple[Passes, PyTree]) -> Bool[Array, ""]:
        end = carry[0]
        return (
            ~end.is_last if burst is None else ~(end.is_last | end.is_rare_due) & (end.done < burst)
        )

    total = jax.tree.map(jnp.zeros_like, measure.eval_shape(state, memo)[0])
    return repeat(data, more, body, (Passes(state, total, jnp.int32(0), no, no), memo))


@compiled
def at_once(loop: Any, data: Data, args: tuple) -> Any:
    state, memo = loop.start(data, *args)
    end, memo = passes(loop, data, state, lanes.own(memo, data.layout))
    return loop.finish(data, end.state, end.total, lanes.whole(memo, data.layout))
