"""Trees of arrays as safetensors files, with their structure as JSON in the header.

Only classes marked `storable` are ever built from a file, so loading one runs no code.
"""

import dataclasses
import json
import zlib
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax.core import FrozenDict

from jaxrl.core import trees
from jaxrl.core.errors import Damaged, JaxrlError
from jaxrl.core.files import check_format, local_path, write_atomically
from jaxrl.core.spaces import Box, Composite, Discrete, MultiDiscrete, Spec
from jaxrl.core.types import FilePath, PyTree
from jaxrl.core.values import own_fields
from jaxrl.networks import ImplicitNetwork, Network, SharedNetwork, images
from jaxrl.networks.state import NetworkState
from jaxrl.networks.torsos import MissingTorso, with_torso, without_torso
from jaxrl.ops import Moments

FORMAT = 3
T = TypeVar("T", bound=type)

_CLASSES: dict[str, type] = {
    c.__name__: c
    for c in (
        Box,
        Composite,
        Discrete,
        ImplicitNetwork,
        MissingTorso,
        Moments,
        MultiDiscrete,
        Network,
        NetworkState,
        SharedNetwork,
        Spec,
    )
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


def write(path: FilePath, tree: PyTree) -> None:
    """Write a tree of storable dataclasses, dicts, sequences, plain values and arrays."""
    arrays: dict[str, np.ndarray] = {}
    encoded = _encode(tree, "", arrays)
    header = {"format": FORMAT, "checksum": _checksum(encoded, arrays), "tree": encoded}
    write_atomically(path, safetensors.numpy.save(arrays, {"jaxrl": json.dumps(header)}))


def to_bytes(tree: PyTree) -> bytes:
    """Return what `write` takes as bytes, to be sent elsewhere or kept inside another file."""
    arrays: dict[str, np.ndarray] = {}
    header = np.frombuffer(json.dumps(_encode(tree, "", arrays)).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"tree": header, "format": np.array(FORMAT)})


def from_bytes(data: bytes, network: object = None) -> PyTree:
    arrays = safetensors.numpy.load(data)
    reader = _Reader(arrays, network, int(arrays.get("format", 1)))
    return reader.decode(json.loads(arrays["tree"].tobytes()))


def check_storable(shapes: PyTree) -> None:
    """Raise now if a tree of this structure could not be written later."""
    _encode(jax.tree.map(lambda _: 0, shapes), "", {})


def read(path: FilePath, network: object = None) -> PyTree:
    """Return the tree that `write` stored, with NumPy arrays, and `network` where a user's was."""
    if not (path := local_path(path)).is_file():
        raise Damaged(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["jaxrl"])
            check_format(path, header["format"], FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["format"] > 1 and header["checksum"] != _checksum(header["tree"], arrays):
            raise Damaged(f"{path} is damaged: its checksum is wrong.")
        return _Reader(arrays, network, header["format"]).decode(header["tree"])
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged, or is not a jaxrl file ({error}).") from error
    except OSError as error:
        raise JaxrlError(f"Cannot read {path}: {error}") from error


def _checksum(tree: PyTree, arrays: dict[str, np.ndarray]) -> int:
    layout = [tree, [(name, str(x.dtype), x.shape) for name, x in sorted(arrays.items())]]
    checksum = zlib.crc32(json.dumps(layout).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().view(np.uint8).data, checksum)
    return checksum


def _encode(node: PyTree, path: str, arrays: dict[str, np.ndarray]) -> PyTree:
    def children(items: PyTree) -> dict[str, Any]:
        return {name: _encode(child, f"{path}/{name}", arrays) for name, child in items}

    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        if path in arrays:  # A dict's key may itself hold a slash.
            path += f"#{len(arrays)}"
        if isinstance(node, jax.Array) and trees.is_key(node):
            data = _encode(jax.random.key_data(node), path, arrays)
            return {"key": data, "impl": str(jax.random.key_impl(node))}
        arrays[path] = np.asarray(node, order="C")
        if (dtype := arrays[path].dtype).type.__module__ == "numpy" and dtype.kind in "biuf":
            return {"array": path}
        # safetensors reads no other into NumPy, such as bfloat16, so it is kept as its bytes.
        arrays[path] = arrays[path][..., None].view(np.uint8)
        return {"array": path, "dtype": dtype.name}
    if type(node) in (tuple, list):
        return {type(node).__name__: list(children(enumerate(node)).values())}
    if isinstance(node, dict) and all(isinstance(name, str) for name in node):
        return {"dict": children(node.items())}
    if isinstance(node, dict):  # JSON would turn its keys into text.
        return {"pairs": _encode(list(node.items()), path, arrays)}
    if isinstance(node, FrozenDict):
        return {"frozen": _encode(node.unfreeze(), path, arrays)}
    if isinstance(node, Network):
        node = without_torso(node)
    name = type(node).__name__
    if _CLASSES.get(name) is not type(node):
        raise JaxrlError(
            f"A {name} cannot be saved. It must be a dataclass, marked @jaxrl.storable."
        )
    return {"class": name, "fields": children(own_fields(node).items())}


class _Reader(NamedTuple):
    arrays: dict[str, np.ndarray]
    network: object
    format: int

    def decode(self, node: PyTree) -> PyTree:
        match node:
            case {"array": path, "dtype": dtype}:
                return self.arrays[path].view(jnp.dtype(dtype))[..., 0]
            case {"array": path}:
                return self.arrays[path]
            case {"key": data, "impl": impl}:
                return jax.random.wrap_key_data(self.decode(data), impl=impl)
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"list": items}:
                return list(map(self.decode, items))
            case {"dict": items}:
                return {name: self.decode(item) for name, item in items.items()}
            case {"pairs": items}:
                return dict(self.decode(items))
            case {"frozen": items}:
                return FrozenDict(self.decode(items))
            case {"class": name, "fields": fields}:
                if name not in _CLASSES:
                    raise UnknownClass(
                        f"The file holds a {name}. In Python, import its module first."
                    )
                built = _CLASSES[name](**self.decode({"dict": fields}))
                built = _from_format_1(built) if self.format == 1 else built
                return with_torso(built, self.network) if isinstance(built, Network) else built
        return node


def _from_format_1(part: Any) -> PyTree:
    """Return a part of a policy that gives today the outputs that it gave then."""
    if isinstance(part, Network):
        return part.clone(image_layout=images.plainest(part.observation_space, "cropped"))
    if isinstance(part, Moments):
        # Format 1 added 1e-8 to each variance. Today a variance below that is doubled instead.
        tiny = np.float32(1e-8)
        return part.replace(
            variance=np.where(part.variance < tiny, (part.variance + tiny) / 2, part.variance)
        )
    return part
