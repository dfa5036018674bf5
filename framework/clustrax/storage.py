"""Saved models: arrays and a description in a safetensors file. See docs/saved-models.md."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy
from sklearn.base import BaseEstimator

import clustrax
import clustrax.api as api
from clustrax.files import replacing
from clustrax.hooks import Both, Either
from clustrax.placing import Rule
from clustrax.registry import plugins
from clustrax.space import Frame, Space
from clustrax.tables.columns import Category, Number, Preparation
from clustrax.tables.model import TableModel

VERSION = 1

# Each name is part of the format.
_OWN: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(api.Model, Rule, Space, Frame, api.Fit, api.Centers, api.Anchors),
        *(api.Algorithm, api.Chain, api.Iterate, api.Fuse, api.BestOf, api.FirstOf, api.Improve),
        *(
            api.Restarts,
            api.Sampled,
            api.MiniBatch,
            api.Running,
            api.Stream,
            Either,
            Both,
            api.cost,
        ),
        *(TableModel, Preparation, Number, Category),
    )
}


def save(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted estimator or a `Model` to a file, whole or not at all.

    Algorithms, and lists and dicts of any of these, can be saved too. Every piece must be
    registered by a plugin, since the file holds names and no code.
    """
    writer = _Writer()
    content = writer.describe(model, type(model).__name__)
    about = {"writer": clustrax.__version__, "plugins": writer.owners, "content": content}
    description = json.dumps(about, allow_nan=False)
    metadata = {"format": "clustrax", "version": str(VERSION), "description": description}
    metadata["sha256"] = _checksum(description, writer.arrays)
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(writer.arrays, metadata))


def load(path: str | os.PathLike) -> Any:
    """What `save` wrote. Only registered pieces are built, and no code comes from the file."""
    open(path, "rb").close()
    damaged = f"{path} is damaged, or is not a clustrax model"
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["version"]) if metadata["format"] == "clustrax" else 0
            names = file.keys() if version == VERSION else ()
            arrays = {name: file.get_tensor(name) for name in names}
        if version > VERSION:
            raise _Refusal(
                f"{path} has format version {version}, and this clustrax reads up to {VERSION}."
                " Upgrade clustrax."
            )
        if version < 1 or metadata["sha256"] != _checksum(metadata["description"], arrays):
            raise _Refusal(f"{damaged}: its checksum does not match.")
        about = json.loads(metadata["description"])
        return _Reader(arrays, about["plugins"]).build(about["content"])
    except _Refusal as refusal:
        raise ValueError(str(refusal)) from None
    except Exception as error:  # Whatever a description that makes no sense runs into.
        raise ValueError(f"{damaged}.") from error


class _Refusal(Exception):
    """Has a message for the user."""


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    total = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        total.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        total.update(array.reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def _fields(kind: Any) -> tuple[str, ...] | None:
    """The fields of a record. An estimator has any."""
    if issubclass(kind, tuple):
        return kind._fields  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if issubclass(kind, BaseEstimator):
        return None
    raise TypeError(f"{kind.__name__} is not an equinox Module, a dataclass or a NamedTuple.")


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.owners: dict[str, str] = {}
        self.seen: dict[int, tuple[Any, str]] = {}  # An array that is held twice is written once.

    def describe(self, value: Any, where: str) -> Any:
        """JSON for a value. Each object in it has one key, which says what it stands for."""
        match value:
            case api.Status():
                return {"status": int(value)}
            case np.str_():
                return str(value)
            case np.generic():
                return {"scalar": self._keep(value)}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects": self.describe(value.tolist(), where)}
            case np.ndarray() | jax.Array():
                return {"array": self._keep(value)}
            case np.dtype():
                return {"dtype": value.name}
            case type() if issubclass(value, np.generic) or hasattr(value, "dtype"):
                return {"dtype": np.dtype(value).name}
            case np.random.RandomState():
                return {"random": self.describe(value.get_state(), where)}
            case list():
                return [self.describe(each, f"{where}[{i}]") for i, each in enumerate(value)]
            case tuple() if type(value) is tuple:
                return {"tuple": self.describe(list(value), where)}
            case dict():
                return {"dict": self.describe(list(map(list, value.items())), where)}
            case _ if hasattr(value, "__name__") and not isinstance(value, eqx.Module):
                return {"piece": self._name(value, where)}
            case _ if hasattr(value, "__array__"):  # Such as a frame of initial centers.
                return self.describe(np.asarray(value), where)
        name, names = self._name(type(value), where), _fields(type(value))
        names = tuple(vars(value)) if names is None else names
        fields = {each: self.describe(getattr(value, each), f"{where}.{each}") for each in names}
        return {"record": [name, fields]}

    def _keep(self, array: Any) -> str:
        if id(array) not in self.seen:
            self.seen[id(array)] = array, (name := str(len(self.arrays)))
            self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        return self.seen[id(array)][1]

    def _name(self, piece: Callable, where: str) -> str:
        name, registry = piece.__name__, plugins()
        if _OWN.get(name) is piece:
            return f"clustrax.{name}"
        if registry.pieces.get(name) is not piece:
            raise TypeError(
                f"Cannot save {where}: no plugin has registered {name}, and a file holds no code."
                " List it in a plugin's `clustrax_pieces`, or call `clustrax.register` with it."
            )
        self.owners[name] = registry.owners[name]
        return name


@dataclasses.dataclass
class _Reader:
    arrays: dict[str, np.ndarray]
    owners: dict[str, str]

    def build(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self.build, node))
        if not isinstance(node, dict):
            return node
        ((tag, body),) = node.items()
        builders: dict[str, Callable[[], Any]] = {
            "status": lambda: api.Status(body),
            "scalar": lambda: self.arrays[body][()],
            "float": lambda: float(body),
            "objects": lambda: np.array(self.build(body), object),
            "array": lambda: self.arrays[body],
            "dtype": lambda: np.dtype(body),
            "random": lambda: _random(self.build(body)),
            "tuple": lambda: tuple(self.build(body)),
            "dict": lambda: dict(self.build(body)),
            "piece": lambda: self._piece(body),
            "record": lambda: self._record(*body),
        }
        return builders[tag]()

    def _piece(self, name: str) -> Any:
        if name.startswith("clustrax."):
            return _OWN[name.removeprefix("clustrax.")]
        if name not in (registry := plugins()).pieces:
            owner = self.owners[name]
            reason = registry.failures.get(owner, "Install it, or register the piece.")
            raise _Refusal(f"This model needs {name!r} from the plugin {owner!r}. {reason}")
        return registry.pieces[name]

    def _record(self, name: str, described: dict) -> Any:
        """Fields are set directly: no `__init__` runs."""
        kind = self._piece(name)
        fields, names = {key: self.build(node) for key, node in described.items()}, _fields(kind)
        if names is not None and set(names) != set(fields):
            raise _Refusal(
                f"This model's {name} has the fields {sorted(fields)}, and the installed one"
                f" {sorted(names)}. Install the version of its plugin that saved it."
            )
        if issubclass(kind, tuple):
            return tuple.__new__(kind, map(fields.get, names or ()))
        record = object.__new__(kind)
        for key, value in fields.items():
            if names is None and (key.startswith("__") or callable(getattr(kind, key, None))):
                raise KeyError(key)
            object.__setattr__(record, key, value)
        return record


def _random(state: tuple) -> np.random.RandomState:
    if not 0 <= state[2] <= len(state[1]):  # NumPy would read past the end of the state.
        raise IndexError(state[2])
    random = np.random.RandomState()
    random.set_state(state)
    return random
