import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cut_tree, fcluster, linkage
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import minmax_scale

import clustrax as cx
import shapes
from clustrax_plugins import (
    MCF,
    Given,
    KMeansPP,
    Linkage,
    LiteralMCF,
    Lloyd,
    MarkNoise,
    NeighborGraph,
    Peaks,
)
from reference import blobs, same_partition
from workloads import DATA

MOONS, SIDES = make_moons(1000, noise=0.05, random_state=0)
PUBLIC = ["jain", "spiral", "flame", "aggregation", "compound", "pathbased", "r15", "d31"]
PUBLIC += ["s1", "s3", "a1", "a3", "unbalance"]


def shared(name):
    """A public labelled table, from the folder beside the checkout."""
    path = DATA / f"labelled/{name}.csv.gz"
    if not path.exists():
        pytest.skip(f"needs {path.name}")
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def test_two_moons_are_two_clusters_and_new_rows_follow_them():
    model = cx.MCFDensityPeaks().fit(MOONS)
    assert same_partition(model.labels_, SIDES)
    assert model.n_micro_clusters_ > 10
    new = make_moons(500, noise=0.2, random_state=1)[0]
    expected = model.labels_[cdist(new, MOONS).argmin(1)]
    assert_array_equal(model.predict(new), expected)
    assert_array_equal(model.memberships(new), np.eye(2)[expected])
    centers = model.model_.centers[expected]
    assert_allclose(model.model_.errors(new), np.linalg.norm(new - centers, axis=1))


def test_peaks_and_noise_follow_their_definitions():
    X = shapes.make("noisy", 1000)[0]
    algorithm = cx.Algorithm(transform=NeighborGraph(20), init=cx.Chain(Peaks(1), MarkNoise(3)))
    model, distances = cx.fit(algorithm, X), cdist(X, X)
    near, spacing = np.argsort(distances)[:, 1:21], np.sort(distances)[:, 1:21].mean(1)
    root = np.arange(len(X))
    for row in np.argsort(spacing):
        root[row] = next((root[j] for j in near[row] if spacing[j] < spacing[row]), row)
    assert same_partition(model.labels, root)
    assert_array_equal(model.noise, spacing > [3 * np.median(spacing[root == r]) for r in root])
    assert model.noise.sum() > 20


@pytest.mark.slow
def test_noise_is_labelled_on_request():
    X, truth = shapes.make("noisy", 1000)
    plain, model = cx.MCFDensityPeaks().fit(X), cx.MCFDensityPeaks(label_noise=True).fit(X)
    assert_array_equal(model.labels_, np.where(plain.noise_, -1, plain.labels_))
    assert model.noise_[truth < 0].mean() > 0.5 > 0.03 > model.noise_[truth >= 0].mean()
    assert_array_equal(model.predict(X), model.labels_)
    far = X[~model.noise_].max(0) * 1e3 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    assert_array_equal(cx.MCFDensityPeaks(label_noise=True).fit(X[truth >= 0]).predict(far), -1)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, 3, 5, 9, 100])
@pytest.mark.exhaustive
def test_any_count_can_be_asked_for(count):
    X, truth = blobs(1000, 2, 5, spread=0)
    X[:, 0] += np.array([0, 20, 50, 90, 140])[truth]
    labels = cx.MCFDensityPeaks(count).fit_predict(X)
    assert len(set(labels)) == count
    if count <= 5:
        assert same_partition(labels, truth.clip(5 - count))


@pytest.mark.slow
def test_the_literal_rule_follows_the_paper():
    X = shapes.make("uneven", 1000)[0]
    labels, distances = cx.fit(Peaks(), X).labels, cdist(X, X)
    spacing = np.sort(distances)[:, 1:29].mean(1)

    def scores():
        groups = {j: labels == j for j in set(labels)}
        alpha = {j: rows.sum() / (1 / spacing[rows]).sum() for j, rows in groups.items()}
        return {
            (a, b): distances[groups[a]][:, groups[b]].min() * (alpha[a] - alpha[b]) ** 2
            for a, b in itertools.combinations(groups, 2)
        }

    threshold, before = 0.2 * np.mean(list(scores().values())), len(set(labels))
    while (pairs := scores()) and min(pairs.values()) < threshold:
        keep, drop = min(pairs, key=pairs.get)
        labels = np.where(labels == drop, keep, labels)
    assert 1 < len(set(labels)) < before
    assert same_partition(cx.fit(cx.Chain(Peaks(), cx.Fuse(LiteralMCF())), X).labels, labels)


