"""Splitting a sweep into groups that each compile once."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any, Self

import jax
import numpy as np
from jax.tree_util import GetAttrKey

from jaxrl.core import trees
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm
from jaxrl.execution.programs import AgentConfig
from jaxrl.policies import Policy
from jaxrl.runs import sweep
from jaxrl.runs.sweep import Sweep
from jaxrl.training import checks, points
from jaxrl.training.loop import Loop, prepared
from jaxrl.training.points import Point

MAX_GROUPS = 1000


@dataclasses.dataclass(frozen=True)
class Group:
    """The settings of a sweep that differ only in floats. Their agents come setting by setting."""

    loop: Loop
    settings: np.ndarray  # Indices into the sweep's points.
    configs: AgentConfig
    solved_returns: set[float | None]  # At the extremes of the floats.
    num_seeds: int  # Of the whole run. After an extension, the group may hold only some.

    @property
    def agents(self) -> int:
        return len(self.configs.index)

    @property
    def agent_numbers(self) -> np.ndarray:
        """Each agent's index into a result's flattened axes."""
        settings = self.settings.repeat(self.agents // len(self.settings))
        return settings * self.num_seeds + self.configs.index

    @property
    def agent_ids(self) -> np.ndarray:
        """A number for each agent that stays the same if the run gains seeds."""
        return self.agent_numbers // self.num_seeds + (self.configs.index.astype(np.int64) << 32)

    @property
    def steps(self) -> int:
        return self.agents * self.loop.schedule.total_steps

    def with_seeds(self, seeds: range) -> Self:
        wanted = (self.configs.index >= seeds.start) & (self.configs.index < seeds.stop)
        return dataclasses.replace(self, configs=trees.take(self.configs, wanted))


def split(
    grid: Sweep,
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    initial_policy: Policy | None,
    seed: int,
    num_seeds: int,
    eval_env: Environment | None,
) -> list[Group]:
    """Return a sweep's groups, or raise if any of its points is a mistake."""
    floats = [n for n in grid.points[0] if all(sweep.is_float(point[n]) for point in grid.points)]
    traced = [name for name in floats if _can_be_traced(name, algo, env, total_steps)]
    places: dict[Hashable, list[int]] = {}
    for place, point in enumerate(grid.points):
        static = tuple(
            sweep.value_key(value) for name, value in point.items() if name not in traced
        )
        places.setdefault(static, []).append(place)
    if len(places) > MAX_GROUPS:
        raise JaxrlError(
            f"The sweep needs {len(places):,} compilations, one for each combination of values "
            f"that are not floats. The limit is {MAX_GROUPS:,}."
        )

    def group(settings: list[int]) -> Group:
        chosen = [grid.points[place] for place in settings]
        static = {name: value for name, value in chosen[0].items() if name not in traced}
        columns = {name: [point[name] for point in chosen] for name in traced}
        try:
            steps, at = static.get("total_steps", total_steps), points.at_point(algo, env, static)
            loop = Loop.create(*at, steps, None, eval_env).replace(initial_policy=initial_policy)
            if traced and _may_derive_floats(algo):
                loop = loop.replace(unprepared=points.Unprepared.create(*at, steps))
            ends = [_extreme(loop, columns, end) for end in (min, max)]
            if initial_policy is not None:
                _check_starts(loop, columns, None if starts is None else starts[settings, 0])
        except JaxrlError as error:
            raise JaxrlError(f"At {points.label(static)}: {error}" if static else error) from None
        floats = {name: np.array(v, np.float32).repeat(num_seeds) for name, v in columns.items()}
        indices = np.tile(np.arange(num_seeds, dtype=np.uint32), len(chosen))
        own = None if starts is None else starts[settings].ravel()
        configs = AgentConfig(np.full_like(indices, seed), indices, floats, own)
        solved = {task.solved_return for task in (ends if eval_env is None else [eval_env])}
        return Group(loop, np.array(settings), configs, solved, num_seeds)

    checks.check_initial_policy(algo, initial_policy)
    initial_policy, starts = _starts(
        initial_policy, algo, env, total_steps, (*grid.shape, num_seeds)
    )
    groups = [group(settings) for settings in places.values()]
    ignored = [getattr(each.loop.algo, "ignored_fields", {}) for each in groups]
    for name in grid.points[0]:
        varies = len({sweep.value_key(point[name]) for point in grid.points}) > 1
        if all(name in each for each in ignored) and (varies or name == "learning_rate"):
            raise JaxrlError(f"{name} has no effect {ignored[0][name]}.")
    return groups


