import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import FlattenObservationWrapper

import jaxrl
from tests import toys
from tests.helpers import small

KEY = jax.random.key(0)
OFFLINE_IDS = [name for name in gymnax.registered_envs if "MNIST" not in name]


@pytest.mark.parametrize("name", OFFLINE_IDS)
def test_every_id_goes_through_the_loop(name):
    env = jaxrl.make(name)
    algo = small("dqn" if hasattr(env.spec.action_space, "n") else "ppo")

    def returns(key):
        policy = jaxrl.train(algo, env, key, 64).policy
        return jaxrl.evaluate(policy, env, key, episodes=3).returns

    assert jax.eval_shape(returns, KEY) == jax.ShapeDtypeStruct((3,), jnp.float32)


@pytest.mark.parametrize("params", [{}, {"masscart": 3.0}, {"masspole": 0.5, "length": 2.0}])
def test_cartpole_has_gymnasiums_physics(params):
    env, theirs = jaxrl.make("cartpole-v1", **params), gymnasium.make("CartPole-v1").unwrapped
    state, obs = env.reset(KEY)
    vars(theirs).update(params, state=np.array(obs))
    theirs.total_mass = theirs.masscart + theirs.masspole
    theirs.polemass_length = theirs.masspole * theirs.length
    for action in (1, 1, 0, 1):
        state, outcome = env.step(state, jnp.int32(action), KEY)
        np.testing.assert_allclose(outcome.obs, theirs.step(action)[0], atol=1e-5)


def test_two_makes_share_one_compilation():
    a, b = jaxrl.make("CartPole-v1"), jaxrl.make("CartPole-v1", gravity=1)
    assert jax.tree.structure(a) == jax.tree.structure(b)


def test_keywords_reach_the_constructor_and_the_bounds():
    assert jaxrl.make("FrozenLake-misc", map_name="8x8").spec.observation_space.n == 64
    assert jaxrl.make("Pendulum-v1", max_torque=5).spec.action_space.high == 5


def test_a_finite_horizon_is_an_ending():
    env = jaxrl.make("BernoulliBandit-misc", max_steps_in_episode=1)
    outcome = env.step(env.reset(KEY)[0], jnp.int32(0), KEY)[1]
    assert outcome.terminated and outcome.reward.dtype == jnp.float32


def test_a_wrapper_is_not_bypassed():
    env = jaxrl.make(FlattenObservationWrapper(gymnax.make("Catch-bsuite")[0]))
    assert env.step(env.reset(KEY)[0], jnp.int32(0), KEY)[1].obs.shape == (50,)


class Branches(toys.Constant):
    def pay(self, state, action, params):
        return 1.0 if action == 1 else 0.0


class Grows(toys.Constant):
    def see(self, state):
        return jnp.ones(1 if isinstance(state.time, int) else 2)


class TwoRewards(toys.Constant):
    def pay(self, state, action, params):
        return jnp.ones(2)


class Swapped(toys.Constant):
    def step_env(self, *arguments):
        obs, state, reward, terminated, info = super().step_env(*arguments)
        return obs, state, terminated, reward, info


class TupleActions(toys.Constant):
    def action_space(self, params):
        return gymnax.environments.spaces.Tuple([])


@pytest.mark.parametrize(
    "env, params, words",
    [
        ("CartPole", {}, "Did you mean CartPole-v1"),
        ("CartPole-v1", {"gravty": 1}, "Did you mean gravity"),
        ("CartPole-v1", {"gravity": "low"}, "gravity must be a number"),
        ("CartPole-v1", {"total_mass": 2}, "follows from masscart"),
        ("FrozenLake-misc", {"map_name": "5x5"}, "Cannot build FrozenLake-misc"),
        (toys.Constant, {}, r"Pass an instance, Constant\(\)"),
        (gymnasium.make("CartPole-v1"), {}, "its id, its class, or a function"),
        (Branches(), {}, r"fails in pay \(.*test_gymnax.py, line \d+\): Python control flow"),
        (Grows(), {}, r"shape of the observation: reset gives \(1,\), and step gives \(2,\)"),
        (TwoRewards(), {}, "reward must be one number"),
        (Swapped(), {}, "reward is a flag"),
        (TupleActions(), {}, "action space is a Tuple"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_environment_is_explained(env, params, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.make(env, **params)
