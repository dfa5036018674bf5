"""Which clusters look like two, by the test of Gu et al. (see `Penalized`)."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

import clustrax as cx
from clustrax_plugins.update.moments import per_mass

_POWER_PASSES = 10
_LLOYD_PASSES = 20


class SplitTest(cx.Piece):
    """Whether some cluster, cut in two, has halves as far apart as the two closest centers."""

    stepwise: ClassVar[bool] = True

    def __call__(self, data: cx.Data, fit: cx.Fit) -> Bool[Array, ""]:
        return split(data, fit).flagged.any()


class Halves(NamedTuple):
    points: Float[Array, "2 k d"]
    mass: Float[Array, " k"]  # Of the whole cluster.
    gaps: Float[Array, " k"]  # Squared; 0 if the cluster cannot be cut.
    flagged: Bool[Array, " k"]


def split(data: cx.Data, fit: cx.Fit) -> Halves:
    """Cut every cluster across its first principal axis, then by up to 20 steps of 2-means."""
    if fit.labels is None:
        raise ValueError("There are no clusters to split: put a step that assigns rows first.")
    return _Splitting().run(data, fit.centers, fit.labels, task="Splitting", points=2)


class _Sums(NamedTuple):
    mass: Float[Array, " k"]
    offset: Float[Array, "k d"]  # From the cluster's center.

    @property
    def mean(self) -> Float[Array, "k d"]:
        return per_mass(self.offset, self.mass)


class _Cut(NamedTuple):
    """A row x lies (x - center) · normal - height beyond its cluster's plane."""

    centers: cx.Centers
    normal: Float[Array, "k d"]
    height: Float[Array, " k"]
    whole: _Sums
    passes: Int[Array, ""]
    settled: Bool[Array, ""]


class _Splitting(cx.Loop[_Cut, Halves]):
    """A pass adds up rows, each times a factor.

    That is 1 at first, for the means; then the distance beyond the plane, for power iteration
    toward the principal axis; then whether the row is beyond the plane, for 2-means.
    """

    def start(self, data: cx.Data, centers: cx.Centers, labels: Array) -> tuple[_Cut, Array]:  # type: ignore[override]
        points, zeros = centers.points, jnp.zeros_like(centers.scale)
        anyhow = np.random.default_rng(0).normal(size=data.columns).astype(data.dtype)
        normal, whole = jnp.broadcast_to(anyhow, points.shape), _Sums(zeros, jnp.zeros_like(points))
        return _Cut(centers, normal, zeros, whole, jnp.int32(0), jnp.bool(False)), labels

    def measure(self, data: cx.Data, cut: _Cut, labels: Array) -> tuple[_Sums, Array]:
        k, take = len(cut.height), cx.kernels.take

        def visit(tile: cx.Tile, labels: Int[Array, " rows"]) -> _Sums:
            offsets = tile.offsets(labels)
            normals = jax.tree.map(lambda a: take(a, labels), cx.kernels.store(cut.normal))
            beyond = cx.kernels.dot(offsets, normals) - take(cut.height, labels)
            factor = jnp.where(cut.passes > _POWER_PASSES, beyond > 0, beyond)
            factor = jnp.where(cut.passes == 0, 1, factor)
            sums = jax.tree.map(lambda a: tile.sum_by_label((a.T * factor).T, labels, k), offsets)
            return _Sums(tile.sum_by_label(factor, labels, k), cx.kernels.as_matrix(sums))

        return data.against(cut.centers).sweep(visit, labels), labels

    def advance(self, data: cx.Data, cut: _Cut, total: _Sums, memo: Callable) -> _Cut:
        is_first, is_cutting = cut.passes == 0, cut.passes > _POWER_PASSES
        whole = jax.tree.map(lambda a, b: jnp.where(is_first, a, b), total, cut.whole)
        near, far = _means(whole, total)
        axis = jnp.where(is_first, cut.normal, total.offset - total.mass[:, None] * whole.mean)
        normal = jnp.where(is_cutting, far - near, axis)
        normal /= jnp.maximum(abs(normal).max(1, keepdims=True), jnp.finfo(data.dtype).tiny)
        height = (jnp.where(is_cutting, (near + far) / 2, whole.mean) * normal).sum(1)
        settled = is_cutting & (normal == cut.normal).all() & (height == cut.height).all()
        return _Cut(cut.centers, normal, height, whole, cut.passes + 1, settled)

    def is_last(self, cut: _Cut) -> Bool[Array, ""]:
        return cut.settled | (cut.passes > _POWER_PASSES + _LLOYD_PASSES)

    def finish(self, data: cx.Data, cut: _Cut, total: _Sums, memo: Array) -> Halves:
        near, far = _means(cut.whole, total)
        is_cut = (total.mass > 0) & (total.mass < cut.whole.mass)
        gaps = jnp.where(is_cut, ((far - near) ** 2).sum(1), 0)
        flagged = (gaps > 0) & (gaps >= cut.centers.smallest_gap)
        return Halves(cut.centers.points + jnp.stack([near, far]), cut.whole.mass, gaps, flagged)


def _means(whole: _Sums, beyond: _Sums) -> tuple[Float[Array, "k d"], Float[Array, "k d"]]:
    return _Sums(whole.mass - beyond.mass, whole.offset - beyond.offset).mean, beyond.mean
