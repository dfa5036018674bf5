from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

import clustrax as cx
from clustrax_plugins.update.mean import Mean
from clustrax_plugins.update.moments import Moments
from clustrax_plugins.update.wrapper import Wrapper

if TYPE_CHECKING:
    import optax


class Gradient(Wrapper):
    """Let an optax optimizer move the centers down the cost of `inner`, by default `Mean`.

    The loss is the cost for each unit of weight, with the pulls held as they are. For the built-in
    assignments it has the slope of the true cost. Rows span about 1 in working coordinates, so a
    learning rate means the same in any units.

    Example:
        >>> Iterate(Fuzzy(), Gradient(optax.adam(0.02)), MaxIter(200))
    """

    optimizer: "optax.GradientTransformation"
    inner: cx.Update

    def __init__(
        self, optimizer: "optax.GradientTransformation", inner: cx.Update | None = None
    ) -> None:
        import optax  # Slow to import, and by now the caller has.

        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(f"optimizer must be one such as optax.adam(0.02); got {optimizer!r}.")
        self.optimizer = optax.with_extra_args_support(optimizer)
        self.inner = Mean() if inner is None else inner

    def start(self, centers: cx.Centers) -> tuple[cx.Centers, PyTree]:
        return centers, self.optimizer.init(centers.points)

    def apply(
        self, data: cx.Data, centers: cx.Centers, stats: Moments, state: PyTree
    ) -> tuple[cx.Centers, PyTree]:
        self.check_stats(stats, "moved")

        def loss(points: Float[Array, "k d"]) -> Float[Array, ""]:
            return self.cost(centers, stats.moved(points - centers.points)) / data.mass

        value, grad = jax.value_and_grad(loss)(centers.points)
        shift, new = self.optimizer.update(
            grad, state, centers.points, value=value, grad=grad, value_fn=loss
        )
        new = jax.tree.map(lambda a, old: jnp.asarray(a, jnp.result_type(old)), new, state)
        return centers._replace(points=centers.points + shift), new
