from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

import clustrax as cx
from clustrax_plugins.judge.split_test import Halves, split


class Relocate(cx.Step):
    """Merge the two closest centers, and give the spare one to a cluster that looks like two.

    That is the one with the widest split, of the others that `SplitTest` flags. If there is none,
    no center moves.
    """

    stepwise: ClassVar[bool] = True
    reads_labels: ClassVar[bool] = True
    gives_labels: ClassVar[bool] = False

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        assert fit is not None
        return _relocated(fit.centers, split(data, fit))


@cx.compiled
def _relocated(centers: cx.Centers, halves: Halves) -> cx.Fit:
    neighbors, gaps = centers.neighbors
    a = gaps.argmin()
    b, points = neighbors[a], centers.points
    share = halves.mass[b] / (halves.mass[a] + halves.mass[b])
    merged = points[a] + jnp.nan_to_num(share) * (points[b] - points[a])

    widths = jnp.where(halves.flagged, halves.gaps, 0).at[a].set(0).at[b].set(0)
    widest = widths.argmax()
    one, other = halves.points[:, widest]
    moved = points.at[a].set(merged).at[b].set(one).at[widest].set(other)
    return cx.Fit.at(cx.Centers.at(jnp.where(widths[widest] > 0, moved, points), centers.active))
