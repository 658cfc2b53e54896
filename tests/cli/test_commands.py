import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import jaxrl
from tests.helpers import read_flags

ROOT = Path(__file__).parents[2]
QUICK = "--total-steps 1024 --hidden-sizes 8"


def test_train_then_eval(cli):
    status, out, err = cli("train ppo --env maze --num-seeds 3 --out run")
    assert (status, err) == (0, "")
    for words in ("its preset", "greedy", "100.0% (3 of 3)", "CPU", "Compile", "steps/s", "run"):
        assert words in out.replace(jaxrl.load("run").device, "CPU")
    assert json.loads(Path("run/summary.json").read_text())["returns"] == [-16] * 3
    assert "100.0% (3 of 3)" in cli("eval run")[1]
    assert "5 sampled episodes" in cli("eval run --no-greedy --episodes 5 --agent 2")[1]
    assert "agent must be between 0 and 2" in cli("eval run --agent 3")[2]


def test_a_run_remembers_its_maze_and_gets_a_new_folder(cli):
    Path("maze.txt").write_text("S..G")
    for _ in range(2):
        assert cli(f"train dqn --env Maze --env-param file=maze.txt {QUICK}")[0] == 0
    Path("maze.txt").unlink()
    first, _ = Path("runs").iterdir()
    assert "a return of -3 or more" in cli(f"eval {first}")[1]


def test_a_users_environment_is_named_again_and_never_imported_from_the_folder(cli):
    out = cli(f"train ppo --env tests.toys:Bandit --env-param reward=2 {QUICK} --out run")[1]
    assert "class defaults" in out
    assert "--env MODULE:CLASS" in cli("eval run")[2]
    assert "Return     2\n" in cli("eval run --env tests.toys:Bandit")[1]


def test_the_command_fails_if_every_agent_diverges(cli):
    status, out, err = cli(f"train ppo --env tests.toys:Poisoned --env-param reward=-1 {QUICK}")
    assert (
        status == 1
        and "1 of 1" in out
        and "agent 0 by step 1,024" in out
        and "Every agent diverged" in err
    )


def test_later_settings_win(tmp_path):
    config = tmp_path / "experiment.toml"
    config.write_text("gamma = 0.5\nClip-Eps = 0.3\ntotal_steps = 1e4\n[env_params]\ngravity = 2\n")
    words = f"PPO --config {config} --gamma .7 --no-normalize-rewards --hidden_sizes 4,5"
    config = read_flags("train", words.split())
    changes = dict(gamma=0.7, clip_eps=0.3, normalize_rewards=False, hidden_sizes=(4, 5))
    assert config.algo == jaxrl.preset("ppo", "CartPole-v1").algo.replace(**changes)
    assert (config.total_steps, config.env.params["gravity"]) == (10_000, 2)


@pytest.mark.parametrize("spelling", ["1e6", "1_000_000", "1000000", "1,000,000"])
def test_step_counts_in_any_spelling(spelling):
    assert read_flags("train", ["dqn", "--total-steps", spelling]).total_steps == 10**6


def test_no_arguments_mean_the_main_job():
    config = read_flags("train", [])
    assert (config.given["algorithm"], config.env.name) == ("ppo", "CartPole-v1")
    assert config.options["num_seeds"] == 1024


def test_list_and_help(cli, capsys):
    assert all(word in cli("list")[1] for word in ("ppo", "dqn", "Maze", "Breakout-MinAtar"))
    assert "gravity" in cli("list cartpole-v1")[1]
    assert "train" in cli("--help")[1]
    with pytest.raises(SystemExit):
        cli("train dqn --help")
    assert "--target-period" in capsys.readouterr().out


