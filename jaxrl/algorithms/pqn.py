"""Parallelised Q-network."""

import jax
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepState
from jaxrl.algorithms.epochs import WithEpochs
from jaxrl.algorithms.q_network import QNetworkLearner
from jaxrl.core import trees
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec


class PQN(QNetworkLearner, WithEpochs):
    """Q(λ) on many environments at once, with no replay or target (Gallici et al., 2025).

    Layer normalisation keeps bootstrapping stable, and parallel environments give the variety that
    replay would. An agent is then only its weights, so thousands fit in memory.

    >>> PQN(num_envs=128, num_steps=32).rollout_size
    4096
    """

    num_envs: int = 32
    num_steps: int = 16
    num_epochs: int = 2
    td_lambda: float = setting(0.65, "0 is one-step Q-learning, 1 is Monte Carlo.", 0, 1)

    def init(self, key: Array, spec: Spec) -> DeepState:
        return DeepState(**self.state_fields(self.new_policy(key, spec, layer_norm=True)))

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        action_key, update_key = jax.random.split(key)
        update_keys = jax.random.split(update_key, iterations)
        return self.acting_noise(action_key, spec, iterations), update_keys

    def update(
        self, state: DeepState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[DeepState, Metrics]:
        state = self.track_observations(self.track_rewards(state, batch), batch)
        policy = state.policy
        targets = ops.lambda_returns(
            batch.reward / policy.reward_scale,
            policy.scaled_q_values(batch.next_obs).max(-1),
            batch.terminated,
            batch.truncated,
            gamma=self.gamma,
            td_lambda=self.td_lambda,
        )
        samples = trees.flatten_batch((batch.obs, batch.extras, targets))
        state, (loss, mean_q) = self.run_epochs(state, self.loss, samples, noise, clock)
        return state, {"loss": loss, "mean_q": mean_q * policy.reward_scale}
