"""Policies whose knowledge is in networks."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import split_mask
from jaxrl.networks import Network
from jaxrl.ops import Categorical, EpsilonGreedy, Gaussian, Moments, mask_out
from jaxrl.policies.policy import Policy
from jaxrl.policies.storage import storable


class NeuralPolicy(Policy):
    """Weights, with the normalisation that they were trained under."""

    params: Any
    observation_moments: Moments | None
    reward_scale: Array  # Networks estimate values in units of this.

    @property
    def is_stacked(self) -> bool:
        return jnp.ndim(self.reward_scale) > 0

    def inputs(self, obs: Any) -> Any:
        """Return observations as the networks see them."""
        moments, (obs, _) = self.observation_moments, split_mask(obs)
        return obs if moments is None else moments.normalize(obs)


@storable
class ActorPolicy(NeuralPolicy):
    """An actor, softmax or Gaussian, beside a separate critic."""

    actor: Network = struct.field(pytree_node=False)
    critic: Network | None = struct.field(pytree_node=False)

    def distribution(self, obs: Any) -> Categorical | Gaussian:
        outputs: Any = self.actor.apply({"params": self.params["actor"]}, self.inputs(obs))
        if "log_std" in self.params:
            return Gaussian(outputs, jnp.broadcast_to(self.params["log_std"], outputs.shape))
        return Categorical(mask_out(outputs, split_mask(obs)[1]))

    def scaled_value(self, obs: Any) -> Array:
        """Return the critic's output, in units of `reward_scale`."""
        if self.critic is None:
            raise JaxrlError("This policy was trained without a critic, so it has no values.")
        outputs: Any = self.critic.apply({"params": self.params["critic"]}, self.inputs(obs))
        return outputs[..., 0]

    def state_value(self, obs: Any) -> Array:
        return self.reward_scale * self.scaled_value(obs)


@storable
class QPolicy(NeuralPolicy):
    """Greedy in a network's action values or, given a key, ε-greedy."""

    epsilon: Array
    network: Network = struct.field(pytree_node=False)

    def scaled_q_values(self, obs: Any) -> Any:
        """Return the network's outputs, [..., actions], in units of `reward_scale`."""
        outputs: Any = self.network.apply({"params": self.params}, self.inputs(obs))
        return mask_out(outputs, split_mask(obs)[1])

    def distribution(self, obs: Any) -> EpsilonGreedy:
        return EpsilonGreedy(self.scaled_q_values(obs), self.epsilon, split_mask(obs)[1])

    def state_value(self, obs: Any) -> Array:
        return self.reward_scale * self.scaled_q_values(obs).max(-1)
