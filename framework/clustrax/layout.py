"""How rows are padded and dealt out to cores, devices and blocks."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from clustrax.kernels import Hardware
from clustrax.threads import cores

AXIS = "clustrax"  # The one axis of our meshes.
_GRAIN = 256  # Every table is padded to a multiple of this many rows.
_LANE_GRAIN = 1024
_LONGEST_STRIPE = 2**15
_BLOCK = 2**21  # Values in a block of a stream on a CPU. An accelerator's is a tile.
_BURST_WORK = 2**34  # For each lane. A burst cannot be interrupted.
_SHORTEST_BURST, _LONGEST_BURST = 4, 64
_TEAM_VALUES = 2**23  # A team may hold the table again, and each lane a few numbers for every row.
_MOST_ROWS = 2_000_000_000  # Row numbers, padding included, are 32-bit.


@dataclass(frozen=True)
class Layout:
    """The shape of the work. Tables with the same layout and width share compiled programs.

    Attributes:
        hardware: The kind of device.
        rows: The row count after padding.
        stepwise: A pass is long, so the host steers loops: it can then report progress and be
            interrupted. Otherwise a fit is one compiled program.
        lanes: Parts of the table that run on cores of their own.
        stripe: Rows go to the lanes in turn, this many at a time, to even out the work.
        burst: Passes that the lanes make in one call, as a team.
        parts: Equal runs of rows: one for each device of a mesh, or the blocks of a stream.
        mesh: The devices, if the rows are sharded.
        is_streamed: Only a few parts are in memory at a time. The lanes take them in turn.
        ends_early: Even one lane's passes leave out the padding, so rows may be merged.
    """

    hardware: Hardware
    rows: int
    stepwise: bool
    lanes: int
    stripe: int
    parts: int = 1
    mesh: Mesh | None = None
    is_streamed: bool = False
    ends_early: bool = False
    burst: int = 0

    @classmethod
    def plan(cls, n: int, d: int, k: int, hardware: Hardware, *, traced: bool = False) -> "Layout":
        """The layout for n rows of d columns and about k clusters."""
        rows = padded(n)
        work = 0 if traced else hardware.work(rows, d, k)
        is_long = work >= hardware.stepwise_work
        # Two lanes from half the stepwise work, and twice as many for four times the work.
        wanted = 2 * math.isqrt(2 * work // hardware.stepwise_work) if hardware.is_cpu else 1
        lanes, ends_early = min(cores(), wanted, rows // _LANE_GRAIN), is_long and hardware.is_cpu
        if lanes <= 1:
            return replace(cls.whole(rows, hardware), stepwise=is_long, ends_early=ends_early)
        rows = _round_up(rows, lanes * (_LANE_GRAIN if rows > _LONGEST_STRIPE else _GRAIN))
        stripe = _divisor(rows // lanes, _LONGEST_STRIPE)
        is_small = rows * max(d, 2 * lanes) <= _TEAM_VALUES
        burst = min(_BURST_WORK * lanes // work, _LONGEST_BURST) if is_small else 0
        return cls(hardware, rows, is_long, lanes, stripe, ends_early=ends_early, burst=burst)

    @classmethod
    def whole(cls, rows: int, hardware: Hardware) -> "Layout":
        """The layout for one program over rows that are already padded."""
        return cls(
            hardware, rows, False, 1, _divisor(rows, _LONGEST_STRIPE) if hardware.is_cpu else rows
        )

    @classmethod
    def streamed(cls, n: int, d: int, hardware: Hardware) -> "Layout":
        """The layout for n rows that are read a block at a time."""
        longest = block_rows(d, hardware)
        lanes = min(cores(), -(-n // longest)) if hardware.is_cpu else 1
        part = cls.whole(min(padded(n), longest), hardware)
        rows = _round_up(padded(n), lanes * part.rows)
        return cls(hardware, rows, True, lanes, part.stripe, rows // part.rows, is_streamed=True)

    @classmethod
    def sharded(cls, longest: int, d: int, k: int, hardware: Hardware, mesh: Mesh) -> "Layout":
        """The layout for at most `longest` rows on each device."""
        part, parts = cls.whole(padded(longest), hardware), mesh.size
        stepwise = hardware.length(part.rows, d, k) > 0
        return replace(part, rows=part.rows * parts, stepwise=stepwise, parts=parts, mesh=mesh)

    def __post_init__(self) -> None:
        if self.rows >= 2**31:
            raise ValueError(
                f"A fit takes up to {_MOST_ROWS:,} rows. Fit a sample, or use `partial_fit`."
            )

    @property
    def has_team(self) -> bool:
        """Whether the lanes may run as one program: the table is small, and passes are short."""
        return self.burst >= _SHORTEST_BURST and not jax.config.jax_disable_jit

    @property
    def is_parted(self) -> bool:
        """Whether the rows are not in one device's memory."""
        return self.is_streamed or self.mesh is not None

    @property
    def part(self) -> "Layout":
        return Layout.whole(self.rows // self.parts, self.hardware)

    @property
    def turns(self) -> int:
        """How often each lane gets rows in a pass."""
        return (self.parts if self.is_streamed else self.rows // self.stripe) // self.lanes

    def pin(self, arrays: PyTree, *, per_row: bool) -> PyTree:
        """On a mesh, keep arrays beside their rows, or whole on every device."""
        if (mesh := self.mesh) is None:
            return arrays

        def pinned(array: Any) -> Any:
            if not isinstance(array, jax.Array):
                return array
            spec = PartitionSpec(AXIS) if per_row and array.ndim else PartitionSpec()
            return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec))

        return jax.tree.map(pinned, arrays)

    def tile(self, at_most: int) -> int:
        """The longest tile of at most this many rows that fills a stripe evenly."""
        return _divisor(self.stripe, at_most)


def padded(n: int) -> int:
    """The length of a table of n rows: one of 16 sizes an octave."""
    return _round_up(n, max(_GRAIN, 2 ** (n.bit_length() - 5)))


def block_rows(d: int, hardware: Hardware) -> int:
    """Rows to read from a stream at a time."""
    return 1 << max(max(_BLOCK, hardware.tile_elements) // max(d, 8), _GRAIN).bit_length() - 1


def aligned_zeros(count: int, dtype: np.dtype) -> Any:
    """JAX's CPU back end adopts memory that starts on a 64-byte line, and copies any other."""
    size = count * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype)


def room_for(count: int, *, at_least: int = 32) -> int:
    """A length for arrays of `count` entries. Nearby counts then share a program."""
    step = 1 << max(count - 1, 1).bit_length() - (3 if count > 2**16 else 0)
    return max(at_least, _round_up(count, step))


def _round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def _divisor(n: int, at_most: int) -> int:
    """The largest divisor of n that is whole grains, or a half or quarter of one."""
    sizes = (*range(min(n, at_most) // _GRAIN * _GRAIN, 0, -_GRAIN), _GRAIN // 2)
    return next((size for size in sizes if size <= at_most and n % size == 0), _GRAIN // 4)
