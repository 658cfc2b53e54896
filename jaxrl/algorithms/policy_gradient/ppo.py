"""Proximal policy optimisation."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.core import Clock, Memory, Metrics, Observation, Spec, Transition, flatten_batch
from jaxrl.core.settings import setting, when
from jaxrl.policies import ActorPolicy

_PENALTY = when(objective="kl-penalty")


class PPOState(struct.PyTreeNode):
    policy: ActorPolicy  # The actor and the critic, with their normalisation.
    opt_state: optax.OptState
    reward_stats: ops.RewardStats | None
    kl_coef: Array


class Sample(NamedTuple):
    """Steps of a rollout, ready to be learned from. Each array is [steps, ...]."""

    obs: Observation
    action: Array
    old: ops.ActorDistribution  # π_old(· | s), which the action was sampled from.
    log_prob: Array  # log π_old(a | s)
    advantage: Array
    target: Array  # The λ-return, for the critic.


class PPO(shared.DeepSettings):
    """Proximal policy optimisation (Schulman et al., 2017).

    Each rollout is reused for several epochs of minibatch steps, on an objective that keeps the
    policy near the one that collected it: by clipping probability ratios, or by a KL penalty.
    It inherits gamma, learning_rate, the networks' sizes, and normalisation, which is on.

    >>> import jax, jaxrl
    >>> env, key = jaxrl.make("Maze", layout="S..G"), jax.random.key(0)
    >>> trained = jaxrl.train(PPO(num_steps=16), env, key, total_steps=2000)
    >>> int(trained.policy.act(0))  # East, towards the goal.
    1
    """

    num_envs: int = 8
    num_steps: int = 128
    num_epochs: int = setting(4, "Passes over each rollout.", 1, 10_000)
    num_minibatches: int = setting(4, "Minibatches in a pass.", 1, check=shared.check_minibatches)
    gae_lambda: float = setting(0.95, "GAE's λ: 0 is one-step TD, 1 is Monte Carlo.", 0, 1)
    clip_eps: float = setting(0.2, "Probability ratios are clipped to 1 ± this.", schedule=True)
    value_coef: float = setting(0.5, "Weight of the critic's loss.")
    entropy_coef: float = setting(0.01, "Weight of the entropy bonus.", schedule=True)
    objective: Literal["clip", "kl-penalty"] = setting("clip", "What limits the policy's change.")
    kl_coef: float = setting(1.0, "The KL penalty's weight β, or its first value.", used=_PENALTY)
    adaptive_kl: bool = setting(True, "Halve or double β to reach kl_target.", used=_PENALTY)
    kl_target: float = setting(
        0.01, "The KL divergence to aim for.", used=when(objective="kl-penalty", adaptive_kl=True)
    )
    value_clip: float | None = setting(None, "Clip the change in each value to ± this.")
    max_kl: float | None = setting(None, "End an update's epochs once approx_kl is above this.")
    shared_torso: bool = setting(False, "Put the actor and the critic on one torso.")
    recurrent: bool = setting(False, "Add a GRU, as wide as the last hidden layer.")
    normalization_fraction: float = setting(
        1.0, "Share of the budget over which the observation normaliser is updated.", 0, 1
    )
    simulator_defaults = dict(
        num_epochs=10,
        num_minibatches=8,
        learning_rate=5e-4,
        gamma=0.995,
        gae_lambda=0.98,
        entropy_coef=0.0,
        normalization_fraction=0.5,
    )

    def init(self, key: Array, spec: Spec) -> PPOState:
        policy = shared.init_actor_critic(
            self, key, spec, recurrent=self.recurrent, shared_torso=self.shared_torso
        )
        opt_state, stats = shared.init_optimizer(self, policy), shared.init_reward_stats(self)
        return PPOState(policy, opt_state, stats, jnp.float32(self.kl_coef))

    def act(
        self, state: PPOState, memory: Memory, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, Memory, shared.ActorStep]:
        """Sample an action, from `noise` in place of a key. `memory` is None unless recurrent."""
        distribution, next_memory = state.policy.observe(memory, obs)
        sample = distribution.sample(noise)
        extras = shared.ActorStep(distribution, sample, memory, next_memory)
        return state.policy.to_action(sample), next_memory, extras

    def update(
        self, state: PPOState, rollout: Transition, key: Array, clock: Clock
    ) -> tuple[PPOState, Metrics]:
        """Learn from one rollout, whose arrays are [num_steps, num_envs, ...]."""
        # 1. Divide rewards by the running RMS of the return. `scaled_value` is in those units too.
        policy, reward_stats = shared.update_reward_scale(
            state.policy, state.reward_stats, rollout, gamma=self.gamma
        )
        rewards = rollout.reward / policy.reward_scale

        # 2. Estimate advantages. A truncated episode is bootstrapped, and a terminated one is not.
        values, next_values = shared.rollout_values(policy, rollout)
        ends = rollout.terminated, rollout.truncated
        advantages = ops.gae(
            rewards, values, next_values, *ends, gamma=self.gamma, gae_lambda=self.gae_lambda
        )
        targets = values + advantages
        obs, _ = shared.policy_inputs(rollout)  # If recurrent, each has its hidden state.
        old, action = rollout.extras.distribution, rollout.extras.sample  # As `act` kept them.
        samples = flatten_batch(Sample(obs, action, old, old.log_prob(action), advantages, targets))

        # 3. Take a gradient step on each of num_epochs × num_minibatches shuffled minibatches.
        # If recurrent, they hold whole sequences, and gradients flow back through time.
        optimizer = shared.make_optimizer(self, clock)  # Clipping and Adam, at the annealed rate.

        def learn(state: PPOState, minibatch: Sample) -> tuple[PPOState, Metrics]:
            policy, opt_state = state.policy, state.opt_state
            loss = shared.scheduled(self, opt_state).loss  # Any schedule gives its present value.
            grads, metrics = shared.gradient(loss, policy, minibatch, kl_coef=state.kl_coef)
            policy, opt_state = shared.gradient_step(optimizer, policy, opt_state, grads)
            policy = shared.clip_std(policy)  # A Gaussian stays no wider than the action's range.
            return state.replace(policy=policy, opt_state=opt_state), metrics

        state = state.replace(policy=policy, reward_stats=reward_stats)
        state, metrics = shared.run_epochs(self, learn, state, samples, key, max_kl=self.max_kl)
        metrics["explained_variance"] = ops.explained_variance(values, targets)

        # 4. With a KL penalty, double or halve β if the KL is off its target by a factor of 1.5.
        if self.objective == "kl-penalty":
            whole = shared.as_one_minibatch(self, samples)
            kl = whole.old.kl(state.policy.distribution(whole.obs)).mean()
            metrics |= {"kl": kl, "kl_coef": state.kl_coef}
            if self.adaptive_kl:
                state = state.replace(kl_coef=ops.adapt_kl_coef(state.kl_coef, kl, self.kl_target))

        # 5. Update the observation normaliser. Any earlier, and the ratios would not start at 1.
        is_open = clock.progress <= self.normalization_fraction
        policy = shared.update_observation_stats(state.policy, rollout, where=is_open)
        return state.replace(policy=policy), metrics

    def loss(self, policy: ActorPolicy, samples: Sample, kl_coef: Array) -> tuple[Array, Metrics]:
        """Return the loss on one minibatch, and its metrics.

        `policy` holds the weights that are being differentiated. `samples` is the minibatch, which
        is constant. `kl_coef` is the present β, which only the KL penalty uses.
        """
        distribution, values = policy.distribution_and_value(samples.obs)
        log_ratios = distribution.log_prob(samples.action) - samples.log_prob
        ratios, advantages = jnp.exp(log_ratios), ops.standardize(samples.advantage)
        if self.objective == "clip":  # −mean(min(ρA, clip(ρ, 1 ± ε)A))
            policy_loss = ops.clipped_surrogate_loss(ratios, advantages, clip_eps=self.clip_eps)
        else:  # −mean(ρA − β KL(π_old ‖ π))
            kl = samples.old.kl(distribution)
            policy_loss = ops.kl_penalty_loss(ratios, advantages, kl, kl_coef=kl_coef)
        old_values = samples.target - samples.advantage
        value_loss = ops.clipped_value_loss(
            values, old_values, samples.target, clip=self.value_clip
        )
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": ops.approximate_kl(log_ratios),
            "clip_fraction": (jnp.abs(ratios - 1) > self.clip_eps).mean(),
        }

    def policy(self, state: PPOState) -> ActorPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        """Draw the `noise` of many calls to `act`, and the `key` of each `update`, in advance."""
        return shared.on_policy_noise(self, key, spec.sample_space(), iterations)

    def first_memory(self, state: PPOState) -> Memory:
        return state.policy.blank_memory(self.num_envs)

    def adopt(self, state: PPOState, policy: ActorPolicy) -> PPOState:
        """Start from a trained policy."""
        return shared.warm_start(state, policy)
