"""Awkward arrays in more depth than test_awkward.py, through KMeans."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import clustrax as cx
from interrupt import ends_on_ctrl_c
from reference import blobs, same_partition, squares, sse

X, TRUTH = blobs(200, 3, 4)
X = np.round(8 * X) / 8  # Exact in every float type, and when shifted.


def fit(table, k=4, weights=None, **settings):
    return cx.KMeans(k, random_state=0, **settings).fit(table, sample_weight=weights)


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize(
    ("shift", "scale", "dtype"),
    [
        (1e5, 1, "f4"),
        (-1e5, 1, "f4"),
        (0, 1e-20, "f4"),
        (0, 1e20, "f4"),
        (0, 1e37, "f4"),
        (1.7e9, 1, "f8"),
        (0, 1e-200, "f8"),
        (0, 1e150, "f8"),
    ],
)
def test_origin_and_unit_do_not_matter(d, shift, scale, dtype):
    base = np.round(64 * blobs(200, d, 4, spread=1)[0]) / 64
    expected, moved = fit(base), (base * scale + shift).astype(dtype)
    model = fit(moved)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(moved), expected.labels_)
    assert_allclose(model.transform(moved), scale * expected.transform(base), rtol=1e-4)
    assert model.inertia_ == pytest.approx(expected.inertia_ * scale**2, rel=1e-5, abs=0)
    assert model.score(moved) == pytest.approx(-model.inertia_, rel=1e-5, abs=0)


@pytest.mark.parametrize(("n", "d"), [(200, 3), (200, 20), (3000, 20)])
def test_tight_groups_beside_far_ones_in_float32(n, d):
    truth = np.arange(n) % 4
    noise = np.random.default_rng(0).normal(size=(n, d))
    table = (np.array([0, 1e-3, 1e4, 1e4 + 1])[truth, None] + 1e-5 * noise).astype("f4")
    model = fit(table)
    assert same_partition(model.labels_, truth)
    assert_array_equal(model.predict(table), model.labels_)


@pytest.mark.parametrize("fill", [1e19, 1e20, 9.97e36])
def test_a_fill_value_leaves_the_other_rows_their_clusters(fill):
    table = X.astype("f4")
    table[0, 0] = fill
    model = fit(table, 5)
    assert same_partition(model.labels_[1:], TRUTH[1:])
    assert model.inertia_ == pytest.approx(sse(table, model.cluster_centers_))
    with pytest.raises(ValueError, match="orders of magnitude for float32"):
        fit(table, 5, dtype="float32")


@pytest.mark.parametrize("d", [3, 20])
def test_a_very_far_row_gets_the_center_on_its_side(d):
    model = fit(blobs(200, d, 4, dtype="f4")[0])
    directions = np.random.default_rng(0).normal(size=(200, d)).astype("f4")
    for far in (1e10, 1e25):
        expected = (directions @ model.cluster_centers_.T).argmax(1)
        assert_array_equal(model.predict(far * directions), expected)


def test_float64_is_kept_without_a_global_flag():
    table = 1e-12 * X + 1
    table[0] = 0
    model = fit(table, 5)
    assert same_partition(model.labels_[1:], TRUTH[1:])
    assert model.cluster_centers_.dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_dtype_asks_for_less_after_centering():
    model = fit(X + 1.7e9, dtype="float32")
    assert model.model_.rule.fit.centers.points.dtype == np.float32
    assert_array_equal(model.predict(X + 1.7e9), fit(X).labels_)
    assert_allclose(model.cluster_centers_ - 1.7e9, fit(X).cluster_centers_, atol=1e-5)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "u8", "f2", jnp.bfloat16, bool])
def test_small_and_integer_types_do_not_overflow(dtype):
    table = np.random.default_rng(0).integers(0, 256, (200, 3))
    table = (table > 99 if dtype is bool else table).astype(dtype)
    model = fit(table)
    assert model.inertia_ == pytest.approx(sse(table, model.cluster_centers_), rel=1e-5)
    assert_array_equal(model.predict(table), model.labels_)
    means = [table[model.labels_ == j].astype("f8").mean(0) for j in range(4)]
    assert_allclose(model.cluster_centers_, means, rtol=1e-5, atol=1e-6)


def test_twenty_million_rows_in_one_cluster():
    table = np.tile(np.float32([[0], [1], [1], [1]]), (5_000_001, 1))
    table[-4:] = 1000
    model = fit(table, 2, init=[[5], [900]])
    assert_allclose(model.cluster_centers_[:, 0], [0.75, 1000], rtol=1e-6)
    assert model.inertia_ == pytest.approx(2e7 * 0.75 * 0.25, rel=1e-5)
    assert model.model_.rule.fit.stats.mass.tolist() == [2e7, 4]


def spoiled(value):
    table = X.copy()
    table[[17, 30], [2, 0]] = value
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (spoiled(np.nan), "NaN at row 17, column 2"),
        (spoiled(-np.inf), "infinity at row 17, column 2"),
        (np.ma.masked_equal(spoiled(999), 999), "NaN at row 17, column 2"),
        (pd.DataFrame(spoiled(np.nan)).astype("Float64"), "NaN at row 17, column 2"),
        ([[1, None, 2]] * 5, "NaN at row 0, column 1"),
        (X[:0], "0 sample"),
        (X[:, 0], "Reshape your data"),
        (X[None], "dim 3"),
        (X.astype(complex), "Complex"),
        (np.array([["a"] * 3] * 5), "real numbers"),
        (
            pd.DataFrame({"a": range(5), "b": list("vwxyz"), "c": range(5)}),
            "Column 'b'.*real numbers.*'v'",
        ),
        (pd.DataFrame({"a": 1.5, "b": 2, "c": pd.date_range("2020", periods=5)}), "Column 'c'"),
        (pl.DataFrame({"a": range(5), "b": list("vwxyz"), "c": range(5)}), "Column 'b'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_explained(table, message):
    for call in (fit, fit(X).predict):
        with pytest.raises((ValueError, TypeError), match=message):
            call(table)


@pytest.mark.parametrize("row", [0, 2500, 5002])
@pytest.mark.parametrize(("d", "order"), [(3, "C"), (3, "F"), (20, "C")])
def test_a_bad_value_is_found_wherever_it_is(row, d, order):
    X = np.ones((5003, d), order=order)
    X[row, 2] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row {row}, column 2"):
        cx.KMeans(2).fit(X)


def test_predict_takes_any_number_of_rows_with_few_programs(compiles):
    X, _ = blobs(140_001, 3, 4)
    model = cx.KMeans(4, random_state=0).fit(X[:200])
    expected = squares(X, model.cluster_centers_).argmin(1)
    compiles.clear()
    for n in 1, 256, 33_000, 50_001, 65_536, 65_537, 90_000, 120_000, 140_001:
        assert_array_equal(model.predict(X[:n]), expected[:n])
    assert len(compiles) <= 2


def test_predict_names_a_bad_row_in_a_later_chunk():
    table = np.zeros((200_000, 3))
    table[150_000, 1] = np.nan
    with pytest.raises(ValueError, match="row 150000, column 1"):
        fit(X).predict(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "n_clusters must be a whole number of at least 1; got 0"),
        ({"k": 2.5}, "n_clusters .* got 2.5"),
        ({"k": 201}, "n_clusters .* n_samples=200; got 201"),
        ({"tol": -1}, "tol .* at least 0; got -1"),
        ({"tol": np.nan}, "tol .* got nan"),
        ({"max_iter": 0}, "max_iter .* got 0"),
        ({"n_init": "many"}, "n_init.*'auto'; got 'many'"),
        ({"verbose": "yes"}, "verbose .* got 'yes'"),
        ({"init": None}, "init must be one of .* got None"),
        ({"init": "best"}, "init must be one of 'k-means.*got 'best'"),
        ({"init": X[:3]}, "number of clusters 4"),
        ({"init": X[:4, :2]}, "number of features"),
        ({"init": spoiled(np.nan)[15:19]}, "init contains NaN"),
        ({"algorithm": "full"}, "algorithm .* got 'full'"),
        ({"dtype": "int8"}, "dtype must be float32, float64, bfloat16 or None"),
        ({"weights": np.r_[1, -1, np.ones(198)]}, "sample_weight .* -1.0 at row 1"),
        ({"weights": np.r_[np.nan, np.ones(199)]}, "sample_weight .* nan at row 0"),
        ({"weights": np.zeros(200)}, "zero for every row"),
        ({"weights": np.ones(3)}, r"shape \(200,\); got \(3,\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **settings)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("distinct", [1, 3])
@pytest.mark.parametrize(("n", "d"), [(200, 3), (3000, 20)])
def test_too_few_distinct_rows_warn(init, distinct, n, d):
    table = blobs(distinct, d, 1, dtype="f4")[0][np.arange(n) % distinct]
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct}\)"):
        model = fit(table, init=init)
    assert model.inertia_ == 0
    assert (squares(model.cluster_centers_, table).min(1) < 1e-10).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_row_of_weight_zero_is_no_row(dtype):
    table = np.vstack([np.full((3, 3), 1e37), 1e-3 * X]).astype(dtype)
    model, expected = fit(table, weights=np.arange(203) >= 3), fit(table[3:])
    assert_array_equal(model.labels_[3:], expected.labels_)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-5)


@pytest.mark.parametrize("weight", [1e-60, 1e-35, 1e37])
def test_the_unit_of_weight_does_not_matter(weight):
    table = X.astype("f4")
    model, expected = fit(table, weights=np.full(200, weight)), fit(table)
    assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == pytest.approx(weight * expected.inertia_, rel=1e-5, abs=0)


def test_what_cannot_fit_in_memory_is_refused_at_once():
    endless = np.broadcast_to(X[0], (10**12, 3))
    with pytest.raises(ValueError, match="up to 2,000,000,000 rows"):
        fit(endless)
    with pytest.raises(MemoryError, match=r"needs 80,080\.0 GB.*chunks"):
        fit(np.broadcast_to(1.0, (10**9, 10**4)))
    with pytest.raises(MemoryError, match=r"needs 32,000\.0 GB.*fewer rows"):
        fit(X).transform(endless)


@pytest.mark.slow
@pytest.mark.parametrize(
    "long_fit",
    ["KMeans(200, n_init=10**4).fit(rows(50_000))", "KMeans(8, n_init=10**8).fit(rows(300))"],
    ids=["large table", "many restarts"],
)
def test_ctrl_c_ends_a_long_fit(long_fit):
    setup = f"""
import numpy as np
from clustrax import KMeans
rows = lambda n: np.random.default_rng(0).random((n, 4))
{long_fit.replace("10**", "")}
"""
    assert ends_on_ctrl_c(setup, long_fit, after=1)
