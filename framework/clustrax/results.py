"""From the last fit to the model that a user gets."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from sklearn.exceptions import ConvergenceWarning

from clustrax.compiling import compiled
from clustrax.data import Data
from clustrax.engine.staging import Staged, as_data
from clustrax.inputs import Parted
from clustrax.layout import Layout
from clustrax.model import Model
from clustrax.placing import Rule
from clustrax.sources import Sharded, own_rows
from clustrax.state import Fit, Status
from clustrax.tile import Tile


@compiled
def summarize(data: Data, fit: Fit) -> Model:
    """A model that still has its padding, and its cost in working units."""
    if fit.labels is None:
        raise ValueError(
            "The algorithm assigns no rows: its last step gives only centers. Add a loop, with"
            " `assign`, `update` and `stop`."
        )
    rule = Rule(
        data.space, fit._replace(labels=None, memo=None, noise=None), data.origin, data.variance
    )
    points, active, _ = rule.centers(data.layout.hardware)
    valid = jnp.isfinite(data.variance) & jnp.isfinite(fit.cost) & (data.weights >= 0).all()
    per_row = {"labels": rule.clusters_of(fit.labels), "memo": fit.memo, "noise": fit.noise}
    rest = {
        "centers": jnp.where(active[:, None], data.space.leave(points), jnp.nan),
        "cost": fit.cost,
        "iterations": fit.iterations,
        "status": jnp.where(valid, fit.status, Status.FAILED),
        "rule": rule,
    }
    return Model(**data.layout.pin(per_row, per_row=True), **data.layout.pin(rest, per_row=False))


def trim(model: Model, n: int, weight_unit: float) -> Model:
    """The model of n rows, with its cost in the user's units."""
    unit: Any = model.rule.space.frame.unit
    unit = float(unit) if isinstance(model.cost, float) else unit
    cost = model.cost * weight_unit * unit * unit
    return of_rows(model, slice(n), cost=cost, weight_unit=weight_unit)


def of_rows(model: Model, rows: Any, **changes: Any) -> Model:
    """The model with what it has for each row at these `rows`."""
    per_row = {"labels": model.labels, "memo": model.memo, "noise": model.noise}
    per_row = jax.tree.map(lambda array: array[rows] if array.ndim else array, per_row)
    return dataclasses.replace(model, **per_row, **changes)


def to_host(model: Model) -> Model:
    """The model in NumPy arrays and Python numbers, and without the unused slots."""
    model = jax.tree.map(lambda a: own_rows(a) if isinstance(a, jax.Array) else a, model)
    status = Status(int(model.status))
    if status == Status.FAILED:
        raise FloatingPointError(status.message)
    centers = model.centers[: model.rule.fit.leaders.sum()]
    numbers = float(model.cost), int(model.iterations), status
    return Model(model.labels, centers, *numbers, model.memo, model.noise, model.rule)


def warn_of_unused_clusters(model: Model, rows: Staged, X: Any) -> None:
    if model.noise is not None:  # A cluster may be all noise.
        return
    weights = own_rows(rows.weights) if isinstance(X, Sharded) else np.asarray(rows.weights)
    used: Any = np.zeros(len(model.centers), bool)
    for step in (61, 1):  # A sample nearly always settles it.
        if not used.all():
            used[model.labels[::step][weights[::step] > 0]] = True
    used = X.gather(used).any(0) if isinstance(X, Sharded) else used
    warn_of_unused(used.sum(), len(used), stacklevel=6)


def warn_of_unused(used: int, asked: int, stacklevel: int = 3) -> None:
    """Warn if fewer clusters have rows than were asked for."""
    if used < asked:
        warnings.warn(
            f"Number of distinct clusters ({used}) found smaller than n_clusters ({asked})."
            " X may have fewer distinct rows than that, or fewer groups.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )


def is_tiny(cost: Any) -> Any:
    """Whether a cost, in working units, may have `underflowed`."""
    return cost < np.finfo(cost.dtype).tiny ** (2 / 3)


def underflowed(model: Model, rows: Staged, layout: Layout) -> bool:
    """Whether rows are off their centers by too little to square, next to the largest value."""
    if not is_tiny(cost := np.asarray(model.cost)):
        return False
    gap = _widest_gap(rows, layout, model.rule.fit.centers.points, model.labels)
    return 0 < float(gap) < np.finfo(cost.dtype).tiny ** (1 / 3)


@compiled
def _widest_gap(rows: Staged, layout: Layout, points: Array, labels: Array) -> Array:
    def widest(tile: Tile, labels: Array) -> Array:
        return jnp.where(tile.weights > 0, abs(tile.x - points[labels]).max(1), 0).max()

    return as_data(rows, layout).sweep(widest, labels, combine="max")


def check_wider(X: Any, asked: Any, working: np.dtype) -> None:
    """Refuse a table that this dtype cannot resolve, unless float64 may take over."""
    if asked is not None or working == np.float64:
        largest = "" if isinstance(X, Parted) else f", {abs(X).max():.3g},"
        raise ValueError(
            f"The values of X span too many orders of magnitude for {working}. Is the"
            f" largest{largest} a stand-in for a missing one?"
        )
