import shlex
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.presets import presets_of
from jaxrl.report.rankings import verdict
from jaxrl.runs.analysis.agents import task_of
from jaxrl.runs.identity import describe
from jaxrl.tuning.config.experiments import entries
from jaxrl.tuning.config.files import read_config
from tests.helpers import read_flags, stop_after

MAZE = "q-learning --env Maze --num-seeds 8"
EXPERIMENT = """
num_seeds = 4
total_steps = 500
algorithms = ["sarsa", "Q-Learning"]

[[runs]]
envs = ["Maze", "CliffWalking"]

[[runs]]
name = "slow"
algorithm = "sarsa"
env = "Maze"
learning_rate = 0.01
"""


def sweep_of(flags):
    return read_flags("sweep", shlex.split(flags)).options["sweep"]


def test_the_closing_table_ranks_and_says_whether_the_leaders_differ(cli):
    out = cli(f"sweep {MAZE} --grid learning_rate=0.001,0.5,0.6")[1]
    rows = [line.split()[:5] for line in out.splitlines() if line.startswith(("  1*", "  3 "))]
    assert rows == [
        ["1*", "0.5", "-16", "scores", "tie"],
        ["3", "0.001", "-100", "scores", "tie"],
    ]
    assert "The 2 leaders, marked *, cannot be told apart" in out
    assert "learning_rate=0.5, is ahead" in cli(f"sweep {MAZE} --grid learning_rate=0.001,0.5")[1]


def test_flags_and_files_spell_the_same_search(tmp_path):
    grid = {"hidden_sizes": [[8, 8], [4]], "env.gravity": [1, 2.5], "normalize_rewards": [True]}
    flags = "--grid 'hidden-sizes=[8, 8], 4' --grid env.gravity=1,2.5 --grid Normalize_Rewards=TRUE"
    file = tmp_path / "a.toml"
    file.write_text(
        "[grid]\nhidden_sizes = [[8, 8], [4]]\nenv.gravity = [1, 2.5]\nnormalize-rewards = true"
    )
    assert sweep_of(f"ppo {flags}") == sweep_of(f"ppo --config {file}") == grid
    assert list(sweep_of(f"ppo --config {file} --hidden-sizes 3 --env-param gravity=1")) == [
        "normalize_rewards"
    ]
    points = sweep_of(
        "ppo --random gamma=log:0.5:1 --random num_epochs=1:3 --samples 5 --grid clip_eps=1,2"
    )
    space = {"gamma": jaxrl.Range(0.5, 1, log=True), "num_epochs": jaxrl.Range(1, 3, whole=True)}
    assert points == [p | {"clip_eps": c} for p in jaxrl.random_search(space, 5) for c in (1, 2)]


