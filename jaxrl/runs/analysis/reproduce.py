"""A stored run's settings, as a config file or a command takes them."""

import shlex
from collections.abc import Sequence
from typing import Any

from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.types import Keywords
from jaxrl.core.values import show
from jaxrl.envs import make
from jaxrl.envs.adapters.gymnax.env import FINITE_HORIZON
from jaxrl.runs.analysis.agents import stored_params
from jaxrl.runs.identity import plain, scored_task

CODE = "network", "optimizer"
_PLACEHOLDER = "MODULE:NAME"
_RUN = "total_steps", "num_seeds", "seed", "eval_episodes", "eval_greedy"


def settings_of(config: Keywords) -> Keywords:
    """Return every setting, so that a later change to a preset or a default changes nothing."""
    names = {cls.__name__: name for name, cls in ALGORITHMS.items()}
    settings = {
        "algorithm": names[config["algorithm"]]
        if config["algorithm_is_built_in"]
        else _PLACEHOLDER,
        "env": config["env"] if config["env_is_built_in"] else _PLACEHOLDER,
        **{name: config[name] for name in _RUN},
        **{name: value for name, value in config["hyperparameters"].items() if value is not None},
    }
    settings |= {
        name: _PLACEHOLDER for name, value in settings.items() if str(value).startswith("<")
    }
    settings |= {
        name: config[name] for name in ("eval_every", "stop_at") if config[name] is not None
    }
    if params := changed_params(config):
        settings["env_params"] = params
    if config["eval_env"]:
        settings["eval_env"] = (
            config["eval_env"] if config["eval_env_is_built_in"] else _PLACEHOLDER
        )
        if params := changed_params(scored_task(config)):
            settings["eval_env_params"] = params
    return settings


def changed_params(config: Keywords) -> Keywords:
    """Return the environment's parameters, less those that it would have anyway."""
    params = {name: value for name, value in stored_params(config).items() if value is not None}
    if not config["env_is_built_in"]:
        is_usual = params.get("finite_horizon") == (config["env"] in FINITE_HORIZON)
        return {n: v for n, v in params.items() if n != "finite_horizon" or not is_usual}
    usual = make(config["env"])
    # Those that build it, such as a maze's layout, can change the others' defaults.
    built = {n: v for n, v in params.items() if n not in usual.params}
    built = {n: v for n, v in built.items() if v != (usual.recipe or {}).get(n)}
    defaults = plain(make(config["env"], **built).params)
    changed = built | {n: v for n, v in params.items() if n in defaults and v != defaults[n]}
    # The usual time limit may follow another parameter, such as Atari's frameskip.
    limit = make(config["env"], **changed).max_steps_in_episode
    return changed | {n: v for n, v in params.items() if n == "max_steps_in_episode" and v != limit}


def command_of(config: Keywords, extended_from: Sequence[Keywords] = ()) -> tuple[str, str]:
    """Return the command that repeats a run, and a note on what it cannot hold."""
    settings, spec = settings_of(config), config["sweep"]
    swept = {*(spec if isinstance(spec, dict) else spec[0])}
    flags = [["jaxrl", "sweep" if spec else "train", settings.pop("algorithm")]]
    params = {n: v for n, v in settings.pop("env_params", {}).items() if f"env.{n}" not in swept}
    scoring = [
        ["--eval-env-param", f"{n}={show(v)}"]
        for n, v in settings.pop("eval_env_params", {}).items()
    ]
    flags += [[f"--{n.replace('_', '-')}", show(v)] for n, v in settings.items() if n not in swept]
    flags[2:2] = [["--env-param", f"{n}={show(v)}"] for n, v in params.items()] + _sweep_flags(spec)
    flags += scoring
    own = [
        n
        for n in (*settings, *swept - {*settings})
        if settings.get(n) == _PLACEHOLDER or n in swept & {*CODE}
    ]
    own = [f"--{name.replace('_', '-')}" for name in own]
    if not config["algorithm_is_built_in"]:
        own.insert(0, f"the algorithm, {config['algorithm']}")
    notes = [f"Put your own code in for {' and '.join(own)}."] if own else []
    if "initial_policy" in config["digests"]:
        flags.append(["--initial-policy", "FILE"])
        notes.append("Put the policy that it started from for FILE.")
    if budgets := sorted(
        {counts["total_steps"] for counts in extended_from} - {config["total_steps"]}
    ):
        steps = ", then ".join(map(str, budgets))
        notes.append(
            f"It had --total-steps {steps} before. Use one --out, and --extend after the first."
        )
    lines = [""]
    for words in map(shlex.join, flags):
        if len(lines[-1]) + len(words) > 90:
            lines.append(" ")
        lines[-1] += f" {words}"
    return " \\\n".join(lines).strip(), " ".join(notes)


def _sweep_flags(spec: dict[str, list[Any]] | list[Keywords]) -> list[list[str]]:
    """Return the flags that ask for a sweep."""
    if isinstance(spec, dict):
        return [["--grid", f"{name}={show(axis)[1:-1]}"] for name, axis in spec.items()]
    return [["--point", " ".join(f"{n}={show(v)}" for n, v in p.items())] for p in spec]
