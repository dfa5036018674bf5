"""Array routines tuned to each kind of device. They know nothing of algorithms."""

from clustrax.kernels.distances import (
    Targets,
    as_int,
    least,
    most,
    norms_about,
    rounding,
    squared_distances,
    squares_about,
)
from clustrax.kernels.fusing import fused
from clustrax.kernels.groups import first_alike, first_equal, hashes, inverse, roots
from clustrax.kernels.hardware import ACCELERATOR, CPU, NARROW, Hardware
from clustrax.kernels.ranking import Ranking, rank, slot_of, sort_keys
from clustrax.kernels.rows import Rows, Stored, Window, as_matrix, dot, store
from clustrax.kernels.selection import Selection, put, select, take
from clustrax.kernels.slopes import with_slope
from clustrax.kernels.sums import Combine, Total, matmul, sum_by_label, weighted_sum

__all__ = [
    "ACCELERATOR",
    "CPU",
    "NARROW",
    "Combine",
    "Hardware",
    "Ranking",
    "Rows",
    "Selection",
    "Stored",
    "Targets",
    "Total",
    "Window",
    "as_int",
    "as_matrix",
    "dot",
    "first_alike",
    "first_equal",
    "fused",
    "hashes",
    "inverse",
    "least",
    "matmul",
    "most",
    "norms_about",
    "put",
    "rank",
    "roots",
    "rounding",
    "select",
    "slot_of",
    "sort_keys",
    "squared_distances",
    "squares_about",
    "store",
    "sum_by_label",
    "take",
    "weighted_sum",
    "with_slope",
]
