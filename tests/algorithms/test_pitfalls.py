"""Ways in which a learner can go wrong silently. Each has a known right answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl.algorithms import shared
from jaxrl.core.protocols import Clock
from tests import toys
from tests.helpers import (
    CONTINUOUS_ONLY,
    DEEP,
    POLICY_GRADIENTS,
    Spy,
    final_state,
    jitted,
    keys,
    played,
    small,
    task,
    train_many,
    watch,
)


@struct.dataclass
class Which:
    max_steps_in_episode: int = 5
    task: float = 0.0


class Endings(toys.Constant):
    """`Constant`, `PoorStart` or `EndsAtLimit`, as a float says, so that one program learns all."""

    default_params = Which()

    def reset_env(self, key, params):
        return jax.nn.one_hot(0, 6), toys.State(0, 0.0)

    def step_env(self, key, state, action, params):
        time, task = state.time + 1, params.task
        obs = jax.nn.one_hot(jnp.minimum(time, jnp.array([0, 1, 5])[jnp.int32(task)]), 6)
        return obs, toys.State(time, 0.0), (task != 1) | (time > 1), (task == 2) & (time == 5), {}


@pytest.mark.parametrize(
    "name, normalize", [(name, True) for name in DEEP] + [("ppo", False), ("dqn", False)]
)
def test_values_are_right_at_each_kind_of_ending(name, normalize):
    algo = small(name, gamma=0.9, activation="tanh", normalize_rewards=normalize)
    env = task(name, Endings())

    def learn(which, key):
        trained = jaxrl.train(algo, env.with_params(task=which), key, 32_000)
        return trained.policy.value(np.eye(6)[:5]), trained.metrics["episode_return"]

    found = jitted(jax.vmap(learn), is_long=True)(np.arange(3.0).repeat(8), jnp.tile(keys(8), 3))
    (constant, poor_start, ends), returns = found[0].reshape(3, 8, 5), found[1]
    np.testing.assert_allclose(constant[:, 0], 10, atol=0.1)  # A time limit is not an ending.
    np.testing.assert_allclose(returns[:8], 5)  # In the task's own units.
    # The bootstrap uses the last observation, and terminating at the limit has none.
    np.testing.assert_allclose(poor_start[:, :2], [[9, 10]] * 8, atol=0.15)
    np.testing.assert_allclose(ends, [[4.0951, 3.439, 2.71, 1.9, 1]] * 8, atol=0.1)


def test_odd_rewards_reach_every_method_as_floats_do():
    tasks = toys.Bandit(), toys.IntegerBandit(), toys.ArrayBandit()
    for rewards in (played(jaxrl.make(toy), [0, 1]).reward for toy in tasks):
        assert rewards.dtype == np.float32 and rewards.tolist() == [0, 1]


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
        small("c51", num_envs=1, batch_size=1, noisy=True),
        small("crossq", num_envs=1, batch_size=1),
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
        "c51",
        "crossq",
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
    spy = Spy(small(name), lambda _, batch, __: batch.action, jnp.zeros((250, 8, 4, 2)))
    state, actions = final_state(spy, env, 8000, seeds=8)
    assert actions[:, :20].min((1, 2, 3)).tolist() == [[0, -10]] * 8
    assert actions[:, :20].max((1, 2, 3)).tolist() == [[1, 30]] * 8
    assert jax.vmap(lambda policy: policy.act(np.ones(1)))(state.policy).tolist() == [[1, -10]] * 8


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
    seen = watch(
        algo, jaxrl.make("Maze"), 5, lambda _, __, clock: shared.linear_epsilon(algo, clock)
    )
    np.testing.assert_allclose(seen, [1, 0.6, 0.2, 0.2, 0.2], rtol=1e-6)


def test_dqn_refuses_continuous_actions():
    with pytest.raises(jaxrl.JaxrlError, match="DQN needs discrete actions"):
        jaxrl.run(jaxrl.DQN(), jaxrl.make("Pendulum-v1"), 1000)
