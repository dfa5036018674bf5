"""Compiling functions of pieces."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, PyTree

# A CPU tile is sized for one core's cache, and threads of ours fill the other cores. Splitting
# its small operations further made them up to four times slower. Products stay multi-threaded.
ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


@jax.tree_util.register_pytree_node_class
class Sealed[T]:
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

    def open_in_program(self) -> T:
        """With JAX's arrays even under `jax.disable_jit`, which hands on NumPy's as they are."""
        return jax.tree.map(jnp.asarray, self).open()

    def tree_flatten(self) -> tuple[list, tuple]:
        return self.arrays, self.static

    @classmethod
    def tree_unflatten(cls, static: tuple, arrays: list) -> "Sealed":
        return cls(list(arrays), static)


def compiled[**P, T](fn: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit` for functions of pieces: see `Sealed`."""

    @functools.wraps(fn)
    def sealed_fn(arguments: Sealed) -> Sealed:
        args, kwargs = arguments.open_in_program()
        return Sealed.of(fn(*args, **kwargs))

    del sealed_fn.__wrapped__
    # Only an outermost program may have options.
    inner, outermost = jax.jit(sealed_fn), jax.jit(sealed_fn, compiler_options=ONE_CORE)

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        arguments = Sealed.of((args, kwargs))
        return (inner if is_traced(arguments) else outermost)(arguments).open()

    return call


with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


def is_traced(*trees: PyTree) -> bool:
    """Whether work on these would be traced. Inside `jit`, even work on constants is."""
    return get_opaque_trace_state() != _EAGER and any(
        isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((trees, _probe()))
    )


@jax.jit
def _probe() -> Array:
    return jnp.int32(0)