@pytest.mark.slow
def test_only_the_literal_rule_joins_equal_clusters_far_apart():
    one = blobs(330, 2, 1)[0]
    X = np.vstack([one, one + 50, one * 4 - 200])
    assert cx.MCFDensityPeaks(fusion="literal").fit(X).labels_[[0, 330]].std() == 0
    assert same_partition(cx.MCFDensityPeaks().fit_predict(X), np.arange(990) // 330)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ward", "average", "single", "complete"])
def test_linkage_follows_scipy(method):
    table, copies = blobs(60, 3, 4, spread=2)[0], np.arange(60) % 3 + 1
    tree, every_row = linkage(table.repeat(copies, 0), method), cx.Chain(Given(table), Lloyd())

    def fused(fuse):
        return cx.fit(cx.Chain(every_row, fuse), table, sample_weight=copies).labels.repeat(copies)

    assert same_partition(fused(cx.Fuse(Linkage(method), 7)), cut_tree(tree, 7)[:, 0])
    height = tree[-5:-3, 2].mean()
    assert same_partition(
        fused(cx.Fuse(Linkage(method, height))), fcluster(tree, height, "distance")
    )


@pytest.mark.slow
def test_k_means_micro_clusters_fuse_into_the_moons(mode):
    model = cx.fit(cx.Chain(KMeansPP(60), Lloyd(), cx.Fuse(MCF())), MOONS)
    assert same_partition(model.labels, SIDES)
    assert_array_equal(model.predict(MOONS), model.labels)


@pytest.mark.slow
def test_fusion_batches_under_jit():
    X, weights = MOONS.astype("f4"), np.arange(1000) % 9 > 0

    def fit(depth, X):
        algorithm = cx.Chain(Peaks(), MarkNoise(), cx.Fuse(MCF(depth)))
        model = cx.fit(algorithm, X, sample_weight=weights)
        return model.labels, model.predict(X)

    labels, predicted = jax.jit(jax.vmap(fit, (0, None)))(np.float32([0.5, -9]), X)
    assert_array_equal(labels[0], fit(0.5, X)[0])
    assert_array_equal(predicted, labels)
    assert labels[0].max() == 1 < 10 < labels[1].max()


@pytest.mark.slow
def test_nmf_can_come_first():
    X, y = load_wine(return_X_y=True)
    model = cx.MCFDensityPeaks(3, n_components=3).fit(X := minmax_scale(X) - 0.5)
    assert adjusted_rand_score(y, model.labels_) > 0.6
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.slow
@pytest.mark.parametrize("kind", shapes.KINDS)
@pytest.mark.exhaustive
def test_generated_shapes_are_found(kind):
    scores = []
    for d, seed in itertools.product((2, 5), range(3)):
        X, y = shapes.make(kind, 2000, d, seed)
        scores.append(adjusted_rand_score(y[y >= 0], cx.MCFDensityPeaks().fit_predict(X)[y >= 0]))
    assert np.mean(scores) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("n", [500, 100_000])
def test_the_count_holds_as_rows_grow(n):
    tables = [make_moons(n, noise=0.07, random_state=0)[0]]
    tables += [shapes.make(kind, n)[0] for kind in ("gaussian", "cube")]
    assert [cx.MCFDensityPeaks().fit(X).n_clusters_ for X in tables] == [2, 1, 1]


@pytest.mark.slow
def test_touching_blobs_stay_apart_in_a_large_table():
    X, truth = blobs(100_000, 2, 4, spread=0)
    X += 4.5 * np.c_[truth % 2, truth // 2]
    assert adjusted_rand_score(truth, cx.MCFDensityPeaks().fit_predict(X)) > 0.9


def test_uneven_weights_and_near_copies_make_no_clusters():
    X, truth = blobs(1000, 2, 3, spread=0)
    X, random = X + 10 * np.eye(3, 2)[truth], np.random.default_rng(0)
    for weights in (random.lognormal(0, 1.5, 1000), 1 + 199 * (np.arange(1000) == 7)):
        assert same_partition(cx.MCFDensityPeaks().fit(X, sample_weight=weights).labels_, truth)
    thrice = X[:333].repeat(3, 0) + random.normal(0, 1e-9, (999, 2))
    assert same_partition(cx.MCFDensityPeaks().fit_predict(thrice), truth[:333].repeat(3))


@pytest.mark.slow
@pytest.mark.parametrize("names", [PUBLIC, ["birch1"]], ids=["13 sets", "birch1"])
def test_public_sets(names):
    scores = [
        adjusted_rand_score(y, cx.MCFDensityPeaks().fit_predict(X)) for X, y in map(shared, names)
    ]
    assert np.mean(scores) >= 0.9
