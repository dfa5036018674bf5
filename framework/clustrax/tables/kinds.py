"""Tells from a column's name and cells whether it is a quantity, a category or neither."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from clustrax.tables import cells
from clustrax.tables.columns import Category, Column, Number, as_levels

FEW = 20  # Values that a class may have.
_RARE = 0.01  # A level with a smaller share of the rows is pooled.
_GLANCE = 20_000  # Rows that tell free text from categories.
_KEY = re.compile(r"(.+ )?(id|uuid|guid|zip|zipcode|(zip|post|postal) ?code)|id .+|index level \d+")
_MAYBE_KEY = re.compile(
    r"(.+ )?(no|nr|num|number|code|key|phone)|index|(user|cust|item|product|row).*id|unnamed 0|row|"
    r"(account|case|client|customer|order|patient|record|sample|serial|subject|user)(id)?"
)
_TIME = re.compile(r"(.+ )?(date|datetime|timestamp|created|updated|joined|dob)( .+)?|.+ (at|on)")


class Role(NamedTuple):
    name: str
    kind: str  # "number", "category", "label" or "left out".
    reason: str  # What was done or why, in words.
    override: str  # The option that changes it.
    column: Column | None = None


def words(name: str) -> str:
    """The name in lower case and with spaces, whether it was customerID or Customer_Id."""
    return re.sub(r"[\W_]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def role_of(column: pl.Series, mark: str, is_forced: bool, is_category: bool) -> Role:
    def left_out(reason: str, override: str = "--keep") -> Role:
        return Role(column.name, "left out", reason, override)

    dtype = column.dtype
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        return left_out("neither numbers nor text", "")
    if dtype.is_temporal() and dtype != pl.Duration and not is_forced:
        return left_out("dates or times")
    if not dtype.is_numeric():
        column = cells.numbers(column) if dtype.is_temporal() else column.cast(pl.String)
    glance = column.gather_every(-(-len(column) // _GLANCE))
    is_free = len(glance) < len(column) and glance.n_unique() > 0.8 * len(glance) and not is_forced
    if is_free and 2 * cells.numbers(glance, mark).null_count() > len(glance):
        column = glance
    values = cells.numbers(column, mark)
    strays, counts = _levels(column.filter(values.is_null()))
    values = values.drop_nulls()
    if not (known := len(values) + counts.sum()):
        return left_out("empty", "")
    if 2 * known < len(column) and not is_forced:
        return left_out("over half missing")

    is_numeric = counts.sum() <= max(known // 10, len(values) > 1) or (
        len(values) > counts.sum() and values.n_unique() > FEW
    )
    if is_numeric and not is_category:
        if values.min() == values.max():
            return left_out("constant", "")
        reason = None if is_forced else _not_a_quantity(column, values.to_numpy())
        if reason is None:
            number = _number(column.name, values.to_numpy(), mark)
            return Role(column.name, "number", "standardized", "--scale none", number)
        if reason != "a code":
            return left_out(reason)
    elif not is_forced and counts[cells.is_date(strays).to_numpy()].sum() > 0.8 * known:
        return left_out("dates or times", "--categorical")
    if is_free or (found := _category(column, is_forced)) is None:
        return (
            left_out("an identifier")
            if is_numeric
            else left_out("free text or identifiers", "--categorical")
        )
    return found


def _number(name: str, values: np.ndarray, mark: str) -> Number:
    size = float(abs(values).max())  # Squares of 1e200 would overflow.
    mean = float((values / size).mean()) * size
    return Number(name, mean, mean, float((values / size).std()) * size, mark)


def _not_a_quantity(column: pl.Series, values: np.ndarray) -> str | None:
    """What these numbers are, if they only name things or moments."""
    name = words(column.name)
    low, high, n = values.min(), values.max(), len(values)
    is_unix = any(8e8 * unit < low and high < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    is_timed = _TIME.fullmatch(name) or name.endswith("time")
    if (is_timed and is_unix) or (_TIME.fullmatch(name) and low > 1e4 and high < 6e4):
        return "dates or times"
    if (values[:100] % 1).any() or (values % 1).any():
        return None
    if low > 19e6 and high < 21e6 and ((values // 100 % 100 <= 12) & (values % 100 <= 31)).all():
        return "dates or times"
    head = column.head(1000).cast(pl.String).str.strip_chars()
    if _KEY.fullmatch(name) or head.str.contains(r"^0\d{3,}$").any():
        return "a code"
    distinct = pl.Series(values).n_unique()
    # Measurements in this range would have this many ties; numbers that are dealt out have none.
    ties = n * (n - 1) / 2 / (high - low + 1)
    is_dealt = ties > 6 and n - distinct <= min(0.01 * n, ties / 50)
    counts_rows = n > 4 and low in (0, 1) and (np.diff(values) == 1).all()
    is_named = _MAYBE_KEY.fullmatch(name) and distinct > (0.9 if high > 1e4 else 0.99) * n
    return "an identifier" if is_dealt or counts_rows or is_named else None


def _levels(column: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The values that are not missing, the commonest first, and their counts."""
    if column.null_count() == len(column):
        return pl.Series(dtype=pl.String), np.zeros(0, np.int64)
    counts = column.cast(pl.String).alias("level").value_counts()
    counts = counts.with_columns(as_levels(counts["level"])).group_by("level").sum()
    is_level = ~cells.is_missing(level := counts["level"])
    if is_level.any() and level.filter(is_level).str.contains("^[A-Z]{2,5}$").all():
        is_level |= level == "NA"  # Among codes such as EU and APAC, it is one more.
    counts = counts.filter(is_level).sort("count", "level", descending=[True, False])
    return counts["level"], counts["count"].to_numpy().astype(np.int64)


def _category(column: pl.Series, is_forced: bool) -> Role | None:
    """None if most rows have a rare level."""
    levels, sizes = _levels(column)
    if len(levels) < 2:
        return Role(column.name, "left out", "constant", "")
    common = int((sizes >= max(_RARE * sizes.sum(), 2)).sum())
    if sizes[:common].sum() < sizes.sum() / 2:
        if not is_forced:
            return None
        common = min(len(levels), round(1 / _RARE))
    if sizes[0] > (1 - _RARE) * sizes.sum() and not is_forced:
        return Role(column.name, "left out", "over 99% one value", "--keep")
    common += len(levels) == common + 1
    shares = np.add.reduceat(sizes, np.arange(min(common + 1, len(sizes)))) / sizes.sum()
    category = Category(
        column.name, tuple(levels[:common]), tuple(levels[common:]), tuple(shares.tolist())
    )
    pooled = f", {len(category.rare):,} rare ones pooled" if category.rare else ""
    return Role(column.name, "category", f"{len(levels):,} levels{pooled}", "--drop", category)
