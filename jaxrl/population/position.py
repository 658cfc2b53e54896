"""How far a population has come, and that as the named arrays of a checkpoint."""

import dataclasses
import re
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core import trees
from jaxrl.population.checkpoints import Arrays
from jaxrl.population.programs import Programs, Scored
from jaxrl.training.loop import Progress

_SECONDS = ("compile_seconds", "train_seconds", "eval_seconds")


@dataclasses.dataclass
class Position:
    """Agents finish in order. The tiles after the finished ones are the wave under way."""

    width: int
    finished: list[Scored] = dataclasses.field(default_factory=list)  # On the host, wave by wave.
    states: list[Progress] = dataclasses.field(default_factory=list)  # For each tile of the wave.
    blocks_done: list[int] = dataclasses.field(default_factory=list)  # Likewise.
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    eval_seconds: float = 0.0

    @property
    def count_finished(self) -> int:
        return sum(len(wave.mean_return) for wave in self.finished)

    def pack(self) -> Arrays:
        arrays = {
            "width": np.asarray(self.width),
            "seconds": np.array([getattr(self, name) for name in _SECONDS]),
        }
        if self.finished:
            arrays |= _named("finished", join(self.finished))
        if self.states:
            tiles = map(trees.to_host, self.states)
            arrays |= _named("states", jax.tree.map(lambda *parts: np.stack(parts), *tiles))
            arrays["blocks_done"] = np.array(self.blocks_done)
        return arrays

    @classmethod
    def unpack(cls, arrays: Arrays, programs: Programs, width: int, tiles: int) -> Self:
        """Return the position in a checkpoint, for waves of at most `tiles` tiles of `width`.

        Agents under way that do not fit such a wave start again, so nothing of them is changed.
        """
        position = cls(width, **dict(zip(_SECONDS, arrays["seconds"].tolist(), strict=True)))
        if "finished.mean_return" in arrays:
            count = len(arrays["finished.mean_return"])
            position.finished = [_filled("finished", programs.score.out_info, arrays, (count,))]
        if "blocks_done" in arrays and arrays["width"] == width:
            done, like = arrays["blocks_done"].tolist(), programs.start.out_info
            stacked = _filled("states", like, arrays, (len(done), width))
            position.blocks_done = done[:tiles]
            for tile in range(len(position.blocks_done)):
                copy = jax.tree.map(jax.numpy.array, trees.take(stacked, tile))
                position.states.append(trees.with_keys(copy, like))
        return position


def join(waves: list[Scored]) -> Scored:
    return waves[0] if len(waves) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *waves)


def _name(prefix: str, path: Any) -> str:
    return ".".join([prefix, *re.findall(r"\w+", jax.tree_util.keystr(path))])


def _named(prefix: str, tree: Any) -> Arrays:
    """Orbax cannot store an empty array, so those are left out."""
    return {
        _name(prefix, path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size
    }


def _filled(prefix: str, like: Any, arrays: Arrays, leading: tuple[int, ...]) -> Any:
    def fill(path: Any, leaf: Any) -> np.ndarray:
        shape = (*leading, *leaf.shape[1:])
        if 0 in shape:
            return np.zeros(shape, leaf.dtype)
        stored = arrays[_name(prefix, path)]
        return stored if trees.is_key(leaf) else stored.reshape(shape)

    return jax.tree.map_with_path(fill, like)
