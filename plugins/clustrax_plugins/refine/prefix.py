from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

import clustrax as cx


class Prefix(cx.Step):
    """Keep the first `count` centers. Another count compiles nothing, since the slots stay."""

    count: np.int32
    gives_labels: ClassVar[bool] = False

    def __init__(self, count: int) -> None:
        self.count = np.int32(cx.settings.count("count", count))

    def objection(self, before: cx.Piece) -> str | None:
        if isinstance(before, cx.Init) and before.n_clusters < self.count:
            return f"it needs {self.count} centers, and gets {before.n_clusters}"
        return None

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        if fit is None:
            raise ValueError("Prefix needs centers: put an Init before it.")
        points, active, _ = fit.centers
        return cx.Fit.at(cx.Centers.at(points, active & (jnp.cumsum(active) <= self.count)))
