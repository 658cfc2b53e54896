"""A large replay is held once: while it trains, while it is saved and while it is read back."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.execution import large_arrays, waves
from jaxrl.runs.storage.checkpoints import Checkpoints
from tests.helpers import assert_same_bits, same_result, small, steps_resumed, stop_after, with_room
from tests.simulators.toys import Counter


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(large_arrays, "LEAST_BYTES", 2000)
    monkeypatch.setattr(large_arrays, "_PIECE_BYTES", 700)


def test_saving_and_restoring_copy_no_large_array(tmp_path, monkeypatch):
    monkeypatch.setattr(large_arrays, "LEAST_BYTES", 10_000_000)
    ring = np.random.default_rng(0).integers(256, size=(1, 4001, 10_000), dtype=np.uint8)
    checkpoints = Checkpoints(tmp_path)
    assert checkpoints.save({"width": np.asarray(1)}) is None  # Orbax is imported.
    tracemalloc.start()
    assert checkpoints.save({"states.ring": ring, "width": np.asarray(1)}) is None
    restored = Checkpoints(tmp_path).restore()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ring.nbytes / 4 and restored.keys() == {"states.ring", "width"}
    assert (large_arrays.place(restored["states.ring"], None) == ring).all()


def test_parts_are_saved_as_one_array_of_any_dtype(tmp_path, all_are_large):
    whole = np.arange(3000).astype(jnp.bfloat16).reshape(3, 1000)
    parts = large_arrays.joined(whole[:1], whole[1:])
    assert isinstance(parts, tuple) and Checkpoints(tmp_path).save({"x": parts}) is None
    assert_same_bits(Checkpoints(tmp_path).restore(), {"x": whole})


@pytest.mark.parametrize("damage", [None, "flipped", "deleted"])
def test_a_run_resumes_to_the_same_bits(damage, tmp_path, monkeypatch, all_are_large):
    arguments = small("dqn", buffer_size=500), jaxrl.make("CartPole-v1"), 2000
    with monkeypatch.context() as patch, pytest.raises(jaxrl.Interrupted):
        stop_after(patch, 2)
        jaxrl.run(*arguments, num_seeds=2, out=tmp_path, checkpoint_seconds=0)
    file = max(tmp_path.glob("checkpoints/*/large/*.items.obs.npy"))
    if damage == "flipped":
        file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    elif damage:
        file.unlink()
    resumed_at = steps_resumed(monkeypatch)
    with pytest.warns(match="is damaged") if damage else monkeypatch.context():
        resumed = jaxrl.run(*arguments, num_seeds=2, out=tmp_path)
    same_result(resumed, jaxrl.run(*arguments, num_seeds=2))
    assert resumed_at[0] > 0 and not (tmp_path / "checkpoints").exists()


def test_a_simulators_failure_goes_back_to_the_last_checkpoint(
    tmp_path, monkeypatch, all_are_large
):
    fault, out = tmp_path / "fault", tmp_path / "run"
    arguments = small("dqn", buffer_size=1000), jaxrl.make(Counter, fault=str(fault)), 2000

    def failing_later(event):
        if any(out.glob("checkpoints/checkpoint-*")):
            fault.write_text("raises")

    with pytest.raises(jaxrl.JaxrlError, match=r"(?s)valve.*since the last checkpoint .* is lost"):
        jaxrl.run(*arguments, out=out, checkpoint_seconds=0, callback=failing_later)
    fault.unlink()
    resumed_at = steps_resumed(monkeypatch)
    assert jaxrl.run(*arguments, out=out).returns == 5 and resumed_at[0] > 0


def test_a_failure_in_an_evaluation_loses_nothing(tmp_path, monkeypatch, all_are_large):
    fault, out = tmp_path / "fault", tmp_path / "run"
    arguments = small("dqn", buffer_size=1000), jaxrl.make(Counter), 2000
    options = dict(out=out, eval_every=1000, eval_env=jaxrl.make(Counter, fault=str(fault)))
    with pytest.raises(jaxrl.JaxrlError, match=r"(?s)valve.*The run is saved"):
        jaxrl.run(*arguments, callback=lambda _: fault.write_text("raises") and None, **options)
    fault.unlink()
    resumed_at = steps_resumed(monkeypatch)
    assert np.isfinite(jaxrl.run(*arguments, **options).eval_returns).all()
    assert resumed_at[0] >= 1000


def test_ctrl_c_waits_for_a_slow_block_to_end(tmp_path, monkeypatch, all_are_large):
    monkeypatch.setattr("jaxrl.simulators.pool._GRACE_SECONDS", 1e-3)
    advance = waves.Wave._advance

    def signalled_meanwhile(wave, row, target):
        call = wave.plan.programs.advance

        def advancing(*inputs):
            wave.stop.signal = 2
            return call(*inputs)

        wave.plan = wave.plan._replace(programs=wave.plan.programs._replace(advance=advancing))
        advance(wave, row, target)

    monkeypatch.setattr(waves.Wave, "_advance", signalled_meanwhile)
    env = jaxrl.make(Counter, in_process=True)
    with pytest.raises(jaxrl.Interrupted, match="Stopped, and saved"):
        jaxrl.run(small("dqn", buffer_size=1000), env, 100_000, out=tmp_path)


def test_a_million_frames_of_atari_are_planned_once(tmp_path, monkeypatch):
    class Planned(Exception):
        pass

    def stop(wave, configs, plan, *_):
        raise Planned(plan)

    monkeypatch.setattr(waves.Wave, "__init__", stop)
    with_room(monkeypatch, 8e9)
    algo, env = jaxrl.DQN(buffer_size=1_000_000), jaxrl.make("ale/Pong")
    with pytest.raises(Planned) as planned:
        jaxrl.run(algo, env, 2_000_000, num_seeds=2, eval_episodes=2, out=tmp_path)
    plan = planned.value.args[0]
    assert plan.state_bytes > 7e9 and (plan.width, plan.workers, plan.depth) == (1, 1, 1)
    with pytest.raises(jaxrl.JaxrlError, match="Lower buffer_size"):  # Without a folder, twice.
        jaxrl.run(algo, env, 2_000_000, eval_episodes=2)
