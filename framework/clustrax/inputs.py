"""Checks on the arrays that users bring, and the dtype each is computed in."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import scipy.sparse
from jaxtyping import Float, Real
from numpy.typing import DTypeLike
from sklearn.utils import check_array

from clustrax.programs import make_room

AnyArray = Any  # NumPy's or JAX's. A union would burden each caller with the other kind.
Table = Real[AnyArray, "n d"]


class Parted(ABC):
    """A table that is not in one device's memory."""

    head: Any  # Some of its rows as they were given, with any column names.

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    def __len__(self) -> int:
        return self.shape[0]


def is_chunked(X: Any) -> bool:
    """Whether X is a source of tables, and not itself a table."""
    if hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | bytes | dict | set):
        return False
    if isinstance(X, Sequence):
        return len(X) > 0 and len(getattr(X[0], "shape", ())) == 2
    return isinstance(X, Iterable) or callable(X)


def check_whole(X: Any, user: str) -> None:
    if isinstance(X, Parted) or is_chunked(X):
        raise TypeError(
            f"{user} needs all rows in one device's memory, and X is in chunks or sharded. Pass one"
            " array; a model fitted to a sample can `predict` the rest."
        )


def as_table(X: Any, name: str = "X") -> Table:
    """`X` as a two-dimensional array of real numbers, without a copy where possible.

    Traced arrays and those on an accelerator stay where they are; all else becomes NumPy.
    """
    check_whole(X, "This call")
    if scipy.sparse.issparse(X):
        size = _readable(X.shape[0] * X.shape[-1] * X.dtype.itemsize)
        raise TypeError(
            f"{name} is sparse, and dense data is required. Pass {name}.toarray(), which takes"
            f" {size}, or reduce it first with sklearn.decomposition.TruncatedSVD. KMeans fits"
            " sparse rows as they are."
        )
    if np.ma.is_masked(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if not _needs_no_conversion(X):
        X = _convert(X, name)
    if not any(jnp.issubdtype(X.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool)):
        raise ValueError(f"{name} must be a table of real numbers; got dtype {X.dtype}.")
    on_host = not isinstance(X, jax.core.Tracer) and device_of(X).platform == "cpu"
    return np.asarray(X) if on_host else X


def _convert(X: Any, name: str) -> np.ndarray:
    try:
        array = check_array(X, dtype=None, ensure_all_finite=False, input_name=name)
        return array.astype(np.float64) if array.dtype.kind in "OU" else array
    except (TypeError, ValueError) as error:
        columns = list(getattr(X, "columns", ()))
        if len(set(columns)) > 1:  # The column at fault raises an error that names it.
            for column in columns:
                as_table(X[[column]], f"Column {column!r} of {name}")
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must be a table of real numbers: {error}") from error


def check_finite(X: Table, name: str = "X", first: int = 0) -> None:
    """Name the first NaN or infinity, with rows numbered from `first`. Tracers pass unchecked."""
    with np.errstate(invalid="ignore"), jax.ensure_compile_time_eval():
        if isinstance(X, jax.core.Tracer) or (np.isfinite(X.min()) and np.isfinite(X.max())):
            return
    X = np.asarray(X)
    row, column = np.unravel_index(np.isfinite(X).argmin(), X.shape)
    what = "NaN" if np.isnan(X[row, column]) else "infinity"
    raise ValueError(
        f"{name} contains {what} at row {first + row}, column {column} (counting from 0)."
        " Fill in or drop such values first."
    )


def check_width(X: Table, name: str, columns: int, other: str = "the model expects") -> None:
    if X.shape[1] != columns:
        raise ValueError(f"{name} has {X.shape[1]} columns, but {other} {columns}.")


def _needs_no_conversion(X: Any) -> bool:
    if isinstance(X, jax.Array) and (X.ndim != 2 or X.size == 0):
        raise ValueError(f"Expected a 2D array with rows and columns; got shape {X.shape}.")
    plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size > 0
    return plain or isinstance(X, jax.Array)


def as_weights(
    sample_weight: Any, n: int, unit: float | None = None
) -> tuple[Float[AnyArray, " n"], float]:
    """A weight for each row, and their unit: 1, unless they are too tiny or huge for float32.

    One number stands for all rows, and None for 1. A `unit` that is given is kept.
    """
    traced = isinstance(sample_weight, jax.core.Tracer)
    xp: Any = jnp if traced else np
    weights = xp.asarray(1 if sample_weight is None else sample_weight, float)
    if weights.shape not in ((), (n,)):
        raise ValueError(f"sample_weight must have shape ({n},); got {weights.shape}.")
    if not traced and sample_weight is not None:
        if not (allowed := (weights >= 0) & np.isfinite(weights)).all():
            row = allowed.argmin()
            raise ValueError(
                "sample_weight must be finite and at least 0;"
                f" got {weights.flat[row]} at row {row}."
            )
        if (largest := float(weights.max())) == 0:
            raise ValueError("sample_weight is zero for every row; at least one must be positive.")
        if unit is None and not 2**-30 < largest < 2**40:
            unit = largest
    if unit is None:
        return xp.broadcast_to(weights, (n,)), 1.0
    return (jnp if isinstance(unit, jax.Array) else xp).broadcast_to(weights / unit, (n,)), unit


def float_dtype(source: np.dtype) -> np.dtype:
    """The float type that holds values of this dtype: float32 where it is exact, else float64."""
    narrow = source.itemsize <= (4 if jnp.issubdtype(source, jnp.floating) else 2)
    return np.dtype(np.float32 if narrow else np.float64)


def as_dtype(dtype: DTypeLike) -> np.dtype:
    with contextlib.suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64, jnp.bfloat16):
            return np.dtype(dtype)
    raise ValueError(f"dtype must be float32, float64, bfloat16 or None; got {dtype!r}.")


