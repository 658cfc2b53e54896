"""Loops as a GPU would be given them, run here, and loops of any length."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.core.tracing import equations
from jaxrl.ops import loops
from tests.helpers import same_result, small, stop_after


def as_on(platform, monkeypatch):
    monkeypatch.setattr(loops, "platform", lambda: platform)
    jax.clear_caches()


@pytest.mark.parametrize(
    "platform, operations, trips",
    [("gpu", 1, 32), ("gpu", 300, 8), ("gpu", 4000, 1), ("cpu", 1, 1)],
)
def test_a_loop_is_unrolled_as_far_as_its_body_is_small(platform, operations, trips, monkeypatch):
    def step(total, x):
        for _ in range(operations):
            total = jax.lax.add(total, x)
        return total, None

    as_on(platform, monkeypatch)
    program = jax.make_jaxpr(lambda xs: loops.scan(step, 0.0, xs))(jnp.ones(100))
    assert [e.params["unroll"] for e in equations(program) if "unroll" in e.params] == [trips]


def test_a_run_stopped_on_a_gpu_resumes_on_a_cpu(tmp_path, monkeypatch):
    def run(**options):
        return jaxrl.run(jaxrl.QLearning(), jaxrl.make("Maze", slip=0.1), 3000, **options)

    as_on("gpu", monkeypatch)
    stop_after(monkeypatch, 2)
    with pytest.raises(jaxrl.Interrupted):
        run(out=tmp_path, checkpoint_seconds=1e-9)
    as_on("cpu", monkeypatch)
    same_result(run(out=tmp_path), run())


def test_an_unrolled_rollout_gives_the_same_update(monkeypatch):
    def weights(platform):
        as_on(platform, monkeypatch)
        algo, env = small("ppo", num_steps=11), jaxrl.make("CartPole-v1")
        return jax.tree.leaves(jaxrl.train(algo, env, jax.random.key(0), 88).policy.params)

    for unrolled, rolled in zip(weights("gpu"), weights("cpu"), strict=True):
        np.testing.assert_allclose(unrolled, rolled, atol=1e-5)


def test_a_loop_of_any_length_is_differentiated_and_shared_under_vmap():
    def power(x, n):
        return loops.repeat(n, 5, lambda i, y: jnp.where(i < n, y * x, y), jnp.float32(1))

    both = jax.jit(jax.vmap(jax.value_and_grad(power), (None, 0)))(2.0, jnp.array([0, 3, 5]))
    assert np.array(both).tolist() == [[1, 8, 32], [0, 12, 80]]
    counted = jax.vmap(lambda n: loops.repeat(n, 5, lambda _, total: total + 1, jnp.int32(0)))
    assert counted(jnp.array([1, 4])).tolist() == [4, 4]


@pytest.mark.parametrize("count", [1, 3, 7])
def test_only_the_rows_that_are_due_are_mapped(count):
    def negate_where(is_due):
        return loops.map_where(is_due, jnp.negative, inputs, jnp.ones((7, 2)), count)

    inputs = jnp.arange(14.0).reshape(7, 2)
    every_choice = np.array(list(np.ndindex(7 * (2,))), bool)
    expected = np.where(every_choice[..., None], -inputs, 1)
    np.testing.assert_array_equal(jax.vmap(negate_where)(every_choice), expected)


@pytest.mark.parametrize("cls", [jaxrl.PPO, jaxrl.REINFORCE])
def test_training_has_a_gradient_in_its_learning_rate(cls):
    def bias(rate):
        algo = cls(learning_rate=rate, optimizer=optax.sgd, num_steps=32, hidden_sizes=())
        env = jaxrl.make("CartPole-v1", max_steps_in_episode=7)
        trained = jaxrl.train(algo, env, jax.random.key(0), 32 * algo.num_envs)
        return trained.policy.params["critic"]["output"]["bias"][0]

    value, slope = map(float, jax.jit(jax.value_and_grad(bias))(1e-4))  # From 0, in proportion.
    assert value != 0 and slope == pytest.approx(value / 1e-4, rel=0.02)
