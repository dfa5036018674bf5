"""What theory promises, on seeded random tables, starts and weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clustrax as cx
import clustrax_plugins as p

pytestmark = pytest.mark.slow
LOOPS = {
    "k-means": (p.Nearest(), p.Mean()),
    "fuzzy": (p.Fuzzy(1.7), p.Mean()),
    "harmonic": (p.Harmonic(), p.Mean()),
    "overlapping": (p.Overlapping(), p.OverlapMean()),
}


def cases(count=15):
    """Tables of many kinds, with one padded shape so that they share a program."""
    for seed in range(count):
        random = np.random.default_rng(seed)
        n = random.integers(740, 768)
        draw = (random.normal, random.uniform, random.exponential, random.laplace)[seed % 4]
        X = (
            draw(size=(n, 10)) * random.lognormal(size=10)
            + random.normal(size=(5, 10))[np.arange(n) % 5]
        )
        yield random, X, X[random.choice(n, 5, replace=False)]


def fit(name, X, start, **options):
    return cx.fit(cx.Chain(p.Given(start), cx.Iterate(*LOOPS[name], p.MaxIter(8))), X, **options)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")  # A soft center may win no row.
@pytest.mark.parametrize("name", LOOPS)
def test_shift_scale_row_order_and_repeats_change_nothing_and_the_cost_never_rises(name):
    for random, X, start in cases():
        plain = fit(name, X, start)
        assert len(plain.history) == 9
        assert (np.diff(plain.history) <= 1e-12 * plain.cost).all()

        unit, order = 10 ** random.uniform(-30, 30), random.permutation(len(X))
        shift = random.normal(size=10) * 1e4 * unit
        moved = fit(name, X[order] * unit + shift, start * unit + shift)
        assert_array_equal(moved.labels, plain.labels[order])
        assert_allclose((moved.centers - shift) / unit, plain.centers, atol=1e-7)
        assert moved.cost == pytest.approx(plain.cost * unit**2, rel=1e-6, abs=0)

        counts = random.multinomial(len(X), np.full(len(X), 1 / len(X)))
        weighted, repeated = (
            fit(name, X, start, sample_weight=counts),
            fit(name, X.repeat(counts, 0), start),
        )
        assert_allclose(weighted.centers, repeated.centers, atol=1e-9)
        assert weighted.cost == pytest.approx(repeated.cost)


def test_the_tuned_path_equals_the_plain_one():
    for random, X, start in cases(40):
        weights = random.integers(3, size=len(X))
        tuned, plain = (
            fit("k-means", X, start, sample_weight=weights, shortcuts=on) for on in (True, False)
        )
        assert_array_equal(tuned.labels, plain.labels)
        assert_allclose(tuned.history, plain.history)
