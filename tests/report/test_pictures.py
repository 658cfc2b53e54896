import csv

import jax
import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl.report import tidy
from jaxrl.report.curves import curve
from jaxrl.report.series import Series
from tests.helpers import small

NAN = float("nan")


def series(curves, diverged_at, **changes):
    curves, diverged_at = np.array(curves, float), np.array(diverged_at)
    returns, steps = np.where(diverged_at < 0, 1.5, NAN), 10 * np.arange(1, curves.shape[1] + 1)
    metrics = {"episode_return": curves, "loss": curves}
    made = Series("A", "PPO", "Maze", {}, 0, returns, diverged_at, 1.0, steps, metrics)
    return made._replace(**changes)


def test_a_curve_waits_for_every_agent_and_then_keeps_each_ones_last_value():
    waiting = series([[1, 2, NAN], [NAN, 4, 6]], [-1, -1])
    np.testing.assert_array_equal(curve(waiting, "episode_return")[1].value, [NAN, 3, 4])


def test_a_diverged_agent_drags_the_return_down_and_leaves_the_diagnostics():
    sick = series([[9, 9], [1, 1], [2, 2], [3, 3]], [20, -1, -1, -1])
    assert curve(sick, "episode_return")[1].value.tolist() == [2.5, 1.5]
    assert curve(sick, "loss")[1].value.tolist() == [2, 2]


def test_plot_draws_the_iqm_and_shows_in_a_notebook():
    env, sweep = jaxrl.make("Maze"), {"learning_rate": [0.01, 0.5]}
    result = jaxrl.run(jaxrl.QLearning(), env, 10_000, num_seeds=8, sweep=sweep)
    figure = result.plot()
    (ax,), last = figure.axes, result.metrics["episode_return"][1, :, -1]
    assert ax.get_legend().texts[0].get_text() == "learning_rate=0.5"
    assert ax.lines[0].get_xydata()[-1] == pytest.approx([10_000, jaxrl.stats.iqm(last)])
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(jaxrl.JaxrlError, match="Did you mean episode_length"):
        result.plot("length")


def test_csv_has_a_row_an_agent_and_no_formula(tmp_path):
    one = series([[1], [1]], [-1, 10], env="@env", point={"sizes": (8, 8), "x": -1.0})
    tidy.write(tmp_path / "a.csv", {'=1+1,"x"': [one]})
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1:] == [
        ['\'=1+1,"x"', "PPO", "'@env", "0", "[8,8]", "-1.0", "0", "0", "10", "1.5", "1", ""],
        ['\'=1+1,"x"', "PPO", "'@env", "1", "[8,8]", "-1.0", "0", "1", "10", "", "0", "10"],
    ]


def test_the_agent_of_a_maze_walks_from_the_start_to_the_goal(tmp_path):
    env = jaxrl.make("Maze", layout="S..G")
    assert jaxrl.render([1, 1, 1, 1], env, tmp_path / "a.gif") == (-3, 3)
    with Image.open(tmp_path / "a.gif") as gif:
        for step in range(4):
            gif.seek(step)
            row = np.asarray(gif.convert("RGB"))[-28, 28::56].astype(int)
            assert (np.abs(row - (0, 0x72, 0xB2)).max(1) < 10).tolist() == [
                c == step for c in range(4)
            ]
        assert gif.n_frames == 4


@pytest.mark.parametrize(
    "name",
    [
        *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
        *("Breakout-MinAtar", "FrozenLake-misc", "FourRooms-misc", "RandomMaze", "WindyGridworld"),
    ],
)
def test_every_scene_moves(name, tmp_path):
    env = jaxrl.make(name, frame_stack=2 if name in ("Pendulum-v1", "Breakout-MinAtar") else 1)
    policy = small("ppo").init(jax.random.key(0), env.spec).policy
    _, steps = jaxrl.render(policy, env, tmp_path / "a.gif", greedy=False, max_steps=20)
    with Image.open(tmp_path / "a.gif") as gif:
        pictures = {
            gif.seek(i) or np.asarray(gif.convert("RGB"))[26:].tobytes() for i in range(steps)
        }
        assert gif.n_frames == steps + 1 and len(pictures) > 1
