"""Pure maths on arrays. Everything here works under `jit` and `vmap`."""

from jaxrl.ops.backlog import Backlog
from jaxrl.ops.distributions import (
    Categorical,
    Dithered,
    EpsilonGreedy,
    Gaussian,
    MultiCategorical,
    SquashedGaussian,
    mask_out,
    pick,
    sample_index,
)
from jaxrl.ops.gradients import clip_by_norm
from jaxrl.ops.losses import (
    approximate_kl,
    clipped_surrogate_loss,
    explained_variance,
    kl_penalty_loss,
    policy_gradient_loss,
    q_learning_targets,
    value_loss,
)
from jaxrl.ops.minibatches import minibatch_indices, nearest_divisors
from jaxrl.ops.normalization import Moments, RewardScale, standardize
from jaxrl.ops.priorities import Priorities
from jaxrl.ops.replay import Replay
from jaxrl.ops.returns import (
    discounted_returns,
    gae,
    lambda_returns,
    n_step_returns,
    td_errors,
    td_targets,
)
from jaxrl.ops.sums import LONG_SUM, add_exactly
from jaxrl.ops.tables import action_probabilities, lookup, nudge
from jaxrl.ops.trust_region import conjugate_gradient, line_search

__all__ = [
    "LONG_SUM",
    "Backlog",
    "Categorical",
    "Dithered",
    "EpsilonGreedy",
    "Gaussian",
    "Moments",
    "MultiCategorical",
    "Priorities",
    "Replay",
    "RewardScale",
    "SquashedGaussian",
    "action_probabilities",
    "add_exactly",
    "approximate_kl",
    "clip_by_norm",
    "clipped_surrogate_loss",
    "conjugate_gradient",
    "discounted_returns",
    "explained_variance",
    "gae",
    "kl_penalty_loss",
    "lambda_returns",
    "line_search",
    "lookup",
    "mask_out",
    "minibatch_indices",
    "n_step_returns",
    "nearest_divisors",
    "nudge",
    "pick",
    "policy_gradient_loss",
    "q_learning_targets",
    "sample_index",
    "standardize",
    "td_errors",
    "td_targets",
    "value_loss",
]
