"""The rules that every piece keeps. Each fits again in a way that must not change the result."""

import dataclasses
import functools
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

import clustrax.api as cx
from clustrax import storage
from clustrax.engine import devices
from clustrax.recipe import Recipe
from clustrax.testing import harness

_MOST_ROWS = 230  # With the rows that a rule adds, a table keeps its padded length.


def check_piece(piece: Any, X: Any = None, rules: Iterable[str] | None = None) -> None:
    """Fail, with each broken rule and how to mend it, unless the piece keeps all `RULES`.

    Args:
        piece: An instance of any hook, or a score or a test.
        X: Rows that suit its settings, of which the first 230 are used. By default, `table()`.
        rules: Check only these.

    Example:
        >>> def test_it_conforms():
        ...     clustrax.testing.check_piece(Gibbs(0.5))
    """
    __tracebackhide__ = True
    names = [cx.settings.choice("Each rule", name, tuple(RULES)) for name in rules or RULES]
    rows = harness.table() if X is None else np.array(cx.as_table(X)[:_MOST_ROWS], np.float64)
    trial = _Trial(piece, rows)
    broken: dict[str, Exception] = {}
    for name in dict.fromkeys(["runs", *names]):
        try:
            with warnings.catch_warnings(action="ignore"):
                RULES[name](trial)
        except Exception as error:
            broken["jit" if isinstance(error, _TRACE_ERRORS) else name] = error
            if name == "runs":
                break
    if broken:
        title = getattr(piece, "__name__", type(piece).__name__)
        reports = (_report(title, name, error) for name, error in broken.items())
        raise AssertionError("\n\n".join(reports)) from next(iter(broken.values()))


def _report(title: str, name: str, error: Exception) -> str:
    rule, _, mend = (RULES[name].__doc__ or "").partition("\n\n")
    found = str(error).strip().partition("\n")[0]
    found = found if isinstance(error, AssertionError) else f"{type(error).__name__}: {found}"
    lines = f"Found: {found}", f"To mend it: {' '.join(mend.split())}"
    return f'{title} breaks the rule "{name}". {rule}\n' + textwrap.indent("\n".join(lines), "  ")


_TRACE_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class _Trial:
    def __init__(self, piece: Any, X: Float[np.ndarray, "n d"]) -> None:
        self.piece, self.X, self.starts = piece, X, X[: harness.K]
        self.algorithm = harness.around(piece, self.starts)
        self.recipe = Recipe.of(self.algorithm, shortcuts=False)

    def fit(self, X: Any = None, **options: Any) -> cx.Model:
        return cx.fit(self.algorithm, self.X if X is None else X, **options)

    @functools.cached_property
    def plain(self) -> cx.Model:
        return self.fit()

    @functools.cached_property
    def is_random(self) -> bool:
        return any(not eqx.tree_equal(self.fit(key=key).rule, self.plain.rule) for key in (1, 2))

    def compare(self, model: cx.Model, expected: cx.Model | None = None, tol: float = 1e-6) -> None:
        expected = self.plain if expected is None else expected
        k, n = len(expected.centers), min(len(expected.labels), len(model.labels), len(self.X))
        centers = np.asarray(model.centers)
        centers = centers[~np.isnan(centers).all(1)]  # Under jit, those of unused slots.
        _require(len(centers) == k, f"{len(centers)} clusters, in place of {k}.")
        move = abs(centers - expected.centers).max() / (np.ptp(expected.centers) or 1)
        _require(move <= tol, f"The centers differ by {move:.2g} of their range.")
        costs = float(model.cost), float(expected.cost)
        _require(np.isclose(*costs, 10 * tol, 0), "The cost is {:.8g}, not {:.8g}.".format(*costs))
        others = int((model.labels[:n] != expected.labels[:n]).sum())
        _require(others <= n * 10 * tol, f"{others} of {n} rows have other labels.")

    def compare_unless_random(
        self, model: cx.Model, expected: cx.Model | None = None, tol: float = 1e-6
    ) -> None:
        """Other rows or shapes may rightly give other random numbers."""
        if not self.is_random:
            self.compare(model, expected, tol)


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _runs(trial: _Trial) -> None:
    """It runs in a plain algorithm, and gives finite results.

    Check the shapes in its contract. Guard divisions and logarithms: a row may be exactly on a
    center, and a cluster may be empty.
    """
    _require(np.isfinite(trial.plain.centers).all(), "A center is NaN or infinite.")
    _require(trial.plain.rule.fit.centers.points.dtype == np.float64, "Centers are not float64.")


def _jit(trial: _Trial) -> None:
    """It gives the same result under `jax.jit`.

    Use jnp.where or lax.cond in place of `if`, and no NumPy or float() on arrays and settings.
    Declare text with eqx.field(static=True). A piece that must use the host sets on_host = True.
    """
    if not trial.recipe.on_host:
        with jax.enable_x64(True):
            trial.compare(jax.device_get(jax.jit(trial.fit)(trial.X)))


def _vmap(trial: _Trial) -> None:
    """It gives the same result in a batch, under `jax.vmap`.

    Use JAX operations alone, or give each callback a vmap_method.
    """
    if not trial.recipe.on_host:
        with jax.enable_x64(True):
            fit = jax.vmap(lambda X: dataclasses.replace(trial.fit(X), rule=None))  # type: ignore[arg-type]
            batch = jax.device_get(jax.jit(fit)(np.stack([trial.X[::-1], trial.X])))
        trial.compare(jax.tree.map(lambda leaf: leaf[1], batch))


