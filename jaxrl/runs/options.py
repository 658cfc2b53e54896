"""A run's options. `run`'s keywords, the flags and a config file's keys all come from here."""

import math
import os
from pathlib import Path

from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import local_path
from jaxrl.core.settings import Code, Default, Settings, setting
from jaxrl.execution.hosts import Hosts
from jaxrl.execution.memory import parse_bytes
from jaxrl.policies import Policy
from jaxrl.runs.sweep import SweepLike
from jaxrl.training.evaluation import MAX_EPISODES

MAX_AGENTS = 10_000_000
PYTHON_ONLY = "sweep", "progress", "hosts"


class RunOptions(Settings):
    """The keywords of `run`. Most are flags and keys of a config file too."""

    # These decide the result.
    num_seeds: int = setting(Default(1), "Independent agents for each setting.", 1, MAX_AGENTS)
    seed: int = setting(0, "The seed that every agent's random numbers derive from.", 0, 2**32 - 1)
    sweep: SweepLike = setting(None, "Lists of values by name, or a list of points.")
    eval_episodes: int = setting(
        Default(32), "Episodes that score each final policy.", 1, MAX_EPISODES
    )
    eval_greedy: bool | None = setting(None, "Score greedy actions, as is usual, or sampled ones.")
    initial_policy: Policy | None = setting(
        None, "A policy, or for a command its file, to start from."
    )
    eval_every: int | None = setting(
        None, "Steps between evaluations, which also keep each agent's best policy.", 1, math.inf
    )
    eval_env: Environment | None = setting(
        None, "The environment of every evaluation. Commands take an id, MODULE:NAME or unwrapped."
    )
    stop_at: float | None = setting(
        None, "An agent stops at its first evaluation that reaches this return.", -1e38, 1e38
    )
    extend: bool = setting(False, "Give the finished run in the folder more steps or more seeds.")

    # These change only how it runs.
    out: str | os.PathLike[str] | None = setting(
        None, "The run folder. Without one, a command makes its own."
    )
    overwrite: bool = setting(False, "Replace the run in that folder, instead of resuming it.")
    checkpoint_seconds: float | None = setting(
        None, "Time between checkpoints. By default 60 or more.", 0, math.inf
    )
    max_memory: int | str | None = setting(None, "A cap such as 4GB. By default, all that is free.")
    data_parallel: bool = setting(False, "Split each agent's batches among all local devices.")
    tensorboard: bool = setting(False, "Write TensorBoard events in the folder while training.")
    callback: Code = setting(None, "A function to call at each metric point, or its MODULE:NAME.")
    keep_state: bool | None = setting(
        None, "Keep what more steps would need. By default, if that is under 1 GB."
    )
    rank_by: str = setting("return", "Rank by this, such as final_info/success or -info/cost.")
    progress: bool = setting(True, "Show a bar, on a terminal or in a notebook with ipywidgets.")
    hosts: Hosts | None = setting(None, "What `connect` returns, to share the run among machines.")

    def check(self) -> None:
        if not isinstance(self.out, str | os.PathLike | None) or self.out == "":
            raise JaxrlError(f"out must be the path of a folder, not {self.out!r}.")
        if not isinstance(self.hosts, Hosts | None):
            raise JaxrlError(f"hosts must be what jaxrl.connect returns, not {self.hosts!r}.")
        if not (self.callback is None or callable(self.callback)):
            raise JaxrlError(f"callback must be a function of an event, not {self.callback!r}.")
        _ = self.folder, self.memory_cap

    @property
    def folder(self) -> Path | None:
        return None if self.out is None else local_path(self.out)

    @property
    def memory_cap(self) -> int | None:
        return None if self.max_memory is None else parse_bytes(self.max_memory)


def hosts_of(options: dict[str, object]) -> Hosts:
    """Return the hosts among keywords that are not checked yet. All must hear of any mistake."""
    hosts = options.get("hosts")
    return hosts if isinstance(hosts, Hosts) else Hosts()
