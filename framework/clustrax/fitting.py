"""`fit`: from a user's table and an algorithm to a model."""

import contextlib
import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import DTypeLike

import clustrax.engine.copies as copies
import clustrax.inputs as inputs
import clustrax.results as results
import clustrax.settings as settings
from clustrax.compiling import Sealed, is_traced
from clustrax.engine.checkpoints import digest, journal, plain
from clustrax.engine.combinators import Restarts
from clustrax.engine.devices import hardware_of, on_device_of
from clustrax.engine.staging import is_resolved, let_go
from clustrax.hooks import Step
from clustrax.kernels import Hardware
from clustrax.layout import Layout
from clustrax.model import Model
from clustrax.placing import Rule
from clustrax.recipe import Recipe
from clustrax.solving import Dtypes, as_key, best_of, prepare, solve
from clustrax.sources import Chunks, Sharded, as_rows, is_large_map
from clustrax.sources.feed import Feed
from clustrax.state import Status

_SHORT_ONCE_MERGED = 4  # Up to this length of a pass, a merged table is not worth steering.


def fit(
    algorithm: Step,
    X: Any,
    *,
    key: PRNGKeyArray | int = 0,
    restarts: int = 1,
    sample_weight: Any = None,
    dtype: DTypeLike | None = None,
    shortcuts: bool = True,
    start: Model | None = None,
) -> Model:
    """Cluster the rows of `X`. Works under `jax.jit`, `jax.vmap` and `jax.grad`.

    Args:
        algorithm: An `Algorithm`, or any step that begins with an `Init`.
        X: An array or data frame of n rows, a source of `Chunks`, or `Sharded` rows. It is never
            changed.
        key: A JAX key, or a seed for one.
        restarts: Run this many times, and keep the run of lowest cost.
        sample_weight: Whole numbers act as repeated rows, and 0 as no row.
        dtype: float32 or float64. By default, the one that holds the values of `X`. "bfloat16" is
            float32 with rounded products.
        shortcuts: Let plugins swap a loop for a faster step with the same result.
        start: A model to go on from, in place of an `Init`, with its transforms and dtype.
    """
    recipe, key = Recipe.of(algorithm, shortcuts), as_key(key)
    settings.count("restarts", restarts)
    X = as_rows(X)
    if (isinstance(X, inputs.Parted) or is_large_map(X)) and (piece := recipe.in_memory):
        inputs.check_whole(X, piece)
    elif is_large_map(X) and not is_traced(recipe, sample_weight, key, start):
        X = Chunks(X)

    rule, unit = None, None
    if start is None:
        k, dtypes = recipe.slots(len(X)), Dtypes.of(X, dtype)
        if recipe.indexes and dtypes.working == np.float64:
            unit = 1.0  # Densities count weight in the user's own unit.
    else:
        settings.piece("start", start, Model)
        if recipe.transforms or dtype is not None:
            raise ValueError("With `start`, the transforms and the dtype are the model's own.")
        rule, unit = start.rule, start.weight_unit
        inputs.check_width(X, "X", rule.space.columns)
        k, dtypes = len(rule.fit.clusters), Dtypes(rule.space.frame.shift.dtype, rule.origin.dtype)
    n = len(X.own if isinstance(X, Sharded) else X)
    with X.together() if isinstance(X, Sharded) else contextlib.nullcontext():
        weights, unit = inputs.as_weights(sample_weight, n, unit)

    if is_traced(recipe, X, weights, key, rule):
        recipe.check_traceable()
        inputs.check_whole(X, "A fit under jit, vmap or grad")
        inputs.check_resolution(X)
        traced = _differentiable(_fit_traced, recipe, X, weights, key, rule, restarts, k, dtypes)
        return results.trim(traced, n, unit)
    with inputs.computing_in(*dtypes[:2]):
        if isinstance(X, Sharded):
            key = _agreed_key(X, key, (recipe, restarts, unit, rule))
        model = _fit_on_host(recipe, X, weights, key, rule, restarts, k, dtypes)
    let_go(X)
    if model is None:
        results.check_wider(X, dtype, dtypes.working)
        options = {"restarts": restarts, "sample_weight": sample_weight, "shortcuts": shortcuts}
        return fit(algorithm, X, key=key, dtype=np.float64, **options)
    return results.trim(model, n, unit)


