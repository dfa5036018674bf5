"""Makes the one copy of the user's table: transformed, framed, cast, padded and on the device."""

import contextlib
import dataclasses
import gc
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from clustrax.compiling import compiled, is_traced
from clustrax.data import Data
from clustrax.engine.devices import hardware_of
from clustrax.engine.reading import Extent, Reading, Transforms, transformed
from clustrax.inputs import (
    AnyArray,
    Table,
    check_finite,
    check_memory,
    computing_in,
    device_of,
    float_dtype,
)
from clustrax.kernels import Hardware, Stored, store
from clustrax.layout import Layout, aligned_zeros
from clustrax.sources import Sharded
from clustrax.sources.feed import Feed
from clustrax.space import Frame, Space, within_reach
from clustrax.threads import cores

_PER_ROW = 10  # About how many numbers a fit keeps for each row, beside the row.
_PER_STREAMED_ROW = 4
_LARGE = 2**21  # Values.


class Staged(NamedTuple):
    """Padded rows in working coordinates."""

    stored: Stored | Feed
    weights: Float[Array, " rows"]
    n: Int[Array, ""]  # Rows before the padding.
    space: Space


def as_data(rows: Staged, layout: Layout) -> Data:
    """The rows as pieces see them."""
    stored = () if isinstance(rows.stored, Feed) else rows.stored
    return dataclasses.replace(_describe(rows, layout), stored=stored, weights=rows.weights)


@compiled
def _describe(rows: Staged, layout: Layout) -> Data:
    # Returning the rows from a program would copy them.
    return dataclasses.replace(Data.of(*rows, layout), stored=(), weights=None)  # type: ignore[arg-type]


@contextlib.contextmanager
def swept(
    X: Table, k: int, weights: Float[np.ndarray, " n"] | None = None, *, stepwise: bool = True
) -> Iterator[Data]:
    """X as pieces see it, laid out to meet k points a pass, for the length of the block.

    Without `stepwise`, even long work on it is one program.
    """
    if is_traced(X):
        raise TypeError(
            "This returns NumPy arrays or Python numbers: call it outside jit and vmap."
        )
    layout = Layout.plan(len(X), X.shape[1], k, hardware_of(X), traced=not stepwise)
    weights = np.ones(len(X)) if weights is None else weights
    for dtype in (float_dtype(X.dtype), np.dtype(np.float64)):
        with computing_in(dtype):
            rows = stage(X, weights, (), layout, dtype)
            if is_resolved(X, rows):
                yield as_data(rows, layout)
                return
    raise ValueError("The values of X span too many orders of magnitude for float64.")


