"""An algorithm, taken apart for running."""

from typing import Any, NamedTuple

import jax

import clustrax.settings as settings
from clustrax.engine.algorithm import Algorithm
from clustrax.engine.combinators import Sampled
from clustrax.engine.iterate import Iterate
from clustrax.hooks import Index, Init, Step, Transform
from clustrax.piece import Piece
from clustrax.registry import plugins


class Recipe(NamedTuple):
    step: Step
    transforms: tuple[Transform, ...]  # Those that move rows.
    indexes: tuple[Index, ...]  # Given or needed, in the order to build.

    @classmethod
    def of(cls, algorithm: Step, shortcuts: bool) -> "Recipe":
        settings.piece("algorithm", algorithm, Step)
        step: Step = algorithm
        transforms: tuple[Transform, ...] = ()
        if isinstance(algorithm, Algorithm):
            step, transforms = algorithm.chain, algorithm.transforms
        if shortcuts:
            step = jax.tree.map(_shortcut, step, is_leaf=lambda node: isinstance(node, Iterate))
        given = {type(piece): piece for piece in transforms if isinstance(piece, Index)}
        indexes: dict[type, Index] = {}

        def add(tree: Any) -> None:
            for piece in jax.tree.leaves(tree, is_leaf=_has_needs):
                for kind in getattr(piece, "needs", ()):
                    add(index := given.get(kind) or kind())
                    indexes[kind] = index

        add((step, *given.values()))
        moving = tuple(piece for piece in transforms if not isinstance(piece, Index))
        return cls(step, moving, tuple((indexes | given).values()))

    def slots(self, n: int) -> int:
        """The most centers that an Init asks of these n rows."""
        k = max((init.n_clusters for init in pieces(self.step, Init)), default=1)
        return settings.at_most_rows("n_clusters", k, n)

    def check_traceable(self) -> None:
        if piece := self.on_host:
            raise TypeError(f"{piece} runs on the host: not under jit or vmap, or in a batch.")

    @property
    def on_host(self) -> str | None:
        """The name of a piece that cannot be traced, if there is one."""
        found = jax.tree.leaves(tuple(self), is_leaf=lambda node: getattr(node, "on_host", False))
        return next((type(a).__name__ for a in found if getattr(a, "on_host", False)), None)

    @property
    def in_memory(self) -> str | None:
        """The name of a piece that needs all rows on one device, if there is one."""

        def does(node: Any) -> bool:
            return _has_needs(node) or getattr(node, "in_memory", False)

        found = jax.tree.leaves(
            tuple(self), is_leaf=lambda node: does(node) or isinstance(node, Sampled)
        )
        return next((type(piece).__name__ for piece in found if does(piece)), None)

    @property
    def by_value(self) -> bool:
        """Whether every piece and score allows copies of a row to be merged."""
        return not self.indexes and _is_by_value(self.step)


def pieces(tree: Any, kind: type) -> list:
    """The outermost pieces of this kind, in order."""
    found = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in found if isinstance(node, kind)]


def _is_by_value(node: Any) -> bool:
    if not isinstance(node, Piece):
        return not callable(node) or getattr(node, "by_value", False)
    parts = jax.tree.leaves(
        node, is_leaf=lambda part: part is not node and (isinstance(part, Piece) or callable(part))
    )
    return vars(type(node)).get("by_value", False) and all(map(_is_by_value, parts))


def _has_needs(node: Any) -> bool:
    return bool(getattr(node, "needs", ()))


def _shortcut(node: Any) -> Any:
    return (isinstance(node, Iterate) and plugins().hook.clustrax_shortcut(step=node)) or node
