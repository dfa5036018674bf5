"""Finds the table in a grid of cells: below any titles, and above any totals."""

import collections
import itertools
import re
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Int

from clustrax.tables import cells

_MOST_COLUMNS = 50_000
_TOP = 200  # Rows looked at to find the header.
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|totale|sum|summe|gesamt|average)\W*", re.IGNORECASE)


class Found(NamedTuple):
    frame: pl.DataFrame
    numbers: Int[np.ndarray, " n"]  # Of the frame's rows, as a spreadsheet shows them.
    footer: pl.DataFrame
    has_header: bool
    notes: list[str]


def check_width(columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise ValueError(f"it has {columns:,} columns, and the limit is {_MOST_COLUMNS:,}")


def find(grid: pl.DataFrame, width: int, has_header: bool | None) -> Found:
    """The table, without empty rows. Its rows have up to `width` cells, or the header's count."""
    is_filled = pl.any_horizontal(pl.all().str.strip_chars().str.len_bytes() > 0)
    kept = grid.select(is_filled.fill_null(False)).to_series() if grid.width else pl.Series([False])
    if not kept.any():
        raise ValueError("it is empty")
    grid, numbers = grid if kept.all() else grid.filter(kept), kept.arg_true().to_numpy() + 1
    top = _Cells.of(grid.head(_TOP if grid.width < 1000 else 30))
    header, start = top.beginning(has_header)
    end = max(len(grid) - _Cells.of(grid[start:].tail(20)).footer(), start)
    if start == end:
        raise ValueError("it has no rows of data")

    titles = [""] * grid.width if header is None else list(top.text[header])
    width = max(width, len(np.trim_zeros(titles, "b")))
    for column in grid[start:end, width:]:
        if len(rows := (column.str.strip_chars() != "").arg_true()):
            raise ValueError(
                f"row {numbers[start + rows[0]]} has more than the {width} cells of the others. Is"
                " there a separator in a cell without quotes?"
            )
    used = [i for i in range(width) if titles[i] or grid[start:, i].str.len_bytes().sum()]
    grid = grid[:, used]
    grid.columns = unique([titles[i] or unnamed(at) for at, i in enumerate(used)])

    def quoted(row: int) -> str:
        return f"row {numbers[row]} ({shortened(' '.join(filter(None, grid.row(row))))!r})"

    notes = [f"Skipped {quoted(row)}, above the table." for row in range(start) if row != header]
    notes += [f"No cluster for {quoted(row)}, below the table." for row in range(end, len(grid))]
    return Found(grid[start:end], numbers[start:end], grid[end:], header is not None, notes)


def unnamed(column: int) -> str:
    return f"column{column + 1}"


def unique(names: list[str]) -> list[str]:
    """The names, with a number after each that is already taken."""
    taken: dict[str, None] = {}
    for name in names:
        options = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(2)))
        taken[next(option for option in options if option not in taken)] = None
    return list(taken)


def shortened(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


class _Cells(NamedTuple):
    """A few rows of a grid."""

    text: np.ndarray
    is_number: Bool[np.ndarray, "rows columns"]
    is_word: Bool[np.ndarray, "rows columns"]

    @classmethod
    def of(cls, grid: pl.DataFrame) -> "_Cells":
        text = cells.tidy(pl.concat(grid.get_columns()))
        is_number = cells.is_number(text)
        parts = text, is_number, ~is_number & ~cells.is_missing(text)
        return cls(*(part.to_numpy().reshape(grid.width, -1).T for part in parts))

    @property
    def filled(self) -> Int[np.ndarray, " rows"]:
        return (self.text != "").sum(1)

    def beginning(self, has_header: bool | None) -> tuple[int | None, int]:
        """The header's row, if there is one, and the first row of data."""
        body = slice(len(self.text) // 4 + (len(self.text) > 1), None)
        is_numeric = self.is_number[body].sum(0) > self.is_word[body].sum(0)
        numbers, words = self.is_number[:, is_numeric].sum(1), self.is_word[:, is_numeric].sum(1)
        is_data = (numbers >= words.clip(1)) | self._recurs(~is_numeric)
        filled, usual = self.filled, np.median(self.filled[body])
        first = int((is_wide := 2 * filled > usual).argmax())
        is_data[first] &= not self._counts_up(first, is_numeric)
        top = (is_data & (filled >= 0.75 * usual)).argmax() if is_data.any() else first + 1
        options = np.flatnonzero(is_wide & ~is_data & ((words + numbers > 0) | ~is_numeric.any()))
        options = options[options < top].tolist()
        header = max(options, key=lambda row: len(set(self.text[row]) - {""}), default=None)
        if has_header is not None:
            header = (first if header is None else header) if has_header else None
        start = 0 if header is None else header + 1
        has_words = self.is_word.any(1)
        is_title = has_words & ~is_wide
        is_units = (words > 0) & (header is not None)
        is_rule = np.array([not "".join(row).strip("-=+: ") for row in self.text])
        while start < top and not is_data[start] and (is_title | is_units | is_rule)[start]:
            start += 1
        return header, start

    def footer(self) -> int:
        """How many rows at the end are totals or notes."""
        usual = np.median(self.filled) if len(self.text) else 0

        def is_footer(row: int) -> bool:
            column = (self.text[row] != "").argmax()
            word, is_alone = self.text[row, column], self.filled[row] == 1 and usual > 1
            is_new = (self.text[:, column] == word).sum() == 1
            is_odd = usual > 2 or self.is_number[:, column].mean() > 0.5
            is_note = self.is_word[row, column] and is_alone and is_odd
            return is_new and bool(is_note or _TOTAL.fullmatch(word))

        return len(list(itertools.takewhile(is_footer, reversed(range(1, len(self.text))))))

    def _recurs(self, columns: Bool[np.ndarray, " columns"]) -> Bool[np.ndarray, " rows"]:
        """Which rows have a word that its column has at least twice more."""
        found = np.zeros(len(self.text), bool)
        for text, is_word in zip(self.text.T[columns], self.is_word.T[columns], strict=True):
            counts = collections.Counter(text)
            found |= is_word & [counts[word] > 2 for word in text]
        return found

    def _counts_up(self, row: int, is_numeric: Bool[np.ndarray, " columns"]) -> bool:
        """Whether a row's numbers look like names: years, wavelengths, or 0, 1, 2."""

        def values(row: int) -> np.ndarray:
            found = self.text[row, is_numeric & self.is_number[row]]
            return cells.numbers(pl.Series(found.tolist(), dtype=pl.String)).to_numpy()

        def is_even(values: np.ndarray) -> bool:
            steps = np.diff(values)
            return len(steps) > 0 and steps[0] > 0 and bool((steps == steps[0]).all())

        own, others = values(row), [values(i) for i in range(row + 1, min(row + 9, len(self.text)))]
        if not is_even(own) or sum(map(is_even, others)) > (len(others) if len(own) == 2 else 0):
            return False
        has_fractions = any((other % 1 > 0).any() for other in others)
        is_index = all(text == str(i) for i, text in enumerate(filter(None, self.text[row])))
        are_years = own[0] >= 1900 and own[-1] <= 2100
        is_apart = not any(((other >= 1900) & (other <= 2100)).all() for other in others)
        return (is_index and has_fractions) or (are_years and is_apart) or len(own) >= 6
