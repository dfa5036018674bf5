"""A progress bar for long fits."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from clustrax.hookspecs import hookimpl
from clustrax.registry import plugins


class _Observer:
    def __init__(self, bar: Progress) -> None:
        self.bar, self.task = bar, "Preparing"
        self.row = bar.add_task(self.task, total=None)

    @hookimpl
    def clustrax_progress(self, task: str, done: int, total: int | None) -> None:
        if task != self.task:
            self.bar.remove_task(self.row)
            self.task, self.row = task, self.bar.add_task(task, total=total)
        self.bar.update(self.row, completed=done, total=total)


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Show the fits of this block on standard error, if that is a terminal."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar, plugins().observed_by(_Observer(bar)):
        yield
