"""Loops over equal shares of the rows: tiles, blocks of a stream, and the shards of a mesh."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int, PyTree

import clustrax.kernels as kernels
from clustrax.layout import AXIS, Layout

# From a share's number and its part of the memo, to a partial result and that part's new value.
Visit = Callable[[Int[Array, ""], PyTree], tuple[PyTree, PyTree]]


class Walk(NamedTuple):
    """The tiles of `size` rows that a sweep visits: all, or one lane's up to its padding."""

    layout: Layout
    size: int
    lane: Int[Array, ""] | None

    @property
    def tiles(self) -> int:
        return self.layout.rows // (1 if self.lane is None else self.layout.lanes) // self.size

    def start(self, i: Int[Array, ""]) -> Int[Array, ""]:
        """The first row of a tile."""
        if self.lane is None:
            return i * self.size
        turn = lax.div(i * self.size, jnp.int32(self.layout.stripe))
        return i * self.size + (turn * (self.layout.lanes - 1) + self.lane) * self.layout.stripe

    def end(self, rows: Int[Array, ""]) -> Int[Array, ""] | None:
        """How many of a lane's tiles have any of the table's first `rows`."""
        if self.lane is None:
            return None
        stripe = self.layout.stripe
        turns, rest = jnp.divmod(rows, stripe * self.layout.lanes)
        own = turns * stripe + (rest - self.lane * stripe).clip(0, stripe)
        return (own + self.size - 1) // self.size


def fold(
    visit: Visit, memo: PyTree, shares: int, combine: kernels.Combine, end: Array | None = None
) -> tuple[PyTree, PyTree]:
    """The partial results combined, and the memo, updated in place, up to the share `end`."""
    if shares == 1:
        return visit(jnp.int32(0), memo)

    def in_place(i: Array, carry: tuple) -> tuple[PyTree, tuple]:
        partial, own = visit(i, carry[1])
        memo = put(carry[0], own, i)
        # The next share is read after this one is written, or XLA would copy the whole memo.
        return partial, (memo, share(memo, i + 1, shares))

    first = share(memo, jnp.int32(0), shares)
    total, (memo, _) = accumulate(in_place, (memo, first), shares, combine, end)
    return total, memo


def accumulate(
    visit: Visit, carry: PyTree, shares: int, combine: kernels.Combine, end: Array | None = None
) -> tuple[PyTree, PyTree]:
    """`fold`, in which each share gets and returns all of `carry`."""
    if shares == 1:
        return visit(jnp.int32(0), carry)
    once = jax.jit(visit)

    def body(i: Array, state: tuple) -> tuple:
        partial, carry = once(jnp.int32(i), state[1])
        pairs = zip(state[0], jax.tree.leaves(partial), strict=True)
        return [total.add(p, combine) for total, p in pairs], carry

    shapes, structure = jax.tree.flatten(once.eval_shape(jnp.int32(0), carry)[0])
    start = [kernels.Total.start(shape, combine) for shape in shapes]
    totals, carry = lax.fori_loop(0, shares if end is None else end, body, (start, carry))
    return jax.tree.unflatten(structure, [total.value for total in totals]), carry


def join(fn: Callable[[Int[Array, ""]], PyTree], shares: int) -> PyTree:
    """Each share's results, end to end."""
    if shares == 1:
        return fn(jnp.int32(0))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), lax.map(fn, count(shares)))


def on_shards(
    fn: Callable[..., tuple[PyTree, PyTree]], mesh: Mesh, combine: kernels.Combine, *per_row: PyTree
) -> tuple[PyTree, PyTree]:
    """`fn(i, *shard i of per_row)` on each device: partial results combined, the rest joined."""
    # Arrays that `fn` closes over keep the outer mesh in their type, which JAX refuses in many
    # operations within `shard_map`. So it is traced out here, and they go in as arguments.
    first = jnp.int32(0)
    program, like = jax.make_jaxpr(jax.jit(fn), return_shape=True)(
        first, *share(per_row, first, mesh.size)
    )

    def local(closed: list, own: PyTree) -> tuple[PyTree, PyTree]:
        found = jax.core.eval_jaxpr(program.jaxpr, closed, lax.axis_index(AXIS), *own)
        partial, rest = jax.tree.unflatten(jax.tree.structure(like), found)
        return {"sum": lax.psum, "min": lax.pmin, "max": lax.pmax}[combine](partial, AXIS), rest

    specs = PartitionSpec(), PartitionSpec(AXIS)
    sharded = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    return sharded(list(program.consts), jax.tree.leaves(per_row))


def share(per_row: PyTree, i: Int[Array, ""], shares: int) -> PyTree:
    """One of equal parts of each array's leading axis."""

    def cut(array: Array) -> Array:
        size = len(array) // shares
        return kernels.Window(array, i * size, size).read()

    return jax.tree.map(cut, per_row)


def put(per_row: PyTree, own: PyTree, i: Int[Array, ""]) -> PyTree:
    """The arrays with another `share`."""

    def paste(whole: Array, part: Array) -> Array:
        return kernels.Window(whole, i * len(part), len(part)).write(part).arrays

    return jax.tree.map(paste, per_row, own)


def count(n: int) -> Int[Array, " n"]:
    return jnp.arange(n, dtype=jnp.int32)
