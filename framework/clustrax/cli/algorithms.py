"""From the command's options to an estimator."""

import ast
import contextlib
import difflib
from typing import Any, NamedTuple

from clustrax.tables.columns import key, locate

_BREATHING_ROWS = 50_000
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Request(NamedTuple):
    algorithm: str
    k: int | None
    settings: list[str]
    seed: int

    def estimator(self) -> tuple[Any, bool]:
        """The estimator, and whether its count of clusters is still to be chosen."""
        kind = _named(self.algorithm)
        estimator, given = kind(), dict(map(_setting, self.settings))
        defaults = estimator.get_params(deep=False)
        if unknown := [name for name in given if name not in defaults]:
            raise ValueError(
                f"{kind.__name__} has no parameter {unknown[0]!r}. It has {', '.join(defaults)}."
            )
        if self.k is not None:
            if "n_clusters" not in defaults:
                raise ValueError(f"{kind.__name__} finds the number of clusters: leave out -k.")
            if given.setdefault("n_clusters", self.k) != self.k:
                raise ValueError("-k and --set n_clusters differ. Give one of them.")
        if given.get("distance_threshold") is not None and "n_clusters" in defaults:
            given.setdefault("n_clusters", None)
        ours = {"random_state": self.seed} if "random_state" in defaults else {}
        ours |= {"sample_size": _BREATHING_ROWS} if kind.__name__ == "BreathingKMeans" else {}
        is_open = "n_clusters" not in given and defaults.get("n_clusters") is not None
        return estimator.set_params(**ours | given), is_open


def _named(name: str) -> type:
    from clustrax.api import Estimator, plugins

    registry = plugins()
    kinds = {
        own: piece
        for own, piece in registry.pieces.items()
        if isinstance(piece, type) and issubclass(piece, Estimator)
    }
    if found := locate(name, list(kinds)):
        return kinds[found]
    if found := locate(name, list(registry.pieces)):
        hint = f"{found} is not an estimator that clusters."
    else:
        keys = {key(own): own for own in kinds}
        near = [keys[each] for each in difflib.get_close_matches(key(name), keys, 1)]
        hint = f"There is no algorithm {name!r}." + (f" Did you mean {near[0]}?" if near else "")
    broken = "".join(f" The plugin {plugin} failed to load." for plugin in registry.failures)
    raise ValueError(f"{hint} Choose from {', '.join(sorted(kinds))}.{broken}")


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE; got {text!r}.")
    name = name.replace("-", "_")
    with contextlib.suppress(ValueError, SyntaxError):
        return name, ast.literal_eval(value)
    return name, _WORDS.get(value.lower(), value)