def is_resolved(X: Table, rows: Staged) -> bool:
    """Beside a huge value, such as a stand-in for a missing one, usual distances square to 0."""
    sample = X[:: -(-len(X) // 64)]
    if transforms := rows.space.transforms:
        sample = transformed(sample.astype(rows.space.frame.shift.dtype), 1.0, transforms)[0]
    with np.errstate(all="ignore"):
        steps = abs(np.diff(np.asarray(sample, np.float64), axis=0)).max(1)
        usual = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
    tiny = float(np.finfo(rows.weights.dtype).tiny)
    return usual > float(rows.space.frame.unit) * tiny ** (1 / 3)


def held(x: Table, weights: AnyArray, space: Space, hardware: Hardware) -> tuple[Staged, Layout]:
    """Pad rows that are already in working coordinates."""
    layout = Layout.plan(len(x), x.shape[1], 0, hardware, traced=True)
    xp: Any = jnp if is_traced(x, weights) else np
    padding = (0, layout.rows - len(x))
    padded = store(xp.pad(x, (padding, (0, 0)))), xp.pad(weights.astype(x.dtype), padding)
    return Staged(*jax.device_put(padded), np.int32(len(x)), space), layout  # type: ignore[arg-type, call-arg]


def stage(
    X: Table | Sharded | Feed,
    weights: Float[AnyArray, " n"],
    transforms: Transforms,
    layout: Layout,
    dtype: np.dtype,
    frame: Frame | None = None,
) -> Staged:
    """Bring X into this frame, or into one made for it."""
    read = Reading(transforms, np.promote_types(float_dtype(X.dtype), dtype))
    if isinstance(X, Sharded):
        return _stage_shards(X, weights, read, layout, dtype, frame)
    if isinstance(X, Feed):
        return _stage_stream(X, weights, read, layout, dtype, frame)
    on_host = isinstance(X, np.ndarray) and isinstance(weights, np.ndarray)
    if on_host and not (transforms and is_traced(transforms)):
        return _stage_on_host(X, weights, read, layout, dtype, frame)
    check_finite(X)
    return _stage_on_device(X, weights, transforms, layout.rows, dtype, frame)


@compiled
def _stage_on_device(
    X: Array,
    weights: Array,
    transforms: Transforms,
    rows: int,
    dtype: np.dtype,
    frame: Frame | None,
) -> Staged:
    X = X.astype(jax.dtypes.canonicalize_dtype(np.promote_types(float_dtype(X.dtype), dtype)))
    x, weights = transformed(X, weights, transforms)
    counted, fixed = (weights > 0)[:, None], jax.lax.stop_gradient(x)
    low = fixed.min(0, where=counted, initial=jnp.inf)
    high = fixed.max(0, where=counted, initial=-jnp.inf)
    frame = frame or Frame.around(low, high)
    x = within_reach(frame.enter(x), weights).astype(dtype)
    padding = (0, rows - len(x))
    x, weights = jnp.pad(x, (padding, (0, 0))), jnp.pad(weights.astype(dtype), padding)
    return Staged(store(x), weights, jnp.int32(len(X)), Space(transforms, frame, X.shape[1]))


def _stage_on_host(
    X: np.ndarray,
    weights: np.ndarray,
    read: Reading,
    layout: Layout,
    dtype: np.dtype,
    frame: Frame | None,
) -> Staged:
    _check_room(len(X), read.width(X, weights), dtype)
    space = read.space(read.extent(X, weights, layout.lanes), frame, X.shape[1])
    let_go(X)
    rows = read.copy(X, weights, space.frame, layout, dtype)
    if layout.stepwise:  # Otherwise the one call that follows sends them.
        rows = jax.device_put(rows, device_of(X), may_alias=True)
    return Staged(*rows, np.int32(len(X)), space)  # type: ignore[arg-type, call-arg]


def _stage_shards(
    X: Sharded,
    weights: np.ndarray,
    read: Reading,
    layout: Layout,
    dtype: np.dtype,
    frame: Frame | None,
) -> Staged:
    own = Layout.whole(layout.part.rows * len(X.mesh.local_devices), layout.hardware)
    with X.together():
        low, high, _ = read.extent(X.own, weights, cores())
        _check_room(len(X.own), len(low), dtype)
    extent = Extent.of_all([Extent(a, b, False) for a, b in X.gather(np.stack([low, high]))])
    space = read.space(extent, frame, X.shape[1])
    rows = read.copy(X.own, weights, space.frame, dataclasses.replace(own, lanes=cores()), dtype)
    count = layout.rows - own.rows + X.counts[-1]
    return Staged(*X.put(rows), np.int32(count), space)  # type: ignore[arg-type, call-arg]


def _stage_stream(
    X: Feed,
    weights: np.ndarray,
    read: Reading,
    layout: Layout,
    dtype: np.dtype,
    frame: Frame | None,
) -> Staged:
    n, size = len(weights), layout.part.rows
    check_memory(
        n * _PER_STREAMED_ROW * dtype.itemsize, f"A fit of {n:,} rows", "Use `partial_fit`."
    )
    padded = aligned_zeros(layout.rows, dtype)
    padded[:n] = weights

    def extent_of(i: int, x: np.ndarray) -> Extent:
        own = padded[i * size : (i + 1) * size]
        extent = read.extent(x, own, 1, i * size)
        if read.transforms and not extent.is_whole:  # A transform may have turned rows away.
            own[:] = read(x, own)[1]
        return extent

    extent = Extent.of_all(list(itertools.starmap(extent_of, enumerate(X.blocks()))))
    padded = jax.device_put(padded, device_of(X), may_alias=True)
    space = read.space(extent, frame, X.columns)
    return Staged(dataclasses.replace(X, space=space), padded, np.int32(n), space)  # type: ignore[arg-type]


def let_go(X: Table) -> None:
    """Free earlier copies of a large X. JAX keeps NumPy's memory until garbage is collected."""
    if math.prod(X.shape) >= _LARGE:
        gc.collect(0)


def _check_room(n: int, d: int, dtype: np.dtype) -> None:
    way_out = "Pass a memory map or a source of chunks, or dtype='float32'."
    check_memory(n * (d + _PER_ROW) * dtype.itemsize, f"A fit of {n:,} x {d:,} in {dtype}", way_out)
