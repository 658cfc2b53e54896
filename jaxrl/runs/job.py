"""What a run is asked to compute, checked before anything compiles or is written."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Self

import flax.linen

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import Keywords
from jaxrl.execution import machine, programs
from jaxrl.execution.executor import Workload
from jaxrl.execution.memory import Copies
from jaxrl.policies import Policy
from jaxrl.report.series import check_rank_by
from jaxrl.runs import extension, groups, identity
from jaxrl.runs.groups import Group
from jaxrl.runs.identity import Record
from jaxrl.runs.options import MAX_AGENTS, RunOptions
from jaxrl.runs.storage import migrations
from jaxrl.runs.sweep import Sweep
from jaxrl.training import checks
from jaxrl.training.agent import Scoring
from jaxrl.training.loop import suited
from jaxrl.training.points import at_point

MAX_KEPT_BYTES = 1_000_000_000  # Of final states, by default.
_ADVICE = "Choose another folder, or replace that run with --overwrite (overwrite=True in Python)."
_EXTEND = "To add to that run, use --extend (extend=True in Python)."


@dataclasses.dataclass(frozen=True)
class Job:
    sweep: Sweep
    groups: list[Group]
    policy: Policy  # The shapes of one agent's.
    state_bytes: int  # Of all agents.
    config: Record
    provenance: Record
    stored: Record | None  # That of the run which is in its folder already.
    kept: Keywords  # What that run took from defaults that have changed since.
    options: RunOptions
    extends: bool = False  # Whether the stored run is a shorter one, which this call extends.

    @classmethod
    @usual_rules()
    def create(
        cls,
        algo: Algorithm,
        env: Environment,
        total_steps: int,
        options: RunOptions,
        stored: Record | None = None,
    ) -> "Job":
        """Return the job, or raise for its mistakes. `stored` is the record in its folder."""
        checks.check_algorithm(algo)
        checks.check_environment(env)
        algo = suited(algo, env)
        if not (options.extend and stored):
            return cls._create(algo, env, total_steps, options, stored)

        def sized(counts: Keywords, record: Record) -> "Job":
            own = options.replace(num_seeds=counts["num_seeds"])
            return cls._create(algo, env, counts["total_steps"], own, record)

        asked = {"total_steps": total_steps, "num_seeds": options.num_seeds}
        counts, shorter = extension.new_counts(stored, asked), sized(stored, stored)
        if counts == extension.counts_of(stored):
            return shorter
        if changed := ", ".join(identity.differences(stored, shorter.record)):
            raise JaxrlError(
                f"extend changes only total_steps and num_seeds, but the run differs in {changed}. "
                "Give its other settings again."
            )
        longer = sized(counts, extension.extended_record(shorter.record, shorter.groups, counts))
        return dataclasses.replace(longer, stored=stored, extends=True)

    @classmethod
    def _create(
        cls,
        algo: Algorithm,
        env: Environment,
        total_steps: int,
        options: RunOptions,
        stored: Record | None,
    ) -> Self:
        counts = {
            "total_steps": total_steps,
            "num_seeds": options.num_seeds,
            "eval_episodes": options.eval_episodes,
        }
        asked, kept = (algo, env), {}
        if stored:
            stored = migrations.completed_by_call(stored, algo, env)
            kept = identity.kept_defaults(stored, algo, env, counts)
            algo, env = at_point(algo, env, kept)
        defaults = identity.left_to_defaults(*asked, counts)
        total_steps, num_seeds, episodes = (values.whole(n, (counts | kept)[n]) for n in counts)
        grid = Sweep.create(options.sweep, algo, env, total_steps)
        if (agents := math.prod(grid.shape) * num_seeds) > MAX_AGENTS:
            raise JaxrlError(f"The run has {agents:,} agents. The limit is {MAX_AGENTS:,}.")
        start, eval_env = options.initial_policy, options.eval_env
        parts = groups.split(grid, algo, env, total_steps, start, options.seed, num_seeds, eval_env)
        if stored:
            parts = [_as_scheduled(part, place, stored) for place, part in enumerate(parts)]

        scoring = Scoring(episodes, options.eval_greedy, options.eval_every, options.stop_at)
        for part in parts:
            scoring.check(part.loop.schedule)
        traced = [programs.trace(p.loop, trees.take(p.configs, 0), scoring) for p in parts]
        check_rank_by(options.rank_by, traced[0].scored.info)
        policy = traced[0].scored.trained.policy
        config = identity.describe(
            algo,
            env,
            total_steps=total_steps,
            num_seeds=num_seeds,
            seed=options.seed,
            sweep=grid.spec,
            eval_episodes=episodes,
            eval_greedy=policy.greedy_by_default if scoring.greedy is None else scoring.greedy,
            eval_every=scoring.every,
            stop_at=scoring.stop_at,
            **identity.describe_env(eval_env, "eval_"),
            digests=identity.data_digests(parts),
        )
        size = sum(
            p.agents * trees.count_bytes(t.state) for p, t in zip(parts, traced, strict=True)
        )
        provenance = identity.provenance(algo, env, parts, defaults, scoring, stored)
        return cls(grid, parts, policy, size, config, provenance, stored, kept, options)

    @property
    def record(self) -> Record:
        return self.provenance | self.config

    def check_same_run(self, folder: Path, advice: str = _ADVICE) -> None:
        """Raise if the folder holds another run."""
        if self.extends or not self.stored:
            return
        if changed := identity.differences(self.stored, self.record):
            counts = extension.counts_of(self.config)
            is_larger = all(counts[name] >= self.stored[name] for name in counts)
            if folder != self.options.folder:
                advice = (
                    f"It has since been extended, in {self.options.folder}. Choose another folder."
                )
            elif is_larger and all(phrase.startswith(extension.COUNTS) for phrase in changed):
                advice = f"{_EXTEND} Otherwise choose another folder."
            raise JaxrlError(f"{folder} holds a run that differs in {', '.join(changed)}. {advice}")

    @property
    def scoring(self) -> Scoring:
        config, greedy = self.config, self.options.eval_greedy
        return Scoring(config["eval_episodes"], greedy, config["eval_every"], config["stop_at"])

    @functools.cached_property
    def to_train(self) -> list[Group]:
        """The groups. After an extension, each comes once for each range of seeds that trains."""
        ranges = extension.seeds_to_train(self.record)
        return [group.with_seeds(seeds) for seeds in ranges for group in self.groups]

    @property
    def keeps_state(self) -> bool:
        """Whether the agents' final states are to be stored, if the disk has room."""
        wanted = self.options.keep_state
        return self.state_bytes < MAX_KEPT_BYTES if wanted is None else wanted

    def workload(self, hosts: int = 1) -> Workload:
        # A checkpoint gathers every host's wave, Orbax buffers it, and then it is read back. Large
        # arrays go straight to their files, which final states and other hosts' arrays do not.
        small = 3 * hosts if self.options.out else 0
        before = [self.config, *self.provenance["extended_from"]][-1]
        gains_steps = before["total_steps"] != self.config["total_steps"]
        is_direct = hosts == 1 and not self.keeps_state and not gains_steps
        copies = Copies(small, min(small, 1) if is_direct else small)
        parts = [(group.loop, group.configs) for group in self.to_train]
        if self.options.data_parallel:
            parts = [(loop.data_parallel(machine.devices()), own) for loop, own in parts]
        return Workload(parts, self.scoring, self.options.memory_cap, copies)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.sweep.shape, self.config["num_seeds"])

    @property
    def steps(self) -> int:
        """The environment steps of all agents together."""
        return sum(group.steps for group in self.to_train)

    @property
    def networks(self) -> list[flax.linen.Module]:
        """The user's own, which stored policies need again."""
        found = (getattr(group.loop.algo, "network", None) for group in self.groups)
        return [network for network in found if isinstance(network, flax.linen.Module)]


def _as_scheduled(group: Group, place: int, stored: Record) -> Group:
    schedule = migrations.schedule_of(stored, place, group.loop)
    return dataclasses.replace(group, loop=group.loop.replace(schedule=schedule))
