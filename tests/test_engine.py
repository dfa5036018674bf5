import gc
import subprocess
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cut_tree, linkage
from sklearn.cluster import KMeans as Peer
from sklearn.preprocessing import StandardScaler, normalize

import clustrax as cx
import reference
from clustrax.engine import reading
from clustrax_plugins import (
    CenterShift,
    Given,
    KMeansPP,
    Lloyd,
    MaxIter,
    Mean,
    Nearest,
    NoChange,
    Plateau,
    RandomRows,
    Standardize,
    UnitLength,
)
from pieces import Centroid, FirstColumns, FirstRows, Handicap, Log, Loyal, Scramble, Soft
from reference import blobs, same_partition, squares

X, TRUTH = blobs(240, 3, 6, dtype="f4")
BLURRED, _ = blobs(240, 3, 6, spread=0.5, dtype="f4")


def kmeans(init, stop=None, **pieces):
    pieces = {"assign": Nearest(), "update": Mean()} | pieces
    return cx.Algorithm(init=init, stop=stop or NoChange(), **pieces)


def test_fit_and_predict_under_jit():
    algorithm = kmeans(KMeansPP(6), transform=Standardize())
    weights = np.arange(240) % 3

    @jax.jit
    def clustered(X, key, weights):
        model = cx.fit(algorithm, X, key=key, restarts=3, sample_weight=weights)
        return model, model.predict(X), model.memberships(X)

    model, predicted, memberships = clustered(X, jax.random.key(1), weights)
    eager = cx.fit(algorithm, X, key=1, restarts=3, sample_weight=weights)
    for labels in (model.labels, predicted, memberships.argmax(1), model.predict(X)):
        assert_array_equal(labels, eager.labels)
    assert_allclose(model.centers, eager.centers, rtol=1e-5)
    assert float(model.cost) == pytest.approx(eager.cost, rel=1e-5)


@pytest.mark.parametrize(
    ("dtype", "wrap"), [("f4", lambda f: f), ("f8", jax.jit)], ids=["vmap", "jit of vmap"]
)
@pytest.mark.slow
def test_vmap_over_keys(dtype, wrap):
    table, _ = blobs(1000, 3, 6, spread=1, dtype=dtype)  # Enough rows for the tuned step.
    algorithm, keys = kmeans(RandomRows(6)), jax.random.split(jax.random.key(0), 3)
    models = wrap(jax.vmap(lambda key: cx.fit(algorithm, table, key=key)))(keys)
    for key, labels in zip(keys, models.labels, strict=True):
        assert_array_equal(labels, cx.fit(algorithm, table, key=key).labels)


def test_vmap_over_tables_and_settings():
    def centers(table, m):
        return cx.fit(kmeans(FirstRows(6, 6), MaxIter(5), assign=Soft(m)), table).centers

    batched = jax.vmap(centers)(jnp.stack([X, BLURRED]), jnp.array([1.5, 2.5]))
    assert_allclose(batched, [centers(X, 1.5), centers(BLURRED, 2.5)], atol=1e-4)


def test_bad_values_under_jit_give_a_failed_status():
    status = jax.jit(lambda X, w: cx.fit(kmeans(KMeansPP(6)), X, sample_weight=w).status)
    ones = jnp.ones(240)
    assert status(X, ones) == cx.Status.CONVERGED
    assert status(X, ones.at[7].set(-1)) == cx.Status.FAILED
    for bad in (np.nan, np.inf):
        assert status(jnp.asarray(X).at[7, 1].set(bad), ones) == cx.Status.FAILED


def test_float32_stays_float32_under_other_jax_settings():
    table, _ = blobs(1000, 12, 6, spread=1, dtype="f4")
    expected = cx.fit(kmeans(KMeansPP(6), CenterShift()), table, restarts=2)
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        model = cx.fit(kmeans(KMeansPP(6), CenterShift()), table, restarts=2)
    assert model.centers.dtype == np.float32
    assert_array_equal(model.labels, expected.labels)


