"""Merging copies of a row changes nothing but the time."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clustrax as cx
import reference
from clustrax import layout
from clustrax.engine import copies, devices
from clustrax_plugins import Given, Lloyd, MaxIter, Mean, Nearest


@pytest.fixture(autouse=True)
def counts(monkeypatch):
    """The rows left by each merge. Tables are large from about 5,000 rows, and take three lanes."""
    found, real = [], copies.merged

    def merged(rows):
        rows, places = real(rows)
        found.append(int(rows.n))
        return rows, places

    monkeypatch.setattr(copies, "merged", merged)
    monkeypatch.setattr(devices, "CPU", dataclasses.replace(cx.kernels.CPU, stepwise_work=2**20))
    monkeypatch.setattr(layout, "cores", lambda: 3)
    return found


def repeated(distinct, n=110_000, dtype="f8"):
    X, _ = reference.blobs(distinct, 3, 9, spread=1, dtype=dtype)
    return X[np.random.default_rng(0).integers(distinct, size=n)]


@pytest.mark.parametrize(("distinct", "k"), [(700, 5), (25_000, 5), (25_000, 30)])
def test_merged_rows_follow_numpy(counts, distinct, k):
    X = repeated(distinct)
    weights = np.random.default_rng(1).uniform(-0.2, 2, len(X)).clip(0)
    model = cx.fit(cx.Chain(Given(X[:k]), Lloyd(MaxIter(6))), X, sample_weight=weights)
    centers, labels = reference.lloyd(X, X[:k], 6, weights)
    assert len(np.unique(X, axis=0)) <= counts[0] < 1.5 * distinct
    assert_array_equal(model.labels, labels)
    assert_allclose(model.centers, centers, atol=1e-11)
    assert model.cost == pytest.approx(reference.sse(X, centers, weights), rel=1e-11)


@pytest.mark.parametrize("kind", [cx.FuzzyCMeans, cx.KHarmonicMeans, cx.OverlappingKMeans])
def test_soft_fits_are_those_of_all_rows(counts, monkeypatch, kind):
    X = repeated(25_000)
    ours = kind(4, init=X[:4], max_iter=4).fit(X)
    monkeypatch.setattr(copies, "abound", lambda rows: False)
    expected = kind(4, init=X[:4], max_iter=4).fit(X)
    assert len(counts) == 1
    assert_array_equal(ours.labels_, expected.labels_)
    assert_allclose(ours.memberships_, expected.memberships_, atol=1e-9)
    assert ours.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)


def test_another_count_of_copies_compiles_nothing(counts, compiles):
    cx.KMeans(5, random_state=0).fit(repeated(25_000))
    compiles.clear()
    X = repeated(14_000)
    model = cx.KMeans(5, random_state=0).fit(X)
    assert (len(counts), compiles) == (2, [])
    assert model.inertia_ == pytest.approx(reference.sse(X, model.cluster_centers_), rel=1e-10)


def test_very_many_light_copies_keep_their_weight(counts):
    X = np.tile(np.float32([[0], [1], [1], [1]]), (500_000, 1))
    model = cx.KMeans(1).fit(X, sample_weight=np.float32(0.1))
    assert counts == [2]
    assert model.cluster_centers_[0, 0] == pytest.approx(0.75, rel=1e-6)
    assert model.inertia_ == pytest.approx(0.1 * len(X) * 3 / 16, rel=1e-6)


@pytest.mark.parametrize("common", [0, 20_000])
def test_mostly_distinct_rows_are_left(counts, common):
    X, _ = reference.blobs(110_000, 3, 9)
    X[:common] = 0
    cx.fit(cx.Chain(Given(X[-5:]), Lloyd(MaxIter(6))), X)
    assert counts == []


class ByNumber(Nearest):
    def member(self, tile):
        return jnp.where(tile.numbers % 2 == 0, 0, 1).astype("i4")


def test_a_score_that_has_not_agreed_sees_all_rows(counts):
    X = repeated(700)
    steps = [cx.Chain(Given(start), Lloyd(MaxIter(1))) for start in (X[-3:-1], X[:-3:-1])]
    score = jax.tree_util.Partial(lambda row, data, fit: fit.labels[row], len(X) - 1)
    model = cx.fit(cx.BestOf(steps, score), X)
    assert (model.labels[-1], counts) == (0, [])


def test_a_piece_that_has_not_agreed_sees_all_rows(counts):
    X = repeated(700)
    algorithm = cx.Algorithm(init=Given(X[:2]), assign=ByNumber(), update=Mean(), stop=MaxIter(1))
    assert_array_equal(cx.fit(algorithm, X).labels, np.arange(len(X)) % 2)
    assert counts == []


def test_padding_that_passes_leave_out_has_its_norms():
    X, _ = reference.blobs(2**17 + 1, 12, 3)
    with cx.swept(X, 3) as data:
        assert data.layout.ends_early
        expected = ((data.to_numpy() - np.asarray(data.origin)) ** 2).sum(1)
        assert_allclose(data.norms, expected, rtol=1e-12)
