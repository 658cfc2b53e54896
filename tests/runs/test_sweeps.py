import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxrl
from jaxrl.execution import programs
from jaxrl.runs.job import Job
from jaxrl.tuning import halving
from tests import toys
from tests.helpers import assert_same_bits, small, stop_after

MIXED = {"gamma": [0.9, 1.0], "num_envs": [1, 3], "env.max_steps_in_episode": [50, 100]}


def tabular(steps=200, **options):
    return jaxrl.run(jaxrl.QLearning(), jaxrl.make("Maze", slip=0.1), steps, num_seeds=3, **options)


def test_floats_share_a_compilation_and_each_group_has_its_own(monkeypatch):
    calls, real = [], programs.compile_programs
    monkeypatch.setattr(programs, "compile_programs", lambda *a: calls.append(a) or real(*a))
    tabular(sweep={"gamma": [0.5, 0.6, 0.7], "learning_rate": [0.1, 0.2], "env.slip": [0, 0.3]})
    assert len(calls) == 1
    tabular(sweep={"gamma": [0.5, 0.6, 0.7], "num_envs": [1, 2, 1]})
    assert len(calls) == 3


def test_each_point_of_a_mixed_sweep_is_the_run_that_it_names(tmp_path):
    tabular(sweep=MIXED, out=tmp_path)
    result = jaxrl.load(tmp_path)
    assert result.steps.shape == (2, 2, 2, 100) and result.steps_per_agent[1, :, 0].tolist() == [
        200,
        198,
    ]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["steps_per_agent"] == result.steps_per_agent.tolist()
    env = jaxrl.make("Maze", slip=0.1, max_steps_in_episode=50)
    alone = jaxrl.run(jaxrl.QLearning(gamma=1.0, num_envs=3), env, 200, num_seeds=3)
    assert_same_bits(result.returns[1, 1, 0], alone.returns)
    assert_same_bits(result.policy((1, 1, 0, 2)).q_values, alone.policy(2).q_values)
    curves = result.metrics["episode_return"][1, 1, 0]
    assert_same_bits(curves[:, :66], alone.metrics["episode_return"])
    assert np.isnan(curves[:, 66:]).all() and (result.steps[1, 1, 0, 65:] == 198).all()
    assert result.series()[6].steps.tolist() == alone.steps.tolist()


def test_networks_of_other_shapes_and_other_metrics_share_a_result(tmp_path, cli):
    points = [{"hidden_sizes": [4, 4]}, {"objective": "kl-penalty"}]
    jaxrl.run(small("ppo"), jaxrl.make(toys.Bandit()), 640, num_seeds=2, sweep=points, out="run")
    result = jaxrl.load("run")
    assert result.returns.tolist() == [[1, 1]] * 2 and result.steps_per_agent == 640
    assert [result.policy((i, 0)).actor.hidden_sizes for i in (0, 1)] == [(4, 4), (8,)]
    assert np.isnan(result.metrics["kl"]).all((1, 2)).tolist() == [True, False]
    with pytest.raises(jaxrl.JaxrlError, match="differ in shape"):
        _ = result.policies
    assert cli("eval run --env tests.toys:Bandit")[1].count(" 1    too few seeds") == 2


def test_policies_of_one_shape_stack_in_the_sweeps_order():
    result = tabular(sweep={"gamma": [0.9, 1.0], "num_envs": [1, 3]})
    assert_same_bits(result.policies.q_values[1, 0, 2], result.policy((1, 0, 2)).q_values)


def test_a_sweep_stopped_in_a_later_group_goes_on_to_the_same_bits(tmp_path, monkeypatch):
    stop_after(monkeypatch, 8)
    with pytest.raises(jaxrl.Interrupted):
        tabular(sweep=MIXED, out=tmp_path, checkpoint_seconds=0)
    calls, real = [], programs.compile_programs
    monkeypatch.setattr(programs, "compile_programs", lambda *a: calls.append(a) or real(*a))
    resumed = tabular(sweep=MIXED, out=tmp_path)
    assert 0 < len(calls) < 4
    whole = tabular(sweep=MIXED)
    assert_same_bits((resumed.returns, resumed.metrics), (whole.returns, whole.metrics))


