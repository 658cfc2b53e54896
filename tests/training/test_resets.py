"""A costly reset is paid for about once an episode, and gives the starts that it always would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.training import collection, vector_env
from tests.helpers import assert_same_bits

AGENTS, STEPS = 3, 120


def played(env, num_envs):
    def agent(key):
        reset_key, step_key, action_key = jax.random.split(key, 3)
        episodes = collection.begin(
            env, jax.random.split(reset_key, num_envs), None, autoreset=True
        )
        actions = jax.random.randint(action_key, (STEPS, num_envs), 0, 4)
        noise = vector_env.vectorize(env, autoreset=True).noise(step_key, actions.shape)
        return collection.collect(
            lambda _, obs, x: (x, None, None), env, episodes, (actions, noise)
        )

    return jax.jit(jax.vmap(agent))(jax.random.split(jax.random.key(0), AGENTS))[1]


@pytest.mark.parametrize("num_envs", [1, 35])
def test_the_starts_are_those_of_a_reset_at_every_step(num_envs, monkeypatch):
    env = jaxrl.make("RandomMaze", max_steps_in_episode=30)
    assert vector_env.is_costly(env.reset)
    sparing = played(env, num_envs)
    monkeypatch.setattr(vector_env, "_COSTLY_OPERATIONS", np.inf)
    assert sparing.ended.sum() >= 4 * AGENTS * num_envs
    assert_same_bits(sparing, played(env, num_envs))


def test_resets_follow_the_episodes():
    made = []

    class Counted(jaxrl.Wrapper):
        def reset(self, key):
            jax.debug.callback(made.append, jax.random.key_data(key))
            return self.env.reset(key)

    episodes = jnp.sum(played(Counted(jaxrl.make("RandomMaze", size=9)), 8).ended) + AGENTS * 8
    jax.effects_barrier()
    assert episodes <= len(made) <= AGENTS * episodes < STEPS * AGENTS * 8 / 4
