"""Exported models agree with `policy.act`, on 1,000 observations that agents would meet."""

import sys

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.core.spaces import split_mask
from tests import toys
from tests.helpers import keys, small, untrained

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("jax2onnx")


def met(env, policy):
    """Return observations after some steps of sampled play."""

    @jax.jit
    @jax.vmap
    def play(key):
        def step(carry, key):
            action, memory = policy.step(carry[2], carry[1], key)
            state, outcome = env.step(carry[0], action, env.step_noise(key, ()))
            return (state, outcome.obs, memory), None

        first = *env.reset(key), policy.blank_memory()
        return jax.lax.scan(step, first, jax.random.split(key, 7))[0][1:]

    return jax.device_get(play(keys(1000)))


@pytest.mark.parametrize(
    "algo, env",
    [
        (small("ppo"), "CartPole-v1"),
        (small("ppo"), "Pendulum-v1"),
        (small("sac"), "Pendulum-v1"),
        (small("td3", network=toys.Torso()), toys.Corner()),
        (small("pqn"), "Breakout-MinAtar"),
        (small("dqn", dueling=True), toys.Parts()),
        (small("dqn"), toys.Lock(False)),
        (small("ppo"), toys.Lock(False)),
        (small("ppo"), toys.Lock(True)),
        (small("ppo", recurrent=True), "Pendulum-v1"),
        (small("pqn", recurrent=True), toys.Lock(False)),
        (small("c51", noisy=True, dueling=True), "CartPole-v1"),
        (small("qr-dqn"), "CartPole-v1"),
        (small("iqn", hidden_sizes=(8, 8)), "CartPole-v1"),
        (small("crossq"), "Pendulum-v1"),
        (small("q-learning"), "Maze"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_onnx_runtime_gives_the_same_actions(algo, env, tmp_path):
    env = jaxrl.make(env)
    policy, rng = jax.device_get(untrained(algo, env)), np.random.default_rng(0)
    # Every weight and statistic is moved off its start, as training would move it.
    moved = jax.tree.map(
        lambda x: x + (0.3 * rng.random(x.shape)).astype(x.dtype), policy.replace(spec=None)
    )
    policy = moved.replace(spec=policy.spec)
    policy.export(tmp_path / "policy.onnx")
    session, (obs, memory) = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        met(env, policy),
    )
    arrays = jax.tree.leaves((*split_mask(obs), memory))
    inputs = {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)}
    expected = jax.tree.leaves(policy.step(memory, obs))
    for ours, theirs in zip(expected, session.run(None, inputs), strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)
    if "action_mask" in inputs:  # One that allows nothing allows everything.
        none, every = (inputs | {"action_mask": np.full_like(obs.mask, on)} for on in (False, True))
        np.testing.assert_equal(session.run(None, none), session.run(None, every))
    alone = session.run(["action"], {name: array[:1] for name, array in inputs.items()})
    np.testing.assert_allclose(alone[0], expected[0][:1], atol=1e-4)


def test_the_command_exports_one_agent_or_says_what_to_install(cli, monkeypatch):
    cli("train q-learning --env Maze --num-seeds 2 --out run")
    assert cli("export run --agent 1 --out a.onnx")[0] == cli("export run --out a.onnx")[0] == 0
    actions = onnxruntime.InferenceSession("a.onnx").run(
        None, {"obs": np.arange(28, dtype="int32")}
    )
    assert jaxrl.evaluate(actions[0], jaxrl.make("Maze"), jax.random.key(0), 1).returns == -16
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    assert "pip install -e '.[onnx]'" in cli("export run --agent 0")[2]
