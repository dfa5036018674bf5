"""From groups of places to a fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

import clustrax as cx
from clustrax_plugins.transform.distinct_rows import Places


def by_descent(
    data: cx.Data,
    places: Places,
    parents: Int[Array, " m"],
    is_peak: Bool[Array, " m"],
    density: Float[Array, " m"],
    at_most: int | None = None,
) -> cx.Fit:
    """A slot for each peak, densest first, then by row. Every other place takes its parent's."""
    if cx.is_traced(data, is_peak):
        slots = min(at_most or len(is_peak), len(is_peak))
    else:
        slots = cx.room_for(int(np.count_nonzero(np.asarray(is_peak))), at_least=256)
    return _by_descent(data, places, parents, is_peak, density, slots)


@cx.compiled
def _by_descent(
    data: cx.Data, places: Places, parents: Array, is_peak: Array, density: Array, slots: int
) -> cx.Fit:
    m = len(parents)
    peaks = jnp.nonzero(is_peak, size=slots, fill_value=m)[0].astype(jnp.int32)
    lowness = jnp.where(peaks < m, -cx.kernels.take(density, peaks), jnp.inf)
    peaks = peaks[jnp.lexsort((cx.kernels.take(places.rows, peaks), lowness))]
    roots = cx.kernels.roots(jnp.where(is_peak, jnp.arange(m, dtype=jnp.int32), parents))
    labels = cx.kernels.inverse(peaks, m)[roots][places.of_row]
    return places.fit(data, labels, peaks < m, places.data.take(peaks))


def largest(values: Float[Array, " m"], count: int) -> Bool[Array, " m"]:
    """Where the `count` largest values are, other than any of minus infinity."""
    chosen = jnp.zeros(len(values), bool)
    top = jax.lax.top_k(values.astype(jnp.float32), min(count, len(values)))[1]
    return chosen.at[top].set(True) & (values > -jnp.inf)


def by_means(data: cx.Data, places: Places, labels: Int[np.ndarray, " n"], count: int) -> cx.Fit:
    """A slot for each of `count` clusters that were found on the host."""
    active = np.arange(cx.room_for(int(count), at_least=256)) < count
    return _fit(places, data, *data.put((labels.astype(np.int32), active)))


_fit = cx.compiled(Places.fit)
