"""A CPU's cores as devices, so that one program runs all lanes and they add up their own totals.

JAX's back end has one CPU device unless the user says otherwise, so these are of a client apart.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, subjaxprs
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.xla_client import make_cpu_client
from jaxtyping import PyTree

from clustrax.compiling import ONE_CORE
from clustrax.layout import Layout
from clustrax.threads import cores

LANE = "clustrax_lane"  # The axis of a team.
# The lanes keep XLA's threads busy. YNNPACK still queues work for them in each call, which pins its
# freed scratch memory until the pass ends. So it gets only products, whose scratch is small.
_OPTIONS = ONE_CORE | {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}

_choosing = threading.Lock()
_in_use: list[int] = []  # A client's number for each fit that has it.
# Programs that each held some of a client's devices would wait for one another.
_turns: dict[Any, threading.Lock] = {}


class CallsBack(Exception):
    """A program calls Python. Lanes could then disagree or fail alone, and wait forever."""


@contextlib.contextmanager
def of(lanes: int) -> Iterator[Mesh]:
    """A device for each lane. Fits on several threads get different ones, if there are cores."""
    with _choosing:
        number = min(range(max(cores() // lanes, 1)), key=_in_use.count)
        client = _client(number, max(lanes, cores()))
        _in_use.append(number)
    try:
        yield Mesh(client.devices()[:lanes], (LANE,))
    finally:
        _in_use.remove(number)


@functools.cache
def _client(number: int, devices: int) -> Any:
    return make_cpu_client(num_devices=devices)


def shares_out(layout: Layout) -> bool:
    """Whether the code being traced is one lane's, in a team."""
    return layout.lanes > 1 and LANE in jax.sharding.get_abstract_mesh().manual_axes


def share(mesh: Mesh, arrays: PyTree) -> PyTree:
    """The arrays on every device, without a copy."""
    everywhere = NamedSharding(mesh, PartitionSpec())
    # By way of the host: in a job of several processes, JAX would take the clients for two hosts.
    return jax.device_put(jax.device_get(arrays), everywhere, may_alias=True)


def parts(mesh: Mesh, own: PyTree) -> tuple[PyTree, ...]:
    """Each lane's own arrays, on the host."""
    lanes = range(mesh.size)
    return jax.device_get(
        tuple(jax.tree.map(lambda a, i=i: a.addressable_data(i), own) for i in lanes)
    )


def program(fn: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]) -> Callable:
    """`fn(shared, own)` on each lane of a mesh. It returns such a pair, and uses up `own`.

    It raises `CallsBack`, and runs nothing, if `fn` does so.
    """

    def on_all(mesh: Mesh, shared: PyTree, own: PyTree) -> tuple[PyTree, PyTree] | None:
        specs = PartitionSpec(), PartitionSpec(LANE)
        each = jax.jit(
            jax.shard_map(fn, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
        )
        # An error raised here would be traced anew in each call.
        return None if _calls_back(each.trace(shared, own).jaxpr) else each(shared, own)

    on_all.__name__ = fn.__name__  # For profiles.
    compiled = jax.jit(on_all, static_argnums=0, donate_argnums=2, compiler_options=_OPTIONS)

    def call(mesh: Mesh, shared: PyTree, own: PyTree) -> tuple[PyTree, PyTree]:
        with _turns.setdefault(mesh.devices[0], threading.Lock()):
            found = jax.block_until_ready(compiled(mesh, shared, own))
        if found is None:
            raise CallsBack
        return found

    return call


def _calls_back(jaxpr: Jaxpr) -> bool:
    names = (equation.primitive.name for equation in jaxpr.eqns)
    here = any("callback" in name or name == "debug_print" for name in names)
    return here or any(map(_calls_back, subjaxprs(jaxpr)))
