"""What a pass over a sheet finds: each cluster's traits, and the cells that could not be read."""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from clustrax.tables.columns import Category, Encoded, Preparation
from clustrax.tables.grid import shortened
from clustrax.tables.sheet import Sheet

_MOST_KEPT = 1000  # Distinct odd cells of a column.
_NAMED = 3
_NOTABLE = 0.3  # Standard deviations from the mean of all rows.


class Oddities:
    """Each column's cells that had to be filled in."""

    def __init__(self, preparation: Preparation, sheet: Sheet) -> None:
        self.columns, self.sheet = preparation.columns, sheet
        self.filled: collections.Counter[str] = collections.Counter()
        self.odd: collections.Counter[str] = collections.Counter()  # Those not merely missing.
        self.rows: dict[str, dict[str, int]] = {column.name: {} for column in self.columns}

    def add(self, part: Encoded) -> None:
        for column, (is_known, odd) in zip(self.columns, part.reads, strict=True):
            self.filled[column.name] += int(len(is_known) - is_known.sum())
            self.odd[column.name] += int(odd["count"].sum())
            rows = self.rows[column.name]
            for text, row, _ in odd.head(_MOST_KEPT - len(rows)).iter_rows():
                rows.setdefault(text, self.sheet.number(part.start + row))

    def notes(self) -> list[str]:
        notes = []
        for column in self.columns:
            if rows := list(self.rows[column.name].items()):
                named = ", ".join(f"{shortened(text)!r} (row {row})" for text, row in rows[:_NAMED])
                what = "an unseen category" if isinstance(column, Category) else "no number"
                count = self.odd[column.name]
                notes.append(
                    f"{column.name!r} has {what} in {count:,} row{'s' * (count > 1)}, read as"
                    f" missing: {named}{', ...' * (len(rows) > _NAMED)}"
                )
        return notes


class Trait(NamedTuple):
    """A cluster's mean of a number, or its share of a level, beside that of all rows."""

    column: str
    level: str | None
    value: float
    overall: float
    deviation: float  # In standard deviations of all rows.

    @property
    def name(self) -> str:
        return " = ".join(shortened(text) for text in self[:2] if isinstance(text, str))

    def amount(self, value: float) -> str:
        """A share in percent, or a mean to three digits, or as many as its spread calls for."""
        if not np.isfinite(value):
            return "-"
        if self.level is not None:
            return f"{value:.0%}"
        gap = abs(self.value - self.overall)
        spread = gap / abs(self.deviation) if self.deviation and gap else abs(self.overall)
        size = min(max(abs(value), spread), 10 * spread) or 1
        decimals = max(2 - int(np.floor(np.log10(size))), 0)
        return f"{value:z,.{decimals}f}" if abs(value) < 1e15 and decimals < 9 else f"{value:.4g}"

    def __str__(self) -> str:
        return f"{self.name} {self.amount(self.value)} (all {self.amount(self.overall)})"


class Profiles:
    """Sums for each cluster, over the cells that are not missing. The last is of noise."""

    def __init__(self, preparation: Preparation, k: int) -> None:
        self.preparation = preparation
        self.counts, self.sums = np.zeros((2, preparation.spans[-1].stop, k + 1))
        self.squares, self.sizes = np.zeros(len(self.sums)), np.zeros(k + 1, int)

    def add(self, part: Encoded, labels: Int[np.ndarray, " n"]) -> None:
        bins = self.sums.shape[1]
        labels = labels.astype(np.intp) % bins
        sizes = np.bincount(labels, minlength=bins)
        self.sizes += sizes
        for span, (is_known, _), origin in zip(
            self.preparation.spans, part.reads, self._origins(), strict=True
        ):
            rows = slice(None) if is_known.all() else is_known
            self.counts[span] += sizes - np.bincount(labels[~is_known], minlength=bins)
            for j in range(span.start, span.stop):
                values = np.subtract(part.X[rows, j], origin, dtype=np.float64)
                self.sums[j] += np.bincount(labels[rows], values, bins)
                self.squares[j] += np.einsum("i,i", values, values)

    def traits(self) -> list[list[Trait]]:
        """For each cluster, one for each number and each level, in the order of the columns."""
        with np.errstate(all="ignore"):
            means, overall = self.sums / self.counts, self.sums.sum(1) / self.counts.sum(1)
            spread = np.sqrt(self.squares / self.counts.sum(1) - overall**2)
            deviations = np.nan_to_num((means - overall[:, None]) / spread[:, None])
        found: list[list[Trait]] = [[] for _ in means.T[:-1]]
        for column, span in zip(self.preparation.columns, self.preparation.spans, strict=True):
            levels: tuple = (*column.levels, "(rare)") if isinstance(column, Category) else (None,)
            origin = 0 if isinstance(column, Category) else np.nan_to_num(column.fill)
            for level, j in zip(levels, range(span.start, span.stop), strict=False):
                whole, *own = (np.append(overall[j], means[j]) * column.unit + origin).tolist()
                for traits, value, deviation in zip(
                    found, own, deviations[j].tolist(), strict=False
                ):
                    traits.append(Trait(column.name, level, value, whole, deviation))
        return found

    def _origins(self) -> list[float]:
        return [
            0 if isinstance(c, Category) else (np.nan_to_num(c.fill) - c.shift) / c.unit
            for c in self.preparation.columns
        ]


def distinguishing(traits: list[Trait], most: int = 4) -> list[Trait]:
    """Those that set a cluster apart most, at most one for each column. A level must be common."""
    best: dict[str, Trait] = {}
    for trait in sorted(traits, key=lambda trait: -abs(trait.deviation)):
        if abs(trait.deviation) >= _NOTABLE and (trait.level is None or trait.deviation > 0):
            best.setdefault(trait.column, trait)
    return list(best.values())[:most]
