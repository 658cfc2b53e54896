"""Plots of several results, baselines, and figures for a paper."""

import csv
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxrl
from tests.toys import Shop


@pytest.fixture(scope="module")
def cliff(tmp_path_factory):
    root, env = tmp_path_factory.mktemp("cliff"), jaxrl.make("CliffWalking")
    fixed = dict(epsilon_start=0.1, epsilon_end=0.1, learning_rate=0.25, gamma=1.0)
    return {
        cls.__name__: jaxrl.run(
            cls(**fixed), env, 30_000, num_seeds=12, eval_every=10_000, out=root / cls.__name__
        )
        for cls in (jaxrl.SARSA, jaxrl.QLearning)
    }


def lines_of(figure):
    (ax,) = figure.axes
    return [text.get_text() for text in ax.get_legend().texts], {
        line.get_color() for line in ax.lines
    }


def test_each_result_has_its_own_colour_and_name(cliff):
    ax = Figure().subplots()
    for result in cliff.values():
        result.plot(ax=ax)
    for figure in (ax.figure, jaxrl.plot(cliff), jaxrl.plot(list(cliff.values()))):
        names, colours = lines_of(figure)
        assert names == ["SARSA", "QLearning"] and len(colours) == 2

    up = jaxrl.evaluate(
        lambda obs, key: 0, jaxrl.make("CliffWalking", max_steps_in_episode=9), jax.random.key(0)
    )
    figure = jaxrl.plot({"_q": cliff["QLearning"], "$up$": up}, "eval_return", ylim=(-20, 0))
    learned, level = figure.axes[0].lines
    assert lines_of(figure)[0] == ["_q", "$up$"] and level.get_ydata() == [-9, -9]
    assert learned.get_xydata()[-1].tolist() == [30_000, -13]


def test_smoothing_averages_each_agent_over_a_centred_window(cliff):
    curves = cliff["SARSA"].metrics["episode_return"]
    drawn = jaxrl.plot(cliff["SARSA"], smooth=3).axes[0].lines[0].get_ydata()
    expected = [
        jaxrl.stats.iqm(curves[:, part].mean(1)) for part in (slice(49, 52), slice(98, 100))
    ]
    assert drawn[[50, 99]] == pytest.approx(expected)
    with pytest.raises(jaxrl.JaxrlError, match="ylim must rise"):
        jaxrl.plot(cliff, ylim=(0, -1))


def test_sarsa_wins_in_training_and_each_figure_comes_with_its_data(cliff, cli):
    Path("rules.py").write_text("def up(obs, key):\n    return 0\n")
    flags = "--out a.html --figures f --ylim -100:0 --baseline rules:up"
    assert cli("report", cliff["SARSA"].out.parent, *flags.split())[0] == 0
    page = Path("a.html").read_text()
    final, training = re.findall(r"The first, (\w+), is ahead of every other", page)
    assert (final, training) == ("QLearning", "SARSA") and "<td>up</td>" in page

    stem = Path("f/1-side-by-side-on-cliffwalking-learning-curves")
    rows = list(csv.DictReader(stem.with_suffix(".csv").read_text().splitlines()))
    last = [row for row in rows if row["series"] == "SARSA"][-1]
    expected = jaxrl.stats.iqm_interval(cliff["SARSA"].metrics["episode_return"][:, -1])
    assert [float(last[name]) for name in ("value", "low", "high")] == pytest.approx(expected)
    assert stem.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert ">−100</text>" in stem.with_suffix(".svg").read_text("utf-8")
    assert all(len(file.read_text().splitlines()) > 1 for file in Path("f").glob("*.csv"))


def test_figures_replace_only_their_own_files(tmp_path):
    result = jaxrl.run(jaxrl.QLearning(), Shop(), 40)
    options = dict(baselines={"=Always": lambda obs, key: 1}, env=Shop(2.0))
    files = jaxrl.write_figures(result, tmp_path, **options)
    assert "baselines,'=Always,,8.0" in (tmp_path / "final-returns.csv").read_text()
    assert tmp_path / "numbers-from-info.pdf" in files
    (tmp_path / "numbers-from-info.csv").write_text("mine")
    with pytest.raises(jaxrl.JaxrlError, match=r"numbers-from-info\.csv holds something else"):
        jaxrl.write_figures(result, tmp_path)


def test_data_frames_hold_the_results_own_numbers(cliff):
    result = cliff["SARSA"]
    agents, curves = result.to_dataframe(), result.to_dataframe(curves=True)
    np.testing.assert_array_equal(agents["best_return"], result.best_returns)
    for name, expected in [
        ("eval_return", result.eval_returns),
        ("td_error", result.metrics["td_error"]),
    ]:
        table = curves.dropna(subset=name).pivot(index="agent", columns="step", values=name)
        np.testing.assert_array_equal(table, expected)