def _starts(
    policy: Policy | None,
    algo: Algorithm,
    env: Environment,
    total_steps: int,
    shape: tuple[int, ...],
) -> tuple[Any, np.ndarray | None]:
    """Return stacked policies in one row, and each agent's place there, as [settings, seeds]."""
    if policy is None:
        return None, None
    algo = prepared(algo, env, total_steps)
    one = jax.eval_shape(lambda: algo.policy(algo.init(jax.random.key(0), env.spec)))
    leaves, own = jax.tree.leaves(policy), jax.tree.leaves(one)
    extra = {np.ndim(x) - y.ndim for x, y in zip(leaves, own, strict=False)}
    if len(extra) != 1 or (axes := extra.pop()) < 1:
        policy.check_single()
        return policy, None
    if (stack := np.shape(leaves[0])[:axes]) not in (shape, shape[-1:]):
        raise JaxrlError(
            f"initial_policy is a stack of shape {stack}, but this run's agents have the shape "
            f"{shape}. Give one policy, one for each seed, or one for each agent."
        )
    policy = jax.tree.map(lambda x: np.reshape(x, (-1, *x.shape[axes:])), policy)
    places = np.arange(math.prod(stack), dtype=np.int32).reshape(stack)
    return policy, np.broadcast_to(places, shape).reshape(-1, shape[-1])


def _check_starts(loop: Loop, columns: dict[str, list[float]], starts: np.ndarray | None) -> None:
    """Check initial policies against the first and last tasks. Others are checked as they run."""
    for setting in (0, -1):
        env = points.loop_at(loop, {name: column[setting] for name, column in columns.items()}).env
        assert loop.initial_policy is not None
        spec = loop.initial_policy.spec
        checks.check_fits(
            "initial_policy", spec if starts is None else trees.take(spec, starts[setting]), env
        )


def _may_derive_floats(algo: Algorithm) -> bool:
    """No `prepare` of jaxrl's own reads a float."""
    return hasattr(algo, "prepare") and not algo.prepare.__module__.startswith("jaxrl.")


def _can_be_traced(name: str, algo: Algorithm, env: Environment, total_steps: int) -> bool:
    """Return whether a name is a float that the compiled program takes as an input."""
    if name == "total_steps" or not sweep.is_float(sweep.sweepable(algo, env, total_steps)[name]):
        return False
    paths = (path for path, _ in jax.tree.leaves_with_path(algo))
    if not name.startswith("env.") and (GetAttrKey(name),) not in paths:
        return False
    if not name.startswith("env.") and not _may_derive_floats(algo):
        return True

    def at(value: object) -> Any:
        own_algo, own_env = points.at_point(algo, env, {name: value})
        return prepared(own_algo, own_env, total_steps) if _may_derive_floats(algo) else own_env

    try:
        jax.eval_shape(at, np.float32(0))
    except (JaxrlError, TypeError):  # Such as a `prepare` that needs the number itself.
        return False
    return True


def _extreme(loop: Loop, columns: dict[str, list[float]], end: Any) -> Environment:
    """Check every float's lowest or highest value, and return the environment there."""
    point: Point = {name: end(column) for name, column in columns.items()}
    return points.loop_at(loop, point).env
