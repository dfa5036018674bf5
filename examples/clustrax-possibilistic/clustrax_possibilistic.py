"""Possibilistic c-means: a row may be typical of one cluster, of several, or of none.

After Krishnapuram and Keller, "A Possibilistic Approach to Clustering".
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import clustrax as cx
from clustrax_plugins import CenterShift, KMeansPP, Lloyd, MaxIter, Mean


class Typicality(cx.Assign):
    """Memberships that need not add up to 1, so that far rows hardly pull on any center.

    A row is half typical at `reach` times the gap from a center to the next. Tying the radius to
    that gap keeps two centers from settling on one group.
    """

    m: jax.Array
    reach: jax.Array

    def __init__(self, m: float = 2.0, reach: float = 0.3) -> None:
        self.m = cx.settings.number("m", m, above=1)
        self.reach = cx.settings.number("reach", reach, above=0)

    def member(self, tile: cx.Tile) -> jax.Array:
        _, gaps = tile.centers.neighbors
        limits = jnp.finfo(gaps.dtype)
        radii = self.reach**2 * gaps.clip(limits.tiny**0.5, limits.max**0.5)
        return jax.nn.sigmoid(jnp.log(radii[:, None] / tile.distances) / (self.m - 1))

    def weigh(self, tile: cx.Tile, member: jax.Array) -> jax.Array:
        return member**self.m


class PossibilisticCMeans(cx.SoftEstimator):
    """Soft clusters whose centers ignore outliers. It starts from k-means."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        m: float = 2.0,
        reach: float = 0.3,
        n_init: int = 1,
        random_state: Any = None,
    ) -> None:
        self.n_clusters, self.m, self.reach = n_clusters, m, reach
        self.n_init, self.random_state = n_init, random_state

    def restarts(self) -> int:
        return 1  # The lowest cost would be that of centers with no typical rows.

    def compose(self, X: cx.Table, weights: np.ndarray, random: np.random.RandomState) -> cx.Step:
        return cx.Algorithm(
            init=cx.Restarts(cx.Chain(KMeansPP(self.n_clusters), Lloyd()), self.n_init),
            assign=Typicality(self.m, self.reach),
            update=Mean(),
            stop=CenterShift(1e-8) | MaxIter(200),
        )


@cx.hookimpl
def clustrax_pieces() -> list[Callable]:
    return [Typicality, PossibilisticCMeans]
