import itertools
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import jaxrl
from benchmarks.planning import perfect_maze, random_mdp
from jaxrl import MDP
from jaxrl.planning import linear

planners = pytest.mark.parametrize("solve", [jaxrl.value_iteration, jaxrl.policy_iteration])
INF = np.inf


def gymnasium_mdp(name):
    env = gymnasium.make(name).unwrapped
    return MDP.from_table(env.P, env.initial_state_distrib)


def linear_program(table, gamma):
    """The optimal values are the least v with v ≥ r + γPv. This reads Gymnasium's own table."""
    rows, bounds = [], []
    for s in table:
        for outcomes in table[s].values():
            rows.append(-np.eye(1, len(table), s)[0])
            bounds.append(-sum(p * r for p, _, r, _ in outcomes))
            for p, ahead, _, ended in outcomes:
                rows[-1][ahead] += gamma * p * (not ended)
    return linprog(np.ones(len(table)), np.array(rows), bounds, bounds=(None, None)).x


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
@pytest.mark.parametrize("gamma", [0.9, 0.999])
def test_gymnasiums_tables_match_a_linear_program(name, gamma):
    expected, mdp = linear_program(gymnasium.make(name).unwrapped.P, gamma), gymnasium_mdp(name)
    for solve in (jaxrl.value_iteration, jaxrl.policy_iteration):
        np.testing.assert_allclose(solve(mdp, gamma).values, expected, rtol=1e-5, atol=1e-6)


def test_our_cliff_is_gymnasiums():
    ours, theirs = jaxrl.make("CliffWalking").mdp, gymnasium_mdp("CliffWalking-v1")
    for field in ("next_states", "rewards", "terminated"):
        np.testing.assert_array_equal(getattr(ours, field)[:37], getattr(theirs, field)[:37])


@planners
@given(st.integers(0, 10**6))
def test_random_mazes_match_a_breadth_first_search(solve, seed):
    cells = np.where(np.random.default_rng(seed).random((9, 11)) < 0.35, "#", ".")
    cells[4, 4:6] = "S", "G"
    distances, frontier = {(4, 5): 0}, [(4, 5)]
    for r, c in frontier:
        for near in (r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1):
            inside = 0 <= near[0] < 9 and 0 <= near[1] < 11
            if inside and cells[near] != "#" and near not in distances:
                distances[near] = distances[r, c] + 1
                frontier.append(near)
    expected = [-distances.get(tuple(place), INF) for place in np.argwhere(cells != "#")]
    solution = solve(jaxrl.make("Maze", layout="\n".join(map("".join, cells))), 1)
    assert solution.values.tolist() == expected
    assert solution.converged == np.isfinite(expected).all()


def test_a_large_maze_is_solved_exactly():
    env = jaxrl.make("Maze", layout=perfect_maze(101))
    assert jaxrl.value_iteration(env, 1).values[env.mdp.start_states[0]] == env.solved_return


@pytest.mark.parametrize("rewarded", [None, 1], ids=["dense", "sparse"])
@pytest.mark.parametrize("gamma, ending", [(0.1, 0), (0.9, 0), (0.9999, 0), (1, 0.1), (1, 0)])
def test_a_well_mixed_mdp_needs_no_factors_and_is_as_exact(gamma, ending, rewarded, monkeypatch):
    mdp = random_mdp(600, ending=ending)
    mdp = mdp.replace(rewards=mdp.rewards * (np.arange(600) < (rewarded or 600))[:, None, None])
    solvers = jaxrl.policy_evaluation, jaxrl.policy_iteration, jaxrl.value_iteration
    monkeypatch.setattr(linear, "_WIDEST_CUT", 600)
    factorised = [solve(mdp, gamma=gamma) for solve in solvers]
    monkeypatch.setattr(linear, "_WIDEST_CUT", 0)
    monkeypatch.setattr(linear.linalg, "splu", splu := mock.Mock(wraps=linear.linalg.splu))
    for solve, expected in zip(solvers, factorised, strict=True):
        found = solve(mdp, gamma=gamma)
        np.testing.assert_allclose(found.values, expected.values, rtol=1e-6)
        assert found.converged == expected.converged
    assert all(call.args[0].shape[0] < 100 for call in splu.call_args_list)


def test_a_grid_is_factorised(monkeypatch):
    monkeypatch.setattr(linear, "_WIDEST_CUT", 0)
    monkeypatch.setattr(linear, "_iterated", None)
    env = jaxrl.make("Maze", layout="S" + "\n".join(["." * 40] * 40)[1:-1] + "G", slip=0.1)
    assert jaxrl.policy_iteration(env, 1).converged


def go(state, reward=0.0):
    return [(1.0, state, reward, False)]


def end(reward):
    return [(1.0, 0, reward, True)]


