"""Updating agents a group at a time changes nothing but the order of the work."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.training import grouping

KEYS = jax.random.split(jax.random.key(0), 11)  # No group's width divides this.


def trained(key, rate):
    algo = jaxrl.PPO(optimizer=optax.sgd(rate), num_envs=4, num_epochs=4)  # It closes over `rate`.
    return jaxrl.train(algo, jaxrl.make("CartPole-v1"), key, 512).policy.params


def test_each_agent_learns_what_it_would_among_all(monkeypatch):
    rates = jnp.linspace(0.01, 0.1, len(KEYS))
    assert grouping.has_groups(jax.make_jaxpr(trained)(KEYS[0], rates[0]))
    grouped = jax.jit(jax.vmap(trained))(KEYS, rates)
    monkeypatch.setattr(grouping, "_WIDEST", 0)
    jax.clear_caches()
    together = jax.jit(jax.vmap(trained))(KEYS, rates)
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, atol=1e-5), grouped, together)


@pytest.mark.parametrize("order", ["grad of vmap", "vmap of grad"])
def test_groups_have_a_gradient(order):
    def heavy(x):
        return grouping.in_groups(lambda x: (x**2 * jnp.ones((64, 64))).mean(), x)

    points = jnp.arange(13.0)
    assert grouping.has_groups(jax.make_jaxpr(heavy)(1.0))
    outer = jax.grad(lambda x: jax.vmap(heavy)(x).sum())
    slopes = outer if order == "grad of vmap" else jax.vmap(jax.grad(heavy))
    np.testing.assert_allclose(jax.jit(slopes)(points), 2 * points, rtol=1e-5)


def test_a_replay_is_never_copied_into_groups():
    def dqn(key):
        return jaxrl.train(jaxrl.DQN(), jaxrl.make("CartPole-v1"), key, 100_000).policy

    assert not grouping.has_groups(jax.make_jaxpr(dqn)(KEYS[0]))
