from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

import clustrax as cx


class MaxIter(cx.Stop):
    """Cut the loop off after `max_iter` iterations."""

    max_iter: np.int32
    reads_changes: ClassVar[bool] = False
    by_value: ClassVar[bool] = True

    def __init__(self, max_iter: int) -> None:
        self.max_iter = np.int32(min(cx.settings.count("max_iter", max_iter), 2**31 - 1))

    def __call__(self, data: cx.Data, old: cx.Fit, new: cx.Fit) -> Int[Array, ""]:
        return jnp.where(new.iterations >= self.max_iter, cx.Status.CUT_OFF, cx.Status.RUNNING)

    @property
    def bounded(self) -> bool:
        return True
