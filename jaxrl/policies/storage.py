"""Trees of arrays as safetensors files, with their structure as JSON in the header.

Only classes marked `storable` are ever built from a file, so loading one runs no code.
"""

import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import check_format, write_atomically
from jaxrl.core.spaces import Box, Composite, Discrete, MultiDiscrete, Spec
from jaxrl.core.values import own_fields
from jaxrl.networks import Network
from jaxrl.networks.torsos import MissingTorso, with_torso, without_torso
from jaxrl.ops import Moments

FORMAT = 1
T = TypeVar("T", bound=type)

_CLASSES: dict[str, type] = {
    c.__name__: c
    for c in (Box, Composite, Discrete, MissingTorso, Moments, MultiDiscrete, Network, Spec)
}


class UnknownClass(JaxrlError):
    """A file names a class that has not been marked `storable` in this process."""


def storable(cls: T) -> T:
    """Let instances of a dataclass be written to files, and built from them."""
    name, home = cls.__name__, _CLASSES.get(cls.__name__, cls).__module__
    if not dataclasses.is_dataclass(cls):
        raise JaxrlError(f"{name} must be a dataclass to be stored, such as a flax.struct one.")
    if home.startswith("jaxrl.") and home != cls.__module__:
        raise JaxrlError(f"Files name classes, and jaxrl has its own {name}. Rename yours.")
    _CLASSES[name] = cls
    return cls


def write(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a tree of storable dataclasses, dicts, sequences, plain values and arrays."""
    arrays: dict[str, np.ndarray] = {}
    header = json.dumps({"format": FORMAT, "tree": _encode(tree, "", arrays)})
    write_atomically(path, safetensors.numpy.save(arrays, {"jaxrl": header}))


def to_bytes(tree: Any) -> bytes:
    """Return what `write` takes as bytes, to be sent elsewhere or kept inside another file."""
    arrays: dict[str, np.ndarray] = {}
    header = json.dumps(_encode(tree, "", arrays)).encode()
    return safetensors.numpy.save(arrays | {"tree": np.frombuffer(header, np.uint8)})


def from_bytes(data: bytes, network: Any = None) -> Any:
    arrays = safetensors.numpy.load(data)
    return _decode(json.loads(arrays["tree"].tobytes()), arrays.__getitem__, network)


def check_storable(shapes: Any) -> None:
    """Raise now if a tree of this structure could not be written later."""
    _encode(jax.tree.map(lambda _: 0, shapes), "", {})


def read(path: str | os.PathLike[str], network: Any = None) -> Any:
    """Return the tree that `write` stored, with NumPy arrays, and `network` where a user's was."""
    if not (path := Path(path).expanduser()).is_file():
        raise JaxrlError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["jaxrl"])
            check_format(path, header["format"], FORMAT)
            return _decode(header["tree"], file.get_tensor, network)
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise JaxrlError(f"{path} is damaged, or is not a jaxrl file ({error}).") from error


def _encode(node: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    def children(items: Any) -> dict[str, Any]:
        return {name: _encode(child, f"{path}/{name}", arrays) for name, child in items}

    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        path += f"#{len(arrays)}" * (path in arrays)  # A dict's key may itself hold a slash.
        arrays[path] = np.asarray(node, order="C")
        return {"array": path}
    if type(node) in (tuple, list):
        return {type(node).__name__: list(children(enumerate(node)).values())}
    if isinstance(node, dict):
        return {"dict": children(node.items())}
    if isinstance(node, Network):
        node = without_torso(node)
    name = type(node).__name__
    if _CLASSES.get(name) is not type(node):
        raise JaxrlError(
            f"A {name} cannot be saved. It must be a dataclass, marked @jaxrl.storable."
        )
    return {"class": name, "fields": children(own_fields(node).items())}


def _decode(node: Any, array: Callable[[str], np.ndarray], network: Any) -> Any:
    match node:
        case {"array": path}:
            return array(path)
        case {"tuple": items}:
            return tuple(_decode(item, array, network) for item in items)
        case {"list": items}:
            return [_decode(item, array, network) for item in items]
        case {"dict": items}:
            return {name: _decode(item, array, network) for name, item in items.items()}
        case {"class": name, "fields": fields}:
            if name not in _CLASSES:
                raise UnknownClass(f"The file holds a {name}. In Python, import its module first.")
            built = _CLASSES[name](**_decode({"dict": fields}, array, network))
            return with_torso(built, network) if isinstance(built, Network) else built
    return node
