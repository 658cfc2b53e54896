"""An edit is never passed off as the run that was asked for, and an upgrade strands nothing."""

import dataclasses
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import pytest
from gymnax.environments import spaces

import jaxrl
from jaxrl.core import fingerprints
from jaxrl.core.settings import setting
from jaxrl.execution.programs import AgentConfig
from jaxrl.runs import identity, versions
from jaxrl.runs.job import Job
from jaxrl.training import schedule
from jaxrl.training.evaluation import fresh_key
from tests import toys
from tests.helpers import assert_same_bits, small, stop_after

WORLD = '''
import jax.numpy as jnp
from tests.runs.test_identity import Paid

BONUS = 1.0


def wage(scale):
    """What a step pays."""
    return scale * jnp.float32(BONUS)


class World(Paid):
    def pay(self, state, action, params):
        return wage(self.scale)
'''


class Paid(toys.Bandit):
    def __init__(self, scale=1.0):
        self.scale = scale

    def observation_space(self, params):
        return spaces.Discrete(1)

    def see(self, state):
        return 0

    def pay(self, state, action, params):
        return jnp.float32(self.scale)


def learn(task, out=None, algo=None, **options):
    return jaxrl.run(algo or jaxrl.QLearning(), jaxrl.make(task), 400, out=out, **options)


