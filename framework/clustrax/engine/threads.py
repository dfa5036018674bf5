"""Host threads. One XLA program keeps about one core busy with small tiles, so we run several."""

from concurrent.futures import ThreadPoolExecutor

import jax


def thread_pool(size: int) -> ThreadPoolExecutor:
    """Threads that share the caller's 64-bit setting, which JAX keeps for each thread."""
    x64 = jax.enable_x64(jax.enable_x64.value)
    return ThreadPoolExecutor(size, "clustrax", initializer=x64.__enter__)
