"""Writing files whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """A draft that takes the place of `path`, and its permissions, if the block succeeds."""
    target = Path(os.path.realpath(path))
    check_writable(target)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name[:40]}") as folder:
        yield (draft := Path(folder, target.name))
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def check_writable(path: Path) -> None:
    """Raise the error that writing this file would."""
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    try:
        tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
        if path.exists():
            path.open("ab").close()
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from error


def check_outputs(outputs: Mapping[str, Path | None], *inputs: Path) -> None:
    """Find out before the work that each option's file can be written, and is no other's."""
    taken = {"the input": list(inputs)}
    for option, path in outputs.items():
        if path is not None:
            for owner, others in taken.items():
                if any(_is_same(path, other) for other in others):
                    raise ValueError(
                        f"{option} would overwrite {owner}, {path}. Choose another name."
                    )
            check_writable(path)
            taken[f"the file of {option}"] = [path]


def _is_same(a: Path, b: Path) -> bool:
    both_exist = a.exists() and b.exists()
    return a.samefile(b) if both_exist else os.path.realpath(a) == os.path.realpath(b)
