"""Updates from a few rows at a time, in which the earlier rows count through their sums."""

import operator
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

import clustrax.kernels as kernels
import clustrax.settings as settings
from clustrax.compiling import compiled
from clustrax.data import Data
from clustrax.engine.control import repeat
from clustrax.engine.iterate import Iterate, check_loop, earlier_stats, stats_of, stop_status
from clustrax.hooks import Assign, Membership, Step, Stop, Update
from clustrax.state import Centers, Fit, Status
from clustrax.tile import Tile

_BLOCK = 32  # A draw finds a block of rows, and then a row in it.
_BURST = 512  # Batches in one compiled call, which cannot be interrupted.
_HELD = 2**25  # Values that batches are drawn from, if the table is not in memory.


class Running(Step):
    """One update from these rows and, through the fit's statistics, from all earlier ones.

    Use it with `fit(..., start=model)`. Statistics that depend on where the centers are must have
    a method `moved(shift)`, as those of `Mean` do.
    """

    assign: Assign
    update: Update
    stepwise: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_loop(self.assign, self.update)

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        earlier = earlier_stats(self.assign, self.update, data, fit)
        new = Iterate(self.assign, _Remembering(self.update, earlier), _Once())(data, fit, key)
        assert fit is not None
        stats = _carried_on(earlier, fit.centers, new.centers, new.stats)
        return new._replace(clusters=fit.clusters, shares=fit.shares, stats=stats)


class _Remembering(Update):
    """Adds the statistics of all earlier rows, and keeps them about the latest centers."""

    inner: Update
    earlier: PyTree

    def start(self, centers: Centers) -> tuple[Centers, PyTree]:
        centers, own = self.inner.start(centers)
        return centers, (own, self.earlier)

    def stats(self, tile: Tile, pull: Membership) -> PyTree:
        return self.inner.stats(tile, pull)

    def cost(self, centers: Centers, stats: PyTree) -> Float[Array, ""]:
        return self.inner.cost(centers, stats)

    def apply(
        self, data: Data, centers: Centers, stats: PyTree, state: PyTree
    ) -> tuple[Centers, PyTree]:
        total = jax.tree.map(operator.add, state[1], stats)
        new, own = self.inner.apply(data, centers, total, state[0])
        return new, (own, _moved(total, centers, data.admit(new)))


def _moved(stats: PyTree, old: Centers, new: Centers) -> PyTree:
    shift = jnp.where(new.active[:, None], new.points - old.points, 0)
    return stats.moved(shift) if hasattr(stats, "moved") else stats


@compiled
def _carried_on(earlier: PyTree, old: Centers, new: Centers, stats: PyTree) -> PyTree:
    return jax.tree.map(operator.add, _moved(earlier, old, new), stats)


class _Once(Stop):
    reads_changes: ClassVar[bool] = False

    def __call__(self, data: Data, old: Fit, new: Fit) -> Bool[Array, ""]:
        return jnp.bool(True)


class _Descent(NamedTuple):
    fit: Fit  # Its cost is a moving average of the batches', scaled to the whole table.
    own: PyTree
    lowest: Float[Array, ""]
    stale: Int[Array, ""]  # Batches since the lowest cost.


class MiniBatch(Step):
    """`Running` updates from random batches of `size` rows, then one pass to label all rows.

    Sculley, "Web-Scale K-Means Clustering", for any assignment and update.

    Args:
        stop: Sees each batch as an iteration, with a moving average as its cost.
        patience: Also stop when so many batches in a row have not lowered that average.
    """

    assign: Assign
    update: Update
    stop: Stop
    size: int
    patience: np.int32
    stepwise: ClassVar[bool] = True

    def __init__(
        self,
        assign: Assign,
        update: Update,
        stop: Stop,
        size: int = 1024,
        patience: int | None = 10,
    ) -> None:
        check_loop(assign, update, stop)
        self.assign, self.update, self.stop = assign, update, stop
        self.size = settings.count("size", size)
        patience = 2**31 if patience is None else settings.count("patience", patience, at_least=0)
        self.patience = np.int32(min(patience, 2**31 - 1))

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        if fit is None:
            raise ValueError("MiniBatch needs centers to start from: put an Init before it.")
        held = _held(data, key) if data.layout.is_parted else data
        ends, descent = _start(self, held, fit.centers)
        descent = repeat(data, _is_running, lambda d: _burst(self, held, ends, d, key), descent)
        return Iterate(self.assign, self.update, _Once()).label(data, descent.fit)


