import math
import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans as Peer

import clustrax as cx
import reference
from clustrax_plugins import Given, KMeansPP, Lloyd, MaxIter, Mean, Nearest, NoChange, Plateau
from pieces import FirstRows
from reference import blobs


def both_ways(init, stop, X, **options):
    algorithm = cx.Algorithm(init=init, assign=Nearest(), update=Mean(), stop=stop)
    return (cx.fit(algorithm, X, shortcuts=tuned, **options) for tuned in (True, False))


@pytest.mark.parametrize(("d", "k"), [(3, 11), (70, 33)])
def test_the_loop_follows_numpy(mode, d, k):
    X, _ = blobs(7001, d, 3 * k, spread=0.7)
    weights = np.random.default_rng(0).uniform(0, 2, len(X))
    model = cx.fit(cx.Chain(Given(X[:k]), Lloyd(MaxIter(12))), X, sample_weight=weights)
    centers, labels = reference.lloyd(X, X[:k], 12, weights)
    assert_array_equal(model.labels, labels)
    assert_allclose(model.centers, centers, atol=1e-12)
    assert model.cost == pytest.approx(reference.sse(X, centers, weights), rel=1e-12)
    assert (model.iterations, model.status) == (12, cx.Status.CUT_OFF)


@pytest.mark.parametrize(
    ("d", "k", "dtype"),
    [
        (2, 20, "f8"),  # No margins.
        (5, 7, "f4"),
        (5, 30, "f4"),
        (40, 60, "f4"),  # Rivals, and rows that are fetched ahead.
        (64, 40, "f4"),
        pytest.param(512, 64, "f8", marks=pytest.mark.slow),
    ],
)
def test_tuned_equals_plain(d, k, dtype):
    for seed in range(4):
        X, _ = blobs(3000, d, 2 * k, spread=1.5, seed=seed, dtype=dtype)
        start = X[:k] * [1, 1, 5, 100][seed]  # The last two leave clusters empty.
        tuned, plain = both_ways(Given(start), NoChange() | MaxIter(500), X)
        assert_array_equal(tuned.labels, plain.labels)
        assert tuned.iterations == plain.iterations > (2 if d == 512 else 5)
        assert_allclose(tuned.centers, plain.centers, atol=1e-5 if dtype == "f4" else 1e-12)
        assert tuned.cost == pytest.approx(plain.cost, rel=1e-5)


def test_tuned_equals_plain_with_unused_slots_and_a_cost_plateau():
    X, _ = blobs(3000, 64, 9, spread=0.3)
    tuned, plain = both_ways(FirstRows(40, used=3), Plateau(1e-5), X)
    assert_array_equal(tuned.labels, plain.labels)
    assert tuned.iterations == plain.iterations > 5
    assert tuned.centers.shape == (3, 64)


def test_sums_survive_a_cluster_that_sheds_far_rows():
    random = np.random.default_rng(0)
    X = np.concatenate([1e-3 * random.normal(size=(2000, 2)), random.normal(1e4, 1e3, (1000, 2))])
    X = X.astype("f4")
    model = cx.fit(cx.Chain(Given([[8e3, 8e3], [1.5e4, 1.5e4]]), Lloyd(MaxIter(10))), X)
    assert_array_equal(model.labels, np.arange(3000) >= 2000)
    assert_allclose(model.centers[0], X[:2000].mean(0, dtype="f8"), atol=1e-8)


def test_an_empty_cluster_is_refilled_as_scikit_learn_does(mode):
    X, _ = blobs(7001, 3, 11)
    start = np.vstack([X[:10], [[1e3] * 3]])
    ours, theirs = (kind(11, init=start).fit(X) for kind in (cx.KMeans, Peer))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("mode", ["stepwise"], indirect=True)
def test_refilling_is_compiled_only_once_it_is_needed(mode, compiles):
    X, _ = blobs(2001, 2, 6, spread=3)
    steps = Lloyd(MaxIter(2))
    cx.fit(cx.Chain(Given(X[:6]), steps), X)
    compiles.clear()
    model = cx.fit(cx.Chain(Given(np.vstack([X[:5], [[1e3, 1e3]]])), steps), X)
    assert "jit(_advance)" in compiles
    assert np.bincount(model.labels, minlength=6).all()


def test_refilling_empties_no_other_cluster():
    # The row farthest from its center is alone in its cluster, with its copies.
    X = np.array([[0.0], [1], [2], [3], [50], [50], [50]])
    model = cx.KMeans(4, init=[[1.0], [70], [1000], [2000]], max_iter=1).fit(X)
    assert sorted(model.cluster_centers_[:, 0]) == [0, 1.5, 3, 50]


@pytest.mark.parametrize(("d", "k"), [(4, 30), (40, 60)])
def test_margins_hold_through_a_long_run(d, k):
    random = np.random.default_rng(0)
    X = np.column_stack([random.uniform(0, 100, 6000), random.normal(0, 0.01, (6000, d - 1))])
    start = X[X[:, 0].argsort()[:k]]  # From one end, the centers creep along the line.
    model = cx.fit(cx.Chain(Given(start), Lloyd(MaxIter(150))), X)
    centers, labels = reference.lloyd(X, start, 150)
    assert_array_equal(model.labels, labels)
    assert_allclose(model.centers, centers, atol=1e-10)
    assert model.history[-1] < model.history[-2]


@pytest.mark.slow
@pytest.mark.parametrize(("d", "k"), [(3, 40), (20, 12), (40, 60)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_loop_copies_an_array_of_all_rows(d, k, dtype):
    """XLA does so silently if it cannot update one in place, and a pass turns quadratic."""
    n, algorithm = 2**16, cx.Chain(KMeansPP(k), Lloyd())
    with jax.enable_x64(dtype == "f8"):
        fit = jax.jit(lambda X: cx.fit(algorithm, X).labels)
        program = fit.lower(jax.ShapeDtypeStruct((n, d), dtype)).compile().as_text()
    names = set(re.findall(r"body=(%[\w.-]+)", program))
    bodies = [text for text in program.split("\n\n") if text.split(" ", 1)[0].strip() in names]
    shapes = re.findall(r"= \w+\[([\d,]+)\]\S* copy\(", "".join(bodies))
    assert shapes
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) < n
