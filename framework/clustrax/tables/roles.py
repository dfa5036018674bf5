"""Decides what to do with each column."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import polars as pl

from clustrax.tables import cells, marks
from clustrax.tables.columns import Number, Preparation, locate
from clustrax.tables.grid import shortened, unnamed
from clustrax.tables.kinds import FEW, Role, role_of, words
from clustrax.tables.sheet import Sheet

_LABEL = re.compile(r"(class|target|(class )?label)(e?s)?")
_NOT_A_TRAIT = re.compile(r"label .+|cluster( \d+)?|membership \d+( \d+)?")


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
    label = label or [name for name in free if _LABEL.fullmatch(words(name))][:1]
    is_wanted = [name in forced or (not only and name not in drop) for name in names]
    decimal = marks.of(frame[:, is_wanted], sheet, wishes.decimal)

    def role(column: pl.Series, is_wanted: bool) -> Role:
        name, title = column.name, words(column.name)
        if name in label:
            return Role(name, "label", "held out, and scored against", "--keep")
        if not is_wanted:
            return Role(name, "left out", "as asked", "--keep")
        if name not in forced and (_LABEL.fullmatch(title) or _NOT_A_TRAIT.fullmatch(title)):
            return Role(name, "left out", "a class or an earlier result", "--keep")
        found = role_of(column, decimal.get(name, "."), name in forced, name in categorical)
        if name in forced and found.column is None:
            raise ValueError(f"The column {name!r} cannot be used: {found.reason}.")
        if isinstance(found.column, Number) and not wishes.standardize:
            as_is = dataclasses.replace(found.column, shift=0.0, unit=1.0)
            return found._replace(reason="in its own units", override="--drop", column=as_is)
        return found

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        roles = list(pool.map(role, frame.get_columns(), is_wanted))
    notes = []
    if len(roles) > 2 and names[0] not in forced and roles[0].kind == "number":
        is_unnamed = names[0] == unnamed(0)
        is_index = (
            is_unnamed and sheet.has_header and names[1] != unnamed(1)
        )  # As pandas writes it.
        if is_index or (is_unnamed and _has_lone_serial(frame, roles)):
            roles[0] = Role(names[0], "left out", "an identifier", "--keep")
        elif _has_lone_serial(frame, roles):
            notes.append(f"If {names[0]!r} is an identifier, leave it out: --drop 1")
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
        if roles[i].column and classes <= min(FEW, len(frame) // 5):
            return [
                f"{roles[i].name!r} has only {classes} values. If it is a class, it inflates the"
                f" result; hold it out: --label {i + 1}"
            ]
    return []
