import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import ops
from jaxrl.core.protocols import Transition

LENGTH = 7
numbers = st.lists(st.integers(-20, 20), min_size=LENGTH, max_size=LENGTH).map(np.float32)
flags = st.lists(st.booleans(), min_size=LENGTH, max_size=LENGTH).map(np.array)
unit = st.sampled_from([0.0, 0.3, 0.9, 1.0])


@pytest.mark.parametrize(
    "next_values, terminated, truncated, expected",
    [
        ([2, 4, 8], [0, 0, 0], [0, 0, 0], [1.6875, 2.75, 3]),
        ([2, 4, 8], [0, 1, 0], [0, 0, 0], [1, 0, 3]),
        ([2, 6, 8], [0, 0, 0], [0, 1, 0], [1.75, 3, 3]),
        ([2, 6, 8], [0, 1, 0], [0, 1, 0], [1, 0, 3]),
    ],
    ids=["no ends", "terminated", "truncated", "terminated at the time limit"],
)
def test_gae_by_hand(next_values, terminated, truncated, expected):
    rewards, values = jnp.array([1.0, 2, 3]), jnp.array([1.0, 2, 4])
    ends = jnp.array([terminated, truncated], bool)
    result = ops.gae(
        rewards, values, jnp.array(next_values, float), *ends, gamma=0.5, gae_lambda=0.5
    )
    assert result.tolist() == expected


@given(numbers, numbers, numbers, flags, flags, unit, unit)
def test_gae_equals_a_plain_loop(rewards, values, next_values, terminated, truncated, gamma, lam):
    expected = np.zeros(LENGTH)
    for start in range(LENGTH):
        for t in range(start, LENGTH):
            error = rewards[t] + (0 if terminated[t] else gamma * next_values[t]) - values[t]
            expected[start] += (gamma * lam) ** (t - start) * error
            if terminated[t] or truncated[t]:
                break
    result = ops.gae(
        rewards, values, next_values, terminated, truncated, gamma=gamma, gae_lambda=lam
    )
    np.testing.assert_allclose(result, expected, atol=1e-4)


def plain_returns(rewards, next_values, terminated, truncated, gamma, n=LENGTH):
    expected = np.zeros(LENGTH)
    for start in range(LENGTH):
        for t in range(start, LENGTH):
            expected[start] += gamma ** (t - start) * rewards[t]
            if terminated[t]:
                break
            if truncated[t] or t in (LENGTH - 1, start + n - 1):
                expected[start] += gamma ** (t - start + 1) * next_values[t]
                break
    return expected


@given(numbers, numbers, flags, flags, unit)
def test_returns_equal_a_plain_loop(rewards, next_values, terminated, truncated, gamma):
    expected = plain_returns(rewards, next_values, terminated, truncated, gamma)
    result = ops.discounted_returns(rewards, next_values, terminated, truncated, gamma=gamma)
    np.testing.assert_allclose(result, expected, atol=1e-4)


@given(numbers, numbers, flags, unit)
def test_lambda_spans_td_to_monte_carlo(rewards, next_values, terminated, gamma):
    values, never = np.roll(next_values, 1), np.zeros(LENGTH, bool)
    rollout = rewards, values, next_values, terminated, never
    td = ops.td_errors(*rollout[:4], gamma=gamma)
    returns = ops.discounted_returns(rewards, next_values, terminated, never, gamma=gamma)
    np.testing.assert_allclose(ops.gae(*rollout, gamma=gamma, gae_lambda=0), td, atol=1e-4)
    np.testing.assert_allclose(
        ops.gae(*rollout, gamma=gamma, gae_lambda=1), returns - values, atol=1e-4
    )


def test_a_column_does_not_broadcast_against_a_row():
    row, ends = jnp.zeros(3), jnp.zeros(3, bool)
    with pytest.raises(AssertionError):
        ops.gae(row[:, None], row, row, ends, ends, gamma=1, gae_lambda=1)


@given(numbers, numbers, flags, flags, unit, st.sampled_from([1, 3, 20]))
def test_n_step_returns_equal_a_plain_loop(rewards, next_values, terminated, truncated, gamma, n):
    result = ops.n_step_returns(rewards, next_values, terminated, truncated, gamma=gamma, n=n)
    expected = plain_returns(rewards, next_values, terminated, truncated, gamma, n)
    np.testing.assert_allclose(result, expected, atol=1e-4)


@given(numbers, numbers, flags, flags, unit)
def test_replays_n_step_targets_equal_a_plain_loop(
    rewards, next_values, terminated, truncated, gamma
):
    """Two environments write in turn, and the ring wraps, so only the last five steps remain."""
    ours = Transition(
        np.arange(LENGTH), np.arange(LENGTH), rewards, next_values, terminated, truncated
    )
    replay = ops.Replay.create(jax.tree.map(lambda x: jnp.asarray(x[0]), ours), capacity=11)
    for t in range(LENGTH):
        replay = replay.add(jax.tree.map(lambda x, t=t: jnp.array([x[t], x[0]]), ours))
    steps, discounts = replay.get_n_step(2 * jnp.arange(2, LENGTH) % 11, n=3, stride=2, gamma=gamma)
    targets = steps.reward + discounts * steps.next_obs * ~steps.terminated
    expected = plain_returns(rewards, next_values, terminated, truncated, gamma, 3)
    assert steps.obs.tolist() == steps.action.tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_allclose(targets, expected[2:], atol=1e-4)
