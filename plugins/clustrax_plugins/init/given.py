from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import clustrax as cx


class Given(cx.Init):
    """Start from these centers, in the coordinates of X."""

    points: Float[Array, "k d"]
    n_clusters: int
    by_value: ClassVar[bool] = True

    def __init__(self, points: Any) -> None:
        self.points = cx.as_table(points, "init").copy()
        cx.check_finite(self.points, "init")
        self.n_clusters = len(self.points)

    def check_width(self, columns: int) -> None:
        if self.points.shape[1] != columns:
            raise ValueError(
                f"The shape of the initial centers {self.points.shape} does not match the number"
                f" of features of the data {columns}."
            )

    def seed(self, data: cx.Data, key: PRNGKeyArray) -> cx.Centers:
        self.check_width(data.space.columns)
        return cx.Centers.at(data.space.enter(jnp.asarray(self.points)).astype(data.dtype))
