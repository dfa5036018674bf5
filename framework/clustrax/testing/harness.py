"""A plain algorithm with one piece in it."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

import clustrax.api as cx

K = 3
SHIFT = 0.01  # In working coordinates.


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


def updates(update: cx.Update, X: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "4 k d"]:
    """The next centers from labels, and from memberships of 0 and 1; then, after a shift, from
    statistics that were carried along, and from those taken afresh."""
    with cx.swept(X, K) as data:
        return np.asarray(_updates(update, data))


@cx.compiled
def _updates(update: cx.Update, data: cx.Data) -> Float[Array, "4 k d"]:
    start = cx.Fit.at(cx.Centers.at(data.take(jnp.arange(K))))
    fit = cx.Iterate(_Hard(), _Mean(), _Few(1))(data, start, jax.random.key(0))
    here, there = fit.centers, cx.Centers.at(fit.centers.points + SHIFT)
    ones = jax.nn.one_hot(fit.labels, K, dtype=data.dtype)

    def stats(centers: cx.Centers, pull: Any) -> PyTree:
        return data.against(centers).sweep(lambda tile, own: update.stats(tile, own.T), pull)

    def after(centers: cx.Centers, stats: PyTree) -> Array:
        return update.apply(data, centers, stats, update.start(centers)[1])[0].points

    hard = fit.labels if not update.objection(_Hard()) else ones
    soft = ones if not update.objection(_Soft()) else hard
    old, shift = stats(here, hard), there.points - here.points
    carried = old.moved(shift) if hasattr(old, "moved") else old
    pairs = (here, old), (here, stats(here, soft)), (there, carried), (there, stats(there, hard))
    return jnp.stack([after(*pair) for pair in pairs])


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
        pull = tile.weighted(pull)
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
