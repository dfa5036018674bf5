"""The stages of one run: fit the transforms, stage the rows, and take the steps."""

import contextlib
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

import clustrax.engine.team as team
import clustrax.inputs as inputs
import clustrax.results as results
import clustrax.settings as settings
from clustrax.compiling import Sealed, compiled
from clustrax.engine.combinators import Restarts, better
from clustrax.engine.control import run
from clustrax.engine.staging import Staged, as_data, stage
from clustrax.hooks import Transform
from clustrax.layout import Layout
from clustrax.model import Model
from clustrax.recipe import Recipe
from clustrax.space import Space
from clustrax.state import Fit
from clustrax.threads import cores, on_threads

_RESTARTS_AT_ONCE = 128  # A compiled call cannot be interrupted, so it must not be too long.


class Dtypes(NamedTuple):
    source: np.dtype  # Holds the values of X.
    working: np.dtype
    rounds_products: bool = False

    @classmethod
    def of(cls, X: Any, asked: Any) -> "Dtypes":
        source = inputs.float_dtype(X.dtype)
        working = source if asked is None else inputs.as_dtype(asked)
        if working == jnp.bfloat16:
            return cls(source, np.dtype(np.float32), True)
        return cls(source, working)


def as_key(key: Any) -> Any:
    """A key as it is, or a seed in a form that compiles nothing."""
    if isinstance(key, jax.Array | np.ndarray):
        return key
    return np.uint32(settings.count("key", key, at_least=0) % 2**32)


def prepare(
    recipe: Recipe,
    X: Any,
    weights: inputs.AnyArray,
    key: Any,
    layout: Layout,
    dtypes: Dtypes,
    space: Space | None = None,
) -> Staged:
    """The rows in this space, or in one fitted to them."""
    source, working = map(jax.dtypes.canonicalize_dtype, dtypes[:2])
    fitted = () if space is None else space.transforms
    for transform in recipe.transforms:
        if type(transform).fit is not Transform.fit:
            own = dataclasses.replace(layout, stepwise=transform.stepwise and layout.stepwise)
            learn = _fit_transform if transform.stepwise else _fit_transform_at_once
            transform = learn(transform, stage(X, weights, fitted, layout, source), key, own)
            if layout.mesh is not None:  # Each process maps its own rows.
                transform = jax.device_get(transform)
        fitted += (transform,)
    return stage(X, weights, fitted, layout, working, None if space is None else space.frame)


def solve(recipe: Recipe, rows: Staged, first: Fit | None, key: Any, layout: Layout) -> Model:
    """A model that still has its padding, and its cost in working units."""
    arguments = recipe._replace(transforms=()), rows, first, key, layout
    if layout.stepwise:
        return _solve(*arguments)
    if layout.has_team:
        with team.of(layout.lanes) as mesh, contextlib.suppress(team.CallsBack):
            model, _ = _solve_lane(mesh, team.share(mesh, Sealed.of(arguments)), None)
            return jax.tree.map(np.array, model).open()
    return _solve_at_once(*arguments)


def best_of(
    restarts: int, recipe: Recipe, rows: Staged, first: Fit | None, key: Any, layout: Layout
) -> Model:
    """The best of so many runs of `solve`, outside any trace."""
    is_small = not layout.stepwise and layout.mesh is None

    def some(done: int) -> Model:
        times = min(size, restarts - done)
        step = Restarts(recipe.step, times, first=done) if restarts > 1 else recipe.step
        model = solve(recipe._replace(step=step), rows, first, key, layout)
        np.asarray(model.cost)  # The work is done on this thread.
        return model

    # Small fits on a CPU use its cores for different restarts.
    threads = cores() if is_small and layout.hardware.is_cpu else 1
    if is_small and restarts > 1:
        layout = dataclasses.replace(layout, burst=0)
    size = restarts if layout.stepwise else min(-(-restarts // threads), _RESTARTS_AT_ONCE)
    return functools.reduce(better, on_threads(some, range(0, restarts, size), threads))


def _fit_transform(transform: Transform, rows: Staged, key: Any, layout: Layout) -> Transform:
    data = as_data(rows, layout)
    data = dataclasses.replace(data, space=Space((), rows.space.frame, data.columns))
    transform, key = _typed(transform, key, data.dtype)
    salt = np.uint32(2**31 + len(rows.space.transforms))
    return layout.pin(transform.fit(data, jax.random.fold_in(key, salt)), per_row=False)


def _solve(recipe: Recipe, rows: Staged, first: Fit | None, key: Any, layout: Layout) -> Model:
    data = as_data(rows, layout)
    for index in recipe.indexes:
        built = {**(data.indexes or {}), type(index).__name__: index.build(data)}
        data = dataclasses.replace(data, indexes=built)
    step, key = _typed(recipe.step, key, data.dtype)
    return results.summarize(data, run(step, data, first, key))


@team.program
def _solve_lane(arguments: Sealed, _: None) -> tuple[Sealed, None]:
    return Sealed.of(_solve(*arguments.open())), None


_fit_transform_at_once, _solve_at_once = compiled(_fit_transform), compiled(_solve)


@compiled
def _typed(piece: Any, key: Any, dtype: np.dtype) -> tuple[Any, PRNGKeyArray]:
    """The piece with its settings in this dtype, and a typed key."""

    def cast(leaf: Any) -> Any:
        is_scalar = isinstance(leaf, jax.Array) and leaf.ndim == 0
        return (
            leaf.astype(dtype) if is_scalar and jnp.issubdtype(leaf.dtype, jnp.floating) else leaf
        )

    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key(key) if key.ndim == 0 else jax.random.wrap_key_data(key)
    return jax.tree.map(cast, piece), key
