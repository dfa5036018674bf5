"""k-means for a range of k, from the top down.

With more centers than groups, every group gets one. Merging the cheapest pair, and settling again,
then takes away just the spare ones: on the usual benchmarks this matches breathing k-means.
"""

from collections.abc import Collection
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.spatial.distance import cdist

import clustrax as cx
from clustrax_plugins.init.kmeans_pp import KMeansPP
from clustrax_plugins.refine.lloyd import Lloyd


class Solution(NamedTuple):
    unexplained: float  # The SSE, as a share of that about the mean.
    labels: Int[np.ndarray, " n"]


def slots_for(k: int) -> int:
    """How many centers a descent to k starts with."""
    return -(-(k + max(k // 5, 4)) // 8) * 8


def descend(X: np.ndarray, ks: Collection[int], slots: int, seed: int) -> dict[int, Solution]:
    """A solution for each k. One program serves all that have these slots."""
    lloyd = Lloyd()
    with cx.swept(X, slots, stepwise=False) as data:
        points = np.asarray(_seeds(KMeansPP(slots), data, np.uint32(seed)))
        active, found = np.arange(slots) < min(slots_for(max(ks)), len(X)), {}
        points, mass, *_ = jax.device_get(_settled(lloyd, data, points, active))
        for k in sorted(ks, reverse=True):
            settled = _settled(lloyd, data, *_merged(points, mass, k))
            points, mass, unexplained, labels = jax.device_get(settled)
            found[k] = Solution(float(unexplained), labels[: len(X)])
    return found


@cx.compiled
def _seeds(init: KMeansPP, data: cx.Data, seed: cx.AnyArray) -> Float[Array, "slots d"]:
    return init.seed(data, jax.random.key(seed)).points


@cx.compiled
def _settled(
    lloyd: Lloyd, data: cx.Data, points: cx.AnyArray, active: cx.AnyArray
) -> tuple[Array, ...]:
    fit = lloyd(data, cx.Fit.at(cx.Centers.at(points, active)), jax.random.key(0))
    total = data.variance * data.columns * data.mass
    return fit.centers.points, fit.stats.mass, fit.cost / total, fit.labels  # type: ignore[return-value]


def _merged(
    points: Float[np.ndarray, "slots d"], mass: Float[np.ndarray, " slots"], k: int
) -> tuple[Float[np.ndarray, "slots d"], Bool[np.ndarray, " slots"]]:
    """Merge the two clusters that add least to the SSE, as Ward does, until k are left."""
    points, mass, active = points.copy(), mass.astype(float), mass > 0

    def costs_of(slots: np.ndarray) -> Float[np.ndarray, "m slots"]:
        own = mass[slots, None]
        costs = cdist(points[slots], points, "sqeuclidean") * own * mass / (own + mass).clip(1)
        return np.where(active[slots, None] & active & (slots[:, None] != every), costs, np.inf)

    costs = costs_of(every := np.arange(len(points)))
    while active.sum() > k:
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        points[a] += (points[b] - points[a]) * (mass[b] / (mass[a] + mass[b]))
        mass[a], active[b] = mass[a] + mass[b], False
        costs[[a, b]] = changed = costs_of(np.array([a, b]))
        costs[:, [a, b]] = changed.T
    return points, active
