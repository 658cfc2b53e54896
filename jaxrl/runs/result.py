"""What a run returns."""

import copy
import dataclasses
import functools
import operator
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import local_path
from jaxrl.core.types import FilePath, Keywords
from jaxrl.policies import Policy
from jaxrl.policies.policy import present, usable
from jaxrl.policies.stack import Stack, reshaped
from jaxrl.report import stats, tidy
from jaxrl.report.series import Series, reached
from jaxrl.runs.identity import differences
from jaxrl.runs.storage import files
from jaxrl.runs.storage.folder import Folder
from jaxrl.runs.sweep import Sweep
from jaxrl.training.points import Point, label


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A trained population. Its arrays have the sweep's axes, then one for seeds."""

    config: Keywords  # Everything that was asked for.
    returns: np.ndarray  # Each final policy's mean evaluation return. NaN if it diverged.
    diverged_at: np.ndarray  # The step by which a NaN or an infinity appeared, or -1.
    metrics: dict[str, np.ndarray]  # With a last axis of points.
    steps: np.ndarray  # [points], after the sweep's axes if it differs along them.
    stacks: list[Stack]
    solved_return: float | None
    device: str
    compile_seconds: float
    train_seconds: float
    eval_seconds: float
    provenance: Keywords  # The versions that trained it, and hashes of its code.
    finished: str  # When, in ISO 8601.
    out: Path | None = None
    loaded: bool = False  # Whether it was read from `out`, and not trained just now.
    save_error: str = ""  # Why it is not in `out`, if writing failed.

    @property
    def steps_per_agent(self) -> Any:
        """A number, or an array with the sweep's axes if `steps` has them."""
        return int(self.steps[-1]) if self.steps.ndim == 1 else self.steps[..., -1]

    @property
    def steps_in_all(self) -> int:
        return int(np.broadcast_to(self.steps[..., -1:], self.returns.shape).sum())

    @property
    def diverged(self) -> np.ndarray:
        return self.diverged_at >= 0

    @property
    def solved(self) -> np.ndarray | None:
        """Whether each agent reached the task's threshold. None if the task has none."""
        return reached(self.returns, self.solved_return)

    @functools.cached_property
    def settings(self) -> list[Point]:
        """The swept values of each row of `returns.reshape(-1, num_seeds)`."""
        return Sweep(self.config["sweep"]).points

    @functools.cached_property
    def ranking(self) -> stats.Ranking:
        """The settings by their interquartile mean return, with intervals."""
        return stats.rank(self.returns.reshape(len(self.settings), -1))

    @property
    def policies(self) -> Policy:
        """Every final policy, stacked like `returns`."""
        parts = [present(stack.policies) for stack in self.stacks]
        kinds = {(jax.tree.structure(p), *(x.shape[1:] for x in jax.tree.leaves(p))) for p in parts}
        if len(kinds) > 1:
            raise JaxrlError("This sweep's policies differ in shape. Take each with policy(index).")
        whole = trees.concatenate(parts)
        if len(parts) > 1:
            whole = trees.take(whole, np.concatenate([s.settings for s in self.stacks]).argsort())
        return reshaped(whole, 2, self.returns.shape)

    def policy(self, index: int | tuple[int, ...] = 0) -> Policy:
        """Return one agent's final policy. `index` is as for `returns`."""
        place, shape = index if isinstance(index, tuple) else (index,), self.returns.shape
        try:
            place = tuple(range(n)[operator.index(i)] for i, n in zip(place, shape, strict=True))
        except (IndexError, TypeError, ValueError):
            raise JaxrlError(f"There is no agent {index!r} in a result of shape {shape}.") from None
        setting, seed = divmod(np.ravel_multi_index(place, shape), shape[-1])
        stack = next(stack for stack in self.stacks if setting in stack.settings)
        return usable(trees.take(stack.policies, (stack.settings.searchsorted(setting), seed)))

    def series(self) -> list[Series]:
        """Return each setting's agents apart, as pictures and tables take them."""
        shape, config = self.returns.shape[:-1], self.config
        steps = np.broadcast_to(self.steps, (*shape, self.steps.shape[-1]))

        def at(place: tuple[int, ...], point: Point) -> Series:
            points = slice(steps[place].argmax() + 1)  # Without any padding.
            return Series(
                label(point) or config["algorithm"],
                config["algorithm"],
                config["env"],
                point,
                config["seed"],
                self.returns[place],
                self.diverged_at[place],
                self.solved_return,
                steps[place][points],
                self._curves(place, points),
            )

        return list(map(at, np.ndindex(shape), self.settings))

    def _curves(self, place: tuple[int, ...], points: slice) -> dict[str, np.ndarray]:
        curves = copy.copy(self.metrics)  # Those of a damaged file raise when one is asked for.
        curves.update({name: each[place][:, points] for name, each in curves.items()})
        return curves

    def save(self, path: FilePath) -> None:
        """Write a run folder, as `run(out=path)` would have. It must hold no other run."""
        with Folder(local_path(path), overwrite=False) as folder:
            if (stored := folder.record()) and differences(stored, self.provenance | self.config):
                raise JaxrlError(f"{path} holds another run. Choose another folder.")
            folder.begin(self.provenance | self.config)
            folder.save(self.to_files())

    def to_files(self) -> Keywords:
        """Return what a run folder's files hold, by name."""
        policies = self.stacks if self.stacks[1:] else self.policies
        return vars(self) | {"policies": policies, "steps_per_agent": self.steps_per_agent}

    def plot(self, metric: str = "episode_return", ax: Any = None) -> Any:
        """Return a Matplotlib figure of a metric's IQM and its band, for the best settings."""
        from jaxrl.report import charts

        series = self.series()
        return charts.curves([series[i] for i in self.ranking.order], metric, ax)

    def to_csv(self, path: FilePath) -> None:
        """Write a table with a row for each agent."""
        tidy.write(path, {str(self.out or ""): self.series()})

    @property
    def date(self) -> str:
        return self.finished[:16].replace("T", " ")

    def __repr__(self) -> str:
        notes = [
            f"{self.config.get('algorithm')} on {self.config.get('env')}",
            f"shape {self.returns.shape}",
            f"{span(self.steps_per_agent)} steps each",
            *self.config.get("images", []),
            *([f"loaded from {self.out}, trained {self.date}"] if self.loaded else []),
        ]
        return f"Result({', '.join(notes)})"


def span(counts: ArrayLike) -> str:
    low, high = np.min(counts), np.max(counts)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def load(path: FilePath, network: object = None) -> Result:
    """Return the result that `run` stored in a folder. Loading runs no code from it.

    Policies that were trained with your own `network` need it again. The rest of a result does not.
    A damaged file gets a warning, and what it held raises when it is asked for.
    """
    return Result(**files.read(local_path(path), network), loaded=True)


def load_all(*folders: FilePath) -> list[Result]:
    """Return each run once. A folder that is not a run stands for those up to two levels inside."""
    found: dict[Path, Path] = {}
    for folder in map(local_path, folders):
        configs = [*folder.glob(f"*/{files.CONFIG}"), *folder.glob(f"*/*/{files.CONFIG}")]
        runs = [] if (folder / files.CONFIG).exists() else sorted(file.parent for file in configs)
        if finished := [path for path in runs if (path / files.SUMMARY).exists()]:
            for path in sorted({*runs} - {*finished}):
                warnings.warn(f"Leaving out {path}, which is not a finished run.", stacklevel=2)
        for path in finished or runs or [folder]:
            found.setdefault(path.resolve(), path)
    return [load(path) for path in found.values()]
