"""Checked settings for pieces."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
from sklearn.utils import check_random_state


def count(name: str, value: Any, *, at_least: int = 1) -> int:
    """`value` as an int, which fixes a shape or a loop: another value compiles again."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < at_least:
        raise ValueError(f"{name} must be a whole number of at least {at_least}; got {value!r}.")
    return int(value)


def at_most_rows(name: str, value: Any, rows: int) -> int:
    """A count of clusters that there are rows for."""
    if count(name, value) > rows:
        raise ValueError(f"{name} must be at most the row count, n_samples={rows}; got {value}.")
    return int(value)


def number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Any:
    """`value` as a scalar array, so that it can be batched and changed without compiling again.

    A traced value passes unchecked.
    """
    if isinstance(value, jax.core.Tracer):
        return value
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if not (
        isinstance(value, Real)
        and math.isfinite(value)
        and (above is None or float(value) > above)
        and (at_least is None or float(value) >= at_least)
        and (at_most is None or float(value) <= at_most)
    ):
        limits = {"above": above, "at least": at_least, "at most": at_most}
        allowed = "".join(f", {word} {at}" for word, at in limits.items() if at is not None)
        raise ValueError(f"{name} must be a finite number{allowed}; got {value!r}.")
    return np.asarray(value, np.float64)


def optional(check: Callable[..., Any], name: str, value: Any, **limits: Any) -> Any:
    """None, or `value` after `count` or `number`."""
    return None if value is None else check(name, value, **limits)


def choice(name: str, value: Any, options: tuple) -> Any:
    """`value`, if it is one of the options."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    """`value`, if it is True or False."""
    return bool(choice(name, value, (True, False)))


def random_state(value: Any) -> np.random.RandomState:
    """scikit-learn's generator for None, a seed, or a generator."""
    if value is None or isinstance(value, np.random.RandomState):
        return check_random_state(value)
    return np.random.RandomState(count("random_state", value, at_least=0) % 2**32)


def piece(name: str, value: Any, hook: type) -> Any:
    """`value`, if it fulfils this hook's contract."""
    if not isinstance(value, hook):
        got = f"the class {value.__name__}" if isinstance(value, type) else repr(value)
        raise TypeError(f"{name} must be an instance of clustrax.{hook.__name__}; got {got}.")
    return value
