"""Replay, and the running statistics."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jaxrl import ops


@given(st.lists(st.sampled_from([1, 4, 10, 13]), min_size=1, max_size=6))
@example([4, 4, 4])
def test_replay_holds_the_newest_and_samples_only_those(writes):
    replay, written = ops.Replay.create(jnp.int32(0), capacity=10), 0
    for count in writes:
        replay = replay.add(jnp.arange(1, count + 1) + written)
        written += count
        drawn = replay.get(replay.draw(jnp.arange(40, dtype=jnp.uint32))).tolist()
        assert set(drawn) == set(range(max(written - 10, 0) + 1, written + 1))


@given(st.integers(1, 19))
def test_moments_do_not_depend_on_how_the_stream_is_cut(cut):
    data = np.random.default_rng(0).normal(100, 3, (20, 2)).astype(np.float32)
    moments = ops.Moments.create((2,)).update(data[:cut]).update(data[cut:])
    np.testing.assert_allclose(moments.mean, data.mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, data.var(0), rtol=1e-4)


@pytest.mark.parametrize("constant", [0.0, 0.1, 12345.678])
def test_a_constant_normalises_to_about_zero(constant):
    data = jnp.full((333, 1), constant)
    assert abs(ops.Moments.create((1,)).update(data).normalize(data)).max() < 0.1


def test_reward_scale_is_the_size_of_the_return_within_episodes():
    ended = jnp.array([[False], [True], [False]])
    tracker = ops.RewardStats.create(1).update(jnp.full((3, 1), 2.0), ended, gamma=0.5)
    assert tracker.scale == pytest.approx(np.sqrt((4 + 9 + 4) / 3))
    assert ops.RewardStats.create(1).update(jnp.zeros((3, 1)), ended, gamma=0.5).scale == 1


@pytest.mark.parametrize("capacity", [5, 16, 17, 300])
def test_priorities_are_drawn_in_proportion(capacity):
    slots = jnp.array([0, 2, capacity - 1])
    tree = ops.Priorities.create(capacity).set(slots, jnp.array([9.0, 3, 4]))
    tree = tree.set(jnp.array([0, 0]), jnp.ones(2))
    uniforms = np.random.default_rng(0).random((ops.Priorities.depth(capacity), 20_000), "float32")
    drawn, weights = tree.draw(uniforms, beta=1.0)
    assert set(drawn.tolist()) == set(slots.tolist()) and tree.highest == 9
    np.testing.assert_allclose(np.bincount(drawn)[slots] / 20_000, [1 / 8, 3 / 8, 4 / 8], atol=0.01)
    # Full correction makes every item count equally.
    np.testing.assert_allclose(np.bincount(drawn, weights)[slots] / 20_000, 1 / 8, atol=0.01)
