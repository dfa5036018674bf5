"""Array routines tuned to each kind of device. They know nothing of algorithms."""

from clustrax.kernels.distances import Targets, rounding, squared_distances, squares_about
from clustrax.kernels.hardware import ACCELERATOR, CPU, NARROW, Hardware
from clustrax.kernels.ranking import Ranking, rank
from clustrax.kernels.rows import Rows, Stored, as_matrix, store
from clustrax.kernels.selection import Selection, put, select, take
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
    "as_matrix",
    "matmul",
    "put",
    "rank",
    "rounding",
    "select",
    "squared_distances",
    "squares_about",
    "store",
    "sum_by_label",
    "take",
    "weighted_sum",
]
