"""Actor-critic methods, A2C among them."""

from typing import Literal, NamedTuple

import jax
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Metrics, Observation, Spec, Transition, flatten_batch
from jaxrl.core.settings import setting, when
from jaxrl.core.spaces import Discrete, MultiDiscrete
from jaxrl.networks import Network
from jaxrl.policies import ActorPolicy

Signal = Literal["q", "advantage", "td", "k-step", "gae"]
_WITH_Q = "q", "advantage"  # These learn Q(s, a) beside V(s).


class ActorCriticState(struct.PyTreeNode):
    policy: ActorPolicy
    opt_state: optax.OptState
    reward_stats: ops.RewardStats | None


class Sample(NamedTuple):
    """Steps of a rollout, each [steps, ...]."""

    obs: Observation
    action: Array
    advantage: Array
    target: Array  # For the critic.


class ActorCritic(shared.DeepSettings):
    """Policy gradient with a learned critic; with `signal="k-step"`, A2C (Mnih et al., 2016).

    After each rollout, θ ← θ + α Σₜ Ψₜ ∇ log π(aₜ | sₜ), where the signal Ψ is one of:

    q           Q(s, a)
    advantage   Q(s, a) − V(s)
    td          r + γV(s′) − V(s)
    k-step      r₁ + γr₂ + … + γᵏV(sₖ) − V(s), with k = `n_step`
    gae         Σₖ (γλ)ᵏ δₜ₊ₖ

    >>> import jax, jaxrl
    >>> env, key = jaxrl.make("Maze", layout="S..G"), jax.random.key(0)
    >>> trained = jaxrl.train(ActorCritic(signal="k-step"), env, key, total_steps=4000)
    >>> int(trained.policy.act(0))  # East, towards the goal.
    1
    """

    num_envs: int = 8
    num_steps: int = 16
    learning_rate: float = 2e-3
    signal: Signal = setting("gae", "What weights each action's log-probability.")
    n_step: int = setting(5, "The k of the k-step signal.", 1, used=when(signal="k-step"))
    gae_lambda: float = setting(
        0.95,
        "GAE's λ: 0 is one-step TD, 1 is Monte Carlo.",
        0,
        1,
        used=when(signal=("gae", *_WITH_Q)),
    )
    value_coef: float = setting(0.5, "Weight of the critic's loss.")
    entropy_coef: float = setting(0.001, "Weight of the entropy bonus.", schedule=True)

    def init(self, key: Array, spec: Spec) -> ActorCriticState:
        policy_key, q_key = jax.random.split(key)
        policy = shared.init_actor_critic(self, policy_key, spec)
        if self.signal in _WITH_Q:
            inputs = shared.example_input(spec), _action_input(spec, policy.zero_sample())
            q_params = self.q_network(spec).init_params(q_key, *inputs)
            policy = policy.replace(params=policy.params | {"q": q_params})
        opt_state = shared.init_optimizer(self, policy)
        return ActorCriticState(policy, opt_state, shared.init_reward_stats(self))

    def act(
        self, state: ActorCriticState, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        sample = state.policy.distribution(obs).sample(noise)
        return state.policy.to_action(sample), None, sample

    def update(
        self, state: ActorCriticState, rollout: Transition, key: Array, clock: Clock
    ) -> tuple[ActorCriticState, Metrics]:
        """Take one gradient step on a rollout, whose arrays are [num_steps, num_envs, ...]."""
        policy, reward_stats = shared.update_reward_scale(
            state.policy, state.reward_stats, rollout, gamma=self.gamma
        )
        values, next_values = shared.rollout_values(policy, rollout)
        rewards, ends = (
            rollout.reward / policy.reward_scale,
            (rollout.terminated, rollout.truncated),
        )
        if self.signal in ("td", "k-step"):
            n = 1 if self.signal == "td" else self.n_step
            returns = ops.n_step_returns(rewards, next_values, *ends, gamma=self.gamma, n=n)
            advantages = returns - values
        else:
            advantages = ops.gae(
                rewards, values, next_values, *ends, gamma=self.gamma, gae_lambda=self.gae_lambda
            )
        targets = values + advantages
        samples = flatten_batch(Sample(rollout.obs, rollout.extras, advantages, targets))

        loss = shared.scheduled(self, state.opt_state).loss
        grads, metrics = shared.gradient(loss, policy, samples)
        policy, opt_state = shared.gradient_step(
            shared.make_optimizer(self, clock), policy, state.opt_state, grads
        )
        policy = shared.update_observation_stats(shared.clip_std(policy), rollout)
        metrics = {**metrics, "explained_variance": ops.explained_variance(values, targets)}
        return ActorCriticState(policy, opt_state, reward_stats), metrics

    def loss(self, policy: ActorPolicy, samples: Sample) -> tuple[Array, Metrics]:
        """Return the loss of `policy`'s weights on a rollout's `samples`, and its metrics."""
        distribution, values = policy.distribution(samples.obs), policy.scaled_value(samples.obs)
        signals, value_loss = samples.advantage, ops.value_loss(values, samples.target)
        if self.signal in _WITH_Q:
            q_values = self.q_values(policy, samples.obs, samples.action)
            signals = q_values if self.signal == "q" else q_values - values
            value_loss += ops.value_loss(q_values, samples.target)
        policy_loss = ops.policy_gradient_loss(distribution.log_prob(samples.action), signals)
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def q_values(self, policy: ActorPolicy, obs: Observation, action: Array) -> Array:
        given = _action_input(policy.spec, action)
        outputs = self.q_network(policy.spec).run(policy.params["q"], policy.inputs(obs), given)
        return ops.pick(outputs, action) if given is None else outputs[..., 0]

    def q_network(self, spec: Spec) -> Network:
        outputs = getattr(spec.sample_space(), "n", 1)
        return shared.make_network(self, spec, outputs, output_gain=shared.SMALL_GAIN)

    def policy(self, state: ActorCriticState) -> ActorPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        return shared.on_policy_noise(self, key, spec.sample_space(), iterations)

    def adopt(self, state: ActorCriticState, policy: ActorPolicy) -> ActorCriticState:
        return shared.warm_start(state, policy)


def _action_input(spec: Spec, action: Array) -> Array | None:
    """Return an action as Q's network takes it, or None where each action has an output."""
    space = spec.sample_space()
    if isinstance(space, MultiDiscrete):
        return jax.nn.one_hot(action, max(space.sizes), dtype="float32")
    return None if isinstance(space, Discrete) else action
