from typing import Any, Self

import clustrax as cx


class ByNeighbors(cx.Estimator):
    """An estimator that finds its clusters, and gives a new row that of its nearest fitted one.

    Attributes:
        n_clusters_: How many were found.
    """

    in_memory = True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        super().fit(X, sample_weight=sample_weight)
        cx.warn_of_unused(self.n_clusters_, getattr(self, "n_clusters", None) or 0)
        return self

    def _keep(self, model: cx.Model) -> None:
        super()._keep(model)
        self.n_clusters_ = len(model.centers)


def checked_count(name: str, count: Any, X: cx.Table) -> int | None:
    """None, or a number of clusters that X has rows for."""
    return cx.settings.optional(cx.settings.at_most_rows, name, count, rows=len(X))
