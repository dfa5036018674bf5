"""A text file as a grid of cells."""

import bz2
import codecs
import collections
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil
from bs4.dammit import UnicodeDammit

from clustrax.tables.grid import check_width

# Commas and spaces also occur within cells, so the others win a tie.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
SEPARATORS |= {"  ": "aligned spaces", " ": "spaces"}
_OPENERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_GROWTH = 8  # Bytes of memory that a byte of text takes by the end of a fit.


class Delimited(NamedTuple):
    grid: pl.DataFrame  # Has a row for each row of the file, and a column to spare.
    width: int  # That of most rows.
    separator: str
    encoding: str


def read(path: Path, separator: str | None, encoding: str | None, decimal: str | None) -> Delimited:
    text, encoding = _decoded(path, encoding)
    head = text[: text.find("\n", 2**18) + 1 or None]
    if head.count("\0") > len(head) // 10:
        raise ValueError("it is not text. If it is UTF-16, pass --encoding utf-16-le")
    options = [each for each in SEPARATORS if each != "," or not _has_decimal_commas(head, decimal)]
    widths = {each: _widths(head, each) for each in ([separator] if separator else options)}
    separator = max(widths, key=lambda each: _evenness(widths[each]))
    if len(widths) > 1 and not _evenness(widths[separator]):
        # Ragged rows; or one column, whose cells may hold a comma or spaces.
        separator = "," if max(widths.get(",") or [1]) > 2 else ";"
    first, *others = widths[separator] or [1]
    width = collections.Counter([*others[::-1], first]).most_common(1)[0][0]
    check_width(most := max([first, *others]))
    grid = _grid(text, separator, most + 1)
    is_short = set(others) == {first + 1} and first > 1
    if is_short and (grid[1 : len(others), first].str.strip_chars().fill_null("") != "").all():
        names = pl.DataFrame([(None, *grid.row(0)[:-1])], grid.schema, orient="row")
        grid = pl.concat([names, grid[1:]])  # R gives its column of row names no header cell.
    return Delimited(grid, width, separator, encoding)


def _decoded(path: Path, encoding: str | None) -> tuple[str, str]:
    limit = psutil.virtual_memory().available // _GROWTH
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        octets = file.read(limit)
    if len(octets) == limit:
        raise MemoryError(
            f"{path} has over {limit / 1e9:.1f} GB of text, too much for the free memory. Save it"
            " as Parquet, which is read in parts."
        )
    if encoding is None:
        found = UnicodeDammit(octets, user_encodings=["utf-8", "windows-1252"])
        text, encoding = found.unicode_markup or "", found.original_encoding or "utf-8"
        encoding = "utf-8-sig" if octets.startswith(codecs.BOM_UTF8) else encoding
    else:
        text = octets.decode(encoding).removeprefix("\ufeff")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, True), encoding


def _has_decimal_commas(head: str, decimal: str | None) -> bool:
    """Whether the rows are numbers such as 9,85 with at most spaces between them."""
    first, *rows = head.strip().splitlines() or [""]
    number = r"-?\d+(,\d+)?"
    is_told = decimal == "," or "," not in first or re.search(r"\d\s+-?\d", first)
    return bool(is_told) and all(re.fullmatch(rf"\s*({number}(\s+|$))*", row) for row in rows)


def _records(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    if separator[0] == " ":
        text = text.removeprefix("# ")  # NumPy's header.
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text).replace("\t", "  ")
    if separator == "  ":
        text, separator = re.sub("  +", "\t", text), "\t"
    text = re.sub(f'" +(?=[{re.escape(separator.strip(" "))}\n])', '"', text)
    csv.field_size_limit(2**31 - 1)
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _widths(head: str, separator: str) -> list[int]:
    rows = [row for row in _records(head, separator, strict=False) if "".join(row).strip()]
    # The last may be cut off, or hold all that follows a quote that never ends.
    return list(map(len, rows[:-1] if rows and "\n" in rows[-1][-1] else rows))


def _evenness(widths: list[int]) -> float:
    """The share of rows that have the commonest width, if that is most of them and splits them."""
    width, count = collections.Counter(widths[::-1] or [1]).most_common(1)[0]
    is_split = sum(each > 1 for each in widths) > 0.9 * len(widths) or 2 * count >= len(widths)
    return count / len(widths) if width > 1 and is_split else 0


def _grid(text: str, separator: str, width: int) -> pl.DataFrame:
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    # Polars is ten times as fast as the csv module, but takes only strict RFC 4180.
    if separator[0] != " " and separator.isascii() and f'{separator} "' not in text:
        with contextlib.suppress(pl.exceptions.ComputeError):
            octets = f"{separator.join(schema)}\n{text}".encode()
            options: dict = {"infer_schema": False, "truncate_ragged_lines": True}
            return pl.read_csv(octets, separator=separator, **options)
    rows, parts = enumerate(_records(text, separator, strict=True), 1), [pl.DataFrame({}, schema)]
    number, padding = 0, [""] * width
    try:
        while part := [
            (row + padding)[:width] for i, row in itertools.islice(rows, 2**14) if (number := i)
        ]:
            parts.append(pl.DataFrame(part, schema, orient="row"))
    except csv.Error as error:
        raise ValueError(f"row {number + 1} has a quote that does not end with its cell") from error
    return pl.concat(parts, rechunk=True)
