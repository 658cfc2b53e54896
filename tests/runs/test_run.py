import gc
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.core.tracing import KEPT_PROGRAMS
from tests import toys
from tests.helpers import assert_same_bits, small


def test_a_sweep_has_an_axis_for_each_name_and_every_value_takes_effect(tmp_path):
    sweep = {"gamma": [0.5, 0.8], "env.reward": [1, 2, -3]}
    env = jaxrl.make(toys.Constant())
    jaxrl.run(small("ppo"), env, 8000, num_seeds=2, sweep=sweep, out=tmp_path)
    result = jaxrl.load(tmp_path)
    assert result.returns.tolist() == [[[5, 5], [10, 10], [-15, -15]]] * 2
    assert result.metrics["entropy"].shape == (2, 3, 2, len(result.steps))
    assert result.policy((1, 2, 0)).value([1.0]) == pytest.approx(-15, rel=0.02)
    assert result.policy((0, 1, -1)).value([1.0]) == pytest.approx(4, rel=0.02)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["returns"] == result.returns.tolist() and summary["steps_per_agent"] == 8000
    with pytest.raises(jaxrl.JaxrlError, match=r"no agent 7 in a result of shape \(2, 3, 2\)"):
        result.policy(7)


def test_an_agent_depends_on_the_seed_and_its_index_alone():
    def first_returns(**options):
        result = jaxrl.run(small("ppo", num_steps=64), jaxrl.make("CartPole-v1"), 256, **options)
        return result.metrics["episode_return"][..., 0]

    few, many = first_returns(num_seeds=3), first_returns(num_seeds=7, sweep={"gamma": [0.9, 1]})
    np.testing.assert_array_equal(many[:, :3], [few, few])
    assert (few != first_returns(num_seeds=3, seed=1)).any()


@pytest.mark.parametrize("name, step", [("ppo", 32), ("dqn", 12), ("reinforce", 32), ("trpo", 32)])
def test_a_diverged_agent_is_reported_and_harms_no_other(name, step, tmp_path):
    env = jaxrl.make(toys.Poisoned())
    sick = jaxrl.run(small(name), env, 320, sweep={"env.reward": [1, -1, 2, 3]}, out=tmp_path)
    well = jaxrl.run(small(name), env, 320, sweep={"env.reward": [1, 1, 2, 3]})
    assert sick.diverged_at.ravel().tolist() == [-1, step, -1, -1]
    assert json.loads((tmp_path / "summary.json").read_text())["returns"] == [
        [5],
        [None],
        [10],
        [15],
    ]
    assert_same_bits(sick.policy((0, 0)), well.policy((0, 0)))


@pytest.mark.parametrize(
    "options, words",
    [
        (dict(sweep={"gama": [0.9]}), "Did you mean gamma"),
        (dict(sweep={"gravity": [1.0]}), "Did you mean env.gravity"),
        (dict(sweep={"gamma": [0.9, 2]}), "gamma must be between 0 and 1, not 2"),
        (dict(sweep={"gamma": 0.9}), "needs a list"),
        (dict(sweep={"gamma": []}), "needs a list"),
        (dict(sweep={"num_envs": [2, 2.5]}), "num_envs must be a whole number"),
        (dict(sweep={"num_minibatches": [2, 5]}), "At num_minibatches=5: .* does not divide"),
        (dict(sweep={"num_envs": [2, 400]}), "At num_envs=400: .* less than one iteration"),
        (dict(sweep={"num_epochs": range(1, 2000)}), "1,999 compilations"),
        (dict(sweep=[0.9]), "list of points"),
        (dict(sweep=[{"gama": 0.9}]), "Did you mean gamma"),
        (dict(hosts=2), "jaxrl.connect"),
        (dict(sweep={"gamma": [1] * 999, "clip_eps": [1] * 999}), "limit is 100,000"),
        (dict(num_seeds=0), "num_seeds must be"),
        (dict(num_seeds=10**9), "10,000,000"),
        (dict(max_memory="lots"), "size such as 4GB"),
        (dict(checkpoint_seconds=-1), "checkpoint_seconds must be"),
        (dict(initial_policy="agent.safetensors"), "load_policy"),
        (dict(sweep={"env.total_mass": [1.0]}), "Unknown name to sweep"),
        (dict(sweep={"gamma": np.eye(2)}), "needs a list"),
        (dict(seed=-1), "seed must be"),
        (dict(eval_episodes=0), "eval_episodes must be"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(options, words, tmp_path):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.run(small("ppo"), jaxrl.make("CartPole-v1"), 64, out=tmp_path / "run", **options)
    assert list(tmp_path.iterdir()) == []


def test_other_files_are_never_overwritten(tmp_path):
    (tmp_path / "config.json").write_text("mine")
    for out in (tmp_path, tmp_path / "config.json"):
        with pytest.raises(jaxrl.JaxrlError, match=r"config\.json"):
            jaxrl.run(small("ppo"), jaxrl.make("Maze"), 64, out=out, overwrite=True)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("config.json", "mine")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "call",
    [jaxrl.run, lambda algo, env, steps: jaxrl.train(algo, env, jax.random.key(0), steps)],
    ids=["run", "train"],
)
def test_compiled_programs_do_not_pile_up(call):
    def maps_after(budgets):
        for steps in budgets:
            call(jaxrl.QLearning(), jaxrl.make("Maze"), steps)
        gc.collect()
        return Path("/proc/self/maps").read_text().count("\n")

    full = maps_after(range(2, 2 + KEPT_PROGRAMS))
    assert maps_after(range(20, 24)) < full + 200
