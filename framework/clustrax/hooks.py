"""The contracts that pieces fulfil.

A piece is an immutable `equinox.Module` whose methods are pure JAX. Each sees rows in working
coordinates (see `Space`), and must give rows of weight 0, which include the padding, no say.
"""

from abc import abstractmethod
from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from clustrax.compiling import compiled
from clustrax.data import Data
from clustrax.graph import Graph
from clustrax.piece import Piece, check_order
from clustrax.state import Centers, Fit, Status
from clustrax.tile import Tile

# Each row's slot, or its degree of membership in each slot.
Membership = Int[Array, " rows"] | Float[Array, "k rows"]


class Transform(Piece):
    """Maps rows to new coordinates. It is fitted once, before the first step."""

    stepwise: ClassVar[bool] = False  # Whether `fit` compiles its own parts, as for a Step.

    def fit(self, data: Data, key: PRNGKeyArray) -> Self:
        """A copy that has learned from `data.space.leave(tile.x)`, the rows it will map."""
        return self

    @abstractmethod
    def __call__(self, x: Float[Array, "rows columns"]) -> Float[Array, "rows d"]:
        """Map each row by itself."""

    def invert(self, points: Float[Array, "k d"]) -> Float[Array, "k columns"]:
        """Rows that map to these points. Without it, centers stay in the new coordinates."""
        raise NotImplementedError

    @property
    def is_invertible(self) -> bool:
        return type(self).invert is not Transform.invert

    def project(self, points: Float[Array, "k d"]) -> Float[Array, "k d"]:
        """Move centers to where rows can lie. Applies if this is the last transform."""
        return points

    def keeps(self, x: Float[Array, "rows columns"]) -> Bool[Array, " rows"]:
        """Which rows have a place in the new coordinates. The others get weight 0."""
        return jnp.ones(len(x), bool)


class Index(Transform):
    """A transform that leaves the rows as they are, and builds something to look them up in.

    It is built once, after all other transforms, and the model does not keep it.
    """

    needs: ClassVar[tuple[type["Index"], ...]] = ()
    in_memory: ClassVar[bool] = True

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows d"]:
        return x

    @abstractmethod
    def build(self, data: Data) -> PyTree:
        """Outside `jit` this is not compiled, and may work on the host."""

    @classmethod
    def of(cls, data: Data) -> PyTree:
        """What was built for these rows. For others, such as a sample, it is built now."""
        built = data.indexes or {}
        return built[cls.__name__] if cls.__name__ in built else cls().build(data)


class Step(Piece):
    """One stage of an algorithm."""

    # False: the engine compiles the step whole. True: the step compiles its own parts, with
    # `Loop` and `run`, so that the host can steer a long fit.
    stepwise: ClassVar[bool] = False
    # The indexes it reads. `fit` adds any that are missing, and outside `jit` is then stepwise.
    needs: ClassVar[tuple[type[Index], ...]] = ()
    gives_labels: ClassVar[bool] = True  # False: its fit has only centers.

    @abstractmethod
    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        """The next fit. The first step of an algorithm gets None."""

    @property
    def ends(self) -> tuple["Step", "Step"]:
        """The first and the last of the steps that it is made of."""
        return self, self


class Init(Step):
    """Chooses the first centers."""

    n_clusters: eqx.AbstractVar[int]  # The number of slots.
    gives_labels: ClassVar[bool] = False

    @abstractmethod
    def seed(self, data: Data, key: PRNGKeyArray) -> Centers:
        """Centers in working coordinates."""

    def __call__(self, data: Data, fit: Fit | None, key: PRNGKeyArray) -> Fit:
        centers = self.seed(data, key)
        if not isinstance(centers, Centers):
            raise TypeError(
                f"{type(self).__name__}.seed must return `clustrax.Centers.at(points)`."
            )
        return _first_fit(centers, data)


@compiled
def _first_fit(centers: Centers, data: Data) -> Fit:
    return Fit.at(data.admit(centers))


class Assign(Piece):
    """Decides where the rows of one tile belong."""

    @abstractmethod
    def member(self, tile: Tile) -> Membership:
        """Hard or soft memberships, from `tile.nearest`, `tile.distances` or `tile.x`."""

    def weigh(self, tile: Tile, member: Membership) -> Membership:
        """Each row's pull on each center, before its sample weight."""
        return member

    def label(self, tile: Tile, member: Membership) -> Int[Array, " rows"]:
        """Each row's one slot: by default, the first with its largest membership."""
        if member.ndim == 1:
            return member.astype(jnp.int32)
        slots = jnp.arange(len(member), dtype=jnp.int32)[:, None]
        return jnp.where(member == member.max(0), slots, len(member) - 1).min(0)

    def remember(self, tile: Tile, member: Membership) -> PyTree:
        """Arrays with an entry for each row, which the next pass finds in `tile.memo`.

        The memo is zeros in a loop's first pass, and None for new rows.
        """
        return None

    def survey(self, data: Data) -> PyTree:
        """What `weigh` must know of all rows before a pass. It finds this in `tile.survey`."""
        return None


