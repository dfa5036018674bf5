from typing import ClassVar

from jaxtyping import Array, Float, PyTree

import clustrax as cx
from clustrax_plugins.update.wrapper import Wrapper


class Damped(Wrapper):
    """Move the centers only `rate` of the way that another update would."""

    inner: cx.Update
    rate: Float[Array, ""]
    by_value: ClassVar[bool] = True

    def __init__(self, inner: cx.Update, rate: float) -> None:
        self.inner, self.rate = inner, cx.settings.number("rate", rate, at_least=0, at_most=1)

    def start(self, centers: cx.Centers) -> tuple[cx.Centers, PyTree]:
        return self.inner.start(centers)

    def apply(
        self, data: cx.Data, centers: cx.Centers, stats: PyTree, state: PyTree
    ) -> tuple[cx.Centers, PyTree]:
        new, state = self.inner.apply(data, centers, stats, state)
        step = self.rate * (new.points - centers.points)
        return new._replace(points=centers.points + step), state
