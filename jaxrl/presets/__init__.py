"""Settings tuned for one algorithm on one environment. Each TOML file here is an algorithm."""

import tomllib
from importlib import resources
from typing import Any, NamedTuple

from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.errors import JaxrlError, match


class Preset(NamedTuple):
    algo: Any
    total_steps: int
    eval_greedy: bool = True


def presets_of(algorithm: str) -> dict[str, dict[str, Any]]:
    """Return an algorithm's presets as plain settings, by environment id."""
    file = resources.files(__name__) / f"{match('algorithm', algorithm, ALGORITHMS)}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}


def preset(algorithm: str, env: str) -> Preset:
    """Return the tuned algorithm and its budget.

    >>> type(preset("ppo", "CartPole-v1").algo).__name__
    'PPO'
    """
    algorithm = match("algorithm", algorithm, ALGORITHMS)
    presets, env = presets_of(algorithm), getattr(env, "name", env)
    try:
        settings = presets[match("environment", env, presets)]
    except JaxrlError:
        known = ", ".join(presets) or "nothing"
        raise JaxrlError(
            f"{algorithm} has no preset for {env!r}. It has them for {known}."
        ) from None
    run = {name: settings.pop(name) for name in Preset._fields if name in settings}
    return Preset(ALGORITHMS[algorithm](**settings), **run)
