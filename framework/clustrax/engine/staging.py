"""Makes the one copy of the user's table: framed, cast, padded and on the device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from clustrax.compiling import compiled
from clustrax.engine.threads import thread_pool
from clustrax.inputs import Table, check_finite, check_memory, device_of, float_dtype
from clustrax.kernels import NARROW, Stored, store
from clustrax.layout import Layout
from clustrax.space import Frame

_CHUNK = 2**17  # Values converted at a time, so that temporaries stay in cache.
_FAR = 2.0**48  # Rows of weight 0 are held within this many units, so that they square safely.

Staged = tuple[Stored, Float[Array, " rows"], Frame]


def stage(X: Table, weights: Float[Array, " n"], layout: Layout, dtype: np.dtype) -> Staged:
    """Padded rows in their frame, padded weights, and that frame."""
    if isinstance(X, np.ndarray) and isinstance(weights, np.ndarray):
        return _stage_on_host(X, weights, layout, dtype)
    check_finite(X)
    return _stage_on_device(X, weights, layout.rows, dtype)


@compiled
def _stage_on_device(X: Array, weights: Array, rows: int, dtype: np.dtype) -> Staged:
    X = X.astype(jax.dtypes.canonicalize_dtype(float_dtype(X.dtype)))
    counted = (weights > 0)[:, None]
    low = X.min(0, where=counted, initial=jnp.inf)
    high = X.max(0, where=counted, initial=-jnp.inf)
    frame = jax.lax.stop_gradient(Frame.around(*jax.lax.stop_gradient((low, high))))
    framed = jnp.where(counted, frame.enter(X), frame.enter(X).clip(-_FAR, _FAR)).astype(dtype)
    padding = (0, rows - len(X))
    return store(jnp.pad(framed, (padding, (0, 0)))), jnp.pad(weights.astype(dtype), padding), frame


def _stage_on_host(X: np.ndarray, weights: np.ndarray, layout: Layout, dtype: np.dtype) -> Staged:
    n, d = X.shape
    check_memory(
        (n, d), dtype, "A copy of X", "Fit a sample and predict the rest, or pass dtype='float32'."
    )
    source, everyone = float_dtype(X.dtype), weights.all()
    step = max(1, _CHUNK // d)
    chunks = [slice(i, min(i + step, n)) for i in range(0, n, step)]
    order: Any = "F" if d <= NARROW else "C"
    rows = aligned_zeros(layout.rows * d, dtype).reshape(-1, d, order=order)

    def extent(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        x = X[chunk] if everyone else X[chunk][weights[chunk] > 0]
        # NumPy reduces fast only along a long, contiguous axis.
        x = np.asarray(x, source, order="F" if d < 32 else "K")
        return x.min(0, initial=np.inf), x.max(0, initial=-np.inf)

    def copy(chunk: slice) -> None:
        with np.errstate(over="ignore"):
            x = frame.enter(np.asarray(X[chunk], source, order=order))
        rows[chunk] = x if everyone else x.clip(-_FAR, _FAR)

    with thread_pool(layout.lanes) as pool:
        each: Any = pool.map if layout.lanes > 1 else map
        lows, highs = zip(*each(extent, chunks), strict=True)
        low, high = np.min(lows, 0), np.max(highs, 0)
        if not (everyone and np.isfinite([low, high]).all()):
            check_finite(X)
        frame = Frame.around(low, high)
        list(each(copy, chunks))
    padded = aligned_zeros(layout.rows, dtype)
    padded[:n] = weights
    if not layout.stepwise:  # The one call that follows sends them.
        return store(rows), padded, frame
    return jax.device_put((store(rows), padded, frame), device_of(X), may_alias=True)


def aligned_zeros(count: int, dtype: np.dtype) -> Any:
    """JAX's CPU back end adopts memory that starts on a 64-byte line, and copies any other."""
    size = count * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype)
