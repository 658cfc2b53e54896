import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl


@pytest.mark.parametrize(
    "build, words",
    [
        (lambda: jaxrl.PPO(lerning_rate=1), "'lerning_rate'. Did you mean learning_rate"),
        (lambda: jaxrl.PPO(gamma=1.5), "gamma must be between 0 and 1, not 1.5"),
        (lambda: jaxrl.PPO(gamma=float("nan")), "gamma must be a number"),
        (lambda: jaxrl.PPO(gamma=jnp.array([0.5, 2])), "not 2"),
        (lambda: jaxrl.PPO(learning_rate="fast"), "learning_rate must be a number, not 'fast'"),
        (lambda: jaxrl.PPO(num_envs=2.5), "num_envs must be a whole number"),
        (lambda: jaxrl.PPO(num_envs=True), "num_envs must be a whole number"),
        (lambda: jaxrl.PPO(hidden_sizes=(64, 0)), "hidden_sizes must be between"),
        (lambda: jaxrl.PPO(activation="rellu"), "Did you mean relu"),
        (lambda: jaxrl.PPO(num_minibatches=7), "7 does not divide the batch of 1024.*4 or 8"),
        (lambda: jaxrl.PPO().replace(clip_eps=-1), "clip_eps"),
        (lambda: jaxrl.DQN(double="no"), "double must be true or false"),
        (lambda: jaxrl.DQN(buffer_size=4), "buffer_size=4 cannot hold"),
        (lambda: jax.vmap(lambda n: jaxrl.PPO(num_envs=n))(jnp.ones(2)), "fixes a shape"),
        (lambda: jaxrl.preset("pop", "Maze"), "Did you mean ppo"),
        (lambda: jaxrl.preset("ppo", "Pong-misc"), "no preset for 'Pong-misc'.*CartPole-v1"),
    ],
)
def test_a_mistake_is_named(build, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        build()


def test_equal_settings_are_equal_however_they_are_spelt():
    spelt = jaxrl.PPO(hidden_sizes=[32], num_envs=np.int64(8), gamma=1, activation="ReLU")
    assert spelt == jaxrl.PPO(hidden_sizes=(32,), gamma=1.0, activation="relu")
    assert {type(leaf) for leaf in jax.tree.leaves(spelt)} == {float}


def test_jax_may_fill_the_tree_with_anything():
    assert jax.tree.map(lambda _: "axis", jaxrl.DQN()).gamma == "axis"
