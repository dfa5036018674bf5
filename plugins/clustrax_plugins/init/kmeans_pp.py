import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import clustrax as cx
from clustrax_plugins.init.sampling import block_rows, draw, in_own_order, locate, uniforms


class _Round(NamedTuple):
    points: Float[Array, "k d"]
    chosen: Int[Array, ""]  # How many of the points are final.
    latest: Float[Array, " d"]  # The last of those; the memo does not know of it yet.
    candidates: Float[Array, "trials d"]
    fractions: Float[Array, "k trials"]


class _Memo(NamedTuple):
    closest: Float[Array, " n"]  # The squared distance to the nearest chosen point.
    potentials: Float[Array, "blocks trials"]  # Each block's cost if a candidate were chosen.


class KMeansPP(cx.Init, cx.Loop[_Round, cx.Centers]):
    """Greedy k-means++.

    Each center is the best of `trials` rows (by default 2 + ln k), drawn in proportion to weight
    times squared distance from the centers so far. `trials=1` is the original of Arthur and
    Vassilvitskii, "k-means++: The Advantages of Careful Seeding".
    """

    n_clusters: int
    trials: int
    stepwise: ClassVar[bool] = True

    def __init__(self, n_clusters: int, trials: int | None = None) -> None:
        self.n_clusters = cx.settings.count("n_clusters", n_clusters)
        default = 2 + int(math.log(self.n_clusters))
        self.trials = cx.settings.count("trials", default if trials is None else trials)

    def seed(self, data: cx.Data, key: PRNGKeyArray) -> cx.Centers:
        return self.run(in_own_order(data), key, task="Seeding", passes=self.n_clusters)

    def start(self, data: cx.Data, key: PRNGKeyArray) -> tuple[_Round, _Memo]:  # type: ignore[override]
        fractions = uniforms(key, (self.n_clusters, self.trials))
        first = data.take(draw(data, data.weights, fractions[0, 0]))
        points, candidates = (jnp.tile(first, (m, 1)) for m in fractions.shape)
        potentials = jnp.zeros((data.layout.rows // block_rows(data), self.trials), first.dtype)
        memo = _Memo(jnp.full_like(data.weights, jnp.inf), potentials)
        return _Round(points, jnp.int32(0), first, candidates, fractions), memo

    def measure(self, data: cx.Data, state: _Round, memo: _Memo) -> tuple[Array, _Memo]:
        def visit(tile: cx.Tile, memo: _Memo) -> tuple[Float[Array, " trials"], _Memo]:
            distances = tile.distances
            closest = jnp.minimum(memo.closest, distances[0])
            costs = jnp.minimum(closest, distances[1:]) * tile.weights
            blocks = costs.reshape(-1, block_rows(data))
            sums = cx.kernels.matmul(blocks, jnp.ones_like(blocks[0])).reshape(self.trials, -1)
            return sums.sum(1), _Memo(closest, sums.T)

        points = jnp.concatenate([state.latest[None], state.candidates])
        return data.against(cx.Centers.at(points)).scan(visit, memo)

    def advance(
        self, data: cx.Data, state: _Round, total: Array, memo: Callable[[], _Memo]
    ) -> _Round:
        best = _first_best(total)
        latest, chosen = state.candidates[best], state.chosen + 1
        closest, potentials = memo()
        blocks, fractions = locate(potentials[:, best], state.fractions[chosen])
        rows = blocks[:, None] * block_rows(data) + jnp.arange(block_rows(data), dtype=jnp.int32)
        squares = ((data.take(rows) - latest) ** 2).sum(2)
        masses = data.weights[rows] * jnp.minimum(closest[rows], squares)
        drawn = data.take(rows[:, 0] + locate(masses, fractions)[0])
        # With no mass left there are too few distinct rows, and a center repeats.
        candidates = jnp.where(masses.max(1, keepdims=True) > 0, drawn, latest)
        points = state.points.at[state.chosen].set(latest)
        return _Round(points, chosen, latest, candidates, state.fractions)

    def is_last(self, state: _Round) -> Bool[Array, ""]:
        return state.chosen == self.n_clusters - 1

    def finish(self, data: cx.Data, state: _Round, total: Array, memo: _Memo) -> cx.Centers:
        return cx.Centers.at(state.points.at[-1].set(state.candidates[_first_best(total)]))


def _first_best(costs: Float[Array, " trials"]) -> Int[Array, ""]:
    """Ties are common (two rows nearest to each other), and rounding must not decide them."""
    return (costs <= costs.min() * (1 + 8 * jnp.finfo(costs.dtype).eps)).argmax()
