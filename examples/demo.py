"""Cluster a photo and a table that scikit-learn ships, three ways: demo.py [FOLDER]."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import clustrax as cx
from clustrax_plugins import KMeansPP, Mean, Nearest, NoChange, Standardize


def photo(path: Path) -> None:
    """With the scikit-learn interface."""
    image = load_sample_image("china.jpg")
    kmeans = cx.KMeans(n_clusters=16, random_state=0).fit(image.reshape(-1, 3))
    reduced = np.rint(kmeans.cluster_centers_).astype(np.uint8)[kmeans.labels_]

    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = {"The photo": image, "In 16 colors": reduced.reshape(image.shape)}
    for axes, (title, pixels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.imshow(pixels)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)
    print(f"Photo: {len(reduced):,} pixels in 16 colors. See {path}")


def table(path: Path) -> None:
    """With a composition of pieces."""
    wines, cultivars = load_wine(return_X_y=True)
    algorithm = cx.Algorithm(
        transform=Standardize(), init=KMeansPP(3), assign=Nearest(), update=Mean(), stop=NoChange()
    )
    model = cx.fit(algorithm, wines, restarts=10)
    agreement = adjusted_rand_score(cultivars, model.labels)

    figure = Figure(figsize=(6.5, 5), layout="constrained")
    axes = cx.plot.clusters(scale(wines), model.labels, figure.subplots())
    axes.set_title("Wines, clustered on 13 measurements")
    figure.savefig(path)
    print(
        f"Table: {len(wines)} wines in 3 clusters, ARI {agreement:.2f} with their cultivars."
        f" See {path}"
    )


def report(path: Path) -> None:
    """With the command."""
    wines, file = load_wine(), path.with_name("wines.csv")
    header = ",".join([*wines.feature_names, "class"])
    np.savetxt(file, np.c_[wines.data, wines.target], "%g", ",", header=header, comments="")
    command = ["clustrax", "fit", str(file), "--report", str(path)]
    print("\n$", *command, flush=True)
    subprocess.run([sys.executable, "-m", *command], check=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    photo(folder / "photo.png")
    table(folder / "table.png")
    report(folder / "report.html")
