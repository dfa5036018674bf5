"""`clustrax plugins`."""

import warnings

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clustrax import api

_KINDS = (
    *(api.Transform, api.Init, api.Assign, api.Update, api.Fusion, api.Stop),
    *(api.Step, api.Estimator),
)


def list_pieces() -> None:
    with warnings.catch_warnings(action="ignore"):  # Failures are listed below.
        registry = api.plugins()
    titles = [*(kind.__name__ for kind in _KINDS), "Other"]
    table = Table("Kind", "Name", "Plugin", "Summary", box=None, pad_edge=False)
    for column in table.columns[:3]:
        column.no_wrap = True
    rows = [(_kind_of(piece), name, piece) for name, piece in registry.pieces.items()]
    for kind, name, piece in sorted(rows):
        summary = (piece.__doc__ or "").strip().partition("\n")[0]
        summary = "" if summary.startswith(f"{name}(") else summary  # Python's own stand-in.
        table.add_row(*map(Text, (titles[kind], name, registry.owners[name], summary)))
    Console().print(table)
    for name, reason in registry.failures.items():
        typer.echo(f"The plugin {name} was left out. {reason}", err=True)


def _kind_of(piece: object) -> int:
    bases = getattr(piece, "__mro__", ())
    return next((i for i, kind in enumerate(_KINDS) if kind in bases), len(_KINDS))
