"""Distances from the rows of a sparse matrix."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

import clustrax as cx

_SMALL = 2**22  # Values. A dense copy of this size is faster, and gives the dense result.
_BLOCK = 2**21  # Distances that a thread holds at a time.


def densified(X: Any) -> Any:
    """X as an array, if it is sparse and that takes little more memory."""
    is_cheap = sparse.issparse(X) and np.prod(X.shape, dtype=float) <= max(_SMALL, 4 * X.nnz)
    return X.toarray() if is_cheap else X


class SparseRows:
    """Works in float64, since the expanded square gets no second look here."""

    def __init__(self, X: Any) -> None:
        if X.ndim != 2 or X.dtype.kind not in "biuf":
            raise ValueError(f"X must be a table of real numbers; got {X.dtype}{list(X.shape)}.")
        self.dtype = np.result_type(X.dtype, np.float32)
        self.matrix = matrix = sparse.csr_array(X, dtype=np.float64)
        if not matrix.has_canonical_format:
            self.matrix = matrix = matrix.copy()
            matrix.sum_duplicates()
        if not (is_finite := np.isfinite(matrix.data)).all():
            row = np.searchsorted(matrix.indptr, is_finite.argmin(), "right") - 1
            cx.check_finite(matrix[[row]].toarray(), first=row)
        with np.errstate(over="ignore", under="ignore"):
            self.norms = matrix.power(2) @ np.ones(matrix.shape[1])
        if matrix.data.any() and not 1e-290 < self.norms.max() < 1e290:
            raise ValueError("The values of X are too large or too small to square. Rescale it.")

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def take(self, rows: Int[np.ndarray, " m"]) -> Float[np.ndarray, "m d"]:
        return self.matrix[rows].toarray()

    def squares(self, points: Float[np.ndarray, "k d"]) -> Float[np.ndarray, "n k"]:
        cx.check_memory(16 * len(self) * len(points), "The result", "Ask for fewer rows at a time.")
        return np.concatenate(self._map(lambda squares: squares, points))

    def nearest(
        self, points: Float[np.ndarray, "k d"]
    ) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
        """Each row's nearest point, and the squared distance to it."""

        def of(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            labels = squares.argmin(1).astype(np.int32)
            return labels, squares[np.arange(len(labels)), labels]

        labels, squares = map(np.concatenate, zip(*self._map(of, points), strict=True))
        return labels, squares

    def sums(
        self,
        rows: Int[np.ndarray, " m"],
        labels: Int[np.ndarray, " m"],
        weights: np.ndarray,
        k: int,
    ) -> Float[np.ndarray, "k d"]:
        """For each label, the weighted sum of these rows."""
        members = sparse.csr_array((weights, (labels, rows)), shape=(k, len(self)))
        return (members @ self.matrix).toarray()

    def _map(self, fn: Callable[[np.ndarray], Any], points: np.ndarray) -> list:
        doubled = np.multiply(points.T, -2, dtype=np.float64, order="C")
        norms, threads = np.einsum("dk,dk->k", doubled, doubled) / 4, joblib.cpu_count()
        step = max(min(_BLOCK // len(points), -(-len(self) // threads)), 1)
        data, indices, starts = self.matrix.data, self.matrix.indices, self.matrix.indptr

        def block(first: int) -> Any:
            own, part = starts[first : first + step + 1], sparse.csr_array((1, len(doubled)))
            # A view: slicing the matrix, or passing these to its constructor, would copy them.
            part.resize(len(own) - 1, len(doubled))
            part.data, part.indices, part.indptr = (
                data[own[0] : own[-1]],
                indices[own[0] : own[-1]],
                own - own[0],
            )
            squares = part @ doubled
            squares += norms
            squares += self.norms[first : first + step, None]
            return fn(np.maximum(squares, 0, out=squares))

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(block, range(0, len(self), step)))
