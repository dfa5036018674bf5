"""The result of a fit."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

import clustrax.kernels as kernels
from clustrax.compiling import compiled, is_traced
from clustrax.data import Data, Tile
from clustrax.engine.devices import on_device_of
from clustrax.engine.threads import thread_pool
from clustrax.inputs import Table, as_table, check_finite, check_memory, computing_in, is_finite
from clustrax.layout import Layout, cores
from clustrax.space import Space
from clustrax.state import Centers, Fit, Status

_CHUNK = 2**20  # Values of X or of the result that one call to the device handles.


class Model(eqx.Module):
    """A fitted clustering. Its arrays are NumPy's, unless the fit ran under `jit` or `vmap`.

    Attributes:
        labels: The cluster of each row of the fit, numbered from 0.
        centers: One for each cluster, in the user's coordinates if the transforms can be undone.
            Under `jit` there is a row for each slot, and those left over are NaN.
        cost: The algorithm's objective, such as the SSE, after any transforms.
        iterations: Those of the last loop.
        status: A `Status`, or its number under `jit`.
    """

    labels: Int[np.ndarray | Array, " n"]
    centers: Float[np.ndarray | Array, "k d"]
    cost: float | Float[Array, ""]
    iterations: int | Int[Array, ""]
    status: Status | Int[Array, ""]
    rule: "Rule"

    def predict(self, X: Any) -> Int[np.ndarray | Array, " n"]:
        """The cluster of each row."""
        return self._for_each_row(_label, X, 1)

    def memberships(self, X: Any) -> Float[np.ndarray | Array, "n k"]:
        """Each row's membership in each cluster: 0 or 1, for a hard algorithm."""
        return self._for_each_row(_memberships, X, len(self.centers))

    def distances(self, X: Any) -> Float[np.ndarray | Array, "n k"]:
        """Euclidean distances to the centers, after any transforms."""
        return self._for_each_row(_distances, X, len(self.centers))

    def errors(self, X: Any) -> Float[np.ndarray | Array, " n"]:
        """Each row's Euclidean distance to the center of its cluster, after any transforms."""
        return self._for_each_row(_errors, X, 1)

    def with_centers(self, centers: Any) -> "Model":
        """A model that predicts from other centers, one for each cluster."""
        space, dtype = self.rule.space, self.rule.fit.centers.points.dtype
        centers = as_table(centers, "centers")
        self._check_columns(centers, "centers")
        check_finite(centers, "centers")
        with computing_in(space.frame.shift.dtype, dtype):
            fit = Fit.at(Centers.at(jnp.asarray(space.enter(centers), dtype)))
            fit = jax.device_get(fit)._replace(assign=self.rule.fit.assign)
        return dataclasses.replace(self, centers=centers, rule=Rule(space, fit))

    def _check_columns(self, X: Table, name: str) -> None:
        if X.shape[1] != self.rule.space.columns:
            raise ValueError(
                f"{name} has {X.shape[1]} columns, but the model was fitted on {self.rule.space.columns}."
            )

    def _for_each_row(self, fn: Callable, X: Any, width: int) -> Any:
        X, rule = as_table(X), self.rule
        self._check_columns(X, "X")
        source, dtype = rule.space.frame.shift.dtype, rule.fit.centers.points.dtype
        n, d = X.shape

        def compute(x: Table) -> Array:
            def on(hardware: kernels.Hardware) -> Array:
                layout = Layout.plan(len(x), d, 0, hardware, traced=True)
                xp = np if isinstance(x, np.ndarray) else jnp
                padded = x.astype(source, copy=False)
                if layout.rows > len(x):
                    padded = xp.pad(padded, ((0, layout.rows - len(x)), (0, 0)))
                return _map_tiles(fn, rule, padded, layout, width)

            return on_device_of(x, on)

        with computing_in(source, dtype):
            if is_traced(X, rule):
                check_finite(X)
                return compute(X)[:n]
            check_memory((n, width), dtype, "The result", "Ask for fewer rows at a time.")
            step = max(256, 1 << (_CHUNK // max(d, width, 16)).bit_length() >> 1)
            first = compute(X[:step])
            result = np.empty((n, *first.shape[1:]), first.dtype)

            def fill(start: int) -> None:
                if not is_finite(X[start : start + step]):
                    check_finite(X)
                chunk = first if start == 0 else compute(X[start : start + step])
                result[start : start + step] = np.asarray(chunk)[: n - start]

            if n <= step:
                fill(0)
            else:
                with thread_pool(cores()) as pool:
                    list(pool.map(fill, range(0, n, step)))
            return result


class Rule(eqx.Module):
    """All that is needed to place new rows."""

    space: Space
    fit: Fit  # Without its labels.

    @property
    def is_first(self) -> Array:
        """Which slots stand for a cluster."""
        clusters = self.fit.clusters
        return self.fit.centers.active & (clusters == jnp.arange(len(clusters), dtype=jnp.int32))

    @property
    def numbers(self) -> Int[Array, " k"]:
        """Each slot's cluster, numbered from 0 without gaps."""
        return (jnp.cumsum(self.is_first, dtype=jnp.int32) - 1).clip(0)[self.fit.clusters]

    def by_cluster(
        self, values: Float[Array, "k m"], hardware: kernels.Hardware
    ) -> Float[Array, "k m"]:
        """Add up the active slots of each cluster."""
        values = jnp.where(self.fit.centers.active[:, None], values, 0)
        return kernels.sum_by_label(values, self.numbers, len(values), hardware)

    def centers(self, hardware: kernels.Hardware) -> Centers:
        """A center for each cluster: the weighted mean of its slots."""
        points = self.by_cluster(self.fit.centers.points * self.fit.shares[:, None], hardware)
        return Centers.at(points, jnp.arange(len(points)) < self.is_first.sum())


@compiled
def _map_tiles(fn: Callable, rule: Rule, X: Array, layout: Layout, width: int) -> Array:
    points, active, _ = rule.fit.centers
    rows = rule.space.enter(X).astype(points.dtype)
    origin = points.mean(0, where=active[:, None])
    result = fn(
        rule, Data.of(kernels.store(rows), jnp.ones_like(rows[:, 0]), rule.space, layout, origin)
    )
    return result if result.ndim == 1 else result[:, :width]


def _label(rule: Rule, data: Data) -> Int[Array, " n"]:
    assign: Any = rule.fit.assign
    slots = data.against(rule.fit.centers).map(lambda tile: assign.label(tile, assign.member(tile)))
    return kernels.take(rule.numbers, slots)


def _memberships(rule: Rule, data: Data) -> Float[Array, "n k"]:
    def of(tile: Tile) -> Float[Array, "rows k"]:
        member = rule.fit.assign.member(tile)  # type: ignore[union-attr]
        if member.ndim == 1:
            return jax.nn.one_hot(rule.numbers[member], len(rule.numbers), dtype=data.dtype)
        return rule.by_cluster(member, data.layout.hardware).T

    return data.against(rule.fit.centers).map(of)


def _distances(rule: Rule, data: Data) -> Float[Array, "n k"]:
    centers, unit = rule.centers(data.layout.hardware), rule.space.frame.unit
    return data.against(centers).map(lambda tile: jnp.sqrt(tile.distances).T * unit)


def _errors(rule: Rule, data: Data) -> Float[Array, " n"]:
    points, unit = rule.centers(data.layout.hardware).points, rule.space.frame.unit
    return data.map(
        lambda tile, labels: jnp.linalg.norm(tile.x - kernels.take(points, labels), axis=1) * unit,
        _label(rule, data),
    )
