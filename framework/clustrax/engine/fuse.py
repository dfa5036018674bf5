"""Merge clusters along the edges of a graph."""

from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import clustrax.kernels as kernels
import clustrax.settings as settings
from clustrax.compiling import compiled
from clustrax.data import Data
from clustrax.engine.control import run
from clustrax.graph import Graph
from clustrax.hooks import Fusion, Step
from clustrax.piece import Piece, check_order
from clustrax.state import Fit


class Fuse(Step):
    """Merge the best-ranked pairs until `n_clusters` are left, or up to the fusion's `limit`.

    The slots keep their centers, so a fused cluster may have any shape.
    """

    fusion: Fusion
    n_clusters: int | None
    stepwise: ClassVar[bool] = True
    reads_labels: ClassVar[bool] = True

    def __init__(self, fusion: Fusion, n_clusters: int | None = None) -> None:
        settings.piece("fusion", fusion, Fusion)
        self.fusion = fusion
        self.n_clusters = None if n_clusters is None else settings.count("n_clusters", n_clusters)
        if n_clusters is None and not fusion.has_limit:
            raise ValueError(
                f"{type(fusion).__name__} has no limit here, and would merge all clusters into one."
                f" Give a count: Fuse({fusion}, n_clusters)."
            )

    def objection(self, before: Piece) -> str | None:
        check_order(before, self.fusion)
        return None

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        assert fit is not None
        assert fit.labels is not None
        active, mass = _weigh(data, fit.labels, fit.centers.active)
        fit = fit._replace(centers=fit.centers._replace(active=active))
        graph = run(self.fusion, data, fit)
        target = None if self.n_clusters is None else jnp.int32(self.n_clusters)
        clusters, shares, is_short = _fuse(
            self.fusion, target, active, fit.clusters, mass, graph, data.layout.hardware
        )
        fit = fit._replace(clusters=clusters, shares=shares)
        fallback = None if target is None else self.fusion.fallback
        if fallback is None or (data.layout.stepwise and not is_short):
            return fit
        return Fuse(fallback, self.n_clusters)(data, fit, key)


@compiled
def _weigh(
    data: Data, labels: Int[Array, " n"], active: Array
) -> tuple[Bool[Array, " k"], Float[Array, " k"]]:
    """Which slots have rows, and their weights."""
    mass = data.sum_by_label(1, labels, len(active))
    return active & (mass > 0), mass


@compiled
def _fuse(
    fusion: Fusion,
    target: Int[Array, ""] | None,
    active: Bool[Array, " k"],
    earlier: Int[Array, " k"],
    mass: Float[Array, " k"],
    graph: Graph,
    hardware: kernels.Hardware,
) -> tuple[Int[Array, " k"], Float[Array, " k"], Bool[Array, ""]]:
    """Each slot's cluster and its share of it, and whether too many clusters are left."""
    k, slots = len(mass), jnp.arange(len(mass), dtype=jnp.int32)
    limit = fusion.limit(graph)
    bar, fewest = (limit, 1) if target is None else (jnp.inf, target)

    def count(clusters: Array) -> Array:
        return (active & (clusters == slots)).sum(dtype=jnp.int32)

    def merge(state: tuple) -> tuple:
        graph, clusters, into, _ = state
        graph, clusters = graph.merged(into, hardware), into[clusters]
        usable = (graph.ends[:, 0] != graph.ends[:, 1]) & active[graph.ends].all(1)
        rank = jnp.where(usable, fusion.rank(graph), jnp.inf)
        rank, partner = _best_edges(graph.ends, jnp.where(rank < bar, rank, jnp.inf), k)

        # Only the clusters with the best edges take part. If merging never lowers a rank, those
        # that are each other's best are then pairs that one merge at a time would also make.
        left = count(clusters)
        taking_part = jnp.minimum(left - fewest + 1, jnp.maximum(fusion.pace * left, 2))
        order = jnp.lexsort((jnp.minimum(slots, partner), rank)).astype(jnp.int32)
        is_in = (kernels.inverse(order, k) < taking_part) & (rank < jnp.inf) & (left > fewest)

        weight = kernels.sum_by_label(mass, clusters, k, hardware)
        is_lighter = jnp.where(weight == weight[partner], slots > partner, weight < weight[partner])
        is_mutual = (partner[partner] == slots) & is_in[partner]
        is_absorbed = fusion.absorbs & (rank < limit)
        wants = is_in & is_lighter & (is_mutual | is_absorbed)
        moves = wants & ~wants[partner]
        return graph, clusters, jnp.where(moves, partner, slots), moves.any()

    # The first round applies earlier fusions.
    start = graph._replace(ends=graph.ends.astype(jnp.int32)), slots, earlier, jnp.bool(True)
    clusters = lax.while_loop(lambda state: state[3], merge, start)[1]
    clusters = slots.at[clusters].min(slots)[clusters]
    whole = kernels.sum_by_label(mass, clusters, k, hardware)[clusters]
    shares = jnp.where(whole > 0, mass / whole, clusters == slots)
    return clusters, shares, count(clusters) > fewest


def _best_edges(
    ends: Int[Array, "edges 2"], rank: Float[Array, " edges"], k: int
) -> tuple[Float[Array, " k"], Int[Array, " k"]]:
    """Each node's lowest rank, and the first node that it has an edge of that rank to."""
    near, far, rank = ends.T.ravel(), ends.T[::-1].ravel(), jnp.tile(rank, 2)
    best = jnp.full(k, jnp.inf, rank.dtype).at[near].min(rank)
    partner = jnp.full(k, k - 1, jnp.int32).at[near].min(jnp.where(rank == best[near], far, k))
    return best, partner
