"""Steps made of steps."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

import clustrax.settings as settings
from clustrax.compiling import Sealed, call, compiled
from clustrax.data import Data
from clustrax.engine.control import choose, repeat, run
from clustrax.engine.iterate import require
from clustrax.hooks import Step
from clustrax.registry import plugins
from clustrax.state import Fit

Score = Callable[[Data, Fit], Float[Array, ""]]  # Lower is better.


def cost(data: Data, fit: Fit) -> Float[Array, ""]:
    """The default score."""
    return fit.cost


class Chain(Step):
    """Run steps one after another."""

    steps: tuple[Step, ...]
    stepwise: ClassVar[bool] = True

    def __init__(self, *steps: Step) -> None:
        self.steps = _checked(steps)

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        for i, step in enumerate(self.steps):
            fit = run(step, data, fit, _fold_in(key, i))
        assert fit is not None
        return fit


class BestOf(Step):
    """Run each step from the same start, and keep the fit of lowest score, the first in a tie."""

    steps: tuple[Step, ...]
    score: Score
    stepwise: ClassVar[bool] = True

    def __init__(self, steps: Iterable[Step], score: Score = cost) -> None:
        self.steps, self.score = _checked(steps), score

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        best = None
        for i, step in enumerate(self.steps):
            new = run(step, data, fit, _fold_in(key, i))
            best = new if best is None else choose(_beats(self.score, data, new, best), new, best)
        assert best is not None
        return best


class Restarts(Step):
    """`BestOf` one step with `times` keys. It is compiled once, and holds two fits at a time.

    Runs are numbered from `first`, so that a long series can be taken in parts.
    """

    step: Step
    times: np.int32
    first: np.int32
    score: Score
    stepwise: ClassVar[bool] = True

    def __init__(self, step: Step, times: int, score: Score = cost, *, first: int = 0) -> None:
        require("step", step, Step)
        self.step, self.score = step, score
        self.times = np.int32(settings.count("times", times))
        self.first = np.int32(settings.count("first", first, at_least=0))

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        def attempt(i: Array | int) -> Fit:
            # The first uses the key as it is, so that more restarts never end worse.
            return run(self.step, data, fit, _first_or_folded(key, self.first + i))

        def body(state: tuple[Any, Fit]) -> tuple[Any, Fit]:
            done, best = state
            if data.layout.stepwise:
                report(task="Restarts", done=int(done), total=int(self.times))
            new = attempt(done)
            return done + 1, choose((done == 0) | _beats(self.score, data, new, best), new, best)

        report = plugins().hook.clustrax_progress
        if data.layout.stepwise:
            start = np.int32(1), attempt(0)
        else:  # A blank first fit keeps the step in the program once.
            blank = jax.eval_shape(lambda: Sealed.of(attempt(0)))
            start = np.int32(0), jax.tree.map(jnp.zeros_like, blank).open()
        done, best = repeat(data, lambda state: state[0] < self.times, body, start)
        if data.layout.stepwise:
            report(task="Restarts", done=int(done), total=int(done))
        return best


class Improve(Step):
    """Try a step up to `times` times, for as long as `when` holds and the score falls.

    A try that does not lower the score is thrown away.
    """

    step: Step
    when: Callable[[Data, Fit], Bool[Array, ""]] | None
    times: int
    score: Score
    stepwise: ClassVar[bool] = True

    def __init__(
        self,
        step: Step,
        when: Callable[[Data, Fit], Bool[Array, ""]] | None = None,
        times: int = 1,
        score: Score = cost,
    ) -> None:
        require("step", step, Step)
        self.step, self.when, self.score = step, when, score
        self.times = settings.count("times", times)

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        if fit is None or fit.labels is None:
            raise ValueError("Improve needs a fit to beat: put a step that assigns rows before it.")

        def more(state: tuple[Array, Array, Fit]) -> Array:
            tries, improving, best = state
            allowed = improving & (tries < self.times)
            if self.when is None or (data.layout.stepwise and not allowed):
                return allowed
            return allowed & call(self.when, data, best)

        def body(state: tuple[Array, Array, Fit]) -> tuple[Array, Array, Fit]:
            tries, _, best = state
            new = run(self.step, data, best, _fold_in(key, tries))
            better = _beats(self.score, data, new, best)
            return tries + 1, better, choose(better, new, best)

        return repeat(data, more, body, (jnp.int32(0), jnp.bool(True), fit))[2]


_fold_in = jax.jit(jax.random.fold_in)


@jax.jit
def _first_or_folded(key: PRNGKeyArray, i: Array) -> PRNGKeyArray:
    return lax.select(i == 0, key, jax.random.fold_in(key, ~i))


@compiled
def _beats(score: Score, data: Data, new: Fit, best: Fit) -> Bool[Array, ""]:
    record = score(data, best)
    return score(data, new) < jnp.where(jnp.isnan(record), jnp.inf, record)


def _checked(steps: Iterable[Step]) -> tuple[Step, ...]:
    steps = tuple(steps)
    if not steps:
        raise ValueError("At least one step is needed; got none.")
    for step in steps:
        require("Each step", step, Step)
    return steps
