"""Finds the table in a grid of cells: below any titles, and above any totals."""

import itertools
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Int

from clustrax.tables.edges import Edge

_MOST_COLUMNS = 50_000
_TOP = 200  # Rows looked at to find the header.


class Found(NamedTuple):
    frame: pl.DataFrame
    numbers: Int[np.ndarray, " n"]  # Of the frame's rows, as a spreadsheet shows them.
    footer: pl.DataFrame
    has_header: bool
    notes: list[str]


def check_width(columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise ValueError(f"it has {columns:,} columns, and the limit is {_MOST_COLUMNS:,}")


def find(grid: pl.DataFrame, width: int, has_header: bool | None, is_spaced: bool = False) -> Found:
    """The table, without empty rows. Its rows have up to `width` cells, or the header's count."""
    is_filled = pl.any_horizontal(pl.all().str.strip_chars().str.len_bytes() > 0)
    kept = grid.select(is_filled.fill_null(False)).to_series() if grid.width else pl.Series([False])
    if not kept.any():
        raise ValueError("it is empty")
    grid, numbers = grid if kept.all() else grid.filter(kept), kept.arg_true().to_numpy() + 1
    top = Edge.of(grid.head(_TOP if grid.width < 1000 else 30))
    header, start = top.beginning(has_header)
    if start == len(grid):
        raise ValueError("it has no rows of data")
    tail = grid[start:].tail(20)
    end = len(grid) - Edge.of(tail).footer(np.diff(numbers, prepend=0)[-len(tail) :] > 1)

    titles = [""] * grid.width if header is None else list(top.text[header])
    width = max(width, len(np.trim_zeros(titles, "b")))
    for column in grid[start:end, width:]:
        if len(rows := (column.str.strip_chars() != "").arg_true()):
            raise ValueError(
                f"row {numbers[start + rows[0]]} has more than the {width} cells of the others. Is"
                " there a separator in a cell without quotes?"
            )
    if is_spaced and len(rows := (grid[start:end, width - 1] == "").arg_true()):
        raise ValueError(
            f"row {numbers[start + rows[0]]} has fewer than {width} cells, and spaces do not show"
            " which is missing. Put ? in empty cells, and quotes around text with spaces"
        )
    used = [i for i in range(width) if titles[i] or grid[start:, i].str.len_bytes().sum()]
    grid = grid[:, used]
    grid.columns = unique([literal(titles[i]) or unnamed(at) for at, i in enumerate(used)])

    def quoted(row: int) -> str:
        return f"row {numbers[row]} ({shortened(' '.join(filter(None, grid.row(row))))!r})"

    notes = [f"Skipped {quoted(row)}, above the table." for row in range(start) if row != header]
    notes += [f"No cluster for {quoted(row)}, below the table." for row in range(end, len(grid))]
    if header is not None and has_header is None and np.isfinite(top.values[header]).any():
        notes.append(f"Took {quoted(header)} for the header. If it is data, pass --no-header.")
    return Found(grid[start:end], numbers[start:end], grid[end:], header is not None, notes)


def unnamed(column: int) -> str:
    return f"column{column + 1}"


def literal(name: str) -> str:
    """Polars would take some names for patterns, but not with a space after them."""
    return f"{name} " if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def unique(names: list[str]) -> list[str]:
    """The names, with a number after each that is already taken."""
    taken: dict[str, None] = {}
    for name in names:
        options = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(2)))
        taken[next(option for option in options if option not in taken)] = None
    return list(taken)


def shortened(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
