"""The user's rows, written out with their clusters."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float, Int
from polars.io.plugins import register_io_source

from clustrax.tables import cells
from clustrax.tables.grid import unique
from clustrax.tables.sheet import Sheet

_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t"}


def check_format(path: Path, sheet: Sheet | None = None) -> None:
    if path.suffix.lower() not in (*_SEPARATORS, ".parquet"):
        raise ValueError(f"--out must name a .csv, .tsv or .parquet file; got {path}.")
    for name, dtype in sheet.schema.items() if sheet else ():
        if path.suffix.lower() != ".parquet" and (dtype.is_nested() or dtype == pl.Binary):
            raise ValueError(
                f"Text cannot hold the column {name!r}: let --out name a .parquet file."
            )


def labelled(
    frame: pl.DataFrame, labels: Int[np.ndarray, " n"], memberships: Float[np.ndarray, "n k"] | None
) -> pl.DataFrame:
    """The rows with their results, under names that no column has."""
    results = {"cluster": labels}
    for i, degrees in enumerate(() if memberships is None else memberships.T):
        results[f"membership_{i}"] = degrees
    names = unique([*frame.columns, *results])[frame.width :]
    return frame.hstack([pl.Series(*pair) for pair in zip(names, results.values(), strict=True)])


def write(parts: Iterable[pl.DataFrame], sheet: Sheet, path: Path) -> None:
    """Write the parts as they come, and then the sheet's footer."""
    parts = iter(parts)
    first = next(parts)

    def in_order(*_: object) -> Iterator[pl.DataFrame]:
        yield first
        yield from parts
        if sheet.footer is not None:
            yield pl.concat([first.clear(), sheet.footer], how="diagonal")

    if path.suffix.lower() == ".parquet":
        register_io_source(in_order, schema=first.schema).sink_parquet(path)
        return
    options: dict = {"separator": _SEPARATORS[path.suffix.lower()], "include_header": False}
    texts = pl.col(pl.String, pl.Categorical, pl.Enum, pl.Duration)
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8 * sheet.needs_bom)
        for part in _with_names(first.columns, in_order()):
            part.with_columns(pl.col(pl.Duration).dt.to_string()).with_columns(
                cells.inert(texts.cast(pl.String)).name.keep()
            ).write_csv(file, **options)


def _with_names(names: list[str], parts: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    yield pl.DataFrame([names], orient="row")
    yield from parts
