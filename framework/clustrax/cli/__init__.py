"""The `clustrax` command. JAX is imported only once there is work to do."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from clustrax.cli import cache
from clustrax.cli.text import visible
from clustrax.files import check_outputs

app = typer.Typer(
    help="Fast clustering.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _option(*names: str, about: str, metavar: str | None = None, **details: object) -> object:
    return typer.Option(*names, help=about, metavar=metavar, show_default=False, **details)  # type: ignore[call-overload]


def _columns(about: str) -> object:
    return _option(about=about, metavar="COLUMNS")


_File = Annotated[Path, typer.Argument(help="A CSV, Parquet, xlsx or npy file.", dir_okay=False)]
_Out = Annotated[
    Path | None,
    _option(about="Write the rows with their clusters: .csv, .tsv or .parquet.", metavar="FILE"),
]
_Json = Annotated[bool, _option("--json", about="Print the result as JSON.")]
_Header = Annotated[bool | None, _option(about="Whether the file has column names.")]
_Separator = Annotated[str | None, _option(about="Between cells: one character, or 'tab'.")]
_Decimal = Annotated[Literal[".", ","] | None, _option(about="The decimal mark.")]
_Encoding = Annotated[str | None, _option(about="If not UTF-8, UTF-16 or Windows-1252.")]
_Sheet = Annotated[str | None, _option(about="Of a workbook. By default, the largest.")]
_Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the random start.")]


@app.command()
def fit(
    file: _File,
    k: Annotated[
        int | None, _option("-k", "--clusters", min=1, about="By default, it is chosen.")
    ] = None,
    algorithm: Annotated[
        str, typer.Option(metavar="NAME", help="An estimator that `clustrax plugins` lists.")
    ] = "BreathingKMeans",
    settings: Annotated[
        list[str] | None,
        _option("--set", about="A parameter of the algorithm. Repeatable.", metavar="NAME=VALUE"),
    ] = None,
    out: _Out = None,
    model: Annotated[Path | None, _option(about="Save the model.", metavar="FILE")] = None,
    report: Annotated[Path | None, _option(about="Write an HTML page.", metavar="FILE")] = None,
    as_json: _Json = False,
    columns: Annotated[
        list[str] | None, _columns("Use only these: names, or numbers from 1.")
    ] = None,
    drop: Annotated[list[str] | None, _columns("Leave these out.")] = None,
    keep: Annotated[list[str] | None, _columns("Use these, whatever they look like.")] = None,
    categorical: Annotated[list[str] | None, _columns("Use these as categories.")] = None,
    label: Annotated[
        str | None, _option(about="Hold this out, and score against it.", metavar="COLUMN")
    ] = None,
    scale: Annotated[
        Literal["standard", "none"], typer.Option(help="Of the numeric columns.")
    ] = "standard",
    seed: _Seed = 0,
    header: _Header = None,
    separator: _Separator = None,
    decimal: _Decimal = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
) -> None:
    """Cluster the rows of a table, and explain the clusters."""
    with _plain_errors() as notes:
        check_outputs({"--out": out, "--model": model, "--report": report}, file)
        from clustrax.cli import tables
        from clustrax.tables.roles import Wishes

        lists = (columns or (), keep or (), drop or (), categorical or ())
        result = tables.fit(
            tables.Source(file, header, separator, encoding, sheet, decimal),
            Wishes(*lists, label, scale == "standard", decimal),
            tables.Request(algorithm, k, settings or [], seed),
            tables.Outputs(out, model, report),
            notes,
        )
    from clustrax.cli.summary import show

    show(result, as_json)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A saved model.", dir_okay=False)],
    file: _File,
    out: _Out = None,
    as_json: _Json = False,
    header: _Header = None,
    separator: _Separator = None,
    decimal: _Decimal = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
) -> None:
    """Place the rows of a table in a saved model's clusters."""
    with _plain_errors() as notes:
        check_outputs({"--out": out}, model, file)
        from clustrax.cli import tables

        source = tables.Source(file, header, separator, encoding, sheet, decimal)
        result = tables.predict(model, source, out, notes)
    from clustrax.cli.summary import show

    show(result, as_json)


@app.command()
def quantize(
    image: Annotated[Path, typer.Argument(help="The picture to read.", dir_okay=False)],
    out: Annotated[Path, typer.Option(help="The PNG file to write.", dir_okay=False)],
    colors: Annotated[int, typer.Option("-k", "--colors", min=1, help="Colors to keep.")] = 16,
    seed: _Seed = 0,
) -> None:
    """Reduce a picture to k colors, chosen by k-means."""
    with _plain_errors():
        if out.suffix.lower() != ".png":
            raise ValueError(f"--out must name a .png file, which keeps colors exact; got {out}.")
        check_outputs({"--out": out}, image)
        from clustrax.cli import images

        picture = images.read(image)

        from clustrax.cli.progress import progress_bar
        from clustrax.cli.quantize import reduce_colors

        with progress_bar():
            picture, used = reduce_colors(picture, colors, seed)
        images.write(picture, out)
    height, width, _ = picture.colors.shape
    typer.echo(f"Wrote {out}: {width} x {height} pixels in {used} color{'s' * (used != 1)}.")


@app.command()
def plugins() -> None:
    """List the installed plugins' pieces and estimators."""
    from clustrax.cli.listing import list_pieces

    list_pieces()


def main() -> None:
    """The entry point: `app`, with a compile cache, and one line for a mistaken option."""
    cache.enable()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(app(prog_name="clustrax", standalone_mode=len(sys.argv) == 1))
    except typer.TyperException as error:
        typer.echo(f"Error: {visible(error.format_message())}", err=True)  # type: ignore[attr-defined]
        sys.exit(2)


@contextlib.contextmanager
def _plain_errors() -> Iterator[list[warnings.WarningMessage]]:
    """An error becomes one line. Warnings are collected."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield caught
    except (OSError, ValueError, TypeError, MemoryError, FloatingPointError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}."
        typer.echo(f"Error: {visible(' '.join(message.split()))}", err=True)
        raise typer.Exit(1) from None
