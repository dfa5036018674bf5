"""Penalty k-means and breathing k-means."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clustrax as cx
import equations
from clustrax_plugins import (
    BreatheIn,
    BreatheOut,
    Given,
    Lloyd,
    MaxIter,
    Mean,
    Nearest,
    Penalized,
    Relocate,
    SplitTest,
)
from pieces import Frozen
from reference import blobs, squares, sse

LABEL = cx.Iterate(Nearest(), Frozen(), MaxIter(1))


def grid(side, n, d=2, seed=0):
    """Unit Gaussians near a square grid, and their means."""
    random = np.random.default_rng(seed)
    means = np.zeros((side**2, d))
    means[:, :2] = 9 * np.indices((side, side)).reshape(2, -1).T + random.normal(size=(side**2, 2))
    return means[np.arange(n) % side**2] + random.normal(size=(n, d)), means


def rows(X, k, seed):
    return np.random.default_rng(seed).choice(X, k, replace=False)


def in_order(points):
    return points[np.argsort(points[:, 0])]


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_the_penalty_follows_numpy_through_its_retreats():
    retreats = 0
    for seed, alpha in enumerate([0.3, 0.1, 0.0, 0.3, 0.9, 0.2]):
        X, _ = blobs(90, 2, 3, spread=1.5, seed=seed)
        start = equations.kmeans(X, rows(X, 8, seed))[0]
        loop = cx.Iterate(Nearest(), Penalized(Mean(), alpha), MaxIter(70))
        model = cx.fit(cx.Chain(Given(start), loop), X)
        centers, _, lowered = equations.penalized(X, start, alpha, 70, tol=-1)
        assert_allclose(model.centers, centers, atol=1e-10)
        assert model.cost == pytest.approx(equations.penalized(X, start, alpha, 71, tol=-1)[1])
        retreats += lowered
    assert retreats > 0


class Flag(cx.Step):
    def __call__(self, data, fit, key):
        return fit._replace(iterations=jnp.int32(SplitTest()(data, fit)))


def test_the_split_test_and_relocation_follow_numpy():
    X, means = grid(3, 450)
    flags = []
    for start in [means, *(rows(X, 9, seed) for seed in range(6))]:
        centers, labels, _ = equations.kmeans(X, start)
        flags.append(cx.fit(cx.Chain(Given(centers), LABEL, Flag()), X).iterations)
        assert flags[-1] == equations.splits(X, centers, labels)[1].any()
        moved = cx.fit(cx.Chain(Given(centers), LABEL, Relocate(), LABEL), X).centers
        assert_allclose(in_order(moved), in_order(equations.relocated(X, centers, labels)))
    assert set(flags) == {0, 1}


@pytest.mark.slow
def test_penalty_k_means_follows_numpy(mode):
    X, means = grid(3, 3100, d=9)
    start = X[np.arange(9) % 6 + 9 * np.arange(9)]
    model = cx.PenaltyKMeans(9, init=start).fit(X)
    assert_allclose(in_order(model.cluster_centers_), in_order(equations.penalty_kmeans(X, start)))
    assert model.inertia_ <= sse(X, means) < 0.9 * equations.kmeans(X, start)[2]


@pytest.mark.parametrize("kind", [cx.PenaltyKMeans, cx.BreathingKMeans])
@pytest.mark.slow
def test_a_repair_never_ends_worse_than_k_means(kind):
    X, _ = blobs(450, 2, 30, spread=3)
    ours, plain = (
        np.array([k(9, init="random", n_init=1, random_state=s).fit(X).inertia_ for s in range(30)])
        for k in (kind, cx.KMeans)
    )
    assert (ours <= plain * (1 + 1e-12)).all()
    assert (ours < 0.99 * plain).any()


def test_a_breath_adds_by_error_and_removes_by_utility():
    X, _ = blobs(450, 2, 30, spread=3)
    centers, labels, error = equations.kmeans(X, X[:9], tol=0)
    inhale = cx.Chain(Given(centers), Lloyd(), BreatheIn(4, depth=3))
    more = cx.fit(cx.Chain(inhale, LABEL), X).centers
    worst = np.argsort(-np.bincount(labels, squares(X, centers).min(1)))[:3]
    assert_allclose(more, np.vstack([centers, centers[worst]]), atol=0.005 * (error / 450) ** 0.5)

    losses = [sse(X, np.delete(more, j, 0)) for j in range(12)]
    neighbors, gone, spared = squares(more, more).argsort(1)[:, 1], [], set()
    for j in np.argsort(losses):
        if j not in spared and len(gone) < 3:
            gone.append(j)
            spared.add(neighbors[j])
    fewer = cx.fit(cx.Chain(inhale, BreatheOut(4), LABEL), X).centers
    assert_array_equal(fewer, np.delete(more, gone, 0))


def test_breathing_finds_the_optimum_that_k_means_misses():
    X, means = grid(7, 2450)
    best = equations.kmeans(X, means)[2]
    for seed in range(10):
        assert (
            cx.BreathingKMeans(49, init="random", random_state=seed).fit(X).inertia_ < 1.001 * best
        )
        assert equations.kmeans(X, rows(X, 49, seed))[2] > 1.05 * best
