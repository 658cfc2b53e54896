"""Each step comes out once, with its return, when its episode ends."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl import ops
from jaxrl.core import Transition, trees
from jaxrl.core.spaces import Discrete, Spec

AGENTS, ENVS, STEPS, GAMMA = 2, 2, 600, 0.9


def stream(rng, limit, ending):
    """Return one agent's steps, whose observation is their time, and each one's return and end."""
    terminated, truncated = rng.random((STEPS, ENVS)) < ending, np.zeros((STEPS, ENVS), bool)
    rewards, lengths = rng.normal(size=(STEPS, ENVS)).astype(np.float32), np.zeros(ENVS)
    for t in range(STEPS):
        truncated[t] = lengths + 1 == limit
        lengths = np.where(terminated[t] | truncated[t], 0, lengths + 1)
    returns, ends = np.zeros((STEPS + 1, ENVS)), np.full((STEPS + 1, ENVS), -1)
    for t in reversed(range(STEPS)):
        later = np.select([terminated[t], truncated[t]], [0, 7], returns[t + 1])
        returns[t] = rewards[t] + GAMMA * later
        ends[t] = np.where(terminated[t] | truncated[t], t, ends[t + 1])
    times = np.arange(STEPS, dtype=np.int32).repeat(ENVS).reshape(STEPS, ENVS)
    return Transition(times, 0 * times, rewards, times, terminated, truncated), returns, ends


def come_out(steps, limit, num_steps):
    """Return how often each step came out, its return, and the last rollout in which it did."""

    def rollout(carry, inputs):
        (buffer, seen), (number, batch) = carry, inputs
        buffer, episodes = buffer.add(batch, jnp.full(batch.reward.shape, 7.0), gamma=GAMMA)

        def note(seen, visits, complete):
            facts = jnp.stack(jnp.broadcast_arrays(1.0, visits.returns, number), -1)
            return seen.at[visits.obs, jnp.arange(ENVS)].add(complete[..., None] * facts)

        return (buffer, episodes.fold(note, seen)), None

    buffer = ops.EpisodeBuffer.create(Spec(Discrete(STEPS), Discrete(1), limit), num_steps, ENVS)
    batches = jax.tree.map(lambda x: x.reshape(-1, num_steps, ENVS), steps)
    numbered = jnp.arange(STEPS // num_steps), batches
    return jax.lax.scan(rollout, (buffer, jnp.zeros((STEPS, ENVS, 3))), numbered)[0][1]


together = jax.jit(jax.vmap(come_out, (0, None, None)), static_argnums=(1, 2))


@settings(max_examples=20)
@given(
    st.sampled_from([(1, 3), (7, 200), (150, 1), (250, 40)]),
    st.sampled_from([0, 0.01, 0.3]),
    st.integers(0, 99),
)
def test_every_step_of_an_ended_episode_comes_out_once_with_its_return(shape, ending, seed):
    rng, (limit, num_steps) = np.random.default_rng(seed), shape
    agents = [stream(rng, limit, ending * (1 + 2 * agent)) for agent in range(AGENTS)]
    steps, returns, ends = jax.tree.map(lambda *x: np.stack(x), *agents)
    returns, ends = trees.take((returns, ends), np.s_[:, :-1])
    expected = np.stack([np.ones(ends.shape), returns, ends // num_steps], -1)
    expected *= ends[..., None] >= 0
    np.testing.assert_allclose(together(steps, limit, num_steps), expected, atol=1e-4)
