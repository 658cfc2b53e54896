import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import ops


def test_clipping_removes_only_the_gain_beyond_the_band():
    ratios, advantages = jnp.array([1.5, 1.5, 0.5, 0.5]), jnp.array([1.0, -1, 1, -1])
    loss, grads = jax.value_and_grad(ops.clipped_surrogate_loss)(ratios, advantages, clip_eps=0.2)
    assert loss == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4, abs=1e-6)
    assert grads.tolist() == [0, 0.25, -0.25, 0]


def test_value_loss_moves_values_and_not_targets():
    loss, grads = jax.value_and_grad(ops.value_loss, (0, 1))(jnp.array([3.0, 1]), jnp.ones(2))
    assert (loss, grads[0].tolist(), grads[1].tolist()) == (1, [1, 0], [0, 0])


def test_double_targets_choose_with_one_estimate_and_value_with_the_other():
    next_q, chooser = jnp.array([[1.0, 5], [1, 5]]), jnp.array([[9.0, 0], [9, 0]])
    rewards, terminated = jnp.ones(2), jnp.array([False, True])
    assert ops.q_learning_targets(rewards, next_q, next_q, terminated, gamma=0.5).tolist() == [
        3.5,
        1,
    ]
    assert ops.q_learning_targets(rewards, next_q, chooser, terminated, gamma=0.5).tolist() == [
        1.5,
        1,
    ]


def test_diagnostics():
    targets = jnp.array([0.0, 2, 4])
    assert ops.explained_variance(targets / 2, targets) == pytest.approx(0.75)
    assert ops.explained_variance(targets, jnp.ones(3)) == 0
    assert ops.approximate_kl(jnp.log(jnp.array([2.0, 0.5]))) == pytest.approx(0.25)


@given(st.integers(0, 1000), st.sampled_from([0, 1e-3, 1, 1e6]), st.sampled_from([0.5, 10, np.inf]))
def test_gradients_are_clipped_as_optax_clips_them(seed, size, max_norm):
    rng = np.random.default_rng(seed)
    grads = [size * rng.standard_normal(s, np.float32) for s in [(), (3,), (40, 2), (2, 3, 4)]]
    expected, _ = optax.clip_by_global_norm(max_norm).update(grads, None)
    for ours, theirs in zip(ops.clip_by_norm(grads, max_norm), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
