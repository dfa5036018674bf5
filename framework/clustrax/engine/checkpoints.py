"""Lets a long fit go on from where it was killed.

A fit is repeatable, so it simply runs again, and each loop skips to the last pass it had saved.
"""

import contextlib
import contextvars
import hashlib
import itertools
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt32

import clustrax.kernels as kernels
from clustrax.compiling import compiled
from clustrax.data import Data
from clustrax.files import replacing
from clustrax.tile import Tile

_WORK_PER_SAVE = 10  # A loop works this many times as long as its last save took.
_PATTERN = "clustrax-loop-*"

journal: contextvars.ContextVar["Journal | None"] = contextvars.ContextVar("journal", default=None)


@contextlib.contextmanager
def checkpoint(folder: str | os.PathLike) -> Iterator[None]:
    """Fits in this block save their progress in `folder`, and go on from what they find there.

    The saved progress is removed when the block ends without an error.

    Example:
        >>> with checkpoint("progress"):
        ...     model = KMeans(100, random_state=0).fit(X)
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    token = journal.set(Journal(Path(folder)))
    try:
        yield
    finally:
        journal.reset(token)
    for file in Path(folder).glob(_PATTERN):
        file.unlink()
    for draft in Path(folder).glob(f".{_PATTERN}"):  # Left by a process that was killed.
        shutil.rmtree(draft)


class Journal:
    """Gives each loop of a block a file of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.numbers = folder, itertools.count()
        self.known: tuple[Any, Any] = None, None  # The last table's weights, and its checksum.

    def page(self, loop: eqx.Module, data: Data, args: tuple) -> "Page":
        if self.known[0] is not data.weights:
            self.known = data.weights, _checksum(data)
        layout = data.layout
        about = eqx.tree_pformat((loop, args)), layout.rows, layout.lanes, layout.stripe
        name = digest((repr((*about, layout.hardware)), loop, args, self.known[1]))
        return Page(self.folder / _PATTERN.replace("*", f"{next(self.numbers)}.npz"), name)


class Page:
    """One loop's progress."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name, self.due = path, name, 0.0

    def read(self, start: PyTree) -> tuple[int, PyTree]:
        """The passes done, and what takes the place of `start` after them."""
        if not self.path.exists():
            return 0, start
        leaves, structure = jax.tree.flatten(start)
        with np.load(self.path) as saved:
            if saved["name"] != self.name:
                raise ValueError(
                    f"{self.path.parent} holds the progress of another fit. The data, the settings,"
                    " the seed and the count of cores must be the same: set `random_state`, or"
                    " delete the folder to start again."
                )
            leaves = [_like(leaf, saved[f"arr_{i}"]) for i, leaf in enumerate(leaves)]
            return int(saved["done"]), jax.tree.unflatten(structure, leaves)

    def write(self, done: int, progress: PyTree, *, is_last: bool) -> None:
        if not is_last and time.monotonic() < self.due:
            return
        arrays = map(plain, jax.tree.leaves(jax.block_until_ready(progress)))
        start = time.monotonic()
        with replacing(self.path) as draft:
            np.savez(draft, *arrays, name=self.name, done=done)
        self.due = (now := time.monotonic()) + _WORK_PER_SAVE * (now - start)


def digest(tree: PyTree) -> str:
    """A hash of the arrays, numbers and text in a tree."""
    total = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if eqx.is_array_like(leaf) or isinstance(leaf, str):
            total.update(np.ascontiguousarray(plain(leaf)).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def plain(leaf: Any) -> np.ndarray:
    """An array or a key, in NumPy."""
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _like(leaf: Array, values: Any) -> Array:
    if _is_key(leaf):
        return jax.random.wrap_key_data(values, impl=jax.random.key_impl(leaf))
    return jax.device_put(values, leaf.sharding if leaf.committed else None, may_alias=False)


@compiled
def _checksum(data: Data) -> UInt32[Array, ""]:
    def of(tile: Tile) -> UInt32[Array, ""]:
        rows = kernels.hashes(jnp.column_stack([tile.x, tile.weights]))
        return kernels.hashes(tile.numbers[:, None], rows[:, None]).sum(dtype=jnp.uint32)

    return data.sweep(of)
