"""What a run is asked to compute, checked before anything compiles or is written."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Self

import flax.linen
import jax

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm
from jaxrl.core.tracing import usual_rules
from jaxrl.policies import Policy
from jaxrl.population import groups, identity, migrations, programs
from jaxrl.population.identity import Record
from jaxrl.population.memory import parse_bytes
from jaxrl.population.sweep import Sweep, SweepLike, at_point
from jaxrl.training import checks
from jaxrl.training.evaluation import MAX_EPISODES

MAX_AGENTS = 10_000_000
_ADVICE = "Choose another folder, or replace that run with --overwrite (overwrite=True in Python)."


@dataclasses.dataclass(frozen=True)
class Job:
    sweep: Sweep
    groups: list[groups.Group]
    policy: Policy  # The shapes of one agent's.
    config: Record
    provenance: Record
    stored: Record | None  # That of the run which is in its folder already.
    kept: dict[str, Any]  # What that run took from defaults that have changed since.
    # These change how it runs, and not what it gives.
    overwrite: bool
    checkpoint_seconds: float | None
    max_memory: int | None
    tensorboard: bool

    @classmethod
    @usual_rules()
    def create(
        cls,
        algo: Algorithm,
        env: Environment,
        total_steps: int,
        num_seeds: int,
        seed: int,
        sweep: SweepLike,
        eval_episodes: int,
        eval_greedy: bool | None,
        initial_policy: Policy | None,
        overwrite: bool,
        checkpoint_seconds: float | None,
        max_memory: int | str | None,
        tensorboard: bool,
        stored: Record | None = None,
    ) -> Self:
        overwrite = values.flag("overwrite", overwrite)
        tensorboard = values.flag("tensorboard", tensorboard)
        cap = None if max_memory is None else parse_bytes(max_memory)
        if checkpoint_seconds is not None:
            checkpoint_seconds = values.real("checkpoint_seconds", checkpoint_seconds, 0)
        checks.check_algorithm(algo)
        checks.check_environment(env)
        counts = dict(total_steps=total_steps, num_seeds=num_seeds, eval_episodes=eval_episodes)
        asked, kept = (algo, env), {}
        if stored:
            stored = migrations.as_asked(stored, algo, env)
            kept = identity.kept_defaults(stored, algo, env, counts)
            algo, env = at_point(algo, env, kept)
        defaults = identity.left_to_defaults(*asked, counts)
        total_steps = values.whole("total_steps", (counts | kept)["total_steps"])
        num_seeds = values.whole("num_seeds", (counts | kept)["num_seeds"], 1, MAX_AGENTS)
        episodes = values.whole("eval_episodes", (counts | kept)["eval_episodes"], 1, MAX_EPISODES)
        seed = values.seed(seed)
        grid = Sweep.create(sweep, algo, env, total_steps)
        if (agents := math.prod(grid.shape) * num_seeds) > MAX_AGENTS:
            raise JaxrlError(f"The run has {agents:,} agents. The limit is {MAX_AGENTS:,}.")
        parts = groups.split(grid, algo, env, total_steps, initial_policy, seed, num_seeds)
        if stored:
            parts = [_as_scheduled(part, place, stored) for place, part in enumerate(parts)]
        state = programs.start.eval_shape(parts[0].loop, trees.take(parts[0].tickets, 0))
        policy = jax.eval_shape(parts[0].loop.finish, state).policy
        greedy = policy.greedy_by_default if eval_greedy is None else eval_greedy
        greedy = values.flag("eval_greedy", greedy)
        config = identity.describe(
            algo,
            env,
            total_steps=total_steps,
            num_seeds=num_seeds,
            seed=seed,
            sweep=grid.spec,
            eval_episodes=episodes,
            eval_greedy=greedy,
            digests=identity.data_digests(parts),
        )
        provenance = identity.provenance(algo, env, parts, defaults, (episodes, greedy), stored)
        how = overwrite, checkpoint_seconds, cap, tensorboard
        return cls(grid, parts, policy, config, provenance, stored, kept, *how)

    @property
    def record(self) -> Record:
        return self.provenance | self.config

    def check_same_run(self, folder: Path, advice: str = _ADVICE) -> None:
        """Raise if the folder holds another run."""
        if self.stored and (changed := identity.differences(self.stored, self.record)):
            found = ", ".join(changed)
            raise JaxrlError(f"{folder} holds a run that differs in {found}. {advice}")

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.sweep.shape, self.config["num_seeds"])

    @property
    def steps(self) -> int:
        """The environment steps of all agents together."""
        return sum(group.steps for group in self.groups)

    @property
    def networks(self) -> list[Any]:
        """The user's own, which stored policies need again."""
        found = (getattr(group.loop.algo, "network", None) for group in self.groups)
        return [network for network in found if isinstance(network, flax.linen.Module)]


def _as_scheduled(group: groups.Group, place: int, stored: Record) -> groups.Group:
    schedule = migrations.schedule_of(stored, place, group.loop)
    return dataclasses.replace(group, loop=group.loop.replace(schedule=schedule))
