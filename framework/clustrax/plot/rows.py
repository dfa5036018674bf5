"""Pictures of the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from clustrax.inputs import as_table, check_finite
from clustrax.plot.common import axes, colors, labels_of, model_of, sample

_DOTS = 20_000
_MOST_CIRCLED, _MOST_NAMED = 20, 100


def clusters(
    X: Any, fitted: Any, ax: Axes | None = None, *, names: Sequence[str] | None = None
) -> Axes:
    """The rows in their clusters' colors, and each center with its number. Noise is gray.

    Args:
        X: The rows of the fit, or another number of new ones.
            More than two columns are projected on their principal axes.
        fitted: Labels will do too. The centers are then the clusters' means.
        names: Those of the columns, if X is not a data frame.
    """
    view = _View.of(X, fitted, names)
    return view.draw(axes(ax), colors(len(view.names))[view.labels])


def memberships(
    X: Any, fitted: Any, ax: Axes | None = None, *, names: Sequence[str] | None = None
) -> Axes:
    """As `clusters`, with colors mixed by membership, and paler for a row that is shared more.

    `fitted` may be the memberships [n, k] themselves.
    """
    model = model_of(fitted)
    is_model = hasattr(model, "memberships")
    view = _View.of(X, model if is_model else np.asarray(model).argmax(1), names)
    degrees = model.memberships(view.rows) if is_model else np.asarray(model)[view.picks]
    shares = degrees / degrees.sum(1, keepdims=True).clip(1e-30)
    strength = 0.15 + 0.85 * shares.max(1, keepdims=True)
    mixed = shares**2 @ colors(shares.shape[1])[:-1] / (shares**2).sum(1, keepdims=True).clip(1e-30)
    return view.draw(axes(ax), (1 - strength + strength * mixed).clip(0, 1))


def overlaps(X: Any, fitted: Any, ax: Axes | None = None) -> Axes:
    """For each cluster, how much of its membership it shares with each other one.

    `fitted` may be the memberships [n, k] themselves.
    """
    X, model = as_table(X), model_of(fitted)
    picks = sample(np.zeros(len(X), int), _DOTS // 4)
    is_model = hasattr(model, "memberships")
    degrees = model.memberships(X[picks]) if is_model else np.asarray(model, float)[picks]
    shared = np.stack([np.minimum(own[:, None], degrees).sum(0) for own in degrees.T])
    shared = 100 * shared / shared.diagonal().clip(1e-30)[:, None]
    np.fill_diagonal(shared, np.nan)
    ax = axes(ax)
    image = ax.imshow(shared, "Blues", vmin=0, vmax=np.nanmax(shared, initial=1))
    ax.figure.colorbar(image, ax=ax, label="% shared")
    ax.set(xlabel="shared with cluster", ylabel="cluster")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(13, integer=True))
    return ax


class _View(NamedTuple):
    """A sample of the rows, and the centers, in a plane."""

    picks: Int[np.ndarray, " m"]
    rows: Float[np.ndarray, "m d"]
    labels: Int[np.ndarray, " m"]
    names: list[str]
    dots: Float[np.ndarray, "m 2"]
    centers: Float[np.ndarray, "k 2"]
    titles: list[str]

    @classmethod
    def of(cls, X: Any, fitted: Any, columns: Sequence[str] | None) -> "_View":
        table = as_table(X)
        titles = list(columns or getattr(X, "columns", ())) or ["column 0", "column 1"]
        labels, names = labels_of(fitted, table)
        picks = sample(labels, _DOTS)
        rows, labels = np.asarray(table[picks]), labels[picks]
        check_finite(rows, "A sample of X")
        model, x = model_of(fitted), rows.astype(np.float64)
        centers = np.asarray(getattr(model, "centers", np.zeros((0, 0))))[: len(names)]
        if centers.shape != (len(names), x.shape[1]):
            centers = np.full((len(names), x.shape[1]), np.nan)
            for label in np.unique(labels[labels >= 0])[: 10 * _MOST_NAMED]:
                centers[label] = x[labels == label].mean(0)
        if x.shape[1] == 1:
            spread = np.random.default_rng(0).uniform(-0.3, 0.3, len(x))
            x, centers = np.c_[x, labels + spread], np.c_[centers, np.arange(len(centers))]
            titles = [titles[0], "cluster"]
        elif x.shape[1] > 2 and np.ptp(x, axis=0).any():
            plane = PCA(2, random_state=0).fit(x[:5000] - x[0])
            x, centers = ((a - x[0] - plane.mean_) @ plane.components_.T for a in (x, centers))
            shares = enumerate(plane.explained_variance_ratio_, 1)
            titles = [f"principal axis {i} ({share:.0%} of the variance)" for i, share in shares]
        return cls(picks, rows, labels, names, x[:, :2], centers[:, :2], titles)

    def draw(self, ax: Axes, shades: Float[np.ndarray, "m 3"]) -> Axes:
        area = np.clip(20_000 / len(self.dots), 2.5, 25)
        ax.scatter(self.dots[:, 0], self.dots[:, 1], area, shades, linewidths=0, rasterized=True)
        k, (x, y) = len(self.names), self.centers.T
        is_few = k <= _MOST_CIRCLED  # Among more, a disc would hide its cluster.
        ax.scatter(
            x, y, 300 if is_few else 8, "white", edgecolors=colors(k)[:-1].tolist(), alpha=0.9
        )
        style: dict = {"size": 10 if is_few else 7, "ha": "center", "va": "center_baseline"}
        style |= {
            "parse_math": False,
            "path_effects": [withStroke(linewidth=2, foreground="white")],
        }
        for name, (x, y) in zip(self.names, self.centers, strict=True) if k <= _MOST_NAMED else ():
            if np.isfinite(x + y):
                ax.text(x, y, name, **style)
        ax.set_xlabel(self.titles[0], parse_math=False)
        ax.set_ylabel(self.titles[1], parse_math=False)
        return ax
