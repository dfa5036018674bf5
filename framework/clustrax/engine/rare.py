"""Branches that few fits take. A stepwise fit compiles them only if it gets there."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Bool

from clustrax.data import Data

# The trace that leaves rare branches out, and the conditions of those that it has met.
_skipping: ContextVar[tuple[Any, list]] = ContextVar("skipping", default=(None, ()))  # type: ignore[arg-type]


def rarely[T](data: Data, is_due: Bool[Array, ""], fn: Callable[[], T], otherwise: T) -> T:
    """`fn() if is_due else otherwise`, for a condition that seldom holds."""
    trace, conditions = _skipping.get()
    if trace is not None and trace == get_opaque_trace_state():
        conditions.append(is_due)
        return otherwise
    if data.layout.hardware.is_cpu or data.layout.hardware.differentiable:
        return lax.cond(is_due, fn, lambda: otherwise)
    # In a batch, a `cond` would always do the work, and a loop only if some run needs it.
    return lax.while_loop(
        lambda state: state[0], lambda _: (jnp.bool(False), fn()), (is_due, otherwise)
    )[1]


def without_rare(fn: Callable, *args: Any) -> tuple[Any, Bool[Array, ""] | None]:
    """`fn(*args)` without its rare branches, and whether one is due, if it has any."""
    conditions: list[Array] = []
    token = _skipping.set((get_opaque_trace_state(), conditions))
    try:
        return fn(*args), jnp.stack(conditions).any() if conditions else None
    finally:
        _skipping.reset(token)


def usual_first(compile: Callable[[Callable], Callable]) -> Callable[[Callable], Callable]:
    """Compile a function without its rare branches and, once one is due, with them too."""

    def decorate(fn: Callable) -> Callable:
        without = functools.wraps(fn)(lambda *args: without_rare(fn, *args))
        usual, whole = compile(without), compile(fn)

        def call(*args: Any) -> Any:
            result, is_due = usual(*args)
            return result if is_due is None or not np.asarray(is_due) else whole(*args)

        return call

    return decorate
