from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import clustrax as cx

_FEW = 0.01
_FAR = 3


class Trimmed(cx.Step):
    """Run a step without stray rows, and keep only its centers.

    A stray is over three times as far from the median as 99% of rows, or as all rows but one.
    This sorts every column, so use it within `Sampled` on a large table.
    """

    step: cx.Step
    in_memory: ClassVar[bool] = True
    gives_labels: ClassVar[bool] = False

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        x, weights = cx.kernels.as_matrix(data.stored), data.weights
        squares = ((x - _reaching(x, weights, data.mass / 2)) ** 2).sum(1)
        one = jnp.minimum(weights.max(), 1)
        share = jnp.minimum((1 - _FEW) * data.mass, data.mass - 1.5 * one)
        limit = _FAR**2 * _reaching(squares[:, None], weights, share)[0]
        weights = jnp.where((squares > limit) & (limit > 0), 0, weights)
        return cx.Fit.at(cx.run(self.step, data.reweighted(weights), fit, key).centers)


def _reaching(
    values: Float[Array, "n m"], weights: Float[Array, " n"], total: Float[Array, ""]
) -> Float[Array, " m"]:
    """In each column, the least value up to which the weights reach this total."""
    order = jnp.argsort(values, axis=0)
    reached = jnp.cumsum(weights[order], axis=0) >= total
    return jnp.where(reached, jnp.take_along_axis(values, order, 0), jnp.inf).min(0)
