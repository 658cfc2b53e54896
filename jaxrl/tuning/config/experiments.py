"""Turning an experiment file into the settings of each run."""

import itertools
from collections.abc import Iterator

from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import FilePath, Keywords
from jaxrl.tuning.config.files import TABLES, normalized
from jaxrl.tuning.config.sweeps import without_swept


def entries(config: Keywords, path: FilePath) -> Iterator[Keywords]:
    """Yield each run's settings. A block crosses its algorithms with its environments."""
    blocks = config.pop("runs", [{}])
    if not isinstance(blocks, list) or not blocks or not all(isinstance(b, dict) for b in blocks):
        raise JaxrlError(f"runs in {path} must be a list of tables. Start each with [[runs]].")
    for own in (normalized(block, path) for block in blocks):
        # What a block sets or sweeps itself replaces what the top says of that name.
        claimed = {*own, *own.get("grid", {}), *own.get("random", {})}
        claimed |= {f"env.{name}" for name in own.get("env_params", {})}
        top = without_swept(config, claimed)
        tables = {name: top[name] | own[name] for name in TABLES if name in own and name in top}
        block, axes = top | own | tables, []
        if "out" in block:
            raise JaxrlError(f"In {path}, out belongs at the top. A run's folder follows its name.")
        for one, many in (("algorithm", "algorithms"), ("env", "envs")):
            given = [each[n] for each in (own, config) for n in (one, many) if n in each]
            if (
                not given
                or given[0] == []
                or {one, many} <= own.keys()
                or {one, many} <= config.keys()
            ):
                raise JaxrlError(f"Each run in {path} needs either {one} or a list of {many}.")
            axes.append(given[0] if isinstance(given[0], list) else [given[0]])
            block.pop(many, None)
        if "name" in block and len(axes[0]) > 1:
            raise JaxrlError(
                f"In {path}, the name {block['name']!r} is given to several algorithms."
            )
        for env, algorithm in itertools.product(axes[1], axes[0]):
            yield block | {"algorithm": algorithm, "env": env}
