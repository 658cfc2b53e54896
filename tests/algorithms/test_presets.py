"""The presets learn, over many seeds. Those that take longer are in benchmarks/presets.py."""

import gymnasium
import numpy as np
import pytest

import jaxrl
from benchmarks.planning import perfect_maze

pytestmark = pytest.mark.long


def run_preset(algorithm, env, seeds, **options):
    algo, steps, greedy = jaxrl.preset(algorithm, env)
    return jaxrl.run(algo, jaxrl.make(env), steps, num_seeds=seeds, eval_greedy=greedy, **options)


@pytest.mark.parametrize(
    "algorithm, env, seeds, share",
    [
        ("q-learning", "Maze", 256, 0.95),
        ("double-q-learning", "Maze", 256, 0.95),
        ("sarsa", "Maze", 256, 0.95),
        ("monte-carlo-control", "Maze", 256, 0.8),
    ],
)
def test_share_solved(algorithm, env, seeds, share):
    assert run_preset(algorithm, env, seeds).solved.mean() >= share


@pytest.mark.parametrize("algorithm", ["q-learning", "sarsa"])
def test_the_budget_grows_with_the_maze(algorithm):
    env = jaxrl.make("Maze", layout=perfect_maze(25))
    algo, steps, _ = jaxrl.preset(algorithm, env)
    assert jaxrl.run(algo, env, steps, num_seeds=8).solved.all()


def test_ppo_solves_cartpole_here_and_in_gymnasium(tmp_path):
    assert run_preset("ppo", "CartPole-v1", 128, out=tmp_path).solved.mean() >= 0.9
    result, env, lengths = jaxrl.load(tmp_path), gymnasium.make("CartPole-v1"), []
    for agent in range(20):
        policy, (obs, _), done = result.policy(agent), env.reset(seed=agent), False
        lengths.append(0)
        while not done:
            obs, _, terminated, truncated, _ = env.step(int(policy.act(obs)))
            lengths[-1], done = lengths[-1] + 1, terminated or truncated
    assert np.mean(np.array(lengths) >= 475) >= 0.9


def test_reinforce_finds_the_corridors_best_coin():
    result = run_preset("reinforce", "ShortCorridor", 32)
    right = [result.policy(i).probabilities(0)[1] for i in range(32)]
    assert np.median(right) == pytest.approx(2 - 2**0.5, abs=0.03)
    assert result.returns.mean() == pytest.approx(-11.66, abs=1)
