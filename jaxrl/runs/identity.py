"""A run's identity: whatever decides its result. An edit changes it, and an upgrade does not.

A record is that identity as plain data, which is what a folder's config.json holds. Its settings
are a result's `config`. The rest, its `provenance`, says how to compare them after an upgrade.
"""

import dataclasses
import itertools
import math
import reprlib
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment, layers
from jaxrl.core.fingerprints import (
    Fingerprint,
    data_digest,
    digest,
    env_digest,
    own_source_digest,
    program_digest,
    users_source,
)
from jaxrl.core.protocols import Algorithm
from jaxrl.core.settings import Default, Settings
from jaxrl.core.types import Keywords, PyTree
from jaxrl.execution import programs
from jaxrl.networks import images
from jaxrl.runs.groups import Group
from jaxrl.runs.versions import versions
from jaxrl.training import points
from jaxrl.training.agent import Scoring

FORMAT = 7
Record = Keywords
PROVENANCE = (
    *("format", "versions", "earlier_versions", "defaults", "schedules", "code", "extended_from"),
)
# These change the numbers that a seed gives.
_JAX_SETTINGS = "jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable"
OWN_CODE = "code of jaxrl"  # The name of the part that trains, if none of it is a user's.
_EVAL_CODE = "evaluation environment"


def describe(algo: Algorithm, env: Environment, **settings: Any) -> Record:
    """Return everything that was asked for, in a form that JSON holds."""
    fields = points.hyperparameters(algo)
    if "learning_rate" in getattr(algo, "ignored_fields", ()):  # The optimiser has its own.
        fields |= {"learning_rate": None, "anneal_learning_rate": None}
    found = images.layouts(env.spec.observation_space, fields.get("image_layout", "auto"))
    readings = [f"{part} as {images.WORDS[reading]}" for part, reading in found]
    return plain(
        {
            "algorithm": type(algo).__name__,
            "algorithm_is_built_in": _is_built_in(algo),
            "hyperparameters": fields,
            **describe_env(env),
            "wrappers": _wrappers(env),
            "images": readings if "image_layout" in fields and fields["network"] is None else [],
            **settings,
            "jax_settings": {name: jax.config.values[name] for name in _JAX_SETTINGS},
        }
    )


def describe_env(env: Environment | None, prefix: str = "") -> Record:
    """Return a record's entries on an environment, or on one that was not given."""
    if env is None:
        return {f"{prefix}env": None, f"{prefix}env_is_built_in": None, f"{prefix}env_params": {}}
    return {
        f"{prefix}env": env.name,
        f"{prefix}env_is_built_in": env.recipe is not None,
        f"{prefix}env_params": env.params if env.recipe is None else env.recipe,
    }


def scored_task(record: Record) -> Record:
    """Return a record that has the environment of its evaluations in place of that of training."""
    if record["eval_env"] is None:
        return record
    entries = {name: record[f"eval_{name}"] for name in describe_env(None)}
    code = record.get("code", {}).get("parts", {}).get(_EVAL_CODE)
    return record | entries | {"code": {"parts": {"environment": code}}}


def _wrappers(env: Environment) -> list[str]:
    """Return the wrappers that `make` did not add, from the outside in. They are only shown."""
    around = itertools.takewhile(lambda own: own is not env.unwrapped, layers(env))
    return [type(wrapper).__name__ for wrapper in around if wrapper.recipe is None]


def data_digests(groups: Sequence[Group]) -> dict[str, str]:
    """Return hashes of the arrays that the user supplied."""
    loops, found = [group.loop for group in groups], {}
    arrays = [[leaf for leaf in jax.tree.leaves(loop.algo) if np.ndim(leaf)] for loop in loops]
    if loops[0].env.recipe is None:
        found["environment"] = [data_digest(loop.env) for loop in loops]
    if loops[0].eval_env is not None and loops[0].eval_env.recipe is None:
        found[_EVAL_CODE] = [data_digest(loops[0].eval_env)]
    if any(arrays):
        found["algorithm's arrays"] = [data_digest(own) if own else "" for own in arrays]
    if loops[0].initial_policy is not None:
        found["initial_policy"] = [data_digest(loops[0].initial_policy)]
    return {name: " ".join(dict.fromkeys(each)) for name, each in found.items()}


