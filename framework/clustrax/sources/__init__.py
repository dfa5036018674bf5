"""Tables that are not in one device's memory."""

from typing import Any

import jax

from clustrax.inputs import Parted, Table, as_table, is_chunked
from clustrax.sources.chunks import Chunks, is_large_map
from clustrax.sources.shards import Sharded, own_rows

__all__ = ["Chunks", "Sharded", "as_rows", "is_large_map", "local_rows", "own_rows"]


def local_rows(X: Any) -> Table | Chunks:
    """This process's rows of X, in chunks if they are not to be copied."""
    rows: Any = as_rows(X)
    return rows.own if isinstance(rows, Sharded) else Chunks(rows) if is_large_map(rows) else rows


def as_rows(X: Any) -> Table | Parted:
    """`as_table`, but sources of chunks and arrays on several devices stay in parts."""
    if isinstance(X, Parted):
        return X
    if is_chunked(X):
        return Chunks(X)
    is_placed = isinstance(X, jax.Array) and not isinstance(X, jax.core.Tracer) and X.ndim == 2
    if is_placed and X.sharding.shard_shape(X.shape)[0] < len(X):
        return Sharded(own_rows(X), X.sharding.device_set)
    return as_table(X)
