"""Wrappers and `info`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.wrappers import TimeLimit
from tests import toys
from tests.envs import wrappers
from tests.helpers import played, small, watch

KEY = jax.random.key(0)


class Noisy(jaxrl.Wrapper):
    scale: float = 1.0

    def step(self, state, action, key):
        own_key, inner_key = jax.random.split(key)  # The maze inside draws its noise in bulk.
        state, outcome = self.env.step(state, action, inner_key)
        noise = self.scale * jax.random.normal(own_key)
        return state, outcome._replace(reward=outcome.reward + noise)


def rewards(env, steps):
    return watch(jaxrl.QLearning(), env, steps, lambda _, batch, __: batch.reward[0, 0])


def test_a_wrapper_gets_a_key_and_inherits_the_parameters_but_not_the_threshold():
    maze = jaxrl.make("Maze", slip=0.1)
    seen = rewards(Noisy(maze, 2.0), 2000)
    assert seen.mean() == pytest.approx(-1, abs=0.2) and seen.std() == pytest.approx(2, abs=0.2)
    env = Noisy(Noisy(maze)).with_params(slip=0)
    assert (env.solved_return, env.recipe, env.unwrapped.solved_return) == (None, None, -16)


def test_a_wrapper_keeps_what_a_gymnax_wrapper_carries_between_episodes():
    class Shifted(jaxrl.Wrapper):
        def reset(self, key):
            state, obs = self.env.reset(key)
            return {"inner": state}, obs + 1

        def step(self, state, action, key):
            state, outcome = self.env.step(state["inner"], action, key)
            return {"inner": state}, outcome._replace(obs=outcome.obs + 1)

    env = Shifted(jaxrl.make((wrappers.Fading(toys.Constant()), toys.Params(2))))

    def reward_and_obs(state, batch, clock):
        return jnp.stack([batch.reward[:, 0], batch.obs[:, 0, 0]])

    seen = watch(small("ppo"), env, 1, reward_and_obs, (2, 8))[0]
    np.testing.assert_allclose(seen, [1 / np.arange(1, 9), [2] * 8], rtol=1e-6)


@given(st.integers(1, 6), st.integers(1, 6), st.booleans())
def test_the_tighter_of_two_time_limits_ends_the_episode(inner, outer, finite):
    env = TimeLimit(jaxrl.make("Gridworld", max_steps_in_episode=inner), outer, finite)
    state, limit = env.reset(KEY)[0], min(inner, outer)
    for time in range(1, limit + 1):
        state, outcome = env.step(state, 0, KEY)
        assert (outcome.truncated, outcome.terminated) == (time == limit, finite and time == limit)
    assert env.max_steps_in_episode == limit


def test_a_step_carries_the_arrays_in_info():
    class Telling(toys.Constant):
        def step_env(self, *arguments):
            obs, state, reward, ended, _ = super().step_env(*arguments)
            return obs, state, reward, ended, {"twice": 2 * state.time, "note": "text"}

    info = played(jaxrl.make(Telling(), frame_stack=2), [0] * 3).info
    assert {name: x.tolist() for name, x in info.items()} == {"twice": [2, 4, 6]}
