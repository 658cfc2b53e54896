"""The task that agents train on is the one that the user wrote."""

import functools
from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers import (
    FlattenObservationWrapper,
    LegacyStepAPIWrapper,
    LogWrapper,
    StickyActionWrapper,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl.core import trees
from jaxrl.training.vector_env import vectorize
from tests import toys
from tests.envs import wrappers
from tests.helpers import keys, played

KEY, STEPS = jax.random.key(0), 14
CARTPOLE = gymnax.make("CartPole-v1")[0]
LAYERS = {
    "mask": functools.partial(wrappers.Seen, change=lambda obs: obs.at[..., 0].set(0)),
    "widen": functools.partial(wrappers.Seen, change=lambda obs: jnp.stack([obs, -obs])),
    "old scale": functools.partial(wrappers.OldSeen, change=lambda obs: 3 * obs + 1),
    "old pair": wrappers.OldPair,
    "bonus": wrappers.Bonus,
    "fading": wrappers.Fading,
    "log": LogWrapper,
    "sticky": functools.partial(StickyActionWrapper, sticky_action_prob=0.5),
    "flatten": FlattenObservationWrapper,
}


@struct.dataclass
class DriftParams:
    max_steps_in_episode: int = 4
    edge: float = 1.5


class Drift(toys.Constant):
    """A random walk, pushed by the action, that ends past an edge."""

    default_params = DriftParams()

    def start(self, key):
        return 0.1 * jax.random.normal(key)

    def see(self, state):
        return jnp.array([state.x, state.x**2, state.time])

    def step_env(self, key, state, action, params):
        state = toys.State(state.time + 1, state.x + action - 0.5 + jax.random.normal(key))
        return self.see(state), state, state.x, abs(state.x) > params.edge, {}


class OldDrift(Drift):
    def step_env(self, key, state, action, params):
        obs, state, reward, done, info = super().step_env(key, state, action, params)
        return obs, state, reward, done | (state.time >= params.max_steps_in_episode), info


class SixValues(LegacyStepAPIWrapper):
    def step(self, *arguments):
        obs, state, reward, done, info = self._env.step(*arguments)
        return obs, state, reward, done, False, {"final_observation": obs} | info


def own_loop(names, env):
    """Return the stack with the converters that its author would need between old and new."""
    was_old = False
    for name in names:
        is_old = name.startswith("old")
        env = env if is_old == was_old else (LegacyStepAPIWrapper if is_old else SixValues)(env)
        env, was_old = LAYERS[name](env), is_old
    return SixValues(env) if was_old else env


def step_or_reset(env, state, action, key, start):
    """Step a batch of one, as the loop does."""
    batch = jax.tree.map(lambda x: jnp.asarray(x)[None], (state, action, (key, start)))
    return trees.take(vectorize(env, autoreset=True).step(*batch), 0)


@settings(max_examples=10)
@given(st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=4), st.booleans())
@example(["mask"], False)
@example(["old pair", "flatten", "fading", "old scale"], True)
@example(["sticky", "widen", "log", "bonus"], False)
def test_steps_equal_those_of_the_stacks_own_loop(names, old_task):
    task = OldDrift() if old_task else Drift()
    theirs, params = own_loop(names, task), DriftParams()
    env = jaxrl.make(functools.reduce(lambda env, name: LAYERS[name](env), names, task))

    def step(carry, inputs):
        (state, own_state), (key, action) = carry, inputs
        state, obs, outcome = step_or_reset(env, state, action, key, env.reset(KEY))
        own_obs, after, reward, *ends, _ = theirs.step(key, own_state, action, params)
        last, *_ = theirs.step(key, own_state, action, DriftParams(99, np.inf))
        _, _, _, *untimed, _ = theirs.step(key, own_state, action, DriftParams(99))
        own = own_obs, last, reward, untimed[0] | untimed[1], ends[0] | ends[1]
        ended = outcome.terminated | outcome.truncated
        return (state, after), ((obs, *outcome[:3], ended), own)

    @jax.jit
    @jax.vmap
    def play(key):
        start = env.reset(key)[0], jax.tree.map(jnp.asarray, theirs.reset(key, params)[1])
        actions = jax.random.bernoulli(key, shape=(STEPS,)).astype(jnp.int32)
        return jax.lax.scan(step, start, (jax.random.split(key, STEPS), actions))[1]

    ours, own = play(keys(8))
    for a, b in zip(ours, own, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)
    assert own[3].any() and (own[4] & ~own[3]).any()  # Both kinds of ending came up.


def test_a_mass_takes_effect_inside_wrappers():
    def spin(env):
        return played(jaxrl.make(env, masspole=1.0), [1]).obs[0, 3] - env.reset(KEY)[0][3]

    wrapped = LogWrapper(FlattenObservationWrapper(CARTPOLE))
    assert spin(wrapped) == spin(CARTPOLE) == pytest.approx(-0.25, abs=0.02)


