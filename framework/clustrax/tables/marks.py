"""Whether 1,234 is a little over one or a little over a thousand."""

import math

import polars as pl

from clustrax.tables import cells
from clustrax.tables.sheet import Sheet

_ENOUGH = 200  # Cells with a point or comma to look at in a column.
_ONLY_POINT = r"^ *-?(0\.\d+|\d+\.(\d\d?|\d{4,}))$"


def of(
    frame: pl.DataFrame, sheet: Sheet, given: str | None, usual: dict[str, float] | None = None
) -> dict[str, str]:
    """The decimal mark of each column of numbers that has points or commas.

    A column's own cells decide; then the other columns; then the `usual` size of its values.
    """
    marks: dict[str, str] = {}
    open_: dict[str, str] = {}  # A cell of each column that reads both ways.
    for column in frame.select(pl.col(pl.String)):
        if not given and _is_plain(column.head(_ENOUGH)):
            marks[column.name] = "."
            continue
        marked = _marked(column)
        as_point, as_comma = (cells.numbers(marked, mark).is_not_null() for mark in ".,")
        if 2 * (as_point | as_comma).sum() <= len(marked):
            continue
        if given or as_point.sum() != as_comma.sum():
            marks[column.name] = given or ("." if as_point.sum() > as_comma.sum() else ",")
        else:
            open_[column.name] = marked.filter(as_point | as_comma)[0]
    seen = set(marks.values())
    for name, cell in open_.items():
        # Where commas part the cells, a comma in a number parts its thousands.
        is_plain = sheet.separator == "," or ("." in cell and sheet.separator != ";")
        mark = next(iter(seen)) if len(seen) == 1 else "." if is_plain else None
        if len(seen) != 1 and (size := (usual or {}).get(name, 0)) > 0:
            readings = {each: abs(cells.numbers(pl.Series([cell]), each)[0]) for each in ".,"}
            mark = min(readings, key=lambda each: abs(math.log(readings[each] / size)))
        if mark is None:
            raise ValueError(
                f"{cell!r} in the column {name!r} may have a decimal mark or a thousands separator."
                " Pass --decimal . or --decimal , to say which mark is the decimal one."
            )
        marks[name] = mark
    return marks


def _is_plain(head: pl.Series) -> bool:
    """The usual case, told quickly: all are numbers, and some point parts no thousands."""
    is_numeric = head.cast(pl.Float64, strict=False).null_count() == head.null_count()
    return is_numeric and head.str.contains(_ONLY_POINT).any()


def _marked(column: pl.Series) -> pl.Series:
    """Some cells that have a mark. Those that can be read only one way come first."""
    head = column.head(_ENOUGH)
    for some in (head, column):
        marked = some.filter(some.str.contains("[.,]"))
        telling = marked.filter(~marked.str.contains(r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"))
        if len(telling) >= len(head) // 4:
            break
    return pl.concat([telling.head(_ENOUGH), marked.head(_ENOUGH)])
