"""KMeans on sparse rows that are too many to make dense."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

import clustrax as cx
from reference import same_partition
from workloads import documents

X, TOPICS = documents(2000, 30_000, 4)


@pytest.mark.parametrize("max_iter", [2, 300])
def test_from_the_same_centers_it_matches_scikit_learn(max_iter):
    weights, start = np.arange(2000) % 3, X[[0, 4, 8, 1, 2]].toarray() / 9
    ours, theirs = (
        library.KMeans(5, init=start, n_init=1, max_iter=max_iter).fit(X, sample_weight=weights)
        for library in (cx, cluster)
    )
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))
    assert_array_equal(ours.predict(X.tocoo()), theirs.labels_)
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert ours.score(X, sample_weight=weights) == pytest.approx(-ours.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_topics_are_found_without_a_dense_copy(init):
    tracemalloc.start()
    model = cx.KMeans(4, init=init, n_init=6, random_state=0).fit(X.astype("f4"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert same_partition(model.labels_, TOPICS)
    assert model.cluster_centers_.dtype == np.float32
    assert peak < X.shape[0] * X.shape[1]


@pytest.mark.slow
def test_the_model_is_saved_and_places_dense_rows(tmp_path):
    cx.save(model := cx.KMeans(4, random_state=0).fit(X), tmp_path / "model.cx")
    assert_array_equal(cx.load(tmp_path / "model.cx").predict(X[:9].toarray()), model.labels_[:9])


def test_an_empty_cluster_is_refilled_and_too_few_rows_warn():
    start = np.vstack([X[:3].toarray(), np.ones(X.shape[1])])
    assert len(set(cx.KMeans(4, init=start).fit(X).labels_)) == 4
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = cx.KMeans(4, random_state=0).fit(X[np.arange(2000) % 2])
    assert model.inertia_ == pytest.approx(0, abs=1e-9)


def test_a_bad_value_is_named():
    table = sparse.lil_array(X)
    table[17, 29_999] = np.nan
    with pytest.raises(ValueError, match="NaN at row 17, column 29999"):
        cx.KMeans(4).fit(table)
