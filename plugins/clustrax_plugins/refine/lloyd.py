"""Lloyd's algorithm, without the rows that cannot change.

Each row keeps a margin: how much nearer it is to its center than to any other. A row with margin
left keeps its label, and the sums change only by the rows that moved.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import clustrax as cx
from clustrax_plugins.assign.nearest import Nearest
from clustrax_plugins.refine.drifts import Drifts
from clustrax_plugins.stop.center_shift import CenterShift
from clustrax_plugins.stop.max_iter import MaxIter
from clustrax_plugins.stop.no_change import NoChange
from clustrax_plugins.update.mean import Mean
from clustrax_plugins.update.moments import Moments

_FEW_ROWS = 512  # Up to here, keeping margins costs more than it saves.
_CHEAP = 128  # Up to this many operations for a narrow row, examining all beats keeping margins.
_COSTLY = 2**11, 2**15  # Center coordinates from which margins over 2, then 4, rivals pay.
_CANCELLED = 16  # A running sum that shrinks this many times has lost digits, and is redone.


def usual_stop(max_iter: int = 300, tol: float = 1e-4) -> cx.Stop:
    """scikit-learn's rule."""
    return NoChange() | CenterShift(tol) | MaxIter(max_iter)


class Lloyd(cx.Step):
    """`Iterate(Nearest(), Mean(), stop)`, tuned. By default it stops as scikit-learn does.

    Accelerators run the plain loop: they suit dense products, not scattered rows.
    """

    stop: cx.Stop
    update: Mean  # For `partial_fit` to find.
    stepwise: ClassVar[bool] = True
    by_value: ClassVar[bool] = True

    def __init__(self, stop: cx.Stop | None = None) -> None:
        self.stop = usual_stop() if stop is None else cx.settings.piece("stop", stop, cx.Stop)
        self.update = Mean()

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        plain, hardware = cx.Iterate(Nearest(), self.update, self.stop), data.layout.hardware
        skips = hardware.is_cpu and not (hardware.rounds_products or hardware.differentiable)
        if not skips or data.layout.rows <= _FEW_ROWS:
            return plain(data, fit, key)
        return _Skipping(plain).run(data, fit, task="Iterating")


class _State(NamedTuple):
    progress: cx.Progress
    moments: Moments  # Of the memo's labels, about the present centers.
    peaks: Float[Array, "2 k"]  # The largest mass and error since the sums were last redone.
    drifts: Drifts


_Window = cx.kernels.Window
_Memo = cx.kernels.Ranking  # Stamped. Labels are -1 before the first pass.


