import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jaxrl import ops

EVENLY = (jnp.arange(1200) + 0.5) / 1200


def shares(actions, count):
    return np.bincount(actions, minlength=count) / len(actions)


def test_categorical_matches_scipy():
    logits = np.float32([0.3, -1, 2])
    ours, probabilities = ops.Categorical(logits), special.softmax(logits)
    assert ours.entropy() == pytest.approx(stats.entropy(probabilities), rel=1e-5)
    assert ours.log_prob(jnp.int32(1)) == pytest.approx(np.log(probabilities[1]))
    np.testing.assert_allclose(shares(ours.sample(EVENLY), 3), probabilities, atol=1e-3)


def test_gaussian_matches_scipy():
    mean, std, x = np.float32([[1, -2], [0.5, 3], [0, 0]])
    ours, theirs = ops.Gaussian(mean, np.log(std)), stats.norm(mean, std)
    assert ours.log_prob(x) == pytest.approx(theirs.logpdf(x).sum())
    assert ours.entropy() == pytest.approx(theirs.entropy().sum())
    np.testing.assert_allclose(ours.sample(jnp.array([1.0, -1])), [1.5, -5], rtol=1e-6)


def test_tied_actions_are_picked_uniformly():
    explorer = ops.EpsilonGreedy(jnp.array([2.0, 0, 2, 2]), 0.0)
    np.testing.assert_allclose(shares(explorer.sample(EVENLY), 4), [1 / 3, 0, 1 / 3, 1 / 3])


@given(st.lists(st.sampled_from([0, 1e-6, 0.1, 0.7, 3]), min_size=5, max_size=5).filter(any))
def test_an_impossible_index_is_never_drawn(weights):
    extremes = jnp.array([0, 0.5, 1 - 2**-23])
    assert all(weights[i] > 0 for i in ops.sample_index(jnp.array(weights), extremes))


def test_every_epoch_uses_every_sample_once_and_in_a_new_order():
    indices = ops.minibatch_indices(jax.random.key(0), 12, num_minibatches=3, num_epochs=3000)
    epochs = np.asarray(indices).reshape(3000, 12)
    assert (np.sort(epochs) == np.arange(12)).all()
    np.testing.assert_allclose(shares(epochs[:, :4].ravel(), 12), 1 / 12, atol=0.01)


def test_kl_divergences():
    p, q = np.float32([[0.2, 0.8], [0.5, 0.5]])
    assert ops.Categorical(np.log(p)).kl(ops.Categorical(np.log(q))) == pytest.approx(
        stats.entropy(p, q), rel=1e-5
    )
    narrow, wide = (
        ops.Gaussian(jnp.ones(1), jnp.zeros(1)),
        ops.Gaussian(jnp.zeros(1), jnp.log(jnp.full(1, 2.0))),
    )
    assert narrow.kl(wide) == pytest.approx(np.log(2) + 2 / 8 - 0.5)


def test_many_weights_are_sampled_like_few():
    weights = jnp.arange(40.0) % 3
    np.testing.assert_allclose(
        shares(ops.sample_index(weights, EVENLY), 40), weights / 39, atol=1e-3
    )
