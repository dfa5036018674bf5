"""How a table is stored, and windows onto it that read nothing until asked."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from clustrax.kernels.hardware import NARROW
from clustrax.kernels.selection import put, take

_SHORT = 48  # Columns. From here on, the loop over a row is vectorized.

# A narrow table is kept as separate columns, so that loops over its rows vectorize.
Stored = Float[Array, "n d"] | tuple[Float[Array, " n"], ...]


def store(x: Float[Array, "n d"]) -> Stored:
    return tuple(x.T) if x.shape[1] <= NARROW else x


def as_matrix(stored: Stored) -> Float[Array, "n d"]:
    return jnp.stack(stored).T if isinstance(stored, tuple) else stored


def dot(a: Stored, b: Stored) -> Float[Array, " n"]:
    """Each row of `a` times the same row of `b`."""
    products = jax.tree.map(lambda a, b: (a * b).reshape(len(a), -1).sum(1), a, b)
    return jax.tree.reduce(jnp.add, products)


class Window(NamedTuple):
    """`size` entries of each of some arrays, from `start` on."""

    arrays: PyTree
    start: Int[Array, ""]
    size: int

    def read(self, picks: Int[Array, " m"] | None = None) -> PyTree:
        """The entries, or the `picks` among them."""
        if picks is not None:
            places = self.start + picks
            return jax.tree.map(lambda array: take(array, places), self.arrays)
        return jax.tree.map(
            lambda array: lax.dynamic_slice_in_dim(
                array, self.start, self.size, allow_negative_indices=False
            ),
            self.arrays,
        )

    def write(self, new: PyTree, picks: Int[Array, " m"] | None = None) -> "Window":
        """With new entries, or new `picks` among them. Picks past its end are dropped."""

        def write(array: Array, values: Array) -> Array:
            if picks is None:
                return lax.dynamic_update_slice_in_dim(
                    array, values, self.start, 0, allow_negative_indices=False
                )
            return put(array, jnp.where(picks < self.size, self.start + picks, len(array)), values)

        return self._replace(arrays=jax.tree.map(write, self.arrays, new))

    def swap(self, new: PyTree, picks: Int[Array, " m"] | None = None) -> tuple[PyTree, "Window"]:
        """`read`, then `write`."""
        # Unless the writing waits for the reading, XLA copies the arrays whole.
        old, new = lax.optimization_barrier((self.read(picks), new))
        return old, self.write(new, picks)


class Rows(NamedTuple):
    """`size` rows of a table from `start` on, or the `picks` among them."""

    stored: Stored
    all_norms: Float[Array, " n"]  # Squared distances from the origin of the expanded square.
    start: Int[Array, ""]
    size: int
    picks: Int[Array, " rows"] | None = None

    @property
    def x(self) -> Float[Array, "rows d"]:
        return as_matrix(self.read(self.stored))

    @property
    def norms(self) -> Float[Array, " rows"]:
        return self.read(self.all_norms)

    def read(self, per_row: PyTree) -> PyTree:
        """These rows' entries of arrays that have one for each row of the table."""
        return Window(per_row, self.start, self.size).read(self.picks)

    def pick(self, rows: Int[Array, " m"]) -> "Rows":
        return self._replace(picks=rows if self.picks is None else take(self.picks, rows))

    def fetch(self, rows: Int[Array, " m"]) -> "Rows":
        """`pick`, for rows that are not in a CPU's cache.

        XLA reads a short row value by value, and so waits for one row at a time. A first loop
        that touches each cache line has many on their way at once.
        """
        if isinstance(self.stored, tuple) or (d := self.stored.shape[1]) > _SHORT:
            return self.pick(rows)
        line, at = 64 // self.stored.dtype.itemsize, self.start + rows
        touched = sum(
            self.stored.at[at, column].get(mode="clip", wrap_negative_indices=False)
            for column in sorted({*range(0, d, line), d - 1})
        )
        # The same rows, though XLA cannot know that.
        return self.pick(lax.optimization_barrier(jnp.maximum(rows, -jnp.int32(touched > 0))))
