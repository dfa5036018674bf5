import numpy as np

import clustrax as cx
from clustrax_plugins.algorithms.by_neighbors import ByNeighbors, checked_count
from clustrax_plugins.group.hierarchy import Hierarchy


class AgglomerativeClustering(ByNeighbors):
    """Exact linkage of up to 50,000 rows, with scikit-learn's partitions.

    Args:
        n_clusters: The number of clusters, or None with a `distance_threshold`.
        metric: "euclidean".
        linkage: "ward", "average", "single" or "complete".
        distance_threshold: Merge only below this distance.

    Attributes:
        children_, distances_: Each merge's two nodes and its height; None after a weighted fit.
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        linkage: str = "ward",
        distance_threshold: float | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.linkage = linkage
        self.distance_threshold = distance_threshold

    def compose(self, X: cx.Table, weights: np.ndarray, random: np.random.RandomState) -> cx.Step:
        cx.settings.choice("metric", self.metric, ("euclidean",))
        count = checked_count("n_clusters", self.n_clusters, X)
        cx.settings.optional(
            cx.settings.number, "distance_threshold", self.distance_threshold, at_least=0
        )
        step = Hierarchy(self.linkage, count, self.distance_threshold)
        step.check_size(int(np.count_nonzero(weights)))
        return step

    def _keep(self, model: cx.Model) -> None:
        super()._keep(model)
        tree = model.memo
        self.children_ = None if tree is None else tree[:-1, :2].astype(np.intp)
        self.distances_ = None if tree is None else tree[:-1, 2]
