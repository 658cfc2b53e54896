"""How far a run has come, and that as the named arrays of a checkpoint."""

import dataclasses
from typing import Self

import flax.linen
import numpy as np

from jaxrl.core import trees
from jaxrl.execution import large_arrays
from jaxrl.execution.waves import Arrays
from jaxrl.policies import storage
from jaxrl.runs.merging import GroupResult

SECONDS = ("compile_seconds", "train_seconds", "eval_seconds")


@dataclasses.dataclass
class RunState:
    """Groups finish in order, and so do the waves of a group."""

    groups: list[GroupResult] = dataclasses.field(default_factory=list)  # The finished ones.
    # The rest is of the group under way.
    width: int = 0  # Of its tiles, once it has begun.
    finished: list[Arrays] = dataclasses.field(default_factory=list)  # Wave by wave.
    tiles: Arrays = dataclasses.field(default_factory=dict)  # Restored, and not yet in a wave.

    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    eval_seconds: float = 0.0
    points_reported: np.ndarray | None = None  # To the callback, for each agent of the run.

    @property
    def count_finished(self) -> int:
        return sum(len(wave["finished.mean_return"]) for wave in self.finished)

    def retile(self, width: int, agents: int) -> None:
        """Split the restored tiles of a group of `agents` into narrower ones, with nothing lost."""
        if self.tiles and width != self.width:
            count, done = -(-(agents - self.count_finished) // width), self.tiles.pop("blocks_done")
            split = {n: x.reshape(-1, width, *x.shape[2:]) for n, x in self.tiles.items()}
            split["blocks_done"] = done.repeat(self.width // width)
            self.tiles = trees.take(split, slice(count))
        self.width = width

    def take_tiles(self, most: int) -> Arrays:
        """Remove and return the first restored tiles. The others wait for a later wave."""
        taken, rest = (trees.take(self.tiles, part) for part in (slice(most), slice(most, None)))
        self.tiles = rest if len(rest.get("blocks_done", ())) else {}
        return taken

    def pack(self, wave: Arrays) -> Arrays:
        """Return a checkpoint, given the tiles of the wave under way."""
        arrays = {
            "width": np.asarray(self.width),
            "seconds": np.array([getattr(self, name) for name in SECONDS]),
        }
        if self.points_reported is not None:
            arrays["points_reported"] = self.points_reported
        if self.groups:
            arrays["groups"] = np.frombuffer(storage.to_bytes(self.groups), np.uint8)
        if wave and self.tiles:  # The waiting tiles may lack arrays that a later version added.
            wave = {name: large_arrays.joined(wave[name], x) for name, x in self.tiles.items()}
        finished = trees.concatenate(self.finished) if self.finished else {}
        return arrays | (wave or self.tiles) | finished

    @classmethod
    def unpack(cls, arrays: Arrays, networks: list[flax.linen.Module]) -> Self:
        def part(*prefixes: str) -> Arrays:
            return {name: array for name, array in arrays.items() if name.startswith(prefixes)}

        return cls(
            storage.from_bytes(arrays["groups"].tobytes(), networks) if "groups" in arrays else [],
            int(arrays["width"]),
            [part("finished.")] if part("finished.") else [],
            part("states.", "blocks_done"),
            **dict(zip(SECONDS, arrays["seconds"].tolist(), strict=True)),
            points_reported=np.array(arrays["points_reported"])
            if "points_reported" in arrays
            else None,
        )
