"""`--report`: one HTML page that needs no other file, and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
import matplotlib
import numpy as np
from jaxtyping import Float, Int
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import clustrax
from clustrax import plot
from clustrax.cli.result import Result
from clustrax.cli.text import visible
from clustrax.plot.common import colors
from clustrax.tables.columns import Number
from clustrax.tables.grid import shortened
from clustrax.tables.model import TableModel

_MOST_TRAITS = 40  # Rows of the table of profiles.
_MOST_CLUSTERS = 100  # Its columns.
_DEGREES = 2**22  # Memberships drawn.


def page(
    result: Result,
    model: TableModel,
    fitted: Any,
    X: Float[np.ndarray, "m d"],
    labels: Int[np.ndarray, " m"],
) -> str:
    """`X` and `labels` are a sample of the rows, in coordinates."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("clustrax.cli", "."),
        autoescape=True,
        finalize=lambda value: visible(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    profiles = list(zip(*result.traits[:_MOST_CLUSTERS], strict=True))
    strongest = np.argsort([-max(abs(t.deviation) for t in row) for row in profiles], stable=True)
    pictures = _pictures(result, model, fitted, X, labels)
    return templates.get_template("report.html").render(
        result=result,
        colors=[to_hex(color) for color in colors(len(result.traits))],
        pictures=[(title, caption, _drawn(draw)) for title, caption, draw in pictures],
        profiles=[profiles[i] for i in sorted(strongest[:_MOST_TRAITS])],
        hidden=len(strongest[_MOST_TRAITS:]),
        version=clustrax.__version__,
    )


def _pictures(
    result: Result, model: TableModel, fitted: Any, X: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[str, str, Callable]]:
    columns: Any = model.preparation.columns
    shown, names, caption = X, None, "Rows seen along the two axes on which they vary most."
    if len(columns) <= 2 and all(isinstance(column, Number) for column in columns):
        shown = X * [column.unit for column in columns] + [column.shift for column in columns]
        names, caption = [visible(shortened(c.name)) for c in columns], "Rows in the file's units."
    caption += " Each number marks a cluster's mean."
    yield "Clusters", caption, lambda ax: plot.clusters(shown, labels, ax, names=names)
    if model.model.is_soft:
        rows = np.random.default_rng(0).permutation(len(X))[: _DEGREES // len(model.ranks)]
        degrees = model.degrees(X[rows])
        caption = "Pale or mixed colors are rows that clusters share."
        yield (
            "Memberships",
            caption,
            lambda ax: plot.memberships(shown[rows], degrees, ax, names=names),
        )
        caption = "How much of each cluster also belongs to another."
        yield "Overlaps", caption, lambda ax: plot.overlaps(X[rows], degrees, ax)
    if 1 < len(np.unique(own := labels[labels >= 0])) < min(len(own), 1000):
        caption = "Near 1, a row is well inside its cluster; below 0, it is nearer to another."
        yield "Silhouette", caption, lambda ax: plot.silhouette(X, labels, ax)
    if result.choice is not None:
        caption = "The squared error of k-means for each k. Past a good k, it falls slowly."
        yield "Elbow", caption, lambda ax: plot.elbow(result.choice, ax)
    if len(fitted.history):
        caption = "The cost at each pass of the last loop, and each improvement after it."
        yield "Convergence", caption, lambda ax: plot.convergence(fitted, ax)
    if hasattr(fitted.memo, "delta"):
        caption = "Centers are dense rows that are far from any denser one."
        yield "Decision graph", caption, lambda ax: plot.decision_graph(fitted, ax)


def _drawn(draw: Callable) -> str:
    """An SVG picture in base64. Its text is left to the browser, which has fonts for any script."""
    style = {
        "svg.fonttype": "none",
        "svg.hashsalt": "",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        picture, file = Figure((5.6, 4.4), layout="constrained"), io.BytesIO()
        draw(picture.subplots())
        picture.savefig(file, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return base64.b64encode(file.getvalue()).decode()
