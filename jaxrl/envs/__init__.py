"""Environments, and `make`, which builds any of them."""

from collections.abc import Callable
from typing import Any

from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.mdp import MDP
from jaxrl.core.protocols import Environment
from jaxrl.core.tracing import usual_rules
from jaxrl.envs import gymnax_builders, suites, textbook
from jaxrl.envs.frame_stack import FrameStack
from jaxrl.envs.maze import Maze
from jaxrl.envs.random_maze import RandomMaze
from jaxrl.envs.table import TableEnv

_BUILT_IN: dict[str, Callable[..., Environment]] = {
    "Maze": Maze.build,
    "RandomMaze": RandomMaze.build,
    "Gridworld": textbook.gridworld,
    "SmallGridworld": textbook.small_gridworld,
    "RandomWalk": textbook.random_walk,
    "WindyGridworld": textbook.windy_gridworld,
    "CliffWalking": textbook.cliff_walking,
    "MaximizationBias": textbook.maximization_bias,
    "ShortCorridor": textbook.short_corridor,
}


def environment_ids() -> list[str]:
    """Return every id that `make` takes without an extra."""
    return [*_BUILT_IN, *gymnax_builders.ids()]


def canonical_id(name: str) -> str:
    """Return the id that `name` spells, in any letter case."""
    if suite := suites.suite_of(name):
        return suites.canonical_id(suite, name)
    try:
        return match("environment", name, _BUILT_IN)  # This spares importing gymnax.
    except JaxrlError:
        if str(name).lower().endswith(".txt"):
            raise JaxrlError(
                f"To read a maze, use the id Maze with the parameter file={name}."
            ) from None
        return match("environment", name, environment_ids())


@usual_rules()
def make(env: Any, /, *, frame_stack: int = 1, **params: Any) -> Environment:
    """Return an environment, given an id, a gymnax `Environment` or an `MDP`.

    Keywords set its parameters. Floats may be traced, so `make` works under `jit` and `vmap`.
    With `finite_horizon`, the time limit is part of the task, and nothing is bootstrapped past it.
    With `frame_stack`, an observation is that many of the latest, joined along the last axis.

    >>> make("CartPole-v1", gravity=3.7).params["gravity"]
    3.7
    """
    if frame_stack != 1:
        return FrameStack.create(make(env, **params), frame_stack)
    if isinstance(env, Environment):
        return env.with_params(**params)
    if isinstance(env, MDP):
        env.check()
        return TableEnv.create(env).with_params(**params)
    if not isinstance(env, str):
        return gymnax_builders.from_object(env, params)
    name = canonical_id(env)
    return _BUILT_IN[name](**params) if name in _BUILT_IN else gymnax_builders.from_id(name, params)
