"""A model of a user's table."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from clustrax.tables import grid, marks
from clustrax.tables.columns import Column, Number, Preparation, locate
from clustrax.tables.sheet import Sheet, as_sheet

if TYPE_CHECKING:
    from clustrax.model import Model


@dataclasses.dataclass(frozen=True)
class TableModel:
    """What `clustrax fit --model` saves: a model, and the way from a table's columns to it.

    Its methods take a path, a pandas or polars frame, or an array.
    """

    preparation: Preparation
    model: "Model"  # Without the labels of its rows.
    ranks: Int[np.ndarray, " k"]  # The number of each of the model's clusters, by size.
    names: tuple[str, ...]  # All the fitted file's columns, to match a file without a header.
    has_header: bool

    @classmethod
    def by_size(cls, preparation: Preparation, model: "Model", sheet: Sheet) -> "TableModel":
        """With clusters numbered from the largest. Of equals, the one met first comes first."""
        k, labels = len(model.centers), model.labels[model.labels >= 0]
        firsts = np.full(k, len(labels))
        np.minimum.at(firsts, labels[: 2**20], np.arange(len(labels[: 2**20])))
        ranks = np.argsort(np.lexsort((firsts, -np.bincount(labels, minlength=k))))
        bare = dataclasses.replace(model, labels=labels[:0], memo=None, noise=None)
        return cls(preparation, bare, ranks, tuple(sheet.schema), sheet.has_header)

    @classmethod
    def of(cls, saved: Any) -> "TableModel":
        """Itself, or what reads a table of plain numbers into a model saved from Python."""
        if isinstance(saved, cls):
            return saved
        model = saved._model() if hasattr(saved, "model_") else saved
        if not hasattr(model, "rule"):
            raise ValueError(f"The file holds no fitted clustering, but {type(saved).__name__}.")
        names = tuple(getattr(saved, "feature_names_in_", ()))
        own = names or tuple(map(grid.unnamed, range(model.rule.space.columns)))
        preparation = Preparation(tuple(Number(name, np.nan, 0, 1) for name in own), "float64")
        ranks = np.arange(len(model.centers))
        return cls(preparation, model, ranks, own, bool(names))

    def predict(self, table: Any) -> Int[np.ndarray, " n"]:
        """The cluster of each row; -1 for noise."""
        return np.concatenate([self.ranked(self.model.predict(X)) for X in self._encoded(table)])

    def memberships(self, table: Any) -> Float[np.ndarray, "n k"]:
        """Each row's membership in each cluster."""
        return np.concatenate([self.degrees(X) for X in self._encoded(table)])

    def ranked(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return np.append(self.ranks, -1).astype(np.int32)[labels]

    def degrees(self, X: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n k"]:
        return self.model.memberships(X)[:, np.argsort(self.ranks)]

    def matched(self, sheet: Sheet, decimal: str | None = None) -> Preparation:
        """The preparation, with the names and decimal marks that this sheet has."""
        names, columns = list(sheet.schema), self.preparation.columns
        own: dict[str, Any] = {column.name: locate(column.name, names) for column in columns}
        if not (sheet.has_header and (self.has_header or all(own.values()))):
            first = [str(cell).strip() for cell in sheet.rows(0, 1).row(0)]
            if self.has_header and all(locate(column.name, first) for column in columns):
                raise ValueError("The first row has the model's column names: pass --header.")
            own = self._by_position(names)
        if missing := [column.name for column in columns if own[column.name] is None]:
            listed = grid.shortened(", ".join(map(repr, missing)), 300)
            raise ValueError(f"The file lacks columns that the model needs: {listed}.")
        usual = {own[c.name]: abs(c.fill) + c.unit for c in columns if isinstance(c, Number)}
        numeric = list(usual)
        found = marks.of(
            sheet.sample()[numeric] if numeric else pl.DataFrame(), sheet, decimal, usual
        )

        def adapted(column: Column) -> Column:
            name = own[column.name]
            if sheet.schema[name].is_nested():
                raise ValueError(f"The column {name!r} holds neither numbers nor text.")
            if isinstance(column, Number):
                column = dataclasses.replace(column, mark=found.get(name, "."))
            return dataclasses.replace(column, name=name)

        return Preparation(tuple(map(adapted, columns)), self.preparation.dtype)

    def _by_position(self, names: list[str]) -> dict[str, str]:
        """The file has all the fitted columns, or lacks only unused ones at the end."""
        used = [column.name for column in self.preparation.columns]
        if len(names) > len(self.names) or len(names) <= self.names.index(used[-1]):
            raise ValueError(
                f"Without a header on both files, columns are matched by position, but this one has"
                f" {len(names)} and the model was fitted to {len(self.names)}."
            )
        return dict(zip(self.names, names, strict=False))

    def _encoded(self, table: Any) -> Any:
        sheet = as_sheet(table)
        return (part.X for part in self.matched(sheet).encode(sheet))
