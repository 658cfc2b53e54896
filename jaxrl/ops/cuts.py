"""Breaking off the episodes under way, in whatever a learner keeps of them."""

import jax
import jax.numpy as jnp

from jaxrl.core.protocols import Transition
from jaxrl.core.types import AgentState, PyTree
from jaxrl.ops.episode_buffer import EpisodeBuffer
from jaxrl.ops.normalization import RewardStats
from jaxrl.ops.replay import Replay


def cut_episodes(state: AgentState, num_envs: int) -> AgentState:
    """Return a learner's state, with each environment's latest step as the last of its episode.

    No n-step or Monte Carlo return then runs on into the episode that follows.
    """

    def cut(part: PyTree) -> PyTree:
        if isinstance(part, RewardStats):
            return part.replace(running_returns=jnp.zeros_like(part.running_returns))
        if isinstance(part, EpisodeBuffer):
            return part._replace(waiting=jnp.zeros_like(part.waiting))
        if isinstance(part, Replay) and isinstance(part.items, Transition):
            newest = (part.cursor - 1 - jnp.arange(num_envs)) % part.capacity
            truncated = part.items.truncated.at[newest].set(True)
            return part.replace(items=part.items._replace(truncated=truncated))
        return part

    return jax.tree.map(
        cut, state, is_leaf=lambda x: isinstance(x, RewardStats | EpisodeBuffer | Replay)
    )
