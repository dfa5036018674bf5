"""Control flow that works both on the host and inside a program."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, PRNGKeyArray

from clustrax.compiling import Sealed, call, compiled
from clustrax.data import Data
from clustrax.hooks import Step
from clustrax.state import Fit

T = TypeVar("T")


def run(step: Step, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
    """Run one step from within another."""
    if step.stepwise and data.layout.stepwise:
        return step(data, fit, key)
    return call(step, data, fit, key)


def repeat(data: Data, more: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """`while more(state): state = body(state)`, on the host if the fit is stepwise."""
    if data.layout.stepwise:
        while more(state):
            state = body(state)
        return state
    return lax.while_loop(
        lambda sealed: more(sealed.open()),
        lambda sealed: Sealed.of(body(sealed.open())),
        Sealed.of(state),
    ).open()


@compiled
def choose(condition: Bool[Array, ""], a: Fit, b: Fit) -> Fit:
    """`a if condition else b`."""
    one, other = Sealed.of(a), Sealed.of(b)
    shapes = [[jnp.shape(leaf) for leaf in jax.tree.leaves(fit)] for fit in (one, other)]
    if one.static != other.static or shapes[0] != shapes[1]:
        raise ValueError(
            "Fits can be compared only if they have the same number of slots and end in the same"
            f" kinds of Assign and Update; got {_describe(b)} and {_describe(a)}."
        )
    return jax.tree.map(functools.partial(jnp.where, condition), one, other).open()


def _describe(fit: Fit) -> str:
    assign = "no Assign" if fit.assign is None else type(fit.assign).__name__
    return f"{len(fit.clusters)} slots with {assign}"
