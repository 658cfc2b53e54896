"""Scoring each observation once gives the values that scoring `next_obs` too would give."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.algorithms import shared
from jaxrl.core import Transition

POLICY = shared.init_actor_critic(
    jaxrl.PPO(hidden_sizes=(8,)), jax.random.key(0), jaxrl.make("CartPole-v1").spec
)
values_of = jax.jit(lambda rollout: shared.rollout_values(POLICY, rollout))


@given(
    st.sampled_from([(3, 2), (16, 1), (37, 3)]), st.sampled_from([0, 0.1, 1]), st.integers(0, 99)
)
def test_next_values_are_those_of_the_next_observations(shape, ending, seed):
    rng = np.random.default_rng(seed)
    obs, last = rng.normal(size=(2, *shape, 4)).astype(np.float32)
    terminated, truncated = rng.random((2, *shape)) < [[[ending / 3]], [[ending]]]
    goes_on = ~(terminated | truncated) & (np.arange(shape[0]) < shape[0] - 1)[:, None]
    next_obs = np.where(goes_on[..., None], np.roll(obs, -1, 0), last)
    zeros = np.zeros(shape, np.float32)
    values, next_values = values_of(Transition(obs, zeros, zeros, next_obs, terminated, truncated))
    np.testing.assert_allclose(values, POLICY.scaled_value(obs), atol=1e-5)
    expected = POLICY.scaled_value(next_obs)
    np.testing.assert_allclose(next_values[~terminated], expected[~terminated], atol=1e-5)
