from jaxtyping import Array, Bool

import clustrax as cx


class NoChange(cx.Stop):
    """Stop when no row has changed its label."""

    def __call__(self, data: cx.Data, old: cx.Fit, new: cx.Fit) -> Bool[Array, ""]:
        return new.changed == 0
