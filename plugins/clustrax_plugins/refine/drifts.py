"""Which rows the centers' moves cannot have relabelled.

A row's margins are written once, when it is examined, with a stamp of that pass. They hold until
the centers have gone as far since then (Hamerly, "Making k-means even faster").
"""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Float32, Int

import clustrax as cx

_KEPT = 64  # Passes. A row that has gone unexamined for so many is due.
_UP = 1 + 2 * float(jnp.finfo(jnp.float32).eps)  # So that rounding never shortens a path.


class Drifts(NamedTuple):
    """How far each center has gone since each of the latest passes, at most."""

    since: Float32[Array, "passes k"]  # A ring.
    now: Int[Array, ""]  # The present pass's place in it.

    @classmethod
    def start(cls, k: int) -> "Drifts":
        return cls(jnp.zeros((_KEPT, k), jnp.float32), jnp.int32(0))

    def after(self, shift: Float[Array, "k d"]) -> "Drifts":
        """Those of the next pass, before which the centers move by `shift`."""
        slack = 1 + cx.kernels.rounding(shift.astype(jnp.float32))
        moves = (jnp.linalg.norm(shift, axis=1) * slack).astype(jnp.float32)
        places, following = jnp.arange(_KEPT, dtype=jnp.int32)[:, None], (self.now + 1) % _KEPT
        since = (jnp.where(places == self.now, 0, self.since) + moves) * _UP
        return Drifts(jnp.where(places == following, jnp.inf, since), following)

    def stamp(self, found: cx.kernels.Ranking) -> cx.kernels.Ranking:
        """With each slot replaced by its entry's number in `since`."""
        first = self.now * self.since.shape[1]
        rivals = tuple(first + rival for rival in found.rivals)
        return found._replace(labels=first + found.labels, rivals=rivals)

    def slots(self, stamps: Int[Array, " rows"]) -> Int[Array, " rows"]:
        """Undoes `stamp`. -1 stays."""
        return jnp.where(stamps < 0, -1, lax.rem(stamps, jnp.int32(self.since.shape[1])))

    def spare(self, stamped: cx.kernels.Ranking) -> Bool[Array, " rows"]:
        """Whether each row has some of every margin left."""
        take, alone = cx.kernels.take, self.since.ravel()
        with_any = (self.since + self.since.max(1, keepdims=True)).ravel()
        losses = [take(alone, stamped.labels) + take(alone, rival) for rival in stamped.rivals]
        losses.append(take(with_any, stamped.labels))
        left = (margin > loss for margin, loss in zip(stamped.margins, losses, strict=True))
        return functools.reduce(operator.and_, left)
