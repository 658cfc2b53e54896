"""Ways in which a learner can go wrong silently. Each has a known right answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.core.protocols import Clock
from tests import toys
from tests.helpers import (
    CONTINUOUS_ONLY,
    DEEP,
    POLICY_GRADIENTS,
    assert_same_bits,
    keys,
    small,
    task,
    train_many,
    values_at,
    watch,
)

deep = pytest.mark.parametrize("name", DEEP)


@pytest.mark.parametrize(
    "name, normalize", [(name, True) for name in DEEP] + [("ppo", False), ("dqn", False)]
)
def test_a_time_limit_is_not_an_ending(name, normalize):
    algo = small(name, gamma=0.9, normalize_rewards=normalize)
    trained = train_many(algo, task(name, toys.Constant()), 32_000)
    np.testing.assert_allclose(values_at(trained, np.ones(1)), 10, atol=0.1)
    np.testing.assert_allclose(trained.metrics["episode_return"], 5)  # In the task's own units.


@deep
def test_the_bootstrap_uses_the_last_observation(name):
    trained = train_many(small(name, gamma=0.9), task(name, toys.PoorStart()), 32_000)
    np.testing.assert_allclose(values_at(trained, np.eye(2)), [[9, 10]] * 8, atol=0.15)


@deep
def test_terminating_at_the_time_limit_does_not_bootstrap(name):
    algo = small(name, gamma=0.9, activation="tanh")
    trained = train_many(algo, task(name, toys.EndsAtLimit()), 32_000)
    expected = [4.0951, 3.439, 2.71, 1.9, 1]
    np.testing.assert_allclose(values_at(trained, np.eye(6)[:5]), [expected] * 8, atol=0.1)


@pytest.mark.parametrize("name", ["ppo", "dqn"])  # The adapter casts them, for every method alike.
def test_odd_rewards_learn_as_floats_do(name):
    tasks = toys.Bandit(), toys.IntegerBandit(), toys.ArrayBandit()
    plain, *odd = (train_many(small(name), task(name, toy), 2000).policy for toy in tasks)
    assert (jax.vmap(lambda policy: policy.act(np.ones(1)))(plain) > 0).all()
    for policy in odd:
        assert_same_bits(policy.params, plain.params)


@pytest.mark.parametrize(
    "algo",
    [
        small("ppo", num_envs=1, num_steps=1, num_minibatches=1),
        small("ppo"),
        small("trpo", num_envs=1, num_steps=1, num_minibatches=1),
        small("actor-critic", num_envs=1, num_steps=1),
        small("reinforce", num_envs=1, num_steps=1),
        small("dqn", num_envs=1, batch_size=1, normalize_rewards=True),
        small("pqn", num_envs=1, num_steps=1, num_minibatches=1),
        small("sac", num_envs=1, batch_size=1),
    ],
    ids=[
        "minibatch of one",
        "constant advantages",
        "trpo",
        "actor-critic",
        "reinforce",
        "dqn",
        "pqn",
        "sac",
    ],
)
def test_degenerate_batches_stay_finite(algo):
    env, key = task(type(algo).__name__.lower(), toys.Constant()), jax.random.key(0)
    trained = jax.vmap(lambda r: jaxrl.train(algo, env.with_params(reward=r), key, 320))(
        jnp.arange(2.0)
    )
    assert not trained.diverged.any()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained.policy))


@pytest.mark.parametrize("name", POLICY_GRADIENTS)
def test_actions_stay_in_a_lopsided_box_and_reach_both_ends(name):
    env = jaxrl.make(toys.Corner())
    actions = watch(small(name), env, 20, lambda _, batch, __: batch.action, (8, 4, 2))
    assert actions.min((0, 1, 2)).tolist() == [0, -10]
    assert actions.max((0, 1, 2)).tolist() == [1, 30]
    learned = jax.vmap(lambda p: p.act(np.ones(1)))(train_many(small(name), env, 8000).policy)
    assert learned.tolist() == [[1, -10]] * 8


@pytest.mark.parametrize("name", CONTINUOUS_ONLY)
def test_a_squashed_actor_stays_in_a_lopsided_box_and_nears_its_corner(name):
    trained = train_many(small(name), jaxrl.make(toys.Corner()), 8000)
    learned = jax.vmap(lambda policy: policy.act(np.ones(1)))(trained.policy)
    assert not trained.diverged.any()  # An action outside the box is paid NaN.
    np.testing.assert_allclose(learned / np.array([1, 40]), [[1, -0.25]] * 8, atol=0.08)


def test_the_probability_is_that_of_the_unclipped_sample():
    algo, env = small("ppo"), jaxrl.make(toys.Corner())
    state, clock = algo.init(jax.random.key(0), env.spec), Clock(jnp.uint32(0), jnp.float32(0))
    action, _, choice = algo.act(state, None, jnp.zeros((1, 1)), jnp.array([[3.0, -3.0]]), clock)
    assert action.tolist() == [[1, -10]]
    assert choice.distribution.log_prob(choice.sample) == pytest.approx(-9 - np.log(2 * np.pi))


def test_ppo_ratios_start_at_one_even_as_the_normaliser_moves():
    algo = small("ppo", num_epochs=1, num_minibatches=1)
    metrics = train_many(algo, jaxrl.make("Pendulum-v1"), 640).metrics
    assert metrics["approx_kl"].max() < 1e-9


def test_the_target_is_copied_by_environment_steps():
    def copied(state, batch, clock):
        pairs = jax.tree.map(jnp.array_equal, state.target_params, state.policy.params)
        return jnp.array(jax.tree.leaves(pairs)).all()

    algo = small("dqn", num_envs=64, target_period=500, learning_starts=0, learning_rate=1e-3)
    assert watch(algo, jaxrl.make("CartPole-v1"), 1000, copied).sum() == 128


def test_dqn_waits_for_learning_starts():
    trained = train_many(small("dqn", learning_starts=40), jaxrl.make("CartPole-v1"), 80)
    assert (np.isnan(trained.metrics["loss"]) == (trained.steps < 40)).all()


def test_dqn_picks_uniformly_among_tied_actions():
    algo = small("dqn", epsilon_start=0, epsilon_end=0)
    state = algo.init(jax.random.key(0), jaxrl.make("Maze").spec)
    state = state.replace(policy=jax.tree.map(jnp.zeros_like, state.policy))
    noise, clock = jax.random.uniform(keys(1)[0], (8000,)), Clock(jnp.uint32(0), jnp.float32(0))
    actions = algo.act(state, None, jnp.zeros(8000, int), noise, clock)[0]
    np.testing.assert_allclose(np.bincount(actions) / 8000, 0.25, atol=0.02)


def test_epsilon_follows_the_share_of_the_budget():
    algo = small("dqn", epsilon_start=1, epsilon_end=0.2, exploration_fraction=0.4)
    seen = watch(algo, jaxrl.make("Maze"), 5, lambda _, __, clock: algo.epsilon(clock))
    np.testing.assert_allclose(seen, [1, 0.6, 0.2, 0.2, 0.2], rtol=1e-6)


def test_dqn_refuses_continuous_actions():
    with pytest.raises(jaxrl.JaxrlError, match="DQN needs discrete actions"):
        jaxrl.run(jaxrl.DQN(), jaxrl.make("Pendulum-v1"), 1000)
