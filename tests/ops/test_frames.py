"""Replay that stores each frame once gives what a plain buffer gives."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl import ops
from jaxrl.core import Transition, trees
from jaxrl.ops import frames
from jaxrl.simulators.pool import pool
from jaxrl.training.loop import Loop
from jaxrl.wrappers import MapObservation, MapReward
from tests.helpers import assert_same_bits, small
from tests.simulators.toys import Echo

SIZE = 64  # Of a frame.
# The depth of a stack, the capacity, and a rollout's steps and environments.
SHAPES = [(4, 50, 1, 2), (2, 31, 3, 4), (3, 200, 2, 1)]


def rollouts(rng, depth, num_steps, num_envs, ending, scrambled=0.0):
    """Yield flattened rollouts of random frames. Some are still, and some stacks no true stacks."""

    def frame():
        return rng.integers(0, 256, (num_envs, SIZE), np.uint8) * (rng.random() > 0.1)

    obs = np.tile(frame(), depth)
    while True:
        steps = []
        for _ in range(num_steps):
            next_obs = np.concatenate([obs[:, SIZE:], frame()], -1)
            next_obs += rng.random() < scrambled
            action, reward = rng.integers(0, 9, num_envs, np.int32), rng.random(num_envs, "float32")
            ends = rng.random((2, num_envs)) < ending / 2
            steps.append(Transition(obs, action, reward, next_obs, *ends))
            obs = np.where(ends.any(0)[:, None], np.tile(frame(), depth), next_obs)
        yield jax.tree.map(lambda *x: np.concatenate(x), *steps)


def buffers(batch, depth, capacity, *rollout):
    plain = ops.Replay.create(trees.take(batch, 0), capacity)
    return plain, ops.share_frames(plain, depth, rollout), ops.Priorities.create(capacity)


@jax.jit
def add(plain, shared, priorities, batch):
    shared = shared.add(batch)
    return plain.add(batch), shared, shared.prioritize(priorities, len(batch.reward))


@jax.jit
def drawn_from(plain, shared):
    slots = shared.draw(jnp.arange(plain.capacity, dtype=jnp.uint32))
    options = dict(n=3, stride=len(shared.frames.latest), gamma=0.9)
    both = [(own.get(slots), own.get_n_step(slots, **options)) for own in (plain, shared)]
    return slots, *both


def compare(stream, *shape, adds):
    """Return the most items that were lost at any time."""
    (plain, shared, priorities), most = buffers(next(stream), *shape), 0
    for _ in range(adds):
        plain, shared, priorities = add(plain, shared, priorities, next(stream))
        slots, expected, got = jax.device_get(drawn_from(plain, shared))
        jax.tree.map(np.testing.assert_array_equal, got, expected)
        held = int(shared.size) - int(shared.lost)
        newest = (int(shared.cursor) - 1 - np.arange(held)) % plain.capacity
        assert held >= shape[2] * shape[3]
        assert set(slots) == set(newest) == set(np.flatnonzero(priorities.levels[-1]))
        most = max(most, int(shared.lost))
    return most


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from(SHAPES), st.sampled_from([0, 0.1, 1, 2]), st.integers(0, 999))
def test_samples_equal_a_plain_buffers_across_endings_and_the_wrap(shape, ending, seed):
    depth, capacity, *rollout = shape
    stream = rollouts(np.random.default_rng(seed), depth, *rollout, ending)
    assert compare(stream, *shape, adds=3 * capacity // np.prod(rollout)) == 0


@pytest.mark.parametrize("shape", SHAPES[::2])
def test_a_ring_that_runs_out_loses_only_the_oldest_and_gives_nothing_wrong(shape):
    depth, capacity, *rollout = shape
    stream = rollouts(np.random.default_rng(0), depth, *rollout, ending=1, scrambled=0.8)
    with mock.patch.object(frames, "_SPARE_BYTES", 0):
        assert compare(stream, *shape, adds=2 * capacity // np.prod(rollout)) > 0


def test_prioritised_dqn_learns_the_same_bits_either_way():
    env = jaxrl.make("Catch-bsuite", frame_stack=3)
    algo = small("dqn", n_step=3, prioritized=True, buffer_size=200, batch_size=8)
    shared, plain = (
        jaxrl.train(algo.replace(share_frames=share), env, jax.random.key(0), 800).policy
        for share in (True, False)
    )
    assert_same_bits(shared.params, plain.params)


def test_frames_are_shared_unless_a_wrapper_may_have_changed_them():
    def size(env):
        loop = Loop.create(jaxrl.DQN(buffer_size=10**6), env, 10**7)
        return trees.count_bytes(jax.eval_shape(loop.start, jax.random.key(0)).agent.state.replay)

    env = jaxrl.make("Breakout-MinAtar", frame_stack=4)
    frame = trees.count_bytes(env.unwrapped.spec.blank_observation())
    assert size(env) == size(MapReward(env, abs)) < 1.4e6 * frame
    assert size(MapObservation(env, abs)) > 8e6 * frame


def test_a_ring_grows_with_its_buffer_when_a_run_is_extended(tmp_path):
    def extended(share):
        algo = small("dqn", buffer_size=1000, batch_size=8, share_frames=share)
        env, options = jaxrl.make("Catch-bsuite", frame_stack=3), dict(out=tmp_path / str(share))
        jaxrl.run(algo, env, 320, **options)
        return jaxrl.run(algo, env, 1600, extend=True, **options).policy().params

    assert_same_bits(extended(True), extended(False))


def test_a_run_that_holds_whole_stacks_goes_on_that_way(tmp_path):
    algo, env = small("dqn", buffer_size=200), jaxrl.make("Catch-bsuite", frame_stack=3)
    jaxrl.run(algo.replace(share_frames=False), env, 320, out=tmp_path)
    longer = jaxrl.run(algo.replace(share_frames=True), env, 640, out=tmp_path, extend=True)
    assert longer.config["hyperparameters"]["share_frames"] is False


def test_a_stack_that_gymnasium_makes_is_shared_to_the_same_bits():
    import gymnasium

    def stacked():
        env = Echo(gymnasium.spaces.Box(0, 255, (8, 9), np.uint8), gymnasium.spaces.Discrete(2))
        env = gymnasium.wrappers.FrameStackObservation(env, 3, padding_type="zero")
        return gymnasium.wrappers.TimeLimit(env, 7)

    def replay(share):
        algo = small("dqn", buffer_size=50, batch_size=8, share_frames=share)
        loop = Loop.create(algo, jaxrl.make(stacked, in_process=True), 200)
        with pool.watching():
            start, blocks = loop.start(jax.random.key(0)), np.uint32(loop.schedule.blocks)
            return jax.device_get(
                jax.jit(loop.advance)(start, np.uint32(0), blocks).agent.state.replay
            )

    shared, plain = (jax.tree.map(jnp.asarray, replay(share)) for share in (True, False))
    assert shared.frames.ring.shape[1] == 8 * 9 and shared.lost == 0
    assert_same_bits(shared.get(jnp.arange(50)), plain.items)
