from typing import ClassVar

from jaxtyping import Array, Bool

import clustrax as cx


class NoChange(cx.Stop):
    """Stop when no row has changed its label."""

    by_value: ClassVar[bool] = True

    def __call__(self, data: cx.Data, old: cx.Fit, new: cx.Fit) -> Bool[Array, ""]:
        return new.changed == 0
