"""Each row's density, and its distance to a denser one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

import clustrax as cx
from clustrax_plugins.transform.distinct_rows import DistinctRows, Places
from clustrax_plugins.transform.neighbor_graph import NeighborGraph

_SAMPLE = 1024  # Rows whose distances set the cutoff.
_NEIGHBORS = 200  # The default cutoff holds about this many at most, so that time stays linear.
_TAIL = 4.5  # Cutoffs, beyond which a Gaussian term is under 2e-9 and may be left out.


class DecisionGraph(NamedTuple):
    """What density peaks chooses centers from. Lengths are in X's units, after any transforms."""

    density: Float[Array, " n"]
    delta: Float[Array, " n"]  # The distance to the parent; for the densest row, its largest.
    parent: Int[Array, " n"]  # The nearest denser row. A later copy of a row has the first.
    is_center: Bool[Array, " n"]
    cutoff: Float[Array, ""]

    @property
    def gamma(self) -> Float[Array, " n"]:
        return self.density * self.delta

    def by_row(self, data: cx.Data, places: Places) -> "DecisionGraph":
        """From an entry for each place, in working units."""
        density, delta, parent, is_center = (values[places.of_row] for values in self[:4])
        first, unit = places.rows[places.of_row], data.space.frame.unit.astype(data.dtype)
        is_first = first == jnp.arange(len(first))
        delta, parent = (
            jnp.where(is_first, delta, 0),
            jnp.where(is_first, places.rows[parent], first),
        )
        return DecisionGraph(
            density, delta * unit, parent, is_center & is_first, self.cutoff * unit
        )

    def by_place(self, data: cx.Data, places: Places) -> "DecisionGraph":
        """The way back."""
        density, delta, parent, is_center = (cx.kernels.take(a, places.rows) for a in self[:4])
        unit = data.space.frame.unit.astype(data.dtype)
        return DecisionGraph(
            density, delta / unit, places.of_row[parent], is_center, self.cutoff / unit
        )


class Density(cx.Piece):
    """How `TopPeaks` measures density.

    Args:
        kernel: "gaussian" adds exp(-(d / cutoff)²) over the other rows; "cutoff" counts those
            nearer than the cutoff; "neighbors" is the table's mean distance to k neighbors over
            the row's own.
        cutoff: A distance. It also sets the halo.
        fraction: Without a cutoff, take one that this share of pairs of distinct rows is within.
            By default 2%, or about 200 rows for each row if that is less.
    """

    kernel: str
    cutoff: Float[Array, ""] | None
    fraction: Float[Array, ""] | None

    def __init__(
        self, kernel: str = "gaussian", cutoff: float | None = None, fraction: float | None = None
    ) -> None:
        optional, number = cx.settings.optional, cx.settings.number
        self.kernel = cx.settings.choice(
            "The density kernel", kernel, ("gaussian", "cutoff", "neighbors")
        )
        self.cutoff = optional(number, "cutoff", cutoff, above=0)
        self.fraction = optional(number, "fraction", fraction, above=0, at_most=1)

    def __call__(self, data: cx.Data) -> DecisionGraph:
        """An entry for each place, in working units, and no centers yet."""
        places = DistinctRows.of(data)
        rows, cutoff = places.data, _cutoff(self, places.data)
        if self.kernel == "neighbors":
            density = _from_levels(rows, NeighborGraph.of(data).level)
        else:
            boxes, size = cx.neighbors.Boxes.of(rows), cx.neighbors.Boxes.block_rows(rows)
            density = cx.spread(_add_up, rows, boxes, self.kernel, cutoff, tile_rows=size)
        density, ranks = _ranked(places, density, self.kernel)
        return _decide(rows, density, *cx.neighbors.nearest_lower(rows, ranks), cutoff)


@cx.compiled
def _cutoff(density: Density, places: cx.Data) -> Float[Array, ""]:
    if density.cutoff is not None:
        return (density.cutoff / places.space.frame.unit).astype(places.dtype)
    size, n = min(_SAMPLE, places.layout.rows), places.count
    # Strata would keep close pairs out of the sample, since rows are in spatial order.
    drawn = jax.random.randint(jax.random.key(0), (size,), 0, n, jnp.int32)
    sample = places.reordered(jnp.where(n > size, drawn, jnp.arange(size, dtype=jnp.int32)))
    x, counted = cx.kernels.as_matrix(sample.stored), sample.weights > 0
    lengths = lax.map(lambda row: jnp.linalg.norm(x - row, axis=1), x, batch_size=16)
    lengths = jnp.where(counted & counted[:, None] & (lengths > 0), lengths, jnp.inf)
    fraction = jnp.minimum(0.02, _NEIGHBORS / n) if density.fraction is None else density.fraction
    pairs = (lengths < jnp.inf).sum() // 2
    wanted = 2 * jnp.minimum(jnp.floor(0.5 + fraction * pairs), pairs - 1) + 1

    # A quantile by bisection on the bits, many times faster than a sort.
    keys = cx.kernels.as_int(lengths.astype(jnp.float32))

    def try_bit(i: Array, key: Array) -> Array:
        higher = key | jnp.int32(1) << (30 - i)
        return jnp.where((keys < higher).sum(dtype=jnp.int32) < wanted, higher, key)

    key = lax.fori_loop(jnp.int32(0), jnp.int32(31), try_bit, jnp.int32(0))
    return jnp.where(pairs > 0, jnp.where(keys <= key, lengths, 0).max(), 1)


def _add_up(tile: cx.Tile, boxes: cx.neighbors.Boxes, kernel: str, cutoff: Array) -> Array:
    def meet(total: Array, other: cx.Tile, squares: Array) -> Array:
        if kernel == "gaussian":
            terms = jnp.exp(squares * (-1 / cutoff**2))
        else:
            terms = jnp.sqrt(squares) < cutoff
        terms = jnp.where(other.numbers[:, None] == tile.numbers, 0, terms).astype(total.dtype)
        return total + cx.kernels.matmul(other.weights, terms)

    reach = (cutoff * (_TAIL if kernel == "gaussian" else 1)) ** 2
    return boxes.visit(tile, meet, jnp.zeros_like(tile.weights), lambda _: reach)


@cx.compiled
def _from_levels(places: cx.Data, level: Float[Array, " m"]) -> Float[Array, " m"]:
    spacing = jnp.where(places.weights > 0, jnp.exp(-level), 0)
    return jnp.exp(level) * (places.weights * spacing).sum() / places.mass


@cx.compiled
def _ranked(places: Places, density: Array, kernel: str) -> tuple[Array, Int[Array, " m"]]:
    """The density with a row's own copies, and its rank: 0 for the densest, the first in a tie."""
    weights = places.data.weights
    if kernel != "neighbors":
        density += weights - weights.min(where=weights > 0, initial=1)
    order = jnp.lexsort((places.rows, jnp.where(weights > 0, -density, jnp.inf))).astype(jnp.int32)
    return density, cx.kernels.inverse(order, len(order))


@cx.compiled
def _decide(
    places: cx.Data, density: Array, parent: Array, delta: Array, cutoff: Array
) -> DecisionGraph:
    counted = places.weights > 0
    densest = places.take((counted & (delta == jnp.inf)).argmax())
    lengths = jnp.linalg.norm(cx.kernels.as_matrix(places.stored) - densest, axis=1)
    delta = jnp.where(
        parent == jnp.arange(len(parent)), lengths.max(where=counted, initial=0), delta
    )
    return DecisionGraph(density, delta, parent, jnp.zeros_like(counted), cutoff)
