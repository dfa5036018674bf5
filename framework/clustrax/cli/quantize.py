"""Color quantization."""

import numpy as np

from clustrax.cli.images import Picture
from clustrax.registry import plugins


def reduce_colors(picture: Picture, k: int, seed: int) -> tuple[Picture, int]:
    """The picture in at most k colors, and how many it has. A pixel counts as much as it shows."""
    colors, alpha = picture.colors, picture.alpha
    bits, channels = 8 * colors.itemsize, colors.shape[2]
    shifts = bits * np.arange(channels, dtype=np.int32)

    # Distinct colors, weighted, are the same problem as all the pixels, and far fewer.
    codes = np.einsum("hwc,c", colors, 1 << shifts)
    opacity = alpha.ravel() if alpha is not None and alpha.any() else None
    weights = np.bincount(codes.ravel(), opacity, 1 << bits * channels)
    present = np.flatnonzero(weights)
    distinct = (present[:, None] >> shifts & (1 << bits) - 1).astype(colors.dtype)

    palette, labels = distinct, np.arange(len(distinct))
    if len(distinct) > k:
        kmeans = plugins().pieces["KMeans"](k, random_state=seed)
        kmeans.fit(distinct, sample_weight=weights[present])
        palette, labels = np.rint(kmeans.cluster_centers_).astype(colors.dtype), kmeans.labels_
    entries = np.zeros(len(weights), np.int32)  # A color that never shows gets the first.
    entries[present] = labels
    return picture._replace(colors=palette[entries[codes]]), len(np.unique(palette, axis=0))
