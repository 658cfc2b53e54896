"""What to train, merged from class defaults, the preset, a config file and flags, in that order."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli.environments import build_env, is_users_own
from jaxrl.cli.parsing import Parser, param_value, typed
from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.files import read_text
from jaxrl.core.protocols import Environment
from jaxrl.core.settings import Field, fields_of
from jaxrl.envs import canonical_id
from jaxrl.policies import load_policy
from jaxrl.presets import presets_of

RUN_FIELDS = {
    "env": Field(str, "CartPole-v1", "An id from `jaxrl list`, or MODULE:CLASS for your own."),
    "total_steps": Field(int, 500_000, "Each agent's budget of environment steps."),
    "num_seeds": Field(int, 1, "How many independent agents to train."),
    "seed": Field(int, 0, "The seed that every agent's random numbers derive from."),
    "eval_episodes": Field(int, 32, "Episodes that score each final policy."),
    "eval_greedy": Field(bool, None, "Score greedy actions (usual for control), not sampled ones."),
    "out": Field(str, None, "The run folder. By default, a new one under runs/."),
    "overwrite": Field(bool, False, "Replace the run in that folder, instead of carrying it on."),
    "checkpoint_seconds": Field(float, None, "Time between checkpoints. By default 60 or more."),
    "max_memory": Field(str, None, "A cap such as 4GB. By default, what the machine has free."),
    "initial_policy": Field(str, None, "A policy file whose weights every agent starts from."),
}
# With no algorithm named, the command runs the main job.
MAIN_JOB: dict[str, Any] = {"algorithm": "ppo", "num_seeds": 1024}


class Request(NamedTuple):
    algorithm: str
    algo: Any
    env: Environment
    has_preset: bool
    options: dict[str, Any]  # The other arguments of `run`.


def read_request(argv: Sequence[str], description: str | None) -> Request:
    named = {"algorithm": argv[0]} if argv and not argv[0].startswith("-") else {}
    argv = argv[len(named) :]
    # These flags decide which others exist and what their defaults are, so they are read first.
    early = Parser("train", description)
    early.add_argument("--config")
    early.add_argument("--env")
    first = vars(early.parse_known_args([a for a in argv if a not in ("-h", "--help")])[0])
    config = read_config(first["config"]) if "config" in first else {}
    chosen = config | first | named
    base = {} if chosen.keys() & {"algorithm", "env"} else MAIN_JOB
    algorithm = match("algorithm", chosen.get("algorithm", MAIN_JOB["algorithm"]), ALGORITHMS)
    env = str(chosen.get("env", RUN_FIELDS["env"].default))
    if "env" in chosen and not is_users_own(env):
        env = canonical_id(env)
    preset = presets_of(algorithm).get(env)
    algo_fields = {n: f for n, f in fields_of(ALGORITHMS[algorithm]).items()}

    def spelt(name: str) -> str:
        if isinstance(config[name], dict) and name != "env_params":
            raise JaxrlError(
                f"{first['config']} has a table [{name}]. The only one is [env_params]."
            )
        names = [*RUN_FIELDS, *algo_fields, "algorithm", "env_params"]
        return match(f"{algorithm} setting in {first['config']}:", name, names)

    defaults = base | (preset or {}) | {spelt(name): value for name, value in config.items()}
    parser = Parser("train [ALGORITHM]", f"{description} Algorithms: {', '.join(ALGORITHMS)}.")
    parser.usage = "jaxrl train [ALGORITHM] [FLAGS]"
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings. Flags win.")
    parser.add_env_params()
    parser.add_fields("the run", RUN_FIELDS, defaults)
    parser.add_fields(f"{algorithm} (turn a flag off with --no-FLAG)", algo_fields, defaults)
    flags = parser.read(argv)

    settings = defaults | flags
    algo = ALGORITHMS[algorithm](
        **{name: typed(f, settings[name]) for name, f in algo_fields.items() if name in settings}
    )
    options = {n: typed(f, settings.get(n, f.default)) for n, f in RUN_FIELDS.items() if n != "env"}
    if options["initial_policy"] is not None:
        options["initial_policy"] = load_policy(options["initial_policy"])
    env_params = dict(defaults.get("env_params", {}))
    if flags.get("env_params", {}).keys() & {"file", "layout"}:
        env_params = {k: v for k, v in env_params.items() if k not in ("file", "layout")}
    env_params |= flags.get("env_params", {})
    return Request(algorithm, algo, build_env(env, env_params), preset is not None, options)


def read_config(path: str) -> dict[str, Any]:
    """Return a config file's settings, with names in lower case and with underscores."""
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise JaxrlError(f"{path} is not valid TOML: {error}.") from error
    if not content:
        raise JaxrlError(f"{path} holds no settings.")
    config = _normalized(content, path)
    params = config.get("env_params", {})
    if not isinstance(params, dict):
        raise JaxrlError(f"env_params in {path} must be a table: put [env_params] on its own line.")
    params |= {name: param_value(name, value) for name, value in params.items()}
    if isinstance(params.get("file"), str):
        beside = Path(path).parent / params["file"]
        params["file"] = str(beside) if beside.exists() else params["file"]
    return config


def _normalized(table: dict[str, Any], path: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in table.items():
        key = name.strip().lower().replace("-", "_")
        if key in settings:
            raise JaxrlError(f"{path} sets {key} twice.")
        settings[key] = value
    return settings
