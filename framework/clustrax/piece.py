"""What all pieces share: they say what they cannot work with, and print as they were written."""

import inspect
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

_WIDTH = 88


class Piece(eqx.Module):
    """The base of all hooks."""

    # True: it needs all rows on one device, so `fit` refuses a stream or a sharded table.
    in_memory: ClassVar[bool] = False
    # True: it works on the host, so `fit` refuses it under jit and vmap.
    on_host: ClassVar[bool] = False
    # True: the step before it must have assigned the rows.
    reads_labels: ClassVar[bool] = False
    # True: it knows a row only by its values and weight, so copies may be merged. Not inherited.
    by_value: ClassVar[bool] = False

    def objection(self, before: "Piece") -> str | None:
        """Why this piece cannot work with the one before it, if it cannot.

        A Transform or a Step is asked of the one it follows, an Update of its Assign, a Stop of
        both, and a Fusion of the step before it.
        """
        return None

    def check_stats(self, stats: Any, *names: str) -> None:
        """Refuse an Update's statistics unless they have these fields and methods."""
        if missing := [name for name in names if not hasattr(stats, name)]:
            raise TypeError(
                f"{type(self).__name__} cannot work with the statistics {type(stats).__name__}: it"
                f" needs {', '.join(missing)}, as those of Mean have. See docs/plugins.md."
            )

    def arguments(self) -> Iterator[tuple[str | None, Any]]:
        """Those that build it, less any defaults. A name of None stands for a position."""
        for i, (name, about) in enumerate(
            inspect.signature(type(self).__init__).parameters.items()
        ):
            value = getattr(self, name, about.default)
            if i == 0 or value is about.empty or _text(value) == _text(about.default):
                continue
            if about.kind is about.VAR_POSITIONAL:
                yield from ((None, each) for each in value)
            else:
                is_plain = about.default is about.empty and about.kind is not about.KEYWORD_ONLY
                yield None if is_plain else name, value

    def __repr__(self) -> str:
        parts = [(f"{name}=" if name else "") + _text(value) for name, value in self.arguments()]
        return type(self).__name__ + _enclosed("(", parts, ")")


def check_order(*pieces: Piece) -> None:
    """Raise the first objection of a piece to the one before it."""
    for before, piece in itertools.pairwise(pieces):
        reason = type(piece).objection(piece, before)  # Binding a Module's method is slow.
        if piece.reads_labels and not getattr(before, "gives_labels", True):
            reason = "it needs clusters, and gets only centers. Put a loop, such as Lloyd, between"
        if reason:
            raise ValueError(
                f"{type(piece).__name__} cannot work with {type(before).__name__}: {reason}."
            )


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        is_known = value.ndim == 0 and not isinstance(value, jax.core.Tracer)
        return repr(value.item()) if is_known else f"{value.dtype}{list(value.shape)}"
    if type(value) in (list, tuple):
        return _enclosed("[", list(map(_text, value)), "]")
    if isinstance(value, tuple):  # Such as an optimizer.
        return f"{type(value).__name__}(...)"
    return value.__name__ if inspect.isfunction(value) else repr(value)


def _enclosed(start: str, parts: list[str], end: str) -> str:
    if len(line := ", ".join(parts)) < _WIDTH - 16 and "\n" not in line:
        return start + line + end
    return start + "\n" + textwrap.indent("".join(f"{part},\n" for part in parts), "    ") + end
