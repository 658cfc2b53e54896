"""Successive halving: every setting gets a short trial, and only the best go on to longer ones."""

import dataclasses
import math
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tomli_w

from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import check_replaceable, local_path, read_text, write_atomically
from jaxrl.core.protocols import Algorithm
from jaxrl.core.settings import Default
from jaxrl.core.types import FilePath, Keywords, PyTree
from jaxrl.policies import TablePolicy
from jaxrl.report import stats
from jaxrl.runs.analysis.reproduce import settings_of
from jaxrl.runs.job import Job
from jaxrl.runs.observers.tensorboard import TensorBoardLogger
from jaxrl.runs.options import RunOptions, hosts_of
from jaxrl.runs.result import Result
from jaxrl.runs.runner import run
from jaxrl.runs.storage.files import CONFIG
from jaxrl.runs.storage.folder import Folder, set_aside
from jaxrl.runs.sweep import SweepLike, distinct
from jaxrl.training.points import Point, at_point

BEST_CONFIG = "best.toml"  # The command line writes the winner here.
SEARCH_DEFAULTS: Keywords = {"num_seeds": Default(16)}  # Enough for an interval.
_KEPT_SHARE = 3  # One setting in this many goes on.
_LEAST_ITERATIONS = 10  # A trial shorter than this says little.


class Rung(NamedTuple):
    settings: int
    num_seeds: int
    share_of_steps: float


@dataclasses.dataclass(frozen=True)
class Tuned:
    """What `tune` returns: the `best` swept values, their `algo` and `env`, and their `result`."""

    best: Point  # The swept values that won.
    algo: Algorithm
    env: Environment
    result: Result  # The winner alone, on seeds that had no part in choosing it.
    rungs: list[Result]
    grid_steps: int  # What a full sweep would have taken.

    @property
    def steps(self) -> int:
        """The environment steps that tuning took, the winner's fresh run included."""
        return sum(result.steps_in_all for result in (*self.rungs, self.result))

    def save_config(self, path: FilePath, *, overwrite: bool = False, **names: str) -> None:
        """Write the winner as a config file, without its seed.

        `names` says how to find what a file cannot hold, as in `env="MODULE:NAME"`.
        """
        settings = settings_of(self.result.config) | names
        del settings["seed"]
        text, file = tomli_w.dumps(settings).encode(), local_path(path)
        if not (self.result.loaded and _is_older_config(file, settings)):
            check_replaceable(file, text, overwrite, whole=True)
            write_atomically(file, text)


