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
from jaxrl.core.errors import JaxrlError, missing_extra
from jaxrl.core.files import local_path
from jaxrl.core.types import FilePath, Keywords
from jaxrl.policies import Policy
from jaxrl.policies.policy import present, usable
from jaxrl.policies.stack import Stack, reshaped
from jaxrl.report import plot, stats, tidy
from jaxrl.report.series import Evaluations, Series, check_rank_by, reached, scores_by
from jaxrl.runs.identity import differences
from jaxrl.runs.storage import files
from jaxrl.runs.storage.folder import Folder
from jaxrl.runs.sweep import Sweep
from jaxrl.training.points import Point, label


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A trained population. Its arrays have the sweep's axes, then one for seeds.

    Attributes:
        config: Everything that was asked for.
        returns: Each final policy's mean evaluation return. NaN if it diverged.
        diverged_at: The step by which a NaN or an infinity appeared, or -1.
        metrics: Curves by name, with a last axis of points.
        steps: The steps at each point. It has the sweep's axes too if it differs along them.
        eval_info: The final evaluation's mean of each number in `info`, named as in `metrics`.
        eval_steps: With `eval_every`, the steps at each evaluation during training.
        eval_returns: Their mean returns, on a last axis. NaN after an agent has stopped.
        best_returns: With `eval_every`, each best policy's mean return on fresh episodes.
        stopped_at: The step at which each agent reached `stop_at`, or -1.
        solved_return: The task's threshold, if it has one.
        rank_by: What `scores` and `ranking` go by.
        provenance: The versions that trained it, hashes of its code, and what it was extended from.
        finished: When, in ISO 8601.
        out: Its folder, if it has one.
        loaded: Whether it was read from `out`, and not trained just now.
        save_error: Why it is not in `out`, if writing failed.
    """

    config: Keywords
    returns: np.ndarray
    diverged_at: np.ndarray
    metrics: dict[str, np.ndarray]
    steps: np.ndarray
    eval_info: dict[str, np.ndarray]
    eval_steps: np.ndarray
    eval_returns: np.ndarray
    best_returns: np.ndarray | None
    stopped_at: np.ndarray
    stacks: list[Stack]
    best_stacks: list[Stack]
    solved_return: float | None
    device: str
    compile_seconds: float
    train_seconds: float
    eval_seconds: float
    provenance: Keywords
    finished: str
    rank_by: str = "return"
    out: Path | None = None
    loaded: bool = False
    save_error: str = ""

    @property
    def steps_per_agent(self) -> Any:
        """A number, or an array with the sweep's axes if `steps` has them."""
        return int(self.steps[-1]) if self.steps.ndim == 1 else self.steps[..., -1]

    @property
    def steps_in_all(self) -> int:
        """The steps of all agents together, each up to where it stopped."""
        return int(np.where(self.stopped_at < 0, self.steps[..., -1:], self.stopped_at).sum())

    @property
    def diverged(self) -> np.ndarray:
        """Whether each agent met a NaN or an infinity."""
        return self.diverged_at >= 0

    @property
    def solved(self) -> np.ndarray | None:
        """Whether each agent reached the task's threshold. None if the task has none."""
        return reached(self.returns, self.solved_return)

    @functools.cached_property
    def settings(self) -> list[Point]:
        """The swept values of each row of `returns.reshape(-1, num_seeds)`."""
        return Sweep(self.config["sweep"]).points

    @property
    def scores(self) -> np.ndarray:
        """What agents are ranked by: `returns`, unless `rank_by` names a number in `info`."""
        return scores_by(self.rank_by, self.returns, self.eval_info)

    @functools.cached_property
    def ranking(self) -> stats.Ranking:
        """The settings by the interquartile mean of their `scores`, with intervals."""
        return stats.rank(self.scores.reshape(len(self.settings), -1))

    def ranked_by(self, name: str) -> "Result":
        """Return this result with another `rank_by`, such as `final_info/success`."""
        check_rank_by(name, self.eval_info)
        return dataclasses.replace(self, rank_by=name)

    @property
    def policies(self) -> Policy:
        """Every final policy, stacked like `returns`."""
        return self._stacked(self.stacks)

    @property
    def best_policies(self) -> Policy:
        """Every agent's best policy, stacked like `returns`. It needs `eval_every`."""
        return self._stacked(self._best_stacks())

    def policy(self, index: int | tuple[int, ...] = 0) -> Policy:
        """Return one agent's final policy. `index` is as for `returns`."""
        return self._pick(self.stacks, index)

    def best_policy(self, index: int | tuple[int, ...] | None = None) -> Policy:
        """Return an agent's policy from its best evaluation: the latest, if several tie.

        By default the agent is the one with the highest of `best_returns`.
        """
        stacks = self._best_stacks()
        if index is None:
            top = np.nan_to_num(np.asarray(self.best_returns), nan=-np.inf).argmax()
            index = tuple(map(int, np.unravel_index(top, self.returns.shape)))
        return self._pick(stacks, index)

    def _best_stacks(self) -> list[Stack]:
        if not self.best_stacks:
            raise JaxrlError("Best policies are kept only by a run that has eval_every.")
        return self.best_stacks

    def _stacked(self, stacks: list[Stack]) -> Policy:
        parts = [present(stack.policies) for stack in stacks]
        kinds = {(jax.tree.structure(p), *(x.shape[1:] for x in jax.tree.leaves(p))) for p in parts}
        if len(kinds) > 1:
            raise JaxrlError("This sweep's policies differ in shape. Take each with policy(index).")
        whole = trees.concatenate(parts)
        if len(parts) > 1:
            whole = trees.take(whole, np.concatenate([s.settings for s in stacks]).argsort())
        return reshaped(whole, 2, self.returns.shape)

    def _pick(self, stacks: list[Stack], index: int | tuple[int, ...]) -> Policy:
        place, shape = index if isinstance(index, tuple) else (index,), self.returns.shape
        try:
            place = tuple(range(n)[operator.index(i)] for i, n in zip(place, shape, strict=True))
        except (IndexError, TypeError, ValueError):
            raise JaxrlError(f"There is no agent {index!r} in a result of shape {shape}.") from None
        setting, seed = divmod(np.ravel_multi_index(place, shape), shape[-1])
        stack = next(stack for stack in stacks if setting in stack.settings)
        return usable(trees.take(stack.policies, (stack.settings.searchsorted(setting), seed)))

    def series(self) -> list[Series]:
        """Return each setting's agents apart, as pictures and tables take them."""
        shape, config = self.returns.shape[:-1], self.config

        def unpadded(steps: np.ndarray, place: tuple[int, ...]) -> np.ndarray:
            return np.unique(np.broadcast_to(steps, (*shape, steps.shape[-1]))[place])

        def at(place: tuple[int, ...], point: Point) -> Series:
            steps, eval_steps = unpadded(self.steps, place), unpadded(self.eval_steps, place)
            return Series(
                label(point) or config["algorithm"],
                config["algorithm"],
                config["env"],
                point,
                config["seed"],
                self.returns[place],
                self.diverged_at[place],
                self.solved_return,
                steps,
                self._curves(place, slice(len(steps))),
                info={name: scores[place] for name, scores in self.eval_info.items()},
                rank_by=self.rank_by,
                shares_task=config["eval_env"] is not None,
                evaluations=Evaluations(
                    eval_steps,
                    self.eval_returns[place][:, : len(eval_steps)],
                    self.best_returns[place],
                    self.stopped_at[place],
                )
                if self.best_returns is not None
                else None,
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

    def plot(self, metric: str = "episode_return", ax: Any = None, **options: Any) -> Any:
        """Return a Matplotlib figure of a metric for the best settings, as `jaxrl.plot` does."""
        return plot(self, metric, ax, **options)

    def to_csv(self, path: FilePath) -> None:
        """Write a table with a row for each agent."""
        tidy.write(path, {str(self.out or ""): self.series()})

    def to_dataframe(self, curves: bool = False) -> Any:
        """Return a pandas table with a row for each agent. It needs the extra `pandas`.

        With `curves`, it has a row for each agent at each step that has a metric or an evaluation.
        """
        try:
            import pandas
        except ImportError:
            raise missing_extra("to_dataframe", "pandas") from None
        columns = tidy.curve_columns if curves else tidy.agent_columns
        return pandas.concat(map(pandas.DataFrame, columns(self.series())), ignore_index=True)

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


def check_result(result: object) -> None:
    if not isinstance(result, Result):
        hint = (
            f" Read it with jaxrl.load({str(result)!r})." if isinstance(result, str | Path) else ""
        )
        raise JaxrlError(f"Expected a Result, not a {type(result).__name__}.{hint}")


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
