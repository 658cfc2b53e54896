"""One agent on four devices learns what it does on one."""

import os
import subprocess
import sys
import tempfile

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.training.loop import Loop
from tests.helpers import small, stop_after, task
from tests.simulators.toys import Counter

KEY = jax.random.key(0)


def check_first_updates():
    recurrent = small("ppo", num_envs=8, recurrent=True)
    cases = [(small(name, num_envs=8), task(name, "CartPole-v1")) for name in ("ppo", "dqn")]
    for algo, env in [*cases, (recurrent, jaxrl.make("RandomMaze"))]:
        one, four = (jaxrl.train(algo, env, KEY, 512, data_parallel=on) for on in (False, True))
        assert len(four.policy.reward_scale.devices()) == 4
        for ours, theirs in zip(*map(jax.tree.leaves, (four.policy, one.policy)), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert not jaxrl.run(algo, env, 64, initial_policy=four.policy).diverged.any()


def check_that_the_work_is_shared():
    def work(loop):
        state, block = jax.eval_shape(loop.start, KEY), np.uint32(0)
        compiled = jax.jit(Loop.advance).lower(loop, state, block, block).compile()
        return compiled.cost_analysis()["flops"]

    algo = jaxrl.PPO(num_envs=256, num_steps=8, hidden_sizes=(128, 128))
    loop = Loop.create(algo, jaxrl.make("CartPole-v1"), 10_000)
    assert work(loop.data_parallel(jax.devices())) < 0.3 * work(loop)


def check_a_run():
    env, (algo, steps, _) = jaxrl.make("CartPole-v1"), jaxrl.preset("ppo", "CartPole-v1")
    options = dict(num_seeds=4, out=tempfile.mkdtemp(), data_parallel=True, eval_every=8192)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(jaxrl.Interrupted):
        stop_after(patch, 1)
        jaxrl.run(algo, env, steps, checkpoint_seconds=0, **options)
    assert jaxrl.run(algo, env, steps, **options).solved.sum() >= 3
    with pytest.raises(jaxrl.JaxrlError, match="num_envs=6 among 4 devices"):
        jaxrl.run(jaxrl.PPO(num_envs=6), env, steps, data_parallel=True)


@pytest.mark.parametrize("check", [check_first_updates, check_that_the_work_is_shared, check_a_run])
def test_on_four_devices(check):
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    script = f"from tests.execution.test_data_parallel import *; {check.__name__}()"
    subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=600)


def test_a_simulator_is_refused():
    with pytest.raises(jaxrl.JaxrlError, match="for tasks in JAX"):
        jaxrl.train(small("ppo"), jaxrl.make(Counter, in_process=True), KEY, 64, data_parallel=True)
