"""Greedy k-means++, in few passes over the data.

Reading a wide table costs far more than its distances to a handful of candidates. So candidates
for several rounds are drawn at once, and one pass stores their distances. A candidate drawn from
an earlier round's distribution is accepted with the ratio of its mass now to its mass then, which
makes it an exact draw from the present one (rejection sampling).
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import clustrax as cx
from clustrax_plugins.init.oversample import Candidates, Oversample
from clustrax_plugins.init.sampling import BLOCK, draw, in_own_order, is_small, locate, uniforms
from clustrax_plugins.refine.lloyd import Lloyd
from clustrax_plugins.stop.max_iter import MaxIter
from clustrax_plugins.stop.no_change import NoChange

_TRIES = 8  # Runs of k-means among the rows that k-means|| has drawn. They cost no pass.
_POOL = 48  # Candidates drawn at once for a wide table; twice as many from 128 columns on.
_POOL_BYTES = 2**27  # The most that their stored distances may take.


class _Pool(NamedTuple):
    rows: Int[Array, " pool"]  # The first is the latest center when the pool was drawn.
    points: Float[Array, "pool d"]
    squares: Float[Array, " pool"]  # Squared distances to the nearest center so far.
    floors: Float[Array, " pool"]  # A point is accepted if its square is above this.


class _Round(NamedTuple):
    centers: Int[Array, " k"]  # Row numbers.
    chosen: Int[Array, ""]  # How many centers are final. The memo does not know the latest yet.
    pool: _Pool
    picks: Int[Array, " 1+trials"]  # In the pool: the latest center, then the candidates.
    fractions: Float[Array, "k 2 pool"]


class _Memo(NamedTuple):
    closest: Float[Array, " n"]  # The squared distance to the nearest center.
    potentials: Float[Array, "blocks trials"]  # Each block's cost if a candidate were chosen.
    stored: Float[Array, "tiles pool rows"] | None  # Distances to a pool that lasts for rounds.


class KMeansPP(cx.Init, cx.Loop[_Round, Array]):
    """Greedy k-means++.

    Each center is the best of `trials` rows (by default 2 + ln k), drawn in proportion to weight
    times squared distance from the centers so far. `trials=1` is the original of Arthur and
    Vassilvitskii, "k-means++: The Advantages of Careful Seeding".

    A large table that is sharded or read in chunks is seeded by `KMeansParallel`.
    """

    n_clusters: int
    trials: int
    stepwise: ClassVar[bool] = True
    by_value: ClassVar[bool] = True

    def __init__(self, n_clusters: int, trials: int | None = None) -> None:
        self.n_clusters = cx.settings.count("n_clusters", n_clusters)
        default = 2 + int(math.log(self.n_clusters))
        self.trials = cx.settings.count("trials", default if trials is None else trials)

    def seed(self, data: cx.Data, key: PRNGKeyArray) -> cx.Centers:
        if data.layout.is_parted and not is_small(data):
            return KMeansParallel(self.n_clusters, trials=self.trials).seed(data, key)
        data = in_own_order(data)
        k, fixed = self.n_clusters, data.frozen()
        return _at(
            data, self.run(fixed, key, task="Seeding", passes=k, points=self._pool_size(data))
        )

    def start(self, data: cx.Data, key: PRNGKeyArray) -> tuple[_Round, _Memo]:  # type: ignore[override]
        n, k = data.layout.rows, self.n_clusters
        size = self._pool_size(data)
        fractions = uniforms(key, (k, 2, size))
        first = draw(data.weights, fractions[0, 0, 0])
        zeros = jnp.zeros(size, data.dtype)
        pool = _Pool(jnp.full(size, first), jnp.tile(data.take(first), (size, 1)), zeros, zeros)
        rows = self._against(data, pool).tile_rows
        memo = _Memo(
            closest=jnp.full(n, jnp.inf, data.dtype),
            potentials=jnp.zeros((n // BLOCK, self.trials), data.dtype),
            stored=jnp.zeros((n // rows, size, rows), data.dtype)
            if size > 1 + self.trials
            else None,
        )
        return _Round(jnp.full(k, first), jnp.int32(0), pool, self._fresh(), fractions), memo

    def measure(self, data: cx.Data, state: _Round, memo: _Memo) -> tuple[Array, _Memo]:
        data = self._against(data, state.pool)

        def visit(tile: cx.Tile, memo: _Memo, stored: Array | None) -> tuple[None, _Memo]:
            distances = (
                tile.rough_distances if stored is None else cx.kernels.take(stored[0], state.picks)
            )
            closest = _lesser(memo.closest, distances[0])
            costs = _lesser(closest, distances[1:]) * tile.weights
            return None, _Memo(closest, costs.reshape(self.trials, -1, BLOCK).sum(2).T, None)

        def store(old: Array) -> Array:
            return data.scan(lambda tile, _: (None, tile.rough_distances[None]), old)[1]

        stored = memo.stored
        if stored is not None:
            stored = lax.cond(state.picks[0] == 0, store, lambda old: old, stored)
        tile_rows = (
            None
            if stored is not None
            else data.layout.hardware.fused_tile_rows(data.columns, len(state.picks))
        )
        _, memo = data.scan(visit, memo._replace(stored=None), stored, tile_rows=tile_rows)
        return memo.potentials.sum(0), memo._replace(stored=stored)

    def advance(
        self, data: cx.Data, state: _Round, total: Array, memo: Callable[[], _Memo]
    ) -> _Round:
        best, chosen = _first_best(total), state.chosen + 1
        pool, winner = state.pool, state.picks[1 + best]
        row, latest = pool.rows[winner], pool.points[winner]

        def redraw() -> tuple[_Pool, Array]:
            closest, potentials, _ = memo()
            fractions, chances = state.fractions[chosen]
            blocks, fractions = locate(potentials[:, best], fractions)
            rows = blocks[:, None] * BLOCK + jnp.arange(BLOCK, dtype="i4")
            squares = jnp.minimum(closest[rows], ((data.take(rows) - latest) ** 2).sum(2))
            masses = data.weights[rows] * squares
            drawn = jnp.arange(len(rows)), locate(masses, fractions)[0]
            # With no mass left there are too few distinct rows, and a center repeats.
            rows = jnp.where(masses[drawn] > 0, rows[drawn], row).at[0].set(row)
            fresh = _Pool(rows, data.take(rows), squares[drawn], chances * squares[drawn])
            return fresh, self._fresh()

        if len(pool.points) == len(state.picks):
            pool, picks = redraw()
        else:
            squares = jnp.minimum(pool.squares, ((pool.points - latest) ** 2).sum(1))
            accepted = (squares > pool.floors) & (jnp.arange(len(squares)) > state.picks[-1])
            picks = jnp.append(winner, jnp.nonzero(accepted, size=self.trials)[0]).astype("i4")
            kept = pool._replace(squares=squares), picks
            pool, picks = lax.cond(accepted.sum() >= self.trials, lambda: kept, redraw)
        centers = state.centers.at[state.chosen].set(row)
        return _Round(centers, chosen, pool, picks, state.fractions)

    def is_last(self, state: _Round) -> Bool[Array, ""]:
        return state.chosen == self.n_clusters - 1

    def finish(self, data: cx.Data, state: _Round, total: Array, memo: _Memo) -> Int[Array, " k"]:
        return state.centers.at[-1].set(state.pool.rows[state.picks[1 + _first_best(total)]])

    def _pool_size(self, data: cx.Data) -> int:
        """Rows drawn at once: those of one round, unless more are worth their memory."""
        size = min(
            _POOL * (1 if data.columns < 128 else 2),
            _POOL_BYTES // (data.layout.rows * data.dtype.itemsize),
            self.trials * self.n_clusters,
            8 + 3 * self.n_clusters // 2,  # Early rounds turn down most of a pool.
        )
        lasts = data.columns > cx.kernels.NARROW and size > 2 * self.trials
        return size if lasts else 1 + self.trials

    def _fresh(self) -> Int[Array, " 1+trials"]:
        return jnp.arange(1 + self.trials, dtype=jnp.int32)

    def _against(self, data: cx.Data, pool: _Pool) -> cx.Data:
        return data.against(cx.Centers.at(pool.points))


class KMeansParallel(cx.Init):
    """k-means||: each of a few `rounds` draws 2k rows, and k-means among them gives the seeds.

    The seeds do not depend on how the table is split among devices or chunks.
    """

    n_clusters: int
    rounds: int
    among: cx.Step
    stepwise: ClassVar[bool] = True

    def __init__(self, n_clusters: int, rounds: int = 4, trials: int | None = None) -> None:
        init = KMeansPP(n_clusters, trials)
        self.n_clusters, self.rounds = init.n_clusters, cx.settings.count("rounds", rounds)
        self.among = cx.Restarts(cx.Chain(init, Lloyd(NoChange() | MaxIter(30))), _TRIES)

    def seed(self, data: cx.Data, key: PRNGKeyArray) -> cx.Centers:
        first, second = jax.random.split(key)
        loop = Oversample(max(2 * self.n_clusters, 32), self.rounds)
        found = loop.run(data.frozen(), first, task="Seeding", passes=self.rounds)
        return _among(self.among, data, found, second)


@cx.compiled
def _among(step: cx.Step, data: cx.Data, found: Candidates, key: PRNGKeyArray) -> cx.Centers:
    rows, points, mass = (a.reshape(-1, *a.shape[2:]) for a in found)
    points = cx.kernels.with_slope(points, data.take(rows))
    padding = 0, data.padding(len(rows))
    candidates = data.holding(jnp.pad(points, (padding, (0, 0))), jnp.pad(mass, padding))
    return cx.run(step, candidates, None, key).centers


@cx.compiled
def _at(data: cx.Data, rows: Int[Array, " k"]) -> cx.Centers:
    return cx.Centers.at(data.take(rows))


def _lesser(a: Array, b: Array) -> Array:
    """`minimum` without its care for NaN, which triples its cost on a CPU."""
    return jnp.where(a < b, a, b)


def _first_best(costs: Float[Array, " trials"]) -> Int[Array, ""]:
    """Ties are common (two rows nearest to each other), and rounding must not decide them."""
    return (costs <= costs.min() * (1 + 8 * jnp.finfo(costs.dtype).eps)).argmax()
