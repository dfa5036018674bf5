from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import clustrax as cx
from clustrax_plugins.algorithms.kmeans import lloyd
from clustrax_plugins.algorithms.seeded import Seeded, Start
from clustrax_plugins.refine.breathe import BreatheIn, BreatheOut

_MOST_BREATHS = 10_000


def breathing(settle: cx.Step, depth: int = 5, tol: float = 1e-4) -> cx.Step:
    """Add and remove `depth` centers while the cost falls; then one fewer, and so on."""
    breaths = [
        cx.Chain(BreatheIn(depth, added), settle, BreatheOut(depth), settle)
        for added in range(cx.settings.count("depth", depth), 0, -1)
    ]
    return cx.Improve(breaths, times=_MOST_BREATHS, tol=tol)


class BreathingKMeans(Seeded):
    """k-means that escapes poor optima by adding centers and removing others.

    Fritzke, "Breathing K-Means". Other parameters are those of `KMeans`.

    Args:
        depth: How many centers the first breaths add and remove.
        sample_size: Breathe on about this many rows, and then run k-means on all from there.
        tol: Also the share of the SSE that a breath must save.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        depth: int = 5,
        sample_size: int | None = None,
        init: Start = "k-means++",
        n_init: int | str = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.depth = depth
        self.sample_size = sample_size
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.dtype = dtype

    def compose(
        self, X: cx.Table, weights: np.ndarray, random: np.random.RandomState
    ) -> list[cx.Step]:
        starts, settle = self._starts(X, random), lloyd(self.max_iter, self.tol)
        depth = min(cx.settings.count("depth", self.depth), self.n_clusters)
        runs = [cx.Chain(start, settle, breathing(settle, depth, self.tol)) for start in starts]
        rows = cx.settings.optional(cx.settings.count, "sample_size", self.sample_size)
        if rows is None or (rows := max(rows, 3 * self.n_clusters)) >= len(X):
            return list(runs)
        return [cx.Chain(cx.Sampled(run, rows), settle) for run in runs]
