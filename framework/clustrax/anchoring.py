"""Placing new rows by their nearest fitted row, for clusters that no center describes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

import clustrax.kernels as kernels
import clustrax.neighbors as neighbors
import clustrax.placing as placing
from clustrax.compiling import compiled, is_traced
from clustrax.data import Data
from clustrax.engine.devices import on_device_of
from clustrax.engine.staging import as_data, held
from clustrax.inputs import AnyArray, Table, computing_in
from clustrax.placing import Rule


def place(rule: Rule, X: Table) -> tuple[Int[AnyArray, " n"], Float[AnyArray, " n"]]:
    """Each row's cluster, and its distance to that cluster's center: -1 and NaN for noise."""
    anchors: Any = rule.fit.anchors
    bare = dataclasses.replace(rule, fit=rule.fit._replace(anchors=None))
    x = placing.for_each_row(_entered, bare, X, len(rule.origin))

    def on(hardware: kernels.Hardware) -> tuple[Array, Array]:
        fitted = as_data(*held(anchors.points, anchors.reach >= 0, rule.space, hardware))
        new = as_data(*held(x, np.ones(len(x), bool), rule.space, hardware))
        return _placed(bare, anchors[1:], new, neighbors.nearest(fitted, 1, new))

    traced = is_traced(x, rule)
    with computing_in(rule.space.frame.shift.dtype, rule.origin.dtype, traced=traced):
        results = on_device_of(X, on)
    return jax.tree.map(lambda a: a[: len(x)] if traced else np.array(a)[: len(x)], results)


def _entered(rule: Rule, data: Data) -> Float[Array, "n d"]:
    return kernels.as_matrix(data.stored)


@compiled
def _placed(rule: Rule, anchors: tuple, new: Data, found: neighbors.Found) -> tuple[Array, Array]:
    slots, reach = (kernels.take(values, found.rows[:, 0]) for values in anchors)
    labels = rule.clusters_of(jnp.where(found.distances[:, 0] <= reach, slots, -1))
    offsets = _entered(rule, new) - kernels.take(rule.centers(new.layout.hardware).points, labels)
    errors = jnp.linalg.norm(offsets, axis=1) * rule.space.frame.unit
    return labels, jnp.where(labels < 0, jnp.nan, errors)
