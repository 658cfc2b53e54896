"""Setting an algorithm's and an environment's parameters by name, as a sweep's points do."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Self

import jax

from jaxrl.core import values
from jaxrl.core.environment import Environment
from jaxrl.core.fingerprints import data_digest
from jaxrl.core.protocols import Algorithm
from jaxrl.core.settings import Settings
from jaxrl.core.types import Keywords, PyTree
from jaxrl.training.loop import Loop, prepared

Point = Keywords  # Its names are fields of the algorithm, `env.` and a parameter, or `total_steps`.


def hyperparameters(algo: object) -> Keywords:
    return values.own_fields(algo) if dataclasses.is_dataclass(algo) else {}


def env_part(point: Mapping[str, PyTree]) -> Keywords:
    """Return the environment's parameters that a point sets."""
    return {name[4:]: value for name, value in point.items() if name.startswith("env.")}


def label(point: Mapping[str, object]) -> str:
    return " ".join(f"{name}={values.show(value)}" for name, value in point.items())


def at_point(algo: PyTree, env: Environment, point: Point) -> tuple[Algorithm, Environment]:
    """Return the algorithm and the environment at one point. Floats may be traced."""
    of_algo = {name: value for name, value in point.items() if name in hyperparameters(algo)}
    replace = Settings.replace if isinstance(algo, Settings) else dataclasses.replace
    return (
        replace(algo, **of_algo) if of_algo else algo,
        env.with_params(**of_env) if (of_env := env_part(point)) else env,
    )


@dataclasses.dataclass(frozen=True)
class Unprepared:
    """What a user's `prepare` is called with. As under `vmap`, only swept floats will be traced."""

    arguments: tuple[Algorithm, Environment, int] = dataclasses.field(compare=False)
    key: Hashable

    @classmethod
    def create(cls, algo: Algorithm, env: Environment, total_steps: int) -> Self:
        arguments = algo, env, total_steps
        return cls(arguments, (jax.tree.structure(arguments), data_digest(arguments)))


def loop_at(loop: Loop, point: Point) -> Loop:
    """Return the loop that `train` would make at a point, whose floats may be traced."""
    if loop.unprepared is None:
        algo, env = at_point(loop.algo, loop.env, point)
    else:
        algo, env, total_steps = loop.unprepared.arguments
        algo = prepared(*at_point(algo, env, point), total_steps)
        env = loop.env.with_params(**env_part(point))
    return loop.replace(algo=algo, env=env, unprepared=None)