def plan_rungs(settings: int, num_seeds: int) -> list[Rung]:
    """Return the trials, which share a budget equally, as in Karnin et al. (2013).

    With the winner's fresh run, they cost at most a third of the full sweep, given 9 settings and
    8 seeds. A trial is cheapened by fewer steps and fewer seeds alike; the last has every step.

    >>> [(rung.settings, rung.num_seeds) for rung in plan_rungs(25, 32)]
    [(25, 10), (9, 17), (3, 26)]
    """
    counts = [settings]
    while counts[-1] > _KEPT_SHARE:
        counts.append(-(-counts[-1] // _KEPT_SHARE))
    budget = max(settings / 3 - 1, 2) / len(counts)  # In full runs of one setting.
    rungs = []
    for count in counts:
        share = min(budget / count, 1)
        if count == counts[-1]:
            rungs.append(Rung(count, max(int(num_seeds * share), 1), 1))
        else:
            seeds = math.ceil(num_seeds * math.sqrt(share) - 0.5) or 1
            rungs.append(Rung(count, seeds, min(share * num_seeds / seeds, 1)))
    return rungs


def tune(
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    sweep: SweepLike,
    **options: PyTree,
) -> Tuned:
    """Return the setting of `sweep` with the best final score, and its score on fresh seeds.

    Each trial is a `run`, which takes `options`, with new seeds and a folder of its own in `out`.
    A short trial fits its schedules to its own budget, so it shows what a setting anneals to.
    """
    hosts, options = hosts_of(options), SEARCH_DEFAULTS | options
    whole = hosts.on_each(lambda: _checked(algo, env, total_steps, options | {"sweep": sweep}))
    folder, start = whole.options.folder, whole.config["digests"].get("initial_policy")
    hosts.lead(lambda: _prepare(folder, whole.options.overwrite, start) if folder else None)
    options["overwrite"] = False  # Old trials are gone already.

    # What follows from a default counts as one, so that old trials survive a change to it.
    counts = total_steps, options["num_seeds"]
    as_steps, as_seeds = (Default if isinstance(count, Default) else int for count in counts)
    total_steps, num_seeds, seed = (whole.config[n] for n in ("total_steps", "num_seeds", "seed"))
    points = distinct(whole.sweep.points)
    grid_steps = whole.steps * len(points) // len(whole.sweep.points)
    iteration = max(group.loop.schedule.steps_per_iteration for group in whole.groups)
    warm_up = max(getattr(group.loop.algo, "learning_starts", 0) for group in whole.groups)
    shortest, results = min(_LEAST_ITERATIONS * iteration, total_steps), list[Result]()

    def trial(
        name: str, algo: Algorithm, env: Environment, steps: int, seeds: int, **more: PyTree
    ) -> Result:
        own_seed, own_out = (seed + len(results)) % 2**32, folder and folder / name
        more |= dict(num_seeds=as_seeds(seeds), seed=own_seed, out=own_out)
        return run(algo, env, as_steps(steps), **options | more)

    for number, rung in enumerate(plan_rungs(len(points), num_seeds), 1):
        steps = max(int(total_steps * rung.share_of_steps), shortest)
        if warm_up and steps < warm_up + iteration:  # It would end before it had learned anything.
            steps = min(2 * (warm_up + iteration), total_steps)
        more: Keywords = {"sweep": points[: rung.settings], "keep_state": False}
        if whole.options.eval_every:
            more["eval_every"] = min(whole.options.eval_every, steps)
        results.append(trial(f"rung-{number}", algo, env, steps, rung.num_seeds, **more))
        points = [points[place] for place in best_first(results[-1])]
    algo, env = at_point(algo, env, points[0])
    fresh = trial("best", algo, env, total_steps, num_seeds)
    return Tuned(points[0], algo, env, fresh, results, grid_steps)


def _checked(algo: Algorithm, env: Environment, total_steps: int, options: Keywords) -> Job:
    """Return the job of the full sweep, or raise if it cannot be tuned."""
    whole = Job.create(algo, env, total_steps, RunOptions(**options))
    if whole.options.extend:
        raise JaxrlError("A search cannot be extended. Its winner can, in the folder `best`.")
    if whole.options.tensorboard:
        TensorBoardLogger(whole)
    if len(distinct(whole.sweep.points)) < 2 or "total_steps" in whole.sweep.points[0]:
        raise JaxrlError("Tuning needs two settings or more, all with the same total_steps.")
    if isinstance(whole.policy, TablePolicy):
        raise JaxrlError("Tuning ranks by return, which a prediction method cannot change.")
    if whole.groups[0].configs.start is not None:
        raise JaxrlError("Each trial has seeds of its own, so tuning takes one initial_policy.")
    return whole


def _prepare(folder: Path, overwrite: bool, start: str | None) -> None:
    """Old trials go all at once, so that a stopped search never holds a mixture."""
    if (folder / CONFIG).exists():
        raise JaxrlError(
            f"{folder} holds one run, and tuning makes several. Choose another folder."
        )
    if not overwrite:
        return
    if (folder / "best" / CONFIG).exists():
        (folder / BEST_CONFIG).unlink(missing_ok=True)
    for trial in (*folder.glob("rung-*"), folder / "best"):
        Folder.discard(trial, start)
    set_aside(folder, folder.glob("*"), start)


def best_first(result: Result) -> np.ndarray:
    """Return settings by IQM. Ties, as at a task's top score, go to the mean, then the quicker."""
    curves = result.metrics["episode_return"]
    ended = np.isfinite(curves)
    on_the_way = np.where(ended, curves, 0).sum((1, 2)) / np.maximum(ended.sum((1, 2)), 1)
    means = np.nan_to_num(result.scores.mean(-1), nan=-np.inf)
    steps = np.where(result.stopped_at < 0, result.config["total_steps"], result.stopped_at)
    return np.lexsort((-on_the_way, steps.mean(-1), -means, -stats.iqm(result.scores)))


def _is_older_config(file: Path, settings: Keywords) -> bool:
    """Return whether a file holds these settings, apart from any that a later version added."""
    try:
        stored = tomllib.loads(read_text(file))
    except ValueError:
        return False
    return "algorithm" in stored and all(settings.get(n) == value for n, value in stored.items())
