"""The tables that clustrax is timed on."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.feature_extraction.text import TfidfTransformer

DATA = Path(os.environ.get("CLUSTRAX_DATA", Path(__file__).parents[2] / "shared" / "data"))


class Workload(NamedTuple):
    make: Callable[[], np.ndarray]
    k: int
    dtype: str = "float32"
    repeats: int = 1  # Times the usual seeds, where fits are quick and their SSE varies widely.

    def load(self) -> np.ndarray:
        return np.ascontiguousarray(self.make(), self.dtype)


def documents(n: int, words: int, topics: int) -> tuple[sparse.csr_array, np.ndarray]:
    """TF-IDF rows of 150 words by Zipf's law, a third in their topic's order, and the topics."""
    random, truth = np.random.default_rng(0), np.arange(n) % topics
    ranks = (words ** random.random((n, 150))).astype(np.int32) - 1
    own = np.stack([random.permutation(words) for _ in range(topics)])[truth[:, None], ranks]
    used = np.where(random.random(ranks.shape) < 1 / 3, own, ranks).astype(np.int32)
    starts = np.arange(0, used.size + 1, 150, dtype=np.int32)
    counts = sparse.csr_array((np.ones(used.size), used.ravel(), starts), (n, words))
    counts.sum_duplicates()
    return sparse.csr_array(TfidfTransformer().fit_transform(counts)), truth


def pixels() -> np.ndarray:
    return load_sample_image("china.jpg").reshape(-1, 3) / 255


def patches() -> np.ndarray:
    photo = load_sample_image("china.jpg")
    chosen = extract_patches_2d(photo, (8, 8), max_patches=100_000, random_state=0)
    return chosen.reshape(len(chosen), -1) / 255


def labelled(name: str) -> np.ndarray:
    return np.loadtxt(DATA / f"labelled/{name}.csv.gz", delimiter=",", skiprows=1)[:, :2]


def skin() -> np.ndarray:
    return np.loadtxt(DATA / "raw/Skin_NonSkin.txt.gz")[:, :3]


def mixture(n: int, d: int, k: int) -> np.ndarray:
    """3k overlapping unit Gaussians in a subspace of up to 12 dimensions, plus noise."""
    random, rank = np.random.default_rng(0), min(d, 12)
    means = 2 * random.normal(size=(3 * k, rank))
    latent = means[random.integers(3 * k, size=n)] + random.normal(size=(n, rank))
    basis = np.linalg.qr(random.normal(size=(d, rank)))[0]
    return latent @ basis.T + 0.1 * random.normal(size=(n, d))


def noise(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(n, d))


def _mixture(n: int, d: int, k: int, dtype: str = "float32") -> Workload:
    return Workload(partial(mixture, n, d, k), k, dtype, 2 if d <= 32 else 1)


HEADLINE = {
    "pixels": Workload(pixels, 16, repeats=8),
    "patches": Workload(patches, 256),
    "birch1": Workload(partial(labelled, "birch1"), 100, repeats=30),
    "skin": Workload(skin, 8, repeats=80),
    "mixture-8": _mixture(1_000_000, 8, 32),
    "mixture-32": _mixture(200_000, 32, 64),
    "mixture-128": _mixture(100_000, 128, 256),
    "mixture-768": _mixture(50_000, 768, 100),
    "pixels-f64": Workload(pixels, 16, "float64", 8),
    "mixture-32-f64": _mixture(200_000, 32, 64, "float64"),
}
OTHERS = {
    "noise": Workload(partial(noise, 50_000, 64), 50),
    "iris": Workload(lambda: load_iris().data, 3, "float64", 8),
    "digits": Workload(lambda: load_digits().data, 10, "float64", 8),
}
KMEANS = [*HEADLINE, *OTHERS]
ALL = {
    **HEADLINE,
    **OTHERS,
    "a3": Workload(partial(labelled, "a3"), 50),
    "mixture-16": _mixture(100_000, 16, 20),
    "mixture-64": _mixture(50_000, 64, 50),
    "20k": _mixture(20_000, 32, 20),
    "20k-f64": _mixture(20_000, 32, 20, "float64"),
}


def load(names: Iterable[str]) -> dict[str, tuple[np.ndarray, int]]:
    """Each table that can be had, with its k."""
    tables = {}
    for name in names:
        try:
            tables[name] = ALL[name].load(), ALL[name].k
        except FileNotFoundError:
            print(f"Skipping {name}: set CLUSTRAX_DATA to the folder that holds it.")
    return tables


def cells(name: str, X: np.ndarray, k: int) -> dict[str, str]:
    return {"workload": name, "n × d, k": f"{len(X):,} × {X.shape[1]}, {k}"}  # noqa: RUF001
