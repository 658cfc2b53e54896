"""SAC, TD3 and PQN, against known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from gymnax.environments import spaces
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl import ops
from tests import toys
from tests.helpers import small, train_many, watch


class Parabola(toys.Bandit):
    """Pays −(a − 0.25)², and ends."""

    def action_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,))

    def pay(self, state, action, params):
        return -((action[0] - 0.25) ** 2)


class Endless(Parabola):
    def ends(self, state):
        return False


STEP = st.tuples(st.integers(-3, 3), st.integers(-3, 3), st.booleans(), st.booleans())


@given(st.lists(STEP, min_size=6, max_size=6), st.sampled_from([0, 0.3, 1]))
def test_lambda_returns_equal_a_plain_loop(steps, td_lambda):
    expected, later = [], None
    for reward, value, terminated, truncated in reversed(steps):
        ahead = value if truncated or later is None else (1 - td_lambda) * value + td_lambda * later
        later = reward + 0.9 * ahead * (not terminated)
        expected.insert(0, later)
    rewards, values, *ends = np.array(steps, float).T
    ours = ops.lambda_returns(
        rewards, values, *np.array(ends, bool), gamma=0.9, td_lambda=td_lambda
    )
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_squashed_gaussian_has_the_density_of_a_change_of_variables():
    normal, squashed = np.array([[-1.0], [0.5], [30.0]]), ops.SquashedGaussian(0.3, np.log(0.7))
    x = 0.3 + 0.7 * normal[:, 0]
    expected = scipy.stats.norm.logpdf(x, 0.3, 0.7) + 2 * np.log(np.cosh(x))
    np.testing.assert_allclose(squashed.log_prob_of_sample(normal), expected, rtol=1e-5)


@pytest.mark.parametrize("target", [-1, 0])
def test_sacs_temperature_brings_the_entropy_to_its_target(target):
    algo = small("sac", target_entropy=target, hidden_sizes=(16,), activation="tanh", batch_size=64)
    trained = train_many(algo, jaxrl.make(Parabola()), 16_000)
    np.testing.assert_allclose(trained.metrics["entropy"][:, -20:].mean(1), target, atol=0.1)
    best = jax.vmap(lambda policy: policy.act(np.ones(1)))(trained.policy)
    np.testing.assert_allclose(best, 0.25, atol=0.07)


def test_td3_finds_an_interior_optimum():
    algo = small(
        "td3", hidden_sizes=(16,), activation="tanh", exploration_noise=0.3, learning_starts=1000
    )
    trained = train_many(algo, jaxrl.make(Parabola()), 16_000)
    best = jax.vmap(lambda policy: policy.act(np.ones(1)))(trained.policy)
    np.testing.assert_allclose(best, 0.25, atol=0.07)


def test_td3s_actor_and_targets_move_once_in_policy_delay_steps():
    def sums(state, *_):
        parts = state.policy.params["critics"], state.policy.params["actor"], state.target_params
        return jnp.array([sum(map(jnp.sum, jax.tree.leaves(part))) for part in parts])

    seen = watch(
        small("td3", policy_delay=3, learning_starts=0), jaxrl.make(Endless()), 13, sums, (3,)
    )
    assert (np.diff(seen, axis=0) != 0).sum(0).tolist() == [12, 4, 4]


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_the_warm_up_is_uniform_and_as_correlated_as_asked(correlation):
    algo = small("sac", noise_correlation=correlation, num_envs=64, learning_starts=32_000)
    env = jaxrl.make(Endless(), max_steps_in_episode=1000)
    actions = watch(algo, env, 500, lambda _, batch, __: batch.action[0, :, 0], (64,))[50:-1]
    assert np.histogram(actions, 4, (-1, 1))[0] / actions.size == pytest.approx(
        [0.25] * 4, abs=0.03
    )
    lagged = np.corrcoef(actions[1:].ravel(), actions[:-1].ravel())[0, 1]
    assert lagged == pytest.approx(correlation, abs=0.03)


def test_unbounded_actions_are_refused():
    class Unbounded(Parabola):
        def action_space(self, params):
            return spaces.Box(-jnp.inf, jnp.inf, (1,))

    with pytest.raises(jaxrl.JaxrlError, match="finite bounds"):
        jaxrl.run(jaxrl.SAC(), jaxrl.make(Unbounded()), 2000)
