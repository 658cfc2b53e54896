import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import MDP, ops
from tests.helpers import TABULAR, keys, small, train_many, values_at, watch

every = pytest.mark.parametrize("name", TABULAR)
BOOK = dict(gamma=1, epsilon_start=0.1, epsilon_end=0.1)


def chain(rewards, ends, limit):
    """States in a row, with two equal actions. The last loops, or terminates if `ends`."""
    last = len(rewards) - 1
    table = [[[(1, min(s + 1, last), r, ends and s == last)]] * 2 for s, r in enumerate(rewards)]
    return jaxrl.make(MDP.from_table(table), max_steps_in_episode=limit)


def record(algo, env, steps, episodes, runs):
    return jaxrl.parallel(lambda key: jaxrl.record_episodes(algo, env, key, steps, episodes))(
        keys(runs)
    )


@every
def test_a_time_limit_bootstraps_from_the_last_state(name):
    algo = small(name, gamma=0.9, learning_rate=0.5)
    trained = train_many(algo, chain([0, 1], ends=False, limit=5), 16_000, seeds=4)
    np.testing.assert_allclose(values_at(trained, np.arange(2)), [[9, 10]] * 4, atol=0.01)


@every
def test_long_episodes_that_end_at_the_limit_do_not_bootstrap(name):
    """Episodes outlast Monte Carlo's rollout of 8, and the optimistic start would show a leak."""
    algo = small(name, gamma=1, learning_rate=0.5, initial_value=50)
    trained = train_many(algo, chain([1] * 20, ends=True, limit=20), 16_000, seeds=4)
    np.testing.assert_allclose(
        values_at(trained, np.arange(20)), [np.arange(20, 0, -1)] * 4, atol=0.01
    )


def test_monte_carlo_waits_for_the_end_of_the_episode():
    algo, env = (
        jaxrl.MonteCarloPrediction(num_steps=3, gamma=1, learning_rate=1),
        chain([1] * 10, True, 10),
    )
    seen = watch(algo, env, 4, lambda state, *_: state.policy.values[0])
    assert seen.tolist() == [0, 0, 0, 10]


@pytest.mark.parametrize("first_visit, value", [(True, 1.5), (False, 1.375)])
def test_first_and_every_visit(first_visit, value):
    """One state is visited three times, with returns 3, 2 and 1."""
    algo = jaxrl.MonteCarloPrediction(
        num_steps=3, gamma=1, learning_rate=0.5, first_visit=first_visit
    )
    assert jaxrl.train(algo, chain([1], False, 3), keys(1)[0], 3).policy.value(0) == value


def test_two_environments_in_one_cell_move_it_once():
    for count in (1, 2, 64):
        algo = jaxrl.TDPrediction(num_envs=count, learning_rate=0.25)
        assert jaxrl.train(algo, chain([4], True, 9), keys(1)[0], count).policy.value(0) == 1
    cells, where = (jnp.array([0, 0, 0, 1]),), jnp.array([True, True, False, False])
    assert ops.update_table(jnp.zeros(2), cells, jnp.array([2.0, 4, 99, 99]), 1, where)[
        0
    ].tolist() == [
        3,
        0,
    ]


def test_ties_are_broken_uniformly():
    algo = jaxrl.QLearning(num_envs=50, learning_rate=0, epsilon_start=0, epsilon_end=0)
    actions = watch(algo, jaxrl.make("Maze"), 200, lambda _, batch, __: batch.action[0], (50,))
    np.testing.assert_allclose(np.bincount(actions.astype(int).ravel()) / 10_000, 0.25, atol=0.02)


def test_sarsa_takes_the_action_that_it_bootstrapped_from():
    """The real trajectory, replayed through the pseudocode, gives the same table."""

    def log(state, batch, clock):
        step = [batch.obs, batch.action, batch.reward, batch.terminated]
        return jnp.concatenate([jnp.ravel(jnp.array(step)), state.policy.q_values.ravel()])

    env = jaxrl.make("CliffWalking", max_steps_in_episode=10_000)
    rows = watch(jaxrl.SARSA(learning_rate=0.5, **BOOK), env, 3000, log, (4 + 48 * 4,))
    steps, q = rows[:, :4].astype(int), np.zeros((48, 4))
    last = np.flatnonzero(steps[:, 3])[-1]
    for t, (s, a, r, ended) in enumerate(steps[: last + 1]):
        q[s, a] += 0.5 * (r + (0 if ended else q[tuple(steps[t + 1, :2])]) - q[s, a])
    np.testing.assert_allclose(rows[last, 4:], q.ravel(), rtol=1e-5)