def test_restarts_keep_the_best(mode):
    costs = [cx.fit(kmeans(RandomRows(6)), X, key=3, restarts=n).cost for n in (1, 2, 5, 150)]
    assert costs == sorted(costs, reverse=True)
    best = reference.sse(X, [X[j::6].mean(0) for j in range(6)])
    assert costs[0] > 2 * best
    assert costs[-1] == pytest.approx(best, rel=1e-5)


def test_restarts_are_one_program_for_any_seed_setting_or_nearby_size(compiles):
    cx.fit(kmeans(RandomRows(2)), X)
    compiles.clear()
    for i in range(3):
        stop = CenterShift(0.1**i) | MaxIter(10 + i)
        cx.fit(kmeans(KMeansPP(13), stop), X[i:], key=i, restarts=2 + i)
    assert len(compiles) == 1


@pytest.mark.parametrize("step", [Lloyd(), cx.Iterate(Soft(), Mean(), MaxIter(9))])
def test_memory_does_not_grow_with_n_times_k(step):
    n, d, k = 2**20, 16, 1000
    algorithm = cx.Chain(KMeansPP(k), step)
    fit = jax.jit(lambda X: cx.fit(algorithm, X, restarts=50).labels)
    program = fit.lower(jax.ShapeDtypeStruct((n, d), "f4")).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * n * k / 10


def test_a_fit_holds_one_copy_of_the_table_and_leaves_none(monkeypatch):
    table, _ = blobs(2**14, 128, 2, dtype=np.float32)
    copies, held, zeros = [], [], reading.aligned_zeros

    def watched(count, dtype):
        array = zeros(count, dtype)
        if count >= table.size:
            held.append(sum(copy() is not None for copy in copies))
            copies.append(weakref.ref(array.base))
        return array

    monkeypatch.setattr(reading, "aligned_zeros", watched)
    gc.disable()
    try:
        for _ in range(2):
            cx.fit(kmeans(Given(table[:2]), MaxIter(1), transform=Standardize()), table)
        assert held == [0] * 4
        assert all(copy() is None for copy in copies)
    finally:
        gc.enable()


@pytest.mark.slow
def test_pieces_see_values_under_disable_jit(mode):
    table, _ = blobs(3000, 2, 3, spread=1)
    seen = []

    class Curious(Mean):
        def apply(self, data, centers, stats, state):
            seen.append(float(stats.mass.sum()))
            return super().apply(data, centers, stats, state)

    loop = cx.Iterate(Nearest(), Curious(), MaxIter(2))
    with jax.disable_jit():
        model = cx.fit(cx.Chain(Given(table[:3]), loop), table)
        assert_array_equal(model.predict(table), model.labels)
    assert_allclose(model.centers, reference.lloyd(table, table[:3], 2)[0], atol=1e-10)
    assert seen == [3000, 3000]


def test_a_soft_assignment_follows_numpy(mode):
    table, _ = blobs(7001, 12, 4, spread=1)
    weights = np.random.default_rng(0).uniform(0, 2, 7001)
    algorithm = kmeans(FirstRows(6, used=4), MaxIter(8), assign=Soft(1.5))
    model = cx.fit(algorithm, table, sample_weight=weights)

    def memberships(centers):
        closeness = (squares(table, centers) + 1e-30) ** -2.0
        return closeness / closeness.sum(1, keepdims=True)

    centers = table[:4]
    for _ in range(8):
        pull = memberships(centers) ** 1.5 * weights[:, None]
        centers = pull.T @ table / pull.sum(0)[:, None]
    assert_allclose(model.centers, centers, atol=1e-10)
    assert_allclose(model.memberships(table), memberships(centers), atol=1e-10)
    assert_array_equal(model.labels, memberships(centers).argmax(1))
    cost = weights @ (memberships(centers) ** 1.5 * squares(table, centers)).sum(1)
    assert model.cost == pytest.approx(cost)


