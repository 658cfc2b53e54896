"""What every registered algorithm promises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.settings import fields_of
from jaxrl.training.loop import Loop
from tests.helpers import assert_same_bits, keys, small

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)
KEY = jax.random.key(0)


def lake():
    return jaxrl.make("FrozenLake-misc", reward_schedule=(1.0, -1.0, -0.1))


def test_state_keeps_its_shapes_and_dtypes(name):
    loop = Loop.create(small(name), jaxrl.make("Maze"), 640)
    first = jax.eval_shape(loop.start, KEY)
    assert jax.eval_shape(loop.advance, first, np.uint32(0), np.uint32(1)) == first


def test_every_float_takes_effect_under_one_trace(name):
    algo, env, traces = small(name), lake(), []
    floats = [n for n, field in fields_of(type(algo)).items() if field.type is float]

    @jax.jit
    @jax.vmap
    def learn(factors):
        traces.append(1)
        changed = algo.replace(**{n: getattr(algo, n) * factors[i] for i, n in enumerate(floats)})
        trained = jaxrl.train(changed, env, KEY, 2048)
        return trained.policy.value(jnp.arange(16))

    factors = np.ones((len(floats) + 1, len(floats)), np.float32)
    np.fill_diagonal(factors, 0.001)
    *changed, unchanged = learn(factors)
    learn(factors / 2)
    assert len(traces) == 1
    assert [n for n, v in zip(floats, changed, strict=True) if (v == unchanged).all()] == []


def test_no_key_is_used_twice(name):
    with jax.debug_key_reuse(True):
        env = lake()
        trained = jaxrl.train(small(name), env, jax.random.key(0), 6400)
        scores = jaxrl.evaluate(trained.policy, env, jax.random.key(1), greedy=False)
    assert np.isfinite(scores.returns).all()


def test_a_run_repeats_and_survives_its_folder(name, tmp_path):
    arguments = small(name), jaxrl.make("Maze"), 640
    result = jaxrl.run(*arguments, num_seeds=3, out=tmp_path / "run")
    again, loaded = jaxrl.run(*arguments, num_seeds=3), jaxrl.load(tmp_path / "run")
    for other in (again, loaded):
        assert_same_bits((result.policies, result.metrics), (other.policies, other.metrics))
    cells = np.arange(28)
    assert (result.policy(0).value(cells) != result.policy(1).value(cells)).any()
    result.policy(2).save(tmp_path / "policy")
    policy = jaxrl.load_policy(tmp_path / "policy")
    assert_same_bits(policy.act(cells, KEY), result.policy(2).act(cells, KEY))


def test_agents_under_vmap_are_independent(name):
    learn = jax.jit(jax.vmap(lambda key: jaxrl.train(small(name), lake(), key, 640).policy))
    a, b = learn(keys(3)), learn(keys(3).at[2].set(jax.random.key(9)))
    assert_same_bits(*jax.tree.map(lambda x: x[:2], (a, b)))
