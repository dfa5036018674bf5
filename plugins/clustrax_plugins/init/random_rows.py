from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

import clustrax as cx
from clustrax_plugins.init.sampling import draw, in_own_order, is_small, uniforms


class RandomRows(cx.Init):
    """Distinct rows, each drawn in proportion to its weight."""

    n_clusters: int
    by_value: ClassVar[bool] = True

    def __init__(self, n_clusters: int) -> None:
        self.n_clusters = cx.settings.count("n_clusters", n_clusters)

    def seed(self, data: cx.Data, key: PRNGKeyArray) -> cx.Centers:
        if data.layout.is_parted and not is_small(data):
            data = data.sample(max(16 * self.n_clusters, 2**14), jax.random.fold_in(key, 1))
        data = in_own_order(data)
        prints = data.map(lambda tile: cx.kernels.hashes(jnp.where(tile.x == 0, 0, tile.x)))

        def pick(masses: Float[Array, " n"], fraction: Array) -> tuple[Array, Array]:
            masses = jnp.where(masses.max() > 0, masses, data.weights)  # Too few distinct rows.
            row = draw(masses, fraction)
            return jnp.where(prints == prints[row], 0, masses), row

        _, rows = lax.scan(pick, data.weights, uniforms(key, (self.n_clusters,)))
        return cx.Centers.at(data.take(rows))
