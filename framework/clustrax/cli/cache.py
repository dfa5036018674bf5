"""The command's compile cache. JAX reads these variables when it is imported."""

import contextlib
import os

import platformdirs

_MOST_BYTES = 2**29


def enable() -> None:
    """Keep compiled programs, unless the folder is not the user's alone: they are run as code."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_path("clustrax") / "compiled"
            folder.mkdir(0o700, parents=True, exist_ok=True)
            about = folder.stat()
            is_private = os.name == "nt" or (
                about.st_uid == os.getuid() and not about.st_mode & 0o77
            )
            if is_private and os.access(folder, os.W_OK):
                os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
                os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
