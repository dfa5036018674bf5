"""A small table with a column of each kind, in three clear groups."""

import csv
import io

import numpy as np

HEADER = ["customer_id", "name", "joined", "income", "visits", "share", "city", "member", "label"]
GROUPS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [50, 40, 30]))


def _rows():
    random = np.random.default_rng(1)
    for number, group in zip(random.permutation(len(GROUPS)), GROUPS, strict=True):
        yield [
            str(1000 + number),
            f"Zoë no. {number}",
            f"2024-{number % 12 + 1:02}-{number % 28 + 1:02}",
            f"{random.normal((1500, 42000, 95000)[group], 300):.2f}",
            str((3, 20, 9)[group] + random.integers(3)),
            f"{random.normal((0.1, 0.5, 0.9)[group], 0.03):.3f}",
            ("Köln", "Paris", "São Paulo")[group],
            ("no", "yes", "no")[group],
            "abc"[group],
        ]


ROWS = list(_rows())


def text(rows=(HEADER, *ROWS), **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


def changed(column, change, rows=ROWS):
    """The rows, with `change(cell, row number)` in one column."""
    at = HEADER.index(column)
    return [[*row[:at], change(row[at], i), *row[at + 1 :]] for i, row in enumerate(rows)]


def coordinates():
    """What the defaults should make of it, in plain NumPy."""
    cells = np.array(ROWS)
    numbers = cells[:, 3:6].astype(float)
    parts = [(numbers - numbers.mean(0)) / numbers.std(0)]
    for column, levels in ((6, ["Köln", "Paris", "São Paulo"]), (7, ["no", "yes"])):
        ones = cells[:, column, None] == levels
        parts.append(ones / np.sqrt(ones.var(0).sum()))
    return np.hstack(parts)
