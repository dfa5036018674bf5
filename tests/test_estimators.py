"""What holds for every estimator beside KMeans, and for the pieces they are made of."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import (
    check_estimator,
)

import clustrax as cx
import clustrax_plugins as pieces
from clustrax_plugins import Fuzzy, Harmonic, MaxIter, Mean, Nearest, OverlapMean, Overlapping
from pieces import FirstRows
from reference import blobs, same_partition

pytestmark = pytest.mark.slow
# These share their base with KMeans or DBSCAN, which are always checked.
VARIANTS = [cx.BreathingKMeans, cx.KHarmonicMeans, cx.PenaltyKMeans, cx.RivalSuppressedFCM]
VARIANTS += [cx.FuzzyCMeans, cx.MCFDensityPeaks]
VARIANTS += [cx.MiniBatchKMeans, cx.OverlappingKMeans, cx.DensityPeaks, cx.AgglomerativeClustering]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "kind",
    [
        cx.DBSCAN,
        *(pytest.param(kind, marks=pytest.mark.exhaustive) for kind in VARIANTS),
    ],
)
def test_check_estimator(kind):
    results = check_estimator(kind(), on_skip=None)
    passed = {result["check_name"] for result in results if result["status"] == "passed"}
    assert {"check_clustering", "check_sample_weight_equivalence_on_dense_data"} <= passed


def loop(assign, update):
    return cx.Iterate(assign, update, MaxIter(15))


# Pieces in company that no paper gives them. Each takes a number between 0 and 1.
HYBRIDS = {
    "penalized, suppressed harmonic": lambda a: loop(
        pieces.Suppress(Harmonic(2 + a), a), pieces.Penalized(pieces.Damped(Mean(), 0.9), a)
    ),
    "overlap by gradient, then a stream": lambda a: cx.Chain(
        loop(Overlapping(), pieces.Gradient(optax.sgd(0.5), OverlapMean())),
        cx.Stream(Fuzzy(1 + a), OverlapMean()),
    ),
    "fuzzy breaths": lambda a: cx.Chain(
        fuzzy := loop(Fuzzy(1 + a), Mean()),
        cx.Improve(cx.Chain(pieces.BreatheIn(2), fuzzy, pieces.BreatheOut(2), fuzzy), tol=1e-3),
    ),
    "density prefix, relocated": lambda a: cx.Chain(
        cx.Sampled(pieces.DensitySeeds(5, a / 2), 256),
        pieces.Prefix(3),
        cx.FirstOf([hard := loop(Nearest(), pieces.Damped(Mean(), a))], pieces.apart),
        cx.Improve(cx.Chain(pieces.Relocate(), hard), when=pieces.SplitTest()),
    ),
}


@pytest.mark.parametrize("name", HYBRIDS)
@pytest.mark.exhaustive
def test_hybrids_batch_over_a_setting_with_weights_and_unused_slots(name):
    table, truth = blobs(300, 4, 3, dtype="f4")
    weights = np.arange(len(table)) % 5 + 0.5

    def fit(a, table):
        algorithm = cx.Chain(FirstRows(5, used=3), HYBRIDS[name](a))
        return cx.fit(algorithm, table, sample_weight=weights)

    batch = jax.jit(jax.vmap(fit, (0, None)))(jnp.array([0.3, 0.6]), table)
    alone = fit(0.6, table)
    assert same_partition(alone.labels, truth)
    assert_array_equal(batch.labels[1], alone.labels)
    assert_allclose(batch.centers[1, :3], alone.centers, atol=1e-4)
    assert batch.cost[1] == pytest.approx(alone.cost, rel=1e-4)
