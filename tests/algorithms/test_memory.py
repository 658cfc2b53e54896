"""Recurrent PPO and PQN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests import toys
from tests.helpers import assert_same_bits, small, train_many, watch


@pytest.mark.long
@pytest.mark.parametrize("name", ["ppo", "pqn"])
def test_memory_solves_the_chain_and_survives_the_folder(name, tmp_path):
    (algo, steps, _), env = (
        jaxrl.preset(name, "MemoryChain-bsuite"),
        jaxrl.make("MemoryChain-bsuite"),
    )
    sweep = {"recurrent": [False, True]}
    jaxrl.run(algo, env, steps, num_seeds=16, sweep=sweep, eval_episodes=256, out=tmp_path)
    result = jaxrl.load(tmp_path)
    assert abs(result.returns[0].mean()) < 0.1 and (result.returns[1] == 1).all()

    policy, key = result.policy((1, 0)), jax.random.key(0)
    (state, obs), memory = env.reset(key), None
    with pytest.raises(jaxrl.JaxrlError, match=r"policy\.step"):
        policy.act(obs)
    for _ in range(6):
        value = policy.value(obs, memory)
        action, memory = policy.step(memory, obs)
        state, (obs, reward, *_) = env.step(state, action, key)
    assert reward == 1 and value == pytest.approx(1, abs=0.1)


def test_memory_is_cleared_at_each_episodes_end_and_at_no_other_time():
    def blank(state, batch, clock):
        return (batch.extras.memory[:, 0] == 0).all(-1)

    seen = watch(small("ppo", recurrent=True), jaxrl.make(toys.Constant()), 3, blank, (8,))
    assert_same_bits(seen.ravel() == 1, np.arange(24) % 5 == 0)


def test_replaying_a_sequence_gives_the_probabilities_that_acting_had():
    algo = small("ppo", recurrent=True, num_steps=40, learning_rate=0)
    metrics = train_many(algo, jaxrl.make("Pendulum-v1", max_steps_in_episode=7), 640).metrics
    assert metrics["approx_kl"].max() < 1e-9


@pytest.mark.parametrize("name", ["ppo", "pqn"])
def test_a_time_limit_bootstraps_from_the_memory_before_it_is_cleared(name):
    class Cue(toys.Constant):
        """Only the first observation says whether every step pays 0 or 1."""

        def start(self, key):
            return jax.random.bernoulli(key).astype(jnp.float32)

        def see(self, state):
            return jnp.where(state.time == 0, 2 * state.x - 1, 0)[None]

        def pay(self, state, action, params):
            return state.x

    trained = train_many(small(name, recurrent=True, gamma=0.5), jaxrl.make(Cue()), 32_000)
    first = jax.vmap(lambda policy: policy.value(np.array([[-1.0], [1.0]])))(trained.policy)
    np.testing.assert_allclose(first, [[0, 2]] * 8, atol=0.05)


def test_minibatches_must_hold_whole_environments():
    with pytest.raises(jaxrl.JaxrlError, match="must divide num_envs=2"):
        jaxrl.PPO(recurrent=True, num_envs=2)
