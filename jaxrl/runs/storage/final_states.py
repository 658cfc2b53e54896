"""Each agent's whole state at the end of a run, which is what more steps would start from."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.execution.waves import Arrays
from jaxrl.policies import storage

PREFIX = "state-"


class FinalStates:
    """A file for each wave, in a folder that is named after the budget.

    An agent is known by its group, and by its entry in that group's `agent_ids`.
    """

    def __init__(self, run_folder: Path, total_steps: int) -> None:
        self.path = run_folder / f"{PREFIX}{total_steps}"

    def write(self, group: int, agents: np.ndarray, states: Arrays) -> None:
        """Store some agents, in place of any copies from before the run was last resumed."""
        for file, held in list(self._files(group)):
            if np.isin(held, agents).any():
                _remove(file)
        file = self.path / f"{group}-{agents[0]}.safetensors"
        storage.write(file, states)
        storage.write(_index_of(file), agents)

    def read(self, group: int, agents: np.ndarray) -> Arrays:
        """Return the states of some agents, in their order. Raise if any is missing or damaged."""
        parts, found = [], []
        for file, held in self._files(group):
            if (wanted := np.isin(held, agents)).any():
                parts.append(trees.take(storage.read(file), wanted))
                found += held[wanted].tolist()
        if sorted(found) != sorted(agents.tolist()):
            raise self._missing()
        places = dict(zip(found, range(len(found)), strict=True))
        return trees.take(trees.concatenate(parts), np.array([places[a] for a in agents.tolist()]))

    def check(self, group: int, agents: np.ndarray) -> None:
        """Raise unless every agent is stored and whole. Only one file is in memory at a time."""
        files = dict(self._files(group))
        if not files or not np.isin(agents, np.concatenate(list(files.values()))).all():
            raise self._missing()
        for file in files:
            storage.read(file)

    def clear(self) -> None:
        clear(self.path)

    def _files(self, group: int) -> Iterator[tuple[Path, np.ndarray]]:
        for index in sorted(self.path.glob(f"{group}-*.agents")):
            yield index.with_suffix(".safetensors"), storage.read(index)

    def _missing(self) -> JaxrlError:
        return JaxrlError(
            f"{self.path} lacks the run's optimisers and replay (see keep_state), "
            "so it can gain seeds but not steps. To train on from its weights, start a new run "
            "with initial_policy=result.policies."
        )


def clear(folder: Path) -> None:
    """Delete the states in a folder, and the folder too unless it holds something of the user's."""
    for file in folder.glob("[0-9]*-[0-9]*.safetensors"):
        _remove(file)
    for file in folder.glob(".*.partial"):
        file.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()


def _index_of(file: Path) -> Path:
    return file.with_suffix(".agents")


def _remove(file: Path) -> None:
    _index_of(file).unlink(missing_ok=True)
    file.unlink(missing_ok=True)
