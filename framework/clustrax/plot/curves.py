"""Pictures of scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from clustrax.inputs import as_table
from clustrax.metrics import silhouette_samples
from clustrax.plot.common import axes, colors, labels_of, model_of, sample

_SCORED = 5000
_DOTS = 50_000
_MOST_NAMED = 30


def elbow(choice: Any, ax: Axes | None = None) -> Axes:
    """The SSE for each k in a result of `choose_k`, with the best k and the runners-up marked."""
    ax = axes(ax)
    ax.plot(choice.ks, choice.sse, ".-", color="0.4")
    best, others = choice.ks == choice.best_k, np.isin(choice.ks, choice.runners_up)
    ax.plot(
        choice.ks[best], choice.sse[best], "o", color="tab:red", ms=9, label=f"k = {choice.best_k}"
    )
    ax.plot(
        choice.ks[others],
        choice.sse[others],
        "o",
        color="tab:blue",
        mfc="none",
        ms=9,
        label="runners-up",
    )
    ax.set(xlabel="clusters", ylabel="SSE")
    if choice.sse.max() > 10 * choice.sse.min() > 0:
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def silhouette(X: Any, fitted: Any, ax: Axes | None = None) -> Axes:
    """Each row's silhouette, sorted within its cluster, and their mean. Noise is left out.

    `fitted` may be labels.
    """
    X = as_table(X)
    labels, names = labels_of(fitted, X)
    rows = np.flatnonzero(labels >= 0)
    rows = rows[sample(np.zeros_like(rows), _SCORED)] if len(rows) else rows
    scores, labels = silhouette_samples(X[rows], labels[rows]), labels[rows]
    ax, shades, top = axes(ax), colors(len(names)), 0.0
    ticks: dict[float, str] = {}
    order = np.lexsort((-scores, labels))
    present, starts = np.unique(labels[order], return_index=True)
    gap = len(rows) / len(present) / 10
    for label, own in zip(present, np.split(scores[order], starts[1:]), strict=True):
        heights = top + np.arange(len(own) + 1)
        ax.fill_betweenx(
            heights, np.append(own, 0), step="post", color=shades[label], lw=0, rasterized=True
        )
        if heights.mean() > max(ticks, default=-np.inf) + len(rows) / 25:
            ticks[heights.mean()] = names[label]
        top += len(own) + gap
    ax.axvline(
        scores.mean(), color="black", linestyle="--", lw=1, label=f"mean {scores.mean():.2f}"
    )
    ax.set_yticks(list(ticks), list(ticks.values()), parse_math=False)
    ax.set(
        xlabel="silhouette",
        ylabel="cluster",
        xlim=(min(scores.min(), 0) - 0.05, 1),
        ylim=(top, -gap),
    )
    ax.legend(loc="lower right")
    return ax


def convergence(fitted: Any, ax: Axes | None = None) -> Axes:
    """The cost at each pass: see `Model.history`."""
    if not len(costs := getattr(model_of(fitted), "history", ())):
        raise TypeError("convergence needs an estimator or a model that was fitted by a loop.")
    ax = axes(ax)
    ax.plot(costs, ".-" if len(costs) < 100 else "-")
    ax.set(xlabel="step", ylabel="cost")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def decision_graph(fitted: Any, ax: Axes | None = None) -> Axes:
    """Each row's density against its distance to a denser row. Centers show their row numbers.

    `fitted` is a `DensityPeaks`, or a model that ends in `TopPeaks`.
    """
    graph: Any = getattr(model_of(fitted), "memo", None)
    if not hasattr(graph, "delta"):
        raise TypeError("decision_graph needs a fitted DensityPeaks, or a model from TopPeaks.")
    ax, n = axes(ax), len(graph.delta)
    # The rows that stand out are all drawn, and a sample of the crowd below them.
    shown = np.union1d(np.argsort(graph.delta)[-_DOTS // 5 :], sample(np.zeros(n, int), _DOTS))
    ax.plot(graph.density[shown], graph.delta[shown], ".", color="0.55", ms=4, rasterized=True)
    centers = np.flatnonzero(graph.is_center)
    ax.plot(graph.density[centers], graph.delta[centers], "o", color="tab:red")
    for row in centers if len(centers) <= _MOST_NAMED else ():
        at = graph.density[row], graph.delta[row]
        ax.annotate(str(row), at, xytext=(4, 4), textcoords="offset points", fontsize="small")
    ax.set(xlabel="density", ylabel="distance to a denser row")
    return ax
