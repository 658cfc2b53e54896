"""C51, QR-DQN and IQN, against known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl import ops
from tests import toys
from tests.helpers import DISTRIBUTIONAL, small, train_many, untrained

NUMBERS = st.lists(st.integers(-8, 8), min_size=5, max_size=5)


class TwoArms(toys.Bandit):
    """Arm 0 pays 0 or 10 with equal chance, and arm 1 pays 4."""

    def start(self, key):
        return jnp.float32(jax.random.bernoulli(key))

    def pay(self, state, action, params):
        return params.reward * jnp.where(action == 0, 10 * state.x, 4)


class Flips(toys.EndsAtLimit):
    """Five steps that each pay 0 or 1 with equal chance."""

    def start(self, key):
        return jnp.float32(jax.random.randint(key, (), 0, 32))

    def pay(self, state, action, params):
        return jnp.int32(state.x) >> (state.time - 1) & 1


@pytest.mark.parametrize("name", DISTRIBUTIONAL)
def test_it_finds_the_quantiles_of_two_arms_in_any_units(name):
    algo = small(name, hidden_sizes=(32,), batch_size=64, buffer_size=4000, epsilon_end=0.5)
    env, levels = jaxrl.make(TwoArms()), [0.1, 0.3, 0.7, 0.9]

    def learn(unit, key):
        policy = jaxrl.train(algo, env.with_params(reward=unit), key, 8000).policy
        return policy.quantiles([1.0], levels) / unit, policy.act([1.0])

    units = np.float32([1, 1, 1e-3, 1e4])
    quantiles, arms = jax.jit(jax.vmap(learn))(units, jax.random.split(jax.random.key(0), 4))
    np.testing.assert_allclose(quantiles, [[[0, 0, 10, 10], [4] * 4]] * 4, atol=0.25)
    assert not arms.any()


@pytest.mark.parametrize("name", ["c51", "qr-dqn"])
def test_a_sum_of_coin_flips_has_its_tails(name):
    more = dict(num_atoms=11) if name == "c51" else dict(num_quantiles=32)
    algo = small(name, gamma=1, hidden_sizes=(16,), batch_size=64, buffer_size=8000, **more)
    policies = train_many(algo, jaxrl.make(Flips()), 16_000, seeds=4).policy
    found = jax.vmap(lambda p: p.quantiles(np.eye(6)[0], [0.11, 0.35, 0.65, 0.89]))(policies)
    np.testing.assert_allclose(found, [[[1, 2, 3, 4]] * 2] * 4, atol=0.5)


@given(NUMBERS, NUMBERS)
def test_a_projection_equals_a_plain_loop(returns, counts):
    returns, chances = 0.7 * np.array(returns), np.exp(counts) / np.exp(counts).sum()
    support, expected = np.linspace(-2, 4, 4), np.zeros(4)
    for value, chance in zip(np.clip(returns, -2, 4), chances, strict=True):
        below = min(int((value + 2) // 2), 2)
        share = (value - support[below]) / 2
        expected[below : below + 2] += chance * np.array([1 - share, share])
    np.testing.assert_allclose(ops.project(returns, chances, support), expected, atol=1e-6)


@given(NUMBERS, NUMBERS, st.sampled_from([1e-9, 0.01, 3]))
def test_the_quantile_loss_and_its_gradient_equal_a_plain_loop(quantiles, targets, delta):
    quantiles, targets = np.float32(quantiles[:3]), np.float32(targets) + 0.5
    levels, weights = np.float32([0.1, 0.5, 0.8]), np.float32([1, 0, 2, 1, 1])
    loss, slopes = 0, np.zeros(3)
    for i, j in np.ndindex(3, 5):
        u = float(targets[j] - quantiles[i])
        factor = weights[j] * abs(levels[i] - (u < 0)) / delta / 15
        loss += factor * (u**2 / 2 if abs(u) <= delta else delta * (abs(u) - delta / 2))
        slopes[i] -= factor * np.clip(u, -delta, delta)
    ours = jax.value_and_grad(ops.quantile_losses)(
        quantiles, levels, targets, delta=delta, weights=weights
    )
    np.testing.assert_allclose([ours[0], *ours[1]], [loss, *slopes], rtol=1e-5, atol=1e-6)


@given(NUMBERS, st.integers(0, 5))
def test_the_lowest_are_those_that_a_stable_sort_puts_first(numbers, count):
    expected = np.argsort(np.argsort(numbers, kind="stable")) < count
    assert ops.is_among_lowest(jnp.array(numbers), count).tolist() == expected.tolist()


def test_given_bounds_are_kept_and_bad_ones_are_refused():
    algo = small("c51", v_min=-1, v_max=3, num_atoms=5)
    policy = jaxrl.train(algo, jaxrl.make(TwoArms()), jax.random.key(0), 400).policy
    assert policy.support.tolist() == [-1, 0, 1, 2, 3]
    for options, words in [(dict(v_min=0), "both"), (dict(v_min=1, v_max=1), "must be below")]:
        with pytest.raises(jaxrl.JaxrlError, match=words):
            jaxrl.C51(**options)


@pytest.mark.parametrize("name", DISTRIBUTIONAL)
def test_quantiles_have_batch_axes_and_none_for_a_forbidden_action(name):
    policy = untrained(small(name, dueling=True), jaxrl.make("MaximizationBias"))
    obs = jaxrl.Masked(np.zeros((3, 2), int), np.arange(10) < 2)
    quantiles = policy.quantiles(obs, [0, 0.5, 1])
    assert quantiles.shape == (3, 2, 10, 3)
    assert np.isfinite(quantiles[..., :2, :]).all() and np.isnan(quantiles[..., 2:, :]).all()
    for levels in ([50], [], [[0.5]], "median", [np.nan]):
        with pytest.raises(jaxrl.JaxrlError, match="levels must be"):
            policy.quantiles(obs, levels)

    figure = jaxrl.plot_quantiles(policy, obs._replace(obs=0))
    assert [line.get_label()[:8] for line in figure.axes[0].lines] == ["Action 0", "Action 1"]
    with pytest.raises(jaxrl.JaxrlError, match="takes one observation"):
        jaxrl.plot_quantiles(policy, obs)


def test_a_policy_without_quantiles_is_not_plotted():
    with pytest.raises(jaxrl.JaxrlError, match="not a QPolicy"):
        jaxrl.plot_quantiles(untrained(small("dqn"), jaxrl.make("Maze")), 0)
