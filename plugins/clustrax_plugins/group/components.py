from typing import ClassVar

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

import clustrax as cx
from clustrax_plugins.group.slots import by_means
from clustrax_plugins.transform.distinct_rows import DistinctRows, Places

_LINKS = 8  # With this many neighbors, few rows within eps are left unconnected.
_BYTES = 48  # For each entry of a neighbor list, at the peak.
_NEARLY = 1e-6  # Distances this close to eps are measured again, in scikit-learn's way.


class DenseComponents(cx.Step):
    """DBSCAN: core rows within `eps` of each other form a cluster, with the rows around them.

    A core row has a weight of `min_samples` within `eps`, itself included. Only enough
    neighbors for that are kept, however many are within `eps`. It does not work under `jit`.

    From Ester, Kriegel, Sander and Xu, "A density-based algorithm for discovering clusters in
    large spatial databases with noise".
    """

    eps: Float[Array, ""]
    min_samples: int
    search: str
    stepwise: ClassVar[bool] = True
    on_host: ClassVar[bool] = True
    needs: ClassVar = (DistinctRows,)

    def __init__(self, eps: float = 0.5, min_samples: int = 5, search: str = "auto") -> None:
        self.eps = cx.settings.number("eps", eps, above=0)
        self.min_samples = cx.settings.count("min_samples", min_samples)
        self.search = cx.settings.choice("search", search, cx.neighbors.SEARCHES)

    def __call__(self, data: cx.Data, fit: cx.Fit | None, key: PRNGKeyArray) -> cx.Fit:
        places: Places = DistinctRows.of(data)
        eps = min(float(self.eps) / float(data.space.frame.unit), 1e15)
        ball = _Ball(places.data.to_numpy(), eps)
        mass, of_row = np.asarray(places.data.weights), np.asarray(places.of_row)

        rows, is_near, is_core, is_full = self._neighbors(places.data, ball)
        to_core = is_near & is_core[rows]

        groups = _joined(rows, to_core & is_core[:, None])
        groups = _completed(places.data, ball, groups, is_full)
        labels = _numbered(groups, is_core, np.asarray(places.rows))
        count, border = labels.max() + 1, np.flatnonzero(~is_core & to_core.any(1))
        labels[border] = np.where(to_core[border], labels[rows[border]], count).min(1)

        row_labels, absent = labels[of_row], np.asarray(data.weights) == 0
        if absent[: int(data.count)].any():  # These are placed as new rows are.
            row_labels[absent] = -1
            if count:
                cores, asking = places.data.reweighted(is_core), data.reweighted(absent)
                nearest, gaps = jax.device_get(cx.neighbors.nearest(cores, 1, asking, within=eps))
                row_labels = np.where(gaps[:, 0] < np.inf, labels[nearest[:, 0]], row_labels)

        fit = by_means(data, places, row_labels, count)
        # With no core at all, one place of no reach stands in.
        reach = np.where(is_core if count else np.arange(len(mass)) == 0, eps, -1)
        anchors = fit.anchors._replace(reach=data.put(reach.astype(data.dtype)))  # type: ignore[union-attr]
        return fit._replace(anchors=anchors, noise=row_labels < 0, memo=is_core[of_row] & ~absent)

    def _neighbors(self, places: cx.Data, ball: "_Ball") -> tuple[np.ndarray, ...]:
        """Lists of neighbors, which entries are within eps, the cores, and whose lists are full.

        Only a core's list can be full.
        """
        mass, count = np.asarray(places.weights), int(places.count)
        k = max(min(self.min_samples, count), _LINKS)
        while True:
            what = f"DBSCAN of {count:,} rows with {k:,} neighbors each"
            cx.check_memory(_BYTES * count * k, what, "Lower min_samples or eps.")
            found = cx.neighbors.nearest(places, k, within=ball.outer, search=self.search)
            rows, distances = jax.device_get(found)
            is_near, is_full = ball.holds(rows, distances), np.isfinite(distances[:, -1])
            is_core = mass + np.einsum("ij,ij->i", mass[rows], is_near) >= self.min_samples
            if not (is_full & ~is_core).any():
                return rows, is_near, is_core, is_full
            k *= 4  # Rows weigh less than 1, or the last ones were a hair beyond eps.


class _Ball:
    """Decides which pairs are within eps, to the last bit as a sum of squares in order does."""

    def __init__(self, x: Float[np.ndarray, "m d"], eps: float) -> None:
        self.x, self.eps, self.outer = x, eps, eps * (1 + _NEARLY)

    def holds(
        self, rows: Int[np.ndarray, "m k"], distances: Float[np.ndarray, "m k"]
    ) -> Bool[np.ndarray, "m k"]:
        inside = distances < self.eps * (1 - _NEARLY)
        a, column = np.nonzero(~inside & (distances <= self.outer))
        squares = np.zeros(len(a))
        for values in self.x.T:
            squares += (values[a].astype(np.float64) - values[rows[a, column]]) ** 2
        inside[a, column] = squares <= self.eps * self.eps
        return inside


def _joined(rows: Int[np.ndarray, "m k"], linked: Bool[np.ndarray, "m k"]) -> Int[np.ndarray, " m"]:
    ends, starts = rows[linked], np.append(0, np.count_nonzero(linked, 1).cumsum())
    links = csr_array((np.ones(len(ends)), ends, starts.astype(ends.dtype)), (len(rows),) * 2)
    return connected_components(links, connection="weak")[1]


def _completed(
    places: cx.Data, ball: _Ball, groups: Int[np.ndarray, " m"], is_full: Bool[np.ndarray, " m"]
) -> Int[np.ndarray, " m"]:
    """Add the links that both rows' lists were too short for."""
    while np.count_nonzero(sizes := np.bincount(groups, is_full)) > 1:
        # Rows look for a lower number, so those of the largest group need not look at all.
        groups = np.argsort(np.argsort(-sizes)).astype(np.int32)[groups]
        # Boxes around wide rows lie apart only if each holds one group.
        is_wide = places.columns > cx.kernels.NARROW
        order = np.lexsort((groups, ~is_full)) if is_wide else np.arange(len(groups))
        full, keys = _subset(places, order.astype(np.int32), is_full, groups)
        found, gaps = jax.device_get(cx.neighbors.nearest_lower(full, keys, ball.outer))
        rows, distances = np.empty_like(found), np.empty_like(gaps)
        rows[order], distances[order] = order[found], gaps
        linked = ball.holds(rows[:, None], distances[:, None])[:, 0]
        if not linked.any():
            break
        ends = groups[linked], groups[rows[linked]]
        links = csr_array((np.ones(len(ends[0])), ends), (len(sizes),) * 2)
        groups = connected_components(links, connection="weak")[1][groups]
    return groups


@cx.compiled
def _subset(
    places: cx.Data, order: cx.AnyArray, among: cx.AnyArray, keys: cx.AnyArray
) -> tuple[cx.Data, Int[Array, " m"]]:
    return places.reordered(order).reweighted(among[order]), keys[order]


def _numbered(
    groups: Int[np.ndarray, " m"], is_core: Bool[np.ndarray, " m"], rows: Int[np.ndarray, " m"]
) -> Int[np.ndarray, " m"]:
    """Clusters in the order of their first core rows, as scikit-learn has them; -1 for others."""
    first = np.full(groups.max() + 1, np.iinfo(rows.dtype).max, rows.dtype)
    np.minimum.at(first, groups[is_core], rows[is_core])
    return np.where(is_core, np.argsort(np.argsort(first))[groups], -1).astype(np.int32)
