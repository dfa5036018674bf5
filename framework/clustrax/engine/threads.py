"""Host threads. One XLA program keeps about one core busy with small tiles, so we run several."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax


def thread_pool(size: int) -> ThreadPoolExecutor:
    """Threads that share the caller's rules for dtypes, which JAX keeps for each thread."""
    rules: tuple[Any, ...] = jax.enable_x64, jax.numpy_rank_promotion, jax.numpy_dtype_promotion
    values = [rule.value for rule in rules]

    def adopt() -> None:
        for rule, value in zip(rules, values, strict=True):
            rule(value).__enter__()  # For the life of the thread.

    return ThreadPoolExecutor(size, "clustrax", initializer=adopt)
