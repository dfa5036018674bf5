"""Time the other algorithms and the silhouette beside their peers, and print Markdown tables.

    python benchmarks/algorithms.py [--seeds 5] [--only RACE ...] [WORKLOAD ...]

Exits with 1 if a race's geometric mean is under its target.
"""

import argparse
import copy
import statistics
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sklearn.exceptions
import sklearn.metrics
from bkmeans import BKMeans
from skfuzzy import cmeans

import clustrax as cx
import timing
import tuned_numpy
import workloads
from timing import first_call, print_table, print_versions, standing

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import equations

ITERATIONS = 30
STREAMED = 10_000
TUNED = "tuned NumPy"
race = partial(timing.race, pause=0.3)  # OpenBLAS spins for longer than OpenMP.


def start(X: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Means of a few rows, so that no center is on a row."""
    return X[np.random.default_rng(seed).integers(len(X), size=(2, k))].mean(0)


def nearest_sse(X: np.ndarray, centers: np.ndarray) -> float:
    parts = np.array_split(X, -(-len(X) // 8192))
    return sum(
        tuned_numpy.squares(x.astype("f8"), centers.astype("f8")).min(1).sum() for x in parts
    )


def overlap_error(X: np.ndarray, centers: np.ndarray) -> float:
    return tuned_numpy.greedy_shares(X.astype("f8"), centers.astype("f8"))[1].sum()


def fixed(kind: type, X: np.ndarray, k: int, **settings: float) -> tuple[Callable, dict[int, int]]:
    """Our fit, and the iterations it made for each seed: fewer if two costs round alike."""
    made = {}

    def fit(seed: int) -> np.ndarray:
        model = kind(k, init=start(X, k, seed), max_iter=ITERATIONS, tol=0, **settings).fit(X)
        made[seed] = model.n_iter_
        return model.cluster_centers_

    return fit, made


def time_fuzzy(X: np.ndarray, k: int, seeds: int, m: float = 2.0) -> dict:
    def memberships(seed: int) -> np.ndarray:
        d2 = tuned_numpy.squares(X, start(X, k, seed))
        return ((d2.min(1, keepdims=True) / d2) ** (1 / (m - 1))).T

    starts = [memberships(seed) for seed in range(seeds + 1)]
    ours, made = fixed(cx.FuzzyCMeans, X, k, m=m)
    calls = {
        "clustrax": ours,
        "peer": lambda seed: cmeans(X.T, k, m, 0, made[seed], init=starts[seed])[0],
    }
    return race(calls, seeds, partial(nearest_sse, X))


def time_harmonic(X: np.ndarray, k: int, seeds: int, p: float = 2.0) -> dict:
    ours, made = fixed(cx.KHarmonicMeans, X, k, p=p, m=2)
    calls = {
        "clustrax": ours,
        "peer": lambda seed: equations.harmonic(X, start(X, k, seed), p, made[seed], 2 / p),
        TUNED: lambda seed: tuned_numpy.harmonic(X, start(X, k, seed), p, made[seed]),
    }
    return race(calls, seeds, partial(nearest_sse, X))


def time_overlapping(X: np.ndarray, k: int, seeds: int) -> dict:
    ours, made = fixed(cx.OverlappingKMeans, X, k)
    calls = {
        "clustrax": ours,
        "peer": lambda seed: equations.overlapping(X, start(X, k, seed), made[seed])[0],
        TUNED: lambda seed: tuned_numpy.overlapping(X, start(X, k, seed), made[seed])[0],
    }
    return race(calls, seeds, partial(overlap_error, X))


def time_incremental(X: np.ndarray, k: int, seeds: int) -> dict:
    old, new = np.split(np.random.default_rng(0).permutation(X)[: 2 * STREAMED], 2)
    ours = cx.OverlappingKMeans(k, init=start(old, k, 0), max_iter=ITERATIONS, tol=0).fit(old)
    theirs = tuned_numpy.overlapping(old, start(old, k, 0), ITERATIONS)
    calls = {
        "clustrax": lambda _: copy.copy(ours).partial_fit(new).cluster_centers_,
        "peer": lambda _: tuned_numpy.incremental(new, *theirs),
    }
    return race(calls, seeds, partial(overlap_error, new))


def time_penalty(X: np.ndarray, k: int, seeds: int) -> dict:
    calls = {
        "clustrax": lambda s: cx.PenaltyKMeans(k, init=start(X, k, s)).fit(X).cluster_centers_,
        "peer": lambda s: equations.penalty_kmeans(X, start(X, k, s)),
        TUNED: lambda s: tuned_numpy.penalty(X, start(X, k, s)),
    }
    return race(calls, seeds, partial(nearest_sse, X))


def time_breathing(X: np.ndarray, k: int, seeds: int) -> dict:
    calls = {
        "clustrax": lambda s: cx.BreathingKMeans(k, random_state=s).fit(X).cluster_centers_,
        "peer": lambda s: BKMeans(n_clusters=k, random_state=s).fit(X).cluster_centers_,
    }
    return race(calls, seeds, partial(nearest_sse, X))


def time_silhouette(X: np.ndarray, k: int, seeds: int) -> dict:
    labels = cx.KMeans(k, random_state=0).fit_predict(X)
    calls = {
        "clustrax": lambda _: cx.metrics.silhouette_score(X, labels),
        "peer": lambda _: sklearn.metrics.silhouette_score(X, labels),
    }
    return race(calls, seeds, float)


class Race(NamedTuple):
    timer: Callable[[np.ndarray, int, int], dict]
    peer: str
    target: float | None
    tables: tuple[str, ...] = ("pixels", "birch1", "mixture-16", "mixture-64")


RACES = {
    "fuzzy": Race(time_fuzzy, "scikit-fuzzy", 30),
    "fuzzy-m1.5": Race(partial(time_fuzzy, m=1.5), "scikit-fuzzy", None, ("mixture-16",)),
    "harmonic": Race(time_harmonic, "NumPy", 10),
    "harmonic-p3.5": Race(partial(time_harmonic, p=3.5), "NumPy", None, ("mixture-16",)),
    "overlapping": Race(time_overlapping, "NumPy", 10),
    "incremental": Race(time_incremental, TUNED, 10),
    "penalty": Race(time_penalty, "NumPy", 10),
    "breathing": Race(time_breathing, "bkmeans", 3, ("a3", "pixels", "birch1", "mixture-16")),
    "silhouette": Race(time_silhouette, "scikit-learn", 8, ("20k",)),
    "silhouette-f64": Race(time_silhouette, "scikit-learn", None, ("20k-f64",)),
}


def memory_rows() -> list[dict[str, str]]:
    """An n x k array of float32 would take 400 MB here."""
    X, rows = workloads.mixture(1_000_000, 8, 100).astype("f4"), []
    for name in [name for name in dir(cx) if name.endswith(("Means", "FCM"))]:
        memory = first_call("clustrax", name, X, n_clusters=100, max_iter=3, tol=1e-3)["memory"]
        rows.append({"estimator": name, "peak memory, MB": f"{memory / 1e6:,.0f}"})
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="in place of each race's own")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[*RACES, "memory"], default=[*RACES, "memory"])
    args = parser.parse_args()
    print_versions("clustrax", "numpy", "scikit-learn", "scikit-fuzzy", "bkmeans")
    warnings.simplefilter("ignore", sklearn.exceptions.ConvergenceWarning)  # At a fixed m.

    rows, means, met = [], [], True
    for part in (part for part in RACES if part in args.only):
        (timer, peer, target, names), speedups = RACES[part], []
        for name, (X, k) in workloads.load(args.names or names).items():
            results = timer(X, k, args.seeds)
            tuned = results.pop(TUNED, None)
            cells, speedup, quality = standing(results)
            rows.append({"race": part} | workloads.cells(name, X, k) | cells)
            rows[-1]["result ratio"] = f"{quality:.4f}"
            if tuned:
                rows[-1][f"over {TUNED}"] = f"{tuned[0] / results['clustrax'][0]:.1f}"
            print(*rows[-1].values(), file=sys.stderr, flush=True)
            speedups.append(speedup)
        mean = statistics.geometric_mean(speedups or [np.nan])
        means.append(
            {"race": part, "peer": peer, "speed-up": f"{mean:.1f}", "target": f"{target or '-'}"}
        )
        met &= not mean < (target or 0)
    if rows:
        print_table("Warm calls, ms", rows)
        print_table("Geometric means", means)
    if "memory" in args.only:
        print_table("Short loops on 1,000,000 x 8, k = 100, in a new process", memory_rows())
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