MISTAKES = {
    "train a2c": "Did you mean actor-critic",
    "train ppo --lr 1e-3": "Did you mean --learning-rate",
    "train ppo CartPole-v1": "as in --env",
    "train ppo --initial-policy .": "jaxrl export DIR --agent N",
    "trian": "Did you mean train",
    "train pop": "Did you mean ppo",
    "train ppo dqn": "Unexpected 'dqn'",
    "train ppo --env CartPol-v1": "Did you mean CartPole-v1",
    "train ppo --env": "expected one argument",
    "train ppo --learning-rat 1": "Did you mean --learning-rate",
    "train ppo --buffer-size 10": "Unknown flag '--buffer-size'",
    "train ppo --learning-rate -1e-3": "learning_rate must be",
    "train ppo --learning-rate 0,1": "must be a number, not '0,1'",
    "train ppo --gamma 2": "gamma must be between 0 and 1, not 2",
    "train ppo --num-seeds many": "num_seeds must be a whole number",
    "train ppo --num-minibatches 7": "does not divide",
    "train ppo --total-steps 10": "less than one iteration",
    "train ppo --normalize-rewards maybe": "true or false",
    "train ppo --env-param gravity": "NAME=VALUE",
    "train ppo --env-param gravty=1": "Did you mean gravity",
    "train dqn --env Pendulum-v1": "needs discrete actions",
    "train dqn --env Maze --env-param file=absent.txt": "Cannot read absent.txt",
    "train dqn --env Maze --env-param layout=S#G": "no path",
    "train ppo --env absent:Env": "No module named 'absent'",
    "train ppo --env tests.toys:Bandti": "Did you mean Bandit",
    "train ppo --config absent.toml": "Cannot read absent.toml",
    "eval": "required: DIR",
    "eval absent": "not a run folder",
    "solve CartPole-v1": "needs a finite MDP",
    "solve Maze --gamma 2": "gamma must be between 0 and 1",
    "solve ShortCorridor": "no grid",
    "solve runs/absent": "not a run folder",
    "train sarsa --env CartPole-v1": "needs discrete observations",
    "train sarsa --env Maze --env-param slip=2": "slip must be between 0 and 1",
    "train dqn --env Maze --env-param frame_stack=4": "needs one array",
    "train actor-critic --signal adv": "Did you mean advantage",
    "train ppo --max-memory 4": "Lower",
    "train ppo --max-memory much": "size such as 4GB",
    "train ppo --checkpoint-seconds soon": "must be a number",
    "train ppo --initial-policy absent": "no file absent",
    "train ppo --num-seeds 1e9": "10,000,000",
    "train ppo --total-steps 1.5": "whole number",
    "train ppo --hidden-sizes 64x64": "hidden_sizes must be a whole number",
    "train ppo --env maze.txt": "file=maze.txt",
    "train ppo --env Acrobot-v1 --env-param link_length_2=3": "never reads link_length_2",
    "list Mase": "Did you mean Maze",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_is_one_line_and_leaves_nothing(cli, command):
    status, out, err = cli(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert MISTAKES[command] in err
    assert list(Path().iterdir()) == []


def test_the_script_shows_progress_on_a_terminal(tmp_path):
    reader, terminal = pty.openpty()
    command = [sys.executable, ROOT / "scripts/train.py", "ppo", "--num-seeds", "512"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stderr=terminal, cwd=tmp_path, env=environment) as process:
        os.close(terminal)
        shown = b""
        while b"  return " not in shown:
            shown += os.read(reader, 4096)
        process.kill()
    os.close(reader)
    assert b"steps/s" in shown and b" left" in shown


def test_importing_has_no_side_effects():
    code = (
        "import sys, jax; before = dict(jax.config.values); import jaxrl;"
        "from jax._src import xla_bridge; assert not xla_bridge.backends_are_initialized();"
        "assert before.items() <= jax.config.values.items();"
        "assert not {'gymnax', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffenv = "maze"\r\ntotal_steps = 1e6  \r\n\r\n[env_params]\r\nslip = 0.5\r\n',
        "\n\n  ENV = 'MAZE'\nTotal-Steps = 1_000_000\nenv_params.slip = 5e-1",
        'env = "Maze"\rtotal_steps = "1000000"\renv-params = {slip = "0.5"}',
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "run.toml").write_bytes(text.encode())
    config = read_flags("train", ["dqn", "--config", str(tmp_path / "run.toml")])
    assert (config.total_steps, config.env.params["slip"]) == (10**6, 0.5)


@pytest.mark.parametrize(
    "content, words",
    [
        (b"gamma = 0.9\nenv = Maze", "line 2, column 7"),
        (b"", "holds no settings"),
        (b"gama = 0.9", "Did you mean gamma"),
        (b"gamma = 0.9\nGamma = 0.8", "sets gamma twice"),
        (b"[sweep]\ngamma = [1]", "table [sweep]"),
        ("gamma = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_config_is_explained(cli, content, words):
    Path("run.toml").write_bytes(content)
    status, _, err = cli("train --config run.toml")
    assert status == 2 and words in err
