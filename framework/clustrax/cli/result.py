"""What a command found, for the terminal, for scripts and for the report."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Int

from clustrax.tables import cells
from clustrax.tables.columns import Number, as_levels
from clustrax.tables.grid import shortened
from clustrax.tables.kinds import Role
from clustrax.tables.sheet import Sheet
from clustrax.tables.tally import Oddities, Trait, distinguishing

_MOST_NAMES = 16
_RULES = {"calinski_harabasz": "Calinski-Harabasz", "drop_ratio": "drop ratio"}


class Agreement(NamedTuple):
    column: str
    classes: int
    ari: float
    nmi: float


def agreement(name: str, classes: pl.Series, labels: Int[np.ndarray, " n"]) -> Agreement:
    """Between the clusters and a column, in the rows that have a value there."""
    from clustrax import metrics

    distinct = classes.drop_nulls().unique()
    levels = as_levels(distinct)
    codes = levels.set(cells.is_missing(levels), None).rank("dense")
    codes = classes.replace_strict(distinct, codes, default=None, return_dtype=pl.Int32)
    pair = codes.drop_nulls().to_numpy(), labels[codes.is_not_null().to_numpy()]
    if not len(pair[0]):
        return Agreement(name, 0, math.nan, math.nan)
    scores = metrics.adjusted_rand_score(*pair), metrics.normalized_mutual_info_score(*pair)
    return Agreement(name, int(pair[0].max()), *scores)


@dataclasses.dataclass(frozen=True)
class Result:
    path: Path
    table: Sheet
    sizes: Int[np.ndarray, " k+1"]  # The last counts the noise.
    traits: list[list[Trait]]
    oddities: Oddities
    notes: list[str]
    written: dict[str, Path]
    # The rest are those of a fit.
    roles: Sequence[Role] = ()
    estimator: Any = None
    choice: Any = None
    agreement: Agreement | None = None

    @property
    def about_file(self) -> str:
        table, header = self.table, "" if self.table.has_header else ", no header"
        return (
            f"{table.length:,} rows and {len(table.schema):,} columns, from {table.form}{header}."
        )

    @property
    def about_columns(self) -> list[tuple[str, str, str]]:
        """Columns that were treated alike, what was done, and the option that overrides it."""
        groups: dict[tuple[str, str], list[str]] = {}
        for role in self.roles:
            done = role.reason if role.kind == "label" else f"{role.kind}, {role.reason}"
            if filled := self.oddities.filled[role.name]:
                done += (
                    f"; {filled:,} missing filled in" if len(self.roles) < 100 else "; filled in"
                )
            if isinstance(role.column, Number) and role.column.mark == ",":
                done += "; decimal comma"
            groups.setdefault((done, role.override), []).append(shortened(role.name))
        return [(_listed(names), *treatment) for treatment, names in groups.items()]

    @property
    def about_fit(self) -> list[str]:
        if self.estimator is None:
            return []
        k, choice = len(self.traits), self.choice
        lines = [f"{type(self.estimator).__name__} gave {k} cluster{'s' * (k != 1)}."]
        if choice is not None:
            votes = ", ".join(f"{_RULES.get(rule, rule)} {k}" for rule, k in choice.votes.items())
            others = ", ".join(map(str, choice.runners_up)) or "none"
            lines.append(
                f"Chose k = {choice.best_k} of {choice.ks[0]} to {choice.ks[-1]}, confidence"
                f" {choice.confidence} ({votes}). Runners-up: {others}. Set it with -k."
            )
            if choice.has_clusters and choice.best_k == choice.ks[-1]:
                lines.append("That is the most that were tried, so the rows may have more groups.")
            if not choice.has_clusters:
                lines.append(
                    "The data shows no clear clusters: noise splits as well. Read these as slices"
                    " of one cloud."
                )
        if found := self.agreement:
            lines.append(
                f"Agreement with {found.column!r} ({found.classes:,} classes): ARI {found.ari:.2f},"
                f" NMI {found.nmi:.2f}."
            )
        return lines

    @property
    def clusters(self) -> list[tuple[int, int, float, list[Trait]]]:
        """Each one's number, size, share and distinguishing traits. Noise is -1."""
        traits = [*map(distinguishing, self.traits), []]
        numbers = [*range(len(self.traits)), *[-1] * bool(self.sizes[-1])]
        return [(i, n := int(self.sizes[i]), n / self.table.length, traits[i]) for i in numbers]

    def as_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "file": str(self.path),
            "rows": self.table.length,
            "k": len(self.traits),
            "clusters": [
                {
                    "cluster": i,
                    "size": size,
                    "share": share,
                    "traits": [t._asdict() for t in traits],
                }
                for i, size, share, traits in self.clusters
            ],
            "filled": dict(+self.oddities.filled),
            "unexpected": {name: list(rows) for name, rows in self.oddities.rows.items() if rows},
            "notes": self.notes,
            "written": {option: str(path) for option, path in self.written.items()},
        }
        if self.estimator is None:
            return found
        verdict = ("best_k", "runners_up", "confidence", "has_clusters", "votes", "table")
        return found | {
            "columns": [{"name": r.name, "role": r.kind, "reason": r.reason} for r in self.roles],
            "algorithm": type(self.estimator).__name__,
            "parameters": self.estimator.get_params(deep=False),
            "cost": self.estimator.model_.cost,
            "choice": self.choice and {name: getattr(self.choice, name) for name in verdict},
            "agreement": self.agreement and self.agreement._asdict(),
        }


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
