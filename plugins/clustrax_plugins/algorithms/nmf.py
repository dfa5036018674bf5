import warnings
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

import clustrax as cx
from clustrax_plugins.factor.alternate import rows_of, unit_of
from clustrax_plugins.transform.factorize import Factorize, check_sign, encode


class NMF(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Non-negative matrix factorization, X ≈ W H, of least squared error.

    It also serves as the `transform` of an `Algorithm`.

    Args:
        n_components: The rows of H, each of length 1. By default, as many as X has columns.
        solver, max_iter, tol: See `Factorize`.
        random_state: A seed or a `numpy.random.RandomState`.

    Attributes:
        components_: H.
        n_components_, n_iter_: Its rows, and the passes made.
        reconstruction_err_: The Frobenius norm of X - W H.

    Example:
        >>> W = NMF(10, random_state=0).fit_transform(X)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        solver: Any = "cd",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    @property
    def as_transform(self) -> Factorize:
        return self._piece(self.n_components)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find H. `y` is ignored."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Float[np.ndarray, "n r"]:
        """Find H, and return W."""
        table = cx.as_table(X)
        rank = table.shape[1] if self.n_components is None else self.n_components
        piece, seed = self._piece(rank), cx.settings.random_state(self.random_state).randint(2**31)
        with cx.swept(table, rank) as data:
            basis, start, iterations, status = piece.factors(data, jax.random.key(seed))
            codes, error = _encoded(data, basis, start)
        cx.check_columns(self, X, table, reset=True)
        self.components_, self.n_components_ = np.array(basis), rank
        self.reconstruction_err_, self.n_iter_ = error, int(iterations)
        if status == cx.Status.CUT_OFF and self.tol > 0:
            warnings.warn(cx.Status.CUT_OFF.message, ConvergenceWarning, stacklevel=2)
        return codes

    def transform(self, X: Any) -> Float[np.ndarray, "n r"]:
        """The best W for these rows."""
        check_is_fitted(self)
        table = cx.as_table(X)
        cx.check_columns(self, X, table, reset=False)
        with cx.swept(table, self.n_components_) as data:
            check_sign(data)
            return _encoded(data, self.components_.astype(data.dtype), None)[0]

    def inverse_transform(self, X: Any) -> Float[np.ndarray, "n d"]:
        """W H, for this W."""
        check_is_fitted(self)
        return np.asarray(cx.as_table(X)) @ self.components_

    def _piece(self, rank: Any) -> Factorize:
        return Factorize(rank, self.solver, self.max_iter, self.tol)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _encoded(data: cx.Data, basis: Any, start: Any) -> tuple[np.ndarray, float]:
    """W and the error, in X's units."""
    codes, squares = jax.device_get(cx.spread(_encode, data, basis, start, tile_rows=512))
    n, unit = int(data.count), np.asarray(unit_of(data))
    return codes[:n] * unit, float(np.sqrt(squares[:n].sum(dtype=np.float64)) * float(unit))


def _encode(tile: cx.Tile, basis: Array, start: Array | None) -> tuple[Array, Array]:
    x = rows_of(tile)
    codes = encode(basis, x, tile.rows.read(start))
    return codes, ((x - cx.kernels.matmul(codes, basis)) ** 2).sum(1)
