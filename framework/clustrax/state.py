"""What steps hand to one another."""

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

if TYPE_CHECKING:
    from clustrax.hooks import Assign

_HISTORY = 320


class Status(IntEnum):
    """How a run ended. False and True are `RUNNING` and `CONVERGED`."""

    RUNNING = 0
    CONVERGED = 1
    CUT_OFF = 2
    FAILED = 3
    REJECTED = 4

    @property
    def message(self) -> str:
        return (
            "The run has not ended.",
            "The run converged.",
            "The run reached its limit of iterations; raise the limit or loosen the tolerance.",
            "The run met NaN, infinity or a negative weight; check the data and the settings.",
            "No run passed the test that was set for it; this is the last one.",
        )[self]


class Centers(NamedTuple):
    """A fixed number of slots for centers, of which some may be unused."""

    points: Float[Array, "k d"]
    active: Bool[Array, " k"]
    scale: Float[Array, " k"]  # Multiplies squared distances to each center.

    @classmethod
    def at(cls, points: Float[Array, "k d"], active: Bool[Array, " k"] | None = None) -> "Centers":
        """Centers of scale 1, all active unless told."""
        active = jnp.ones(len(points), bool) if active is None else active
        return cls(points, active, jnp.ones(len(points), points.dtype))

    @property
    def neighbors(self) -> tuple[Int[Array, " k"], Float[Array, " k"]]:
        """Each center's nearest other one, and the squared gap: infinite if there is none."""
        points, active = jnp.asarray(self.points), jnp.asarray(self.active)
        slots = jnp.arange(len(points), dtype=jnp.int32)

        def of(slot: Array) -> tuple[Array, Array]:
            others = active & active[slot] & (slots != slot)
            gaps = jnp.where(others, ((points - points[slot]) ** 2).sum(1), jnp.inf)
            return lax.argmin(gaps, 0, jnp.int32), gaps.min()

        return lax.map(of, slots) if len(points) * points.size > 2**20 else jax.vmap(of)(slots)

    @property
    def smallest_gap(self) -> Float[Array, ""]:
        """The squared distance between the two closest centers."""
        return self.neighbors[1].min()


class Anchors(NamedTuple):
    """Fitted rows. A new row takes the slot of the nearest, or is noise if out of its reach."""

    points: Float[Array, "m d"]
    slots: Int[Array, " m"]
    reach: Float[Array, " m"]  # Negative for an entry that is not used.


class Fit(NamedTuple):
    """A clustering so far, in the coordinates that pieces work in."""

    centers: Centers
    clusters: Int[Array, " k"]  # The slot that stands for each slot's cluster; fusion edits it.
    shares: Float[Array, " k"]  # Each slot's part of its cluster's weight.
    cost: Float[Array, ""]  # In units of weight times squared distance; lower is better.
    iterations: Int[Array, ""]  # Of the latest loop.
    changed: Int[Array, ""]  # Rows whose slot changed in the latest pass.
    status: Int[Array, ""]
    history: Float[Array, " passes"]  # Costs on the way here, then infinity. See `costing`.
    # The rest are None until a loop has ended.
    labels: Int[Array, " n"] | None = None  # Each row's slot, or -1 for none.
    memo: PyTree = None  # What the Assign remembered of each row.
    stats: PyTree = None  # What the Update measured at these centers.
    assign: "Assign | None" = None  # Labels new rows.
    anchors: Anchors | None = None  # Label new rows, in place of an Assign.
    noise: Bool[Array, " n"] | None = None  # Rows that have no say in fusion.

    @property
    def leaders(self) -> Bool[Array, " k"]:
        """Which slots stand for a cluster."""
        return self.centers.active & (self.clusters == np.arange(len(self.clusters)))

    @property
    def counted_labels(self) -> Int[Array, " n"]:
        """The labels, with -1 for noise."""
        assert self.labels is not None
        return self.labels if self.noise is None else jnp.where(self.noise, -1, self.labels)

    @classmethod
    def at(cls, centers: Centers) -> "Fit":
        """A fit in which each slot is a cluster, and no row is assigned yet."""
        k, dtype = len(centers.points), centers.points.dtype
        return cls(
            centers,
            clusters=jnp.arange(k, dtype=jnp.int32),
            shares=jnp.ones(k, dtype),
            cost=jnp.full((), jnp.inf, dtype),
            iterations=jnp.int32(0),
            changed=jnp.int32(0),
            status=jnp.int32(Status.RUNNING),
            history=jnp.full(_HISTORY, jnp.inf, dtype),
        )

    def costing(self, cost: Float[Array, ""]) -> "Fit":
        """With this cost, noted in the history. A full history has it in place of its last."""
        cost = cost.astype(self.history.dtype)
        end = jnp.isfinite(self.history[:-1]).sum(dtype=jnp.int32)
        history = lax.dynamic_update_index_in_dim(self.history, lax.stop_gradient(cost), end, 0)
        return self._replace(cost=cost, history=history)
