"""Policies whose knowledge is in tables."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Discrete, Spec, split_mask
from jaxrl.core.types import Observation, Scalar
from jaxrl.ops import Categorical, EpsilonGreedy, action_probabilities, lookup, mask_out
from jaxrl.policies.policy import Policy
from jaxrl.policies.storage import storable


def table_shape(spec: Spec) -> tuple[int, int]:
    """Return the numbers of states and actions, or raise if either cannot be counted."""
    states, actions = spec.observation_space, spec.action_space
    if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
        raise JaxrlError(
            f"A table needs discrete observations and discrete actions, but this environment has "
            f"{states} and {actions}. Use a method with a network, such as PPO, or make the "
            "observation one number with jaxrl.wrappers.MapObservation."
        )
    return states.n, actions.n


@storable
class QTablePolicy(Policy):
    """Greedy in a table of action values. Given a key it is ε-greedy, or a softmax."""

    q_values: Array  # [states, actions]
    epsilon: Scalar
    temperature: Any = None  # If set, sampling is a softmax of Q / temperature.

    @property
    def is_stacked(self) -> bool:
        return self.q_values.ndim > 2

    def row(self, obs: Observation) -> Array:
        """Return the action values at `obs`, with forbidden actions masked out."""
        state, mask = split_mask(obs)
        return mask_out(lookup(self.q_values, state), mask)

    def distribution(self, obs: Observation) -> EpsilonGreedy | Categorical:
        row, (_, mask) = self.row(obs), split_mask(obs)
        if self.temperature is None:
            return EpsilonGreedy(row, self.epsilon, mask)
        return Categorical(mask_out(row / self.temperature, mask))

    def state_value(self, obs: Observation) -> Array:
        return self.row(obs).max(-1)

    def expected_value(self, obs: Observation) -> Array:
        """Return the mean action value when sampling, where `value` gives the best."""
        return (self.distribution(obs).probabilities * self.row(obs)).sum(-1)


@storable
class TablePolicy(Policy):
    """Fixed action probabilities, with the state values that were estimated for them."""

    table: Array  # [states, actions]
    values: Array  # [states]

    @property
    def greedy_by_default(self) -> bool:
        return False  # The probabilities are the policy.

    @property
    def is_stacked(self) -> bool:
        return self.values.ndim > 1

    @classmethod
    def create(cls, policy: Any, spec: Spec, value: Scalar = 0.0) -> Self:
        """Return the table of whatever `action_probabilities` takes."""
        states, actions = table_shape(spec)
        table = action_probabilities(policy, states, actions)
        return cls(spec, table, jnp.full(states, value, jnp.float32))

    def distribution(self, obs: Observation) -> Categorical:
        state, mask = split_mask(obs)
        chances = lookup(self.table, state)
        # An action that has no chance still beats one that is forbidden.
        return Categorical(mask_out(jnp.where(chances > 0, jnp.log(chances), -1e20), mask))

    def state_value(self, obs: Observation) -> Array:
        return lookup(self.values, split_mask(obs)[0])
