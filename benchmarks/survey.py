"""Look for slow corners: shapes that nothing was tuned on, each method, hybrids and metrics.

    python benchmarks/survey.py [--seeds 3] [--only PART ...]

Exits with 1 if a hybrid is a tenth slower than its estimator, or time outgrows the rows.
"""

import argparse
import copy
import importlib.util
import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import cluster, metrics

import clustrax as cx
import clustrax_plugins as pieces
from kmeans import time_fit
from timing import first_call, print_table, print_versions, race, sse, standing
from workloads import mixture

SHAPES = [
    (150, 2, 2, "f8"),
    (5_000, 10, 5, "f8"),
    (30_000, 20, 12, "f8"),
    (400_000, 5, 6, "f8"),
    (300_000, 12, 24, "f4"),
    (10_000_000, 2, 4, "f4"),
    (40_000, 3, 4096, "f4"),
    (20_000, 48, 1000, "f4"),
    (70_000, 300, 3, "f4"),
    (10_000, 1536, 40, "f4"),
]
WIDE = [(40_000, 384, 1024), (20_000, 1536, 512)]
Rows = list[dict[str, str]]


def table(n: int, d: int, k: int, dtype: str = "f4") -> np.ndarray:
    return mixture(n, d, k).astype(dtype)


def name(X: np.ndarray, k: int) -> dict[str, str]:
    return {"n × d, k": f"{len(X):,} × {X.shape[1]}, {k}, {X.dtype}"}  # noqa: RUF001


def seconds(call: Callable[[], object], runs: int) -> float:
    return race({"": lambda _: call()}, runs, lambda _: 0)[""][0]


def floors() -> Callable[[np.ndarray, int], float]:
    """Seconds for one pass at this machine's rate of reading, or of float32 products."""
    big, square = np.ones(2**26, "f4"), np.ones((2048, 2048), "f4")
    bandwidth = big.nbytes / seconds(lambda: big @ big, 3)
    flops = 2 * 2048**3 / seconds(lambda: square @ square, 3)
    print(f"\nNumPy reads {bandwidth / 1e9:.0f} GB/s, and multiplies at {flops / 1e9:.0f} GFLOP/s.")
    return lambda X, k: max(X.nbytes / bandwidth, 2 * X.size * k / flops)


