"""What every registered algorithm promises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.settings import fields_of
from jaxrl.training.loop import Loop
from tests.helpers import CONTINUOUS_ONLY, VARIANTS, assert_same_bits, keys, small, task, watch

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)
KEY = jax.random.key(0)


def lake(name):
    return task(name, "FrozenLake-misc", reward_schedule=(1.0, -1.0, -0.1))


def test_state_keeps_its_shapes_and_dtypes(name):
    loop = Loop.create(small(name), task(name, "Maze"), 640)
    first = jax.eval_shape(loop.start, KEY)
    assert jax.eval_shape(loop.advance, first, np.uint32(0), np.uint32(1)) == first


def idle_floats(name, algo):
    """Return the floats that change nothing, checking that one trace serves all their values."""
    env, traces = lake(name), []
    floats = [n for n, field in fields_of(type(algo)).items() if field.type is float]

    @jax.jit
    @jax.vmap
    def learn(values):
        traces.append(1)
        trained = jaxrl.train(algo.replace(**values), env, KEY, 1024)
        return trained.policy.value(jnp.arange(16))

    rows = np.arange(len(floats) + 1)
    usual = {n: getattr(algo, n) for n in floats}
    values = {n: np.where(rows == i, v / 1000 or 0.5, v) for i, (n, v) in enumerate(usual.items())}
    *changed, unchanged = learn(values)
    learn(jax.tree.map(np.flip, values))
    assert len(traces) == 1
    return {n for n, v in zip(floats, changed, strict=True) if (v == unchanged).all()}


def test_every_float_takes_effect_under_one_trace(name):
    idle = idle_floats(name, small(name))
    if name in VARIANTS:
        idle &= idle_floats(name, small(name, **VARIANTS[name]))
    assert idle == set()


def test_forbidden_actions_are_never_taken(name):
    if name in CONTINUOUS_ONLY:
        with pytest.raises(jaxrl.JaxrlError, match="needs continuous actions"):
            jaxrl.run(small(name), jaxrl.make("MaximizationBias"), 100)
        return

    def forbidden(state, batch, clock):
        return ~jaxrl.ops.pick(batch.obs.mask, batch.action).astype(bool).all()

    assert not watch(small(name), jaxrl.make("MaximizationBias"), 200, forbidden).any()


def test_no_key_is_used_twice(name):
    with jax.debug_key_reuse(True):
        env = lake(name)
        trained = jaxrl.train(small(name, **VARIANTS.get(name, {})), env, jax.random.key(0), 6400)
        scores = jaxrl.evaluate(trained.policy, env, jax.random.key(1), greedy=False)
    assert np.isfinite(scores.returns).all()


def test_a_run_repeats_and_survives_its_folder(name, tmp_path):
    arguments = small(name), task(name, "Maze"), 640
    result = jaxrl.run(*arguments, num_seeds=3, out=tmp_path / "run")
    again, loaded = jaxrl.run(*arguments, num_seeds=3), jaxrl.load(tmp_path / "run")
    for other in (again, loaded):
        assert_same_bits((result.policies, result.metrics), (other.policies, other.metrics))
    cells = np.arange(28)
    assert (result.policy(0).value(cells) != result.policy(1).value(cells)).any()
    result.policy(2).save(tmp_path / "policy")
    policy = jaxrl.load_policy(tmp_path / "policy")
    assert_same_bits(policy.act(cells, KEY), result.policy(2).act(cells, KEY))
    assert not result.diverged.any()


def test_agents_under_vmap_are_independent(name):
    learn = jax.jit(jax.vmap(lambda key: jaxrl.train(small(name), lake(name), key, 640).policy))
    a, b = learn(keys(3)), learn(keys(3).at[2].set(jax.random.key(9)))
    assert_same_bits(*jax.tree.map(lambda x: x[:2], (a, b)))
