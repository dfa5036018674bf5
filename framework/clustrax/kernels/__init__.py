"""Array routines tuned to each kind of device. They know nothing of algorithms."""

from clustrax.kernels.distances import Rows, Targets, rounding, squared_distances
from clustrax.kernels.hardware import ACCELERATOR, CPU, Hardware
from clustrax.kernels.nearest import Nearest, nearest
from clustrax.kernels.selection import Selection, select, take
from clustrax.kernels.sums import Combine, Total, matmul, sum_by_label

__all__ = [
    "ACCELERATOR",
    "CPU",
    "Combine",
    "Hardware",
    "Nearest",
    "Rows",
    "Selection",
    "Targets",
    "Total",
    "matmul",
    "nearest",
    "rounding",
    "select",
    "squared_distances",
    "sum_by_label",
    "take",
]
