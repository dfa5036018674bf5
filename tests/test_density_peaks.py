import numpy as np
import pydpc
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import clustrax as cx
from clustrax_plugins import Density, Lloyd, TopPeaks
from reference import blobs, same_partition

X, TRUTH = blobs(1000, 2, 5, spread=5, seed=3)
DISTANCES = cdist(X, X)


def test_the_result_is_that_of_pydpc():
    peer = pydpc.Cluster(X, autoplot=False)
    peer.assign(8, 2)
    model = cx.DensityPeaks(min_density=8, min_delta=2).fit(X)
    assert model.cutoff_ == pytest.approx(peer.kernel_size, rel=1e-6)
    assert_allclose(model.density_, peer.density, rtol=1e-6, atol=1e-7)
    # pydpc gives the densest row the largest delta of the others.
    top = model.density_.argmax()
    assert_allclose(np.delete(model.delta_, top), np.delete(peer.delta, top))
    assert model.delta_[top] == pytest.approx(DISTANCES[top].max())
    assert_array_equal(np.sort(model.center_indices_), peer.clusters)
    assert same_partition(model.labels_, peer.membership)
    assert_array_equal(np.flatnonzero(model.halo_), peer.halo_idx)
    assert 2 < model.n_clusters_ < model.halo_.sum() < len(X)
    assert_array_equal(model.cluster_centers_, X[model.center_indices_])
    assert_array_equal(model.labels_[model.center_indices_], range(model.n_clusters_))


@pytest.mark.slow
@pytest.mark.parametrize("d", [2, 12])
@pytest.mark.parametrize("density", ["gaussian", "cutoff", "neighbors"])
def test_each_density_follows_its_definition(density, d):
    table, cutoff = blobs(1000, d, 5, spread=5)[0], d**0.5 / 2 + d / 10
    distances = cdist(table, table)
    spacing = np.sort(distances)[:, 1:11].mean(1)
    expected = {
        "gaussian": np.exp(-((distances / cutoff) ** 2)).sum(1) - 1,
        "cutoff": (distances < cutoff).sum(1) - 1,
        "neighbors": spacing.mean() / spacing,
    }[density]
    model = cx.DensityPeaks(5, density=density, cutoff=cutoff, n_neighbors=10).fit(table)
    assert_allclose(model.density_, expected, atol=1e-7)
    rank = np.argsort(np.argsort(-model.density_, kind="stable"))
    to_denser = np.where(rank < rank[:, None], distances, np.inf)
    assert_allclose(model.delta_[rank > 0], to_denser.min(1)[rank > 0])
    assert_array_equal(model.decision_graph_.parent[rank > 0], to_denser.argmin(1)[rank > 0])
    assert set(model.center_indices_) == set(np.argsort(-model.gamma_)[:5])
    assert_array_equal(model.select(200).labels_[model.center_indices_], range(200))


def test_other_centers_come_from_the_same_graph(monkeypatch):
    expected, model = (
        cx.DensityPeaks(3, label_halo=True).fit(X),
        cx.DensityPeaks(5, label_halo=True).fit(X),
    )
    monkeypatch.delattr(Density, "__call__")
    assert_array_equal(model.select(3).labels_, expected.labels_)
    assert_array_equal(model.labels_ < 0, expected.halo_)
    assert_array_equal(model.predict(X), expected.labels_)
    assert_array_equal(model.delta_, expected.delta_)
    assert model.select(min_delta=1e9).n_clusters_ == 1


def test_the_plot_shows_every_row_and_names_the_centers():
    model = cx.DensityPeaks(3).fit(X)
    ax = cx.plot.decision_graph(model, Figure().subplots())
    assert_array_equal(ax.lines[0].get_xydata(), np.c_[model.density_, model.delta_])
    assert {int(text.get_text()) for text in ax.texts} == set(model.center_indices_)
    with pytest.raises(TypeError, match="needs a fitted DensityPeaks"):
        cx.plot.decision_graph(model.labels_)


@pytest.mark.slow
def test_the_count_is_found_and_peaks_can_seed_k_means():
    table, truth = blobs(1000, 2, 7, spread=30)
    assert same_partition(cx.DensityPeaks().fit_predict(table), truth)
    assert adjusted_rand_score(cx.fit(cx.Chain(TopPeaks(7), Lloyd()), table).labels, truth) == 1


def test_copies_count_as_rows_of_their_own():
    table = np.vstack([X, X[:20], X[:4]])
    model = cx.DensityPeaks(5, cutoff=1).fit(table)
    assert_allclose(model.density_, np.exp(-(cdist(table, table) ** 2)).sum(1) - 1, atol=1e-7)
    assert_array_equal(model.decision_graph_.parent[1000:], [*range(20), *range(4)])
    assert not model.delta_[1000:].any()
