"""Three hybrids beside their parents: hybrids.py [DATA]."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import clustrax as cx
from clustrax_plugins import (
    MCF,
    CenterShift,
    Harmonic,
    Hierarchy,
    Linkage,
    Mean,
    Peaks,
    Suppress,
    TopPeaks,
)
from experiment import arguments, labelled, print_table


def ward_of_peaks(k: int) -> cx.Algorithm:
    return cx.Algorithm(init=Peaks(at_least=k), fuse=cx.Fuse(Linkage("ward"), k))


def fused_ward(k: int) -> cx.Algorithm:
    return cx.Algorithm(init=Hierarchy("ward", 20), fuse=cx.Fuse(MCF(), k))


def harmonic_from_peaks(k: int) -> cx.Algorithm:
    assign = Suppress(Harmonic(), 0.3)
    return cx.Algorithm(init=TopPeaks(k), assign=assign, update=Mean(), stop=CenterShift(1e-6))


FAMILIES = {
    "digits": (ward_of_peaks, cx.MCFDensityPeaks, cx.AgglomerativeClustering),
    "compound": (fused_ward, cx.AgglomerativeClustering, cx.MCFDensityPeaks),
    "d31": (harmonic_from_peaks, cx.DensityPeaks, cx.KHarmonicMeans),
}


def mean_ari(parent: cx.Estimator, X: np.ndarray, y: np.ndarray, runs: int) -> float:
    is_random = "init" in parent.get_params()
    settings = [{"random_state": seed} for seed in range(runs)] if is_random else [{}]
    return np.mean(
        [adjusted_rand_score(y, parent.set_params(**s).fit_predict(X)) for s in settings]
    )


if __name__ == "__main__":
    args, rows = arguments(__doc__, runs=30), []
    for name, X, y, k in labelled(args, *FAMILIES):
        hybrid, *parents = FAMILIES[name]
        ari = adjusted_rand_score(y, cx.fit(hybrid(k), X).labels)
        others = (f"{kind.__name__} {mean_ari(kind(k), X, y, args.runs):.3f}" for kind in parents)
        rows.append(
            {
                "set": name,
                "hybrid": hybrid.__name__,
                "ARI": f"{ari:.3f}",
                "parents": ", ".join(others),
            }
        )
    print_table("ARI at the true k", rows)
