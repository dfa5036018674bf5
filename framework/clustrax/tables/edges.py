"""Tells a header, titles and totals from the rows of data between them."""

import collections
import itertools
import re
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from clustrax.tables import cells

_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totale|sum|summe|gesamt\w*|average|mean|median|std|min|max|count)"
    r"( ?\(.*\)| all\b.*)?\W*",
    re.IGNORECASE,
)
_NOTE = re.compile(r"\W.*|(source|note|generated|exported)s?\b.*|.*:( .*)?", re.IGNORECASE)


class Edge(NamedTuple):
    """The first or last few rows of a grid."""

    text: np.ndarray
    values: Float[np.ndarray, "rows columns"]  # NaN for a cell that is no number.
    is_word: Bool[np.ndarray, "rows columns"]

    @classmethod
    def of(cls, grid: pl.DataFrame) -> "Edge":
        text = cells.tidy(pl.concat(grid.get_columns()))
        values = cells.numbers(text, ".").fill_null(cells.numbers(text, ","))
        parts = text, values, values.is_null() & ~cells.is_missing(text)
        return cls(*(part.to_numpy().reshape(grid.width, -1).T for part in parts))

    @property
    def filled(self) -> Int[np.ndarray, " rows"]:
        return (self.text != "").sum(1)

    @property
    def is_numeric(self) -> Bool[np.ndarray, " columns"]:
        body = slice(len(self.text) // 4 + (len(self.text) > 1), None)
        return np.isfinite(self.values[body]).sum(0) > self.is_word[body].sum(0)

    def beginning(self, has_header: bool | None) -> tuple[int | None, int]:
        """The header's row, if there is one, and the first row of data."""
        is_numeric, filled = self.is_numeric, self.filled
        usual = np.median(filled[len(filled) // 4 :])
        numbers = np.isfinite(self.values[:, is_numeric]).sum(1)
        # "<0.5" is no name.
        is_name = self.is_word & np.vectorize(lambda text: text[:1] not in "<>≤≥~")(self.text)
        names = is_name[:, is_numeric].sum(1)
        is_data = (numbers >= names.clip(1)) | (self._recurs(~is_numeric) & (names < 2))
        is_data |= (names == 0) & self.is_word[:, is_numeric].any(1)
        first = int((is_wide := 2 * filled > usual).argmax())
        is_data[first] &= not self._are_names(first, is_numeric, has_word=names[first] > 0)

        top = (is_data & (filled >= 0.75 * usual)).argmax() if is_data.any() else first + 1
        options = np.flatnonzero(is_wide & ~is_data & ((names + numbers > 0) | ~is_numeric.any()))
        header = max(options[options < top].tolist(), key=self._distinct, default=None)
        if has_header is not None:
            header = (first if header is None else header) if has_header else None

        if header is None:
            is_aside = self.is_word.any(1) & ~is_wide & ~is_data  # Titles.
        else:  # Units, or a rule of dashes.
            is_aside = (names > 0) & ~is_data & ~self.is_word[:, ~is_numeric].any(1)
            is_aside[header + 2 :] = False
            is_aside |= [not "".join(row).strip("-=+: ") for row in self.text]
        start = 0 if header is None else header + 1
        while start < top and is_aside[start]:
            start += 1
        return header, start

    def footer(self, follows_gap: Bool[np.ndarray, " rows"]) -> int:
        """How many rows at the end are totals or notes."""
        filled, is_numeric = self.filled, self.is_numeric

        def is_footer(row: int) -> bool:
            column = (self.text[row] != "").argmax()
            word = self.text[row, column]
            if not self.is_word[row, column] or (self.text[:, column] == word).sum() > 1:
                return False
            is_sparse = filled[row] <= 2 and not np.isfinite(self.values[row]).any()
            is_odd = is_numeric[column] or follows_gap[row] or _NOTE.fullmatch(word)
            is_note = is_sparse and is_odd and filled[row] < np.median(filled)
            return bool(is_note or _TOTAL.fullmatch(word))

        return len(list(itertools.takewhile(is_footer, reversed(range(1, len(self.text))))))

    def _distinct(self, row: int) -> int:
        return len(set(self.text[row]) - {""})

    def _recurs(self, columns: Bool[np.ndarray, " columns"]) -> Bool[np.ndarray, " rows"]:
        """Which rows have a word that its column has at least twice more."""
        found = np.zeros(len(self.text), bool)
        for text, is_word in zip(self.text.T[columns], self.is_word.T[columns], strict=True):
            counts = collections.Counter(text)
            found |= is_word & [counts[word] > 2 for word in text]
        return found

    def _are_names(
        self, row: int, is_numeric: Bool[np.ndarray, " columns"], has_word: bool
    ) -> bool:
        """Whether a row's numbers are names, such as years: in order, and unlike those below."""
        values = self.values[row:, is_numeric & np.isfinite(self.values[row])]
        values = values[np.isfinite(values).all(1)]
        if min(values.shape) < 2:
            return False
        own, body, steps = values[0], values[1:], np.sign(np.diff(values))
        is_ordered = abs(steps.sum(1)) == len(own) - 1
        is_index = self.text[row, is_numeric].tolist() == list(map(str, range(len(own))))
        reach = np.ptp(body, axis=0) + abs(body).mean(0) * (len(body) < 10)
        is_far = (abs(own - np.median(body, 0)) > 1.5 * reach).mean() > 0.5
        is_rounder = not (own % 1).any() and (body % 1 > 0).mean() > 0.7
        is_rare = is_ordered[1:].mean() < 0.1 and len(body) >= 10
        return is_ordered[0] and bool(
            is_far
            or (is_rounder and (is_index or len(own) > 3))
            or (is_rare and (len(own) > 6 or (len(own) > 2 and has_word)))
            or (is_index and len(own) > 2 and np.ptp(body) > 10)
        )
