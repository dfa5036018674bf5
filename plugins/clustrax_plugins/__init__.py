"""The built-in pieces. They register as any plugin does, and use only clustrax's public names."""

from collections.abc import Callable

import clustrax as cx
from clustrax_plugins.algorithms.agglomerative import AgglomerativeClustering
from clustrax_plugins.algorithms.breathing import BreathingKMeans
from clustrax_plugins.algorithms.dbscan import DBSCAN
from clustrax_plugins.algorithms.density_peaks import DensityPeaks, MCFDensityPeaks
from clustrax_plugins.algorithms.fuzzy import FuzzyCMeans, RivalSuppressedFCM
from clustrax_plugins.algorithms.kmeans import KMeans
from clustrax_plugins.algorithms.minibatch import MiniBatchKMeans
from clustrax_plugins.algorithms.nmf import NMF
from clustrax_plugins.algorithms.overlapping import KHarmonicMeans, OverlappingKMeans
from clustrax_plugins.algorithms.penalty import PenaltyKMeans
from clustrax_plugins.assign.fuzzy import Fuzzy
from clustrax_plugins.assign.harmonic import Harmonic
from clustrax_plugins.assign.nearest import Nearest
from clustrax_plugins.assign.overlapping import Overlapping
from clustrax_plugins.assign.suppress import Suppress
from clustrax_plugins.choose.choice import Choice, choose_k
from clustrax_plugins.factor.alternate import Alternate
from clustrax_plugins.factor.solvers import Solver
from clustrax_plugins.fuse.gaps import Gaps
from clustrax_plugins.fuse.linkage import Linkage
from clustrax_plugins.fuse.literal_mcf import LiteralMCF
from clustrax_plugins.fuse.mcf import MCF
from clustrax_plugins.group.components import DenseComponents
from clustrax_plugins.group.decision_graph import DecisionGraph, Density
from clustrax_plugins.group.hierarchy import Hierarchy
from clustrax_plugins.group.mark_noise import MarkNoise
from clustrax_plugins.group.peaks import Peaks
from clustrax_plugins.group.top_peaks import TopPeaks
from clustrax_plugins.init.density_seeds import DensitySeeds
from clustrax_plugins.init.given import Given
from clustrax_plugins.init.kmeans_pp import KMeansParallel, KMeansPP
from clustrax_plugins.init.random_rows import RandomRows
from clustrax_plugins.judge.apart import apart
from clustrax_plugins.judge.split_test import SplitTest
from clustrax_plugins.judge.xie_beni import xie_beni
from clustrax_plugins.refine.breathe import BreatheIn, BreatheOut
from clustrax_plugins.refine.lloyd import Lloyd
from clustrax_plugins.refine.prefix import Prefix
from clustrax_plugins.refine.relocate import Relocate
from clustrax_plugins.refine.trimmed import Trimmed
from clustrax_plugins.stop.center_shift import CenterShift
from clustrax_plugins.stop.max_iter import MaxIter
from clustrax_plugins.stop.no_change import NoChange
from clustrax_plugins.stop.plateau import Plateau
from clustrax_plugins.transform.distinct_rows import DistinctRows
from clustrax_plugins.transform.factorize import Factorize
from clustrax_plugins.transform.min_max import MinMax
from clustrax_plugins.transform.neighbor_graph import NeighborGraph
from clustrax_plugins.transform.standardize import Standardize
from clustrax_plugins.transform.unit_length import UnitLength
from clustrax_plugins.update.damped import Damped
from clustrax_plugins.update.gradient import Gradient
from clustrax_plugins.update.mean import Mean
from clustrax_plugins.update.moments import Moments
from clustrax_plugins.update.overlap_mean import OverlapMean, Overlaps
from clustrax_plugins.update.penalized import Penalized

__all__ = [
    "DBSCAN",
    "MCF",
    "NMF",
    "AgglomerativeClustering",
    "BreatheIn",
    "BreatheOut",
    "BreathingKMeans",
    "CenterShift",
    "Choice",
    "Damped",
    "DecisionGraph",
    "DenseComponents",
    "Density",
    "DensityPeaks",
    "DensitySeeds",
    "DistinctRows",
    "Factorize",
    "Fuzzy",
    "FuzzyCMeans",
    "Gaps",
    "Given",
    "Gradient",
    "Harmonic",
    "Hierarchy",
    "KHarmonicMeans",
    "KMeans",
    "KMeansPP",
    "KMeansParallel",
    "Linkage",
    "LiteralMCF",
    "Lloyd",
    "MCFDensityPeaks",
    "MarkNoise",
    "MaxIter",
    "Mean",
    "MinMax",
    "MiniBatchKMeans",
    "Moments",
    "Nearest",
    "NeighborGraph",
    "NoChange",
    "OverlapMean",
    "Overlapping",
    "OverlappingKMeans",
    "Overlaps",
    "Peaks",
    "Penalized",
    "PenaltyKMeans",
    "Plateau",
    "Prefix",
    "RandomRows",
    "Relocate",
    "RivalSuppressedFCM",
    "SplitTest",
    "Standardize",
    "Suppress",
    "TopPeaks",
    "Trimmed",
    "UnitLength",
    "apart",
    "choose_k",
    "xie_beni",
]


@cx.hookimpl
def clustrax_pieces() -> list[Callable]:
    within = [Alternate, *Solver.__subclasses__()]  # A saved Factorize holds these.
    return [globals()[name] for name in __all__] + within


@cx.hookimpl
def clustrax_shortcut(step: cx.Iterate) -> cx.Step | None:
    is_lloyd = type(step.assign) is Nearest and type(step.update) is Mean
    return Lloyd(step.stop) if is_lloyd else None