def test_an_assignment_finds_its_memo(mode):
    table, _ = blobs(7001, 3, 6, spread=0.5)
    model = cx.fit(kmeans(Given(table[:6]), MaxIter(4), assign=Loyal()), table)
    assert_array_equal(model.labels, squares(table, table[:6]).argmin(1))
    assert_array_equal(model.predict(table), squares(table, model.centers).argmin(1))


def test_an_update_can_scale_distances_for_its_own_loop():
    handicapped = kmeans(Given(BLURRED[:6]), update=Handicap(Mean(), 3.0))
    model = cx.fit(handicapped, BLURRED)
    scaled = squares(BLURRED, model.centers) * [3, 1, 1, 1, 1, 1]
    assert_array_equal(model.labels, scaled.argmin(1))
    assert model.cost == pytest.approx(scaled.min(1).sum(), rel=1e-5)
    polished = cx.fit(kmeans(handicapped), BLURRED)
    assert_array_equal(polished.labels, squares(BLURRED, polished.centers).argmin(1))


def test_stopping_rules():
    def ending(stop):
        model = cx.fit(kmeans(Given(BLURRED[:6]), stop), BLURRED)
        return model.iterations, model.status

    path = [reference.lloyd(BLURRED, BLURRED[:6], i) for i in range(40)]
    costs = [reference.sse(BLURRED, centers) for centers, _ in path]
    steps = range(1, 40)
    settled = 1 + next(i for i in steps if (path[i][1] == path[i - 1][1]).all())
    flat = 1 + next(i for i in steps if costs[i - 1] - costs[i] <= 0.02 * costs[i - 1])
    limit = 0.05 * BLURRED.var(0).mean()
    still = next(i for i in steps if ((path[i][0] - path[i - 1][0]) ** 2).sum() <= limit)

    assert ending(Plateau(0.02)) == (flat, cx.Status.CONVERGED)
    assert ending(CenterShift(0.05)) == (still, cx.Status.CONVERGED)
    assert ending(NoChange() | MaxIter(settled)) == (settled, cx.Status.CONVERGED)
    assert ending(NoChange() | MaxIter(2)) == (2, cx.Status.CUT_OFF)
    assert ending(NoChange() & MaxIter(50)) == (50, cx.Status.CONVERGED)
    assert ending(Plateau(0, lambda data, fit: 1.0 * fit.iterations)) == (1000, cx.Status.CUT_OFF)


@pytest.mark.slow
def test_best_of_and_improve(mode):
    good, bad = (cx.Chain(Given(start), Lloyd()) for start in (X[:6], X[:36:6]))
    costs = cx.fit(good, X).cost, cx.fit(bad, X).cost
    assert costs[0] < costs[1]
    fix = cx.Chain(Scramble(), Lloyd())
    for step, cost in [
        (cx.BestOf([bad, good, bad]), costs[0]),
        (cx.BestOf([good, bad], lambda data, fit: -fit.cost), costs[1]),
        (cx.Chain(bad, cx.Improve(fix, times=3)), costs[0]),
        (cx.Chain(bad, cx.Improve(fix, when=lambda data, fit: fit.cost < 0)), costs[1]),
        (cx.Chain(good, cx.Improve(bad)), costs[0]),
        (cx.Chain(bad, cx.Improve([bad, good], times=2)), costs[0]),
        (cx.Chain(bad, cx.Improve(good, tol=1 - 0.9 * costs[0] / costs[1])), costs[1]),
    ]:
        assert cx.fit(step, X).cost == pytest.approx(cost)


def test_first_of_takes_the_first_fit_that_passes():
    steps = [kmeans(Given(BLURRED[:6]), MaxIter(n), assign=Soft()) for n in (1, 3, 5)]
    for least, iterations, status in [(2, 3, cx.Status.CUT_OFF), (9, 5, cx.Status.REJECTED)]:
        first = cx.FirstOf(steps, lambda data, fit, least=least: fit.iterations >= least)
        model = cx.fit(first, BLURRED)
        assert (model.iterations, model.status) == (iterations, status)


