"""`fit`: from a user's array and an algorithm to a model."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import DTypeLike
from sklearn.exceptions import ConvergenceWarning

import clustrax.inputs as inputs
import clustrax.kernels as kernels
import clustrax.settings as settings
from clustrax.compiling import compiled, is_traced
from clustrax.data import Data
from clustrax.engine.algorithm import Algorithm
from clustrax.engine.combinators import Restarts
from clustrax.engine.control import run
from clustrax.engine.devices import on_device_of
from clustrax.engine.iterate import Iterate, require
from clustrax.engine.staging import stage
from clustrax.hooks import Init, Step, Transform
from clustrax.layout import Layout
from clustrax.model import Model
from clustrax.placing import Rule
from clustrax.registry import plugins
from clustrax.space import Space
from clustrax.state import Fit, Status

_RESTARTS_AT_ONCE = 128  # A compiled call cannot be interrupted, so it must not be too long.


def fit(
    algorithm: Step,
    X: Any,
    *,
    key: PRNGKeyArray | int = 0,
    restarts: int = 1,
    sample_weight: Any = None,
    dtype: DTypeLike | None = None,
    shortcuts: bool = True,
) -> Model:
    """Cluster the rows of `X`. Works under `jax.jit` and `jax.vmap`.

    Args:
        algorithm: An `Algorithm`, or any step that begins with an `Init`.
        X: An array or data frame of n rows. It is never changed.
        key: A JAX key, or a seed for one.
        restarts: Run this many times, and keep the run of lowest cost.
        sample_weight: Whole numbers act as repeated rows, and 0 as no row.
        dtype: float32 or float64. By default, the one that holds the values of `X`.
        shortcuts: Let plugins swap a loop for a faster step with the same result.
    """
    require("algorithm", algorithm, Step)
    step, transforms = (
        (algorithm.chain, algorithm.transforms)
        if isinstance(algorithm, Algorithm)
        else (algorithm, ())
    )
    if shortcuts:
        step = jax.tree.map(_shortcut, step, is_leaf=_is(Iterate))
    settings.count("restarts", restarts)
    if not isinstance(key, jax.Array | np.ndarray):
        key = np.uint32(settings.count("key", key, at_least=0) % 2**32)  # type: ignore[assignment]

    X = inputs.as_table(X)
    n, d = X.shape
    inits = filter(_is(Init), jax.tree.leaves(step, is_leaf=_is(Init)))
    k = max((init.n_clusters for init in inits), default=1)
    if k > n:
        raise ValueError(f"n_clusters must be at most the row count, n_samples={n}; got {k}.")
    weights, weight_unit = inputs.as_weights(sample_weight, n)
    source = inputs.float_dtype(X.dtype)
    working = source if dtype is None else inputs.as_dtype(dtype)
    if traced := is_traced(step, transforms, X, weights, key):
        inputs.check_resolution(X)

    def on(hardware: kernels.Hardware) -> Model:
        layout = Layout.plan(n, d, k, hardware, traced=traced)
        fitted: tuple[Transform, ...] = ()
        for transform in transforms:
            if type(transform).fit is not Transform.fit:
                transform = _fit_transform(
                    transform, *stage(X, weights, fitted, layout, source), key, layout
                )
            fitted += (transform,)
        staged = stage(X, weights, fitted, layout, working)
        solve = _solve if layout.stepwise else _solve_at_once
        batch = restarts if traced or layout.stepwise else _RESTARTS_AT_ONCE
        steps = (
            Restarts(step, min(batch, restarts - first), first=first) if restarts > 1 else step
            for first in range(0, restarts, batch)
        )
        models = (solve(step, *staged, key, layout) for step in steps)
        if traced:
            return _trim(next(models), n, weight_unit)
        best = min(models, key=lambda model: np.asarray(model.cost).item())
        if not _underflowed(best, *staged[:2]):
            return _to_host(best, np.asarray(staged[1])[:n], weight_unit)
        if dtype is not None or working == np.float64:
            raise ValueError(
                f"The values of X span too many orders of magnitude for {working}. Is the largest,"
                f" {abs(X).max():.3g}, a stand-in for a missing one?"
            )
        options = {"restarts": restarts, "sample_weight": sample_weight, "shortcuts": shortcuts}
        return fit(algorithm, X, key=key, dtype=np.float64, **options)

    with inputs.computing_in(source, working, traced=traced):
        source, working = map(jax.dtypes.canonicalize_dtype, (source, working))
        return on_device_of(X, on)


def _is(kind: type) -> Any:
    return lambda node: isinstance(node, kind)


def _shortcut(node: Any) -> Any:
    return (isinstance(node, Iterate) and plugins().hook.clustrax_shortcut(step=node)) or node


@compiled
def _fit_transform(
    transform: Transform,
    rows: kernels.Stored,
    weights: Array,
    space: Space,
    key: Any,
    layout: Layout,
) -> Transform:
    transform, data, key = _prepare(
        transform, rows, weights, space, key, dataclasses.replace(layout, stepwise=False)
    )
    data = dataclasses.replace(data, space=Space((), space.frame, data.columns))
    return transform.fit(data, jax.random.fold_in(key, np.uint32(2**31 + len(space.transforms))))


def _solve(
    step: Step, rows: kernels.Stored, weights: Array, space: Space, key: Any, layout: Layout
) -> Model:
    step, data, key = _prepare(step, rows, weights, space, key, layout)
    return _summarize(data, run(step, data, None, key))


_solve_at_once = compiled(_solve)


def _prepare(
    piece: Any, rows: kernels.Stored, weights: Array, space: Space, key: Any, layout: Layout
) -> tuple[Any, Data, PRNGKeyArray]:
    piece, data, key = _wrap(piece, rows, weights, space, key, layout)
    return piece, dataclasses.replace(data, stored=rows), key


@compiled
def _wrap(
    piece: Any, rows: kernels.Stored, weights: Array, space: Space, key: Any, layout: Layout
) -> tuple[Any, Data, PRNGKeyArray]:
    """The piece with settings in the data's dtype, the data less its rows, and a typed key."""

    def cast(leaf: Any) -> Any:
        is_setting = isinstance(leaf, jax.Array) and leaf.ndim == 0 and leaf.dtype.kind == "f"
        return leaf.astype(weights.dtype) if is_setting else leaf

    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key(key) if key.ndim == 0 else jax.random.wrap_key_data(key)
    # Returning the rows from a program would copy them.
    data = dataclasses.replace(Data.of(rows, weights, space, layout), stored=())
    return jax.tree.map(cast, piece), data, key


