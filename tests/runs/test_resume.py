import random
import signal
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from benchmarks import resume
from jaxrl.execution import interrupts
from jaxrl.runs.observers.progress_bar import ProgressBar
from tests.helpers import keys, same_result, small, steps_resumed, stop_after, with_room

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


def job(name="dqn", env="CartPole-v1", **options):
    return jaxrl.run(small(name), jaxrl.make(env), 3200, **dict(num_seeds=3) | options)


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
def test_a_stopped_run_resumes_to_the_same_bits(name, env, tmp_path, monkeypatch):
    stop_after(monkeypatch, 1)
    with pytest.raises(jaxrl.Interrupted):
        job(name, env, out=tmp_path, checkpoint_seconds=0)
    with pytest.raises(jaxrl.JaxrlError, match="has not finished"):
        jaxrl.load(tmp_path)
    resumed_at = steps_resumed(monkeypatch)
    same_result(job(name, env, out=tmp_path), job(name, env))
    assert resumed_at[0] > 0 and not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("room", [16e6, 3.5e6])
def test_resuming_across_waves_and_with_less_room_repeats_no_step(tmp_path, monkeypatch, room):
    options, steps = dict(name="q-learning", env="Maze", num_seeds=600, out=tmp_path), []
    monkeypatch.setattr(ProgressBar, "on_steps", lambda _, taken: steps.append(taken))
    for size, saves in ((24e6, 2), (room, 1)):
        with monkeypatch.context() as patch, pytest.raises(jaxrl.Interrupted):
            with_room(patch, size)
            stop_after(patch, saves)
            job(**options, checkpoint_seconds=0)
    with_room(monkeypatch, room)
    resumed = job(**options)
    assert sum(steps) == 600 * 3200
    monkeypatch.undo()
    same_result(resumed, job(**options | dict(out=None)))


def test_sigkill_at_random_moments_changes_nothing(tmp_path):
    flags = "dqn --num-seeds 2 --total-steps 5e5 --buffer-size 5000 --hidden-sizes 8"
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


def test_a_signal_that_arrives_twice_is_one_request_and_a_later_one_acts(monkeypatch):
    request = interrupts.StopRequest()
    monkeypatch.setattr(interrupts.time, "sleep", lambda _: signal.raise_signal(signal.SIGINT))
    with interrupts.deferred_signals(request):
        signal.raise_signal(signal.SIGINT)
        assert request.signal == signal.SIGINT
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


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
