"""A run on a simulator survives that simulator, and resumes."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import jaxrl
from jaxrl import ops
from jaxrl.execution.waves import Wave
from tests.helpers import assert_same_bits, small, steps_resumed, with_room
from tests.simulators.toys import Counter


@pytest.mark.parametrize(
    "how, raised, shown",
    [
        ("raises", jaxrl.JaxrlError, r'(?s)toys.py", line \d+, in fail.*KeyError: .valve'),
        ("dies", jaxrl.JaxrlError, r'(?s)died \(SIGABRT\).*toys.py", line \d+ in fail'),
        ("hangs", jaxrl.JaxrlError, r'(?s)simulator_timeout of 4 s.*toys.py", line \d+ in fail'),
        ("hangs until Ctrl-C", jaxrl.Interrupted, r'(?s)was stopped.*toys.py", line \d+ in fail'),
    ],
    ids=["raises", "dies", "hangs", "stopped"],
)
def test_a_failure_shows_its_place_saves_the_run_and_leaves_no_process(
    how, raised, shown, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxrl.simulators.pool._GRACE_SECONDS", 0.2)
    log, fault, out, events = tmp_path / "log", tmp_path / "fault", tmp_path / "run", []
    timeout = 4 if how == "hangs" else 30
    env = jaxrl.make(Counter, log=str(log), fault=str(fault), simulator_timeout=timeout)

    def run(callback):
        algo = small("dqn", num_envs=1 if "Ctrl-C" in how else 2)
        return jaxrl.run(algo, env, 2000, out=out, callback=callback, eval_episodes=2)

    with pytest.raises(raised, match=f"{shown}.*The run is saved in {out}"):
        run(lambda event: (events.append(event), fault.write_text(how)))
    processes = {json.loads(line)[0] for line in log.read_text().splitlines()}
    assert not any(map(psutil.pid_exists, processes))

    fault.unlink()
    resumed_at = steps_resumed(monkeypatch)
    result = run(None)
    assert resumed_at[0] >= events[0].step and result.returns == 5
    assert_same_bits(result.metrics["info/noise"][:, 0], events[0].metrics["info/noise"])
    assert (result.metrics["episode_length"] == 5).all()


def test_an_extended_learner_is_exact_and_its_episodes_start_again(tmp_path, monkeypatch):
    states, advance = [], Wave.advance

    def noting(wave, target):
        before = wave.states[0].agent
        share = advance(wave, target)
        states.append((before, wave.states[0].agent))
        return share

    monkeypatch.setattr(Wave, "advance", noting)
    algo, env = small("dqn", num_envs=1), jaxrl.make(Counter, in_process=True)
    jaxrl.run(algo.replace(buffer_size=20), env, 23, out=tmp_path)
    last = states[-1][1]
    states.clear()
    jaxrl.run(algo.replace(buffer_size=20), env, 27, out=tmp_path, extend=True)
    assert_same_bits(states[0][0].state, last.state)
    steps = states[-1][1].state.replay.items
    assert steps.obs.ravel()[:7].tolist() == [0, 1, 2, 0, 1, 2, 3]
    assert steps.truncated[0, :7].tolist() == [0, 0, 1, 0, 0, 0, 0]


def test_a_cut_episode_is_never_taken_for_a_whole_one():
    spec = jaxrl.make("Maze", max_steps_in_episode=4).spec
    step = jaxrl.Transition.blank(spec, 1, 1)
    going = step._replace(terminated=jnp.zeros((1, 1), bool))
    buffer = ops.EpisodeBuffer.create(spec, 1, 1).add(going, step.reward, gamma=1)[0]
    for own, steps in (buffer, 2), (ops.cut_episodes(buffer, 1), 1):
        episodes = own.add(step, step.reward, gamma=1)[1]
        assert episodes.total(lambda _, complete: complete.sum()) == steps


def test_the_memory_plan_counts_simulators(monkeypatch):
    env, events = jaxrl.make(Counter, megabytes=40, in_process=True), []
    with_room(monkeypatch, 300e6)
    with pytest.raises(jaxrl.JaxrlError, match=r"simulators need 1\.\d GB.*eval_episodes"):
        jaxrl.run(small("ppo"), env, 64)
    jaxrl.run(small("ppo"), env, 32, num_seeds=3, eval_episodes=1, callback=events.append)
    assert [event.agents.tolist() for event in events] == [[0], [1], [2]]


def test_the_command_takes_a_class_or_a_function(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_simulator.py").write_text(
        "from tests.simulators.toys import Counter\ndef build(): return Counter(price=3)"
    )
    common = "train ppo --total-steps 1280 --num-envs 4 --num-steps 16 --entropy-coef 0.01"
    for name, best in (("Counter --env-param price=2", 10), ("build", 15)):
        status, _, err = cli(f"{common} --env own_simulator:{name} --out run{best}")
        assert status == 0 and jaxrl.load(f"run{best}").returns == best, err
    assert "15" in cli("eval run15 --env own_simulator:build")[1]


def test_a_policy_from_jax_is_scored_in_gymnasium():
    algo, steps, _ = jaxrl.preset("ppo", "CartPole-v1")
    policy = jaxrl.train(algo, jaxrl.make("CartPole-v1"), jax.random.key(0), steps).policy
    env = jaxrl.make("gymnasium/CartPole-v1", in_process=True)
    assert np.mean(jaxrl.evaluate(policy, env, jax.random.key(1), 4).returns) > 400
