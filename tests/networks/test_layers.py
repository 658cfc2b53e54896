import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.networks.layer_norm import LayerNorm
from jaxrl.networks.matmul import matmul


def assert_same_function(ours, theirs, *inputs):
    """Compare values, gradients, and the gradients of those."""

    def orders(function):
        def first(*xs):
            return jax.grad(lambda xs: jnp.sin(function(*xs)).sum())(xs)

        def second(xs):
            return sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(first(*xs)))

        return jax.jit(lambda: (function(*inputs), first(*inputs), jax.grad(second)(inputs)))()

    for a, b in zip(*map(jax.tree.leaves, (orders(ours), orders(theirs))), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max() + 1e-6)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("batch, size", [(1, 5), (40, 70)])
def test_layer_norm_is_flaxs(batch, size):
    variables = {"params": {"scale": normal(size), "bias": normal(size) ** 2}}
    rows = 3 * normal(batch, size) + 1
    assert_same_function(LayerNorm().apply, nn.LayerNorm().apply, variables, rows)


@pytest.mark.parametrize("batch, m, n", [(4, 8, 3), (32, 8, 8), (64, 40, 2)])
def test_each_way_of_multiplying_is_the_product(batch, m, n):
    assert_same_function(matmul, jnp.matmul, normal(batch, m), normal(m, n) / m)
