from collections.abc import Iterator
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import clustrax as cx
from clustrax_plugins.factor.alternate import Alternate, Factors
from clustrax_plugins.factor.solvers import named, solve
from clustrax_plugins.transform.standardize import Standardize


class Factorize(cx.Transform):
    """NMF: each row becomes the non-negative amounts of a few non-negative parts that rebuild it.

    Args:
        n_components: The number of parts. Each has length 1.
        solver: "cd" for coordinate descent, "mu" for multiplicative updates, "gradient" for
            projected steps with momentum, or an optax optimizer to take those steps.
        max_iter: The most passes over the rows.
        tol: Stop when the error falls by less than this share a pass, over five passes.
    """

    basis: Float[Array, "r d"] | None
    loop: Alternate | None  # A fitted piece is all arrays.
    stepwise: ClassVar[bool] = True

    def __init__(
        self, n_components: int, solver: Any = "cd", max_iter: int = 300, tol: float = 1e-4
    ) -> None:
        self.basis = None
        self.loop = Alternate(
            cx.settings.count("n_components", n_components),
            named(solver),
            np.int32(min(cx.settings.count("max_iter", max_iter), 2**31 - 1)),  # type: ignore[arg-type]
            cx.settings.number("tol", tol, at_least=0),
        )

    def objection(self, before: cx.Piece) -> str | None:
        if isinstance(before, Standardize):
            return "NMF takes no negative values, which centering makes. Scale with MinMax instead"
        return None

    def arguments(self) -> Iterator[tuple[str | None, Any]]:
        yield None, len(self.basis) if self.loop is None else self.loop.rank  # type: ignore[arg-type]

    def factors(self, data: cx.Data, key: PRNGKeyArray) -> Factors:
        """Under `jit`, a negative value makes the basis NaN, and so the fit fail."""
        lowest = check_sign(data)
        factors = self.loop.run(data, key, task="Factorizing")  # type: ignore[union-attr]
        return factors._replace(basis=_unless_negative(factors.basis, lowest))

    def fit(self, data: cx.Data, key: PRNGKeyArray) -> Self:
        return self.with_basis(self.factors(data, key).basis)

    def with_basis(self, basis: Float[Array, "r d"]) -> Self:
        return eqx.tree_at(
            lambda t: (t.basis, t.loop), self, (basis, None), is_leaf=lambda a: a is None
        )

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows r"]:
        return encode(self.basis, x)  # type: ignore[arg-type]

    def invert(self, points: Float[Array, "k r"]) -> Float[Array, "k d"]:
        return cx.kernels.matmul(points, self.basis)  # type: ignore[arg-type]


def encode(
    basis: Float[Array, "r d"],
    x: Float[Array, "rows d"],
    start: Float[Array, "rows r"] | None = None,
) -> Float[Array, "rows r"]:
    """Non-negative least squares for each row."""
    gram, target = cx.kernels.matmul(basis, basis.T), cx.kernels.matmul(basis, x.T)
    return solve(gram, target, None if start is None else start.T).T


def check_sign(data: cx.Data) -> Float[Array, " d"]:
    """Each column's lowest value. Outside `jit`, a negative one is an error."""
    lowest = _lowest(data)
    if not cx.is_traced(lowest) and (values := np.asarray(lowest)).min() < 0:
        raise ValueError(
            f"Negative values in data: NMF needs none, and column {values.argmin()} (counting"
            f" from 0) has {values.min():g}. Scale the columns to [0, 1] first, as MinMax does."
        )
    return lowest


@cx.compiled
def _lowest(data: cx.Data) -> Float[Array, " d"]:
    def lowest(tile: cx.Tile) -> Array:
        return jnp.where(tile.weights[:, None] > 0, tile.x, jnp.inf).min(0)

    # An earlier transform may have rounded a 0 to just below it.
    found = data.space.frame.leave(data.sweep(lowest, combine="min"))
    slack = 16 * jnp.finfo(data.dtype).eps * data.space.frame.unit
    return jnp.where(found < -slack, found, abs(found))


@cx.compiled
def _unless_negative(basis: Array, lowest: Array) -> Array:
    return jnp.where(lowest.min() < 0, jnp.nan, basis)