def _fit_on_host(
    recipe: Recipe,
    X: Any,
    weights: np.ndarray,
    key: Any,
    start: Rule | None,
    restarts: int,
    k: int,
    dtypes: Dtypes,
) -> Model | None:
    """The model with its padding, or None if the working dtype is too coarse."""
    layout = _layout(X, k, hardware_of(X).rounding(dtypes.rounds_products))
    if is_steered := bool(recipe.indexes or recipe.on_host or journal.get()):
        layout = dataclasses.replace(layout, stepwise=True)
    space, first = (None, None) if start is None else (start.space, start.fit)
    is_streamed = isinstance(X, Chunks)
    with Feed.of(X, layout, dtypes.source) if is_streamed else contextlib.nullcontext(X) as table:
        rows = prepare(recipe, table, weights, key, layout, dtypes, space)
        if start is None and recipe.indexes and not is_resolved(table, rows):
            return None
        places = None
        if layout.ends_early and recipe.by_value and copies.abound(rows):
            rows, places = copies.merged(rows)
            if layout.hardware.length(layout.rows, X.shape[1], k) < _SHORT_ONCE_MERGED:
                layout = dataclasses.replace(layout, stepwise=is_steered)
        best = best_of(restarts, recipe, rows, first, key, layout)
        if start is None and not recipe.indexes and results.underflowed(best, rows, layout):
            return None
    model = results.to_host(best)
    if start is None and model.status != Status.REJECTED:
        results.warn_of_unused_clusters(model, rows, X)
    return model if places is None else results.of_rows(model, places)


def _layout(X: Any, k: int, hardware: Hardware) -> Layout:
    if isinstance(X, Chunks):
        return Layout.streamed(*X.shape, hardware)
    if isinstance(X, Sharded):
        if X.mesh.is_multi_process and journal.get() is not None:
            raise ValueError("A fit over several processes cannot checkpoint.")
        return Layout.sharded(X.longest, X.shape[1], k, hardware, X.mesh)
    return Layout.plan(len(X), X.shape[1], k, hardware)


def _agreed_key(X: Sharded, key: Any, settings: Any) -> Any:
    """The first process's key. Processes that differed in anything else would drift apart."""
    if len(set(X.gather(np.array(digest(settings))))) > 1:
        raise ValueError(
            "The processes differ in the algorithm's settings, its start, or the scale of their"
            " weights. All must call `fit` alike."
        )
    return X.gather(plain(key))[0]


def _fit_traced(
    differentiable: bool,
    recipe: Recipe,
    X: inputs.Table,
    weights: inputs.AnyArray,
    key: Any,
    start: Rule | None,
    restarts: int,
    k: int,
    dtypes: Dtypes,
) -> Model:
    space, first = (None, None) if start is None else (start.space, start.fit)
    if restarts > 1:
        recipe = recipe._replace(step=Restarts(recipe.step, restarts))

    def on(hardware: Hardware) -> Model:
        hardware = hardware.rounding(dtypes.rounds_products)
        hardware = dataclasses.replace(hardware, differentiable=differentiable)
        layout = Layout.plan(len(X), X.shape[1], k, hardware, traced=True)
        rows = prepare(recipe, X, weights, key, layout, dtypes, space)
        return solve(recipe, rows, first, key, layout)

    with inputs.computing_in(traced=True):
        return on_device_of(X, on)


def _differentiable(fn: Any, *args: Any) -> Model:
    """`fn(False, *args)`, with the derivatives of `fn(True, *args)`."""
    tracers, rest = eqx.partition(args, lambda leaf: isinstance(leaf, jax.core.Tracer))

    def call(differentiable: bool, tracers: Any) -> Sealed:
        return Sealed.of(fn(differentiable, *eqx.combine(tracers, rest)))

    quick = jax.custom_vjp(lambda tracers: call(False, tracers))
    quick.defvjp(
        lambda tracers: jax.vjp(functools.partial(call, True), tracers),
        lambda pull_back, slopes: pull_back(slopes),
    )
    return quick(tracers).open()
