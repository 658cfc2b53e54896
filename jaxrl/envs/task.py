"""A task as `make` builds it: dynamics that keep no clock, inside a time limit."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from jaxrl.core import values
from jaxrl.core.environment import Environment, TimeLimit
from jaxrl.core.errors import JaxrlError, unknown
from jaxrl.core.grid import Grid
from jaxrl.core.mdp import MDP
from jaxrl.core.types import EnvState, Keywords, PyTree

LIMIT, FINITE = "max_steps_in_episode", "finite_horizon"
MAX_TIME_LIMIT = 2_000_000_000


class Dynamics(Environment):
    """An environment that leaves the counting of steps to a `Task`.

    One that needs to know the limit, as gymnax's do, has it among its own parameters.
    """

    @property
    def usual_time_limit(self) -> int:
        raise NotImplementedError

    def threshold(self, time_limit: int) -> float | None:
        """Return the mean return that counts as solved under a time limit, if any does."""
        return None

    @property
    def params(self) -> Keywords:
        return {}

    def with_params(self, **params: PyTree) -> Self:
        for name in params:
            raise self.unknown_parameter(name, self.recipe or ())
        return self

    def unknown_parameter(self, name: str, others: Iterable[str] = ()) -> JaxrlError:
        return unknown(f"{self.name} parameter", name, [*self.params, LIMIT, FINITE, *others])


class Task(TimeLimit):
    """The time limit belongs to the task, so it is a parameter, and `unwrapped` stops here."""

    env: Dynamics

    @classmethod
    def create(cls, env: Dynamics, **params: PyTree) -> Self:
        finite = (env.default_params | env.params).get(FINITE, False)
        return cls(env, env.usual_time_limit, finite).with_params(**params)

    def render(self, state: EnvState) -> np.ndarray | None:
        return self.env.render(state[0])

    @property
    def params(self) -> Keywords:
        return self.env.params | {LIMIT: self.max_steps, FINITE: self.finite_horizon}

    def with_params(self, **params: PyTree) -> Self:
        own = {LIMIT, FINITE} - self.env.params.keys()
        env = self.env.with_params(**{n: value for n, value in params.items() if n not in own})
        # The usual limit may follow another parameter, such as a maze's size.
        is_usual = self.max_steps == self.env.usual_time_limit
        limit = params.get(LIMIT, env.usual_time_limit if is_usual else self.max_steps)
        return self.replace(
            env=env,
            max_steps=values.whole(LIMIT, limit, 1, MAX_TIME_LIMIT),
            finite_horizon=values.flag(FINITE, params.get(FINITE, self.finite_horizon)),
        )

    @property
    def default_params(self) -> Keywords:
        return {FINITE: False} | self.env.default_params

    @property
    def recipe(self) -> Keywords | None:
        return None if self.env.recipe is None else self.env.recipe | self.params

    @property
    def solved_return(self) -> float | None:
        return self.env.threshold(self.max_steps)

    @property
    def unwrapped(self) -> Self:
        return self

    @property
    def mdp(self) -> MDP:
        """The task's table. One without has no such attribute."""
        return self.env.mdp  # type: ignore[attr-defined]

    @property
    def grid(self) -> Grid | None:
        """How to draw the table's states, if it has them on a grid."""
        return getattr(self.env, "grid", None)
