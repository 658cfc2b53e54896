"""Environments, and `make`, which builds any of them."""

import functools
import re
from collections.abc import Callable
from types import FunctionType, MethodType

from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.mdp import MDP
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import PyTree
from jaxrl.envs.adapters.atari import Atari
from jaxrl.envs.adapters.brax import Brax
from jaxrl.envs.adapters.craftax import Craftax
from jaxrl.envs.adapters.gymnasium import EnvPool, Gymnasium, from_callable, is_gymnasium
from jaxrl.envs.adapters.gymnax import builders as gymnax
from jaxrl.envs.adapters.jumanji import Jumanji
from jaxrl.envs.adapters.navix import Navix
from jaxrl.envs.adapters.pgx import Pgx
from jaxrl.envs.adapters.playground import Playground
from jaxrl.envs.adapters.suite import SuiteEnv
from jaxrl.envs.task import Dynamics, Task
from jaxrl.envs.tasks import textbook
from jaxrl.envs.tasks.maze import Maze
from jaxrl.envs.tasks.random_maze import RandomMaze
from jaxrl.envs.tasks.table import TableEnv
from jaxrl.envs.wrappers import FrameStack

Suite = type[SuiteEnv | Gymnasium | EnvPool | Atari]
_SUITES: list[Suite] = [Gymnasium, EnvPool, Atari, Brax, Playground, Navix, Jumanji, Craftax, Pgx]
SUITES = {cls.suite: cls for cls in _SUITES}
_BUILT_IN: dict[str, Callable[..., Dynamics]] = {
    "Maze": Maze.build,
    "RandomMaze": RandomMaze,
    "Gridworld": textbook.gridworld,
    "SmallGridworld": textbook.small_gridworld,
    "RandomWalk": textbook.random_walk,
    "WindyGridworld": textbook.windy_gridworld,
    "CliffWalking": textbook.cliff_walking,
    "MaximizationBias": textbook.MaximizationBias,
    "ShortCorridor": textbook.short_corridor,
}


@usual_rules()
def make(env: object, /, *, frame_stack: int | None = None, **params: PyTree) -> Environment:
    """Return an environment, given an id, a gymnax `Environment`, an `MDP` or a simulator.

    A simulator is a `gymnasium.Env` class, or a function that returns an instance of one.

    Keywords set its parameters. Floats may be traced, so `make` works under `jit` and `vmap`.
    With `finite_horizon`, the time limit is part of the task, and nothing is bootstrapped past it.
    With `frame_stack`, an observation is that many of the latest, joined along the last axis.
    The default is 4 for Atari, and otherwise 1.

    >>> make("CartPole-v1", gravity=3.7).params["gravity"]
    3.7
    """
    if frame_stack is None:
        frame_stack = getattr(isinstance(env, str) and suite_of(env), "frame_stack", 1)
    if frame_stack != 1:
        stacked = FrameStack(make(env, frame_stack=1, **params), frame_stack)
        _ = stacked.spec  # This raises if its observations cannot be stacked.
        return stacked
    if isinstance(env, Environment):
        return env.with_params(**params)
    if isinstance(env, MDP):
        env.check()
        return Task.create(TableEnv(env), **params)
    if is_gymnasium(env) or isinstance(env, FunctionType | MethodType | functools.partial):
        return from_callable(env, params)
    if not isinstance(env, str):
        return gymnax.from_object(env, params)
    name = canonical_id(env)
    if suite := suite_of(name):
        return suite.make(name.partition("/")[2], params)
    if name not in _BUILT_IN:
        return gymnax.from_id(name, params)
    drawing = {n: params.pop(n) for n in ("layout", "file") if n in params and name == "Maze"}
    return Task.create(_BUILT_IN[name](**drawing), **params)


def environment_ids() -> list[str]:
    """Return every id that `make` takes without an extra."""
    return [*_BUILT_IN, *gymnax.ids()]


def suite_of(name: str) -> Suite | None:
    suite, slash, _ = str(name).partition("/")
    return SUITES.get(suite.strip().lower()) if slash else None


def canonical_id(name: str) -> str:
    """Return the id that `name` stands for, in any letter case. A task in JAX comes first."""
    if suite := suite_of(name):
        task = name.partition("/")[2]
        task = re.sub(f"(?i)^{suite.suite}-", "", task)  # As Navix and Craftax write their ids.
        task = re.sub(r"(?i)-v5\s*$", "", task) if suite is Atari else task
        return f"{suite.suite}/{match(f'{suite.suite} environment', task, suite.names())}"
    try:
        return match("environment", name, _BUILT_IN)  # This avoids importing gymnax.
    except JaxrlError:
        if str(name).lower().endswith(".txt"):
            raise JaxrlError(
                f"To read a maze, use the id Maze with the parameter file={name}."
            ) from None
    ids = environment_ids()
    found = match("environment", name, [*ids, *Gymnasium.names()])
    return found if found in ids else f"gymnasium/{found}"
