"""`choose_k`, and `clustrax fit` from start to exit. Exits 1 if a target is missed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

import clustrax as cx
import workloads
from timing import print_table, print_versions, race, standing

RAW = {
    "Wine Quality": ("winequality-white.csv", {"sep": ";"}),
    "Adult": ("adult.data.gz", {"header": None}),
    "Skin": ("Skin_NonSkin.txt.gz", {"sep": "\t", "header": None}),
}


def ours(X: np.ndarray, seed: int) -> int:
    return cx.choose_k(X, range(2, 21), random_state=seed).best_k


def loop(X: np.ndarray, seed: int) -> int:
    def score(k: int) -> float:
        labels = KMeans(k, random_state=seed).fit_predict(X)
        return silhouette_score(X, labels, sample_size=min(len(X), 5000), random_state=seed)

    return max(range(2, 21), key=score)


def choosing(args: argparse.Namespace) -> bool:
    tables = {name: X for name, (X, _) in workloads.load(["iris", "digits", "mixture-32"]).items()}
    for path in (workloads.DATA / f"labelled/{name}.csv.gz" for name in ("r15", "a1", "s1", "s3")):
        if path.exists():
            tables[path.name[:-7]] = np.loadtxt(path, delimiter=",", skiprows=1)[:, :-1]
    rows, speedups = [], []
    for name, X in tables.items():
        calls = {"clustrax": partial(ours, X), "scikit-learn": partial(loop, X)}
        cells, speedup, _ = standing(results := race(calls, args.seeds, float))
        found = " / ".join(f"{k:.3g}" for _, k in results.values())
        rows.append({"table": f"{name} {len(X):,} x {X.shape[1]}", **cells, "mean k": found})
        speedups.append(speedup)
    print_table("choose_k over 2 to 20, ms", rows)
    return min(speedups) >= 5


def write_customers(path: Path, n: int) -> None:
    random = np.random.default_rng(0)
    X = random.normal(0, 3, (6, 8))[random.integers(6, size=n)] + random.normal(size=(n, 8))
    regions = pl.Series(["north", "south", "east", "west"])[random.integers(4, size=n)]
    frame = pl.DataFrame(X.round(4), [f"x{i}" for i in range(8)]).with_columns(region=regions)
    frame.with_row_index("id").write_csv(path)


def commands(args: argparse.Namespace) -> bool:
    rows, script = [], Path(__file__).with_name("analyst.py")
    with tempfile.TemporaryDirectory() as folder:
        files = {name: (workloads.DATA / "raw" / file, how) for name, (file, how) in RAW.items()}
        files["2,000,000 rows"] = Path(folder, "customers.csv"), {}
        write_customers(files["2,000,000 rows"][0], 2_000_000)
        out = Path(folder, "out.csv")

        def seconds(*command: object) -> float:
            cache = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache{len(rows)}"}
            start, words = time.perf_counter(), [sys.executable, *map(str, command)]
            subprocess.run(words, check=True, stdout=subprocess.DEVNULL, env=os.environ | cache)
            return time.perf_counter() - start

        for name, (path, how) in files.items():
            for k in (0, 6) if path.exists() else ():
                fit = "-m", "clustrax", "fit", path, "--out", out, *(("-k", k) if k else ())
                first, later = seconds(*fit), seconds(*fit)
                peer = seconds(script, path, out, k, json.dumps(how))
                times = {"first run": first, "later runs": later, "pandas and scikit-learn": peer}
                cells = {title: f"{value:.1f}" for title, value in times.items()}
                rows.append({"file": name, "k": str(k or "chosen"), **cells})
    print_table("clustrax fit with --out, seconds", rows)
    return all(
        float(row["later runs"]) < float(row["pandas and scikit-learn"]) for row in rows[-2:]
    )


if __name__ == "__main__":
    parts = {"choosing": choosing, "commands": commands}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print_versions("scikit-learn", "pandas", "polars")
    met = [parts[name](arguments) for name in arguments.only]
    sys.exit(not all(met))
