"""Compiling pieces, and control flow that works both on the host and inside a program."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from clustrax.data import Data
from clustrax.hooks import Step
from clustrax.state import Fit

P = ParamSpec("P")
T = TypeVar("T")


@jax.tree_util.register_pytree_node_class
class Sealed(Generic[T]):
    """A pytree as JAX may see it: arrays and floats are its leaves, and all else is static.

    Unlike `equinox.filter_jit`, this traces floats, never waits for a result, and splits a tree
    once for any number of calls.
    """

    def __init__(self, arrays: list, static: tuple) -> None:
        self.arrays, self.static = arrays, static

    @classmethod
    def of(cls, tree: T) -> "Sealed[T]":
        leaves, structure = jax.tree.flatten(tree)
        dynamic = (jax.Array, np.ndarray, np.generic, float)
        arrays = [leaf if isinstance(leaf, dynamic) else None for leaf in leaves]
        others = tuple(None if isinstance(leaf, dynamic) else leaf for leaf in leaves)
        return cls(arrays, (structure, others))

    def open(self) -> T:
        structure, others = self.static
        pairs = zip(self.arrays, others, strict=True)
        return structure.unflatten([array if other is None else other for array, other in pairs])

    def tree_flatten(self) -> tuple[list, tuple]:
        return self.arrays, self.static

    @classmethod
    def tree_unflatten(cls, static: tuple, arrays: list) -> "Sealed":
        return cls(list(arrays), static)


def compiled(fn: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit` for functions of pieces: see `Sealed`."""

    @functools.wraps(fn)
    def sealed_fn(arguments: Sealed) -> Sealed:
        args, kwargs = arguments.open()
        return Sealed.of(fn(*args, **kwargs))

    del sealed_fn.__wrapped__
    program = jax.jit(sealed_fn)

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return program(Sealed.of((args, kwargs))).open()

    return call


@compiled
def call(fn: Callable[..., T], *args: Any) -> T:
    """`fn(*args)`, compiled."""
    return fn(*args)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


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
            f" kinds of Assign and Update; got {_describe(a)} and {_describe(b)}."
        )
    return jax.tree.map(functools.partial(jnp.where, condition), one, other).open()


def _describe(fit: Fit) -> str:
    assign = "no Assign" if fit.assign is None else type(fit.assign).__name__
    return f"{len(fit.clusters)} slots with {assign}"
