"""Evaluation, callbacks and extension, from flags and from a config file."""

from pathlib import Path

import pytest

import jaxrl
from tests.helpers import read_flags

CODE = """
import jaxrl, optax
from jaxrl.wrappers import MapReward

decay = optax.linear_schedule(1.0, 0.1, 1000)

def shaped():
    return MapReward(jaxrl.make("Maze", layout="S..G"), lambda reward: 10 * reward)

def stop(event):
    return event.step == 500
"""


def test_a_study_from_the_command_line(cli):
    Path("study.py").write_text(CODE)
    Path("a.toml").write_text(
        'algorithm = "q-learning"\nenv = "study:shaped"\neval-env = "unwrapped"\neval_every = 250\n'
        'learning_rate = "study:decay"\ncallback = "study:stop"\nnum_seeds = 2\nout = "a"\n'
    )
    status, _, errors = cli("train --config a.toml --total-steps 1000")
    assert status == 0 and "stopped the run at step 500" in errors and "To resume" in errors
    assert "mean return -3 on fresh episodes" in cli("train --config a.toml --total-steps 1000")[1]
    assert "--extend" in cli("train --config a.toml --total-steps 2000")[2]
    status, output, _ = cli("train --config a.toml --total-steps 2000 --extend")
    assert status == 0 and "1,000 steps and 2 seeds" in output and "100.0%" in output
    assert "-3 " in cli("eval a --best")[1] and "got -3 in 3 steps" in cli("render a --best")[1]
    assert cli("export a --best --out best.safetensors")[0] == cli("report a")[0] == 0
    page = Path("a/report.html").read_text()
    assert "Values and policy" in page and "--eval-every 250" in page and "--extend" in page


def test_the_environment_of_evaluations_keeps_the_frames_of_training():
    config = read_flags("train", ["--env-param", "frame_stack=2", "--eval-env-param", "gravity=3"])
    assert (config.env.params["gravity"], config.options["eval_env"].params["gravity"]) == (9.8, 3)
    config = read_flags("train", ["--env-param", "frame_stack=2", "--eval-env", "cartpole-v1"])
    assert config.options["eval_env"].params["frame_stack"] == 2
    config = read_flags(
        "train", ["--rank-by", "-info/cost", "--max-kl", "None", "--stop-at", "-1e2"]
    )
    assert (config.options["rank_by"], config.options["stop_at"], config.algo.max_kl) == (
        "-info/cost",
        -100,
        None,
    )


@pytest.mark.parametrize("words", ["--learning-rate --seed 3 0.1", "--hidden-sizes 8 --env Maze 8"])
def test_a_value_belongs_only_to_the_flag_just_before_it(words):
    with pytest.raises(jaxrl.JaxrlError, match=r"expected one argument|Unexpected '8'"):
        read_flags("train", words.split())


def test_keywords_win_over_a_files_sweep_and_a_path_is_no_result(tmp_path):
    (file := tmp_path / "a.toml").write_text("[grid]\ngamma = [0.5, 0.6]\n")
    assert jaxrl.load_config(file, sweep={"gamma": [0.1]}).options["sweep"] == {"gamma": [0.1]}
    with pytest.raises(jaxrl.JaxrlError, match="takes no env"):
        jaxrl.experiment(file, env="Maze")
    with pytest.raises(jaxrl.JaxrlError, match=r"jaxrl\.load\('runs/a'\)"):
        jaxrl.rescore("runs/a")
