"""A plain algorithm with one piece in it."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

import clustrax.api as cx

K = 3


def table() -> Float[np.ndarray, "200 3"]:
    """The default rows: three Gaussians of variance 1, about 7 apart, with positive values."""
    means = 5.0 * np.eye(K) + 4
    return means[np.arange(200) % K] + np.random.default_rng(0).normal(size=(200, K))


def around(piece: Any, starts: Float[np.ndarray, "3 d"], *, spare: bool = False) -> cx.Step:
    """An algorithm whose result depends on the piece. With `spare`, its first slot is inactive."""
    init, few = _Given(points=starts, n_clusters=K + spare), _Few(4)
    loop = cx.Iterate(_Soft(), _Mean(), few)
    hard = cx.Iterate(_Hard(), _Mean(), _Few(1))
    match piece:
        case cx.Transform():
            return cx.Algorithm(transform=piece, init=cx.Chain(init, loop))
        case cx.Assign():
            return cx.Chain(init, cx.Iterate(piece, _Mean(), few))
        case cx.Update():
            assigns = [each for each in (_Hard(), _Soft()) if not piece.objection(each)]
            return cx.Chain(init, *(cx.Iterate(each, piece, few) for each in assigns))
        case cx.Stop():
            return cx.Chain(init, cx.Iterate(_Soft(), _Mean(), piece | _Few(30)))
        case cx.Fusion():
            return cx.Chain(init, hard, cx.Fuse(piece, K - 1))
        case cx.Init():
            return cx.Chain(piece, loop)
        case cx.Step():
            return cx.Chain(init, hard, piece, *[] if piece.gives_labels else [loop])
    if isinstance(piece, type) or not callable(piece):
        raise TypeError(f"check_piece needs an instance of a hook, a score or a test; got {piece}.")
    return cx.Chain(init, hard, _Scored(piece))


class _Given(cx.Init):
    points: Float[np.ndarray, "3 columns"]
    n_clusters: int

    def seed(self, data: cx.Data, key: PRNGKeyArray) -> cx.Centers:
        points = data.space.enter(jnp.asarray(self.points))
        slots = jnp.arange(K - self.n_clusters, K)
        return cx.Centers.at(points[slots], slots >= 0)


class _Hard(cx.Assign):
    def member(self, tile: cx.Tile) -> Array:
        return tile.distances.argmin(0).astype(jnp.int32)


class _Soft(cx.Assign):
    def member(self, tile: cx.Tile) -> Array:
        return jax.nn.softmax(-3 * jnp.log(tile.distances + 1e-9), 0)


class _Sums(NamedTuple):
    """Those that the built-in `Mean` has."""

    mass: Float[Array, " k"]
    offset: Float[Array, "k d"]
    error: Float[Array, " k"]


class _Mean(cx.Update):
    def stats(self, tile: cx.Tile, pull: cx.Membership) -> _Sums:
        points, active, _ = tile.centers
        if pull.ndim == 1:
            pull = jax.nn.one_hot(pull, len(points), dtype=points.dtype, axis=0)
        pull *= tile.weights
        offset = cx.kernels.matmul(pull, tile.x) - pull.sum(1)[:, None] * points
        return _Sums(
            pull.sum(1), offset, (pull * jnp.where(active[:, None], tile.distances, 0)).sum(1)
        )

    def cost(self, centers: cx.Centers, stats: _Sums) -> Float[Array, ""]:
        return stats.error.sum()

    def apply(
        self, data: cx.Data, centers: cx.Centers, stats: _Sums, state: PyTree
    ) -> tuple[cx.Centers, PyTree]:
        shift = stats.offset / jnp.where(stats.mass > 0, stats.mass, 1)[:, None]
        return centers._replace(points=centers.points + shift), state


class _Few(cx.Stop):
    iterations: int
    reads_changes: ClassVar[bool] = False

    def __call__(self, data: cx.Data, old: cx.Fit, new: cx.Fit) -> Array:
        return new.iterations >= self.iterations


class _Scored(cx.Step):
    """Puts a score, or a test, in place of the cost."""

    score: Any

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        assert fit is not None
        return fit._replace(cost=jnp.asarray(self.score(data, fit), data.dtype))
