import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.metrics import silhouette_score

import clustrax as cx
from reference import blobs, squares

X, TRUTH = blobs(200, 3, 4)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_wide_rows_are_drawn_on_their_principal_axes(ax):
    assert cx.plot.clusters(X, TRUTH, ax) is ax
    dots, centers = (each.get_offsets() for each in ax.collections)
    assert_allclose(dots.var(0), np.linalg.eigvalsh(np.cov(X.T, ddof=0))[:0:-1])
    assert_allclose(np.bincount(TRUTH) @ np.asarray(centers), 0, atol=1e-9)
    assert [label.get_text() for label in ax.texts] == list("0123")


def test_a_million_rows_are_sampled_and_every_cluster_shows_in_its_own_color(ax):
    labels = np.arange(10**6) % 49
    labels[:3] = 49
    dots = cx.plot.clusters(np.c_[labels, labels], labels, ax).collections[0]
    assert len(dots.get_offsets()) < 25_000
    assert len(np.unique(dots.get_facecolors(), axis=0)) == 50


def test_memberships_and_overlaps(ax):
    degrees = np.repeat([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]], [30, 10, 10, 150], 0)
    shown = cx.plot.overlaps(X, degrees, ax).images[0].get_array().filled(-1)
    assert_allclose(shown, [[-1, 25, 0], [50, -1, 0], [0, 0, -1]])
    dots = cx.plot.memberships(X, degrees, Figure().subplots()).collections[0]
    shades, counts = np.unique(dots.get_facecolors(), axis=0, return_counts=True)
    assert sorted(counts) == [10, 10, 30, 150]
    assert counts[shades.sum(1).argmax()] == 10


def test_the_silhouette_shows_its_mean(ax):
    (mean,) = cx.plot.silhouette(X, TRUTH, ax).lines
    assert mean.get_xdata()[0] == pytest.approx(silhouette_score(X, TRUTH))


def test_convergence_shows_the_cost_of_each_pass(ax):
    kmeans = cx.KMeans(4, init=(centers := X[:4]), tol=0).fit(X)
    costs = cx.plot.convergence(kmeans, ax).lines[0].get_ydata()
    assert len(costs) == kmeans.n_iter_ + 1
    assert costs[0] == pytest.approx(squares(X, centers).min(1).sum())
    assert costs[-1] == pytest.approx(kmeans.inertia_)
