"""Placing new rows among fitted clusters."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

import clustrax.kernels as kernels
import clustrax.tiling as tiling
from clustrax.compiling import ONE_CORE, Sealed, is_traced
from clustrax.data import Data
from clustrax.engine.devices import hardware_of, on_device_of
from clustrax.engine.reading import check_rows
from clustrax.inputs import (
    AnyArray,
    Table,
    check_finite,
    check_memory,
    check_resolution,
    computing_in,
)
from clustrax.layout import Layout, aligned_zeros, padded, room_for
from clustrax.space import Space
from clustrax.state import Centers, Fit
from clustrax.threads import on_threads
from clustrax.tile import Tile

_SHORT_CHUNK = 2**16  # Rows.


class Rule(eqx.Module):
    """All that is needed to place new rows."""

    space: Space
    fit: Fit  # Without its labels, memo and noise.
    origin: Float[Array, " d"]  # That of the fit's `Data`, as is the next.
    variance: Float[AnyArray, ""]

    @property
    def numbers(self) -> Int[Array, " k"]:
        """Each slot's cluster, numbered from 0 without gaps."""
        return (jnp.cumsum(self.fit.leaders, dtype=jnp.int32) - 1).clip(0)[self.fit.clusters]

    def clusters_of(self, slots: Int[Array, " n"]) -> Int[Array, " n"]:
        return jnp.where(slots < 0, -1, kernels.take(self.numbers, slots))

    def by_cluster(
        self, values: Float[Array, "k m"], hardware: kernels.Hardware
    ) -> Float[Array, "k m"]:
        """Add up the active slots of each cluster."""
        values = jnp.where(self.fit.centers.active[:, None], values, 0)
        return kernels.sum_by_label(values, self.numbers, len(values), hardware)

    def centers(self, hardware: kernels.Hardware) -> Centers:
        """A center for each cluster: the weighted mean of its slots."""
        points = self.by_cluster(self.fit.centers.points * self.fit.shares[:, None], hardware)
        return Centers.at(points, jnp.arange(len(points)) < self.fit.leaders.sum())


def label(rule: Rule, data: Data) -> Int[Array, " n"]:
    assign: Any = rule.fit.assign
    slots = data.against(rule.fit.centers).map(lambda tile: assign.label(tile, assign.member(tile)))
    return kernels.take(rule.numbers, slots)


def memberships(rule: Rule, data: Data) -> Float[Array, "n k"]:
    def of(tile: Tile) -> Float[Array, "rows k"]:
        member = rule.fit.assign.member(tile)  # type: ignore[union-attr]
        if member.ndim == 1:
            return jax.nn.one_hot(rule.numbers[member], len(rule.numbers), dtype=data.dtype)
        return rule.by_cluster(member, data.layout.hardware).T

    return data.against(rule.fit.centers).map(of)


def distances(rule: Rule, data: Data) -> Float[Array, "n k"]:
    centers, unit = rule.centers(data.layout.hardware), rule.space.frame.unit
    return data.against(centers).map(lambda tile: _root(tile.distances).T * unit)


def errors(rule: Rule, data: Data) -> Float[Array, " n"]:
    points, unit = rule.centers(data.layout.hardware).points, rule.space.frame.unit
    return data.map(
        lambda tile, labels: _root(((tile.x - kernels.take(points, labels)) ** 2).sum(1)) * unit,
        label(rule, data),
    )


def is_soft(rule: Rule) -> bool:
    def member(rule: Rule, data: Data) -> Array:
        assign: Any = rule.fit.assign
        return data.against(rule.fit.centers).map(lambda tile: assign.member(tile).T)

    rows = np.zeros((padded(1), rule.space.columns), rule.space.frame.shift.dtype)
    with computing_in(rows.dtype, rule.origin.dtype):
        like = _place_on_one_core.eval_shape(member, Sealed.of(rule), rows, 1, kernels.CPU, 1)
    return like[0].ndim == 2


