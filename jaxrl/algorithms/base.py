"""The fields that all learners have, and the schedule of those that explore ε-greedily."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl.core.protocols import Clock
from jaxrl.core.settings import Settings, setting


class Learner(Settings):
    num_envs: int = setting(1, "Environments that each agent steps side by side.", 1, 1 << 20)
    num_steps: int = setting(1, "Steps of each environment between updates.", 1, 1 << 20)
    gamma: float = setting(0.99, "Discount factor.", 0, 1)
    learning_rate: float = setting(1e-3, "Step size.")
    anneal_learning_rate: bool = setting(True, "Lower the step size linearly to 0.")

    @property
    def rollout_size(self) -> int:
        """The transitions that one iteration collects."""
        return self.num_envs * self.num_steps

    @property
    def ignored_fields(self) -> dict[str, str]:
        """The fields that the others leave without effect, and when that is so."""
        return {}

    def step_size(self, clock: Clock) -> Any:
        return self.learning_rate * (1 - clock.progress if self.anneal_learning_rate else 1)


class EpsilonSchedule(Settings):
    epsilon_start: float = setting(1.0, "Chance of a random action at the start.", 0, 1)
    epsilon_end: float = setting(0.05, "Chance of a random action in the end.", 0, 1)
    exploration_fraction: float = setting(0.2, "Share of the budget over which ε falls.", 0, 1)

    def epsilon(self, clock: Clock) -> Array:
        """Return ε, which moves in a straight line from its start to its end, and stays there."""
        left = jnp.maximum(self.exploration_fraction - clock.progress, 0)
        left /= jnp.maximum(self.exploration_fraction, 1e-12)
        return self.epsilon_end + left * (self.epsilon_start - self.epsilon_end)
