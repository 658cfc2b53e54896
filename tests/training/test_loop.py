import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.training.agent import Scoring, finish
from jaxrl.training.loop import Loop
from jaxrl.training.schedule import Schedule
from tests import toys
from tests.helpers import assert_same_bits, keys, small, train_many, watch

KEY = jax.random.key(0)


class Coin(jaxrl.Policy):
    def distribution(self, obs):
        return jaxrl.ops.Categorical(jnp.zeros((*obs.shape[:-1], 2)))


class Guesser(struct.PyTreeNode):
    """A user's own algorithm, with the four methods and no more."""

    num_envs: int = struct.field(pytree_node=False, default=2)
    num_steps: int = struct.field(pytree_node=False, default=1)

    def init(self, key, spec):
        return Coin(spec)

    def act(self, state, memory, obs, noise, clock):
        return state.act(obs, noise), memory, None

    def update(self, state, batch, noise, clock):
        return state, {"progress": clock.progress, "draw": jax.random.uniform(noise)}

    def policy(self, state):
        return state


def test_a_users_algorithm_runs_and_gets_fresh_keys():
    result = jaxrl.run(Guesser(), jaxrl.make(toys.Bandit()), 200, num_seeds=20, eval_greedy=False)
    assert result.returns.mean() == pytest.approx(0.5, abs=0.08)
    assert len(np.unique(result.metrics["draw"])) > 1990
    np.testing.assert_allclose(result.metrics["progress"][0], np.arange(100) / 100, rtol=1e-6)


def test_one_program_covers_keys_hyperparameters_and_environment_parameters():
    @jax.jit
    @jax.vmap
    def learn(key, gamma, reward):
        env = jaxrl.make(task, reward=reward)
        return jaxrl.train(small("ppo", gamma=gamma), env, key, 8000).policy.value(jnp.ones(1))

    task, gammas, rewards = toys.Constant(), jnp.array([0.5, 0.5, 0.8]), jnp.array([1.0, 3, 1])
    np.testing.assert_allclose(learn(keys(3), gammas, rewards), [2, 6, 5], rtol=0.02)
    np.testing.assert_allclose(learn(keys(3, 1), gammas, -rewards), [-2, -6, -5], rtol=0.02)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_every_episode_draws_a_new_start(name):
    algo, env = small(name), jaxrl.make(toys.RandomStart(), max_steps_in_episode=1)
    shape = (algo.num_steps, algo.num_envs, 1)
    starts = watch(algo, env, 307, lambda _, batch, __: batch.obs, shape)
    assert len(np.unique(starts)) > 0.998 * starts.size


def test_the_return_is_nan_until_an_episode_ends():
    env = jaxrl.make(toys.Constant(), max_steps_in_episode=20)
    metrics = jaxrl.train(small("ppo"), env, KEY, 160).metrics
    np.testing.assert_array_equal(metrics["episode_return"], [np.nan, np.nan, 20, np.nan, 20])
    np.testing.assert_array_equal(metrics["episode_length"], metrics["episode_return"])


def test_a_budget_is_rounded_down_to_whole_iterations():
    trained = jaxrl.train(Guesser(), jaxrl.make(toys.Bandit()), KEY, 2 * 1009 + 1)
    assert trained.steps_per_agent == trained.steps[-1] == 2018
    assert not trained.diverged and trained.healthy_iterations == 1009


def test_a_budget_below_one_iteration_names_both_numbers():
    with pytest.raises(jaxrl.JaxrlError, match=r"total_steps=100 .* 2048 steps"):
        jaxrl.train(jaxrl.PPO(num_envs=16), jaxrl.make("Maze"), KEY, 100)


@given(st.integers(1, 4_000_000_000), st.integers(1, 300), st.integers(1, 10**6))
def test_points_are_few_and_cover_the_budget(iterations, num_steps, noise_bytes):
    schedule = Schedule.plan(iterations * num_steps, 1, num_steps, noise_bytes)
    steps = schedule.steps_after(schedule.point_ends)
    assert len(steps) == min(iterations, 100)
    assert (np.diff(steps) > 0).all() and steps[-1] == iterations * num_steps


