import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import clustrax as cx
from clustrax_plugins.init.given import Given
from clustrax_plugins.init.kmeans_pp import KMeansPP
from clustrax_plugins.init.random_rows import RandomRows
from clustrax_plugins.refine.lloyd import Lloyd
from clustrax_plugins.stop.center_shift import CenterShift
from clustrax_plugins.stop.max_iter import MaxIter
from clustrax_plugins.stop.no_change import NoChange

_INITS: dict[str, Callable[[int], cx.Init]] = {"k-means++": KMeansPP, "random": RandomRows}


class KMeans(cx.CenterEstimator):
    """k-means, with the parameters, attributes and methods of scikit-learn's.

    Args:
        n_clusters: The number of clusters.
        init: "k-means++", "random", an array of centers, or a function
            `(X, n_clusters, random_state)` that returns one.
        n_init: Restarts, of which the lowest SSE wins. "auto" is 10 for "random" or a function,
            and otherwise 1.
        max_iter: The most iterations in one run.
        tol: Stop when the centers' squared moves add up to this share of the mean variance.
        verbose: Print how the fit ended, and each pass of a long one.
        random_state: A seed or a `numpy.random.RandomState`.
        copy_x: Has no effect: X is never changed.
        algorithm: "lloyd" or "elkan". They give the same result, and run the same code here.
        dtype: Compute in float32 or float64. By default, in the one that holds X's values.

    Example:
        >>> labels = KMeans(n_clusters=8, random_state=0).fit_predict(X)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        dtype: DTypeLike | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.dtype = dtype

    def compose(self, X: cx.Table, random: np.random.RandomState) -> list[cx.Step]:
        cx.settings.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        cx.settings.choice("copy_x", self.copy_x, (True, False))
        lloyd = Lloyd(NoChange() | CenterShift(self.tol) | MaxIter(self.max_iter))
        return [cx.Chain(init, lloyd) for init in self._inits(X, random)]

    def restarts(self) -> int:
        return self._runs() if isinstance(self.init, str) else 1

    def _runs(self) -> int:
        if not isinstance(self.n_init, str):
            return cx.settings.count("n_init", self.n_init)
        cx.settings.choice("n_init, if not a number,", self.n_init, ("auto",))
        is_random = isinstance(self.init, str) and self.init == "random"
        return 10 if is_random or callable(self.init) else 1

    def _inits(self, X: cx.Table, random: np.random.RandomState) -> list[cx.Init]:
        k = cx.settings.count("n_clusters", self.n_clusters)
        if self.init is None or isinstance(self.init, str | cx.Step):
            return [_INITS[cx.settings.choice("init", self.init, tuple(_INITS))](k)]
        if callable(self.init):
            starts = [Given(self.init(X, k, random_state=random)) for _ in range(self._runs())]
        else:
            starts = [Given(self.init)]
            if self._runs() > 1:
                warnings.warn(
                    "Explicit initial center position passed: performing only one init"
                    f" instead of n_init={self.n_init}.",
                    RuntimeWarning,
                    stacklevel=4,
                )
        for start in starts:
            if start.n_clusters != k:
                raise ValueError(
                    f"The shape of the initial centers {start.points.shape} does not match the"
                    f" number of clusters {k}."
                )
        return list(starts)
