"""What `sweep` and `tune` search, from flags or a config file's tables."""

import math
import re
from collections.abc import Iterable, Mapping

from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, match, spelling
from jaxrl.core.protocols import Algorithm
from jaxrl.core.ranges import Range
from jaxrl.core.settings import fields_of
from jaxrl.core.types import Keywords, PyTree
from jaxrl.runs.sweep import Sweep, SweepLike, check_size, sweepable
from jaxrl.tuning.config.values import literal, parse_value
from jaxrl.tuning.search import random_search

KEYS = ("grid", "random", "samples", "points")
SAMPLES = 32
_TOP_LEVEL_COMMA = re.compile(r",(?![^\[(]*[\])])")


def read_sweep(
    config: Mapping[str, PyTree],
    flags: Mapping[str, PyTree],
    algo: Algorithm,
    env: Environment,
    seed: int,
) -> SweepLike:
    """Return the sweep. What a flag sets or sweeps replaces what the file says of that name."""
    current, fields = sweepable(algo, env, 1), fields_of(type(algo))

    def value_of(name: str, value: object) -> PyTree:
        value = value.strip() if isinstance(value, str) else value
        if value == "":
            raise JaxrlError(f"A value of {name} is empty. Separate values with single commas.")
        return parse_value(name, fields[name], value) if name in fields else literal(value)

    def listed(name: str, given: PyTree) -> list[PyTree]:
        if name == "total_steps" and re.search(r"(^|,)\s*\d{1,3},\d{3}\b", str(given)):
            raise JaxrlError(f"Commas separate values, so write {given} without any for thousands.")
        items = _TOP_LEVEL_COMMA.split(given) if isinstance(given, str) else given
        return [value_of(name, item) for item in (items if isinstance(items, list) else [items])]

    def drawn_from(name: str, given: PyTree) -> Range | list[PyTree]:
        if (
            not isinstance(given, str)
            or ":" not in given
            or not re.search(r":\s*[-+.\d]|:\s*inf", given)
        ):
            return listed(name, given)
        *scale, low, high = (part.strip().lower() for part in given.split(":"))
        if scale not in ([], ["log"], ["linear"]):
            raise JaxrlError(
                f"The range of {name} must be LOW:HIGH or log:LOW:HIGH, not {given!r}."
            )
        ends = [
            fields[name].check(name, literal(e)) if name in fields else literal(e)
            for e in (low, high)
        ]
        ends = [end[0] if isinstance(end, tuple) else end for end in ends]  # One layer's width.
        return Range(ends[0], ends[1], scale == ["log"], isinstance(current[name], int | tuple))

    def named(pairs: PyTree) -> Keywords:
        found: Keywords = {}
        for name, value in pairs:
            if (name := match("name to sweep", name, current)) in found:
                raise JaxrlError(f"{name} is swept twice.")
            found[name] = value
        return found

    fixed = {*flags, *(f"env.{name}" for name in flags.get("env_params", {}))}
    by_flag = {kind: named(_pairs(flags.get(kind, []))) for kind in ("grid", "random")}
    config = without_swept(config, fixed.union(*by_flag.values()))
    points = [named(_point_pairs(point)) for point in _points(flags, config)]
    for name in fixed & set().union(*by_flag.values(), *points):
        raise JaxrlError(f"{name} is both set and swept. Leave one of the two out.")
    grid, random = (named(_flat(config.get(kind, {}))) | own for kind, own in by_flag.items())
    grid = {name: listed(name, given) for name, given in grid.items()}
    points = [{name: value_of(name, value) for name, value in p.items()} for p in points]
    named((name, None) for name in (*grid, *random, *set().union(*points)))
    samples = flags.get("samples", config.get("samples"))
    if random:
        space = {name: drawn_from(name, given) for name, given in random.items()}
        drawn = random_search(space, SAMPLES if samples is None else literal(samples), seed)
        check_size(len(drawn) * len(points))
        points = [point | draw for point in points or [{}] for draw in drawn]
    elif "samples" in flags or (samples is not None and "random" not in config):
        raise JaxrlError("samples counts the draws of a random search, and nothing is random.")
    if not points:
        return grid or None
    check_size(len(points) * math.prod(map(len, grid.values())))
    return [point | cell for point in points for cell in Sweep(grid).points]


def without_swept(config: Mapping[str, PyTree], names: Iterable[str]) -> Keywords:
    """Return a file's settings without what they sweep of some names."""
    unwanted = {spelling(name) for name in names}

    def rest(table: PyTree) -> PyTree:
        if not isinstance(table, dict):
            return table
        return {name: value for name, value in _flat(table) if spelling(name) not in unwanted}

    left = dict(config) | {
        kind: rest(config[kind]) for kind in ("grid", "random") if kind in config
    }
    if isinstance(points := config.get("points"), list):
        left["points"] = [point for point in map(rest, points) if point]
    return left


def _pairs(given: list[str] | Mapping[str, PyTree]) -> list[tuple[str, PyTree]]:
    """Return the names and values of a flag's texts, or of a table that was given in Python."""
    return _flat(given) if isinstance(given, Mapping) else list(map(_sides, given))


def _sides(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise JaxrlError(f"Expected NAME=VALUES, such as gamma=0.9,0.99, not {text!r}.")
    return name, value


def _flat(table: Mapping[str, PyTree]) -> list[tuple[str, PyTree]]:
    """TOML reads `env.gravity = ...` as a table inside the table."""
    return [
        (f"{name}.{inner}" if inner else name, item)
        for name, value in table.items()
        for inner, item in (value.items() if isinstance(value, dict) else [("", value)])
    ]


def _points(flags: Mapping[str, PyTree], config: Mapping[str, PyTree]) -> list[PyTree]:
    points = flags.get("points", config.get("points", []))
    if not isinstance(points, list) or not all(isinstance(p, str | dict) for p in points):
        raise JaxrlError("points must be a list of tables. Start each with [[points]].")
    return points


def _point_pairs(point: str | Keywords) -> list[tuple[str, PyTree]]:
    if isinstance(point, dict):
        return _flat(point)
    return [_sides(part) for part in re.split(r"[\s,]+(?=[\w.-]+=)", point.strip())]