class Update(Piece):
    """Moves the centers, from statistics that add up over tiles."""

    def start(self, centers: Centers) -> tuple[Centers, PyTree]:
        """The centers to begin with, and any state of this piece's own."""
        return centers, None

    @abstractmethod
    def stats(self, tile: Tile, pull: Membership) -> PyTree:
        """This tile's part of the statistics.

        `pull` is each row's slot, or its pull on each slot, before `tile.weights`.
        `tile.weighted(pull)` turns either into weights [k, rows].
        """

    @abstractmethod
    def cost(self, centers: Centers, stats: PyTree) -> Float[Array, ""]:
        """The cost of the centers that `stats` were measured at."""

    @abstractmethod
    def apply(
        self, data: Data, centers: Centers, stats: PyTree, state: PyTree
    ) -> tuple[Centers, PyTree]:
        """The next centers and state."""

    def absorb(self, tile: Tile, pull: Membership, stats: PyTree) -> tuple[Centers, PyTree]:
        """For `Stream`: the centers after a tile of one row, and the statistics about them."""
        raise NotImplementedError


class Fusion(Piece):
    """Says which clusters should merge."""

    stepwise: ClassVar[bool] = False  # As for a Step.
    needs: ClassVar[tuple[type[Index], ...]] = ()
    reads_labels: ClassVar[bool] = True
    # The share of the clusters that may merge in one round. With 0, one pair does.
    pace: ClassVar[float] = 0
    # Whether, below the limit, a cluster may join a heavier one that has a better edge elsewhere.
    absorbs: ClassVar[bool] = False
    # Takes over if the edges run out before a requested count is reached.
    fallback: ClassVar["Fusion | None"] = None

    @abstractmethod
    def __call__(self, data: Data, fit: Fit) -> Graph:
        """Describe the slots of `fit`."""

    @abstractmethod
    def rank(self, graph: Graph) -> Float[Array, " edges"]:
        """The edge of lowest rank is merged next; one of infinite rank never is."""

    def limit(self, graph: Graph) -> Float[Array, ""] | float:
        """Unless a count is requested, only edges that rank below this are merged."""
        return jnp.inf

    @property
    def has_limit(self) -> bool:
        return type(self).limit is not Fusion.limit


class Stop(Piece):
    """Ends a loop. Rules combine with `|` and `&`."""

    # False promises not to read `new.changed`, so that only a loop's last pass need label rows.
    reads_changes: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, data: Data, old: Fit, new: Fit) -> Bool[Array, ""] | Int[Array, ""]:
        """Whether the loop has converged, or a `Status`.

        `new.centers` are the centers after this iteration's update; `new.cost` and `new.changed`
        were measured just before it. Neither fit has labels or stats.
        """

    @property
    def bounded(self) -> bool:
        """Whether the rule is sure to fire. If not, loops are cut off after 1,000 iterations."""
        return False

    def __or__(self, other: "Stop") -> "Stop":
        return Either(self, other) if isinstance(other, Stop) else NotImplemented

    def __and__(self, other: "Stop") -> "Stop":
        return Both(self, other) if isinstance(other, Stop) else NotImplemented


class _Pair(Stop):
    first: Stop
    second: Stop

    @property
    def reads_changes(self) -> bool:  # type: ignore[override]
        return self.first.reads_changes or self.second.reads_changes

    def objection(self, before: Piece) -> str | None:
        check_order(before, self.first)
        check_order(before, self.second)
        return None


class Either(_Pair):
    """Stops when one of two rules does."""

    by_value: ClassVar[bool] = True

    def __call__(self, data: Data, old: Fit, new: Fit) -> Int[Array, ""]:
        a, b = self.first(data, old, new), self.second(data, old, new)
        converged = (a == Status.CONVERGED) | (b == Status.CONVERGED)
        return jnp.where(converged, Status.CONVERGED, jnp.maximum(a, b))

    @property
    def bounded(self) -> bool:
        return self.first.bounded or self.second.bounded

    def __repr__(self) -> str:
        return f"{self.first} | {self.second}"


class Both(_Pair):
    """Stops when two rules do at once."""

    by_value: ClassVar[bool] = True

    def __call__(self, data: Data, old: Fit, new: Fit) -> Int[Array, ""]:
        # Running comes before converged, which comes before cut off.
        return jnp.minimum(self.first(data, old, new), self.second(data, old, new))

    @property
    def bounded(self) -> bool:
        return self.first.bounded and self.second.bounded

    def __repr__(self) -> str:
        parts = (f"({a})" if isinstance(a, Either) else repr(a) for a in (self.first, self.second))
        return " & ".join(parts)
