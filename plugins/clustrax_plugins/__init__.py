"""The built-in pieces. They register as any plugin does, and use only clustrax's public names."""

import clustrax as cx
from clustrax_plugins.algorithms.kmeans import KMeans
from clustrax_plugins.assign.nearest import Nearest
from clustrax_plugins.init.given import Given
from clustrax_plugins.init.kmeans_pp import KMeansPP
from clustrax_plugins.init.random_rows import RandomRows
from clustrax_plugins.refine.lloyd import Lloyd
from clustrax_plugins.stop.center_shift import CenterShift
from clustrax_plugins.stop.max_iter import MaxIter
from clustrax_plugins.stop.no_change import NoChange
from clustrax_plugins.stop.plateau import Plateau
from clustrax_plugins.transform.standardize import Standardize
from clustrax_plugins.transform.unit_length import UnitLength
from clustrax_plugins.update.mean import Mean

__all__ = [
    "CenterShift",
    "Given",
    "KMeans",
    "KMeansPP",
    "Lloyd",
    "MaxIter",
    "Mean",
    "Nearest",
    "NoChange",
    "Plateau",
    "RandomRows",
    "Standardize",
    "UnitLength",
]


@cx.hookimpl
def clustrax_pieces() -> list[type]:
    return [globals()[name] for name in __all__]


@cx.hookimpl
def clustrax_shortcut(step: cx.Iterate) -> cx.Step | None:
    is_lloyd = type(step.assign) is Nearest and type(step.update) is Mean
    return Lloyd(step.stop) if is_lloyd else None
