"""Python does whatever a command does, and observers see a run's metrics at fixed steps."""

from pathlib import Path

import numpy as np
import pytest

import jaxrl
from jaxrl.runs.observers.progress_bar import ProgressBar
from tests import toys
from tests.helpers import same_result, with_room

SWEEP = "sweep q-learning --env Maze --num-seeds 2 --grid env.slip=0,0.3 --out run"


def test_rescoring_gives_the_commands_numbers_on_each_settings_own_task(cli):
    cli(SWEEP)
    result = jaxrl.load("run")
    scores = jaxrl.rescore(result, episodes=8, seed=3)
    assert (scores.returns[0] == -16).all() and (scores.returns[1] < -16).all()
    alone = jaxrl.rescore(result, episodes=8, seed=3, agent=3).returns
    assert alone == scores.returns[1, 1]
    assert f"Return     {alone:.4g}\n" in cli("eval run --episodes 8 --seed 3 --agent 3")[1]
    assert jaxrl.agent_of(result, 3).env.params["slip"] == 0.3
    assert jaxrl.agent_of(result).number == 0


def test_rescoring_a_users_environment_needs_it_again():
    result = jaxrl.run(jaxrl.PPO(hidden_sizes=()), jaxrl.make(toys.Constant(), reward=2.0), 1024)
    with pytest.raises(jaxrl.JaxrlError, match="env= in Python"):
        jaxrl.rescore(result)
    assert jaxrl.rescore(result, env=toys.Constant()).returns.tolist() == [10]


def test_results_that_have_no_folder_are_reported_and_exported(tmp_path):
    env = jaxrl.make("Maze", layout="S.G")
    results = [jaxrl.run(jaxrl.SARSA(gamma=gamma), env, 200) for gamma in (0.9, 1)]
    page = jaxrl.write_report(results, tmp_path / "a.html").read_text()
    assert "Side by side" in page and "run 2" in page
    rows = jaxrl.write_csv(results, tmp_path / "a.csv").read_text().splitlines()
    assert [row[:12] for row in rows[1:]] == ["run 1,SARSA,", "run 2,SARSA,"]
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(jaxrl.JaxrlError, match="holds something else"):
        jaxrl.write_report(results[0], tmp_path / "mine.html")
    with pytest.raises(jaxrl.JaxrlError, match="load_all"):
        jaxrl.write_report("runs", tmp_path / "a.html")


def test_a_config_and_an_experiment_give_the_commands_runs(cli, monkeypatch):
    monkeypatch.setattr("jaxrl.tuning.experiment.write_report", lambda _, path, **__: path)
    Path("a.toml").write_text('algorithm = "sarsa"\nenv = "Maze"\ntotal_steps = 500\ngamma = 0.5')
    cli("train --config a.toml --num-seeds 2 --gamma 0.9 --out command")
    config = jaxrl.load_config("a.toml", num_seeds=2, gamma=0.9)
    same_result(jaxrl.run(*config[:3], **config.options), jaxrl.load("command"))
    (result,), report = jaxrl.experiment("a.toml", out="many", num_seeds=2, gamma=0.9)
    same_result(result, jaxrl.load("command"))
    assert (result.out, report) == (Path("many/Maze/sarsa"), Path("many/report.html"))
    for mistaken in (jaxrl.load_config, jaxrl.experiment):
        with pytest.raises(jaxrl.JaxrlError, match="Did you mean num_seeds"):
            mistaken("a.toml", num_seed=2)


def test_a_mistaken_option_is_named():
    with pytest.raises(jaxrl.JaxrlError, match="Did you mean num_seeds"):
        jaxrl.run(jaxrl.SARSA(), jaxrl.make("Maze"), 100, num_seed=2)


def test_an_observer_gets_every_point_of_every_agent_once(monkeypatch):
    events = []
    monkeypatch.setattr(ProgressBar, "__enter__", lambda bar: vars(bar).update(wanted) or bar)
    wanted = dict(metric_names=None, on_point=events.append)
    with_room(monkeypatch, 8e6)
    sweep = {"gamma": [0.9, 1], "num_envs": [1, 2]}
    result = jaxrl.run(jaxrl.QLearning(), jaxrl.make("Maze"), 400, num_seeds=500, sweep=sweep)
    assert len({event.agents[0] for event in events}) > 2  # There are more waves than groups.
    seen = np.full((2000, 100), -1.0)
    for event in events:
        cells = event.agents, result.steps[0, 0].searchsorted(event.step)
        assert (seen[cells] == -1).all()
        seen[cells] = event.metrics["td_error"]
    np.testing.assert_allclose(seen, result.metrics["td_error"].reshape(2000, 100), rtol=1e-6)
