from jaxtyping import Array, Bool

import clustrax as cx
from clustrax_plugins.update.moments import Moments

_LEAST_GAP = 1 / 3


def apart(data: cx.Data, fit: cx.Fit) -> Bool[Array, ""]:
    """Whether soft centers have not collapsed onto one another.

    Their smallest gap must be a third of that between the plain means of the clusters' rows.
    """
    if fit.labels is None:
        raise ValueError("`apart` needs clusters: end each step with one that assigns rows.")
    centers = fit.centers
    moments = data.against(centers).sweep(Moments.of_labels, fit.labels)
    means = cx.Centers.at(centers.points + moments.to_mean, moments.mass > 0)
    fits_every_row = moments.error.sum() <= cx.kernels.rounding(centers.points) ** 2 * data.mass
    return (centers.smallest_gap >= _LEAST_GAP**2 * means.smallest_gap) | fits_every_row


apart.by_value = True  # type: ignore[attr-defined]