def _root(squares: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """With a slope of 0, and not NaN, for a row on its center."""
    return kernels.with_slope(jnp.sqrt(squares), jnp.sqrt(jnp.where(squares > 0, squares, 1)))


def for_each_row(fn: Callable[[Rule, Data], Array], rule: Rule, X: Table, width: int) -> Any:
    """One of the functions above, for all of X. It has `width` results for each row."""
    source, dtype = rule.space.frame.shift.dtype, rule.fit.centers.points.dtype
    sealed = Sealed.of(rule)

    def at_once(hardware: kernels.Hardware) -> Array:
        x, own = (
            jnp.pad(X, ((0, padded(len(X)) - len(X)), (0, 0))),
            jax.tree.map(jnp.asarray, sealed),
        )
        return _place(fn, own, x, len(X), hardware, width)[0][: len(X)]

    with computing_in(source, dtype, traced=(traced := is_traced(X, sealed))):
        if traced:
            check_finite(X)
            shift, unit = rule.space.frame
            if isinstance(shift, np.ndarray):
                check_resolution(np.stack([shift, shift + unit]))
            return on_device_of(X, at_once)
        check_result(len(X), width, dtype)
        return _in_chunks(fn, sealed, X, len(rule.fit.clusters), width, source)


def check_result(rows: int, width: int, dtype: np.dtype) -> None:
    what = f"A result of {rows:,} x {width:,}"
    check_memory(rows * width * dtype.itemsize, what, "Ask for fewer rows at a time.")


def _in_chunks(
    fn: Callable, rule: Sealed, X: Table, k: int, width: int, source: np.dtype
) -> np.ndarray:
    """X is never copied whole, and a few programs serve any number of rows."""
    (n, d), hardware = X.shape, hardware_of(X)
    lanes = Layout.plan(n, d, k, hardware).lanes
    longest = 1 << hardware.chunk_rows(d + width).bit_length() - 1
    share = -(-n // lanes)
    # A long chunk that a table cannot fill is not worth another program.
    step = longest if share >= longest else room_for(min(share, _SHORT_CHUNK), at_least=padded(1))
    check = functools.cache(lambda: check_rows(X, rule.open().space.transforms))

    def place(x: Table, buffer: np.ndarray) -> np.ndarray:
        if on_host := isinstance(x, np.ndarray):
            buffer[: len(x)] = x
        rows = buffer if on_host else jnp.resize(x, buffer.shape)
        result, is_finite = _place_on_one_core(fn, rule, rows, len(x), hardware, width)
        if not np.asarray(is_finite):
            check()
        return np.asarray(result)[: len(x)]

    def blank() -> np.ndarray:
        return aligned_zeros(step * d, source).reshape(-1, d)

    if n <= step:
        return place(X, blank()).copy()
    like = jax.ShapeDtypeStruct((step, d), source)
    like = _place_on_one_core.eval_shape(fn, rule, like, step, hardware, width)[0]
    whole, stopped = np.empty((n, *like.shape[1:]), like.dtype), threading.Event()

    def fill(lane: int) -> None:
        buffer, end = blank(), n * (lane + 1) // lanes
        for start in range(n * lane // lanes, end, step):
            if not stopped.is_set():
                rows = slice(start, min(start + step, end))
                whole[rows] = place(X[rows], buffer)

    try:
        list(on_threads(fill, range(lanes)))
    finally:
        stopped.set()  # On Ctrl-C too.
    return whole


def _place(
    fn: Callable, sealed: Sealed, X: Array, count: Any, hardware: kernels.Hardware, width: int
) -> tuple[Array, Bool[Array, ""]]:
    """Results for the first `count` rows, and whether those are surely finite."""
    rule = sealed.open()
    size = Layout.whole(len(X), hardware).tile(
        hardware.tile_rows(*rule.fit.centers.points.shape[::-1])
    )
    tiles, layout = len(X) // size, Layout.whole(size, hardware)

    @jax.jit
    def of(x: Array) -> tuple[Array, Array]:
        """A tile goes all the way while it is in the cache."""
        rows = kernels.store(rule.space.enter(x).astype(rule.origin.dtype))
        rows = lax.optimization_barrier(rows) if isinstance(rows, tuple) else rows
        weights = jnp.ones(size, rule.origin.dtype)
        data = Data.of(rows, weights, jnp.int32(size), rule.space, layout, rule.origin)
        result = fn(rule, dataclasses.replace(data, variance=rule.variance))
        probe = data.norms + x.sum(1).astype(weights.dtype) if rule.space.transforms else data.norms
        return result if result.ndim == 1 else result[:, :width], jnp.isfinite(probe)

    def step(i: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        result, is_finite = of(tiling.share(X, i, tiles))
        return tiling.put(found[0], result, i), found[1] & is_finite

    like = of.eval_shape(X[:size])[0]
    start = jnp.zeros((len(X), *like.shape[1:]), like.dtype), jnp.ones(size, bool)
    results, is_finite = lax.fori_loop(0, -(-count // size), step, start)
    return results, is_finite.all()


_place_on_one_core = jax.jit(_place, static_argnums=(0, 4, 5), compiler_options=ONE_CORE)
