import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

import clustrax as cx
from clustrax_plugins.init.sampling import draw, in_own_order, uniforms


class RandomRows(cx.Init):
    """Distinct rows, each drawn in proportion to its weight."""

    n_clusters: int

    def __init__(self, n_clusters: int) -> None:
        self.n_clusters = cx.settings.count("n_clusters", n_clusters)

    def seed(self, data: cx.Data, key: PRNGKeyArray) -> cx.Centers:
        data = in_own_order(data)
        prints = data.map(lambda tile: _fingerprint(tile.x))

        def pick(masses: Float[Array, " n"], fraction: Array) -> tuple[Array, Array]:
            masses = jnp.where(masses.max() > 0, masses, data.weights)  # Too few distinct rows.
            row = draw(masses, fraction)
            return jnp.where(prints == prints[row], 0, masses), row

        _, rows = lax.scan(pick, data.weights, uniforms(key, (self.n_clusters,)))
        return cx.Centers.at(data.take(rows))


def _fingerprint(x: Float[Array, "rows d"]) -> UInt32[Array, " rows"]:
    """A hash of each row's values."""
    words = jnp.where(x == 0, 0, x).view(jnp.uint32)
    odd = np.random.default_rng(0).integers(2**32, size=(2, words.shape[1]), dtype=np.uint32) | 1
    for multiplier in odd:
        words = (words ^ (words >> 15)) * multiplier
    return words.sum(1, dtype=jnp.uint32)
