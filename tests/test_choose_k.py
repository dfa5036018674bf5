import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.metrics import calinski_harabasz_score, silhouette_score

import clustrax as cx
from clustrax_plugins.choose.silhouettes import silhouettes
from reference import blobs
from workloads import DATA

X, _ = blobs(240, 3, 5)
KS = range(2, 9)


def test_the_table_is_that_of_the_best_partitions():
    choice = cx.choose_k(X, KS)
    assert (choice.best_k, choice.has_clusters) == (5, True)
    assert len({5, *choice.runners_up}) == 4
    best = [KMeans(k, n_init=20, random_state=0).fit(X).inertia_ for k in range(1, 10)]
    assert_allclose(choice.sse, best[1:-1], rtol=0.05)
    assert choice.sse[3] == pytest.approx(best[4])
    labels = KMeans(5, n_init=20, random_state=0).fit_predict(X)
    assert choice.silhouette[3] == pytest.approx(silhouette_score(X, labels), rel=1e-5)
    assert choice.calinski_harabasz[3] == pytest.approx(calinski_harabasz_score(X, labels))
    assert_allclose(choice.drop_ratio[1:-1], np.diff(choice.sse)[:-1] / np.diff(choice.sse)[1:])
    moved = cx.choose_k(1e-20 * (X + 1e6), KS)
    assert_allclose(moved.sse, 1e-40 * choice.sse, rtol=1e-6)


@pytest.mark.parametrize("kind", ["uniform", "normal", "exponential"])
def test_noise_has_no_clusters(kind):
    choice = cx.choose_k(getattr(np.random.default_rng(0), kind)(size=X.shape), KS)
    assert (choice.has_clusters, choice.confidence) == (False, "none")


def test_repeated_rows_limit_the_range():
    choice = cx.choose_k(X[np.arange(240) % 7])
    assert (choice.ks[-1], choice.best_k, choice.sse[-1]) == (7, 7, 0)
    for table, ks, message in [(X[:2], None, "needs 3 rows"), (X, [2, 240], "from 2 to 239")]:
        with pytest.raises(ValueError, match=message):
            cx.choose_k(table, ks)


@pytest.mark.parametrize("d", [2, 20])
def test_silhouettes_of_many_partitions(d):
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(300, d)), random.integers([[2], [7], [150]], size=(3, 300))
    expected = [silhouette_score(x, each) for each in labels]
    assert_allclose(silhouettes(x, labels, 300), expected, atol=1e-6)


@pytest.mark.slow
def test_a_large_table_is_sampled():
    table, truth = blobs(200_000, 3, 5)
    choice = cx.choose_k(table, KS, sample_size=1000)
    assert choice.best_k == 5
    assert choice.sse[3] == pytest.approx(cx.metrics.sse(table, truth), rel=0.1)


@pytest.mark.slow
@pytest.mark.skipif(not DATA.exists(), reason="needs CLUSTRAX_DATA")
@pytest.mark.parametrize("name", ["s1", "s3", "a1", "a3", "r15", "d31"])
def test_it_finds_the_true_count(name):
    table = np.loadtxt(DATA / f"labelled/{name}.csv.gz", delimiter=",", skiprows=1)
    assert cx.choose_k(table[:, :-1]).best_k == table[:, -1].max()
