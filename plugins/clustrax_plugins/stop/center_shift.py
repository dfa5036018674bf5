from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

import clustrax as cx


class CenterShift(cx.Stop):
    """Stop when the centers' squared moves add up to at most `tol` times the mean variance."""

    tol: Float[Array, ""]
    reads_changes: ClassVar[bool] = False
    by_value: ClassVar[bool] = True

    def __init__(self, tol: float = 1e-4) -> None:
        self.tol = cx.settings.number("tol", tol, at_least=0)

    def __call__(self, data: cx.Data, old: cx.Fit, new: cx.Fit) -> Bool[Array, ""]:
        moves = jnp.where(new.centers.active[:, None], new.centers.points - old.centers.points, 0)
        return (moves**2).sum() <= self.tol * data.variance
