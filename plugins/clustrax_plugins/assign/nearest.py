from typing import ClassVar

from jaxtyping import Array, Int

import clustrax as cx


class Nearest(cx.Assign):
    """Each row belongs to its nearest center, the first in a tie."""

    by_value: ClassVar[bool] = True

    def member(self, tile: cx.Tile) -> Int[Array, " rows"]:
        return tile.nearest