@compiled
def _summarize(data: Data, fit: Fit) -> Model:
    if fit.labels is None:
        raise ValueError("The algorithm assigns no rows: give it `assign`, `update` and `stop`.")
    rule = Rule(data.space, fit._replace(labels=None), data.origin)
    points, active, _ = rule.centers(data.layout.hardware)
    valid = jnp.isfinite(data.variance) & jnp.isfinite(fit.cost) & (data.weights >= 0).all()
    return Model(
        labels=kernels.take(rule.numbers, fit.labels),
        centers=jnp.where(active[:, None], data.space.leave(points), jnp.nan),
        cost=fit.cost,
        iterations=fit.iterations,
        status=jnp.where(valid, fit.status, Status.FAILED),
        rule=rule,
    )


def _underflowed(model: Model, rows: kernels.Stored, weights: Array) -> bool:
    """Whether rows are off their centers by too little to square, next to the largest value."""
    cost, points = np.asarray(model.cost), model.rule.fit.centers.points
    if not cost < np.finfo(cost.dtype).tiny ** (2 / 3):
        return False
    gaps = abs(np.asarray(kernels.as_matrix(rows)) - np.asarray(points)[np.asarray(model.labels)])
    return 0 < gaps[np.asarray(weights) > 0].max() < np.finfo(cost.dtype).tiny ** (1 / 3)


def _trim(model: Model, n: int, weight_unit: float) -> Model:
    unit = model.rule.space.frame.unit
    return dataclasses.replace(
        model, labels=model.labels[:n], cost=model.cost * weight_unit * unit * unit
    )


def _to_host(model: Model, weights: np.ndarray, weight_unit: float) -> Model:
    model = jax.tree.map(lambda a: np.array(a) if isinstance(a, jax.Array) else a, model)
    fit, unit = model.rule.fit, float(model.rule.space.frame.unit)
    status = Status(int(model.status))
    if status == Status.FAILED:
        raise FloatingPointError(status.message)
    labels = model.labels[: len(weights)]
    k = int(fit.leaders.sum())
    used = np.zeros(k, bool)
    counted = labels if weights.all() else labels[weights > 0]
    used[counted[::61]] = True  # A sample nearly always settles it.
    if not used.all():
        used[counted] = True
    if not used.all():
        warnings.warn(
            f"Number of distinct clusters ({used.sum()}) found smaller than n_clusters ({k})."
            " X may have fewer distinct rows than that.",
            ConvergenceWarning,
            stacklevel=5,
        )
    cost = float(model.cost) * weight_unit * unit * unit
    return Model(labels, model.centers[:k], cost, int(model.iterations), status, model.rule)