def provenance(
    algo: Algorithm,
    env: Environment,
    groups: Sequence[Group],
    defaults: list[str],
    scoring: Scoring,
    stored: Record | None,
) -> Record:
    """Return the rest of a record. `defaults` names the settings that nobody chose."""
    now, earlier = (
        versions(env.name),
        [*stored["earlier_versions"], stored["versions"]] if stored else [],
    )
    code: Keywords = {}
    if env.recipe is None:
        code["environment"] = _task_fingerprint(env)
    if (eval_env := groups[0].loop.eval_env) is not None and eval_env.recipe is None:
        code[_EVAL_CODE] = _task_fingerprint(eval_env)
    code[_part_name(algo, groups)] = _training_fingerprint(groups, scoring)
    return {
        "format": FORMAT,
        "versions": now,
        "earlier_versions": earlier[:-1] if earlier[-1:] == [now] else earlier,
        "defaults": {
            "source": getattr(algo, "default_source", None),
            "names": defaults,
        },
        "schedules": plain([dataclasses.asdict(group.loop.schedule) for group in groups]),
        "extended_from": stored["extended_from"] if stored else [],
        "code": {
            "parts": {name: fingerprint._asdict() for name, fingerprint in code.items()},
            "jaxrl": own_source_digest(type(algo)),
        },
    }


def kept_defaults(
    stored: Record, algo: Algorithm, env: Environment, counts: Record
) -> points.Point:
    """Return the values that a stored run took from defaults which an upgrade has changed since."""
    now, then = versions(env.name), [stored["versions"], *stored["earlier_versions"]]
    if (stored["algorithm"], stored["env"]) != (type(algo).__name__, env.name):
        return {}
    upgraded = {name for name in now for each in then if each.get(name, now[name]) != now[name]}
    same_source = stored["defaults"]["source"] == getattr(algo, "default_source", None)
    there, here = _flat(stored), _flat(describe(algo, env, **counts))
    kept = {
        name: float(there[name]) if there[name] in ("inf", "-inf") else there[name]
        for name in left_to_defaults(algo, env, counts)
        if name in stored["defaults"]["names"] and there.get(name, here.get(name)) != here.get(name)
        if (upgraded if name.startswith("env.") else "jaxrl" in upgraded and same_source)
    }
    # Sharing frames changes no result, so a run whose replay holds whole stacks goes on that way.
    if there.get("share_frames") is False and here.get("share_frames"):
        kept["share_frames"] = False
    return kept


def differences(stored: Record, asked: Record) -> list[str]:
    """Return a phrase for each way in which another run differs from the one asked for."""
    for name in ("algorithm", "env"):  # Their other settings would differ too, to no purpose.
        if stored[name] != asked[name]:
            return [f"{name} ({stored[name]} there, {asked[name]} here)"]
    there, here = _flat(stored), _flat(asked)
    # A setting that is newer than the stored run was in effect at its default.
    there = {name: here[name] for name in asked["defaults"]["names"] if name in here} | there
    changed = [name for name in here | there if there.get(name) != here.get(name)]
    if "eval_env" in changed:  # Then all that describes it has too.
        changed = [name for name in changed if not name.startswith("eval_env_")]
    # Changed settings change the digests too, so those are named only if nothing else is.
    if settings := [name for name in changed if not name.startswith("digests.")]:
        return [
            f"{name} ({reprlib.repr(there.get(name))} there, {reprlib.repr(here.get(name))} here)"
            for name in settings
        ]
    edited = [name.removeprefix("digests.") for name in changed] or _edited(stored, asked)
    return [f"the {name} (edited since)" for name in edited[:1]]


def same_task_code(a: Record, b: Record) -> bool:
    """Return whether two runs on environments of one name ran the same code, if it is a user's."""
    parts = [record.get("code", {}).get("parts", {}).get("environment") for record in (a, b)]
    if None in parts:
        return parts[0] == parts[1]
    return Fingerprint(**parts[0]).matches(Fingerprint(**parts[1]), a["versions"] != b["versions"])