@contextlib.contextmanager
def computing_in(*dtypes: np.dtype, traced: bool = False) -> Iterator[None]:
    """Let JAX use these dtypes, on this thread and for this block alone.

    A traced computation is compiled later, under the caller's 64-bit setting, and must keep to it.
    """
    if not traced:
        make_room()
    x64 = jax.enable_x64.value or (np.dtype(np.float64) in dtypes and not traced)
    with (
        jax.enable_x64(x64),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        contextlib.nullcontext() if traced else _without_mesh(),
    ):
        yield


def _without_mesh() -> contextlib.AbstractContextManager:
    """The caller's mesh would claim programs whose arrays are on other devices."""
    with jax.core.eval_context():  # JAX sets no mesh under grad, even for work on constants.
        return jax.set_mesh(None)


def device_of(X: Table) -> Any:
    """The device an array is on or, for a NumPy array, would be sent to."""
    if isinstance(X, jax.Array):
        return min(X.devices(), key=lambda device: device.id)
    default = jax.default_device.value
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def check_resolution(X: Table) -> None:
    """Refuse float64 values that a trace, which rounds them to float32, would merge."""
    if (
        isinstance(X, np.ndarray)
        and float_dtype(X.dtype) == np.float64
        and not jax.enable_x64.value
    ):
        spread = np.ptp(X.astype(np.float64, copy=False), axis=0).max()
        limits, size = np.finfo(np.float32), float(max(X.max(), -float(X.min())))
        if spread > 0 and not (limits.tiny < spread and size < min(limits.max, 2**14 * spread)):
            raise ValueError(
                f"Under jit or vmap, JAX rounds to float32, which cannot tell apart values near"
                f" {size:.3g} that span {spread:.3g}. Center and scale X, or enable jax_enable_x64."
            )


def check_memory(needed: int, what: str, way_out: str) -> None:
    """Refuse at once work that the host has no room for."""
    if needed > 2**28 and needed > (free := psutil.virtual_memory().available):
        raise MemoryError(
            f"{what} needs {_readable(needed)} and {_readable(free)} is free. {way_out}"
        )


def _readable(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.2g} MB"
