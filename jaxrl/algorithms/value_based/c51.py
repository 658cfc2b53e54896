"""Categorical DQN."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.value_based.dqn import DQNState
from jaxrl.core import Clock, Metrics, Observation, Scalar, Spec, Transition
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import setting
from jaxrl.ops import loops
from jaxrl.policies import CategoricalPolicy


class C51State(DQNState):
    policy: CategoricalPolicy
    # [2, num_envs]: the lowest and the highest discounted sum of an episode's latest rewards.
    extremes: Array


class Sample(NamedTuple):
    """A batch from replay, ready to be learned from. Each array is [batch_size, ...]."""

    obs: Observation
    action: Array
    target: Array  # A probability for each atom.
    weight: Scalar  # The importance weight under prioritised replay, and else 1.


def _check_bounds(algo: "C51") -> None:
    low, high = algo.v_min, algo.v_max
    if (low is None) != (high is None):
        raise JaxrlError("Give both v_min and v_max, or neither.")
    if isinstance(low, float) and isinstance(high, float) and low >= high:
        raise JaxrlError(f"v_min={low:g} must be below v_max={high:g}.")


class C51(shared.DQNSettings):
    """Categorical DQN (Bellemare et al., 2017); with DQN's options on, Rainbow.

    For each action the network gives a probability to each of `num_atoms` evenly spaced returns.
    The paper fixes their range. Here it widens to hold the returns that are seen, unless `v_min`
    and `v_max` are given. It inherits DQN's fields.

    >>> import jaxrl
    >>> env, algo = jaxrl.make("Maze", layout="S..G"), C51(gamma=0.5, target_period=100)
    >>> policy = jaxrl.train(algo, env, jax.random.key(0), total_steps=8000).policy
    >>> round(float(policy.quantiles(2, [0.5])[1, 0]), 1)  # The median, of a step to the goal.
    -1.0
    """

    normalize_rewards: bool = setting(
        False, "It has no effect.", used=lambda _: "in C51, whose atoms follow the returns' size"
    )
    num_atoms: int = setting(51, "Returns that each action gives a probability to.", 2, 1024)
    v_min: float | None = setting(None, "The lowest atom. By default it is found.", -1e30, 1e30)
    v_max: float | None = setting(None, "The highest atom.", -1e30, 1e30, check=_check_bounds)

    def init(self, key: Array, spec: Spec) -> C51State:
        zero, extremes = jnp.float32(0), jnp.zeros((2, self.num_envs), jnp.float32)
        policy = shared.init_dqn_policy(
            self, key, spec, CategoricalPolicy, atoms=self.num_atoms, low=zero, high=zero
        )
        return C51State.create(self, self.widen(policy, zero), extremes=extremes)

    def act(
        self, state: C51State, memory: None, obs: Observation, noise: Array, clock: Clock
    ) -> tuple[Array, None, Array]:
        index = shared.explorer(self, state.policy, clock).distribution(obs).sample(noise)
        return state.policy.to_action(index), None, index

    def update(
        self, state: C51State, rollout: Transition, noise: Array, clock: Clock
    ) -> tuple[C51State, Metrics]:
        """Widen the support to hold a rollout's returns, and then go on as DQN does."""

        def extend(extremes: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, ended = step
            earlier = jnp.stack([jnp.minimum(extremes[0], 0), jnp.maximum(extremes[1], 0)])
            extremes = reward + self.gamma * earlier
            return jnp.where(ended, 0, extremes), extremes

        extremes, returns = loops.scan(extend, state.extremes, (rollout.reward, rollout.ended))
        state = state.replace(policy=self.widen(state.policy, returns), extremes=extremes)
        state = shared.store_rollout(self, state, rollout)
        state, metrics = shared.run_updates(self, self.learn, state, noise, clock)
        return shared.update_target(self, state), metrics

    def learn(self, state: C51State, randoms: Array, clock: Clock) -> tuple[C51State, Metrics]:
        """Take one gradient step on a batch from replay, which `randoms` chooses."""
        online, target = state.policy, state.policy.replace(params=state.target_params)
        slots, weights = shared.draw_slots(self, state, randoms, clock)
        batch, discounts = shared.sample_batch(self, state.replay, slots)

        # 1. Each atom z of the best next action's distribution moves to r + γz. Its probability is
        # then shared between the two atoms nearest to that.
        best = (online if self.double else target).scaled_q_values(batch.next_obs).argmax(-1)
        chances = jax.nn.softmax(ops.pick_row(target.logits(batch.next_obs), best))
        returns = ops.distributional_targets(
            batch.reward, online.support, batch.terminated, gamma=discounts
        )
        targets = ops.project(returns, chances, online.support)

        # 2. Minimise the cross-entropy with that distribution.
        samples = Sample(batch.obs, batch.action, targets, weights)
        grads, (losses, q_values) = shared.gradient(self.loss, online, samples)
        optimizer = shared.make_optimizer(self, clock)
        policy, opt_state = shared.gradient_step(optimizer, online, state.opt_state, grads)

        # 3. Past a time limit, values can exceed any return that is seen, so targets count too.
        policy = self.widen(policy, (chances * returns).sum(-1))
        state = state.replace(policy=policy, opt_state=opt_state)
        metrics = {"loss": (weights * losses).mean(), "mean_q": q_values.mean()}
        return shared.update_priorities(self, state, slots, losses), metrics

    def loss(self, policy: CategoricalPolicy, samples: Sample) -> tuple[Array, tuple[Array, Array]]:
        """Return the weighted mean cross-entropy, and beside it each sample's, and each Q(s, a)."""
        logits = ops.pick_row(policy.logits(samples.obs), samples.action)
        losses = optax.softmax_cross_entropy(logits, samples.target)
        q_values = (jax.nn.softmax(logits) * policy.support).sum(-1)
        return (samples.weight * losses).mean(), (losses, q_values)

    def widen(self, policy: CategoricalPolicy, returns: Array) -> CategoricalPolicy:
        """Return the policy with a support that holds `returns`, or with the one that was given."""
        if self.v_min is not None and self.v_max is not None:
            return policy.replace(low=jnp.float32(self.v_min), high=jnp.float32(self.v_max))
        low, high = jnp.minimum(policy.low, returns.min()), jnp.maximum(policy.high, returns.max())
        return policy.replace(low=low, high=high)

    def policy(self, state: C51State) -> CategoricalPolicy:
        return state.policy

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Array]:
        return shared.dqn_noise(self, key, spec, iterations)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        return shared.cap_buffer_size(self, total_steps)

    def adopt(self, state: C51State, policy: CategoricalPolicy) -> C51State:
        state = state.replace(policy=state.policy.replace(low=policy.low, high=policy.high))
        return shared.warm_start(state, policy).replace(target_params=policy.params)
