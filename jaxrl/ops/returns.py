"""Returns and advantages along a rollout.

All arrays share one shape, with time first: [T] or [T, ...]. `next_values[t]` scores the
observation that step t produced, before any reset. A `terminated` step ignores it, a `truncated`
step bootstraps from it, and nothing flows back across either.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.types import Scalar
from jaxrl.ops import loops


def td_targets(rewards: Array, next_values: Array, terminated: Array, *, gamma: Scalar) -> Array:
    """Return the one-step targets r + γV(s′)."""
    chex.assert_equal_shape([rewards, next_values, terminated])
    return rewards + gamma * jnp.where(terminated, 0.0, next_values)


def td_errors(
    rewards: Array, values: Array, next_values: Array, terminated: Array, *, gamma: Scalar
) -> Array:
    """Return the one-step residuals r + γV(s′) − V(s)."""
    chex.assert_equal_shape([rewards, values])
    return td_targets(rewards, next_values, terminated, gamma=gamma) - values


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    *,
    gamma: Scalar,
    gae_lambda: Scalar,
) -> Array:
    """Return generalised advantage estimates (Schulman et al., 2016): Σₖ (γλ)ᵏ δₜ₊ₖ.

    >>> rewards, values = jnp.array([1.0, 2.0, 3.0]), jnp.array([1.0, 2.0, 4.0])
    >>> never = jnp.zeros(3, bool)
    >>> gae(rewards, values, 2 * values, never, never, gamma=0.5, gae_lambda=0.5).tolist()
    [1.6875, 2.75, 3.0]
    """
    chex.assert_equal_shape([terminated, truncated])
    errors = td_errors(rewards, values, next_values, terminated, gamma=gamma)
    return _sum_backwards(errors, jnp.logical_or(terminated, truncated), gamma * gae_lambda)


def discounted_returns(
    rewards: Array, next_values: Array, terminated: Array, truncated: Array, *, gamma: Scalar
) -> Array:
    """Return each step's discounted return, bootstrapped at a time limit and at the last step."""
    return lambda_returns(rewards, next_values, terminated, truncated, gamma=gamma, td_lambda=1)


def lambda_returns(
    rewards: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    *,
    gamma: Scalar,
    td_lambda: Scalar,
) -> Array:
    """Return Gₜ = rₜ + γ((1 − λ)V(s′) + λGₜ₊₁). With V = max Q, this is Peng's Q(λ)."""
    chex.assert_equal_shape([rewards, next_values, terminated, truncated])
    cut = jnp.logical_or(terminated, truncated).at[-1].set(True)
    tails = jnp.where(cut, next_values, (1 - td_lambda) * next_values)
    terms = td_targets(rewards, tails, terminated, gamma=gamma)
    return _sum_backwards(terms, cut, gamma * td_lambda)


def n_step_returns(
    rewards: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    *,
    gamma: Scalar,
    n: int,
) -> Array:
    """Return r₁ + γr₂ + … + γⁿV, with fewer terms where the episode or the rollout ends sooner."""
    chex.assert_equal_shape([rewards, next_values, terminated, truncated])
    cut = jnp.logical_or(terminated, truncated).at[-1].set(True)
    one_step = td_targets(rewards, next_values, terminated, gamma=gamma)

    def lengthen(_: int, returns: Array) -> Array:
        return jnp.where(cut, one_step, rewards + gamma * jnp.roll(returns, -1, axis=0))

    return jax.lax.fori_loop(1, min(n, len(rewards)), lengthen, one_step)


def _sum_backwards(terms: Array, ended: Array, decay: Scalar) -> Array:
    def step_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        term, episode_ended = step
        total = term + decay * jnp.where(episode_ended, 0.0, later)
        return total, total

    return loops.scan(step_back, jnp.zeros_like(terms[0]), (terms, ended), reverse=True)[1]
