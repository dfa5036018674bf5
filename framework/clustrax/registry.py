"""Finds plugins through the `clustrax` entry-point group."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import entry_points

import pluggy

import clustrax.hookspecs as hookspecs

_LOCAL = "clustrax.register"


class Registry:
    """The installed plugins, and their pieces by name."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("clustrax")
        self.manager.add_hookspecs(hookspecs)
        self.hook = self.manager.hook
        self.pieces: dict[str, Callable] = {}
        self.owners: dict[str, str] = {}  # The plugin of each piece.
        self.failures: dict[str, str] = {}  # Why each broken plugin was left out.

    def add(self, name: str, plugin: object) -> None:
        """Register a module or object that has `hookimpl` functions: all of it, or none."""
        try:
            self.manager.register(plugin, name)
            self.manager.check_pending()
            others = self.manager.get_plugins() - {plugin}
            offers = self.manager.subset_hook_caller("clustrax_pieces", others)()
            pieces = {piece.__name__: piece for offer in offers for piece in offer}
            if taken := sorted(pieces.keys() & self.pieces.keys()):
                raise ValueError(f"the name {taken[0]} belongs to {self.owners[taken[0]]}")
        except Exception:
            if self.manager.is_registered(plugin):
                self.manager.unregister(plugin)
            raise
        self.pieces |= pieces
        self.owners |= dict.fromkeys(pieces, name)

    @contextlib.contextmanager
    def observed_by(self, observer: object) -> Iterator[None]:
        """Register an observer, such as a progress bar, for the length of a `with` block."""
        self.manager.register(observer)
        try:
            yield
        finally:
            self.manager.unregister(observer)


def register(*pieces: Callable) -> None:
    """Make pieces of your own known to this process, so that `save` and `load` take them.

    A later piece replaces one of the same name that was registered in this way.
    """
    registry = plugins()
    for piece in pieces:
        if (owner := registry.owners.setdefault(piece.__name__, _LOCAL)) != _LOCAL:
            raise ValueError(f"The name {piece.__name__} belongs to {owner}.")
        registry.pieces[piece.__name__] = piece


@functools.cache
def plugins() -> Registry:
    """The registry of this process. A broken plugin is reported, and the others still load."""
    found = Registry()
    named = [
        (f"{entry.dist.name if entry.dist else ''}:{entry.name}", entry)
        for entry in entry_points(group="clustrax")
    ]
    # Our own distribution goes first, so that no install can take one of its names.
    for name, entry in sorted(
        named, key=lambda pair: (not pair[0].startswith("clustrax:"), pair[0])
    ):
        try:
            found.add(name, entry.load())
        except Exception as error:
            found.failures[name] = f"{type(error).__name__}: {error}"
            warnings.warn(f"The plugin {name} was left out. {found.failures[name]}", stacklevel=2)
    return found
