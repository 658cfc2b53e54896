"""What a run is asked to compute, checked before anything compiles or is written."""

import dataclasses
import math
from pathlib import Path
from typing import Self

import flax.linen
import jax

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import Keywords
from jaxrl.execution import programs
from jaxrl.execution.executor import Workload
from jaxrl.execution.programs import Scoring
from jaxrl.policies import Policy
from jaxrl.runs import groups, identity
from jaxrl.runs.identity import Record
from jaxrl.runs.options import MAX_AGENTS, RunOptions
from jaxrl.runs.storage import migrations
from jaxrl.runs.sweep import Sweep
from jaxrl.training import checks
from jaxrl.training.points import at_point

_ADVICE = "Choose another folder, or replace that run with --overwrite (overwrite=True in Python)."


@dataclasses.dataclass(frozen=True)
class Job:
    sweep: Sweep
    groups: list[groups.Group]
    policy: Policy  # The shapes of one agent's.
    config: Record
    provenance: Record
    stored: Record | None  # That of the run which is in its folder already.
    kept: Keywords  # What that run took from defaults that have changed since.
    options: RunOptions

    @classmethod
    @usual_rules()
    def create(
        cls,
        algo: Algorithm,
        env: Environment,
        total_steps: int,
        options: RunOptions,
        stored: Record | None = None,
    ) -> Self:
        """Return the job, or raise for its mistakes. `stored` is the record in its folder."""
        checks.check_algorithm(algo)
        checks.check_environment(env)
        counts = {
            "total_steps": total_steps,
            "num_seeds": options.num_seeds,
            "eval_episodes": options.eval_episodes,
        }
        asked, kept = (algo, env), {}
        if stored:
            stored = migrations.as_asked(stored, algo, env)
            kept = identity.kept_defaults(stored, algo, env, counts)
            algo, env = at_point(algo, env, kept)
        defaults = identity.left_to_defaults(*asked, counts)
        total_steps, num_seeds, episodes = (values.whole(n, (counts | kept)[n]) for n in counts)
        grid = Sweep.create(options.sweep, algo, env, total_steps)
        if (agents := math.prod(grid.shape) * num_seeds) > MAX_AGENTS:
            raise JaxrlError(f"The run has {agents:,} agents. The limit is {MAX_AGENTS:,}.")
        parts = groups.split(
            grid, algo, env, total_steps, options.initial_policy, options.seed, num_seeds
        )
        if stored:
            parts = [_as_scheduled(part, place, stored) for place, part in enumerate(parts)]
        state = programs.start.eval_shape(parts[0].loop, trees.take(parts[0].configs, 0))
        policy = jax.eval_shape(parts[0].loop.finish, state).policy
        greedy = policy.greedy_by_default if options.eval_greedy is None else options.eval_greedy
        config = identity.describe(
            algo,
            env,
            total_steps=total_steps,
            num_seeds=num_seeds,
            seed=options.seed,
            sweep=grid.spec,
            eval_episodes=episodes,
            eval_greedy=greedy,
            digests=identity.data_digests(parts),
        )
        provenance = identity.provenance(
            algo, env, parts, defaults, Scoring(episodes, greedy), stored
        )
        return cls(grid, parts, policy, config, provenance, stored, kept, options)

    @property
    def record(self) -> Record:
        return self.provenance | self.config

    def check_same_run(self, folder: Path, advice: str = _ADVICE) -> None:
        """Raise if the folder holds another run."""
        if self.stored and (changed := identity.differences(self.stored, self.record)):
            found = ", ".join(changed)
            raise JaxrlError(f"{folder} holds a run that differs in {found}. {advice}")

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.config["eval_episodes"], self.config["eval_greedy"])

    def workload(self, hosts: int = 1) -> Workload:
        # A checkpoint gathers every host's wave, Orbax buffers it, and then it is read back.
        copies = 3 * hosts if self.options.out else 0
        parts = [(group.loop, group.configs) for group in self.groups]
        return Workload(parts, self.scoring, self.options.memory_cap, copies)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.sweep.shape, self.config["num_seeds"])

    @property
    def steps(self) -> int:
        """The environment steps of all agents together."""
        return sum(group.steps for group in self.groups)

    @property
    def networks(self) -> list[flax.linen.Module]:
        """The user's own, which stored policies need again."""
        found = (getattr(group.loop.algo, "network", None) for group in self.groups)
        return [network for network in found if isinstance(network, flax.linen.Module)]


def _as_scheduled(group: groups.Group, place: int, stored: Record) -> groups.Group:
    schedule = migrations.schedule_of(stored, place, group.loop)
    return dataclasses.replace(group, loop=group.loop.replace(schedule=schedule))
