"""Decides what to do with each column."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl

from clustrax.tables import cells, marks
from clustrax.tables.columns import Category, Column, Number, Preparation, as_levels, locate
from clustrax.tables.grid import shortened
from clustrax.tables.sheet import Sheet

_RARE = 0.01  # A level with a smaller share of the rows is pooled.
_MOST_CLASSES = 20
_LABEL = re.compile(r"(class|target|(class )?label)(e?s)?")
_NOT_A_TRAIT = re.compile(r"label .+|cluster( \d+)?|membership \d+( \d+)?")
_KEY = re.compile(r"(.+ )?(id|uuid|guid|zip|zipcode|(zip|post|postal) ?code)|id .+")
_MAYBE_KEY = re.compile(
    r"(.+ )?(no|nr|num|number|code|key|index|phone)|.+id|unnamed 0|row|"
    r"account|case|client|customer|order|patient|record|sample|serial|subject|user"
)
_TIME = re.compile(r"(.+ )?(date|datetime|timestamp|created|updated|joined|dob)( .+)?|.+ (at|on)")


@dataclasses.dataclass(frozen=True)
class Wishes:
    """The options that override the defaults. Columns are given by name, or by number from 1."""

    columns: Sequence[str] = ()
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    label: str | None = None
    standardize: bool = True
    decimal: str | None = None


class Role(NamedTuple):
    name: str
    kind: str  # "number", "category", "label" or "left out".
    reason: str  # What was done or why, in words.
    override: str  # The option that changes it.
    column: Column | None = None


class Plan(NamedTuple):
    roles: list[Role]
    preparation: Preparation
    label: str | None
    notes: list[str]


def plan(sheet: Sheet, wishes: Wishes) -> Plan:
    frame, names = sheet.sample(), list(sheet.schema)
    only, keep, drop, categorical, label = (
        _named(given, names)
        for given in (*dataclasses.astuple(wishes)[:4], [wishes.label] if wishes.label else [])
    )
    forced = {*only, *keep, *categorical}
    if both := [name for name in (*drop, *label) if name in forced]:
        raise ValueError(f"The options both use the column {both[0]!r} and leave it out.")
    free = [name for name in names if name not in {*forced, *drop}]
    label = label or [name for name in free if _LABEL.fullmatch(_words(name))][:1]
    is_wanted = [name in forced or (not only and name not in drop) for name in names]
    decimal = marks.of(frame[:, is_wanted], sheet, wishes.decimal)

    def role(column: pl.Series, is_wanted: bool) -> Role:
        name, words = column.name, _words(column.name)
        if name in label:
            return Role(name, "label", "held out, and scored against", "--keep")
        if not is_wanted:
            return Role(name, "left out", "as asked", "--keep")
        if name not in forced and (_LABEL.fullmatch(words) or _NOT_A_TRAIT.fullmatch(words)):
            return Role(name, "left out", "a class or an earlier result", "--keep")
        found = _role(column, decimal.get(name, "."), name in forced, name in categorical)
        if name in forced and found.column is None:
            raise ValueError(f"The column {name!r} cannot be used: {found.reason}.")
        if isinstance(found.column, Number) and not wishes.standardize:
            as_is = dataclasses.replace(found.column, shift=0.0, unit=1.0)
            return found._replace(reason="in its own units", override="--drop", column=as_is)
        return found

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        roles = list(pool.map(role, frame.get_columns(), is_wanted))
    notes = []
    if len(roles) > 2 and names[0] not in forced and _has_lone_serial(frame, roles):
        if sheet.has_header:
            notes.append(f"If {names[0]!r} is an identifier, leave it out: --drop 1")
        else:
            roles[0] = Role(names[0], "left out", "an identifier", "--keep")
    if not (columns := tuple(role.column for role in roles if role.column)):
        reasons = "; ".join(f"{shortened(role.name)!r}: {role.reason}" for role in roles[:4])
        raise ValueError(f"No column is left to cluster ({reasons}). See --keep and --separator.")
    if not (sheet.has_header or label) and len(columns) > 1:
        notes += _likely_class(frame, roles)
    preparation = Preparation(columns, "float32" if wishes.standardize else "float64")
    return Plan(roles, preparation, label[0] if label else None, notes)


def _named(given: Sequence[str], names: list[str]) -> list[str]:
    def one(text: str) -> str:
        if name := locate(text, names):
            return name
        if re.fullmatch(r"[1-9]\d{0,5}", text) and int(text) <= len(names):
            return names[int(text) - 1]
        near = difflib.get_close_matches(text, names, 1)
        hint = (
            f"Did you mean {near[0]!r}?"
            if near
            else f"There are {shortened(', '.join(names), 200)}."
        )
        raise ValueError(f"The file has no column {text!r}. {hint}")

    lists = ([text] if locate(text, names) else text.split(",") for text in given)
    return [one(text.strip()) for texts in lists for text in texts]


def _words(name: str) -> str:
    """ "customerID" and "Customer_Id" are both "customer id"."""
    return re.sub(r"[\W_]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def _role(column: pl.Series, mark: str, is_forced: bool, is_category: bool) -> Role:
    def left_out(reason: str, override: str = "--keep") -> Role:
        return Role(column.name, "left out", reason, override)

    dtype, words = column.dtype, _words(column.name)
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Null):
        return left_out("neither numbers nor text", "")
    if dtype.is_temporal() and dtype != pl.Duration and not is_forced:
        return left_out("dates or times")
    if not (dtype.is_numeric() or dtype.is_temporal()):
        column = column.cast(pl.String)
    values = cells.numbers(column, mark)
    unread = as_levels(column.filter(values.is_null()))
    strays = unread.filter(~cells.is_missing(unread))
    values = values.drop_nulls()
    if not (known := len(values) + len(strays)):
        return left_out("empty", "")
    if 2 * known < len(column) and not is_forced and not _is_coded(strays):
        return left_out("over half missing")

    is_numeric = len(strays) <= max(known // 10, len(values) > 1) or (
        len(values) > len(strays) and values.n_unique() > _MOST_CLASSES
    )
    if is_numeric and not is_category:
        if values.min() == values.max():
            return left_out("constant", "")
        reason = None if is_forced else _not_a_quantity(column, values.to_numpy(), words)
        if reason is None:
            number = _number(column.name, values.to_numpy(), mark)
            return Role(column.name, "number", "standardized", "--scale none", number)
        if reason != "a code":
            return left_out(reason)
    elif not is_forced and cells.is_date(strays.head(1000)).mean() > 0.8:  # type: ignore[operator]
        return left_out("dates or times", "--categorical")
    return _category(
        column, is_forced, "an identifier" if is_numeric else "free text or identifiers"
    )


def _number(name: str, values: np.ndarray, mark: str) -> Number:
    size = float(abs(values).max())  # Squares of 1e200 would overflow.
    mean = float((values / size).mean()) * size
    return Number(name, mean, mean, float((values / size).std()) * size, mark)


def _not_a_quantity(column: pl.Series, values: np.ndarray, words: str) -> str | None:
    """What these numbers are, if they only name things or moments."""
    low, high, n = values.min(), values.max(), len(values)
    is_unix = any(8e8 * unit < low and high < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    is_timed = _TIME.fullmatch(words) or words.endswith("time")
    if (is_timed and is_unix) or (_TIME.fullmatch(words) and low > 1e4 and high < 6e4):
        return "dates or times"
    if (values[:100] % 1).any() or (values % 1).any():
        return None
    if low > 19e6 and high < 21e6 and ((values // 100 % 100 <= 12) & (values % 100 <= 31)).all():
        return "dates or times"
    head = column.head(1000).cast(pl.String).str.strip_chars()
    if _KEY.fullmatch(words) or head.str.contains(r"^0\d{3,}$").any():
        return "a code"
    distinct = pl.Series(values).n_unique()
    # Measurements in this range would have this many ties; numbers that are dealt out have none.
    ties = n * (n - 1) / 2 / (high - low + 1)
    is_dealt = ties > 6 and n - distinct <= min(0.01 * n, ties / 50)
    return (
        "an identifier"
        if is_dealt or (_MAYBE_KEY.fullmatch(words) and distinct > 0.9 * n)
        else None
    )


def _has_lone_serial(frame: pl.DataFrame, roles: list[Role]) -> bool:
    """Whether the first column has long, nearly unique whole numbers, and no other does."""

    def is_serial(role: Role, distinct: float) -> bool:
        if not (isinstance(number := role.column, Number) and number.fill > 1e4):
            return False
        values = cells.numbers(frame[role.name].head(5000), number.mark).drop_nulls()
        is_whole = (values % 1 == 0).all() and not (values < 0).any()
        return is_whole and values.n_unique() > distinct * len(values)

    return is_serial(roles[0], 0.85) and not any(is_serial(role, 0.3) for role in roles[1:])


def _likely_class(frame: pl.DataFrame, roles: list[Role]) -> list[str]:
    """A note on the last column, or else the first, if it has few values."""
    for i in (len(roles) - 1, 0):
        classes = frame[:, i].n_unique()
        if roles[i].column and classes <= min(_MOST_CLASSES, len(frame) // 5):
            return [
                f"{roles[i].name!r} has only {classes} values. If it is a class, it inflates the"
                f" result; hold it out: --label {i + 1}"
            ]
    return []


def _is_coded(text: pl.Series) -> bool:
    """Among codes such as EU and APAC, NA is one more."""
    return len(text) > 0 and text.head(1000).str.contains("^[A-Z]{2,5}$").all()


def _category(column: pl.Series, is_forced: bool, otherwise: str) -> Role:
    counts = column.cast(pl.String).alias("level").value_counts()
    counts = counts.with_columns(as_levels(counts["level"])).group_by("level").sum()
    is_level = ~cells.is_missing(level := counts["level"])
    counts = counts.filter(is_level | ((level == "NA") & _is_coded(level.filter(is_level))))
    counts = counts.sort("count", "level", descending=[True, False])
    sizes, levels = counts["count"].to_numpy().astype(float), counts["level"]
    if len(levels) < 2:
        return Role(column.name, "left out", "constant", "")
    common = int((sizes >= max(_RARE * sizes.sum(), 2)).sum())
    if sizes[:common].sum() < sizes.sum() / 2:
        if not is_forced:
            return Role(column.name, "left out", otherwise, "--categorical")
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
