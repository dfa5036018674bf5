from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

import clustrax as cx
from clustrax_plugins.update.moments import Moments
from clustrax_plugins.update.wrapper import Wrapper

_LEVELS, _P_STEP = 50, 0.01  # The exponent p rises to 0.5.


class _Clusters(NamedTuple):
    points: Float[Array, "k d"]
    errors: Float[Array, " k"]  # Mean squared distances.
    weights: Float[Array, " k"]


class _State(NamedTuple):
    inner: PyTree
    weights: Float[Array, " k"]
    level: Int[Array, ""]  # p, in steps.
    rising: Bool[Array, ""]
    saved: _Clusters  # As they were at each level.


class Penalized(Wrapper):
    """Scale each cluster's distances by W^p, so that one with a large mean error E sheds rows.

    Each iteration raises p by 0.01, up to 0.5, and sets W to `memory` W + (1 - `memory`) P, for
    penalties P ∝ E^(1 / (1 - p)) that add up to 1. If a cluster is left with fewer than two
    distinct rows, the clusters go back to how they were at the p before, and p rises no more.

    The statistics of `inner` must have `mass`, `error` and `moved`, as those of `Mean` do.

    Gu, Liang, Qu, Cai and Yang, "An Optimal K-Means Algorithm Based on Weighted Penalty".
    """

    inner: cx.Update
    memory: Float[Array, ""]

    def __init__(self, inner: cx.Update, memory: float = 0.3) -> None:
        self.inner = inner
        self.memory = cx.settings.number("memory", memory, at_least=0, at_most=1)

    def start(self, centers: cx.Centers) -> tuple[cx.Centers, _State]:
        centers, inner = self.inner.start(centers)
        weights = _shares(centers.active.astype(centers.points.dtype))
        saved = jax.tree.map(
            lambda a: jnp.zeros((_LEVELS + 1, *a.shape), a.dtype),
            _Clusters(centers.points, weights, weights),
        )
        return centers, _State(inner, weights, jnp.int32(0), jnp.bool(True), saved)

    def apply(
        self, data: cx.Data, centers: cx.Centers, stats: Moments, state: _State
    ) -> tuple[cx.Centers, _State]:
        self.check_stats(stats, "mass", "error", "moved")
        new, inner = self.inner.apply(data, centers, stats, state.inner)
        active, limits = centers.active, jnp.finfo(data.dtype)
        error = stats.moved(jnp.where(active[:, None], new.points - centers.points, 0)).error
        starved = (active & (error <= 16 * limits.eps * stats.error)).any()
        now = _Clusters(new.points, error / stats.mass, state.weights)

        rising = state.rising & ~starved
        level = jnp.where(starved, state.level - 1, state.level + rising).clip(0, _LEVELS)
        saved = jax.tree.map(
            lambda log, a: log.at[state.level].set(jnp.where(rising, a, log[state.level])),
            state.saved,
            now,
        )
        back = starved & (state.level > 0)
        now = jax.tree.map(lambda log, a: jnp.where(back, log[level], a), saved, now)

        p = _P_STEP * level.astype(data.dtype)
        errors = jnp.where(active & (now.errors > 0), now.errors, limits.tiny)
        penalties = _shares(_shares(errors) ** (1 / (1 - p)))
        weights = self.memory * now.weights + (1 - self.memory) * penalties
        scale = jnp.maximum(weights, limits.tiny) ** p
        return cx.Centers(now.points, active, scale), _State(inner, weights, level, rising, saved)


def _shares(parts: Float[Array, " k"]) -> Float[Array, " k"]:
    return parts / parts.sum()