def time_methods(X: np.ndarray, k: int, seeds: int) -> dict[str, dict]:
    """`transform` gets as many rows as give 2**24 distances, and `partial_fit` 4,096."""
    start = {"init": X[:k], "max_iter": 1, "n_init": 1}
    libraries = cx, cluster
    models = [library.KMeans(k, **start).fit(X) for library in libraries]
    running = [library.MiniBatchKMeans(k, **start).partial_fit(X[:4096]) for library in libraries]
    calls = {
        "predict": [partial(model.predict, X) for model in models],
        "transform": [partial(model.transform, X[: 2**24 // k]) for model in models],
        "partial_fit": [partial(model.partial_fit, X[-4096:]) for model in running],
    }
    return {
        method: race({i: lambda _, f=f: f() for i, f in enumerate(pair)}, seeds, lambda _: 1)
        for method, pair in calls.items()
    }


def shapes(seeds: int) -> tuple[Rows, bool]:
    rows, floor = [], floors()
    for n, d, k, dtype in SHAPES:
        X = table(n, d, k, dtype)
        fits = time_fit(X, k, seeds * (1 if X.size * k > 2**27 else 3))
        cells, speedup, quality = standing(fits)
        row = name(X, k) | {"fit, ms": cells["clustrax"], "fit": f"{speedup:.2f}"}
        methods = time_methods(X, k, 3 * seeds)
        row |= {method: f"{standing(results)[1]:.2f}" for method, results in methods.items()}
        row["predict over the floor"] = f"{methods['predict'][0][0] / floor(X, k):,.1f}"
        rows.append(row | {"SSE ratio": f"{quality:.4f}"})
        print(*rows[-1].values(), file=sys.stderr)
    return rows, True


def wide(seeds: int) -> tuple[Rows, bool]:
    """Ten iterations from random rows, and then labels."""
    if not importlib.util.find_spec("superkmeans"):
        return [], True
    from superkmeans import SuperKMeans

    def ours(X: np.ndarray, k: int, seed: int) -> tuple:
        model = cx.KMeans(k, init="random", n_init=1, max_iter=10, tol=0, random_state=seed).fit(X)
        return model.cluster_centers_, model.labels_

    def theirs(X: np.ndarray, k: int, seed: int) -> tuple:
        whole = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
        model = SuperKMeans(k, X.shape[1], False, seed=seed, early_termination=False, **whole)
        return (centers := model.train(X)), model.assign_training_points(X, centers)

    rows = []
    for n, d, k in WIDE:
        X = table(n, d, k)
        calls = {"clustrax": partial(ours, X, k), "SuperKMeans": partial(theirs, X, k)}
        cells, _, quality = standing(race(calls, seeds, lambda found, X=X: sse(X, *found)))
        rows.append(name(X, k) | cells | {"SSE ratio": f"{quality:.4f}"})
    return rows, True


def hybrids(seeds: int) -> tuple[Rows, bool]:
    rows, met = [], True
    for n, d, k in (2_000, 4, 5), (200_000, 20, 12):
        X = table(n, d, k)
        start, steps = X[:k] + 0.01, {"max_iter": 20, "tol": 0}
        for estimator, assign, update in (
            (cx.KMeans(k, init=start, **steps), pieces.Nearest(), pieces.Mean()),
            (cx.FuzzyCMeans(k, init=start, m=2, **steps), pieces.Fuzzy(2.0), pieces.Mean()),
            (
                cx.OverlappingKMeans(k, init=start, **steps),
                pieces.Overlapping(),
                pieces.OverlapMean(),
            ),
        ):
            stop = pieces.MaxIter(estimator.fit(X).n_iter_)
            by_hand = cx.Algorithm(
                init=pieces.Given(start), assign=assign, update=update, stop=stop
            )
            calls = {
                "by hand": lambda _, by_hand=by_hand, X=X: cx.fit(by_hand, X).cost,
                "estimator": lambda _, estimator=estimator, X=X: estimator.fit(X).inertia_,
            }
            cells, speedup, quality = standing(race(calls, 3 * seeds, float))
            rows.append({"algorithm": type(estimator).__name__} | name(X, k) | cells)
            met &= speedup > 1 / 1.1 and abs(quality - 1) < 1e-3
    return rows, met


def scores(seeds: int) -> tuple[Rows, bool]:
    rows = []
    for n in 1_000, 1_000_000:
        X = table(n, 20, 12, "f8")
        labels = metrics.pairwise_distances_argmin(X, X[:12])
        for score in "calinski_harabasz_score", "davies_bouldin_score", "silhouette_score":
            x, own = (a[: 10_000 if score.startswith("sil") else n] for a in (X, labels))
            calls = {
                library: lambda _, f=getattr(module, score), x=x, own=own: f(x, own)  # noqa: B008
                for library, module in {"clustrax": cx.metrics, "scikit-learn": metrics}.items()
            }
            rows.append({"score": score} | name(x, 12) | standing(race(calls, seeds, float))[0])
    return rows, True


def growth(seeds: int) -> tuple[Rows, bool]:
    """Loops are cut short, so that both sizes make as many passes."""
    short = {"n_clusters": 12, "max_iter": 10, "random_state": 0}
    estimators = {
        "KMeans": (short, 1_000_000),
        "MiniBatchKMeans": (short, 100_000),
        "BreathingKMeans": (short, 100_000),
        "PenaltyKMeans": (short, 100_000),
        "FuzzyCMeans": (short, 100_000),
        "RivalSuppressedFCM": (short, 100_000),
        "KHarmonicMeans": (short, 100_000),
        "OverlappingKMeans": (short, 100_000),
        "NMF": ({"n_components": 2, "max_iter": 10}, 100_000),
        "DBSCAN": ({"eps": 0.05}, 50_000),
        "MCFDensityPeaks": ({}, 20_000),
        "DensityPeaks": ({"n_clusters": 12}, 4_000),
        "AgglomerativeClustering": ({"n_clusters": 12}, 1_000),
    }
    rows, met = [], True
    for kind, (settings, n) in estimators.items():
        times: dict[str, list[float]] = {}
        for X in abs(table(n, 3, 12)), abs(table(10 * n, 3, 12)):
            model = getattr(cx, kind)(**settings)
            if kind == "DBSCAN":  # As many neighbors at both sizes.
                model.eps *= (n / len(X)) ** (1 / 3)
            calls = {"fit": partial(model.fit, X)}
            for method in "predict", "transform":
                calls |= (
                    {method: partial(getattr(model, method), X)} if hasattr(model, method) else {}
                )
            if hasattr(model, "partial_fit"):
                calls["partial_fit"] = lambda model=model, X=X: copy.copy(model).partial_fit(X)
            for method, call in calls.items():
                times.setdefault(method, []).append(seconds(call, seeds))
        cells = {m: f"{1000 * a:,.0f}, {b / a:.0f}×" for m, (a, b) in times.items()}  # noqa: RUF001
        rows.append({"estimator": kind, "rows": f"{n:,}"} | cells)
        print(*rows[-1].values(), file=sys.stderr)
        is_quadratic = kind in ("DensityPeaks", "AgglomerativeClustering")
        met &= is_quadratic or all(b < 20 * a for a, b in times.values())
    return rows, met


def memory(seeds: int) -> tuple[Rows, bool]:
    rows = []
    for n in 100_000, 1_000_000, 10_000_000:
        X = table(n, 8, 32)
        peak = first_call("clustrax", "KMeans", X, n_clusters=32, max_iter=5)["memory"]
        sizes = {"X, MB": f"{X.nbytes / 1e6:,.0f}", "peak, MB": f"{peak / 1e6:,.0f}"}
        rows.append(name(X, 32) | sizes)
    return rows, True


PARTS = {
    "shapes": ("KMeans: speed-ups over the fastest peer", shapes),
    "wide": ("Ten iterations on wide tables, ms", wide),
    "hybrids": ("Composed by hand, ms", hybrids),
    "scores": ("Metrics, ms", scores),
    "growth": ("Time in ms, and its growth with ten times the rows", growth),
    "memory": ("Memory of a first fit", memory),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    print_versions("clustrax", "scikit-learn")
    warnings.simplefilter("ignore")  # Short loops do not converge.
    met = True
    for title, measure in map(PARTS.get, args.only):
        rows, is_met = measure(args.seeds)
        print_table(title, rows)
        met &= is_met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
