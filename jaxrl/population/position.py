"""How far a run has come, and that as the named arrays of a checkpoint."""

import dataclasses
import re
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core import trees
from jaxrl.policies import storage
from jaxrl.population.checkpoints import Arrays

_SECONDS = ("compile_seconds", "train_seconds", "eval_seconds")


@dataclasses.dataclass
class Position:
    """Groups finish in order, and so do the waves of a group. Every host knows all of this."""

    groups: list[Any] = dataclasses.field(default_factory=list)  # The outcomes of finished ones.
    width: int = 0  # Of the tiles of the group under way, once it has begun.
    finished: list[Arrays] = dataclasses.field(default_factory=list)  # That group's, wave by wave.
    wave: Arrays = dataclasses.field(default_factory=dict)  # Restored tiles, until they go on.
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    eval_seconds: float = 0.0

    @property
    def count_finished(self) -> int:
        return sum(len(wave["finished.mean_return"]) for wave in self.finished)

    def retile(self, width: int, agents: int) -> None:
        """Split the restored tiles of a group of `agents` into narrower ones, with nothing lost."""
        if self.wave and width != self.width:
            tiles, done = -(-(agents - self.count_finished) // width), self.wave.pop("blocks_done")
            split = {n: x.reshape(-1, width, *x.shape[2:]) for n, x in self.wave.items()}
            split["blocks_done"] = done.repeat(self.width // width)
            self.wave = trees.take(split, slice(tiles))
        self.width = width

    def pack(self, wave: Arrays) -> Arrays:
        """Return a checkpoint, given the tiles under way."""
        arrays = {
            "width": np.asarray(self.width),
            "seconds": np.array([getattr(self, name) for name in _SECONDS]),
        }
        if self.groups:
            arrays["groups"] = np.frombuffer(storage.to_bytes(self.groups), np.uint8)
        if wave and self.wave:  # Only the first have any arrays that are newer than the checkpoint.
            wave = trees.concatenate([{name: wave[name] for name in self.wave}, self.wave])
        return (
            arrays
            | (wave or self.wave)
            | (trees.concatenate(self.finished) if self.finished else {})
        )

    @classmethod
    def unpack(cls, arrays: Arrays, networks: list[Any]) -> Self:
        def part(*prefixes: str) -> Arrays:
            return {name: array for name, array in arrays.items() if name.startswith(prefixes)}

        return cls(
            storage.from_bytes(arrays["groups"].tobytes(), networks) if "groups" in arrays else [],
            int(arrays["width"]),
            [part("finished.")] if part("finished.") else [],
            part("states.", "blocks_done"),
            *arrays["seconds"].tolist(),
        )


def named(prefix: str, tree: Any) -> Arrays:
    """Return a tree's arrays by name. Orbax cannot store an empty one, so those are left out."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(prefix, path): leaf for path, leaf in leaves if leaf.size}


def filled(prefix: str, like: Any, arrays: Arrays) -> Any:
    """Undo `named`, for a tree like `like` with any number of agents."""
    agents = len(next(iter(arrays.values())))

    def fill(path: Any, leaf: Any) -> np.ndarray:
        if 0 in leaf.shape:
            return np.zeros((agents, *leaf.shape[1:]), leaf.dtype)
        return arrays[_name(prefix, path)]

    return jax.tree.map_with_path(fill, like)


def _name(prefix: str, path: Any) -> str:
    return ".".join([prefix, *re.findall(r"\w+", jax.tree_util.keystr(path))])
