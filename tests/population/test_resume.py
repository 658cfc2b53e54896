import os
import random
import shutil
import signal
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from benchmarks import resume
from jaxrl.population import checkpoints, folder
from jaxrl.population.display import Display
from tests import toys
from tests.helpers import assert_same_bits, keys, small

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


def stop_after(monkeypatch, saves):
    """Send this process Ctrl-C once it has tried to write some checkpoints."""
    save, count = checkpoints.Checkpoints.save, iter(range(1, 10**6))

    def counting(self, arrays):
        failure = save(self, arrays)
        if next(count) == saves:
            os.kill(os.getpid(), signal.SIGINT)
        return failure

    monkeypatch.setattr(checkpoints.Checkpoints, "save", counting)


def job(name="dqn", env="CartPole-v1", **options):
    return jaxrl.run(small(name), jaxrl.make(env), 3200, **dict(num_seeds=3) | options)


def same_result(a, b):
    assert_same_bits((a.policies, a.metrics, a.returns), (b.policies, b.metrics, b.returns))


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A folder with two checkpoints in it."""
    stop_after(monkeypatch, 2)
    with pytest.raises(jaxrl.Interrupted, match="Repeat the call"):
        job(out=tmp_path, checkpoint_seconds=0)
    return tmp_path


@pytest.mark.parametrize(
    "name, env",
    [("ppo", "Pendulum-v1"), ("reinforce", "Maze"), ("monte-carlo-control", "MaximizationBias")],
)
def test_a_stopped_run_goes_on_to_the_same_bits(name, env, tmp_path, monkeypatch):
    stop_after(monkeypatch, 1)
    with pytest.raises(jaxrl.Interrupted):
        job(name, env, out=tmp_path, checkpoint_seconds=0)
    with pytest.raises(jaxrl.JaxrlError, match="has not finished"):
        jaxrl.load(tmp_path)
    resumed_at = []
    monkeypatch.setattr(Display, "begin_training", lambda _, steps: resumed_at.append(steps))
    same_result(job(name, env, out=tmp_path), job(name, env))
    assert resumed_at[0] > 0 and not (tmp_path / "checkpoints").exists()


def test_resuming_across_waves_and_under_another_cap(tmp_path, monkeypatch):
    options = dict(name="q-learning", env="Maze", num_seeds=3000, out=tmp_path)
    stop_after(monkeypatch, 6)
    with pytest.raises(jaxrl.Interrupted):
        job(**options, max_memory="24MB", checkpoint_seconds=0)
    same_result(job(**options, max_memory="16MB"), job(**options | dict(out=None)))


def test_sigkill_at_random_moments_changes_nothing(tmp_path):
    flags = "dqn --num-seeds 4 --total-steps 1.5e6 --buffer-size 5000"
    resume.start(flags, tmp_path / "whole").communicate()
    assert resume.kill_and_resume(flags, tmp_path / "broken", 2, random.Random(0)) > 0
    assert resume.same_bits(tmp_path / "whole", tmp_path / "broken")


def test_sigterm_saves_and_says_how_to_go_on_and_a_second_writer_is_refused(tmp_path, cli):
    flags = "q-learning --env Maze --total-steps 4e9 --checkpoint-seconds 0.2"
    with resume.start(flags + " --overwrite", tmp_path / "run") as process:
        try:
            resume.await_checkpoint(process, tmp_path / "run")
            assert "Another process is writing" in cli(f"train {flags} --out run")[2]
            process.terminate()
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 143 and f"jaxrl train {flags} --overwrite --out" in errors
    assert errors.endswith(" --no-overwrite\n")
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data))]
)
def test_a_torn_checkpoint_falls_back_on_the_one_before(stopped, damage):
    files = [path for path in (stopped / "checkpoints/checkpoint-2").rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(damage(largest.read_bytes()))
    with pytest.warns(UserWarning, match="checkpoint-2 is damaged") as caught:
        same_result(job(out=stopped), job())
    assert len(caught) == 1


def test_a_full_disk_keeps_the_last_good_checkpoint(stopped, monkeypatch):
    def no_space(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("orbax.checkpoint.Checkpointer.save", no_space)
        patch.setattr(os, "fsync", no_space)
        with (
            pytest.warns(UserWarning, match="No space"),
            pytest.raises(ValueError, match="No space"),
        ):
            job(out=stopped, checkpoint_seconds=0)
    assert resume.newest_checkpoint(stopped) == 2
    same_result(job(out=stopped), job())


def test_a_finished_run_is_returned_and_another_is_refused(tmp_path):
    first = job(out=tmp_path)
    assert job(out=tmp_path, max_memory="9GB").train_seconds == first.train_seconds
    algo, env = small("dqn", gamma=0.5), jaxrl.make("CartPole-v1", gravity=1)
    with pytest.raises(
        jaxrl.JaxrlError, match=r"gamma \(0.99 there, 0.5 here\), env.gravity.*seed"
    ):
        jaxrl.run(algo, env, 3200, num_seeds=3, seed=1, out=tmp_path)


def test_overwrite_deletes_only_what_jaxrl_wrote(stopped):
    mine = [stopped / "notes.txt", stopped / "checkpoints/checkpoint-best"]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(jaxrl.JaxrlError, match="One agent needs"):
        job(out=stopped, overwrite=True, max_memory=10)
    assert resume.newest_checkpoint(stopped) == 2  # A refused run replaces nothing.
    same_result(job(out=stopped, seed=1, overwrite=True), job(seed=1))
    assert [path.read_text() for path in mine] == ["mine"] * 2


class Tunable(toys.Bandit):
    bonus = 1.0

    def pay(self, state, action, params):
        return jnp.float32(self.bonus)


def test_an_edited_environment_is_neither_resumed_nor_served_from_a_cache(tmp_path):
    task = Tunable()
    assert (job(env=task, out=tmp_path).returns == 1).all()
    assert (job(env=Tunable(), out=tmp_path).returns == 1).all()
    task.bonus = 2.0
    with pytest.raises(jaxrl.JaxrlError, match=r"the environment \(edited"):
        job(env=task, out=tmp_path)
    assert (job(env=task).returns == 2).all()


def test_an_edited_table_or_algorithm_is_refused(tmp_path, monkeypatch):
    class Mine(jaxrl.QLearning):
        pass

    def run(reward):
        env = jaxrl.make(jaxrl.MDP.from_table([[[(1, 0, reward, True)]]]))
        return jaxrl.run(Mine(), env, 100, out=tmp_path)

    assert run(1).train_seconds == run(1).train_seconds
    with pytest.raises(jaxrl.JaxrlError, match=r"the environment \(edited"):
        run(2)
    monkeypatch.setattr(Mine, "step_size", lambda self, clock: 0.5)
    with pytest.raises(jaxrl.JaxrlError, match=r"the algorithm \(edited"):
        run(1)


@pytest.mark.parametrize("name", ["ppo", "dqn", "double-q-learning", "td-prediction"])
def test_training_starts_from_a_saved_policy(name, tmp_path):
    env, (key, other), cells = jaxrl.make("RandomWalk"), keys(2), np.arange(5)
    first = jaxrl.train(small(name), env, key, 3200).policy
    first.save(tmp_path / "policy")
    start, slow = jaxrl.load_policy(tmp_path / "policy"), small(name, learning_rate=1e-6)
    second = jaxrl.train(slow, env, other, 320, initial_policy=start).policy
    np.testing.assert_allclose(second.value(cells), first.value(cells), rtol=0.05)
    assert first.value(4) > 0.5


def test_a_policy_that_does_not_fit_is_explained():
    env, start = jaxrl.make("Pendulum-v1"), jaxrl.load_policy(FIXTURES / "policy.safetensors")
    with pytest.raises(jaxrl.JaxrlError, match=r"hidden_sizes is \(8,\).* is \(64, 64\)"):
        jaxrl.run(jaxrl.PPO(), env, 2000, initial_policy=start)
    with pytest.raises(jaxrl.JaxrlError, match=r"observation_space is Box\(3,\)"):
        jaxrl.run(small("ppo"), jaxrl.make("Maze"), 2000, initial_policy=start)


def test_stored_files_of_format_1_open():
    result = jaxrl.load(FIXTURES / "run")
    assert result.returns.tolist() == [[-3, -3], [-3, -3]] and result.steps_per_agent == 4000
    assert result.policy((1, 0)).act(np.arange(3)).tolist() == [1, 1, 1]
    policy, obs = jaxrl.load_policy(FIXTURES / "policy.safetensors"), [0.6, 0.8, -2.0]
    np.testing.assert_allclose(
        [policy.act(obs)[0], policy.value(obs)], [-0.516474, -432.6412], rtol=1e-4
    )


@pytest.mark.filterwarnings("error")
def test_a_stored_checkpoint_of_format_1_resumes(tmp_path, monkeypatch):
    resumed_at = []
    monkeypatch.setattr(Display, "begin_training", lambda _, steps: resumed_at.append(steps))
    out = shutil.copytree(FIXTURES / "stopped", tmp_path / "run")
    result = jaxrl.run(jaxrl.SARSA(), jaxrl.make("Maze", layout="S..G"), 4000, num_seeds=2, out=out)
    assert result.solved.all() and resumed_at[0] > 0


def test_a_folder_from_a_newer_version_is_explained(tmp_path):
    out = shutil.copytree(FIXTURES / "run", tmp_path / "run")
    config = out / folder.CONFIG
    config.write_text(config.read_text().replace('"format": 1', '"format": 2'))
    for call in (lambda: jaxrl.load(out), lambda: job(out=out)):
        with pytest.raises(jaxrl.JaxrlError, match="upgrade jaxrl"):
            call()
