"""What suits a kind of device."""

from dataclasses import dataclass, replace

NARROW = 8  # Up to this many columns, differences beat the matrix product.
_WIDEST = 128


@dataclass(frozen=True)
class Hardware:
    """The rules by which kernels and sweeps are chosen.

    Attributes:
        is_cpu: Scatters and data-dependent loops are cheap and reproducible; `argmin` is slow.
        tile_elements: The size to aim for in a tile's largest array.
        min_tile_rows: Fewer rows than this leave a matrix product inefficient.
        stepwise_work: From this much work in one pass, the host steers loops.
        rounds_products: Distances come from bfloat16 products, and get no second look.
        differentiable: Loops keep what `jax.grad` needs, and skip no rows.
    """

    is_cpu: bool
    tile_elements: int
    min_tile_rows: int
    stepwise_work: int
    rounds_products: bool = False
    differentiable: bool = False

    def rounding(self, rounds_products: bool) -> "Hardware":
        return replace(self, rounds_products=True) if rounds_products else self

    def batch_width(self, rows: int, d: int, k: int) -> int:
        """Runs to make side by side. They wait for the slowest, which a CPU cannot make up for."""
        return 1 if self.is_cpu else min(max(self.tile_elements // (rows * (d + k)), 1), _WIDEST)

    def work(self, rows: int, d: int, k: int) -> int:
        """That of one pass over rows of d columns and k centers."""
        return rows * (k + 16) * (d + 8)

    def length(self, rows: int, d: int, k: int) -> int:
        """How long a pass is, in units of `stepwise_work`."""
        return self.work(rows, d, k) // self.stepwise_work

    def chunk_rows(self, width: int) -> int:
        """Rows to send to the device in one call, if each has this many values in and out."""
        tiles = 128 if self.is_cpu else 32
        return max(tiles * self.tile_elements // max(width, 8), self.min_tile_rows)

    def tile_rows(self, d: int, k: int) -> int:
        """Rows in a tile of d columns that meets k centers."""
        # A CPU meets the centers a few at a time, and narrow rows keep no distances.
        width = 8 if self.is_cpu and d <= NARROW else d + k
        return max(self.tile_elements // width, self.min_tile_rows)

    def fused_tile_rows(self, d: int, k: int) -> int:
        """`tile_rows` for plain arithmetic: XLA makes one function of a loop over small tiles."""
        return self.min_tile_rows if self.is_cpu and d <= NARROW else self.tile_rows(d, k)

    def soft_tile_rows(self, d: int, k: int) -> int:
        """Rows in a tile whose work is mostly on k x rows arrays, such as soft memberships."""
        return max(2 * self.tile_elements // (d + k), self.min_tile_rows)


# A CPU tile stays in one core's cache; an accelerator's is large enough to hide kernel launches.
CPU = Hardware(is_cpu=True, tile_elements=2**14, min_tile_rows=256, stepwise_work=2**25)
ACCELERATOR = Hardware(is_cpu=False, tile_elements=2**24, min_tile_rows=256, stepwise_work=2**37)
