"""The result of a fit."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

import clustrax.anchoring as anchoring
import clustrax.placing as placing
from clustrax.engine.devices import hardware_of
from clustrax.hooks import Assign
from clustrax.inputs import (
    AnyArray,
    Table,
    as_table,
    check_finite,
    check_memory,
    check_width,
    computing_in,
)
from clustrax.layout import block_rows
from clustrax.placing import Rule
from clustrax.sources import Chunks, local_rows
from clustrax.space import Frame, Space
from clustrax.state import Centers, Fit, Status
from clustrax.threads import in_turn


class Model(eqx.Module):
    """A fitted clustering. Its arrays are NumPy's, unless the fit ran under `jit` or `vmap`.

    Attributes:
        labels: The cluster of each row of the fit, numbered from 0; -1 for none.
        centers: One for each cluster, in the user's coordinates if the transforms can be undone.
            Under `jit` there is a row for each slot, and those left over are NaN.
        cost: The algorithm's objective, such as the SSE, after any transforms.
        iterations: Those of the last loop.
        status: A `Status`, or its number under `jit`.
        memo: What the last Assign remembered of each row of the fit, if anything.
        noise: Which rows of the fit were marked as noise, if any step marks them.
    """

    labels: Int[AnyArray, " n"]
    centers: Float[AnyArray, "k d"]
    cost: float | Float[Array, ""]
    iterations: int | Int[Array, ""]
    status: Status | Int[Array, ""]
    memo: PyTree
    noise: Bool[AnyArray, " n"] | None
    rule: Rule
    weight_unit: float = 1.0  # Weights were divided by this.

    # Equinox would walk the whole tree to bind a method: a seventh of a small `predict`.
    __getattribute__ = object.__getattribute__

    @classmethod
    def at(
        cls,
        centers: Float[np.ndarray, "k d"],
        assign: Assign,
        labels: Int[np.ndarray, " n"],
        cost: float,
        iterations: int,
        status: Status,
    ) -> "Model":
        """The model of centers that were found by other means than `fit`."""
        frame = Frame.around(centers.min(0), centers.max(0))
        points = frame.enter(centers)
        with computing_in(centers.dtype):
            fit = jax.device_get(_fit_at(points))._replace(assign=assign)
        space, variance = Space((), frame, centers.shape[1]), np.asarray(points.var(0).mean())
        rule = Rule(space, fit, points.mean(0), variance)
        return cls(labels, centers, cost, iterations, status, None, None, rule)

    @property
    def history(self) -> Float[np.ndarray, " passes"]:
        """The cost at each pass of the last loop, and then after each step that improved on it."""
        costs, unit = np.asarray(self.rule.fit.history, float), float(self.rule.space.frame.unit)
        return costs[np.isfinite(costs)] * self.weight_unit * unit * unit

    @property
    def is_soft(self) -> bool:
        """Whether a row may belong to several clusters."""
        return self.rule.fit.assign is not None and placing.is_soft(self.rule)

    def predict(self, X: Any) -> Int[AnyArray, " n"]:
        """The cluster of each row."""
        if self.rule.fit.anchors is not None:
            return _by_table(self.rule.space, lambda table: anchoring.place(self.rule, table)[0], X)
        return _for_each_row(self.rule, placing.label, X, 1)

    def memberships(self, X: Any) -> Float[AnyArray, "n k"]:
        """Each row's membership in each cluster: 0 or 1, for a hard algorithm."""
        if self.rule.fit.anchors is not None:
            labels, k, dtype = self.predict(X), len(self.centers), self.rule.origin.dtype
            placing.check_result(len(labels), k, dtype)
            return (labels[:, None] == np.arange(k)).astype(dtype)
        return _for_each_row(self.rule, placing.memberships, X, len(self.centers))

    def distances(self, X: Any) -> Float[AnyArray, "n k"]:
        """Euclidean distances to the centers, after any transforms."""
        return _for_each_row(self.rule, placing.distances, X, len(self.centers))

    def errors(self, X: Any) -> Float[AnyArray, " n"]:
        """Each row's Euclidean distance to the center of its cluster, after any transforms."""
        if self.rule.fit.anchors is not None:
            return _by_table(self.rule.space, lambda table: anchoring.place(self.rule, table)[1], X)
        return _for_each_row(self.rule, placing.errors, X, 1)

    def with_centers(self, centers: Any) -> "Model":
        """A model that predicts from other centers, one for each cluster."""
        if self.rule.fit.assign is None:
            raise ValueError("This model places rows by their neighbors, not by centers.")
        space, dtype = self.rule.space, self.rule.fit.centers.points.dtype
        centers = as_table(centers, "centers")
        check_width(centers, "centers", self.centers.shape[1])
        check_finite(centers, "centers")
        with computing_in(space.frame.shift.dtype, dtype):
            fit = _fit_at(jnp.asarray(space.reversible.enter(centers), dtype))
            fit = jax.device_get(fit)._replace(assign=self.rule.fit.assign)
        return dataclasses.replace(
            self, centers=centers, rule=dataclasses.replace(self.rule, fit=fit)
        )


def _for_each_row(rule: Rule, fn: Callable, X: Any, width: int) -> Any:
    return _by_table(rule.space, lambda table: placing.for_each_row(fn, rule, table, width), X)


def _by_table(space: Space, fn: Callable[[Table], Any], X: Any) -> Any:
    if not isinstance(X := local_rows(X), Chunks):
        check_width(X, "X", space.columns)
        return fn(X)
    check_width(as_table(X.head), "X", space.columns)
    size, results = 4 * block_rows(space.columns, hardware_of(X)), []

    def place(numbered: tuple[int, Table]) -> Any:
        check_finite(numbered[1], first=numbered[0] * size)
        return fn(numbered[1])

    for result in in_turn(place, enumerate(X.blocks(size, space.frame.shift.dtype)), 1, 2):
        results.append(result)
        check_memory(len(results) * result.nbytes, "The result", "Ask for a chunk at a time.")
    return np.concatenate(results)


@jax.jit
def _fit_at(points: Float[Array, "k d"]) -> Fit:
    return Fit.at(Centers.at(points))
