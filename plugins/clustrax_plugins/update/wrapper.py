import equinox as eqx
from jaxtyping import Array, Float, PyTree

import clustrax as cx


class Wrapper(cx.Update):
    """An update that leaves statistics and cost to another."""

    inner: eqx.AbstractVar[cx.Update]

    def __check_init__(self) -> None:
        cx.settings.piece("inner", self.inner, cx.Update)

    def objection(self, before: cx.Piece) -> str | None:
        cx.check_order(before, self.inner)
        return None

    def stats(self, tile: cx.Tile, pull: cx.Membership) -> PyTree:
        return self.inner.stats(tile, pull)

    def cost(self, centers: cx.Centers, stats: PyTree) -> Float[Array, ""]:
        return self.inner.cost(centers, stats)
