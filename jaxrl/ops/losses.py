"""Losses, their targets, and the diagnostics that go with them."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.types import Scalar
from jaxrl.ops.distributions import pick
from jaxrl.ops.returns import td_targets


def clipped_surrogate_loss(ratios: Array, advantages: Array, *, clip_eps: Scalar) -> Array:
    """Return PPO's loss, −mean(min(ρA, clip(ρ, 1 ± ε)A)), where ρ is π_new / π_old."""
    chex.assert_equal_shape([ratios, advantages])
    clipped = jnp.clip(ratios, 1 - clip_eps, 1 + clip_eps)
    return -jnp.minimum(ratios * advantages, clipped * advantages).mean()


def kl_penalty_loss(ratios: Array, advantages: Array, kl: Array, *, kl_coef: Scalar) -> Array:
    """Return PPO's other loss, −mean(ρA − β KL(π_old ‖ π_new))."""
    chex.assert_equal_shape([ratios, advantages, kl])
    return -(ratios * advantages - kl_coef * kl).mean()


def adapt_kl_coef(kl_coef: Array, kl: Array, target: Scalar) -> Array:
    """Return β doubled if `kl` is above 1.5 times its target, or halved if it is below 1/1.5."""
    factor = jnp.select([kl > 1.5 * target, kl < target / 1.5], [2, 0.5], 1)
    return jnp.clip(factor * kl_coef, 1e-4, 1e4)  # It could never come back from 0 or ∞.


def policy_gradient_loss(log_probs: Array, signals: Array) -> Array:
    """Return −mean(log π(a|s) · signal), whose gradient is the score-function estimator."""
    chex.assert_equal_shape([log_probs, signals])
    return -(log_probs * jax.lax.stop_gradient(signals)).mean()


def value_loss(values: Array, targets: Array, weights: Scalar = 1.0) -> Array:
    """Return half the weighted mean squared error. No gradient flows into `targets`."""
    chex.assert_equal_shape([values, targets])
    return 0.5 * (weights * jnp.square(values - jax.lax.stop_gradient(targets))).mean()


def clipped_value_loss(values: Array, old: Array, targets: Array, *, clip: Scalar | None) -> Array:
    """Return `value_loss`, with each error at least that of a value within `old` ± `clip`.

    A value then gains nothing by moving further than that. With `clip=None` it is `value_loss`.
    """
    if clip is None:
        return value_loss(values, targets)
    clipped = old + jnp.clip(values - old, -clip, clip)
    worse = jnp.where(abs(clipped - targets) > abs(values - targets), clipped, values)
    return value_loss(worse, targets)


def q_learning_targets(
    rewards: Array, next_q: Array, chooser_q: Array, terminated: Array, *, gamma: Scalar
) -> Array:
    """Return r + γ `next_q`[argmax `chooser_q`]. Both are [..., actions], the rest [...].

    Pass the same values twice for Q-learning, and two different estimates for double Q-learning.
    """
    chex.assert_equal_shape([next_q, chooser_q])
    return td_targets(rewards, pick(next_q, chooser_q.argmax(-1)), terminated, gamma=gamma)


def approximate_kl(log_ratios: Array) -> Array:
    """Return mean(ρ − 1 − log ρ): an estimate of KL(old ‖ new) that is never negative."""
    return (jnp.expm1(log_ratios) - log_ratios).mean()


def explained_variance(values: Array, targets: Array) -> Array:
    """Return 1 − Var(targets − values) / Var(targets), or 0 where the targets are constant."""
    chex.assert_equal_shape([values, targets])
    variance = targets.var()
    varies = variance > 1e-12
    return jnp.where(varies, 1 - (targets - values).var() / jnp.where(varies, variance, 1), 0.0)