def test_fusion_follows_scipy():
    table = BLURRED[:30]
    expected = cut_tree(linkage(table, "centroid"), 4)[:, 0]
    every_row = kmeans(Given(table))
    model = cx.fit(cx.Algorithm(init=every_row, fuse=cx.Fuse(Centroid(), 4)), table)
    assert same_partition(model.labels, expected)
    assert_array_equal(model.predict(table), model.labels)
    assert_array_equal(model.memberships(table), np.eye(4)[model.labels])
    assert_allclose(model.centers, [table[model.labels == j].mean(0) for j in range(4)], atol=1e-6)
    twice = cx.fit(cx.Chain(every_row, cx.Fuse(Centroid(), 12), cx.Fuse(Centroid(), 4)), table)
    assert_array_equal(twice.labels, model.labels)


def test_fusion_ends_when_no_edge_qualifies(mode):
    model = cx.fit(kmeans(FirstRows(20, used=18), fuse=Centroid(4.0)), X)
    assert same_partition(model.labels, TRUTH)
    assert sorted(set(model.labels)) == list(range(6))


def test_standardize_follows_scikit_learn(mode):
    table = np.c_[blobs(7001, 3, 6, spread=1)[0] * [1e-9, 1, 1e9] + [0, 1e6, 0], np.full(7001, 0.1)]
    weights = np.arange(7001) % 3
    model = cx.fit(kmeans(Given(table[:6]), transform=Standardize()), table, sample_weight=weights)
    scaler = StandardScaler().fit(table, sample_weight=weights)
    scaled = scaler.transform(table)
    peer = Peer(6, init=scaled[:6], tol=0).fit(scaled, sample_weight=weights)
    assert_array_equal(model.labels, peer.labels_)
    assert_array_equal(model.predict(table), peer.labels_)
    assert_allclose(model.centers, scaler.inverse_transform(peer.cluster_centers_), rtol=1e-6)
    assert model.cost == pytest.approx(peer.inertia_)


def test_cosine_k_means_has_unit_centers_and_ignores_zero_rows():
    directions = normalize(blobs(1000, 12, 5, spread=0.5)[0])
    lengths = 10 ** np.random.default_rng(0).uniform(-20, 20, (1000, 1))
    table = np.vstack([directions * lengths, np.zeros((200, 12))]).astype("f4")
    model = cx.fit(kmeans(Given(table[:5]), MaxIter(10), transform=UnitLength()), table)
    centers = directions[:5]
    for _ in range(10):
        labels = (directions @ centers.T).argmax(1)
        centers = normalize([directions[labels == j].sum(0) for j in range(5)])
    assert_allclose(model.centers, centers, atol=1e-6)
    assert_array_equal(model.labels[:1000], (directions @ centers.T).argmax(1))
    assert model.cost == pytest.approx((2 - 2 * (directions @ centers.T).max(1)).sum(), rel=1e-5)
    assert_array_equal(model.predict(table), model.labels)


def test_cosine_k_means_needs_a_direction():
    with pytest.raises(ValueError, match="After UnitLength, X has no row left"):
        cx.fit(kmeans(KMeansPP(2), transform=UnitLength()), np.zeros((5, 2)))


def test_a_transform_may_change_the_width(mode):
    wide = np.c_[X, 100 * np.random.default_rng(0).normal(size=(240, 9))]
    model = cx.fit(kmeans(Given(wide[:6]), transform=[FirstColumns(3), Standardize()]), wide)
    assert_array_equal(model.predict(wide), TRUTH)
    assert model.centers.shape == (6, 3)


