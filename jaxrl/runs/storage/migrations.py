"""Reading the records and checkpoints of earlier formats as those of today."""

import json
import math
import re
from importlib import resources

import numpy as np

from jaxrl.core.environment import Environment
from jaxrl.core.fingerprints import data_digest
from jaxrl.core.protocols import Algorithm
from jaxrl.execution.waves import Arrays
from jaxrl.networks import images
from jaxrl.runs.identity import Record, describe_env
from jaxrl.training.loop import Loop, noise_bytes, stacked_frames
from jaxrl.training.schedule import Limits, Schedule
from jaxrl.training.vector_env import MAX_START_BYTES, is_costly, start_bytes

# Format 1 stored no schedule. These are the constants that it was planned with.
_FORMAT_1_LIMITS = Limits(points=100, block_steps=128, block_bytes=1 << 17)
_ROUNDING = "states.rounding"
# Parts of an agent's state that have another name since format 3. Where an old name has several new
# ones, it takes each that the algorithm and the environment at hand have.
_RENAMED = [
    (r"\.state\.rewards\.", ".state.reward_stats."),
    (r"\.state\.optimizer_state\.", ".state.opt_state."),
    (r"\.state\.optimizer_state\.critics\.", ".state.critic_opt_state."),
    (r"\.state\.optimizer_state\.rest\.", ".state.actor_opt_state."),
    (r"\.state\.memo\.", ".state.previous."),
    (r"\.state\.memo$", ".state.tables"),
    # RandomMaze and MaximizationBias counted their own steps. The second's state was that count.
    (r"(\.env_state(\.0)?)\.(walls|agent|goal)$", r"\1.0.\3"),
    (r"(\.env_state(\.0)?)(\.time)?$", r"\1.1"),
    (r"\.env_state$", ".env_state.0"),
]


def upgraded(stored: Record) -> Record:
    """Return a record with every entry that today's have. `format` still says what it was."""
    if stored["format"] < 4:
        unset = {"eval_every": None, "stop_at": None, **describe_env(None, "eval_")}
        stored = stored | unset | {"wrappers": [], "extended_from": []}
    if stored["format"] > 1:
        return stored
    record, digests = dict(stored), dict(stored.get("digests", {}))
    record.pop("tile_width", None)
    parts = {}
    if "environment" in digests:  # Hashes of programs and of arrays take turns.
        hashes = re.findall(r"\b[0-9a-f]{32}\b", digests["environment"])
        digests["environment"] = " ".join(dict.fromkeys(hashes[1::2]))
        parts["environment"] = {"program": hashes[0], "source": None}
    record["algorithm_is_built_in"] = digests.pop("algorithm", None) is None
    digests.pop("network or optimiser", None)
    if any(str(value).startswith("<") for value in record.get("env_params", {}).values()):
        record["env_is_built_in"] = False  # It was built with an object.
    if re.match("navix/(Fetch|GoToDoor|GoToObject|PutNear)", record.get("env", "")):
        record["env_params"] = record["env_params"] | {"observe_mission": False}
    unknown: Record = {"defaults": {"source": None, "names": []}, "schedules": None, "images": []}
    return record | unknown | {"digests": digests, "earlier_versions": [], "code": {"parts": parts}}


def completed_by_call(record: Record, algo: Algorithm, env: Environment) -> Record:
    """Return a record with what earlier formats left out, taken from the call that repeats it."""
    if record["format"] == 1:
        record = _completed_format_1(record, algo, env)
    is_stacked = "frame_stack" in record["env_params"] or "frame_stack" in str(record["sweep"])
    is_new = (
        record["format"] < 5 if is_stacked else record["format"] < 6 and stacked_frames(env)[0] > 1
    )
    if is_new and hasattr(algo, "share_frames"):
        record = record | {"hyperparameters": record["hyperparameters"] | {"share_frames": False}}
    return record


def _completed_format_1(record: Record, algo: Algorithm, env: Environment) -> Record:
    fields, params = dict(record["hyperparameters"]), dict(record["env_params"])
    text = (resources.files(__package__) / "format-1-defaults.json").read_text("utf-8")
    tables, source = json.loads(text), getattr(algo, "default_source", None)
    defaults = tables["run"] | tables.get(record["algorithm"], {})
    if source == "preset":
        defaults |= tables.get(f"{record['algorithm']} {record['env']}", {})
    names = [name for name, value in defaults.items() if (record | fields).get(name) == value]
    if hasattr(algo, "image_layout"):
        fields["image_layout"] = images.plainest(env.spec.observation_space, "cropped")
    if "learning_rate" in getattr(algo, "ignored_fields", ()):
        fields |= {"learning_rate": None, "anneal_learning_rate": None}
    digests = record["digests"]
    if env.recipe is None and "environment" not in digests:  # An id, built with an object.
        params = {name: value for name, value in params.items() if name in env.params}
        digests = digests | {"environment": data_digest(env)}
    names += ["image_layout", "env.observe_mission"]
    changes = dict(hyperparameters=fields, env_params=params, digests=digests)
    return record | changes | {"defaults": {"source": source, "names": names}}


