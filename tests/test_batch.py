import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clustrax as cx
from clustrax_plugins import (
    Fuzzy,
    Given,
    KMeansPP,
    Lloyd,
    MaxIter,
    Mean,
    NoChange,
    Prefix,
    RandomRows,
    Standardize,
)
from reference import blobs, lloyd, same_partition, sse

slow = pytest.mark.slow
X, TRUTH = blobs(200, 2, 6, spread=40)
RANDOM = cx.Chain(RandomRows(6), Lloyd())


@pytest.mark.parametrize(
    "mode",
    ["one program", *(pytest.param(name, marks=slow) for name in ("stepwise", "accelerator"))],
    indirect=True,
)
def test_restarts_can_all_be_seen_and_the_best_is_fits(mode):
    batch = cx.fit_batch(RANDOM, X, key=1, restarts=37)
    assert batch.shape == (37,)
    assert len(set(batch.costs.round(6))) > 3
    assert_allclose(batch.costs, [sse(X, centers) for centers in batch.centers])
    assert_array_equal([model.labels for model in batch], batch.labels)
    assert same_partition(batch.best.labels, TRUTH)
    assert_array_equal(batch.best.predict(X), batch.best.labels)
    assert_array_equal(cx.fit(RANDOM, X, key=1, restarts=37).labels, batch.best.labels)
    (kept,) = cx.fit_batch(RANDOM, X, key=1, restarts=37, keep="best")
    assert_array_equal(kept.labels, batch.best.labels)


@slow
@pytest.mark.parametrize("mode", ["one program", "accelerator"], indirect=True)
def test_neither_width_nor_devices_change_the_winner(mode):
    usual = cx.fit_batch(RANDOM, X, key=1, restarts=37)
    assert (usual.costs < usual.costs.min() * 1.000001).sum() > 1  # Several reach the optimum.
    for options in ({"memory": 1}, {"devices": jax.devices("cpu")}):
        other = cx.fit_batch(RANDOM, X, key=1, restarts=37, **options)
        assert_allclose(other.costs, usual.costs)
        assert_array_equal(other.best.labels, usual.best.labels)


def test_a_stack_of_unequal_tables_follows_numpy(compiles):
    tables = [blobs(n, 2, 3, seed=n)[0] * n + n for n in range(40, 110)]
    start = np.array([[0.0, 0], [500, 0], [0, 500]])
    algorithm = cx.Chain(KMeansPP(3), Lloyd(NoChange()))
    weights = [np.arange(len(table)) % 3 for table in tables]
    batch = cx.fit_batch(algorithm, tables, sample_weight=weights)
    for table, own, model, labels in zip(tables, weights, batch, batch.labels, strict=True):
        centers, expected = lloyd(table, model.centers, 1, own)
        assert_allclose(model.centers, centers)
        assert model.cost == pytest.approx(sse(table, model.centers, own))
        assert_array_equal(model.labels, expected)
        assert_array_equal(labels[len(table) :], -1)
    compiles.clear()
    cube = np.stack([table[:33] for table in tables[:5]])
    assert cx.fit_batch(algorithm, cube, key=5, restarts=2).labels.shape == (5, 2, 33)
    assert compiles == []
    with pytest.raises(ValueError, match="Table 1 of X contains NaN at row 0"):
        cx.fit_batch(algorithm, [X, np.vstack([start * np.nan, X])])


@slow
def test_a_grid_of_settings_and_k_is_one_program(compiles):
    def algorithm(m, k):
        init = cx.Chain(Given(X[:6]), Prefix(k))
        loop = {"assign": Fuzzy(m), "update": Mean(), "stop": MaxIter(9)}
        return cx.Algorithm(transform=Standardize(), init=init, **loop)

    grid = [algorithm(m, k) for m in (1.5, 2, 3) for k in (2, 4, 6)]
    batch = cx.fit_batch(grid, np.stack([X, X[::-1] * 2]))
    assert len(compiles) == 1
    assert batch.shape == (9, 2)
    for i, one in enumerate(grid):
        alone = cx.fit(one, X[::-1] * 2)
        assert_allclose(batch[i, 1].centers, alone.centers)
        assert batch.costs[i, 1] == pytest.approx(alone.cost)


@slow
def test_a_table_that_float32_cannot_resolve_is_redone():
    table = np.vstack([X, [1e25, 1e25]]).astype("f4")
    (model,) = cx.fit_batch(cx.Chain(KMeansPP(7), Lloyd()), [table], restarts=4, keep="best")
    assert same_partition(model.labels[:-1], TRUTH)


def test_a_bad_batch_is_refused():
    with pytest.raises(ValueError, match="it needs 5 centers, and gets 4"):
        cx.Chain(KMeansPP(4), Prefix(5))
    for algorithms, table, kind, words in [
        ([RANDOM, cx.Chain(RandomRows(5), Lloyd())], X, ValueError, "Prefix"),
        ([], X, ValueError, "one or more"),
        (RANDOM, [X, X[:, :1]], ValueError, "Table 1 of X has 1 columns"),
        (RANDOM, [X, X[:3]], ValueError, "n_samples=3"),
        (RANDOM, cx.Chunks([X]), TypeError, "needs all rows"),
    ]:
        with pytest.raises(kind, match=words):
            cx.fit_batch(algorithms, table)
