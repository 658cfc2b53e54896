"""Parallelised Q-network."""

from typing import NamedTuple

import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Memory, Metrics, Observation, Spec, Transition, flatten_batch
from jaxrl.core.settings import setting
from jaxrl.networks import Activation
from jaxrl.policies import QPolicy


class PQNState(struct.PyTreeNode):
    policy: QPolicy
    opt_state: optax.OptState
    reward_stats: ops.RewardStats | None


class Step(NamedTuple):
    """What `act` keeps for `update`."""

    choice: Array  # The index of the action.
    memory: Memory = None  # If recurrent, the hidden state before the observation, and after it.
    next_memory: Memory = None


class Sample(NamedTuple):
    """Steps of a rollout, each [steps, ...]."""

    obs: Observation
    action: Array
    target: Array  # The λ-return.


class PQN(shared.DeepSettings):
    """Q(λ) on many environments at once, with no replay or target (Gallici et al., 2025).

    Layer normalisation keeps bootstrapping stable, and parallel environments give the variety that
    replay would. An agent is then only its weights, so thousands fit in memory.

    >>> import jax, jaxrl
    >>> env, key = jaxrl.make("Maze", layout="S..G"), jax.random.key(0)
    >>> trained = jaxrl.train(PQN(num_steps=4), env, key, total_steps=8000)
    >>> int(trained.policy.act(0))  # East, towards the goal.
    1
    """

    num_envs: int = 32
    num_steps: int = 16
    activation: Activation = "relu"
    max_grad_norm: float = 10.0
    num_epochs: int = setting(2, "Passes over each rollout.", 1, 10_000)
    num_minibatches: int = setting(4, "Minibatches in a pass.", 1, check=shared.check_minibatches)
    td_lambda: float = setting(0.65, "0 is one-step Q-learning, 1 is Monte Carlo.", 0, 1)
    epsilon_start: float = setting(1.0, "Chance of a random action at the start.", 0, 1)
    epsilon_end: float = setting(0.05, "Chance of a random action in the end.", 0, 1)
    exploration_fraction: float = setting(0.2, "Share of the budget over which ε falls.", 0, 1)
    recurrent: bool = setting(False, "Add a GRU, as wide as the last hidden layer.")

    def init(self, key: Array, spec: Spec) -> PQNState:
        policy = shared.init_q_network(
            self, key, spec, epsilon=self.epsilon_end, layer_norm=True, recurrent=self.recurrent
        )
        return PQNState(policy, shared.init_optimizer(self, policy), shared.init_reward_stats(self))

    def act(
        self, state: PQNState, memory: Memory, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, Memory, Step]:
        explorer = state.policy.replace(epsilon=shared.linear_epsilon(self, clock))
        distribution, next_memory = explorer.observe(memory, obs)
        index = distribution.sample(noise)
        return explorer.to_action(index), next_memory, Step(index, memory, next_memory)

    def update(
        self, state: PQNState, rollout: Transition, key: Array, clock: Clock
    ) -> tuple[PQNState, Metrics]:
        """Learn from one rollout, whose arrays are [num_steps, num_envs, ...]."""
        policy, reward_stats = shared.update_reward_scale(
            state.policy, state.reward_stats, rollout, gamma=self.gamma
        )
        policy = shared.update_observation_stats(policy, rollout)

        obs, next_obs = shared.policy_inputs(rollout)  # If recurrent, each has its hidden state.
        targets = ops.lambda_returns(
            rollout.reward / policy.reward_scale,
            policy.scaled_q_values(next_obs).max(-1),
            rollout.terminated,
            rollout.truncated,
            gamma=self.gamma,
            td_lambda=self.td_lambda,
        )
        samples = flatten_batch(Sample(obs, rollout.extras.choice, targets))
        optimizer = shared.make_optimizer(self, clock)

        def learn(state: PQNState, minibatch: Sample) -> tuple[PQNState, Metrics]:
            grads, (loss, q_values) = shared.gradient(self.loss, state.policy, minibatch)
            stepped = shared.gradient_step(optimizer, state.policy, state.opt_state, grads)
            return PQNState(*stepped, reward_stats), {"loss": loss, "mean_q": q_values}

        state = PQNState(policy, state.opt_state, reward_stats)
        state, metrics = shared.run_epochs(self, learn, state, samples, key)
        return state, metrics | {"mean_q": metrics["mean_q"] * policy.reward_scale}

    def loss(self, policy: QPolicy, samples: Sample) -> tuple[Array, tuple[Array, Array]]:
        """Return ½ mean((Q(s, a) − y)²) of `policy` on a minibatch, and that with each Q(s, a)."""
        q_values = ops.pick(policy.scaled_q_values(samples.obs), samples.action)
        loss = ops.value_loss(q_values, samples.target)
        return loss, (loss, q_values)

    def policy(self, state: PQNState) -> QPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        return shared.on_policy_noise(self, key, spec.sample_space(jointly=True), iterations)

    def first_memory(self, state: PQNState) -> Memory:
        return state.policy.blank_memory(self.num_envs)

    def adopt(self, state: PQNState, policy: QPolicy) -> PQNState:
        return shared.warm_start(state, policy)
