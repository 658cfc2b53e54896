"""Environments and settings that are unusual, yet right."""

import dataclasses
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces

import jaxrl
from tests import toys
from tests.helpers import small


class ScalarHalf(toys.Bandit):
    def see(self, state):
        return jnp.float16(1)


class Flags(toys.Bandit):
    def see(self, state):
        return jnp.ones((2, 2), bool)

    def ends(self, state):
        return jnp.ones(1, jnp.int32)


@dataclasses.dataclass
class Unhashable(toys.Bandit):
    size: int = 2


class DictStateWithAKey(toys.Bandit):
    """Has no `time`, and a counter that starts as a Python integer and becomes a float."""

    def reset_env(self, key, params):
        return jnp.ones(1), {"key": key, "x": 0}

    def step_env(self, key, state, action, params):
        state = {"key": jax.random.split(state["key"])[0], "x": state["x"] + 0.5}
        return jnp.ones(1), state, action * 2 * state["x"], True, {}


class HalfOpenScalarAction(toys.Bandit):
    def action_space(self, params):
        return spaces.Box(-jnp.inf, 1, ())

    def pay(self, state, action, params):
        return action


class MatrixAction(toys.Bandit):
    def action_space(self, params):
        return spaces.Box(0, np.ones(3), (2, 3))

    def pay(self, state, action, params):
        return action[1, 2]


@pytest.mark.parametrize(
    "task", [ScalarHalf, Flags, Unhashable, DictStateWithAKey, HalfOpenScalarAction, MatrixAction]
)
def test_it_just_works(task, tmp_path):
    env = jaxrl.make(task())
    result = jaxrl.run(small("ppo"), env, 3200, num_seeds=4, out=tmp_path, checkpoint_seconds=0)
    assert result.returns.tolist() == [1] * 4


class Frozen(toys.Constant):
    """Forgets to count time."""

    def step_env(self, key, state, action, params):
        return self.see(state), state, 1.0, False, {}


@pytest.mark.parametrize("limit, steps", [(7, 7), (10**9, 100_000)])
def test_evaluation_ends_even_if_the_environment_never_does(limit, steps):
    env = jaxrl.make(Frozen(), max_steps_in_episode=limit)
    assert jaxrl.run(small("dqn"), env, 40, eval_episodes=1).returns == steps


@struct.dataclass
class Knobs(toys.Params):
    idle: float = 1.0
    idle_count: int = 1
    repeats: int = 1


class WithKnobs(toys.Constant):
    default_params = Knobs()

    def start(self, key):
        return 0.0

    def step_env(self, key, state, action, params):
        state = toys.State(state.time + 1, params.idle)  # Stored, but never seen.
        return self.see(state), state, params.repeats * params.reward, False, {}


def test_a_parameter_takes_effect_or_is_refused():
    env = jaxrl.make(WithKnobs(), repeats=3, reward=2, idle=1)
    assert jaxrl.run(small("dqn"), env, 40).returns == 30
    for name in ("idle", "idle_count"):
        with pytest.raises(jaxrl.JaxrlError, match=f"never reads {name},"):
            jaxrl.make(WithKnobs(), **{name: 2})
    with pytest.raises(jaxrl.JaxrlError, match="never reads idle"):
        jaxrl.run(small("dqn"), env, 40, sweep={"env.idle": [1, 2]})


class Miscounted(toys.Constant):
    def observation_space(self, params):
        return spaces.Discrete(3)

    def see(self, state):
        return state.time


def test_a_state_outside_the_declared_ones_does_not_pass_silently():
    assert jaxrl.run(jaxrl.QLearning(), jaxrl.make(Miscounted()), 40).diverged_at == 3


class ChangesDtype(toys.Constant):
    def step_env(self, key, state, action, params):
        return self.see(state), state.replace(x=action), 0.0, False, {}


def test_a_changing_dtype_is_explained():
    with pytest.raises(jaxrl.JaxrlError, match=r"dtype of the state.x: reset gives float32.*int32"):
        jaxrl.make(ChangesDtype())


SCRIPT = """
import jax, jaxrl, sys
from tests.helpers import ALGORITHMS, VARIANTS, small, task
for name in ALGORITHMS:
    for env in ["Maze"] + ["Pendulum-v1"] * (name in ("trpo", "reinforce")):
        algo, env = small(name, **VARIANTS.get(name, {})), task(name, env)
        jax.eval_shape(lambda key: jaxrl.train(algo, env, key, 640), jax.random.key(0))
result = jaxrl.run(
    small("dqn"), jaxrl.make("CartPole-v1"), 640, sweep={"env.length": [1, 2]}, out=sys.argv[1]
)
assert not result.diverged.any()
assert jaxrl.load(sys.argv[1]).policy((0, 0)).act([0.0] * 4, jax.random.key(0)) in (0, 1)
assert jaxrl.value_iteration(jaxrl.make("Maze", slip=0.1), 1).converged
"""


@pytest.mark.parametrize(
    "settings",
    [
        dict(JAX_ENABLE_X64="1"),
        dict(
            JAX_NUMPY_RANK_PROMOTION="raise",
            JAX_NUMPY_DTYPE_PROMOTION="strict",
            JAX_DEFAULT_PRNG_IMPL="rbg",
        ),
    ],
    ids=["x64", "strict"],
)
def test_jaxs_settings(settings, tmp_path, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, tmp_path]
    done = subprocess.run(
        command,
        env=os.environ | settings,
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-1500:]
