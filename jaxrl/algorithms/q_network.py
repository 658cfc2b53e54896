"""What DQN and PQN share: a network of action values, explored ε-greedily."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.base import EpsilonSchedule
from jaxrl.algorithms.deep import DeepLearner, DeepState
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock
from jaxrl.core.spaces import Discrete, Spec, split_mask
from jaxrl.networks import Activation
from jaxrl.policies import QPolicy, action_noise

MAX_ACTIONS = 100_000


class QNetworkLearner(EpsilonSchedule, DeepLearner):
    activation: Activation = "relu"
    max_grad_norm: float = 10.0

    def new_policy(self, key: Array, spec: Spec, **options: Any) -> QPolicy:
        space, name = spec.choice_space(jointly=True), type(self).__name__
        if not isinstance(space, Discrete):
            raise JaxrlError(
                f"{name} needs discrete actions, but this environment's are continuous. Use SAC, "
                "TD3 or a policy gradient such as PPO."
            )
        if space.n > MAX_ACTIONS:
            raise JaxrlError(
                f"{name} values every combination of actions, and {spec.action_space} has more "
                f"than its limit of {MAX_ACTIONS:,}. PPO makes each choice apart."
            )
        network = self.build_network(spec, space.n, **options)
        params = network.first_params(key, split_mask(spec.blank_observation())[0])
        epsilon = jnp.float32(self.epsilon_end)
        return QPolicy(network=network, epsilon=epsilon, **self.policy_fields(spec, params))

    def acting_noise(self, key: Array, spec: Spec, iterations: int) -> Array:
        shape = iterations, self.num_steps, self.num_envs
        return action_noise(key, spec.choice_space(jointly=True), shape)

    def act(
        self, state: DeepState, memory: None, obs: Any, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        explorer = state.policy.replace(epsilon=self.epsilon(clock))
        choice = explorer.distribution(obs).sample(noise)
        return explorer.to_action(choice), memory, choice

    def loss(self, policy: QPolicy, data: tuple[Any, ...]) -> tuple[Array, Any]:
        obs, choices, targets, *weights = data
        q_values = ops.pick(policy.scaled_q_values(obs), choices)
        loss = ops.value_loss(q_values, targets, *weights)
        return loss, (loss, q_values)
