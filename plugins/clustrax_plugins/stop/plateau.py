from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

import clustrax as cx


class Plateau(cx.Stop):
    """Stop when a score, by default the cost, changes by at most `tol` of its value."""

    tol: Float[Array, ""]
    score: cx.Score
    reads_changes: ClassVar[bool] = False
    by_value: ClassVar[bool] = True

    def __init__(self, tol: float = 1e-4, score: cx.Score = cx.cost) -> None:
        self.tol, self.score = cx.settings.number("tol", tol, at_least=0), score

    def __call__(self, data: cx.Data, old: cx.Fit, new: cx.Fit) -> Bool[Array, ""]:
        before, after = self.score(data, old), self.score(data, new)
        is_close = jnp.isfinite(before) & (abs(after - before) <= self.tol * abs(before))
        return is_close | ((before == after) & (old.iterations > 0))
