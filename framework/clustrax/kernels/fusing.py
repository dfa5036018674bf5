"""Many small operations as one function."""

from collections.abc import Callable

from jax.experimental.xla_metadata import xla_metadata_call

from clustrax.kernels.hardware import Hardware


def fused[F: Callable](fn: F, hardware: Hardware) -> F:
    """`fn`, with its kernels linked into one, which a CPU runs without scheduling each.

    This is a hint. XLA runs `fn` as usual if it calls a library, as a large product or sum does, or
    has a loop whose body is long and not itself fused.
    """
    if not hardware.is_cpu:
        return fn
    return xla_metadata_call(fn, xla_cpu_small_call=True, inlineable=False)