def test_random_search_spreads_evenly_and_keeps_its_earlier_points():
    space = {
        "rate": jaxrl.Range(1e-5, 1e-1, log=True),
        "gamma": jaxrl.Range(0.99, 1),
        "epochs": jaxrl.Range(1, 4, whole=True),
    }
    points = jaxrl.random_search(space, 4000, seed=3)
    rate, gamma, epochs = np.array([list(point.values()) for point in points]).T
    assert np.histogram(np.log10(rate), 4, (-5, -1))[0] == pytest.approx([1000] * 4, rel=0.1)
    assert np.histogram(gamma, 4, (0.99, 1))[0] == pytest.approx([1000] * 4, rel=0.1)
    assert np.bincount(epochs.astype(int))[1:] == pytest.approx([1000] * 4, rel=0.1)
    assert jaxrl.random_search(space, 5, seed=3) == points[:5]


@given(st.integers(9, 5000), st.integers(8, 500))
def test_tuning_and_its_fresh_run_cost_a_third_of_the_sweep_at_most(settings, seeds):
    rungs = halving.plan_rungs(settings, seeds)
    cost = seeds + sum(rung.settings * rung.num_seeds * rung.share_of_steps for rung in rungs)
    assert cost <= settings * seeds / 3 + 1e-6
    assert rungs[0].settings == settings and rungs[-1].share_of_steps == 1


@pytest.mark.long
def test_tune_finds_the_grids_best_in_a_third_of_its_steps():
    algo, env = jaxrl.QLearning(), jaxrl.make("Maze", slip=0.3)
    grid = {"learning_rate": [0.003, 0.01, 0.03, 0.1, 0.3], "gamma": [0.3, 0.5, 0.7, 0.9, 1.0]}
    full = jaxrl.run(algo, env, 20_000, num_seeds=32, sweep=grid)
    best = [full.settings[full.ranking.order[0]]]
    fresh = jaxrl.run(algo, env, 20_000, num_seeds=32, seed=1000, sweep=best)
    tuned = jaxrl.tune(algo, env, 20_000, grid, num_seeds=32)
    assert jaxrl.stats.iqm(tuned.result.returns) >= fresh.ranking.estimate.low[0]
    assert tuned.steps <= full.steps_in_all / 3 and tuned.grid_steps == full.steps_in_all
    assert len({result.config["seed"] for result in (*tuned.rungs, tuned.result)}) == 4
    assert tuned.algo == algo.replace(**tuned.best)


def test_a_value_at_its_bound_survives_rounding_in_a_sweep():
    algo = jaxrl.QLearning(exploration="softmax", temperature=1e-6)
    options = jaxrl.RunOptions(sweep={"gamma": [0.9, 1]})
    assert Job.create(algo, jaxrl.make("Maze"), 10, options).shape == (2, 1)


def test_tensorboard_for_a_finished_run_is_explained(tmp_path):
    tabular(out=tmp_path)
    with pytest.warns(UserWarning, match="already finished"):
        tabular(out=tmp_path, tensorboard=True)


def test_programs_are_reused_until_jax_would_trace_afresh(monkeypatch):
    found, real = [], programs.compile_programs
    monkeypatch.setattr(
        programs, "compile_programs", lambda *a: found.append(real(*a)) or found[-1]
    )
    tabular(), tabular(seed=1)
    with jax.default_matmul_precision("highest"):
        tabular()
    assert found[0] is found[1] is not found[2]


def test_tensorboard_follows_the_run_and_a_resumed_one_repeats_nothing(tmp_path, monkeypatch):
    def logged(tag="episode_return"):
        events = EventAccumulator(str(tmp_path / "tensorboard/1_gamma=1.0")).Reload()
        return np.array([(event.step, event.value) for event in events.Scalars(tag)])

    options = dict(sweep={"gamma": [0.9, 1.0]}, out=tmp_path, tensorboard=True)
    stop_after(monkeypatch, 1)
    with pytest.raises(jaxrl.Interrupted):
        tabular(10_000, **options, checkpoint_seconds=0)
    assert 0 < len(logged()) < 100
    result = tabular(10_000, **options)
    means = np.nanmean(result.metrics["episode_return"][1], 0)
    np.testing.assert_allclose(logged(), np.c_[result.steps, means], rtol=1e-5)
    np.testing.assert_allclose(logged("final_return"), [[10_000, result.returns[1].mean()]], 1e-5)
    tabular(out=tmp_path, overwrite=True)
    assert not list((tmp_path / "tensorboard").iterdir())
