import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.execution.tiles import join_rows, rows_of, tile_width
from tests.helpers import assert_same_bits, keys, small


def draw(key, scale):
    return {"x": jax.random.bits(key, (3,)) % scale["n"], "key": jax.random.fold_in(key, 1)}


@pytest.mark.parametrize("count", [1, 7, 1001])
def test_it_means_vmap(count):
    arguments = keys(count), {"n": np.arange(1, count + 1, dtype=np.uint32)}
    ours, theirs = jaxrl.parallel(draw)(*arguments), jax.vmap(draw)(*arguments)
    assert (ours["x"] == theirs["x"]).all() and (ours["key"] == theirs["key"]).all()


def test_it_traces_once_however_it_is_called():
    traces = []

    def learn(key):
        traces.append(1)
        return jaxrl.train(small("ppo"), jaxrl.make("CartPole-v1"), key, 64)

    first = jaxrl.parallel(learn)(keys(5))
    assert_same_bits(jaxrl.parallel(learn)(keys(5)), first)
    assert len(traces) == 1 and first.metrics["entropy"].shape == (5, 2)


def test_it_composes_with_other_transformations():
    assert jax.jit(jaxrl.parallel(jnp.square))(jnp.arange(3)).tolist() == [0, 1, 4]
    assert jax.grad(lambda w: jaxrl.parallel(lambda x: w * x)(np.arange(3.0)).sum())(1.0) == 3


def test_unequal_lengths_are_refused():
    with pytest.raises(jaxrl.JaxrlError, match=r"\(2,\), \(3,\)"):
        jaxrl.parallel(jnp.add)(jnp.ones(2), jnp.ones(3))


@given(st.integers(1, 5000), st.integers(1, 300))
def test_tiles_hold_every_agent_once(agents, width):
    assert (join_rows(list(rows_of(agents, width)), agents) == np.arange(agents)).all()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU's tiles follow the program")
def test_heavier_programs_get_narrower_tiles():
    light, heavy = (jax.make_jaxpr(jnp.tanh)(jnp.ones(n)).jaxpr for n in (1, 10_000))
    assert tile_width(4096, light, 2) > 20 * tile_width(4096, heavy, 2)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU has narrow tiles.")
def test_one_large_product_narrows_tiles_however_many_small_steps_surround_it():
    def work(rows):
        def agent(x, w):
            return jax.lax.scan(lambda c, _: (c + 1, None), 0, length=100_000), x @ w

        shapes = (jax.ShapeDtypeStruct(s, "float32") for s in ((rows, 64), (64, 64)))
        return jax.make_jaxpr(agent)(*shapes).jaxpr

    assert tile_width(1000, work(64), 2) > 100 and tile_width(1000, work(20_000), 2) == 1
