"""What to train, merged from class defaults, the preset, a config file and flags, in that order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli import cluster, space
from jaxrl.cli.config_file import TABLES, read_config
from jaxrl.cli.environments import build_env, is_users_own
from jaxrl.cli.parsing import Parser, typed
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, match
from jaxrl.core.settings import Default, Field, fields_of
from jaxrl.envs import canonical_id
from jaxrl.policies import load_policy
from jaxrl.population.hosts import Hosts
from jaxrl.presets import preset_settings

RUN_FIELDS = {
    "env": Field(str, "CartPole-v1", "An id from `jaxrl list`, or MODULE:CLASS for your own."),
    "total_steps": Field(int, Default(500_000), "Each agent's budget of environment steps."),
    "num_seeds": Field(int, Default(1), "How many independent agents to train, for each setting."),
    "seed": Field(int, 0, "The seed that every agent's random numbers derive from."),
    "eval_episodes": Field(int, Default(32), "Episodes that score each final policy."),
    "eval_greedy": Field(bool, None, "Score greedy actions (usual for control), not sampled ones."),
    "out": Field(str, None, "The run folder. By default, a new one under runs/."),
    "overwrite": Field(bool, False, "Replace the run in that folder, instead of carrying it on."),
    "checkpoint_seconds": Field(float, None, "Time between checkpoints. By default 60 or more."),
    "max_memory": Field(str, None, "A cap such as 4GB. By default, what the machine has free."),
    "initial_policy": Field(str, None, "A policy file whose weights every agent starts from."),
    "tensorboard": Field(bool, False, "Write TensorBoard events in the folder as the run goes."),
}
# With no algorithm named, `train` runs the main job.
MAIN_JOB: dict[str, Any] = {"algorithm": "ppo", "num_seeds": Default(1024)}
# A comparison needs enough seeds for an interval.
SEARCH_DEFAULTS: dict[str, Any] = {"num_seeds": Default(16)}


class Request(NamedTuple):
    algorithm: str
    algo: Any
    env: Environment
    typed: dict[str, Any]  # Every setting, as it was given.
    has_preset: bool
    options: dict[str, Any]  # The other arguments of `run`.


def read_request(command: str, argv: Sequence[str], description: str | None) -> Request:
    """Return what `train`, `sweep` or `tune` is asked for, having joined any other hosts."""
    early = Parser(command, description)
    cluster.add_flags(early)
    helps = {"-h", "--help"} & set(argv)
    hosts = Hosts() if helps else cluster.join(early.read(argv, partly=True))
    with hosts.together():
        request = _read_request(command, argv, description)
    return request._replace(options=request.options | {"hosts": hosts})


def _read_request(command: str, argv: Sequence[str], description: str | None) -> Request:
    searches = command != "train"
    named = {"algorithm": argv[0]} if argv and not argv[0].startswith("-") else {}
    argv = argv[len(named) :]
    # These flags decide which others exist and what their defaults are, so they are read first.
    early = Parser(command, description)
    early.add_argument("--config")
    early.add_argument("--env")
    first = early.read([a for a in argv if a not in ("-h", "--help")], partly=True)
    source, first = first.get("config", ""), {n: v for n, v in first.items() if n == "env"}
    config = (read_config(source) if source else {}) | first | named
    base = SEARCH_DEFAULTS if searches else {} if config.keys() & {"algorithm", "env"} else MAIN_JOB
    defaults = base | spelt_out(config, source)
    given = {*defaults, *(word[2:].partition("=")[0] for word in argv)}
    if not searches and given.intersection(space.NAMES):
        raise JaxrlError("train runs one setting. To try several, use `jaxrl sweep`.")

    algorithm = defaults["algorithm"]
    parser = Parser(f"{command} [ALGORITHM]", f"{description} Algorithms: {', '.join(ALGORITHMS)}.")
    parser.usage = f"jaxrl {command} [ALGORITHM] [FLAGS]"
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings. Flags win.")
    parser.add_env_params()
    if searches:
        space.add_flags(parser)
    shown = preset_settings(algorithm, defaults["env"]) | defaults
    parser.add_fields("the run", RUN_FIELDS, shown)
    title = f"{algorithm} (turn a flag off with --no-FLAG)"
    parser.add_fields(title, fields_of(ALGORITHMS[algorithm]), shown)
    cluster.add_flags(parser)
    request = build_request(defaults, parser.read(argv))
    if searches and not request.options["sweep"]:
        raise JaxrlError(f"{command} needs settings to try, such as --grid gamma=0.9,0.99.")
    return request


def spelt_out(config: dict[str, Any], source: str) -> dict[str, Any]:
    """Return a file's settings by their proper names, with an algorithm and an environment."""
    algorithm = match("algorithm", config.get("algorithm", MAIN_JOB["algorithm"]), ALGORITHMS)
    env = str(config.get("env", RUN_FIELDS["env"].default))
    if "env" in config and not is_users_own(env):
        env = canonical_id(env)
    names = [*RUN_FIELDS, *fields_of(ALGORITHMS[algorithm]), "algorithm", *TABLES, *space.NAMES]

    def spelt(name: str) -> str:
        if isinstance(config[name], dict) and name not in (*TABLES, "points"):
            known = ", ".join(f"[{table}]" for table in TABLES)
            raise JaxrlError(f"{source} has a table [{name}]. The only ones are {known}.")
        return match(f"{algorithm} setting in {source}:", name, names)

    own = {spelt(name): value for name, value in config.items()}
    return own | {"algorithm": algorithm, "env": env}


def build_request(defaults: dict[str, Any], flags: dict[str, Any]) -> Request:
    algorithm, env_name, settings = defaults["algorithm"], defaults["env"], defaults | flags
    env_params = dict(defaults.get("env_params", {}))
    if flags.get("env_params", {}).keys() & {"file", "layout"}:
        env_params = {k: v for k, v in env_params.items() if k not in ("file", "layout")}
    env = build_env(env_name, env_params | flags.get("env_params", {}))
    preset = {} if is_users_own(env_name) else preset_settings(algorithm, env)
    fields = fields_of(ALGORITHMS[algorithm])
    algo = ALGORITHMS[algorithm].with_defaults(
        {name: value for name, value in preset.items() if name in fields},
        **{n: typed(field, settings[n], n) for n, field in fields.items() if n in settings},
    )
    given = preset | settings
    options = {n: typed(f, given.get(n, f.default)) for n, f in RUN_FIELDS.items() if n != "env"}
    if options["initial_policy"] is not None:
        options["initial_policy"] = load_policy(
            options["initial_policy"], vars(algo).get("network")
        )
    options["sweep"] = space.read_sweep(defaults, flags, algo, env, options["seed"])
    return Request(algorithm, algo, env, settings, bool(preset), options)
