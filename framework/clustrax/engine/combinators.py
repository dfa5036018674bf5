"""Steps made of steps."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import clustrax.settings as settings
from clustrax.compiling import Sealed, compiled
from clustrax.data import Data
from clustrax.engine.control import choose, repeat, run, run_one_of
from clustrax.hooks import Step
from clustrax.inputs import AnyArray
from clustrax.piece import check_order
from clustrax.registry import plugins
from clustrax.state import Fit, Status

Score = Callable[[Data, Fit], Float[Array, ""]]  # Lower is better.
Test = Callable[[Data, Fit], Bool[Array, ""]]


def cost(data: Data, fit: Fit) -> Float[Array, ""]:
    """The default score."""
    return fit.cost


cost.by_value = True  # type: ignore[attr-defined]


class Chain(Step):
    """Run steps one after another."""

    steps: tuple[Step, ...]
    stepwise: ClassVar[bool] = True
    by_value: ClassVar[bool] = True

    def __init__(self, *steps: Step) -> None:
        self.steps = _checked(steps)
        for before, step in itertools.pairwise(steps):
            check_order(before.ends[1], step.ends[0])

    @property
    def ends(self) -> tuple[Step, Step]:
        return self.steps[0].ends[0], self.steps[-1].ends[1]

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
    by_value: ClassVar[bool] = True

    def __init__(self, steps: Iterable[Step], score: Score = cost) -> None:
        self.steps, self.score = _checked(steps), score

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        def attempt(i: Any) -> Fit:
            return run_one_of(self.steps, i, data, fit, _fold_in(key, i))

        return _best(data, attempt, len(self.steps), self.score, "Trying")


class Restarts(Step):
    """`BestOf` one step with `times` keys.

    Runs are numbered from `first`, so that a long series can be taken in parts. An accelerator
    makes as many at once as it takes to keep it busy.
    """

    step: Step
    times: np.int32
    first: np.int32
    score: Score
    stepwise: ClassVar[bool] = True
    by_value: ClassVar[bool] = True

    def __init__(self, step: Step, times: int, score: Score = cost, *, first: int = 0) -> None:
        settings.piece("step", step, Step)
        self.step, self.score = step, score
        self.times = np.int32(settings.count("times", times))
        self.first = np.int32(settings.count("first", first, at_least=0))

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        def attempt(i: Any) -> Fit:
            return run(self.step, data, fit, restart_key(key, self.first + i))

        def best_of_group(group: Any) -> Fit:
            runs = jnp.minimum(group * width + jnp.arange(width, dtype=jnp.int32), self.times - 1)
            fits = jax.vmap(lambda i: Sealed.of(attempt(i)))(runs)
            scores = jax.vmap(lambda fit: run(self.score, data, fit.open()))(fits)
            return jax.tree.map(lambda a: a[first_best(scores)], fits).open()

        layout = data.layout
        if layout.stepwise or layout.is_parted or layout.hardware.is_cpu:
            return _best(data, attempt, self.times, self.score, "Restarts")
        slots = jax.eval_shape(lambda i: attempt(i).clusters, np.int32(0))
        width = layout.hardware.batch_width(layout.rows, data.columns, len(slots))
        return _best(data, best_of_group, -(-self.times // width), self.score, "Restarts")


class FirstOf(Step):
    """Run each step from the same start, until a fit passes `test`.

    If none does, the result is the last fit, with the status `REJECTED`.
    """

    steps: tuple[Step, ...]
    test: Test
    stepwise: ClassVar[bool] = True
    by_value: ClassVar[bool] = True

    def __init__(self, steps: Iterable[Step], test: Test) -> None:
        self.steps, self.test = _checked(steps), test

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        def attempt(i: Any) -> Fit:
            new = run_one_of(self.steps, i, data, fit, _fold_in(key, i))
            return new._replace(
                status=jnp.where(run(self.test, data, new), new.status, Status.REJECTED)
            )

        def more(state: tuple[Any, Fit]) -> Any:
            done, last = state
            return (done == 0) | ((done < len(self.steps)) & (last.status == Status.REJECTED))

        start = _first(data, attempt)
        return repeat(data, more, lambda state: (state[0] + 1, attempt(state[0])), start)[1]


class Improve(Step):
    """Try a step up to `times` times, for as long as `when` holds and the score falls.

    A try is thrown away unless it lowers the score by more than `tol` of its value. Of several
    steps, each takes over when the one before it has failed.
    """

    steps: tuple[Step, ...]
    when: Test | None
    times: np.int32
    score: Score
    tol: Float[Array, ""]
    stepwise: ClassVar[bool] = True
    reads_labels: ClassVar[bool] = True
    by_value: ClassVar[bool] = True

    def __init__(
        self,
        step: Step | Iterable[Step],
        when: Test | None = None,
        times: int = 1,
        score: Score = cost,
        tol: float = 0.0,
    ) -> None:
        self.steps = _checked(step if isinstance(step, Iterable) else [step])
        self.when, self.score = when, score
        self.times = np.int32(min(settings.count("times", times), 2**31 - 1))
        self.tol = settings.number("tol", tol, at_least=0)

    @property
    def step(self) -> Step | tuple[Step, ...]:
        return self.steps if len(self.steps) > 1 else self.steps[0]

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        assert fit is not None

        def more(state: tuple[Any, Any, Fit]) -> Array:
            tries, failures, best = state
            allowed = (failures < len(self.steps)) & (tries < self.times)
            if self.when is None:
                return allowed
            test = lambda: run(self.when, data, best)  # type: ignore[arg-type]  # noqa: E731
            if data.layout.stepwise:
                return allowed and test()
            return lax.cond(allowed, test, lambda: allowed)

        def body(state: tuple[Any, Any, Fit]) -> tuple[Any, Any, Fit]:
            tries, failures, best = state
            new = run_one_of(self.steps, failures, data, best, _fold_in(key, tries))
            better = run(_beats, data, self.score, new, best, self.tol)
            return tries + 1, failures + ~better, choose(better, _following(best, new), best)

        return repeat(data, more, body, (np.int32(0), np.int32(0), fit))[2]


class Sampled(Step):
    """Run a step on a sample of about `rows` rows, and keep only its centers."""

    step: Step
    rows: int
    gives_labels: ClassVar[bool] = False

    def __init__(self, step: Step, rows: int) -> None:
        settings.piece("step", step, Step)
        self.step, self.rows = step, settings.count("rows", rows)

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        sample = data.sample(self.rows, _fold_in(key, 1))
        start = None if fit is None else Fit.at(fit.centers)
        return Fit.at(run(self.step, sample, start, _fold_in(key, 0)).centers)


@compiled
def _following(old: Fit, new: Fit) -> Fit:
    """The new fit, as one more entry in the old one's history."""
    return new._replace(history=old.costing(new.cost).history)


