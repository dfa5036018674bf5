"""Any piece with any other: each pair finds three blobs, or is refused when it is built."""

import itertools

import numpy as np
import optax
import pytest

import clustrax as cx
import clustrax_plugins as p
from reference import same_partition

TRUTH = np.arange(150) % 3
X = 1 + 10 * np.eye(3)[TRUTH] + np.random.default_rng(0).uniform(-0.5, 0.5, (150, 3))
HOOKS = {
    "transform": [
        p.Standardize(),
        p.MinMax(),
        p.UnitLength(),
        p.Factorize(3),
        p.NeighborGraph(),
        p.DistinctRows(),
    ],
    "init": [
        *(p.Given(X[:3]), p.RandomRows(3), p.KMeansPP(3), p.KMeansParallel(3), p.DensitySeeds(3)),
        *(p.Peaks(), p.TopPeaks(3), p.DenseComponents(0.6), p.Hierarchy("ward", 3)),
    ],
    "assign": [p.Nearest(), p.Fuzzy(), p.Harmonic(), p.Overlapping(), p.Suppress(p.Fuzzy())],
    "update": [
        p.Mean(),
        p.OverlapMean(),
        p.Gradient(optax.sgd(1.0)),
        p.Penalized(p.Mean()),
        p.Damped(p.Mean(), 0.7),
    ],
    "stop": [p.MaxIter(20), p.NoChange(), p.CenterShift(), p.Plateau()],
    "fuse": [p.Linkage(), p.Gaps(), p.MCF(), p.LiteralMCF()],
}
BY_DENSITY = "Peaks", "LiteralMCF"


def pairs_in(names):
    return set(itertools.combinations(names, 2))


def covering():
    """Few choices of one piece for each hook, among which every pair occurs."""
    choices = list(
        itertools.product(*([type(a).__name__ for a in each] for each in HOOKS.values()))
    )
    options = {choice: pairs_in(choice) for choice in choices[::11]}
    options = {choice: pairs for choice, pairs in options.items() if BY_DENSITY not in pairs}
    left = set().union(*map(pairs_in, choices)) - {BY_DENSITY}
    while left:
        yield (best := max(options, key=lambda choice: len(options[choice] & left)))
        assert options[best] & left
        left -= options[best]


def cases():
    """All but the first few run under `-m exhaustive`."""
    for i, names in enumerate(covering()):
        yield pytest.param(names, marks=[pytest.mark.exhaustive] * (i >= 4))


@pytest.mark.slow
@pytest.mark.parametrize("names", list(cases()), ids="-".join)
def test_pieces_work_together(names):
    by_name = {type(piece).__name__: piece for each in HOOKS.values() for piece in each}
    pieces = {hook: by_name[name] for hook, name in zip(HOOKS, names, strict=True)}
    algorithm = cx.Algorithm(**pieces | {"fuse": cx.Fuse(pieces["fuse"], 3)})
    # Random rows often miss a blob.
    model = cx.fit(algorithm, X, restarts=10 if "RandomRows" in names else 1)
    assert same_partition(model.labels, TRUTH)
    assert same_partition(model.predict(X), TRUTH)


@pytest.mark.slow
def test_the_papers_literal_rule_joins_micro_clusters_only_if_blobs_differ_in_density():
    algorithm = cx.Algorithm(init=p.Peaks(), fuse=cx.Fuse(p.LiteralMCF(), 3))
    uneven = X + (X - X.round()) * np.array([-0.9, 0, 2])[TRUTH, None]
    assert same_partition(cx.fit(algorithm, uneven).labels, TRUTH)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: p.Suppress(p.Overlapping()), "Suppress cannot work with Overlapping: it moves"),
        (
            lambda: cx.Algorithm(transform=[p.Standardize(), p.Factorize(2)], init=p.Peaks()),
            "Factorize cannot work with Standardize: NMF takes no negative values",
        ),
        (
            lambda: cx.Algorithm(init=p.KMeansPP(9), fuse=p.MCF()),
            "MCF cannot work with KMeansPP: it needs clusters",
        ),
        (
            lambda: cx.Chain(cx.Chain(p.Peaks(), p.Prefix(2)), cx.Chain(p.MarkNoise())),
            "MarkNoise cannot work with Prefix",
        ),
        (lambda: cx.Chain(p.RandomRows(2), p.Prefix(3)), "Prefix cannot work with RandomRows"),
        (lambda: cx.Algorithm(init=p.Peaks(), fuse=p.Gaps()), "Gaps has no limit"),
        (lambda: cx.Fuse(p.Linkage()), "Linkage has no limit"),
    ],
)
def test_what_cannot_work_is_refused_when_it_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_an_algorithm_prints_as_its_composition():
    written = """Algorithm(
    transform=[MinMax(), Factorize(2)],
    init=Chain(DensitySeeds(8, radius=0.5), Prefix(4)),
    assign=Suppress(Fuzzy(m=1.5), losers='all'),
    update=Damped(Mean(), 0.5),
    stop=(NoChange() | MaxIter(9)) & Plateau(tol=0.1, score=xie_beni),
    fuse=Fuse(Linkage(method='single'), n_clusters=2),
)"""
    assert repr(eval(written, {**vars(p), **vars(cx.api)})) == written
