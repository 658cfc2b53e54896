"""What every registered algorithm promises."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.settings import fields_of
from jaxrl.training.loop import Loop
from tests.helpers import CONTINUOUS_ONLY, VARIANTS, assert_same_bits, small, task, watch
from tests.simulators.toys import Bandit

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)
KEY = jax.random.key(0)


def lake(name):
    return task(name, "FrozenLake-misc", reward_schedule=(1.0, -1.0, -0.1))


def float_fields(algo):
    return [name for name, field in fields_of(type(algo)).items() if field.type is float]


def test_state_keeps_its_shapes_and_other_floats_need_no_new_trace(name, monkeypatch):
    algo, env, traces = small(name), task(name, "Maze"), []
    loop, update = Loop.create(algo, env, 640), type(algo).update
    monkeypatch.setattr(type(algo), "update", lambda *a: traces.append(1) or update(*a))
    first = jax.eval_shape(loop.start, KEY)
    assert jax.eval_shape(loop.advance, first, np.uint32(0), np.uint32(1)) == first

    jax.eval_shape(lambda: jaxrl.train(algo, env, KEY, 640))
    halved = algo.replace(**{n: getattr(algo, n) / 2 for n in float_fields(algo)})
    traced = len(traces)
    jax.eval_shape(lambda: jaxrl.train(halved, env, KEY, 640))
    assert len(traces) == traced > 0


def idle_floats(name, algo):
    """Return the floats that change nothing. On the way, JAX checks that no key is used twice."""
    env, floats = lake(name), float_fields(algo)

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None))
    def learn(values, key):
        train_key, score_key = jax.random.split(key)
        policy = jaxrl.train(algo.replace(**values), env, train_key, 1024).policy
        scores = jaxrl.evaluate(policy, env, score_key, 2, greedy=False)
        return policy.value(jnp.arange(16)), scores.returns

    rows = np.arange(len(floats) + 1)
    usual = {n: getattr(algo, n) for n in floats}
    values = {n: np.where(rows == i, v / 1000 or 0.5, v) for i, (n, v) in enumerate(usual.items())}
    with jax.debug_key_reuse(True):
        (*changed, unchanged), returns = jax.device_get(learn(values, jax.random.key(0)))
    assert np.isfinite(returns).all()
    return {n for n, v in zip(floats, changed, strict=True) if (v == unchanged).all()}


def test_every_float_takes_effect_and_no_key_is_used_twice(name, monkeypatch):
    monkeypatch.setattr("jaxrl.training.schedule.MAX_POINTS", 10)  # Blocks of several iterations.
    idle = idle_floats(name, small(name, **VARIANTS.get(name, {})))
    if idle and name in VARIANTS:
        idle &= idle_floats(name, small(name))
    # The lake's states are not normalised. test_schedules.py tries this field on CartPole.
    assert idle - {"normalization_fraction"} == set()


def test_forbidden_actions_are_never_taken(name):
    if name in CONTINUOUS_ONLY:
        with pytest.raises(jaxrl.JaxrlError, match="needs continuous actions"):
            jaxrl.run(small(name), jaxrl.make("MaximizationBias"), 100)
        return

    def forbidden(state, batch, clock):
        return ~jaxrl.ops.pick(batch.obs.mask, batch.action).astype(bool).all()

    assert not watch(small(name), jaxrl.make("MaximizationBias"), 200, forbidden).any()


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


def test_it_learns_on_a_simulator_and_bootstraps_its_time_limit(name):
    options = dict(continuous=name in CONTINUOUS_ONLY, max_steps_in_episode=5, in_process=True)
    algo, env = small(name, gamma=0.5), jaxrl.make(Bandit, **options)
    with jax.debug_key_reuse(name == "ppo"):
        assert abs(jaxrl.train(algo, env, jax.random.key(0), 4000).policy.value(0) - 2) < 0.15
    loop = Loop.create(algo, env, 640)
    first = jax.eval_shape(loop.start, KEY)
    assert jax.eval_shape(loop.restart, first, np.uint32(1)) == first


def test_it_lowers_for_a_gpu_and_a_tpu(name, monkeypatch):
    monkeypatch.setattr("jaxrl.ops.loops.platform", lambda: "gpu")
    monkeypatch.setattr("jaxrl.ops.loops._MOST_TRIPS", 2)
    loop = Loop.create(small(name, **VARIANTS.get(name, {})), lake(name), 640)
    loop = loop.replace(trace_id="unrolled")

    def agent(key):
        return loop.advance(loop.start(key), np.uint32(0), np.uint32(2)).totals

    exporter = jax.export.export(jax.jit(jax.vmap(agent)), platforms=["cuda", "tpu"])
    # This raises for an operation that either lacks, and for any call back to the host.
    assert exporter(jax.random.split(KEY, 2)).platforms == ("cuda", "tpu")