def test_a_wrapper_may_join_episodes_and_end_them_itself():
    env = jaxrl.make((wrappers.Trial(Drift()), DriftParams(3, np.inf)))
    outcomes = played(env, [0] * 7)
    assert outcomes.obs[:, 2].tolist() == [1, 2, 0, 1, 2, 0, 1]
    assert outcomes.truncated.tolist() == [0] * 6 + [1] and not outcomes.terminated.any()
    assert played(env.with_params(max_steps_in_episode=2), [0] * 2).truncated[-1]


def test_stacked_frames_start_from_the_wrappers_own_restart():
    env = jaxrl.make((wrappers.Fading(toys.Constant()), toys.Params(2)), frame_stack=2)

    def step(state, key):
        state, _, outcome = step_or_reset(env, state, 0, key, env.reset(key))
        return state, outcome.reward

    rewards = jax.jit(lambda: jax.lax.scan(step, env.reset(KEY)[0], keys(4))[1])()
    np.testing.assert_allclose(rewards, 1 / np.arange(1, 5))


class Timed(toys.Constant):
    """Written for gymnax 0, whose tasks report the time limit as their ending."""

    def observation_space(self, params):
        return spaces.Discrete(1)

    def see(self, state):
        return 0

    def step_env(self, key, state, action, params):
        obs, state, reward, _, info = super().step_env(key, state, action, params)
        return obs, state, reward, state.time >= params.max_steps_in_episode, info


@pytest.mark.parametrize("finite, value", [(False, 10), (True, 1 / 0.28)])
def test_an_ending_from_the_limit_alone_is_a_truncation(finite, value):
    algo = jaxrl.TDPrediction(gamma=0.9, anneal_learning_rate=True)
    trained = jaxrl.train(algo, jaxrl.make(Timed(), finite_horizon=finite), KEY, 20_000)
    assert trained.policy.value(0) == pytest.approx(value, abs=0.02)


class Prices(Timed):
    """Its limit fixes a shape."""

    def reset_env(self, key, params):
        return 0, toys.State(0, jnp.zeros(params.max_steps_in_episode))

    def pay(self, state, action, params):
        return state.x @ jnp.ones(params.max_steps_in_episode)


class OwnStep:
    """Nothing of gymnax's but the old five-value step, which resets."""

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        return jnp.zeros(1), 0

    def step(self, key, time, action, params):
        done = time + 1 >= (params["max_steps_in_episode"] if params else 99)
        time = jnp.where(done, 0, time + 1)
        return jnp.float32(time)[None], time, 1.0, done, {}


class Pay(NamedTuple):
    reward: float = 1.0


@struct.dataclass
class Inherited(environment.EnvParams):
    reward: float = 1.0


@pytest.mark.parametrize(
    "task, keywords",
    [
        (Prices(), {}),
        (LegacyStepAPIWrapper(toys.Constant()), {}),
        ((OwnStep(), {"max_steps_in_episode": 5}), {}),
        (OwnStep(), {"max_steps_in_episode": 5}),
        ([toys.Constant(), Pay()], {"max_steps_in_episode": 5}),
        ((LogWrapper(toys.Constant()), Pay()), {"max_steps_in_episode": 5}),
        ((toys.Constant(), Inherited()), {"max_steps_in_episode": 5}),
    ],
    ids=["shaped", "five values", "a dict", "none", "a tuple", "wrapped tuple", "inherited"],
)
def test_each_form_of_environment_runs_out_of_time_alike(task, keywords):
    outcomes = played(jaxrl.make(task, **keywords), [0] * 5)
    assert outcomes.truncated.tolist() == [0, 0, 0, 0, 1] and not outcomes.terminated.any()
    assert outcomes.obs[-1] == outcomes.obs[-2] + (outcomes.obs[1] - outcomes.obs[0])


def test_a_task_without_a_time_limit_ends_by_itself():
    env = jaxrl.make((toys.EndsAtLimit(), Pay(2.0)))
    assert played(env, [0] * 5).terminated.tolist() == [0, 0, 0, 0, 1]
    assert jaxrl.make((toys.Bandit(), Inherited())).max_steps_in_episode == 1
    with pytest.raises(jaxrl.JaxrlError, match="no time limit"):
        jaxrl.train(jaxrl.REINFORCE(), env, KEY, 2000)


@pytest.mark.parametrize(
    "task, words",
    [
        ((toys.EndsAtLimit(), Inherited()), "inherit gymnax's max_steps_in_episode of 1"),
        (wrappers.Batched(CARTPOLE), "steps a batch of environments"),
        (wrappers.Unheard(CARTPOLE), "never calls it"),
        (wrappers.Seen(wrappers.Trial(Drift()), jnp.exp), "final_observation"),
        ((CARTPOLE, CARTPOLE.default_params.replace(total_mass=9.0)), "follows from masscart"),
        ((CARTPOLE, 5), "a dataclass, a named tuple or a dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_with_its_cause(task, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.make(task)