@pytest.mark.parametrize("method", [jaxrl.TDPrediction, jaxrl.MonteCarloPrediction])
@pytest.mark.parametrize("policy", [None, [[0.3, 0.7]] * 5])
def test_prediction_finds_a_policys_values(method, policy):
    env = jaxrl.make("RandomWalk")
    algo = method(gamma=1, learning_rate=0.03, anneal_learning_rate=True, target_policy=policy)
    values = values_at(train_many(algo, env, 40_000, seeds=32), np.arange(5))
    np.testing.assert_allclose(
        values.mean(0), jaxrl.policy_evaluation(env, policy, gamma=1).values, atol=0.01
    )


def test_softmax_exploration_follows_the_temperature():
    bandit = jaxrl.make(MDP.from_table([[[(1, 0, reward, True)] for reward in (0, 1)]]))
    result = jaxrl.run(
        jaxrl.QLearning(exploration="softmax"),
        bandit,
        5000,
        num_seeds=8,
        sweep={"temperature": [0.5, 2]},
    )
    chances = result.metrics["episode_return"][..., 50:].mean((1, 2))
    np.testing.assert_allclose(chances, 1 / (1 + np.exp([-2, -0.5])), atol=0.015)


@pytest.mark.parametrize(
    "algo, expected, within",
    [
        (jaxrl.QLearning(learning_rate=0.5, **BOOK), -50.8, 1.5),
        (jaxrl.SARSA(learning_rate=0.5, **BOOK), -26, 2),
        (jaxrl.SARSA(learning_rate=0.5, expected=True, **BOOK), -21, 2),
    ],
    ids=["q-learning", "sarsa", "expected sarsa"],
)
@pytest.mark.long
def test_returns_while_exploring_the_cliff(algo, expected, within):
    env = jaxrl.make("CliffWalking", max_steps_in_episode=10_000)
    returns = record(algo, env, 25_000, 500, runs=500).returns
    assert returns[:, 300:].mean() == pytest.approx(expected, abs=within)


@pytest.mark.long
def test_maximization_bias():
    def left(method):
        lengths = record(
            method(**BOOK), jaxrl.make("MaximizationBias"), 600, 300, runs=8000
        ).lengths
        return (lengths == 2).mean(0)

    single, double = left(jaxrl.QLearning), left(jaxrl.DoubleQLearning)
    assert single[0] == pytest.approx(0.5, abs=0.02)
    assert single.max() == pytest.approx(0.94, abs=0.02)
    assert single[-1] == pytest.approx(0.13, abs=0.02)
    assert double[-1] == pytest.approx(0.07, abs=0.015)


def test_a_masked_policy_asks_for_the_mask():
    policy = jaxrl.train(jaxrl.QLearning(), jaxrl.make("MaximizationBias"), keys(1)[0], 100).policy
    assert policy.act(jaxrl.Masked(0, np.arange(10) == 7)) == 7
    with pytest.raises(jaxrl.JaxrlError, match=r"jaxrl\.Masked"):
        policy.act(0)


def test_slip_is_swept_and_agrees_with_the_planner():
    env, algo = jaxrl.make("Maze", layout="S..G"), jaxrl.QLearning(anneal_learning_rate=True)
    result = jaxrl.run(
        algo, env, 5000, num_seeds=4, sweep={"env.slip": [0, 0.5]}, eval_episodes=500
    )
    assert jaxrl.value_iteration(env.with_params(slip=0.5), 1).values[0] == pytest.approx(-6)
    np.testing.assert_allclose(result.returns.mean(1), [-3, -6], atol=0.2)
    assert result.solved is None  # The shortest path is no threshold once moves slip.


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU's last bit follows the tiling")
def test_a_population_of_tables_does_not_depend_on_its_tiling():
    few, many = (jaxrl.run(jaxrl.SARSA(), jaxrl.make("Maze"), 3000, num_seeds=n) for n in (3, 1500))
    np.testing.assert_array_equal(few.policies.q_values, many.policies.q_values[:3])


def test_prediction_is_scored_as_the_policy_that_it_was_given():
    algo = jaxrl.TDPrediction(gamma=1, target_policy=[[0.5, 0.5]] * 5)
    env = jaxrl.make("RandomWalk")
    result = jaxrl.run(algo, env, 200, eval_episodes=4000)
    assert not result.config["eval_greedy"] and result.returns[0] == pytest.approx(0.5, abs=0.03)
    assert not jax.jit(lambda algo: jaxrl.train(algo, env, keys(1)[0], 200))(algo).diverged
