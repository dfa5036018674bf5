from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

import clustrax as cx
from clustrax_plugins.algorithms.by_neighbors import ByNeighbors, checked_count
from clustrax_plugins.fuse.literal_mcf import LiteralMCF
from clustrax_plugins.fuse.mcf import DEPTH, MCF
from clustrax_plugins.group.decision_graph import Density
from clustrax_plugins.group.mark_noise import MarkNoise
from clustrax_plugins.group.peaks import Peaks
from clustrax_plugins.group.top_peaks import TopPeaks
from clustrax_plugins.transform.factorize import Factorize
from clustrax_plugins.transform.min_max import MinMax
from clustrax_plugins.transform.neighbor_graph import CLOSE_BY, NeighborGraph


class DensityPeaks(ByNeighbors):
    """Centers are dense rows far from any denser one. Every other row follows its parent.

    Args:
        n_clusters: Take this many centers. With no count or threshold, the count is found.
        min_density, min_delta: Take only centers above these, as read off the decision graph.
        density: "gaussian", "cutoff" or "neighbors"; see `Density`, also for the next two.
        cutoff: The radius of the density and of the halo.
        fraction: Without a cutoff, the share of pairs of rows that it should hold.
        n_neighbors: For the "neighbors" density, and for finding the count.
        label_halo: Label the halo -1.
        dtype: Compute in float32 or float64. By default, in the one that holds X's values.

    Attributes:
        decision_graph_: A `DecisionGraph`; `clustrax.plot.decision_graph` draws it.
        density_, delta_, gamma_, cutoff_: Its parts.
        center_indices_, cluster_centers_: Each cluster's center, as a row number and as a row.
        halo_: Which rows are less dense than their cluster's densest border.

    Example:
        >>> peaks = DensityPeaks().fit(X)
        >>> labels = peaks.select(n_clusters=5).labels_
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        min_density: float | None = None,
        min_delta: float | None = None,
        density: str = "gaussian",
        cutoff: float | None = None,
        fraction: float | None = None,
        n_neighbors: int | None = None,
        label_halo: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_density = min_density
        self.min_delta = min_delta
        self.density = density
        self.cutoff = cutoff
        self.fraction = fraction
        self.n_neighbors = n_neighbors
        self.label_halo = label_halo
        self.dtype = dtype

    def compose(self, X: cx.Table, weights: np.ndarray, random: np.random.RandomState) -> cx.Step:
        density = Density(self.density, self.cutoff, self.fraction)
        return self._algorithm(X, density, self.n_clusters, self.min_density, self.min_delta)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, and keep a copy for `select`. `y` is ignored."""
        super().fit(X, sample_weight=sample_weight)
        self._rows = cx.as_table(X).copy()
        self._weights = None if sample_weight is None else np.array(sample_weight, float)
        return self

    def select(
        self,
        n_clusters: int | None = None,
        *,
        min_density: float | None = None,
        min_delta: float | None = None,
    ) -> Self:
        """Choose other centers from the same decision graph. The parameters stay as they were."""
        check_is_fitted(self)
        step = self._algorithm(self._rows, self.decision_graph_, n_clusters, min_density, min_delta)
        self._keep(cx.fit(step, self._rows, sample_weight=self._weights, dtype=self.density_.dtype))
        cx.warn_of_unused(self.n_clusters_, n_clusters or 0)
        return self

    def _algorithm(
        self, X: cx.Table, density: Any, count: int | None, min_density: Any, min_delta: Any
    ) -> cx.Step:
        peaks = TopPeaks(
            checked_count("n_clusters", count, X),
            min_density=min_density,
            min_delta=min_delta,
            density=density,
            halo="label" if cx.settings.flag("label_halo", self.label_halo) else "mark",
        )
        graph = NeighborGraph(self.n_neighbors)
        return cx.Algorithm(transform=graph if NeighborGraph in peaks.needs else None, init=peaks)

    def _keep(self, model: cx.Model) -> None:
        super()._keep(model)
        self.decision_graph_ = graph = model.memo
        self.density_, self.delta_, self.gamma_ = graph.density, graph.delta, graph.gamma
        self.cutoff_, self.halo_ = float(graph.cutoff), model.noise
        self.cluster_centers_ = model.centers
        centers = np.flatnonzero(graph.is_center)
        self.center_indices_ = centers[np.argsort(-graph.density[centers], kind="stable")]


class MCFDensityPeaks(ByNeighbors):
    """Finds clusters of any shape, and their number: density peaks, then micro-cluster fusion.

    Args:
        n_clusters: Fuse to this many. By default, fuse until valleys part all that are left.
        n_neighbors: See `NeighborGraph`, also for `search`.
        n_micro_clusters: Take this many peaks by density times delta, in place of all local ones.
        n_components: First reduce the rows to this many NMF factors. Columns of a table with
            negative values are scaled to [0, 1] for that.
        noise: A row is noise if its neighbors are this many times as far as is usual in its
            micro-cluster. None marks no row.
        label_noise: Label noise -1. Otherwise it only has no say in fusion.
        fusion: "guarded" for `MCF`, or "literal" for the paper's own rule, `LiteralMCF`.
        depth: How deep a valley the guarded rule may fuse across. More gives fewer clusters.
        random_state: For NMF; nothing else is random.
        dtype: Compute in float32 or float64. By default, in the one that holds X's values.

    Attributes:
        noise_: Which rows are noise.
        n_micro_clusters_: How many there were before fusion.

    Example:
        >>> labels = MCFDensityPeaks().fit_predict(X)
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        n_neighbors: int | None = None,
        n_micro_clusters: int | None = None,
        n_components: int | None = None,
        noise: float | None = 3.0,
        label_noise: bool = False,
        fusion: str = "guarded",
        depth: float = DEPTH,
        search: str = "auto",
        random_state: Any = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.n_micro_clusters = n_micro_clusters
        self.n_components = n_components
        self.noise = noise
        self.label_noise = label_noise
        self.fusion = fusion
        self.depth = depth
        self.search = search
        self.random_state = random_state
        self.dtype = dtype

    def compose(self, X: cx.Table, weights: np.ndarray, random: np.random.RandomState) -> cx.Step:
        is_literal = cx.settings.choice("fusion", self.fusion, ("guarded", "literal")) == "literal"
        count = checked_count("n_clusters", self.n_clusters, X)
        transforms: list[cx.Transform] = [NeighborGraph(self.n_neighbors, self.search)]
        if self.n_components is not None:
            transforms += [MinMax()] if (X[weights > 0] < 0).any() else []
            transforms += [Factorize(self.n_components)]

        steps: list[cx.Step] = [Peaks(1 if is_literal else CLOSE_BY, at_least=count or 1)]
        if (peaks := checked_count("n_micro_clusters", self.n_micro_clusters, X)) is not None:
            steps = [TopPeaks(max(peaks, count or 1), density=Density("neighbors"), halo=None)]
        if self.noise is not None:
            steps.append(MarkNoise(self.noise, cx.settings.flag("label_noise", self.label_noise)))
        fuse = cx.Fuse(LiteralMCF() if is_literal else MCF(self.depth), count)
        return cx.Algorithm(transform=transforms, init=cx.Chain(*steps), fuse=fuse)

    def _keep(self, model: cx.Model) -> None:
        super()._keep(model)
        self.noise_ = np.zeros(len(model.labels), bool) if model.noise is None else model.noise
        self.n_micro_clusters_ = int(model.rule.fit.centers.active.sum())