def _best(data: Data, attempt: Callable[[Any], Fit], times: Any, score: Score, task: str) -> Fit:
    """The best of attempts 0 to `times` - 1. It holds two fits at a time."""

    def body(state: tuple[Any, Fit]) -> tuple[Any, Fit]:
        done, best = state
        if data.layout.stepwise:
            report(task=task, done=int(done), total=int(times))
        new = attempt(done)
        return done + 1, choose((done == 0) | run(_beats, data, score, new, best), new, best)

    report = plugins().hook.clustrax_progress
    done, best = repeat(data, lambda state: state[0] < times, body, _first(data, attempt))
    if data.layout.stepwise:
        report(task=task, done=int(done), total=int(done))
    return best


def _first(data: Data, attempt: Callable[[Any], Fit]) -> tuple[np.int32, Fit]:
    """Attempts made and a fit to start a loop with. A blank keeps the step in a program once."""
    if data.layout.stepwise:
        return np.int32(1), attempt(np.int32(0))
    blank = jax.eval_shape(lambda i: Sealed.of(attempt(i)), np.int32(0))
    return np.int32(0), jax.tree.map(jnp.zeros_like, blank).open()


_fold_in = jax.jit(jax.random.fold_in)


@jax.jit
def restart_key(key: PRNGKeyArray, i: Array) -> PRNGKeyArray:
    """The first run has the key as it is, so that more restarts never end worse."""
    return lax.select(i == 0, key, jax.random.fold_in(key, ~i))


def _beats(data: Data, score: Score, new: Fit, best: Fit, tol: Any = None) -> Bool[Array, ""]:
    scores = (jnp.asarray(score(data, fit), data.dtype) for fit in (new, best))
    return beats(*scores, tol)  # type: ignore[call-arg, arg-type]


def tie(dtype: np.dtype) -> float:
    """Two runs may reach one result in different slots, with costs that differ by this share."""
    return float(np.finfo(dtype).eps) ** 0.75


def beats(score: AnyArray, record: AnyArray, tol: Any = None) -> Bool[AnyArray, "..."]:
    """Whether a score is lower than the record by over `tol` of it, by default a `tie`."""
    xp: Any = record.__array_namespace__()
    tol = tie(record.dtype) if tol is None else tol
    finite = xp.where(xp.isfinite(record), record, 0)
    return score < xp.where(xp.isfinite(record), finite - tol * abs(finite), np.inf)


def better(best: Any, new: Any) -> Any:
    """Of two results on the host, that of lower `cost`, and the first in a tie."""
    return new if beats(np.asarray(new.cost), np.asarray(best.cost)) else best


def first_best(scores: Float[AnyArray, "... runs"], tol: Any = None) -> Int[AnyArray, "..."]:
    """The first run that no other `beats`."""
    xp: Any = scores.__array_namespace__()
    lowest = xp.where(xp.isnan(scores), np.inf, scores).min(-1, keepdims=True)
    return beats(lowest, scores, tol).argmin(-1)


def _checked(steps: Iterable[Step]) -> tuple[Step, ...]:
    steps = tuple(steps)
    if not steps:
        raise ValueError("At least one step is needed; got none.")
    for step in steps:
        settings.piece("Each step", step, Step)
    return steps
