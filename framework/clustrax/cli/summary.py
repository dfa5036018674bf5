"""A result on standard output."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from clustrax.cli.result import Result
from clustrax.cli.text import visible


def show(result: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_plain(result.as_dict()), indent=2, default=repr))
        return
    console = Console()
    console.width = console.width if console.is_terminal else 160

    def say(lines: Iterable[str]) -> None:
        if text := "\n".join(map(visible, lines)):
            console.print(Text(text), soft_wrap=True, end="\n\n")

    def tabulate(columns: list[Column], rows: Iterable[Iterable[str]]) -> None:
        table = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(visible(cell)) for cell in row))
        for line in console.render_lines(table, pad=False) if table.row_count else ():
            print("".join(segment.text for segment in line).rstrip())
        print(end="\n" * bool(table.row_count))

    say([f"{result.path}: {result.about_file}"])
    titles = [Column(title, overflow="fold") for title in ("Column", "Treatment")]
    tabulate([*titles, Column("Override", no_wrap=True)], result.about_columns)
    say(result.about_fit)
    titles = [
        Column(title, justify="right", no_wrap=True) for title in ("Cluster", "Rows", "Share")
    ]
    tabulate(
        [*titles, Column("Distinguishing traits", overflow="fold")],
        (
            (str(i), f"{size:,}", f"{share:.1%}", "noise" if i < 0 else "; ".join(map(str, traits)))
            for i, size, share, traits in result.clusters
        ),
    )
    say([f"Note: {note}" for note in result.notes])
    for path in result.written.values():
        print(f"Wrote {visible(str(path))}")


def _plain(value: Any) -> Any:
    """JSON has no arrays, NaN or infinity."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
