"""How columns become coordinates."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from clustrax.tables import cells
from clustrax.tables.sheet import Sheet

_NONE_ODD = pl.DataFrame(schema={"text": pl.String, "row": pl.UInt32, "count": pl.UInt32})


class Read(NamedTuple):
    """A column of a part of a sheet."""

    is_known: Bool[np.ndarray, " n"]
    odd: pl.DataFrame  # Each `text` that was not expected, its first `row` and its `count`.


@dataclasses.dataclass(frozen=True)
class Number:
    """A column whose coordinate is (value - shift) / unit."""

    name: str
    fill: float  # For a missing value.
    shift: float
    unit: float
    mark: str = "."  # The decimal one in the file it was learned from.

    @property
    def width(self) -> int:
        return 1

    def encode(self, column: pl.Series, out: Float[np.ndarray, "1 n"]) -> Read:
        values = cells.numbers(column, self.mark)
        with np.errstate(over="ignore"):
            out[0] = (values.fill_null(self.fill).to_numpy() - self.shift) / self.unit
        return Read(
            values.is_not_null().to_numpy(),
            _odd(values if column.dtype.is_temporal() else column, values.is_null()),
        )


@dataclasses.dataclass(frozen=True)
class Category:
    """A column with a coordinate for each level, and one for all rare levels if it has any.

    A missing value, or a level that is new, is the mean of the others.
    """

    name: str
    levels: tuple[str, ...]
    rare: tuple[str, ...]
    shares: tuple[float, ...]  # Of each coordinate.

    @property
    def width(self) -> int:
        return len(self.shares)

    @property
    def unit(self) -> float:
        """That which gives the coordinates a total variance of 1."""
        return sum(share * (1 - share) for share in self.shares) ** 0.5

    def encode(self, column: pl.Series, out: Float[np.ndarray, "width n"]) -> Read:
        known = dict.fromkeys(self.rare, len(self.levels))
        known |= {level: i for i, level in enumerate(self.levels)}
        distinct = (column := column.cast(pl.String)).drop_nulls().unique()
        codes = as_levels(distinct).replace_strict(known, default=None, return_dtype=pl.Int32)
        codes = column.replace_strict(distinct, codes, default=None, return_dtype=pl.Int32)
        points = np.column_stack([np.eye(self.width), self.shares]) / self.unit
        points.astype(out.dtype).take(codes.fill_null(-1).to_numpy(), 1, out, "wrap")
        return Read(codes.is_not_null().to_numpy(), _odd(column, codes.is_null()))


Column = Number | Category


def as_levels(column: pl.Series) -> pl.Series:
    """Tidy text, in which 2.0 is 2 and TRUE is true, whichever program wrote the file."""
    text = cells.tidy(column).str.replace(r"^(-?\d+)\.0$", "${1}")
    return text.replace({"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"})


def key(name: str) -> str:
    """Names match whatever their case, spaces and punctuation."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_.-]+", "", name) or name


def locate(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that is meant."""
    if name in names:
        return name
    alike = [each for each in names if key(each) == key(name)]
    return alike[0] if len(alike) == 1 else None


class Encoded(NamedTuple):
    """A part of a sheet, as coordinates."""

    start: int
    frame: pl.DataFrame
    X: Float[np.ndarray, "n d"]
    reads: list[Read]


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The columns that a model reads, and what it makes of each."""

    columns: tuple[Column, ...]
    dtype: str

    @property
    def spans(self) -> list[slice]:
        """Each column's coordinates."""
        ends = np.cumsum([column.width for column in self.columns]).tolist()
        return [slice(end - c.width, end) for c, end in zip(self.columns, ends, strict=True)]

    def encode(self, sheet: Sheet) -> Iterator[Encoded]:
        for start, frame in sheet.parts():
            yield Encoded(start, frame, *self.encode_frame(frame))

    def encode_frame(self, frame: pl.DataFrame) -> tuple[Float[np.ndarray, "n d"], list[Read]]:
        X = np.empty(((spans := self.spans)[-1].stop, len(frame)), self.dtype)
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            reads = pool.map(lambda c, span: c.encode(frame[c.name], X[span]), self.columns, spans)
            return X.T, list(reads)


def _odd(column: pl.Series, is_unread: pl.Series) -> pl.DataFrame:
    if not is_unread.any():
        return _NONE_ODD
    text = cells.tidy(column.filter(is_unread))
    odd = pl.DataFrame({"text": text, "row": is_unread.arg_true()}).filter(~cells.is_missing(text))
    return odd.group_by("text", maintain_order=True).agg(pl.col("row").first(), count=pl.len())
