"""The short way to write the common chain."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from jaxtyping import PRNGKeyArray

import clustrax.settings as settings
from clustrax.data import Data
from clustrax.engine.combinators import Chain
from clustrax.engine.fuse import Fuse
from clustrax.engine.iterate import Iterate
from clustrax.hooks import Assign, Fusion, Index, Step, Stop, Transform, Update
from clustrax.piece import check_order
from clustrax.state import Fit


class Algorithm(Step):
    """Transform the rows, seed, iterate, then fuse.

    Args:
        transform: One or several, or estimators such as `NMF` that have one `as_transform`.
            Only the outermost Algorithm may have any.
        init: An `Init`, or any step or Algorithm whose result is the start.
        assign, update, stop: The loop. Give all three, or none if `init` assigns the rows.
        fuse: A `Fusion`, or `Fuse(fusion, n_clusters)` to end at a given count.

    Example:
        >>> Algorithm(init=KMeansPP(8), assign=Nearest(), update=Mean(), stop=NoChange())
    """

    transforms: tuple[Transform, ...]
    chain: Chain
    stepwise: ClassVar[bool] = True

    def __init__(
        self,
        *,
        transform: Transform | Sequence[Transform] | None = None,
        init: Step,
        assign: Assign | None = None,
        update: Update | None = None,
        fuse: Fusion | Fuse | None = None,
        stop: Stop | None = None,
    ) -> None:
        if transform is None:
            transform = ()
        self.transforms = tuple(
            settings.piece("transform", getattr(piece, "as_transform", piece), Transform)
            for piece in (transform if isinstance(transform, Sequence) else (transform,))
        )
        settings.piece("init", init, Step)
        steps = [init]
        if any(piece is not None for piece in (assign, update, stop)):
            steps.append(Iterate(assign, update, stop))  # type: ignore[arg-type]
        if fuse is not None:
            steps.append(fuse if isinstance(fuse, Fuse) else Fuse(fuse))
        check_order(*(piece for piece in self.transforms if not isinstance(piece, Index)))
        self.chain = Chain(*steps)

    @property
    def ends(self) -> tuple[Step, Step]:
        return self.chain.ends

    def arguments(self) -> Iterator[tuple[str | None, Any]]:
        if self.transforms:
            yield "transform", self.transforms if len(self.transforms) > 1 else self.transforms[0]
        yield "init", self.chain.steps[0]
        for step in self.chain.steps[1:]:
            if isinstance(step, Fuse):
                yield "fuse", step if step.n_clusters else step.fusion
            else:
                yield from ((name, getattr(step, name)) for name in ("assign", "update", "stop"))

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        if self.transforms:
            name = type(self.transforms[0]).__name__
            raise ValueError(f"All steps share one space: move {name} to the outermost Algorithm.")
        return self.chain(data, fit, key)
