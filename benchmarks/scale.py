"""Batches, mini-batches, sparse rows and a very large file. Exits 1 if a target is missed."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import cluster

import clustrax as cx
import workloads
from clustrax_plugins import KMeansPP, Lloyd
from timing import print_table, print_versions, race, sse, standing

LIBRARIES = {"clustrax": cx, "scikit-learn": cluster}
MINI = ["pixels", "patches", "birch1", "mixture-8", "mixture-32", "mixture-128", "mixture-768"]

# The peak is Linux's high-water mark, with any mapped pages of the file. `getrusage` would
# count the parent's.
FROM_DISK = """
import json, re, sys, time
import numpy as np
import clustrax as cx
X = np.load(sys.argv[1], "r")
start = time.perf_counter()
model = cx.KMeans(int(sys.argv[2]), random_state=0).fit(X)
fitted = time.perf_counter()
agree = bool((model.predict(X) == model.labels_).all())
peak = 1024 * int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
times = [fitted - start, time.perf_counter() - fitted]
print(json.dumps([*times, model.n_iter_, model.inertia_, agree, peak]))
"""


def row(name: dict, results: dict, target: float) -> tuple[dict[str, str], float, bool]:
    cells, speedup, quality = standing(results)
    print(name, cells, quality, file=sys.stderr)
    cells |= {"target": f"{target:g}", "SSE ratio": f"{quality:.4f}"}
    return name | cells, speedup, quality <= 1.005


def fit(kind: type, X: np.ndarray, k: int, seed: int, **settings: int) -> tuple:
    model = kind(k, random_state=seed, **settings).fit(X)
    return model.cluster_centers_, model.labels_


def batches(args: argparse.Namespace) -> bool:
    found = []
    for (name, (X, k)), target in zip(
        workloads.load(["iris", "digits"]).items(), (10, 3), strict=True
    ):
        calls = {n: partial(fit, lib.KMeans, X, k, n_init=100) for n, lib in LIBRARIES.items()}
        results = race(calls, 8 * args.seeds, lambda result, X=X: sse(X, *result))
        found.append((*row({"batch": f"100 restarts on {name}"}, results, target), target))

    stack = workloads.mixture(500_000, 8, 8).astype("f4").reshape(1000, 500, 8)

    def ours(seed: int) -> zip:
        batch = cx.fit_batch(cx.Chain(KMeansPP(8), Lloyd()), stack, key=seed)
        return zip(batch.centers, batch.labels, strict=True)

    def total(fits: zip) -> float:
        return sum(sse(X, *result) for X, result in zip(stack, fits, strict=True))

    calls = {
        "clustrax": ours,
        "scikit-learn": lambda s: [fit(cluster.KMeans, X, 8, s) for X in stack],
    }
    name = {"batch": "1,000 tables of 500 × 8, k = 8"}  # noqa: RUF001
    found.append((*row(name, race(calls, args.seeds, total), 10), 10))
    print_table("Batches, ms", [cells for cells, *_ in found])
    return all(speedup >= target and is_good for _, speedup, is_good, target in found)


def mini_batches(args: argparse.Namespace) -> bool:
    found = []
    for name, (X, k) in workloads.load(args.names).items():
        calls = {n: partial(fit, lib.MiniBatchKMeans, X, k) for n, lib in LIBRARIES.items()}
        results = race(calls, 2 * args.seeds, lambda result, X=X: sse(X, *result), pause=0.2)
        found.append(row(workloads.cells(name, X, k), results, 2))
    rows, speedups, are_good = zip(*found, strict=True)
    print_table("MiniBatchKMeans, ms", list(rows))
    print(f"\nGeometric mean {(mean := statistics.geometric_mean(speedups)):.2f}.")
    return mean >= 2 and all(are_good)


def from_disk(args: argparse.Namespace) -> bool:
    d, k, random = args.columns, 32, np.random.default_rng(0)
    n = int(args.gigabytes * 1e9) // (4 * d * k) * k
    means, noise = 3 * random.normal(size=(k, d)), random.standard_normal((2**16, d), "f4")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        with open(path := Path(folder, "X.npy"), "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (n, d)}
            np.lib.format.write_array_header_1_0(file, header)
            for mean in means.astype("f4"):  # Sorted by cluster.
                for done in range(0, n // k, len(noise)):
                    (mean + np.roll(noise, done % 9973)[: n // k - done]).tofile(file)
        command = [sys.executable, "-c", FROM_DISK, path, str(k)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    fit_seconds, predict_seconds, iterations, inertia, agree, peak = json.loads(printed)
    cells = {
        "file": f"{n:,} × {d}, {4 * n * d / 1e9:.1f} GB",  # noqa: RUF001
        "fit, s": f"{fit_seconds:.0f}",
        "iterations": str(iterations),
        "predict, s": f"{predict_seconds:.0f}",
        "SSE over the true clusters'": f"{inertia / (n * d * noise.var()):.4f}",
        "peak memory, GB": f"{peak / 1e9:.2f}",
    }
    print_table(f"KMeans({k}) from a memory map, in a new process", [cells])
    return agree and peak < 1.5e9


def sparse_rows(args: argparse.Namespace) -> bool:
    (X, _), rows, met = workloads.documents(50_000, 50_000, 20), [], []
    for k, dtype in ((8, "float64"), (20, "float64"), (20, "float32")):

        def inertia(
            library: object, seed: int, table: object = X.astype(dtype), k: int = k
        ) -> float:
            return library.KMeans(k, random_state=seed).fit(table).inertia_

        calls = {name: partial(inertia, library) for name, library in LIBRARIES.items()}
        cells, speedup, is_equal = row({"k": f"{k}, {dtype}"}, race(calls, args.seeds, float), 1)
        rows.append(cells)
        met.append(speedup >= 1 and is_equal)
    print_table(f"Sparse KMeans, 50,000 x 50,000 with {X.nnz:,} values, ms", rows)
    return all(met)


def main() -> int:
    parts = {"batches": batches, "mini": mini_batches, "sparse": sparse_rows, "disk": from_disk}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=MINI)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--columns", type=int, default=64)
    parser.add_argument("--folder", help="for the file; by default, the system's temporary one")
    args = parser.parse_args()
    print_versions("scikit-learn")
    met = [parts[name](args) for name in args.only]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
