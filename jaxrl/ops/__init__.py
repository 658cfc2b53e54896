"""Pure maths on arrays. Everything here works under `jit` and `vmap`."""

from jaxrl.ops.cuts import cut_episodes
from jaxrl.ops.distributions import (
    ActorDistribution,
    Categorical,
    ClippedGaussian,
    Distribution,
    EpsilonGreedy,
    Gaussian,
    MultiCategorical,
    SquashedGaussian,
    mask_out,
    pick,
    pick_row,
    sample_index,
)
from jaxrl.ops.episode_buffer import Ended, EpisodeBuffer, Visit
from jaxrl.ops.gradients import clip_by_norm
from jaxrl.ops.losses import (
    adapt_kl_coef,
    approximate_kl,
    clipped_surrogate_loss,
    clipped_value_loss,
    distributional_targets,
    explained_variance,
    is_among_lowest,
    kl_penalty_loss,
    policy_gradient_loss,
    project,
    q_learning_targets,
    quantile_levels,
    quantile_losses,
    value_loss,
)
from jaxrl.ops.minibatches import minibatch_indices, nearest_divisors
from jaxrl.ops.normalization import Moments, RewardStats, standardize
from jaxrl.ops.priorities import Priorities
from jaxrl.ops.replay import Replay, share_frames
from jaxrl.ops.returns import (
    discounted_returns,
    gae,
    lambda_returns,
    n_step_returns,
    td_errors,
    td_targets,
)
from jaxrl.ops.sums import LONG_SUM, kahan_add
from jaxrl.ops.tables import action_probabilities, lookup, update_table
from jaxrl.ops.trust_region import conjugate_gradient, line_search

__all__ = [
    "LONG_SUM",
    "ActorDistribution",
    "Categorical",
    "ClippedGaussian",
    "Distribution",
    "Ended",
    "EpisodeBuffer",
    "EpsilonGreedy",
    "Gaussian",
    "Moments",
    "MultiCategorical",
    "Priorities",
    "Replay",
    "RewardStats",
    "SquashedGaussian",
    "Visit",
    "action_probabilities",
    "adapt_kl_coef",
    "approximate_kl",
    "clip_by_norm",
    "clipped_surrogate_loss",
    "clipped_value_loss",
    "conjugate_gradient",
    "cut_episodes",
    "discounted_returns",
    "distributional_targets",
    "explained_variance",
    "gae",
    "is_among_lowest",
    "kahan_add",
    "kl_penalty_loss",
    "lambda_returns",
    "line_search",
    "lookup",
    "mask_out",
    "minibatch_indices",
    "n_step_returns",
    "nearest_divisors",
    "pick",
    "pick_row",
    "policy_gradient_loss",
    "project",
    "q_learning_targets",
    "quantile_levels",
    "quantile_losses",
    "sample_index",
    "share_frames",
    "standardize",
    "td_errors",
    "td_targets",
    "update_table",
    "value_loss",
]
