"""Settings tuned for one algorithm on one environment. Each TOML file here is an algorithm."""

import math
import tomllib
from importlib import resources
from typing import Any, NamedTuple

from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.environment import Environment, layers
from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.settings import Default
from jaxrl.core.types import Keywords
from jaxrl.envs import canonical_id
from jaxrl.envs.tasks.maze import Maze


class Preset(NamedTuple):
    algo: Any  # Of the class that was named.
    total_steps: int
    eval_greedy: bool = True


def presets_of(algorithm: str) -> dict[str, Keywords]:
    """Return an algorithm's presets as plain settings, by environment id."""
    file = resources.files(__name__) / f"{match('algorithm', algorithm, ALGORITHMS)}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}


def preset_settings(algorithm: str, env: Any) -> Keywords:
    """Return the preset for an id or an environment as plain settings, or none."""
    presets, name = presets_of(algorithm), getattr(env, "name", env)
    settings = presets.get(name) or presets.get(_whole_suite(name), {})
    if settings:
        maze = layers(env)[-1] if isinstance(env, Environment) else None
        growth = _growth(maze) if isinstance(maze, Maze) else 1
        settings["total_steps"] = Default(settings["total_steps"] * growth)
    return settings


def _whole_suite(name: object) -> str:
    """Return the id of the preset that would serve every task of a suite."""
    return f"{str(name).partition('/')[0].strip().lower()}/*"


def _growth(maze: Maze) -> int:
    """Return how many times Silver's maze's budget another needs.

    Values propagate from the goal a step at a time, and each step takes a visit to every cell.
    """
    work, silvers = (m.mdp.num_states * -(m.best_return or 0) for m in (maze, Maze.build()))
    return math.ceil(work / silvers)


def preset(algorithm: str, env: Any) -> Preset:
    """Return the tuned algorithm and its budget, for an id or an environment.

    Given a maze itself, the budget grows with it.

    >>> type(preset("ppo", "CartPole-v1").algo).__name__
    'PPO'
    """
    algorithm = match("algorithm", algorithm, ALGORITHMS)
    presets, name = presets_of(algorithm), getattr(env, "name", env)
    ids = {own.removeprefix("gymnasium/"): own for own in presets} | {n: n for n in presets}
    try:
        name = ids[match("environment", name, ids)]
    except JaxrlError:
        if _whole_suite(name) not in presets:
            known = ", ".join(presets) or "nothing"
            raise JaxrlError(
                f"{algorithm} has no preset for {name!r}. It has them for {known}."
            ) from None
        name = canonical_id(name)
    settings = preset_settings(algorithm, name if isinstance(env, str) else env)
    run = {name: settings.pop(name) for name in Preset._fields if name in settings}
    return Preset(ALGORITHMS[algorithm].with_defaults(settings), **run)