class _Skipping(cx.Loop[_State, cx.Fit]):
    plain: cx.Iterate

    def start(self, data: cx.Data, fit: cx.Fit | None) -> tuple[_State, _Memo]:  # type: ignore[override]
        progress, (labels, _) = self.plain.start(data, fit)
        points = progress.fit.centers.points
        zeros = jnp.zeros_like(points[:, 0])
        moments = Moments(zeros, jnp.zeros_like(points), zeros)
        # A stream is short of memory, and has to read its rows in any case.
        is_wide = data.columns > cx.kernels.NARROW and not data.layout.is_streamed
        rivals = 2 * sum(is_wide and points.size >= size for size in _COSTLY)
        is_cheap = data.columns <= cx.kernels.NARROW and points.size + 3 * len(points) <= _CHEAP
        margins = (jnp.zeros(len(labels), jnp.float32),) * (0 if is_cheap else rivals + 1)
        memo = _Memo(labels, (labels,) * rivals, margins)
        return _State(progress, moments, jnp.stack([zeros, zeros]), Drifts.start(len(points))), memo

    def measure(self, data: cx.Data, state: _State, memo: _Memo) -> tuple[cx.Measured, _Memo]:
        data = data.against(state.progress.fit.centers)
        hardware, drifts = data.layout.hardware, state.drifts
        nothing = cx.Measured(jax.tree.map(jnp.zeros_like, state.moments), jnp.int32(0))

        def visit_all(stripe: cx.Tile, window: _Window) -> tuple[cx.Measured, _Window]:
            new = stripe.nearest
            old, window = window.swap(_Memo(new, (), ()))
            return _transfer(nothing, stripe, old.labels, new, 64), window

        def visit_due(stripe: cx.Tile, window: _Window) -> tuple[cx.Measured, _Window]:
            def examine(carry: tuple, rows: Int[Array, " batch"]) -> tuple[cx.Measured, _Memo]:
                tile = stripe._replace(rows=stripe.rows.fetch(rows))
                found = tile.ranking(len(memo.rivals))

                def note(total: cx.Measured, memo: _Memo) -> tuple[cx.Measured, _Memo]:
                    old, own = window._replace(arrays=memo).swap(drifts.stamp(found), rows)
                    old = jnp.where(rows < window.size, drifts.slots(old.labels), found.labels)
                    return _transfer(total, tile, old, found.labels, 16), own.arrays

                return cx.kernels.fused(note, hardware)(*carry)

            due = cx.kernels.select(~drifts.spare(window.read()), hardware)
            total, arrays = due.fold(examine, (nothing, window.arrays), data.tile_rows)
            return total, window._replace(arrays=arrays)

        return data.revise(visit_due if memo.margins else visit_all, memo)

    def advance(
        self, data: cx.Data, state: _State, total: cx.Measured, memo: Callable[[], _Memo]
    ) -> _State:
        moments, peaks = _settle(data, state, total.stats, memo)
        progress = self.plain.advance(data, state.progress, total._replace(stats=moments), memo)
        old, new = state.progress.fit.centers, progress.fit.centers
        shift = jnp.where(new.active[:, None], new.points - old.points, 0)
        return _State(progress, moments.moved(shift), peaks, state.drifts.after(shift))

    def is_last(self, state: _State) -> Bool[Array, ""]:
        return self.plain.is_last(state.progress)

    def finish(self, data: cx.Data, state: _State, total: cx.Measured, memo: _Memo) -> cx.Fit:
        moments, _ = _settle(data, state, total.stats, lambda: memo)
        total, labels = total._replace(stats=moments), state.drifts.slots(memo.labels)
        return self.plain.finish(data, state.progress, total, (labels, None))


def _transfer(
    total: cx.Measured,
    tile: cx.Tile,
    old: Int[Array, " rows"],
    new: Int[Array, " rows"],
    batch: int,
) -> cx.Measured:
    """`total`, with each relabelled row added to its new cluster and taken from its old one."""
    hardware, take = tile.data.layout.hardware, cx.kernels.take
    moved = cx.kernels.select(new != old, hardware)
    # All arrivals have their turns, and then the departures, of which the first pass has none.
    end = jnp.where(old[0] < 0, moved.total, 2 * moved.total)

    def add(step: Array, total: cx.Measured) -> cx.Measured:
        turns = step * batch + jnp.arange(batch, dtype=jnp.int32)
        arrives = turns < moved.total
        rows = take(moved.rows, jnp.where(arrives, turns, turns - moved.total))
        labels = jnp.where(arrives, take(new, rows), take(old, rows).clip(0))
        part, times = tile.pick(rows), jnp.where(arrives, 1, -jnp.int32(turns < end))
        count = (arrives & (part.weights > 0)).sum(dtype=jnp.int32)
        more = Moments.of_labels(part, labels, times.astype(part.weights.dtype))
        return jax.tree.map(jnp.add, total, cx.Measured(more, count))

    steps = jax.lax.div(end + batch - 1, jnp.int32(batch))
    return jax.lax.fori_loop(jnp.int32(0), steps, cx.kernels.fused(add, hardware), total)


def _settle(
    data: cx.Data, state: _State, change: Moments, memo: Callable[[], _Memo]
) -> tuple[Moments, Float[Array, "2 k"]]:
    """The sums after this pass, and their peaks. An emptied cluster's are redone to exactly 0."""

    def sizes(moments: Moments) -> Float[Array, "2 k"]:
        return jnp.stack([moments.mass, moments.error])

    def redo() -> tuple[Moments, Float[Array, "2 k"]]:
        labels = state.drifts.slots(memo().labels)
        exact = data.against(state.progress.fit.centers).sweep(Moments.of_labels, labels)
        return exact, sizes(exact)

    moments = jax.tree.map(jnp.add, state.moments, change)
    peaks = jnp.maximum(state.peaks, jnp.maximum(sizes(state.moments), sizes(moments)))
    return cx.rarely(data, (sizes(moments) * _CANCELLED < peaks).any(), redo, (moments, peaks))
