"""Assign, update, repeat."""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

import clustrax.settings as settings
from clustrax.compiling import compiled
from clustrax.data import Data
from clustrax.engine.loop import Loop
from clustrax.hooks import Assign, Step, Stop, Update
from clustrax.piece import check_order
from clustrax.state import Centers, Fit, Status
from clustrax.tile import Tile

_SAFETY_LIMIT = 1000
_WIDE = 48  # Columns. From here on, a piece's sums along rows may be slower in a team.


class Progress(NamedTuple):
    fit: Fit
    own: PyTree  # The Update's state.
    survey: PyTree  # The Assign's, at these centers.


class Measured(NamedTuple):
    stats: PyTree
    changed: Int[Array, ""]


class Iterate(Step, Loop[Progress, Fit]):
    """Alternate `assign` and `update` until `stop`.

    A last pass follows the last update, so labels and cost belong to the centers returned.
    """

    assign: Assign
    update: Update
    stop: Stop
    stepwise: ClassVar[bool] = True
    by_value: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_loop(self.assign, self.update, self.stop)

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        return self.run(data, fit, task="Iterating", as_team=data.columns < _WIDE)

    def label(self, data: Data, fit: Fit) -> Fit:
        """The last pass alone, for a fit that has ended by other means."""
        return self.run(data, fit, True, task="Labelling", passes=1)

    def start(
        self, data: Data, fit: Fit | None, has_ended: bool = False
    ) -> tuple[Progress, PyTree]:  # type: ignore[override]
        if fit is None:
            raise ValueError("A loop needs centers to start from: put an Init before it.")
        centers, own = self.update.start(Centers.at(fit.centers.points, fit.centers.active))
        data = data.against(centers := fit.centers if has_ended else data.admit(centers))
        progress = Progress(fit if has_ended else Fit.at(centers), own, self.assign.survey(data))
        return progress, blank_memo(self.assign, data)

    def measure(self, data: Data, state: Progress, memo: PyTree) -> tuple[Measured, PyTree]:
        def visit(tile: Tile, memo: PyTree) -> tuple[Measured, PyTree]:
            before, remembered = memo
            tile = tile._replace(memo=remembered, survey=state.survey, known=tile.distances)
            member = self.assign.member(tile)
            if member.shape not in (before.shape, (len(tile.centers.points), *before.shape)):
                raise ValueError(
                    f"{type(self.assign).__name__}.member must return labels [rows] or degrees"
                    f" [k, rows]; got shape {member.shape} for {len(before)} rows."
                )
            if self.stop.reads_changes or member.ndim == 1:
                labels = self.assign.label(tile, member)
            else:
                label = functools.partial(self.assign.label, tile, member)
                labels = lax.cond(self.is_last(state), label, lambda: before)
            stats = self.update.stats(tile, self.assign.weigh(tile, member))
            changed = ((labels != before) & (tile.weights > 0)).sum(dtype=jnp.int32)
            return Measured(stats, changed), (labels, self.assign.remember(tile, member))

        data, k = data.against(state.fit.centers), len(state.fit.clusters)
        is_soft = jax.eval_shape(lambda: self.assign.member(data.rows(jnp.int32(0), 1))).ndim == 2
        rows = data.layout.hardware.soft_tile_rows(data.columns, k) if is_soft else None
        return data.scan(visit, memo, tile_rows=rows)

    def advance(
        self, data: Data, state: Progress, total: Measured, memo: Callable[[], PyTree]
    ) -> Progress:
        old = state.fit
        centers, own = self.update.apply(data, old.centers, total.stats, state.own)
        new = old.costing(self.update.cost(old.centers, total.stats))._replace(
            centers=data.admit(centers),
            iterations=old.iterations + 1,
            changed=total.changed,
        )
        survey = self.assign.survey(data.against(new.centers))
        return Progress(new._replace(status=stop_status(self.stop, data, old, new)), own, survey)

    def is_last(self, state: Progress) -> Bool[Array, ""]:
        return state.fit.status != Status.RUNNING

    def finish(self, data: Data, state: Progress, total: Measured, memo: PyTree) -> Fit:
        return state.fit.costing(self.update.cost(state.fit.centers, total.stats))._replace(
            changed=total.changed,
            labels=memo[0],
            memo=memo[1],
            stats=total.stats,
            assign=self.assign,
        )


def check_loop(assign: Assign, update: Update, *stop: Stop) -> None:
    """Refuse pieces of the wrong kinds, or that object to one another."""
    check_order(settings.piece("assign", assign, Assign), settings.piece("update", update, Update))
    for rule in stop:
        check_order(assign, settings.piece("stop", rule, Stop))
        check_order(update, rule)


def stop_status(stop: Stop, data: Data, old: Fit, new: Fit) -> Int[Array, ""]:
    """What the rule says, unless the loop has failed or seems endless."""
    status = jnp.int32(stop(data, old, new))
    if not stop.bounded:
        endless = (status == Status.RUNNING) & (new.iterations >= _SAFETY_LIMIT)
        status = jnp.where(endless, Status.CUT_OFF, status)
    return jnp.where(jnp.isfinite(new.cost), status, Status.FAILED).astype(jnp.int32)


def stats_of(assign: Assign, update: Update, data: Data) -> PyTree:
    """The statistics of new rows, against centers."""

    def of(tile: Tile) -> PyTree:
        tile = tile._replace(survey=survey, known=tile.distances)
        return update.stats(tile, assign.weigh(tile, assign.member(tile)))

    survey = assign.survey(data)
    # Each tile adds k x d numbers to the totals, which on a small table is much of the work.
    rows = max(data.tile_rows, 2**18 // max(data.columns, len(data.targets.points)))  # type: ignore[union-attr]
    return data.scan(lambda tile, _: (of(tile), None), None, tile_rows=rows)[0]


@compiled
def earlier_stats(assign: Assign, update: Update, data: Data, fit: Fit | None) -> PyTree:
    """The statistics of the rows that a fit has seen: zeros, straight after an Init."""
    if fit is None:
        raise ValueError("Taking in rows needs centers to start from: put an Init before it.")
    like = jax.eval_shape(lambda: stats_of(assign, update, data.against(fit.centers)))
    if fit.assign is None:
        return jax.tree.map(jnp.zeros_like, like)
    if type(fit.stats) is not type(like):
        raise ValueError(
            "Earlier rows would be forgotten: the centers were changed by hand, or not"
            f" fitted with {type(update).__name__}. Fit again, starting from them."
        )
    return fit.stats


def blank_memo(assign: Assign, data: Data) -> tuple[Int[Array, " n"], PyTree]:
    """Labels of -1, and zeros in place of what `assign` remembers of each row."""
    like = jax.eval_shape(lambda: data.map(lambda tile: assign.remember(tile, assign.member(tile))))
    return jnp.full(data.layout.rows, -1, jnp.int32), jax.tree.map(jnp.zeros_like, like)