@planners
@pytest.mark.parametrize(
    "table, expected",
    [
        ([[go(0), end(-1)]], [0]),
        ([[go(0), end(1)]], [1]),
        ([[go(0, 1), end(5)]], [INF]),
        ([[go(0, -1), go(0, -2)], [go(0), end(-9)]], [-INF, -9]),
        ([[go(0), go(1, 1)], [end(-2), end(-2)]], [0, -2]),
        ([[go(1, 1)], [go(0, -1)]], [np.nan, np.nan]),
        ([[go(1, 2)], [go(0, -1)]], [INF, INF]),
        ([[[(1 - 2**-20, 0, -1, False), (2**-20, 0, -1, True)]]], [-(2**20)]),
    ],
    ids=["idle", "cash in", "pump", "pit", "bait", "seesaw", "rising seesaw", "slow leak"],
)
def test_without_discounting(solve, table, expected):
    mdp = MDP.from_table(table)
    solution = solve(mdp, 1)
    np.testing.assert_array_equal(solution.values, expected)
    np.testing.assert_array_equal(
        jaxrl.policy_evaluation(mdp, solution.policy, gamma=1).values, expected
    )
    assert solution.converged == np.isfinite(expected).all()


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.5, 1.0]))
def test_no_policy_beats_the_optimum(seed, gamma):
    rng = np.random.default_rng(seed)

    def outcome():
        return 0.5, rng.integers(3), rng.choice([0, 0, -1, 1.5]), rng.random() < 0.15

    mdp = MDP.from_table([[[outcome(), outcome()] for _ in range(2)] for _ in range(3)])
    policies = itertools.product(range(2), repeat=3)
    every = np.array([jaxrl.policy_evaluation(mdp, list(p), gamma=gamma).values for p in policies])
    settled = ~np.isnan(every).any(0)
    for solve in (jaxrl.value_iteration, jaxrl.policy_iteration):
        np.testing.assert_allclose(
            solve(mdp, gamma).values[settled], every.max(0)[settled], atol=1e-5
        )


def test_a_search_that_is_cut_short_says_so():
    partial = jaxrl.value_iteration(jaxrl.make("Maze"), 1, max_iterations=3)
    assert not partial.converged and partial.values.min() == -3
    assert not jaxrl.policy_iteration(
        gymnasium_mdp("FrozenLake8x8-v1"), 1, max_iterations=1
    ).converged


@planners
def test_planning_under_jit_and_vmap(solve):
    def start_value(gamma, slip):
        return solve(jaxrl.make("Maze", layout="SG", slip=slip).mdp, gamma).values[0]

    values = jax.jit(jax.vmap(start_value))(jnp.array([1, 1, 0.5]), jnp.array([0, 0.75, 0.5]))
    # At a slip of 3/4 it is best to aim sideways, and slip into the goal 3 times in 8.
    np.testing.assert_allclose(values, [-1, -8 / 3, -4 / 3], rtol=1e-6)


def test_a_trained_policy_is_evaluated_greedily_or_as_it_samples():
    env, algo = jaxrl.make("Maze"), jaxrl.QLearning(learning_rate=0.5, epsilon_end=1)
    policy = jaxrl.train(algo, env, jax.random.key(0), 200_000).policy
    assert jaxrl.policy_evaluation(env, policy, gamma=1).values[6] == -16
    assert jaxrl.policy_evaluation(env, policy, gamma=1, greedy=False).values[6] == -1188


def test_expected_rewards():
    mdp = MDP.from_table(
        [[[(0.25, 1, 4, False), (0.25, 1, 8, False), (0.5, 0, 2, False)]], [end(0)]]
    )
    assert mdp.expected_rewards[0, 0] == 4
    assert mdp.transition_probabilities()[0, 0].tolist() == [0.5, 0.5]
    assert mdp.transition_rewards().tolist() == [[[2, 6]], [[0, 0]]]


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: MDP.from_table([[[(0.5, 0, 0, False)]]]), r"table\[0\]\[0\]'s probabilities"),
        (lambda: MDP.from_table([[go(3)]]), "leads to state 3"),
        (lambda: MDP.from_table([[[(1, 0, 0)]]]), "must list"),
        (lambda: MDP.from_table([[go(0)], [go(0), go(0)]]), "State 1 has 2 actions"),
        (lambda: MDP.from_table({1: [go(0)]}), "must be 0 to 0"),
        (lambda: MDP.from_table([[go(0)]], start=1), "start must be"),
        (lambda: jaxrl.value_iteration(jaxrl.make("Maze"), 1.1), "gamma must be"),
        (lambda: jaxrl.policy_evaluation(jaxrl.make("Maze"), [0] * 5, gamma=1), "28 integer"),
        (lambda: jaxrl.policy_evaluation(jaxrl.make("Maze"), [4] * 28, gamma=1), "from 0 to 3"),
        (
            lambda: jaxrl.policy_evaluation(jaxrl.make("Maze"), np.ones((28, 4)), gamma=1),
            "sum to 1",
        ),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        call()


@planners
@pytest.mark.parametrize("gamma", [0.2, 0.9])
def test_the_policy_reaches_a_goal_so_far_that_values_look_flat(solve, gamma):
    solution = solve(jaxrl.make("Maze", layout="G" + "." * 400 + "S"), gamma)
    assert (solution.policy[1:] == 3).all() and solution.best_actions[1:].sum() == 401


def test_sweeps_are_counted_and_a_limit_is_kept():
    assert jaxrl.value_iteration(jaxrl.make("Maze"), 1).iterations == 25
    assert jaxrl.value_iteration(MDP.from_table([[go(0, 1)]]), 1, max_iterations=100).values == 100


def test_onward_probabilities_satisfy_the_bellman_equation():
    mdp = jaxrl.make("RandomWalk").mdp
    chain, rewards = mdp.transition_probabilities(onward=True).mean(1), mdp.expected_rewards.mean(1)
    np.testing.assert_allclose(
        np.linalg.solve(np.eye(5) - chain, rewards), np.arange(1, 6) / 6, rtol=1e-5
    )
