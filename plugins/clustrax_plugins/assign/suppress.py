import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

import clustrax as cx
from clustrax_plugins.assign.overlapping import Overlapping


class Suppress(cx.Assign):
    """Losers keep `alpha` of their membership, and the winner gains the rest.

    `alpha=1` changes nothing. The losers are the "rival", which is the runner-up alone, or "all".
    """

    inner: cx.Assign
    alpha: Float[Array, ""]
    losers: str = eqx.field(static=True)

    def __init__(self, inner: cx.Assign, alpha: float = 0.3, losers: str = "rival") -> None:
        self.inner = cx.settings.piece("inner", inner, cx.Assign)
        self.alpha = cx.settings.number("alpha", alpha, at_least=0, at_most=1)
        self.losers = cx.settings.choice("losers", losers, ("rival", "all"))
        cx.check_order(inner, self)

    def objection(self, before: cx.Piece) -> str | None:
        if isinstance(before, Overlapping):
            return "it moves shares of one whole, and an overlapping row is wholly in each cluster"
        return None

    def member(self, tile: cx.Tile) -> cx.Membership:
        member = self.inner.member(tile)
        if member.ndim == 1:
            return member  # A hard assignment's losers have nothing to lose.
        k = len(member)
        keys = cx.kernels.sort_keys(member[::-1])[::-1]  # The first slot wins a tie.
        wins = keys == keys.max(0)
        loses = ~wins
        if self.losers == "rival" and k > 2:
            loses = keys == jnp.where(wins, -1, keys).max(0)
        lost = jnp.where(loses, (1 - self.alpha) * member, 0)
        return jnp.where(wins, member + lost.sum(0), member - lost)

    def weigh(self, tile: cx.Tile, member: cx.Membership) -> cx.Membership:
        return self.inner.weigh(tile, member)

    def label(self, tile: cx.Tile, member: cx.Membership) -> Int[Array, " rows"]:
        return self.inner.label(tile, member)

    def remember(self, tile: cx.Tile, member: cx.Membership) -> PyTree:
        return self.inner.remember(tile, member)

    def survey(self, data: cx.Data) -> PyTree:
        return self.inner.survey(data)
