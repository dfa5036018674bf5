"""Assign and update, a row at a time."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from clustrax.data import Data
from clustrax.engine.iterate import blank_memo, check_loop, earlier_stats
from clustrax.hooks import Assign, Step, Update
from clustrax.state import Fit, Status


class Stream(Step):
    """Assign each row in turn, for good, and let `update` absorb it.

    Earlier rows count through the fit's statistics alone, so each new row costs the same. Use it
    with `fit(..., start=model)`. Straight after an `Init`, there are no earlier rows.
    """

    assign: Assign
    update: Update
    in_memory: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_loop(self.assign, self.update)
        if type(self.update).absorb is Update.absorb:
            raise TypeError(f"{type(self.update).__name__} cannot stream: it has no `absorb`.")

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        stats = earlier_stats(self.assign, self.update, data, fit)
        assert fit is not None
        survey = self.assign.survey(data.against(fit.centers))

        def take(i: Int[Array, ""], state: tuple) -> tuple:
            centers, stats, memo = state
            tile = data.against(centers).rows(i, 1)._replace(survey=survey)
            member = self.assign.member(tile)
            noted = self.assign.label(tile, member), self.assign.remember(tile, member)
            centers, stats = self.update.absorb(tile, self.assign.weigh(tile, member), stats)
            memo = jax.tree.map(
                lambda a, new: lax.dynamic_update_slice_in_dim(a, new, i, 0), memo, noted
            )
            return data.admit(centers), stats, memo

        start = fit.centers, stats, blank_memo(self.assign, data.against(fit.centers))
        centers, stats, (labels, memo) = lax.fori_loop(jnp.int32(0), data.count, take, start)
        return fit._replace(
            centers=centers,
            cost=self.update.cost(centers, stats).astype(data.dtype),
            iterations=jnp.int32(1),
            status=jnp.int32(Status.CONVERGED),
            labels=labels,
            memo=memo,
            stats=stats,
            assign=self.assign,
        )
