"""DBSCAN and exact linkage, against scikit-learn."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster

import clustrax as cx
from clustrax_plugins import DenseComponents
from reference import blobs, same_partition

RANDOM = np.random.default_rng(0)
X = blobs(1000, 2, 5, spread=5)[0]
# Clumps of more rows than a neighbor list holds, joined only by links that no list has.
CLUMPS = RANDOM.random((50, 2)).repeat(20, 0) * 8 + RANDOM.random((1000, 2)) / 100
WIDE = np.c_[CLUMPS, RANDOM.random((1000, 18)) / 100]


@pytest.mark.parametrize(
    ("table", "eps", "min_samples"),
    [
        (X, 0.3, 5),
        (X, 0.2, 1),
        (X, 1e-3, 2),
        (X, 1e300, 5),
        (np.round(X * 3, 1), 0.5, 4),  # Many pairs are at eps, give or take the last bit.
        (np.round(X * 3, 1).astype("f4"), 0.5, 4),
        (CLUMPS, 1, 5),
        (X, 0.8, 30),
    ],
)
def test_dbscan_gives_scikit_learns_labels(table, eps, min_samples):
    model = cx.DBSCAN(eps, min_samples=min_samples).fit(table)
    peer = cluster.DBSCAN(eps, min_samples=min_samples).fit(table)
    assert_array_equal(model.labels_, peer.labels_)
    assert_array_equal(model.core_sample_indices_, peer.core_sample_indices_)
    assert_array_equal(model.components_, peer.components_)
    new, cores = table[:200] + 0.1234, peer.core_sample_indices_
    to_cores = np.c_[cdist(new, table[cores]), np.full(200, eps)]
    assert_array_equal(model.predict(new), np.append(peer.labels_[cores], -1)[to_cores.argmin(1)])


@pytest.mark.slow
@pytest.mark.parametrize("search", ["tree", "tiled"])
def test_dbscan_on_wide_weighted_rows(search):
    for table, eps in (WIDE, 1), (blobs(1000, 20, 5)[0], 4.5):
        weights = RANDOM.choice([0, 0.125, 0.25, 0.5, 2], 1000)
        labels = cx.DBSCAN(eps, search=search).fit(table, sample_weight=weights).labels_
        peer = cluster.DBSCAN(eps).fit(table[weights > 0], sample_weight=weights[weights > 0])
        assert_array_equal(labels[weights > 0], peer.labels_)
        assert peer.labels_.max() > 2


@pytest.mark.parametrize("linkage", ["ward", "average", "single", "complete"])
def test_linkage_gives_scikit_learns_partitions(linkage):
    for cut in ({"n_clusters": 6}, {"n_clusters": None, "distance_threshold": 0.9}):
        model = cx.AgglomerativeClustering(linkage=linkage, **cut).fit(X)
        peer = cluster.AgglomerativeClustering(linkage=linkage, compute_distances=True, **cut).fit(
            X
        )
        assert same_partition(model.labels_, peer.labels_)
        assert model.n_clusters_ == peer.n_clusters_
        assert_allclose(model.distances_, peer.distances_)
        assert_array_equal(np.sort(model.children_), np.sort(peer.children_))


def test_exact_linkage_refuses_what_it_cannot_do(compiles):
    with pytest.raises(ValueError, match=r"at most 50,000 rows; got 50,001.*Fuse\(Linkage"):
        cx.AgglomerativeClustering().fit(np.zeros((50_001, 2)))
    assert not compiles
    with pytest.raises(ValueError, match="whole weights"):
        cx.AgglomerativeClustering().fit(X, sample_weight=0.5)
    with pytest.raises(ValueError, match="Exactly one of"):
        cx.AgglomerativeClustering(distance_threshold=1).fit(X)


def test_min_samples_is_in_the_unit_of_the_weights():
    assert cx.DBSCAN(0.1).fit(X, sample_weight=1e15).labels_.min() == 0
    assert cx.DBSCAN(0.1).fit(X, sample_weight=1e-15).labels_.max() == -1


def test_a_fit_of_all_noise_is_not_the_best():
    model = cx.fit(cx.BestOf([DenseComponents(1e-5), DenseComponents(0.5)]), X)
    assert_array_equal(model.labels, cx.DBSCAN(0.5).fit_predict(X))


def test_a_step_on_the_host_says_so_under_jit():
    with pytest.raises(TypeError, match="DenseComponents runs on the host"):
        jax.jit(lambda X: cx.fit(DenseComponents(), X).labels)(X)