def test_the_clock_does_not_wrap_past_two_to_the_31():
    loop = Loop.create(Guesser(), jaxrl.make(toys.Bandit()), 6_000_000_000)
    last = np.uint32(loop.schedule.blocks - 1)
    trained = finish(loop, loop.advance(loop.start(KEY), last, last + 1), Scoring(1, None))
    assert trained.steps[-1] == 6_000_000_000
    assert trained.metrics["progress"][-1] == pytest.approx(1)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_huge_budget_takes_no_more_memory(name):
    def shapes(steps):
        loop = Loop.create(small(name), jaxrl.make("Maze"), steps)
        jax.eval_shape(lambda key: jaxrl.train(loop.algo, loop.env, key, steps), KEY)
        return jax.eval_shape(loop.start, KEY)

    assert shapes(10_000) == shapes(10_000_000_000)


def test_stopping_between_blocks_changes_nothing():
    loop = Loop.create(small("dqn"), jaxrl.make("CartPole-v1"), 2000)
    advance, (zero, middle, end) = jax.jit(loop.advance), np.uint32([0, 37, loop.schedule.blocks])
    first = loop.start(KEY)
    assert_same_bits(advance(first, zero, end), advance(advance(first, zero, middle), middle, end))


def test_evaluation_gives_long_episodes_their_share():
    env = jaxrl.make(toys.ShortOrLong())
    scores = jaxrl.evaluate(Coin(env.spec), env, KEY, episodes=4000)
    assert scores.lengths.mean() == pytest.approx(50.5, abs=2.5)
    assert (scores.returns == scores.lengths).all()


def test_evaluation_is_greedy_or_sampled():
    env = jaxrl.make(toys.Bandit())
    assert jaxrl.evaluate(Coin(env.spec), env, KEY, 1000).returns.mean() == 0
    sampled = jaxrl.evaluate(Coin(env.spec), env, KEY, 1000, greedy=False)
    assert sampled.returns.mean() == pytest.approx(0.5, abs=0.05)


def test_old_style_keys_work():
    env = jaxrl.make(toys.Bandit())
    old, new = (jaxrl.train(Guesser(), env, key, 20) for key in (jax.random.PRNGKey(0), KEY))
    assert_same_bits(old.metrics, new.metrics)


def test_policies_take_any_batch_axes():
    policy = jax.tree.map(
        lambda x: x[0], train_many(small("ppo"), jaxrl.make("Pendulum-v1"), 64).policy
    )
    assert policy.act([0.0, 1.0, 0.0]).shape == (1,)
    assert policy.act(np.zeros((5, 2, 3)), KEY).shape == (5, 2, 1)
    assert len(np.unique(policy.act(np.zeros((9, 3)), KEY))) > 3
    assert policy.value(np.zeros((5, 2, 3))).shape == (5, 2)
    with pytest.raises(jaxrl.JaxrlError, match=r"shape \(3,\).*not \(4,\)"):
        policy.act(np.zeros(4))
    with pytest.raises(jaxrl.JaxrlError, match=r"observation_space is Box\(3,\)"):
        jaxrl.evaluate(policy, jaxrl.make("Maze"), KEY)


@pytest.mark.parametrize(
    "arguments, words",
    [
        ((jaxrl.PPO, "Maze", KEY, 2000), "Pass an instance"),
        (("ppo", "Maze", KEY, 2000), "Expected an algorithm"),
        ((jaxrl.PPO(), "Maze", KEY, 2000), r"jaxrl.make\('Maze'\)"),
        ((jaxrl.PPO(), jaxrl.make("Maze"), 0, 2000), "must be a JAX key"),
        ((jaxrl.PPO(), jaxrl.make("Maze"), keys(2), 2000), "must be one key"),
        ((jaxrl.PPO(), jaxrl.make("Maze"), KEY, -5), "total_steps must be"),
        ((jaxrl.PPO(clip_eps=np.ones(2)), jaxrl.make("Maze"), KEY, 2000), "clip_eps is an array"),
    ],
)
def test_a_wrong_argument_is_explained(arguments, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.train(*arguments)
