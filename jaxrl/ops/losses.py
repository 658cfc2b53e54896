"""Losses, their targets, and the diagnostics that go with them."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.types import Scalar
from jaxrl.ops.distributions import pick
from jaxrl.ops.returns import td_targets
from jaxrl.ops.sums import sum_rows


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


def distributional_targets(
    rewards: Array, next_returns: Array, terminated: Array, *, gamma: Scalar
) -> Array:
    """Return r + γz for each z along the last axis of `next_returns`, as [batch, returns]."""
    chex.assert_equal_shape([rewards, terminated])
    later = jnp.asarray(gamma)[..., None] * next_returns
    return rewards[:, None] + jnp.where(terminated[:, None], 0.0, later)


def project(returns: Array, probabilities: Array, support: Array) -> Array:
    """Return distributions over `returns` as ones over an evenly spaced `support`, as C51 does.

    Each return's probability is shared by its two nearest atoms, so that the mean is kept. A return
    outside the support goes to its nearer end. The first two arguments are [batch, returns].

    >>> project(jnp.array([[0.25, 7]]), jnp.array([[0.5, 0.5]]), jnp.arange(3.0)).tolist()
    [[0.375, 0.125, 0.5]]
    """
    chex.assert_equal_shape([returns, probabilities])
    last, width = len(support) - 1, support[-1] - support[0]
    places = jnp.clip((returns - support[0]) / jnp.where(width > 0, width, 1), 0, 1) * last
    shares = jnp.maximum(1 - abs(places[..., None] - jnp.arange(last + 1, dtype="float32")), 0)
    return sum_rows(probabilities[..., None] * shares)


def quantile_levels(count: int) -> Array:
    """Return the midpoints of `count` equal parts of [0, 1]."""
    return (jnp.arange(count, dtype=jnp.float32) + 0.5) / count


def quantile_losses(
    quantiles: Array, levels: Array, targets: Array, *, delta: Scalar, weights: Scalar = 1.0
) -> Array:
    """Return the mean of |τ − 1(u < 0)| Huber(u) / κ, over each pair's error u = target − quantile.

    It is least where a share τ of the targets lies below the quantile, give or take κ. `quantiles`
    and `levels` are [..., n], `targets` and their `weights` are [..., m], and the result is [...].

    >>> float(quantile_losses(jnp.zeros(1), jnp.full(1, 0.25), jnp.array([-2.0, 4]), delta=1))
    1.0
    """
    constant = jax.lax.stop_gradient
    errors = constant(targets[..., None] - quantiles[..., None, :])
    levels, weights = levels[..., None, :], jnp.asarray(weights)[..., None]
    slopes = jnp.clip(errors * (1 / delta), -1, 1)  # Of Huber(u) / κ.
    pulls = weights * jnp.where(errors < 0, 1 - levels, levels) * slopes
    losses = sum_rows(pulls * (errors - 0.5 * delta * slopes))
    # The second term is 0. It carries the gradient, which is then summed only once.
    losses -= sum_rows(pulls) * (quantiles - constant(quantiles))
    return losses.mean(-1) / targets.shape[-1]


def is_among_lowest(values: Array, count: int) -> Array:
    """Return whether each number is one of the `count` lowest along the last axis.

    Of equal numbers, the earlier counts as lower. Comparing every pair is quicker than XLA's sort.
    """
    others, own, places = values[..., None], values[..., None, :], jnp.arange(values.shape[-1])
    is_lower = jnp.where(places[:, None] < places, others <= own, others < own)
    return sum_rows(is_lower) < count


def approximate_kl(log_ratios: Array) -> Array:
    """Return mean(ρ − 1 − log ρ): an estimate of KL(old ‖ new) that is never negative."""
    return (jnp.expm1(log_ratios) - log_ratios).mean()


def explained_variance(values: Array, targets: Array) -> Array:
    """Return 1 − Var(targets − values) / Var(targets), or 0 where the targets are constant."""
    chex.assert_equal_shape([values, targets])
    variance = targets.var()
    varies = variance > 1e-12
    return jnp.where(varies, 1 - (targets - values).var() / jnp.where(varies, variance, 1), 0.0)
