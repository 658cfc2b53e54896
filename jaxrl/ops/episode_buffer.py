"""Holding steps until their episodes end, for Monte Carlo methods."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Transition
from jaxrl.core.spaces import NO_TIME_LIMIT, Spec


class EpisodeBuffer(NamedTuple):
    """The latest steps, as [time, num_envs], far enough back to hold any whole episode."""

    steps: Transition

    @classmethod
    def create(cls, spec: Spec, num_envs: int) -> Self:
        if spec.max_steps_in_episode >= NO_TIME_LIMIT:
            raise JaxrlError(
                "A Monte Carlo method holds whole episodes, and this task has no time limit. "
                "Pass max_steps_in_episode to make."
            )
        return cls(Transition.blank(spec, spec.max_steps_in_episode - 1, num_envs))

    def extend(self, batch: Transition) -> tuple[Self, Transition, Array]:
        """Return the next buffer, the held steps followed by `batch`, and which are complete.

        A step is complete when its episode ends within `batch`, so each is so exactly once. The
        end of a rollout is never taken for the end of an episode.
        """
        window = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.steps, batch)
        held, length = len(self.steps.reward), len(window.reward)
        time = jnp.arange(length)[:, None]
        complete = (time > _last(self.steps.ended)) & (time <= _last(window.ended))
        return self._replace(steps=trees.take(window, slice(length - held, None))), window, complete


def _last(flags: Array) -> Array:
    """Return the last time at which each column is true, or -1."""
    return jnp.where(flags, jnp.arange(len(flags))[:, None], -1).max(0, initial=-1)
