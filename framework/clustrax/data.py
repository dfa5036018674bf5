"""The table as pieces see it: a sweep adds up tiles."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

import clustrax.kernels as kernels
import clustrax.tiling as tiling
from clustrax.inputs import AnyArray
from clustrax.layout import Layout, padded
from clustrax.sources.feed import Feed
from clustrax.space import Space
from clustrax.state import Centers
from clustrax.tile import Tile

_SAMPLE = 128


class Data(eqx.Module):
    """Rows in working coordinates, padded with rows of weight 0.

    Pieces read it through `sweep`, `map` and `scan`, a tile at a time, and through `take`. These
    work alike if the rows are in memory, on several devices, or read from a stream.
    """

    stored: kernels.Stored  # Empty for a stream, as are the norms.
    weights: Float[Array, " n"]
    count: Int[Array, ""]  # Rows from here on are padding.
    origin: Float[Array, " d"]  # A point amid the rows, about which products are taken.
    norms: Float[Array, " n"]  # Squared distances from the origin.
    mass: Float[Array, ""]  # The total weight.
    variance: Float[Array, ""]  # The mean over columns of the weighted variance.
    space: Space
    layout: Layout = eqx.field(static=True)
    targets: kernels.Targets | None = None  # Set by `against`.
    lane: Int[Array, ""] | None = None  # If set, sweeps cover this lane, up to its padding.
    indexes: dict[str, PyTree] | None = None  # What each `Index` has built, by its name.
    feed: Feed | None = None  # The rows of a stream.
    first: Int[Array, ""] | None = None  # In a part of a table, the number of its first row.

    @classmethod
    def of(
        cls,
        stored: kernels.Stored | Feed,
        weights: Float[Array, " n"],
        count: Int[Array, ""],
        space: Space,
        layout: Layout,
        origin: Float[Array, " d"] | None = None,
    ) -> "Data":
        """Wrap rows that are already padded and in working coordinates."""
        feed, stored = (stored, ()) if isinstance(stored, Feed) else (None, stored)
        zeros = jnp.zeros(len(space.frame.shift), weights.dtype)
        norms = weights[:0] if layout.is_streamed else weights
        data = cls(
            stored, weights, count, zeros, norms, zeros[0], zeros[0], space, layout, feed=feed
        )
        origin = lax.stop_gradient(data._amid_the_rows() if origin is None else origin)
        data = dataclasses.replace(data, origin=origin)

        def visit(tile: Tile, old: Array | None) -> tuple[PyTree, Array | None]:
            norms = kernels.norms_about(tile.rows, origin)
            offset = ((tile.x - origin) * tile.weights[:, None]).sum(0)  # Faster than a product.
            sums = tile.weights.sum(), offset, kernels.weighted_sum(norms, tile.weights)
            return sums, None if old is None else norms

        (mass, offset, norm), found = data.scan(visit, None if layout.is_streamed else norms)
        spread = norm / mass - ((offset / mass) ** 2).sum()
        variance, norms = jnp.maximum(spread, 0) / len(origin), norms if found is None else found
        return dataclasses.replace(data, norms=norms, mass=mass, variance=variance)

    def _with_norms(self) -> "Data":
        norms = self.map(lambda tile: kernels.norms_about(tile.rows, self.origin))
        return dataclasses.replace(self, norms=norms)

    def _amid_the_rows(self) -> Float[Array, " d"]:
        """A sample's mean, less its outliers. Far from it, distances need the slow second look."""
        rows = jnp.arange(_SAMPLE, dtype=jnp.int32) * (self.layout.rows // _SAMPLE)
        x, counted = self.take(rows), kernels.take(self.weights, rows) > 0

        def mean(values: Array, among: Array) -> Array:
            return kernels.weighted_sum(values, among.astype(x.dtype)) / among.sum(
                dtype=x.dtype
            ).clip(1)

        squares = ((x - mean(x, counted)) ** 2).sum(1)
        return mean(x, counted & (squares <= 2 * mean(squares, counted)))

    @property
    def columns(self) -> int:
        return len(self.origin)

    @property
    def dtype(self) -> jnp.dtype:
        return self.weights.dtype

    def against(self, centers: Centers) -> "Data":
        """The same rows, in tiles that know their `distances` and `nearest` center."""
        return dataclasses.replace(self, targets=kernels.Targets.of(*centers, self.origin))

    def admit(self, centers: Centers) -> Centers:
        """A piece's centers in the data's dtype, and where the transforms allow them."""
        points = self.space.project(centers.points).astype(self.dtype)
        return Centers(points, centers.active, centers.scale.astype(self.dtype))

    def take(self, indices: Int[Array, "*m"]) -> Float[Array, "*m d"]:
        """The rows with these numbers."""
        numbers = jnp.ravel(indices)

        def own(part: Data, _: None) -> tuple[Array, None]:
            local = numbers.clip(0, self.layout.rows - 1) - part.first  # type: ignore[operator]
            is_own = (local >= 0) & (local < part.layout.rows)
            return jnp.where(is_own[:, None], part.take(local), 0), None

        if self.feed is not None:
            x = self.feed.enter(self.feed.take(numbers), kernels.take(self.weights, numbers))
        elif self.layout.mesh is not None:
            x, _ = self.across(own, None)
        else:
            x = self.rows(jnp.int32(0), self.layout.rows).pick(numbers).x
        return x.reshape(*jnp.shape(indices), self.columns)

    def rows(self, start: Int[Array, ""], size: int) -> Tile:
        """A tile of one row, or of a multiple of 8."""
        self._check_in_memory()
        return Tile(self, kernels.Rows(self.stored, self.norms, start, size))

    def to_numpy(self) -> Float[np.ndarray, "n d"]:
        """All rows, padding included, for work on the host."""
        self._check_in_memory()
        stored = jax.device_get(self.stored)
        return np.stack(stored, 1) if isinstance(stored, tuple) else stored

    def _check_in_memory(self) -> None:
        if self.layout.is_parted:
            raise TypeError(
                "A piece that sets no `in_memory` must read the rows through `sweep`, `map`,"
                " `scan`, `take` or `sample`."
            )

    def put(self, arrays: PyTree) -> PyTree:
        """The host's arrays, on the device that holds the rows."""
        device = self.norms.sharding if self.norms.committed else None
        return jax.device_put(arrays, device, may_alias=True)

    def frozen(self) -> "Data":
        """The same rows, through which no gradient passes."""
        return lax.stop_gradient(self) if self.layout.hardware.differentiable else self

    def reweighted(self, weights: Shaped[AnyArray, " n"]) -> "Data":
        """The same rows with other weights, which may be a mask."""
        weights = weights.astype(self.dtype)
        return dataclasses.replace(self, weights=weights, mass=weights.sum(), indexes=None)

    def padding(self, rows: int) -> int:
        """What to add to this many rows, for `reordered` or `holding`."""
        return padded(rows) - rows

    def holding(self, x: Float[Array, "m d"], weights: Float[Array, " m"]) -> "Data":
        """Other rows, in memory, in the same coordinates and with the same `variance`."""
        return (
            dataclasses.replace(
                self,
                stored=kernels.store(x),
                count=jnp.int32(len(x)),
                norms=weights,
                layout=Layout.whole(len(x), self.layout.hardware),
                feed=None,
            )
            .reweighted(weights)
            ._with_norms()
        )

    def reordered(self, order: Int[Array, " m"]) -> "Data":
        """A copy of these rows, in this order, in memory."""
        layout = self.layout
        if len(order) != layout.rows:
            layout = Layout.whole(len(order), layout.hardware)
        if self.layout.is_parted:
            data = self.holding(self.take(order), kernels.take(self.weights, order))
            return dataclasses.replace(data, mass=self.mass)
        stored, weights, norms = jax.tree.map(
            lambda array: kernels.take(array, order), (self.stored, self.weights, self.norms)
        )
        return dataclasses.replace(
            self,
            stored=stored,
            weights=weights,
            count=jnp.int32(len(order)),
            norms=norms,
            layout=layout,
            indexes=None,
        )

    def gathered(self) -> "Data":
        """All rows, in one device's memory."""
        return self.reordered(tiling.count(self.layout.rows)) if self.layout.is_parted else self

    def sample(self, rows: int, key: PRNGKeyArray) -> "Data":
        """About this many rows drawn by weight, with the same total weight; all, if no more."""
        if (rows := padded(rows)) >= self.layout.rows:
            return self.gathered()
        # One draw from each of many equal parts of the weight.
        ends = jnp.cumsum(self.weights)
        parts = tiling.count(rows) + jax.random.uniform(key, (rows,), jnp.float32)
        drawn = jnp.searchsorted(ends, parts * (ends[-1] / rows)).astype(jnp.int32)
        data = self.reordered(drawn)
        counted = (data.weights > 0).astype(self.dtype)
        weights = counted * (self.mass / counted.sum())
        return dataclasses.replace(data, weights=weights)

    def sweep(
        self,
        fn: Callable[..., PyTree],
        *per_row: PyTree,
        combine: kernels.Combine = "sum",
    ) -> PyTree:
        """Combine `fn(tile, *that tile's part of per_row)` over all tiles.

        Sums carry their rounding error along, so they stay accurate for any number of rows.
        """
        return self.scan(
            lambda tile, _, *own: (fn(tile, *own), None), None, *per_row, combine=combine
        )[0]

    def mean(self, fn: Callable[[Tile], PyTree]) -> PyTree:
        """The weighted mean of `fn(tile)`: arrays with a number or a vector for each row."""

        def sums(tile: Tile) -> PyTree:
            return jax.tree.map(lambda a: kernels.weighted_sum(a, tile.weights), fn(tile))

        return jax.tree.map(lambda total: total / self.mass, self.sweep(sums))

    def sum_by_label(
        self, values: Float[Array, "n *m"] | float, labels: Int[Array, " n"], k: int
    ) -> Float[Array, "k *m"]:
        """For each label in `range(k)`, the weighted sum of its rows' values. -1 is no label."""
        values = jnp.full_like(self.weights, values) if jnp.ndim(values) == 0 else values

        # Each tile costs k as well as its rows.
        size = max(k, self.tile_rows)
        return self.scan(
            lambda t, _, *own: (t.sum_labelled(*own, k), None), None, values, labels, tile_rows=size
        )[0]

    def map(self, fn: Callable[..., PyTree], *per_row: PyTree) -> PyTree:
        """Join `fn(tile, *that tile's part of per_row)`, which has a result for each row."""
        parts = self.layout.parts
        if self.layout.mesh is not None:
            return self.across(lambda part, _, *own: (None, part.map(fn, *own)), None, *per_row)[1]
        if self.layout.is_streamed:
            return tiling.join(
                lambda i: self.block(i).map(fn, *tiling.share(per_row, i, parts)), parts
            )
        walk = self._walk(None)

        def visit(i: Array) -> PyTree:
            return fn(self.rows(walk.start(i), walk.size), *tiling.share(per_row, i, walk.tiles))

        return tiling.join(visit, walk.tiles)

    def scan(
        self,
        fn: Callable[..., tuple[PyTree, PyTree]],
        memo: PyTree,
        *per_row: PyTree,
        combine: kernels.Combine = "sum",
        tile_rows: int | None = None,
    ) -> tuple[PyTree, PyTree]:
        """`sweep` and `map` at once: `fn(tile, memo, *per_row)` gives a partial and a new memo.

        Each tile gets an equal share of the memo's leading axis, which is updated in place.
        """

        def over_tiles(part: Data, memo: PyTree, *per_row: PyTree) -> tuple[PyTree, PyTree]:
            walk = part._walk(tile_rows)

            def visit(i: Array, own: PyTree) -> tuple[PyTree, PyTree]:
                tile = part.rows(walk.start(i), walk.size)
                return fn(tile, own, *tiling.share(per_row, i, walk.tiles))

            return tiling.fold(visit, memo, walk.tiles, combine, walk.end(part.count))

        return self.across(over_tiles, memo, *per_row, combine=combine)

    def revise(
        self, fn: Callable[[Tile, kernels.Window], tuple[PyTree, kernels.Window]], memo: PyTree
    ) -> tuple[PyTree, PyTree]:
        """`scan` for a memo of which little changes: long tiles get a window onto it, no copy."""

        def over_stripes(part: Data, memo: PyTree) -> tuple[PyTree, PyTree]:
            walk = part._walk(part.layout.stripe)

            def visit(i: Array, memo: PyTree) -> tuple[PyTree, PyTree]:
                window = kernels.Window(memo, i * walk.size, walk.size)
                partial, window = fn(part.rows(walk.start(i), walk.size), window)
                return partial, window.arrays

            return tiling.accumulate(visit, memo, walk.tiles, "sum", walk.end(part.count))

        return self.across(over_stripes, memo)

    def across(
        self,
        fn: Callable[..., tuple[PyTree, PyTree]],
        memo: PyTree,
        *per_row: PyTree,
        combine: kernels.Combine = "sum",
    ) -> tuple[PyTree, PyTree]:
        """`scan`, not by tiles but by the parts that are in one device's memory, each a `Data`."""
        if (mesh := self.layout.mesh) is not None:
            return tiling.on_shards(
                lambda i, rows, *own: fn(self._part(i, *rows), *own),
                mesh,
                combine,
                (self.stored, self.weights, self.norms),
                memo,
                *per_row,
            )
        if not self.layout.is_streamed:
            return fn(self, memo, *per_row)
        parts = self.layout.parts
        return tiling.fold(
            lambda i, own: fn(self.block(i), own, *tiling.share(per_row, i, parts)),
            memo,
            parts,
            combine,
        )

    def block(self, i: Int[Array, ""], x: Float[Array, "rows columns"] | None = None) -> "Data":
        """A part of a stream. Its rows are read, unless they are given."""
        assert self.feed is not None
        weights = tiling.share(self.weights, i, self.layout.parts)
        stored = kernels.store(self.feed.enter(self.feed.block(i) if x is None else x, weights))
        return self._part(i, stored, weights, weights)._with_norms()

    def _part(
        self, i: Int[Array, ""], stored: kernels.Stored, weights: Array, norms: Array
    ) -> "Data":
        layout = self.layout.part
        rows: dict = {"stored": stored, "weights": weights, "norms": norms, "feed": None}
        count = (self.count - i * layout.rows).clip(0, layout.rows)
        return dataclasses.replace(self, **rows, count=count, layout=layout, first=i * layout.rows)

    @property
    def tile_rows(self) -> int:
        """The rows in a tile, by the rule for this device."""
        k = 0 if self.targets is None else len(self.targets.points)
        return self.layout.tile(self.layout.hardware.tile_rows(self.columns, k))

    def _walk(self, tile_rows: int | None) -> tiling.Walk:
        size = self.tile_rows if tile_rows is None else self.layout.tile(tile_rows)
        return tiling.Walk(self.layout, size, self.lane)
