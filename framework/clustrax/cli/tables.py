"""`clustrax fit` and `clustrax predict`."""

import contextlib
import dataclasses
import importlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import clustrax as cx
from clustrax.cli.algorithms import Request
from clustrax.cli.result import Result, agreement
from clustrax.files import replacing
from clustrax.tables import roles, sheet, writing
from clustrax.tables.columns import Encoded, Preparation
from clustrax.tables.model import TableModel
from clustrax.tables.sheet import Sheet
from clustrax.tables.tally import Oddities, Profiles

__all__ = ["Outputs", "Request", "Source", "fit", "predict"]

_SHOWN = 100_000  # Rows kept for the report's pictures.


class Source(NamedTuple):
    path: Path
    header: bool | None
    separator: str | None
    encoding: str | None
    sheet: str | None
    decimal: str | None

    def read(self, out: Path | None) -> Sheet:
        options: dict[str, Any] = self._asdict() | {"separator": _separator(self.separator)}
        if out is not None:
            writing.check_format(out)
        table = sheet.read(**options)
        if out is not None:
            writing.check_format(out, table)
        return table


class Outputs(NamedTuple):
    out: Path | None
    model: Path | None
    report: Path | None


def fit(
    source: Source,
    wishes: roles.Wishes,
    request: Request,
    outputs: Outputs,
    warned: list[warnings.WarningMessage],
) -> Result:
    with _meanwhile("clustrax_plugins"):
        table = source.read(outputs.out)
        plan = roles.plan(table, wishes)
        rows = _Rows(table, plan.preparation)
    estimator, is_open = request.estimator()
    if (request.k or 0) > table.length:
        raise ValueError(f"There are {table.length:,} rows, too few for {request.k:,} clusters.")
    from clustrax.cli.progress import progress_bar

    with progress_bar(), contextlib.redirect_stdout(sys.stderr):
        choice = cx.choose_k(rows.sample(), random_state=request.seed) if is_open else None
        if choice is not None:
            estimator.set_params(n_clusters=choice.best_k)
        fitted = estimator.fit(rows.whole(estimator.in_memory)).model_
    model = TableModel.by_size(plan.preparation, fitted, table)
    labels = model.ranked(fitted.labels)
    tally = _Pass(table, plan.preparation, model, plan.label)

    # No file takes its place until all are written.
    with contextlib.ExitStack() as files:
        drafts = Outputs(*(path and files.enter_context(replacing(path)) for path in outputs))
        tally.run(
            ((part, labels[part.start :][: len(part.X)]) for part in rows.parts()), drafts.out
        )
        result = tally.result(
            source.path,
            [*plan.notes, *_notes(warned, fitted)],
            outputs._asdict(),
            roles=plan.roles,
            estimator=estimator,
            choice=choice,
            agreement=plan.label and agreement(plan.label, pl.concat(tally.classes), labels),
        )
        if drafts.model:
            cx.save(model, drafts.model)
        if drafts.report:
            from clustrax.cli import report

            shown = (np.concatenate(arrays) for arrays in zip(*tally.shown, strict=True))
            drafts.report.write_text(report.page(result, model, fitted, *shown), "utf-8")
    return result


def predict(
    saved: Path,
    source: Source,
    out: Path | None,
    warned: list[warnings.WarningMessage],
) -> Result:
    with _meanwhile("clustrax_plugins"):
        table = source.read(out)
    model = TableModel.of(cx.load(saved))
    preparation = model.matched(table, source.decimal)
    tally = _Pass(table, preparation, model, None)
    with replacing(out) if out else contextlib.nullcontext() as draft:
        parts = preparation.encode(table)
        tally.run(((part, model.ranked(model.model.predict(part.X))) for part in parts), draft)
    return tally.result(source.path, _notes(warned), {"out": out})


class _Rows:
    """A sheet's coordinates: held, or made again for each pass."""

    def __init__(self, table: Sheet, preparation: Preparation) -> None:
        self.table, self.preparation = table, preparation
        self.held = None if table.is_streamed else next(preparation.encode(table))

    def parts(self) -> Iterable[Encoded]:
        return [self.held] if self.held else self.preparation.encode(self.table)

    def sample(self) -> np.ndarray:
        return self.held.X if self.held else self.preparation.encode_frame(self.table.sample())[0]

    def whole(self, in_memory: bool) -> Any:
        if self.held:
            return self.held.X
        if not in_memory:
            return cx.Chunks(lambda: (part.X for part in self.parts()))
        size = 16 * self.table.length * self.preparation.spans[-1].stop
        cx.check_memory(size, "This algorithm", "Choose one with centers, such as KMeans.")
        return np.concatenate([part.X for part in self.parts()])


@dataclasses.dataclass
class _Pass:
    """The one pass that writes the rows and gathers all that is said of them."""

    table: Sheet
    preparation: Preparation
    model: TableModel
    label: str | None

    def __post_init__(self) -> None:
        self.oddities = Oddities(self.preparation, self.table)
        self.profiles = Profiles(self.preparation, len(self.model.ranks))
        self.classes: list[pl.Series] = []
        self.shown: list[tuple[np.ndarray, np.ndarray]] = []

    def run(self, parts: Iterator[tuple[Encoded, np.ndarray]], out: Path | None) -> None:
        random = np.random.default_rng(0)

        def noted(part: Encoded, labels: np.ndarray) -> tuple[Encoded, np.ndarray]:
            self.oddities.add(part)
            self.profiles.add(part, labels)
            if self.label:
                self.classes.append(part.frame[self.label].cast(pl.String).cast(pl.Categorical))
            most = min(_SHOWN, 100 * _SHOWN // part.X.shape[1])
            picks = np.flatnonzero(random.random(len(labels)) < most / self.table.length)
            self.shown.append((part.X[picks], labels[picks]))
            return part, labels

        if out is None:
            for pair in parts:
                noted(*pair)
        else:
            frames = (frame for pair in parts for frame in self._labelled(*noted(*pair)))
            writing.write(frames, self.table, out)

    def _labelled(self, part: Encoded, labels: np.ndarray) -> Iterator[pl.DataFrame]:
        if not self.model.model.is_soft:
            yield writing.labelled(part.frame, labels, None)
            return
        step = max(2**23 // len(self.model.ranks), 1)
        for rows in (slice(i, i + step) for i in range(0, len(labels), step)):
            yield writing.labelled(part.frame[rows], labels[rows], self.model.degrees(part.X[rows]))

    def result(self, path: Path, notes: list[str], written: dict, **details: Any) -> Result:
        notes = [*self.table.notes, *self.oddities.notes(), *notes]
        if written["out"] and "cluster" in self.table.schema:
            notes.append("The file has a column 'cluster', so the new one has a number after it.")
        written = {option: path for option, path in written.items() if path}
        tallies = self.profiles.sizes, self.profiles.traits(), self.oddities
        return Result(path, self.table, *tallies, notes, written, **details)


def _notes(warned: list[warnings.WarningMessage], fitted: Any = None) -> list[str]:
    notes = [" ".join(str(each.message).split()) for each in warned]
    if fitted is not None and fitted.status == cx.Status.CUT_OFF:
        notes.append(f"{fitted.status.message} For example: --set max_iter=1000")
    return list(dict.fromkeys(notes))


def _separator(given: str | None) -> str | None:
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given or "", given)
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise ValueError(f"--separator must be one character, 'tab' or 'space'; got {given!r}.")
    return given


@contextlib.contextmanager
def _meanwhile(module: str) -> Iterator[None]:
    """Import a module while the block reads a file, which mostly needs no interpreter."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(importlib.import_module, module)
        yield