@compiled
def _held(data: Data, key: PRNGKeyArray) -> Data:
    return data.sample(_HELD // max(data.columns, 8), key)


def _is_running(descent: _Descent) -> Bool[Array, ""]:
    return descent.fit.status == Status.RUNNING


@compiled
def _start(step: MiniBatch, data: Data, centers: Centers) -> tuple[Array, _Descent]:
    # Each center starts as a very light row, so that a batch that misses it does not empty it.
    points, active, _ = centers = Centers.at(centers.points, centers.active)
    padding, light = (0, data.padding(len(points))), data.mass / step.size * 2**-10
    x = jnp.pad(jnp.where(active[:, None], points, 0), (padding, (0, 0)))
    seeds = data.holding(x, jnp.pad(active * light, padding)).against(centers)
    earlier = stats_of(step.assign, step.update, seeds)
    centers, own = _Remembering(step.update, earlier).start(centers)
    fit = Fit.at(data.admit(centers))._replace(changed=data.count)  # No label is kept.
    ends = jnp.cumsum(data.weights.reshape(-1, _BLOCK).sum(1))
    return ends, _Descent(fit, own, fit.cost, jnp.int32(0))


@compiled
def _burst(
    step: MiniBatch, data: Data, ends: Array, descent: _Descent, key: PRNGKeyArray
) -> _Descent:
    update, last = _Remembering(step.update, None), descent.fit.iterations + _BURST
    memory = jnp.maximum(1 - 2 * step.size / data.count.astype(data.dtype), 0)

    def take_batch(descent: _Descent) -> _Descent:
        old = descent.fit
        batch = _draw(data, ends, step.size, jax.random.fold_in(key, old.iterations))
        stats = stats_of(step.assign, update, batch.against(old.centers))
        centers, own = update.apply(batch, old.centers, stats, descent.own)
        cost = update.cost(old.centers, stats).astype(data.dtype)
        # The first batch meets centers that no update has moved, and is left out of the average.
        cost += memory * (jnp.where(old.iterations < 2, cost, old.cost) - cost)
        new = old.costing(cost)._replace(centers=data.admit(centers), iterations=old.iterations + 1)
        stale = jnp.where(new.cost < descent.lowest, 0, descent.stale + 1)
        status = stop_status(step.stop, data, old, new)
        is_stale = (stale >= step.patience) & (status != Status.FAILED)
        status = jnp.where(is_stale, Status.CONVERGED, status).astype(jnp.int32)
        lowest = jnp.where(old.iterations == 0, jnp.inf, jnp.minimum(descent.lowest, new.cost))
        return _Descent(new._replace(status=status), own, lowest, stale)

    return repeat(data, lambda d: _is_running(d) & (d.fit.iterations < last), take_batch, descent)


def _draw(data: Data, ends: Float[Array, " blocks"], size: int, key: PRNGKeyArray) -> Data:
    """Rows drawn by weight, with the table's total weight. `ends` adds that up by blocks."""
    if size >= data.layout.rows:
        return data
    rows = size + data.padding(size)
    first, second = jax.random.uniform(key, (2, rows), jnp.float32).astype(data.dtype)
    blocks = jnp.searchsorted(ends, first * ends[-1], side="right").astype(jnp.int32)
    weights = kernels.take(data.weights.reshape(len(ends), -1), blocks)
    within = kernels.matmul(weights, jnp.triu(jnp.ones((_BLOCK, _BLOCK), data.dtype)))
    places = (within <= second[:, None] * within[:, -1:]).sum(1, dtype=jnp.int32)
    batch = data.reordered(blocks * _BLOCK + places)
    counted = (batch.weights > 0) & (jnp.arange(rows) < size)
    return batch.reweighted(counted * (data.mass / counted.sum()))
