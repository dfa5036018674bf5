"""Every built-in piece keeps the rules, and a broken piece is told which it breaks."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import clustrax as cx
import clustrax_plugins as p
from clustrax.testing import RULES, check_piece, table

PIECES = [
    *(p.Standardize(), p.MinMax(), p.UnitLength(), p.Factorize(3, max_iter=20, tol=0)),
    *(p.Given(table()[:3]), p.RandomRows(3), p.KMeansPP(3), p.KMeansParallel(3), p.DensitySeeds(3)),
    *(p.Nearest(), p.Fuzzy(1.5), p.Harmonic(3), p.Overlapping(), p.Suppress(p.Fuzzy())),
    *(p.Mean(), p.OverlapMean(), p.Gradient(optax.sgd(0.3)), p.Penalized(p.Mean())),
    *(p.Damped(p.Mean(), 0.5), p.MaxIter(3), p.NoChange(), p.CenterShift(), p.Plateau()),
    *(p.Lloyd(), p.Prefix(2), p.Relocate(), p.BreatheIn(2), p.BreatheOut(1), p.Trimmed(p.Lloyd())),
    *(p.Linkage(), p.Gaps(), p.MCF(), p.LiteralMCF(), p.NeighborGraph(), p.DistinctRows()),
    *(p.Peaks(), p.TopPeaks(3), p.MarkNoise(), p.DenseComponents(1.5), p.Hierarchy("ward", 3)),
    *(p.xie_beni, p.apart, p.SplitTest()),
]


def name_of(piece):
    return getattr(piece, "__name__", type(piece).__name__)


def test_no_piece_is_left_unchecked():
    hooks = cx.Transform, cx.Step, cx.Assign, cx.Update, cx.Fusion, cx.Stop
    kinds = (getattr(p, name) for name in p.__all__)
    built_in = {
        kind.__name__ for kind in kinds if isinstance(kind, type) and issubclass(kind, hooks)
    }
    assert built_in <= set(map(name_of, PIECES))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("piece", PIECES, ids=name_of)
def test_a_built_in_piece_conforms(piece):
    check_piece(piece)


@pytest.mark.slow
@pytest.mark.parametrize("piece", PIECES, ids=name_of)
def test_a_built_in_piece_keeps_the_quick_rules(piece):
    check_piece(piece, rules=["zero weights", "weights", "pulls", "moved", "saving"])


class Gibbs(cx.Assign):
    def member(self, tile):
        return jax.nn.softmax(-self.energy(tile) / tile.data.variance, 0)

    def energy(self, tile):
        return tile.distances


class DividesByZero(Gibbs):
    def energy(self, tile):
        return -1 / tile.distances


class Branches(Gibbs):
    def energy(self, tile):
        return tile.distances if tile.data.variance > 0 else 0


class CallsNumPy(Gibbs):
    def energy(self, tile):
        return tile.distances + jax.pure_callback(np.zeros_like, tile.nearest, tile.nearest)


class CoolsByTile(Gibbs):
    def energy(self, tile):
        return tile.distances * tile.weights.sum() / 100


class CoolsBySpread(Gibbs):
    def energy(self, tile):
        return tile.distances * tile.x.std()


class Smooths(Gibbs):
    def member(self, tile):
        return 0.9 * super().member(tile) + 0.1 / len(tile.distances)


class Overflows(Gibbs):
    def member(self, tile):
        powers = (tile.distances + 1e-3) ** -30
        return powers / powers.sum(0)


class ReadsTheTable(cx.Stop):
    def __call__(self, data, old, new):
        return data.rows(0, 8).x.sum() > 0


class IgnoresWeights(cx.Update):
    def weights(self, tile):
        return jnp.ones_like(tile.weights)

    def stats(self, tile, pull):
        data = dataclasses.replace(tile.data, weights=self.weights(tile))
        return p.Mean().stats(tile._replace(data=data), pull)

    def cost(self, centers, stats):
        return stats.error.sum()

    def apply(self, data, centers, stats, state):
        return centers._replace(points=centers.points + stats.to_mean), state


class OnlyMasks(IgnoresWeights):
    def weights(self, tile):
        return jnp.sign(tile.weights)


class MultipliesLabels(IgnoresWeights):
    def stats(self, tile, pull):
        return p.Mean().stats(tile, pull * jnp.ones_like(tile.distances))


class CannotMove(IgnoresWeights):
    def stats(self, tile, pull):
        return tuple(p.Mean().stats(tile, pull))

    def cost(self, centers, stats):
        return stats[2].sum()

    def apply(self, data, centers, stats, state):
        return super().apply(data, centers, p.Moments(*stats), state)


BROKEN = {
    "runs": DividesByZero,
    "jit": Branches,
    "vmap": CallsNumPy,
    "tiles": CoolsByTile,
    "sharding": ReadsTheTable,
    "inactive centers": Smooths,
    "zero weights": IgnoresWeights,
    "weights": OnlyMasks,
    "dtypes": Overflows,
    "pulls": MultipliesLabels,
    "moved": CannotMove,
    "new rows": CoolsBySpread,
    "saving": Gibbs,
}


@pytest.mark.slow
def test_a_wrapper_names_the_statistics_that_it_lacks():
    with pytest.raises(AssertionError, match=r"Penalized cannot work .* mass, error, moved"):
        check_piece(p.Penalized(CannotMove()))


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_can_fail(rule):
    title = BROKEN[rule].__name__
    with pytest.raises(AssertionError, match=f'(?s)^{title} breaks the rule "{rule}".*To mend it'):
        check_piece(BROKEN[rule](), rules=[rule])
