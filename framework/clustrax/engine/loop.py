"""The one driver for anything that passes over the data again and again."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Bool, PyTree

import clustrax.engine.lanes as lanes
import clustrax.engine.team as team
from clustrax.compiling import is_traced
from clustrax.data import Data
from clustrax.engine.checkpoints import journal
from clustrax.engine.passes import at_once
from clustrax.engine.steering import in_bursts, pass_by_pass
from clustrax.registry import plugins


class Loop[State, Result](eqx.Module):
    """Measure the data, advance a small state, and repeat.

    A subclass supplies pure functions. `run` compiles them, and gives each core a lane of the rows
    to measure. The `memo` is whatever the loop keeps for each row.
    """

    @abstractmethod
    def start(self, data: Data, *args: Any) -> tuple[State, PyTree]:
        """The first state and memo, from the arguments of `run`."""

    @abstractmethod
    def measure(self, data: Data, state: State, memo: PyTree) -> tuple[PyTree, PyTree]:
        """One `data.scan`: a total that adds up over tiles, and the new memo."""

    @abstractmethod
    def advance(self, data: Data, state: State, total: PyTree, memo: Callable[[], PyTree]) -> State:
        """The next state. Calling `memo()` may cost a copy."""

    @abstractmethod
    def is_last(self, state: State) -> Bool[Array, ""]:
        """Whether to `finish` after measuring this state."""

    @abstractmethod
    def finish(self, data: Data, state: State, total: PyTree, memo: PyTree) -> Result:
        """The result."""

    def run(
        self,
        data: Data,
        *args: Any,
        task: str,
        passes: int | None = None,
        points: int | None = None,
        as_team: bool = True,
    ) -> Result:
        """Run to the end.

        Args:
            task: What observers call this loop.
            passes: How many there will be, if that is known.
            points: How many a pass meets, if far fewer than the clusters. Short passes are not
                worth steering or sharing out.
            as_team: Whether a steered loop's lanes may share a program. That saves time between
                passes, but sums along long rows are slower in it.
        """
        layout = data.layout
        is_long = points is None or layout.hardware.length(layout.rows, data.columns, points) > 0
        if not (is_long or layout.is_streamed):
            return at_once(self, lanes.as_one(data), args)
        if not layout.stepwise or is_traced():
            return at_once(self, data, args)
        report = functools.partial(plugins().hook.clustrax_progress, task=task, total=passes)
        steer = in_bursts if as_team and layout.has_team and journal.get() is None else pass_by_pass
        try:
            result, done = steer(self, data, args, report)
        except team.CallsBack:
            result, done = pass_by_pass(self, data, args, report)
        report(done=passes or done, total=passes or done)
        return result