def upgrade(monkeypatch, library):
    """Make it seem that a library is newer, and that every program is traced differently."""
    now, traced = versions.versions(""), fingerprints.program_digest
    monkeypatch.setattr(identity, "versions", lambda _: now | {library: "99"})
    monkeypatch.setattr(identity, "program_digest", lambda program: f"new {traced(program)}")
    monkeypatch.setattr(identity, "env_digest", lambda env: f"new {fingerprints.env_digest(env)}")


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Return a function that writes a module, with one change, and builds its task."""
    monkeypatch.syspath_prepend(tmp_path)
    names = (f"world_{tmp_path.name[-1]}_{id(tmp_path)}_{i}" for i in range(99))

    def build(old="", new="", scale=1.0):
        name = next(names)
        (tmp_path / f"{name}.py").write_text(WORLD.replace(old, new))
        importlib.invalidate_caches()
        return importlib.import_module(name).World(scale)

    return build


def test_an_edit_to_an_environment_is_refused_with_or_without_an_upgrade(
    world, tmp_path, monkeypatch
):
    out = tmp_path / "run"
    first = learn(world(), out)
    assert not first.loaded and learn(world("scale * ", "(scale) *  "), out).loaded
    assert learn(world("wage", "salary"), out).loaded  # It computes the same.
    for _ in range(2):
        for edited in (world("= 1.0", "= 2.0"), world("scale *", "scale +"), world(scale=0.01)):
            with pytest.raises(jaxrl.JaxrlError, match=r"the environment \(edited"):
                learn(edited, out)
        upgrade(monkeypatch, "jax")
    assert learn(world("What a step pays", "The reward"), out).finished == first.finished


def test_an_edit_in_this_process_is_not_served_from_a_cache(tmp_path, monkeypatch):
    class Mine(jaxrl.QLearning):
        pass

    task = Paid()
    env = jaxrl.make(task)
    assert learn(env, tmp_path, Mine()).returns == 1
    task.scale = 2.0
    assert learn(env, algo=Mine()).returns == learn(task, algo=Mine()).returns == 2
    monkeypatch.setattr(Mine, "behaviour", lambda self, state, clock: state.policy)
    with pytest.raises(jaxrl.JaxrlError, match=r"the algorithm \(edited"):
        learn(Paid(), tmp_path, Mine())


def test_an_edited_torso_or_optimiser_is_refused(tmp_path, monkeypatch):
    def job(rate):
        algo = jaxrl.DQN(network=toys.Torso(), optimizer=optax.sgd(rate), learning_starts=0)
        return Job.create(algo, jaxrl.make("Maze"), 64, jaxrl.RunOptions()).record

    first = job(0.1)
    assert identity.differences(first, job(0.1)) == []
    assert first["hyperparameters"]["learning_rate"] is None  # The optimiser has its own.
    assert identity.differences(first, job(0.2)) == ["the network or optimiser (edited since)"]
    monkeypatch.setattr(toys, "squash", jnp.sin)
    assert identity.differences(first, job(0.1)) == ["the network or optimiser (edited since)"]


def test_a_stopped_run_outlasts_new_versions_defaults_fields_and_constants(tmp_path, monkeypatch):
    def mdp(reward):
        return jaxrl.MDP.from_table([[[(0.5, 0, reward, True), (0.5, 0, 0, False)]] * 2])

    class QLearning(jaxrl.QLearning):  # As a later release might have it.
        __module__ = "jaxrl.algorithms.tabular.q_learning"
        learning_rate: float = 0.7
        patience: int = setting(3, "A new field.")

    def stop(algo):
        with monkeypatch.context() as patch, pytest.raises(jaxrl.Interrupted):
            stop_after(patch, 1)
            learn(mdp(1), tmp_path, algo, checkpoint_seconds=0)

    whole = learn(mdp(1))
    stop(jaxrl.QLearning())
    upgrade(monkeypatch, "jaxrl")
    monkeypatch.setattr(identity, "users_source", lambda _: [])
    monkeypatch.setattr(schedule, "_BLOCK_STEPS", 1)
    monkeypatch.setattr(schedule, "MAX_POINTS", 7)
    stop(QLearning())
    with pytest.raises(jaxrl.JaxrlError, match=r"learning_rate \(0.1 there, 0.7 here\)"):
        learn(mdp(1), tmp_path, QLearning(learning_rate=0.7))
    with pytest.raises(jaxrl.JaxrlError, match=r"the environment \(edited"):
        learn(mdp(2), tmp_path, QLearning())
    resumed = learn(mdp(1), tmp_path, QLearning())
    assert_same_bits((resumed.policies, resumed.metrics), (whole.policies, whole.metrics))
    trained_by = [*resumed.provenance["earlier_versions"], resumed.provenance["versions"]]
    assert [each["jaxrl"] for each in trained_by] == [versions.own_version(), "99"]


def test_an_edit_to_a_clone_is_refused_and_its_next_version_is_not(cli, pytestconfig):
    command = "train q-learning --env Maze --num-seeds 2 --out run"
    assert "Loaded" not in cli(command)[1]
    assert f"Loaded the finished run in run, from {jaxrl.load('run').date}" in cli(command)[1]
    shutil.copytree(pytestconfig.rootpath / "jaxrl", "clone/jaxrl")
    shutil.copy(pytestconfig.rootpath / "pyproject.toml", "clone")

    def repeated_after(*edits):
        for name, old, new in edits:
            file = Path("clone", name)
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))
        words, env = [sys.executable, "-m", "jaxrl", *command.split()], {"PYTHONPATH": "clone"}
        done = subprocess.run(words, env=os.environ | env, capture_output=True, text=True)
        return done.stdout + done.stderr

    rule = "jaxrl/algorithms/tabular/q_learning.py", ".max(-1)", ".min(-1)"
    assert "the code of jaxrl (edited since)" in repeated_after(rule)
    release = "pyproject.toml", f'version = "{versions.own_version()}"', 'version = "9.0"'
    preset = (
        "jaxrl/presets/q-learning.toml",
        "10_000\nlearning_rate = 0.5",
        "500\nlearning_rate = 1",
    )
    assert "keeps learning_rate=0.5 total_steps=10000" in repeated_after(release, preset)


def test_a_loaded_result_says_so_in_python(tmp_path, caplog):
    first, again = learn(Paid(), tmp_path), learn(Paid(), tmp_path)
    assert "loaded" not in repr(first) and f"trained {first.date}" in repr(again)
    assert f"from {first.date}. Nothing was trained" in caplog.text


def test_one_class_built_two_ways_is_two_tasks(cli):
    for name, scale, rate in (("a", 1.0, 0.1), ("b", 0.01, 0.1), ("c", 1.0, 0.5)):
        learn(Paid(scale), name, jaxrl.QLearning(learning_rate=rate))
    cli("report a b c")
    page = Path("report.html").read_text()
    assert "reward=1.0 (variant 1)</h2>" in page and page.count("<h2>Side by side") == 1
    own = "--env tests.runs.test_identity:Paid"
    assert (
        "its code differs" in cli(f"eval b {own}")[1] and "differs" not in cli(f"eval a {own}")[1]
    )


def test_a_suites_task_built_with_an_object_is_the_users_own():
    generators = pytest.importorskip("jumanji.environments.packing.knapsack.generator")

    class Light(generators.RandomGenerator):
        def __call__(self, key):
            return super().__call__(jax.random.fold_in(key, 1))

    def record(kind, budget):
        env = jaxrl.make("jumanji/Knapsack-v1", generator=kind(5, budget))
        code = {"environment": identity._task_fingerprint(env)._asdict()}
        return identity.describe(small("ppo"), env) | {"code": {"parts": code}, "versions": {}}

    first = record(generators.RandomGenerator, 2.0)
    assert not first["env_is_built_in"]  # So `jaxrl eval` asks for it.
    assert identity.same_task_code(first, record(generators.RandomGenerator, 2.0))
    assert not identity.same_task_code(first, record(generators.RandomGenerator, 1.0))
    assert not identity.same_task_code(first, record(Light, 2.0))


def test_a_swept_float_reaches_what_prepare_derives_from_it():
    class Patient(jaxrl.TDPrediction):
        horizon: float = 2.0
        lookahead: float = 1.0

        def prepare(self, spec, total_steps):
            algo = super().prepare(spec, total_steps)
            return algo.replace(gamma=1 - 1 / self.horizon, num_steps=int(self.lookahead))

    env = jaxrl.make(jaxrl.MDP.from_table([[[(1, 0, 1, False)]]]))
    sweep = {"horizon": [2, 4], "lookahead": [1, 2]}
    result = jaxrl.run(Patient(learning_rate=1), env, 200, sweep=sweep)
    assert result.policies.values.ravel().tolist() == pytest.approx([2, 2, 4, 4])
    assert len(result.stacks) == 2


def test_eval_plays_fresh_episodes_that_a_sweeps_settings_share(cli, monkeypatch):
    cli("sweep q-learning --env Maze --env-param slip=0.3 --num-seeds 2 --grid gamma=1,1 --out run")
    scored = []
    monkeypatch.setattr("jaxrl.cli.tables.print_ranking", lambda r: scored.append(r.returns))
    cli("eval run")
    assert (scored[0][0] == scored[0][1]).all() and (scored[0] != jaxrl.load("run").returns).all()
    fresh = [key for i in range(2) for key in (fresh_key(0, i), *jax.random.split(fresh_key(0, i)))]
    used = [key for i in range(2) for key in AgentConfig(0, i, {}).keys()]  # noqa: SIM118
    assert not any(a == b for a in fresh for b in used)


def test_overwrite_moves_what_was_made_from_the_old_run_aside(cli):
    command = "train q-learning --env Maze --num-seeds 2 --out run"
    cli(command), cli("export run"), cli("render run --out run/pictures/")
    for agent in (0, 1):
        cli(f"export run --agent {agent} --out run/{agent}.safetensors")
    Path("run/prices.csv").write_text("mine")
    said = cli(f"{command} --overwrite --initial-policy run/0.safetensors")[1]
    (aside,) = Path("run").glob("replaced-*")
    assert str(aside) in said and Path("run/prices.csv").exists()
    moved = {str(file.relative_to(aside)) for file in aside.rglob("*.*")}
    assert moved == {"results.csv", "pictures/agent-0.gif", "1.safetensors"}
    assert Path("run/0.safetensors").exists()  # The command needs it in order to resume.


def test_a_record_holds_only_json(tmp_path):
    result = learn(Paid(), tmp_path)
    assert json.loads((tmp_path / "config.json").read_text()) == result.provenance | result.config
    assert dataclasses.replace(jaxrl.load(tmp_path), out=None).config == result.config