def schedule_of(record: Record, group: int, loop: Loop) -> Schedule:
    """Return the schedule that one of a stored run's groups has, if it has that budget."""
    own = loop.schedule
    if record["schedules"] is None:
        size = noise_bytes(loop.algo, loop.env)
        if loop.env.name == "MaximizationBias":  # Its start was one int32, and is now two.
            size -= 4 * own.steps_per_iteration
        if (start := start_bytes(loop.env)) <= MAX_START_BYTES and is_costly(loop.env.reset):
            size += (start - 8) * own.steps_per_iteration  # Those too were drawn, not just keys.
        return Schedule.plan(
            own.total_steps, loop.algo.num_envs, loop.algo.num_steps, size, _FORMAT_1_LIMITS
        )
    if not record["schedules"][group:]:
        return own
    fields = record["schedules"][group]
    stored = Schedule(**fields | {"earlier": tuple(fields.get("earlier", ()))})
    fits = (stored.iterations, stored.total_steps) == (own.iterations, own.total_steps)
    return stored if fits else own


def renamed(tiles: Arrays, wanted: Arrays) -> Arrays:
    """Return stored states under the names that today's state, `wanted`, has for their arrays."""

    def names(old: str) -> list[str]:
        candidates = (re.sub(pattern, new, old) for pattern, new in _RENAMED)
        return [old] if old in wanted else [name for name in candidates if name in wanted] or [old]

    tiles = _with_episode_ring(tiles, wanted)
    tiles = {name: array for old, array in tiles.items() for name in names(old)}
    # This has an entry for each metric, and before format 4 the numbers in `info` were no metrics.
    if _ROUNDING in tiles and tiles[_ROUNDING].shape[-1] != wanted[_ROUNDING].shape[-1]:
        del tiles[_ROUNDING]
    for name in (name for name in tiles.keys() & wanted.keys() if name.endswith(".frames.ring")):
        shape, size = tiles[name].shape, wanted[name].shape[-1]  # Format 5's frames are not flat.
        axis = next((i for i in range(len(shape)) if math.prod(shape[i:]) == size), 0)
        tiles[name] = tiles[name].reshape(*shape[:axis], -1)
    return tiles


def _with_episode_ring(tiles: Arrays, wanted: Arrays) -> Arrays:
    """Before format 6, a Monte Carlo method held its latest transitions in the order of time."""
    ring = "states.agent.state.episode_buffer"
    if f"{ring}.cursor" not in wanted or f"{ring}.cursor" in tiles or not tiles:
        return tiles
    pattern = re.compile(r"states\.agent\.state\.(?:memo|backlog|episode_buffer)\.steps\.(.*)")
    old = {found[1]: x for name, x in tiles.items() if (found := pattern.fullmatch(name))}
    new = {name: x for name, x in tiles.items() if not pattern.fullmatch(name)}
    agents = tiles["states.agent.healthy_iterations"].shape
    own = (f"{ring}.", "states.agent.state.visited.")
    new |= {
        n: np.zeros((*agents, *x.shape), x.dtype) for n, x in wanted.items() if n.startswith(own)
    }
    if "states.agent.state.visited.episode" in new:
        new["states.agent.state.visited.episode"] += 1
    if old:  # With a time limit of 1, there were none.
        old |= {"returns": old["reward"], "ended": old["terminated"] | old["truncated"]}
        count = old["ended"].shape[-2]
        for name in (name for name in old if f"{ring}.steps.{name}" in new):
            new[f"{ring}.steps.{name}"][(*[slice(None)] * len(agents), slice(count))] = old[name]
        new[f"{ring}.cursor"][...] = count
        ages = np.arange(count)[::-1, None]
        new[f"{ring}.waiting"][...] = np.where(old["ended"], ages, count).min(-2)
    return new


def with_all_scores(finished: Arrays, wanted: Arrays) -> Arrays:
    """Return finished agents, with NaN for any metric or score that their release did not have."""
    agents = len(finished["finished.mean_return"])
    missing = {name: like for name, like in wanted.items() if name not in finished}
    return finished | {n: np.full((agents, *x.shape), np.nan, x.dtype) for n, x in missing.items()}
