"""What to train, from class defaults, the preset, a config file and overrides. Later ones win."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, match, unknown
from jaxrl.core.protocols import Algorithm
from jaxrl.core.settings import Default, Field, Settings, fields_of
from jaxrl.core.types import FilePath, Keywords, PyTree
from jaxrl.envs import canonical_id, make
from jaxrl.policies import Policy, load_policy
from jaxrl.presets import preset_settings
from jaxrl.runs.options import PYTHON_ONLY, RunOptions
from jaxrl.tuning.config import sweeps
from jaxrl.tuning.config.files import TABLES, read_config
from jaxrl.tuning.config.values import env_source, imported, names_code, parse_value

RUN_FIELDS = {
    "env": Field(str, "CartPole-v1", "An id from `jaxrl list`, or MODULE:CLASS for your own."),
    "total_steps": Field(int, Default(500_000), "Each agent's budget of environment steps."),
    **{name: field for name, field in fields_of(RunOptions).items() if name not in PYTHON_ONLY},
}
_OTHER_KEYS = "algorithm", *TABLES, *sweeps.KEYS
# These are flags of the commands that train, and no keys of a file.
_FLAGS = "config", "help", "env_param", "eval_env_param", "point", "distributed", "coordinator"


class Config(NamedTuple):
    """The arguments of `run(algo, env, total_steps, **options)`, and where they came from."""

    algo: Algorithm
    env: Environment
    total_steps: int
    options: Keywords
    given: Keywords  # Each setting of the file and the overrides, as it was typed.
    has_preset: bool


def load_config(path: FilePath, **overrides: PyTree) -> Config:
    """Return what a TOML file describes, as `jaxrl train --config` reads it.

    A file can name code to import, as `MODULE:NAME`, so load only one that you trust.
    """
    named = {name: overrides.pop(name) for name in ("algorithm", "env") if name in overrides}
    return build_config(canonical(read_config(path) | named, path), overrides)


def algorithm_class(name: str) -> type:
    """Return the built-in algorithm with a name, or the class that `MODULE:NAME` names."""
    if not names_code(name):
        return ALGORITHMS[name]
    cls = imported(name, call=False)
    if not isinstance(cls, type) or not dataclasses.is_dataclass(cls):
        raise JaxrlError(f"{name} must be an algorithm's class, such as a copy of jaxrl.PPO.")
    for field in fields_of(cls).keys() & {
        *RUN_FIELDS,
        *fields_of(RunOptions),
        *_OTHER_KEYS,
        *_FLAGS,
    }:
        raise JaxrlError(f"{name} has a field {field}, which is also a run's option. Rename it.")
    return cls


def canonical(settings: Keywords, source: FilePath) -> Keywords:
    """Return a file's settings by their proper names, with an algorithm and an environment."""
    algorithm = settings.get("algorithm", "ppo")
    algorithm = algorithm if names_code(algorithm) else match("algorithm", algorithm, ALGORITHMS)
    env = str(settings.get("env", RUN_FIELDS["env"].default))
    if "env" in settings and not names_code(env):
        env = canonical_id(env)
    names = [*RUN_FIELDS, *fields_of(algorithm_class(algorithm)), *_OTHER_KEYS]

    def proper(name: str) -> str:
        if isinstance(settings[name], dict) and name not in (*TABLES, "points"):
            known = ", ".join(f"[{table}]" for table in TABLES)
            raise JaxrlError(f"{source} has a table [{name}]. The only ones are {known}.")
        return match(f"{algorithm} setting in {source}:", name, names)

    return {proper(n): value for n, value in settings.items()} | {
        "algorithm": algorithm,
        "env": env,
    }


def preset_of(settings: Mapping[str, PyTree], env: str | Environment) -> Keywords:
    """Return the preset for some `canonical` settings. A user's own code has none."""
    is_users = names_code(settings["algorithm"]) or names_code(settings["env"])
    return {} if is_users else preset_settings(settings["algorithm"], env)


def build_config(settings: Keywords, overrides: Keywords) -> Config:
    """Return the run that `canonical` settings describe, after some overrides, such as flags."""
    cls, given = algorithm_class(settings["algorithm"]), settings | overrides
    fields, known = fields_of(cls), [*RUN_FIELDS, *fields_of(RunOptions), *_OTHER_KEYS]
    for name in overrides.keys() - {*known, *fields}:
        raise unknown("setting", name, [*known, *fields])

    env_params, changed = dict(settings.get("env_params", {})), overrides.get("env_params", {})
    if changed.keys() & {"file", "layout"}:  # Either way of giving a maze replaces the other.
        env_params = {n: v for n, v in env_params.items() if n not in ("file", "layout")}
    env = make(env_source(settings["env"]), **env_params | changed)

    preset = preset_of(settings, env)
    chosen = {n: parse_value(n, field, given[n]) for n, field in fields.items() if n in given}
    algo: PyTree
    if issubclass(cls, Settings):
        algo = cls.with_defaults({n: v for n, v in preset.items() if n in fields}, **chosen)
    else:
        for name in (
            n for n in fields if fields[n].default is dataclasses.MISSING and n not in chosen
        ):
            raise JaxrlError(f"{cls.__name__} needs a value for {name}.")
        algo = cls(**{name: fields[name].check(name, value) for name, value in chosen.items()})

    layered = preset | given
    total_steps = layered.get("total_steps", RUN_FIELDS["total_steps"].default)
    options = {
        name: parse_value(name, field, layered[name])
        for name, field in fields_of(RunOptions).items()
        if name in layered
    }
    if not isinstance(start := layered.get("initial_policy"), Policy | None):
        options["initial_policy"] = load_policy(str(start), getattr(algo, "network", None))
    eval_params = settings.get("eval_env_params", {}) | overrides.get("eval_env_params", {})
    if options.get("eval_env") is not None or eval_params:
        options["eval_env"] = _eval_env(options.get("eval_env"), eval_params, env)
    if "sweep" in overrides:  # It takes the place of the file's.
        options["sweep"] = overrides["sweep"]
    elif sweep := sweeps.read_sweep(settings, overrides, algo, env, options.get("seed", 0)):
        options["sweep"] = sweep
    total_steps = parse_value("total_steps", RUN_FIELDS["total_steps"], total_steps)
    return Config(algo, env, total_steps, options, given, bool(preset))


def _eval_env(given: object, params: Keywords, env: Environment) -> Environment:
    """Return the one that is named, or else `env`, with some parameters and with `env`'s frames."""
    if str(given).strip().lower() == "unwrapped":
        given = env.unwrapped
    source = env_source(given) if isinstance(given, str) else given
    plain = {"frame_stack": 1} | params  # Atari would stack its own number.
    built = make(env if source is None else source, **plain if isinstance(source, str) else params)
    if "frame_stack" in built.params:
        return built
    return make(built, frame_stack=env.params.get("frame_stack", 1))