@pytest.mark.parametrize(
    "command, words",
    [
        ("sweep ppo", "needs settings to try"),
        ("train ppo --grid gamma=1", "use `jaxrl sweep`"),
        ("sweep ppo --grid gamma", "Expected NAME=VALUES"),
        ("sweep ppo --grid gama=1", "Did you mean gamma"),
        ("sweep ppo --grid gamma=0.5,,1", "is empty"),
        ("sweep ppo --grid gamma=0.5;0.9", "gamma must be a number"),
        ("sweep ppo --grid gamma=1 --random gamma=0:1", "swept twice"),
        ("sweep ppo --grid gamma=1 --gamma 0.5", "both set and swept"),
        ("sweep ppo --random gamma=log:0:1", "start above 0"),
        ("sweep ppo --random gamma=1:0.5", "must rise"),
        ("sweep ppo --random gamma=exp:0:1", "LOW:HIGH"),
        ("sweep ppo --grid gamma=1 --samples 4", "nothing is random"),
        ("sweep ppo --grid activation=tanh,rellu", "Did you mean relu"),
        ("sweep ppo --point gamma=1 --gamma 0.5", "both set and swept"),
        ("sweep ppo --grid total_steps=1,500,2,500", "without any for thousands"),
        ("tune ppo --grid gamma=1,1", "two settings or more"),
        ("tune td-prediction --env Maze --grid gamma=0.5,1", "prediction method"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(cli, command, words):
    status, _, err = cli(command)
    assert status == 2 and words in err and not list(Path().iterdir())


def test_tune_writes_a_config_that_train_accepts_and_keeps_an_edited_one(cli):
    Path("maze.txt").write_text("S...\n###.\nG...")
    command = f"tune {MAZE} --env-param file=maze.txt --grid learning_rate=0,0.5 --out tuned"
    assert "on fresh seeds" in cli(command)[1]
    Path("maze.txt").unlink()
    assert tomllib.loads(Path("tuned/best.toml").read_text())["learning_rate"] == 0.5
    assert cli("train --config tuned/best.toml --out again")[0] == 0
    assert (jaxrl.load("again").returns == -8).all()
    Path("maze.txt").write_text("S...\n###.\nG...")
    assert cli(command)[0] == 0
    Path("tuned/best.toml").write_text("mine")
    assert cli(command)[0] == 2 and Path("tuned/best.toml").read_text() == "mine"


def test_an_experiment_crosses_its_lists_and_carries_on(cli):
    Path("study.toml").write_text(EXPERIMENT)
    status, out, _ = cli("experiment study.toml")
    runs = sorted(str(p.parent.relative_to("runs/study")) for p in Path().rglob("summary.json"))
    assert runs == [
        "CliffWalking/q-learning",
        "CliffWalking/sarsa",
        "Maze/q-learning",
        "Maze/sarsa",
        "Maze/slow",
    ]
    assert jaxrl.load("runs/study/Maze/slow").config["hyperparameters"]["learning_rate"] == 0.01
    assert status == 0 and "Aggregate IQM" in Path("runs/study/report.html").read_text()
    written = Path("runs/study/Maze/slow/summary.json").stat().st_mtime_ns
    Path("study.toml").write_text(EXPERIMENT.replace("0.01", "0.02"))
    assert "learning_rate (0.01 there, 0.02 here)" in cli("experiment study.toml")[2]
    Path("study.toml").write_text(EXPERIMENT)
    again = cli("experiment study.toml")[1]
    assert again.count("Nothing was trained") == 5 and "loaded" not in out
    assert Path("runs/study/Maze/slow/summary.json").stat().st_mtime_ns == written
    assert cli("export runs/study")[0] == 0
    assert len(Path("runs/study/results.csv").read_text().splitlines()) == 1 + 5 * 4


def test_an_experiment_gives_a_task_one_budget_and_says_which_runs_had_a_preset(cli, monkeypatch):
    def budgets(text):
        Path("a.toml").write_text(f'env = "CliffWalking"\nnum_seeds = 1\n{text}')
        rows = [row.split() for row in cli("experiment a.toml")[1].splitlines() if "preset" in row]
        return [(row[2], row[4]) for row in rows]

    monkeypatch.setattr("jaxrl.tuning.experiment.write_report", lambda *_, **__: "")
    both = 'algorithms = ["q-learning", "sarsa"]\n'
    assert budgets(both + 'out = "a"') == [("its", "500,000"), ("no", "500,000")]
    own = budgets(both + 'out = "b"\ntotal_steps = "preset"')
    assert own == [("its", "20,000"), ("no", "500,000")]
    budgets('algorithm = "q-learning"\nout = "c"')
    assert budgets(both + 'out = "c"') == [("its", "20,000"), ("no", "20,000")]


def test_no_leader_is_named_across_tasks_or_budgets(cli):
    out = cli(f"sweep {MAZE} --grid env.slip=0,0.5")[1]
    assert "differ in their task (env.slip)" in out and "1*" not in out
    assert "To try" in cli(f"train {MAZE} --total-steps 100 --out short")[1]
    assert "To try" not in cli(f"train {MAZE} --out long")[1]
    series = [jaxrl.load(run).series()[0] for run in ("short", "long")]
    ranking = jaxrl.stats.rank([each.returns for each in series])
    assert "differ in their budgets" in verdict(series, ranking)


def test_no_trial_ends_before_learning_starts(monkeypatch):
    def trial(algo, env, steps, **options):
        raise StopIteration(steps)

    monkeypatch.setattr("jaxrl.tuning.halving.run", trial)
    with pytest.raises(StopIteration) as first:
        jaxrl.tune(jaxrl.DQN(), jaxrl.make("Maze"), 2400, {"gamma": [i / 30 for i in range(30)]})
    assert first.value.value > 1000


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("learning_rate", "clip_eps", "For slow on Maze: Unknown sarsa setting"),
        ('env = "Maze"', 'env = "CartPole-v1"', "For slow on CartPole-v1: A table needs"),
        ('name = "slow"', "", "Two runs would share"),
        ('env = "Maze"', "", "needs either env or a list of envs"),
    ],
)
def test_a_mistake_in_the_last_run_is_found_before_the_first_trains(cli, old, new, words):
    Path("study.toml").write_text(EXPERIMENT.replace(old, new))
    assert words in cli("experiment study.toml")[2] and not Path("runs").exists()


def test_the_results_files_run_every_preset():
    paths = map(str, (Path(__file__).parents[2] / "benchmarks").glob("*.toml"))
    runs = [run for path in paths for run in entries(read_config(path), path)]
    listed = {(run["algorithm"], run["env"].replace("ale/Breakout", "ale/*")) for run in runs}
    assert listed == {(name, env) for name in ALGORITHMS for env in presets_of(name)}


def test_what_is_set_nearer_beats_what_is_swept_further_off(tmp_path):
    file = tmp_path / "a.toml"
    file.write_text("[[points]]\ngamma = 0.5\nclip_eps = 1\n[[points]]\ngamma = 0.6\nclip_eps = 2")
    assert sweep_of(f"ppo --config {file} --gamma 1") == [{"clip_eps": 1}, {"clip_eps": 2}]
    config = dict(algorithm="ppo", env="Maze", grid={"gamma": [1]}, runs=[{"Gamma": 0.5}, {}])
    assert [run["grid"] for run in entries(config, "")] == [{}, {"gamma": [1]}]
    assert len(sweep_of("ppo --random activation=tanh,relu")) == 2


def test_tuning_again_leaves_no_old_trial_and_the_config_keeps_the_start(cli):
    cli(f"tune {MAZE} --grid gamma=0.5,0.6,0.7,1 --out tuned")
    jaxrl.load("tuned/best").policy(0).save("start")
    cli(f"tune {MAZE} --grid gamma=0.9,1 --initial-policy start --out tuned --overwrite")
    assert sorted(path.name for path in Path("tuned").iterdir()) == ["best", "best.toml", "rung-1"]
    assert tomllib.loads(Path("tuned/best.toml").read_text())["initial_policy"] == "start"
    assert "holds one run" in cli(f"tune {MAZE} --grid gamma=0.9,1 --out tuned/best")[2]


@pytest.mark.parametrize("command", ["experiment one.toml", f"tune {MAZE} --grid gamma=0.9,1"])
def test_a_mistaken_command_deletes_nothing(cli, command):
    Path("one.toml").write_text('algorithm = "q-learning"\nenv = "Maze"')
    assert cli(f"{command} --out old")[0] == 0
    files = sorted(Path("old").rglob("*"))
    for mistake in ("no", "--max-memory lots", "--checkpoint-seconds -1", "--tensorboard 7"):
        assert cli(f"{command} --out old --overwrite {mistake}")[0] == 2
        assert sorted(Path("old").rglob("*")) == files


def test_the_advice_after_a_stop_keeps_the_checkpoint_though_a_file_overwrites(cli, monkeypatch):
    Path("a.toml").write_text("overwrite = true\ncheckpoint_seconds = 0")
    stop_after(monkeypatch, 1)
    advice = cli(f"train {MAZE} --config a.toml --overwrite true --out run")[2]
    config = read_flags("train", shlex.split(advice.splitlines()[-1])[2:])
    assert config.options["overwrite"] is False and Path("run/checkpoints").exists()


def test_an_agent_of_a_sweep_gets_the_time_limit_that_it_trained_under():
    config = describe(jaxrl.PPO(), jaxrl.make("RandomMaze"), eval_env=None)
    result = SimpleNamespace(config=config, provenance={}, settings=[{"env.size": 11}])
    assert task_of(result, 0, None, {})[0].max_steps_in_episode == 121
    assert task_of(result, 0, None, {"size": 9})[0].max_steps_in_episode == 81
