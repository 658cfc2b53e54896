"""The fields and functions that algorithms share. They are public, for your own algorithms too."""

from jaxrl.algorithms.shared.critics import rollout_values
from jaxrl.algorithms.shared.exploration import (
    ActorStep,
    correlated_noise,
    linear_epsilon,
    on_policy_noise,
    rollout_noise,
    sample_or_uniform,
)
from jaxrl.algorithms.shared.minibatches import (
    as_one_minibatch,
    check_minibatches,
    policy_inputs,
    run_epochs,
)
from jaxrl.algorithms.shared.networks import (
    SMALL_GAIN,
    check_bounded_actions,
    clip_std,
    example_input,
    init_actor_critic,
    init_q_network,
    init_twin_critics,
    make_network,
)
from jaxrl.algorithms.shared.normalization import (
    init_reward_stats,
    update_observation_stats,
    update_reward_scale,
    warm_start,
)
from jaxrl.algorithms.shared.optimizers import (
    gradient,
    gradient_step,
    init_optimizer,
    make_optimizer,
    scheduled,
)
from jaxrl.algorithms.shared.replay import (
    add_rollout,
    cap_buffer_size,
    init_replay,
    learning_has_started,
    polyak_update,
    replay_noise,
    run_updates,
    sample_batch,
)
from jaxrl.algorithms.shared.settings import DeepSettings, ReplaySettings

__all__ = [
    "SMALL_GAIN",
    "ActorStep",
    "DeepSettings",
    "ReplaySettings",
    "add_rollout",
    "as_one_minibatch",
    "cap_buffer_size",
    "check_bounded_actions",
    "check_minibatches",
    "clip_std",
    "correlated_noise",
    "example_input",
    "gradient",
    "gradient_step",
    "init_actor_critic",
    "init_optimizer",
    "init_q_network",
    "init_replay",
    "init_reward_stats",
    "init_twin_critics",
    "learning_has_started",
    "linear_epsilon",
    "make_network",
    "make_optimizer",
    "on_policy_noise",
    "policy_inputs",
    "polyak_update",
    "replay_noise",
    "rollout_noise",
    "rollout_values",
    "run_epochs",
    "run_updates",
    "sample_batch",
    "sample_or_uniform",
    "scheduled",
    "update_observation_stats",
    "update_reward_scale",
    "warm_start",
]