def test_centers_stay_after_a_transform_that_cannot_be_undone():
    model = cx.fit(kmeans(Given(X[:6]), transform=[Standardize(), FirstColumns(2)]), X)
    scaled = StandardScaler().fit_transform(X)[:, :2]
    assert_allclose(model.centers, [scaled[model.labels == j].mean(0) for j in range(6)], atol=1e-5)
    assert_array_equal(model.with_centers(model.centers[::-1]).predict(X), 5 - model.labels)


def test_a_later_transform_learns_from_the_earlier_ones_rows():
    model = cx.fit(kmeans(Given(X[:6]), transform=[Standardize(), Standardize()]), X)
    second = model.rule.space.transforms[1]
    assert_allclose([second.mean, second.std], [[0] * 3, [1] * 3], atol=1e-5)


def test_a_row_that_a_transform_spoils_is_named():
    algorithm, table = kmeans(KMeansPP(6), transform=Log()), np.exp(BLURRED)
    model = cx.fit(algorithm, table)
    assert_array_equal(model.predict(table), model.labels)
    table[5, 1] = 0
    for call in (model.predict, lambda table: cx.fit(algorithm, table)):
        with pytest.raises(ValueError, match="After Log, X contains infinity at row 5, column 1"):
            call(table)


def test_soft_means_of_tight_groups_survive_a_far_one():
    truth = np.arange(240) % 3
    table = (1e-3 * BLURRED + np.array([0, 0.02, 1e5])[truth, None]).astype("f4")
    model = cx.fit(kmeans(Given(table[:3]), MaxIter(20), assign=Soft(1.1)), table)
    assert_array_equal(model.labels, truth)
    assert_allclose(model.centers[:2], [table[j::3].mean(0) for j in range(2)], atol=1e-7)


def test_float64_that_a_trace_would_merge_is_refused():
    algorithm, near, far = kmeans(KMeansPP(6)), X.astype("f8"), X.astype("f8") + 1e9
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.vmap(lambda key: cx.fit(algorithm, far, key=key))(jnp.arange(2))
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(lambda x: cx.fit(algorithm, far).predict(x))(X)
    model = cx.fit(algorithm, near)
    assert_array_equal(jax.jit(lambda x: model.predict(x))(X), model.labels)


def test_a_piece_cannot_widen_the_dtype():
    class Anywhere(cx.Init):
        n_clusters: int

        def seed(self, data, key):
            return cx.Centers.at(0.1 * jax.random.normal(key, (self.n_clusters, data.columns)))

    model = cx.fit(kmeans(Anywhere(3)), X.astype("f8"), dtype="float32")
    assert model.rule.fit.centers.points.dtype == np.float32


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cx.Algorithm(init=KMeansPP(2), assign=Nearest()), "update must be .*Update"),
        (lambda: kmeans(KMeansPP(2), assign=Nearest), "got the class Nearest"),
        (lambda: kmeans(Mean()), "init must be"),
        (lambda: cx.Algorithm(init=KMeansPP(2)), "assigns no rows"),
        (lambda: Lloyd(), "put an Init before it"),
        (lambda: NoChange() | 100, "unsupported operand"),
        (lambda: cx.Chain(), "At least one step"),
        (lambda: cx.Chain(KMeansPP(2), cx.Fuse(Centroid())), "Centroid cannot work with KMeansPP"),
        (lambda: cx.Improve(Lloyd()), "Improve needs clusters"),
        (lambda: kmeans(kmeans(KMeansPP(2), transform=Standardize())), "outermost"),
        (lambda: cx.BestOf([kmeans(KMeansPP(2)), kmeans(KMeansPP(3))]), "2 slots .* 3 slots"),
    ],
)
def test_a_wrong_composition_is_explained(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cx.fit(build(), X)


def test_importing_changes_no_setting_and_starts_no_back_end():
    script = """
import sys
import clustrax, clustrax.cli
assert "jax" not in sys.modules
import jax
from jax._src import xla_bridge
before = dict(jax.config.values)
clustrax.KMeans(), clustrax.plugins()
assert before == jax.config.values and not xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
