"""What the files in tests/models hold. Run it to add the file of a new format version."""

from pathlib import Path

import numpy as np
import optax
import pandas as pd
from typer.testing import CliRunner

import clustrax as cx
import clustrax_plugins as p
from clustrax.cli import app
from clustrax.storage import VERSION
from customers import text
from reference import blobs

FOLDER = Path(__file__).with_name("models")


def fitted(X):
    counted = ["KMeans", "BreathingKMeans", "MiniBatchKMeans", "PenaltyKMeans", "FuzzyCMeans"]
    counted += ["RivalSuppressedFCM", "KHarmonicMeans", "OverlappingKMeans", "NMF"]
    counted += ["DensityPeaks", "MCFDensityPeaks", "AgglomerativeClustering"]
    models = {name: getattr(cx, name)(3).fit(X) for name in counted}
    models["DBSCAN"] = cx.DBSCAN(2.0).fit(X)
    seeded = cx.KMeans(3, random_state=np.random.RandomState(0), dtype=np.float32)
    models["named columns"] = seeded.fit(pd.DataFrame(X, columns=list("abc")))
    hybrid = cx.Algorithm(
        transform=[p.Standardize(), p.MinMax(), p.Factorize(3), p.UnitLength()],
        init=p.DensitySeeds(6),
        assign=p.Suppress(p.Harmonic()),
        update=p.Gradient(optax.adam(0.02)),
        stop=p.MaxIter(20),
        fuse=cx.Fuse(p.Linkage(), 3),
    )
    return models | {"hybrid": cx.fit(hybrid, X)}


def answers(model, X):
    """What a model says of new rows, and its centers after it has taken them in."""
    X = pd.DataFrame(X, columns=list("abc")) if hasattr(model, "feature_names_in_") else X
    found = [model.transform(X) if isinstance(model, cx.NMF) else model.memberships(X)]
    if hasattr(type(model), "memberships_"):
        found.append(model.memberships_)
    if isinstance(model, cx.DensityPeaks):
        found.append(model.select(2).labels_)
    if hasattr(model, "partial_fit"):
        found.append(model.partial_fit(X).cluster_centers_)
    return found


if __name__ == "__main__":
    import copy
    import tempfile

    X = blobs(60, 3, 3)[0]
    X -= X.min()
    models, new = fitted(X[:45]), X[45:]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.csv").write_text(text(), "utf-8")
        CliRunner().invoke(app, ["fit", f"{folder}/in.csv", "--model", f"{folder}/model.cx"])
        table = cx.load(f"{folder}/model.cx")
    expected = {name: answers(copy.deepcopy(model), new) for name, model in models.items()}
    FOLDER.mkdir(exist_ok=True)
    content = {"models": models, "new": new, "expected": expected, "table": table}
    cx.save(content, FOLDER / f"version-{VERSION}.cx")
