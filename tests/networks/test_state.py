"""Batch statistics, dropout and noisy layers: on in a network's own loss, and off elsewhere."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.algorithms import shared
from jaxrl.core.protocols import Clock
from jaxrl.networks.batch_norm import BatchRenorm
from tests import toys
from tests.helpers import assert_same_bits, small, task, untrained

KEY = jax.random.key(0)


class Regularised(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(obs)
        return nn.Dropout(0.1, deterministic=not train)(nn.tanh(nn.Dense(16)(x)))


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_a_users_batch_statistics_and_dropout_train_and_are_stored(name, tmp_path):
    algo = small(name, network=Regularised(), normalize_observations=False, learning_rate=0.005)
    result = jaxrl.run(algo, task(name, toys.Bandit()), 3200, num_seeds=4, out=tmp_path)
    assert (result.returns == 1).all()
    policy = jaxrl.load(tmp_path, network=Regularised()).policy(0)
    assert policy.value([1.0]) == result.policy(0).value([1.0]) == pytest.approx(1, abs=0.15)
    (stats,) = policy.params.get("actor", policy.params)["state"].batch_stats["torso"].values()
    np.testing.assert_allclose([stats["mean"], stats["var"]], [[1], [0]], atol=1e-4)


@pytest.mark.parametrize("name", ["reinforce", "trpo"])
def test_a_method_that_has_no_training_mode_says_so(name):
    with pytest.raises(jaxrl.JaxrlError, match="cannot train dropout or batch statistics"):
        jaxrl.run(small(name, network=Regularised()), jaxrl.make("CartPole-v1"), 64)


def test_only_the_network_that_is_stepped_is_in_training_mode():
    algo = small("crossq", dropout=0.5)
    policy, obs = untrained(algo, jaxrl.make("Pendulum-v1")), jax.random.normal(KEY, (16, 3))

    def loss(policy):
        q_values = policy.scaled_q_values(obs, policy.distribution(obs).mode())
        return q_values.mean(), q_values

    def step(policy, only):
        grads, q_values = shared.gradient(loss, policy, only=[only])
        still = optax.sgd(0)
        return shared.gradient_step(still, policy, still.init(None), grads)[0], q_values

    step = jax.jit(step, static_argnums=1)
    after, first = step(policy, "critics")
    assert_same_bits(after.params["actor"], policy.params["actor"])
    stats = after.params["critics"][0]["state"].batch_stats["input_batch_norm"]
    np.testing.assert_allclose(stats["mean"][:3], obs.mean(0), atol=1e-5)
    assert (step(after, "critics")[1] != first).all()  # Other units are dropped.
    assert_same_bits(step(policy, "actor")[0].params["critics"], policy.params["critics"])


@pytest.mark.parametrize("passes", [10, 1e6])
def test_batch_renormalisation_is_plain_at_first_and_later_follows_its_averages(passes):
    x, layer = np.float32([[1, 100], [3, 300], [8, 200]]), BatchRenorm()
    stats = dict(mean=np.float32([2, 0]), variance=np.float32([4, 1]), passes=np.float32(passes))
    variables = layer.init(KEY, x, False) | {"batch_stats": stats}
    ours, changed = layer.apply(variables, x, True, mutable="batch_stats")
    expected = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3)
    if passes > 10:  # The second column is so far off that both corrections are clipped.
        expected = np.stack([(x[:, 0] - 2) / np.sqrt(4.001), 3 * expected[:, 1] + 5], 1)
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    moved = stats["mean"] + max(1 / (passes + 1), 0.01) * (x.mean(0) - stats["mean"])
    np.testing.assert_allclose(changed["batch_stats"]["mean"], moved, rtol=1e-5)


def test_noisy_layers_explore_with_a_new_draw_each_step_and_the_policy_has_none():
    algo = small("dqn", noisy=True, hidden_sizes=(), normalize_observations=False)
    policy, obs = untrained(algo, jaxrl.make(toys.Bandit())), jnp.zeros(1)

    def q_values(step):
        return shared.explorer(algo, policy, Clock(step, 0.0)).scaled_q_values(obs)

    draws = jax.jit(jax.vmap(q_values))(jnp.arange(20_000, dtype="uint32"))
    # Only the bias counts: 0.5 sign(z) √|z|, whose variance is 0.25 E|z|.
    np.testing.assert_allclose(np.cov(draws.T), 0.25 * (2 / np.pi) ** 0.5 * np.eye(2), atol=0.006)
    assert not policy.scaled_q_values(obs).any() and policy.epsilon == 0


def test_noisy_layers_find_the_better_arm_and_their_noise_falls():
    algo, env = small("dqn", noisy=True), jaxrl.make(toys.Bandit())
    result = jaxrl.run(algo, env, 4000, num_seeds=8)
    first = untrained(algo, env).params["output"]["bias_std"][1]
    assert (result.returns == 1).all()
    assert (abs(result.policies.params["output"]["bias_std"][:, 1]) < first / 4).all()
