import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.planning.test_solvers import gymnasium_mdp

KEY = jax.random.key(0)
planners = pytest.mark.parametrize("solve", [jaxrl.value_iteration, jaxrl.policy_iteration])
MAZE_STEPS = [
    *(14, 13, 12, 11, 10, 9),
    *(16, 15, 12, 8),
    *(16, 17, 6, 7),
    *(18, 19, 5),
    *(24, 20, 4, 3),
    *(23, 22, 21, 22, 2, 1, 0),
]


def chance_of_ending(mdp, policy, steps):
    """Return the chance of being in the last state, which is the goal, after some steps."""
    moves = np.einsum("sa,sat->st", policy, mdp.transition_probabilities())
    return np.linalg.matrix_power(moves, steps)[mdp.start_states[0], -1]


@planners
def test_silvers_maze(solve):
    mdp = jaxrl.make("Maze").mdp
    best = solve(mdp, gamma=1.0)
    assert (-best.values).tolist() == MAZE_STEPS and best.values.sum() == -350 and best.converged
    state, path = 6, ""
    while state != 27:
        path, state = (
            path + "NESW"[best.policy[state]],
            mdp.next_states[state, best.policy[state], 0],
        )
    assert path == "ENEEEEESSWSSESEE"
    assert (best.q_values[:27] == best.values[:27, None]).sum() == 27  # No other path is as short.
    assert solve(mdp, gamma=0.99).values[6] == pytest.approx(-14.854223, abs=2e-6)


def test_a_random_walk_through_the_maze():
    env, uniform = jaxrl.make("Maze"), np.full((28, 4), 0.25)
    assert jaxrl.policy_evaluation(env.mdp, gamma=1).values[6] == -1188
    assert chance_of_ending(env.mdp, uniform, 100) == pytest.approx(0.022, abs=5e-4)
    lengths = jaxrl.evaluate(uniform, env, KEY, 40_000, greedy=False).lengths
    assert (lengths < 100).mean() == pytest.approx(0.022, abs=0.003)


@planners
def test_the_gridworld_with_two_jumps(solve):
    env = jaxrl.make("Gridworld")
    assert jaxrl.policy_evaluation(env, gamma=0.9).values[1] == pytest.approx(8.7893, abs=1e-4)
    assert solve(env, 0.9).values[1] == pytest.approx(24.4194, abs=1e-4)


def test_the_small_gridworld_and_the_random_walk():
    small = jaxrl.policy_evaluation(jaxrl.make("SmallGridworld"), gamma=1)
    assert small.values[:4].tolist() == [0, -14, -20, -22]
    assert small.q_values[11, 2] == -1 and small.q_values[7, 2] == -15
    walk = jaxrl.policy_evaluation(jaxrl.make("RandomWalk"), gamma=1)
    np.testing.assert_allclose(walk.values, np.arange(1, 6) / 6, rtol=1e-6)


@planners
@pytest.mark.parametrize("name, best", [("WindyGridworld", -15), ("CliffWalking", -13)])
def test_shortest_episodes(solve, name, best):
    env = jaxrl.make(name)
    solution = solve(env, 1)
    assert solution.values[env.mdp.start_states[0]] == best == env.solved_return
    assert jaxrl.evaluate(solution.policy, env, KEY, 1).returns == best


def test_the_short_corridor():
    env, chances = jaxrl.make("ShortCorridor"), jnp.array([0, 0.5, 0.576, 2 - 2**0.5, 0.596, 1])

    def worth(right):
        policy = jnp.tile(jnp.stack([1 - right, right]), (4, 1))
        return jaxrl.policy_evaluation(env, policy, gamma=1).values[0]

    values = jax.jit(jax.vmap(worth))(chances)
    assert (values[0], values[1], values[5], values.argmax()) == (-np.inf, -12, -np.inf, 3)
    assert values[3] == pytest.approx(-11.656854)
    assert env.spec.observation_space.n == 1


@planners
def test_the_frozen_lake(solve):
    mdp = gymnasium_mdp("FrozenLake-v1")
    undiscounted, discounted = solve(mdp, 1.0), solve(mdp, 0.99)
    assert undiscounted.values[0] == pytest.approx(14 / 17)
    assert jaxrl.policy_evaluation(mdp, undiscounted.policy, gamma=1).values[0] == pytest.approx(
        14 / 17
    )
    assert discounted.values[0] == pytest.approx(0.542026, abs=1e-6)
    assert chance_of_ending(mdp, np.eye(4)[discounted.policy], 100) == pytest.approx(
        0.740165, abs=1e-5
    )
    played = jaxrl.evaluate(discounted.policy, jaxrl.make(mdp), KEY, 20_000)
    assert played.returns.mean() == pytest.approx(0.740165, abs=0.01)
