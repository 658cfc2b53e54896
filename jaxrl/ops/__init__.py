"""Pure maths on arrays. Everything here works under `jit`, `vmap` and `grad`."""

from jaxrl.ops.distributions import Categorical, EpsilonGreedy, Gaussian, pick, sample_index
from jaxrl.ops.losses import (
    approximate_kl,
    clipped_surrogate_loss,
    explained_variance,
    q_learning_targets,
    value_loss,
)
from jaxrl.ops.minibatches import minibatch_indices, nearest_divisors
from jaxrl.ops.normalization import Moments, RewardScale, standardize
from jaxrl.ops.replay import Replay
from jaxrl.ops.returns import discounted_returns, gae, td_errors

__all__ = [
    "Categorical",
    "EpsilonGreedy",
    "Gaussian",
    "Moments",
    "Replay",
    "RewardScale",
    "approximate_kl",
    "clipped_surrogate_loss",
    "discounted_returns",
    "explained_variance",
    "gae",
    "minibatch_indices",
    "nearest_divisors",
    "pick",
    "q_learning_targets",
    "sample_index",
    "standardize",
    "td_errors",
    "value_loss",
]