def is_task_of(record: Record, env: Environment) -> bool:
    """Return whether a user's environment is the one that a run trained on, as far as is known."""
    code = {"parts": {"environment": _task_fingerprint(env)._asdict()}}
    now = {"code": code, "versions": versions(env.name)}
    return record["env"] == env.name and (record["format"] == 1 or same_task_code(record, now))


def plain(value: PyTree) -> PyTree:
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not trees.is_key(value):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no infinity.
    if value is None or isinstance(value, bool | int | float | str):
        return int(value) if isinstance(value, Default) else value
    return f"<{values.describe(value)}>"


def _edited(stored: Record, asked: Record) -> list[str]:
    if stored["format"] == 1:  # Its hashes are of how that version traced the code.
        return []
    then, now = stored["code"], asked["code"]
    upgraded = stored["versions"] != asked["versions"]
    edited = [
        name
        for name, part in now["parts"].items()
        if name not in then["parts"]
        or not Fingerprint(**part).matches(Fingerprint(**then["parts"][name]), upgraded)
    ]
    same_release = stored["versions"]["jaxrl"] == asked["versions"]["jaxrl"]
    if same_release and then["jaxrl"] != now["jaxrl"]:
        if not edited and then["parts"] != now["parts"]:  # Only source was compared.
            return [OWN_CODE]
        return [name if name == OWN_CODE else f"{name} or the {OWN_CODE}" for name in edited]
    return edited


def _task_fingerprint(env: Environment) -> Fingerprint:
    """Frames are stacked for a method's sake, and single numbers are compared by name."""
    env = env.with_params(frame_stack=1) if "frame_stack" in env.params else env
    arrays = data_digest([leaf for leaf in jax.tree.leaves(env) if np.ndim(leaf)])
    return Fingerprint(digest([env_digest(env), arrays]), digest([users_source(env), arrays]))


def _training_fingerprint(groups: Sequence[Group], scoring: Scoring) -> Fingerprint:
    def traced(group: Group, trace_id: str = "") -> list[str]:
        loop = group.loop.replace(trace_id=trace_id)
        stages = programs.trace(loop, trees.take(group.configs, 0), scoring)
        return [*map(program_digest, stages.programs), data_digest((loop.algo, loop.env))]

    loops = (group.loop for group in groups)
    source = users_source([(loop.algo, loop.env.recipe is None and loop.env) for loop in loops])
    found = list(map(traced, groups))
    # JAX does not notice when code that it has traced is edited in this process.
    if source and traced(groups[0], uuid.uuid4().hex) != found[0]:
        jax.clear_caches()
        found = list(map(traced, groups))
    return Fingerprint(digest(found), digest(source))


def _part_name(algo: Algorithm, groups: Iterable[Group]) -> str:
    if not _is_built_in(algo):
        return "algorithm"
    code = (getattr(g.loop.algo, n, None) for g in groups for n in ("network", "optimizer"))
    return "network or optimiser" if any(part is not None for part in code) else OWN_CODE


def _is_built_in(algo: Algorithm) -> bool:
    return type(algo).__module__.startswith("jaxrl.")


def left_to_defaults(algo: Algorithm, env: Environment, counts: Record) -> list[str]:
    """Return the names of the settings that nobody chose."""
    fields = points.hyperparameters(algo)
    chosen = algo.chosen if isinstance(algo, Settings) and algo.default_source else fields
    usual, params = plain(env.default_params), plain(env.params)
    return [
        *(name for name in fields if name not in chosen),
        *(f"env.{name}" for name in params if name in usual and usual[name] == params[name]),
        *(name for name, count in counts.items() if isinstance(count, Default)),
    ]


def _flat(record: Record) -> Record:
    flat = {}
    for name, value in record.items():
        if name == "sweep":
            # The order of a grid's axes matters.
            flat[name] = list(value.items()) if isinstance(value, dict) else value
        elif name in (*PROVENANCE, "images", "wrappers"):
            continue
        elif isinstance(value, dict):
            prefix = {"hyperparameters": "", "jax_settings": "", "env_params": "env."}.get(
                name, f"{name}."
            )
            flat |= {prefix + key: item for key, item in value.items()}
        else:
            flat[name] = value
    return flat