def _tiles(trial: _Trial) -> None:
    """Its result does not depend on the size of a tile.

    Treat each row of a tile by itself. Statistics are added over tiles, so they must be sums:
    divide in `apply`. For a figure of all rows, use data.mean, data.sweep or an Assign's `survey`.
    """
    hardware = devices.hardware_of(trial.X)
    token = devices.assumed.set(dataclasses.replace(hardware, tile_elements=2**8, min_tile_rows=64))
    try:
        trial.compare(trial.fit())
    finally:
        devices.assumed.reset(token)


def _sharding(trial: _Trial) -> None:
    """Its result is the same for rows on several devices.

    Read rows only through data.sweep, map, mean, take and sample, and index no array by a row's
    place. A piece that needs all rows at once sets in_memory = True.
    """
    if not trial.recipe.in_memory:
        trial.compare_unless_random(trial.fit(cx.Sharded(trial.X, jax.local_devices()[:2])))


def _inactive_centers(trial: _Trial) -> None:
    """A slot that is not active has no say, and stays inactive.

    Its distances are infinite, and 0 times that is NaN: mask with jnp.where(centers.active, ...).
    Count clusters with centers.active.sum(), and return centers._replace(points=...).
    """
    if not isinstance(trial.piece, cx.Init | cx.Transform):
        algorithm = harness.around(trial.piece, trial.starts, spare=True)
        trial.compare_unless_random(cx.fit(algorithm, trial.X))


def _zero_weights(trial: _Trial) -> None:
    """A row of weight 0 has no say. Padding is such rows.

    Multiply each row's terms by tile.weights, or mask them with it before a minimum or maximum.
    Divide by data.mass, never by a count of rows.
    """
    X, weights = trial.X, np.arange(len(trial.X) + 20) < len(trial.X)
    for absent in (X[:20] + 30 * X.std(), X[-1:].repeat(20, 0)):
        trial.compare(trial.fit(np.vstack([X, absent]), sample_weight=weights))


def _weights(trial: _Trial) -> None:
    """A row of weight 3 counts as three rows.

    Multiply each row's terms by tile.weights, once. An Assign's pull comes before the weight.
    """
    weights = np.where(np.arange(len(trial.X)) < 10, 3, 1)
    repeated = trial.fit(np.vstack([trial.X, trial.X[:10], trial.X[:10]]))
    trial.compare_unless_random(trial.fit(sample_weight=weights), repeated)


def _dtypes(trial: _Trial) -> None:
    """It works in float32 as in float64.

    Make arrays in data.dtype. Take floors and tolerances from jnp.finfo(data.dtype), and work with
    ratios or logarithms where a power could overflow.
    """
    model = trial.fit(trial.X.astype(np.float32))
    _require(np.isfinite(model.centers).all(), "A center is NaN or infinite in float32.")
    trial.compare_unless_random(model, tol=1e-3)


def _pulls(trial: _Trial) -> None:
    """An Update gives the same for labels as for memberships of 0 and 1.

    `pull` is labels [rows] or degrees [k, rows]; tile.weighted(pull) takes either.
    """
    if isinstance(trial.piece, cx.Update):
        hard, soft, _, _ = harness.updates(trial.piece, trial.X)
        _require(np.allclose(hard, soft), "It moves the centers to other places.")


def _moved(trial: _Trial) -> None:
    """An Update's statistics still serve after the centers have moved, as in `partial_fit`.

    If they are taken about the centers, give them a method moved(shift) that returns the same sums
    about centers + shift. The sum of x - c, for one, loses mass * shift.
    """
    if isinstance(trial.piece, cx.Update):
        _, _, carried, fresh = harness.updates(trial.piece, trial.X)
        miss = abs(carried - fresh).max() / harness.SHIFT
        _require(miss < 0.25, f"Its next centers are off by {miss:.2g} times the shift.")


def _new_rows(trial: _Trial) -> None:
    """A new row's memberships do not depend on the rows that come with it.

    In `member`, use only the row, the centers, tile.data.variance and the piece's settings.
    tile.memo and tile.survey are None for new rows.
    """
    if isinstance(trial.piece, cx.Assign | cx.Transform):
        whole, few = (trial.plain.memberships(rows) for rows in (trial.X, trial.X[:5]))
        _require(np.isfinite(whole).all(), "A membership is NaN or infinite.")
        _require(np.allclose(few, whole[:5]), "Five rows alone have other memberships.")


def _saving(trial: _Trial) -> None:
    """It can be saved and loaded, with whatever it leaves in a model.

    List it, and each NamedTuple or Module that it keeps, in `clustrax_pieces`, or pass them to
    `clustrax.register`. Keep only arrays, numbers, text and such pieces in its fields.
    """
    fit = trial.plain.rule.fit
    kept: dict[type, Any] = {
        cx.Transform: trial.plain.rule.space.transforms,
        cx.Assign: (fit.assign, trial.plain.memo),
        cx.Update: fit.stats,
        cx.Stop: trial.piece,
        cx.Init: trial.piece,
        cx.Fusion: trial.piece,
    }
    value = next((kept[hook] for hook in kept if isinstance(trial.piece, hook)), trial.piece)
    with tempfile.TemporaryDirectory() as folder:
        storage.save(value, path := Path(folder, "piece.cx"))
        _require(eqx.tree_equal(storage.load(path), value), "It comes back changed.")


RULES: dict[str, Callable[[_Trial], None]] = {
    rule.__name__.strip("_").replace("_", " "): rule
    for rule in (
        *(_runs, _jit, _vmap, _tiles, _sharding, _inactive_centers),
        *(_zero_weights, _weights, _dtypes, _pulls, _moved, _new_rows, _saving),
    )
}
