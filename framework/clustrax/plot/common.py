"""What the pictures share."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from sklearn.utils.validation import check_is_fitted

NOISE = (0.7, 0.7, 0.7)


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # It starts a back end, which a given Axes needs none of.

        ax = plt.subplots(layout="constrained")[1]
    return ax


def model_of(fitted: Any) -> Any:
    """An estimator's model, or else what was given."""
    if hasattr(fitted, "fit"):
        check_is_fitted(fitted)
    return getattr(fitted, "model_", fitted)


def labels_of(fitted: Any, X: Any) -> tuple[Int[np.ndarray, " n"], list[str]]:
    """Labels from 0 without gaps, or -1 for noise, and each one's name."""
    model, n = model_of(fitted), len(X)
    labels = np.asarray(getattr(model, "labels", getattr(model, "labels_", model)))
    if labels.shape != (n,) and hasattr(model, "predict"):
        labels = model.predict(X)
    if labels.shape != (n,):
        raise ValueError(f"X has {n} rows, and the labels have the shape {labels.shape}.")
    if labels.dtype.kind in "iu" and labels.min() >= -1 and labels.max() < max(n, 100):
        return labels.astype(np.intp), [str(i) for i in range(labels.max() + 1)]
    names, labels = np.unique(labels, return_inverse=True)
    return labels, [str(name) for name in names]


def colors(k: int) -> Float[np.ndarray, "k+1 3"]:
    """A color for each cluster, and the last for noise. Near numbers get far hues."""
    if k <= 9:
        return np.vstack([np.delete(colormaps["tab10"](range(10))[:, :3], 7, 0)[:k], NOISE])
    i = np.arange(k)
    shades = np.array([(0.75, 0.85), (0.9, 0.6), (0.45, 0.9)])[i % 3]
    return np.vstack([hsv_to_rgb(np.column_stack([(0.58 + 0.381966 * i) % 1, shades])), NOISE])


def sample(labels: Int[np.ndarray, " n"], size: int) -> Int[np.ndarray, " m"]:
    """About this many rows, shuffled. Small clusters get more than their share, to show."""
    counts, random = np.bincount(labels + 1).clip(1), np.random.default_rng(0)
    chances = np.maximum(size / len(labels), min(30, size / len(counts)) / counts)
    return random.permutation(np.flatnonzero(random.random(len(labels)) < chances[labels + 1]))
