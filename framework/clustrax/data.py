"""The table as pieces see it: a sweep adds up tiles."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

import clustrax.kernels as kernels
from clustrax.layout import Layout
from clustrax.space import Space
from clustrax.state import Centers


class Data(eqx.Module):
    """Rows in working coordinates, padded with rows of weight 0.

    Pieces read it through `sweep`, `map` and `scan`, a tile at a time, and through `take`.
    """

    rows: Float[Array, "n d"]
    weights: Float[Array, " n"]
    origin: Float[Array, " d"]  # A point amid the rows; in a fit, their weighted mean.
    norms: Float[Array, " n"]  # Squared distances from the origin.
    variance: Float[Array, ""]  # The weighted mean of `norms`, per column.
    space: Space
    layout: Layout = eqx.field(static=True)
    targets: kernels.Targets | None = None  # Set by `against`.
    lane: Int[Array, ""] | None = None  # If set, sweeps cover this lane alone.

    @classmethod
    def of(
        cls,
        rows: Float[Array, "n d"],
        weights: Float[Array, " n"],
        space: Space,
        layout: Layout,
        origin: Float[Array, " d"] | None = None,
    ) -> "Data":
        """Wrap rows that are already padded and in working coordinates."""
        blank = jnp.zeros_like(weights)
        data = cls(rows, weights, rows[0], blank, blank[0], space, layout)
        mean = data.mean(lambda tile: tile.x) if origin is None else origin
        mean = lax.stop_gradient(mean)
        norms = data.map(lambda tile: ((tile.x - mean) ** 2).sum(1))
        data = dataclasses.replace(data, origin=mean, norms=norms)
        variance = data.mean(lambda tile: tile.rows().norms) / rows.shape[1]
        return dataclasses.replace(data, variance=variance)

    def against(self, centers: Centers) -> "Data":
        """The same rows, in tiles that know their `distances` and `nearest` center."""
        return dataclasses.replace(self, targets=kernels.Targets.of(*centers, self.origin))

    def take(self, indices: Int[Array, "*m"]) -> Float[Array, "*m d"]:
        """The rows with these numbers."""
        return kernels.take(self.rows, indices)

    def reordered(self, order: Int[Array, " n"]) -> "Data":
        """A copy with the rows in this order."""
        rows, weights, norms = (
            kernels.take(a, order) for a in (self.rows, self.weights, self.norms)
        )
        return dataclasses.replace(self, rows=rows, weights=weights, norms=norms)

    def sweep(
        self,
        fn: Callable[..., PyTree],
        *per_row: PyTree,
        combine: kernels.Combine = "sum",
    ) -> PyTree:
        """Combine `fn(tile, *that tile's part of per_row)` over all tiles.

        Sums carry their rounding error along, so they stay accurate for any number of rows.
        """
        return self.scan(lambda tile, own: (fn(tile, *own), own), per_row, combine=combine)[0]

    def mean(self, fn: Callable[["Tile"], Float[Array, "rows *m"]]) -> Float[Array, "*m"]:
        """The weighted mean of a number or a vector for each row."""
        total, mass = self.sweep(
            lambda tile: (kernels.matmul(tile.weights, fn(tile)), tile.weights.sum())
        )
        return total / mass

    def map(self, fn: Callable[..., PyTree], *per_row: PyTree) -> PyTree:
        """Join `fn(tile, *that tile's part of per_row)`, which has a result for each row."""
        size, tiles = self._tiling(None)
        results = lax.map(
            lambda i: fn(self._tile(i, size), *_part(per_row, i, tiles)),
            jnp.arange(tiles, dtype=jnp.int32),
        )
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), results)

    def scan(
        self,
        fn: Callable[["Tile", Any], tuple[PyTree, Any]],
        memo: PyTree,
        *,
        combine: kernels.Combine = "sum",
        tile_rows: int | None = None,
    ) -> tuple[PyTree, PyTree]:
        """`sweep` and `map` at once: `fn(tile, memo)` gives a partial result and a new memo.

        Each tile gets an equal share of the memo's leading axis, which is updated in place.
        """
        size, tiles = self._tiling(tile_rows)
        if tiles == 1:
            return fn(self._tile(jnp.int32(0), size), memo)

        @jax.jit
        def visit(i: Array, memo: PyTree) -> tuple[PyTree, PyTree]:
            old = _part(memo, i, tiles)
            partial, new = fn(self._tile(i, size), old)
            return partial, jax.tree.map(lambda *arrays: _put(*arrays, i), memo, old, new)

        def body(carry: tuple, i: Array) -> tuple[tuple, None]:
            totals, memo = carry
            partial, memo = visit(i, memo)
            pairs = zip(totals, jax.tree.leaves(partial), strict=True)
            return ([total.add(part, combine) for total, part in pairs], memo), None

        shapes, structure = jax.tree.flatten(visit.eval_shape(jnp.int32(0), memo)[0])
        start = [kernels.Total.start(shape, combine) for shape in shapes]
        (totals, memo), _ = lax.scan(body, (start, memo), jnp.arange(tiles, dtype=jnp.int32))
        return structure.unflatten([total.value for total in totals]), memo

    @property
    def tile_rows(self) -> int:
        """The rows in a tile, by the rule for this device."""
        k = 0 if self.targets is None else len(self.targets.points)
        return self.layout.tile(self.layout.hardware.tile_rows(self.rows.shape[1], k))

    def _tiling(self, tile_rows: int | None) -> tuple[int, int]:
        size = self.tile_rows if tile_rows is None else self.layout.tile(tile_rows)
        return size, self.layout.rows // (1 if self.lane is None else self.layout.lanes) // size

    def _tile(self, i: Int[Array, ""], size: int) -> "Tile":
        start = i * size
        if self.lane is not None:
            stripe = self.layout.stripe
            turn = lax.div(start, jnp.int32(stripe))
            start += (turn * (self.layout.lanes - 1) + self.lane) * stripe
        return Tile(self, start, size)


class Tile(NamedTuple):
    """A few rows of a `Data`. Nothing is read or computed until it is asked for."""

    data: Data
    start: Int[Array, ""]
    size: int
    picks: Int[Array, " rows"] | None = None  # Set by `pick`.
    memo: PyTree = None  # What the Assign remembered of these rows in the pass before.

    @property
    def x(self) -> Float[Array, "rows d"]:
        return self._read(self.data.rows)

    @property
    def weights(self) -> Float[Array, " rows"]:
        weights = self._read(self.data.weights)
        return weights if self.picks is None else jnp.where(self.picks < self.size, weights, 0)

    @property
    def centers(self) -> Centers:
        targets = self._targets
        return Centers(targets.points, targets.barred == 0, targets.scale)

    @property
    def distances(self) -> Float[Array, "k rows"]:
        """Squared distances times each center's scale; infinite for an inactive center."""
        return kernels.squared_distances(self.rows(), self._targets, self.data.layout.hardware)

    @property
    def nearest(self) -> kernels.Nearest:
        """The `labels` of the smallest distances, and their `margins`."""
        return kernels.nearest(self.rows(), self._targets, self.data.layout.hardware)

    def rows(self) -> kernels.Rows:
        return kernels.Rows(self.x, self._read(self.data.norms))

    def pick(self, rows: Int[Array, " m"]) -> "Tile":
        """These rows of the tile. Numbers past its end give rows of weight 0."""
        return self._replace(picks=rows)

    def sum_by_label(
        self, values: Float[Array, "rows m"], labels: Int[Array, " rows"], k: int
    ) -> Float[Array, "k m"]:
        """For each label, the weighted sum of its rows' values."""
        weighted = values * self.weights[:, None]
        return kernels.sum_by_label(weighted, labels, k, self.data.layout.hardware)

    @property
    def _targets(self) -> kernels.Targets:
        if self.data.targets is None:
            raise ValueError("This tile has no centers: sweep over `data.against(centers)`.")
        return self.data.targets

    def _read(self, array: Array) -> Array:
        if self.picks is not None:
            return kernels.take(array, self.start + self.picks)
        return lax.dynamic_slice_in_dim(array, self.start, self.size, allow_negative_indices=False)


def _part(per_row: PyTree, i: Int[Array, ""], tiles: int) -> PyTree:
    def share(array: Array) -> Array:
        size = len(array) // tiles
        return lax.dynamic_slice_in_dim(array, i * size, size, allow_negative_indices=False)

    return jax.tree.map(share, per_row)


def _put(array: Array, old: Array, new: Array, i: Int[Array, ""]) -> Array:
    if new is old:
        return array
    return lax.dynamic_update_slice_in_dim(
        array, new, i * len(new), 0, allow_negative_indices=False
    )
