from typing import ClassVar

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.cluster.hierarchy import linkage

import clustrax as cx
from clustrax_plugins.fuse.linkage import METHODS
from clustrax_plugins.group.slots import by_means
from clustrax_plugins.transform.distinct_rows import DistinctRows, Places

_MOST_ROWS = 50_000
_WAY_OUT = (
    "Link micro-clusters instead:"
    " clustrax.fit(Chain(KMeansPP(1000), Lloyd(), Fuse(Linkage(method), n_clusters)), X)."
)


class Hierarchy(cx.Step):
    """Exact agglomerative clustering of up to 50,000 rows, by scipy. It does not work under `jit`.

    Without weights, the memo is scipy's linkage matrix and a last row of zeros.

    Args:
        method: "ward", "average", "single" or "complete". The first two take whole weights only.
        n_clusters: Merge until this many are left, or only rows that are copies have merged.
        threshold: Or merge only below this distance.
    """

    method: str
    n_clusters: int | None
    threshold: Float[Array, ""] | None
    stepwise: ClassVar[bool] = True
    on_host: ClassVar[bool] = True
    needs: ClassVar = (DistinctRows,)

    def __init__(
        self, method: str = "ward", n_clusters: int | None = None, threshold: float | None = None
    ) -> None:
        if (n_clusters is None) == (threshold is None):
            raise ValueError("Exactly one of n_clusters and the distance threshold must be None.")
        settings = cx.settings
        self.method = settings.choice("linkage", method, METHODS)
        self.n_clusters = settings.optional(settings.count, "n_clusters", n_clusters)
        self.threshold = settings.optional(settings.number, "threshold", threshold, at_least=0)

    def check_size(self, rows: int) -> None:
        """Refuse more rows than there is time or memory for."""
        if rows > _MOST_ROWS:
            raise ValueError(
                f"Exact linkage takes at most {_MOST_ROWS:,} rows; got {rows:,}. {_WAY_OUT}"
            )
        cx.check_memory(8 * rows**2, f"Exact linkage of {rows:,} rows", _WAY_OUT)

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        places: Places = DistinctRows.of(data)
        weights = np.asarray(data.weights)[: int(data.count)]
        repeats = weights if self.method in ("ward", "average") else np.sign(weights)
        if (repeats % 1).any():
            raise ValueError(f"Exact {self.method} linkage takes whole weights only. {_WAY_OUT}")
        self.check_size(int(repeats.sum(dtype=np.float64)))
        rows = np.arange(len(weights)).repeat(repeats.astype(int))
        tree = linkage(data.to_numpy()[rows], self.method) if len(rows) > 1 else np.empty((0, 4))
        tree[:, 2] *= float(data.space.frame.unit)
        merges = len(rows) - (self.n_clusters or 1)
        if self.threshold is not None:
            merges = int((tree[:, 2] < float(self.threshold)).sum())
        merges = max(merges, int((tree[:, 2] == 0).sum()))

        of_row, slots = np.asarray(places.of_row), np.zeros(len(places.rows), np.int32)
        slots[of_row[rows]] = _cut(tree, merges)
        fit = by_means(data, places, slots[of_row], len(rows) - merges)
        return fit._replace(memo=np.pad(tree, ((0, 1), (0, 0))) if (weights == 1).all() else None)


def _cut(tree: Float[np.ndarray, "merges 4"], merges: int) -> Int[np.ndarray, " n"]:
    """Each row's cluster after the first merges. scipy's cuts go by height, so ties defeat them."""
    n = len(tree) + 1
    top = np.arange(n + merges)
    for merge in reversed(range(merges)):
        top[tree[merge, :2].astype(int)] = top[n + merge]
    return np.unique(top[:n], return_inverse=True)[1]
