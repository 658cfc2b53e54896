from pathlib import Path

import numpy as np

import jaxrl
from jaxrl.report.grid_maps import grid_maps


def test_solve_prints_values_and_arrows_and_writes_images(cli):
    status, out, _ = cli("solve maze --out pictures")
    assert status == 0
    assert "-16 -15   #   # -12   #  -8   #   #" in out
    assert "S→  ↑  #  #  ↑  #  ↓  #  #" in out
    assert sorted(path.name for path in Path("pictures").iterdir()) == ["policy.png", "values.png"]
    assert "exists already" in cli("solve maze --out pictures")[2]


def test_solve_says_where_no_value_exists(cli):
    out = cli("solve Maze --env-param layout=SG#.")[1]
    assert "-∞" in out and "in 1 states" in out


def test_a_trained_agent_is_drawn_beside_the_optimum(cli):
    cli("train q-learning --env Maze --gamma 0.9 --num-seeds 2 --out run")
    out = cli("solve run --agent 1")[1]
    assert "Optimal, γ = 0.9" in out and "The agent's estimate" in out
    figure = jaxrl.draw(jaxrl.make("Maze"), jaxrl.load("run").policy(0), gamma=0.9)
    assert len(figure.axes) == 5  # Two maps, two layers, and the colour bar.


def test_tied_actions_all_get_an_arrow():
    (best,) = grid_maps(jaxrl.make("Gridworld"))
    assert best.arrows[1].all() and np.flatnonzero(best.arrows[5]).tolist() == [0, 1]
    assert grid_maps(jaxrl.make("RandomWalk"), 0.9)[0].arrow_text().split() == [
        "→",
        "→",
        "S→",
        "→",
        "→",
    ]
