"""DQN's options, and learning from images."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms import shared
from jaxrl.core.protocols import Transition
from jaxrl.core.spaces import Box, Discrete, Spec
from jaxrl.networks.convolution import convolve
from jaxrl.networks.matmul import matmul
from jaxrl.networks.network import Network
from tests import toys
from tests.helpers import final_state, keys, small, train_many, values_at

KEY = jax.random.key(0)


class Dot(toys.RandomStart):
    """A bright pixel is on the left or the right of a uint8 image. Naming the side pays 1."""

    def see(self, state):
        return jnp.zeros((6, 6, 1), jnp.uint8).at[2, (6 * state.x).astype(int)].set(255)

    def pay(self, state, action, params):
        return action == (state.x >= 0.5)

    def ends(self, state):
        return True


@pytest.mark.parametrize(
    "size, stride, batch", [(3, 1, 2), (4, 2, 2), (3, 2, 2), (8, 4, 2), (3, 1, 907)]
)
def test_a_convolution_and_its_gradient_are_flaxs(size, stride, batch):
    """The largest batch is cut into chunks, and is a prime."""
    images = jax.random.normal(KEY, (batch, 14, 17, 3))
    conv = nn.Conv(5, (size, size), stride, "VALID", bias_init=nn.initializers.normal(1))

    def ours(variables, images):
        own = variables["params"]
        return convolve(images, own["kernel"].reshape(-1, 5), own["bias"], size, stride)

    @jax.jit(static_argnums=0)
    def results(function, *inputs):
        outputs, backward = jax.vjp(function, *inputs)
        return outputs, backward(jnp.sin(outputs))

    inputs = conv.init(KEY, images), images
    both = (jax.tree.leaves(results(function, *inputs)) for function in (ours, conv.apply))
    for got, expected in zip(*both, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("shape", [(128, 64, 2), (32, 5, 7), (8, 5, 7)])
def test_matmul_has_the_usual_gradient(shape):
    x, w = jax.random.normal(KEY, shape[:2]), jax.random.normal(KEY, shape[1:])
    ours, usual = (
        jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1))(x, w) for f in (matmul, jnp.dot)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, usual)


@pytest.mark.parametrize(
    "shape, layers",
    [
        ((4,), 0),
        ((10, 5), 0),
        ((1, 1, 9), 0),
        ((10, 10, 4), 1),
        ((20, 20), 2),
        ((84, 84, 4), 3),
        ((4, 84, 84), 3),
        ((8, 10, 10), 1),
    ],
)
def test_the_torso_follows_the_shape(shape, layers):
    network = Network(Box(shape), (8,), "relu", 3)
    outputs, variables = jax.eval_shape(network.init_with_output, KEY, jnp.zeros((2, 5, *shape)))
    assert outputs[0].shape == (2, 5, 3)
    assert sum(name.startswith("conv") for name in variables["params"]) == layers


@pytest.mark.parametrize("shape", [(19, 19, 3), (16, 21), (37, 50, 1), (84, 84, 1), (3, 17, 22)])
def test_every_pixel_can_change_the_output(shape):
    network, image = Network(Box(shape), (), "tanh", 1), jnp.zeros(shape)
    slopes = jax.jit(jax.grad(lambda x: network.run(network.init_params(KEY, image), x).sum()))(
        image
    )
    assert (slopes != 0).all()


def test_channels_may_come_first_and_the_guess_is_shown_and_overridden(cli):
    frames = np.random.default_rng(0).integers(256, size=(9, 6, 7, 2), dtype="uint8") // [1, 9]

    def values(obs, **options):
        algo, spec = small("dqn", **options), Spec(Box(obs.shape[1:], "uint8"), Discrete(2), 9)

        def seen():
            batch = Transition(obs, *[None] * 5)
            policy = shared.update_observation_stats(algo.init(KEY, spec).policy, batch)
            return policy.state_value(obs), policy.params

        return jax.jit(seen)()

    np.testing.assert_allclose(
        values(frames.transpose(0, 3, 1, 2))[0], values(frames)[0], atol=1e-5
    )
    assert "conv_0" not in values(np.ones((1, 16, 16)), image_layout="flat")[1]
    assert "read Box(7, 7, 3) as an image" in cli("list RandomMaze")[1]
    command = "train dqn --env RandomMaze --total-steps 8 --learning-starts 0 --image-layout flat"
    assert "Box(7, 7, 3) as a flat vector" in cli(command)[1]


@pytest.mark.parametrize("name, normalize", [("dqn", False), ("dqn", True), ("ppo", True)])
def test_learning_from_pixels(name, normalize):
    algo = small(name, learning_rate=0.005, hidden_sizes=(16,), normalize_observations=normalize)
    result = jaxrl.run(algo, jaxrl.make(Dot()), 3000, num_seeds=8)
    assert (result.returns == 1).all()
    image = np.zeros((6, 6, 1))
    image[2, 5] = 255
    assert result.policy(0).value(image) == pytest.approx(1, abs=0.1)


def test_replay_keeps_the_dtype_and_no_more_room_than_the_budget():
    items = final_state(small("dqn"), jaxrl.make(Dot()), 40).replay.items
    assert (items.obs.dtype, items.next_obs.dtype, len(items.obs)) == (jnp.uint8, jnp.uint8, 40)


@pytest.mark.parametrize(
    "options",
    [
        dict(double=False),
        dict(dueling=True),
        dict(n_step=3),
        dict(prioritized=True, n_step=2, num_steps=3),
    ],
    ids=str,
)
def test_each_option_learns_the_right_values(options):
    algo = small("dqn", gamma=0.9, **options)
    trained = train_many(algo, jaxrl.make(toys.PoorStart()), 24_000)
    np.testing.assert_allclose(values_at(trained, np.eye(2)), [[9, 10]] * 8, atol=0.15)


@pytest.mark.parametrize(
    "option", [dict(dueling=True), dict(n_step=3), dict(prioritized=True)], ids=str
)
@pytest.mark.long
def test_each_option_solves_a_maze(option):
    algo = jaxrl.preset("dqn", "Maze").algo.replace(**option)
    result = jaxrl.run(algo, jaxrl.make("Maze", layout="S..\n##.\nG.."), 10_000, num_seeds=16)
    assert result.solved.mean() >= 0.9


def test_frames_stack_oldest_first_and_start_afresh():
    env = jaxrl.make("CartPole-v1", frame_stack=3)
    state, first = env.reset(KEY)
    second = env.step(state, jnp.int32(1), KEY)[1].obs
    assert first.shape == (12,) and (first[:4] == first[8:]).all()
    assert (second[:8] == first[4:]).all() and (second[8:] != first[8:]).all()
    assert jaxrl.make("Breakout-MinAtar", frame_stack=4).spec.observation_space.shape == (
        10,
        10,
        16,
    )
    assert jaxrl.make(env.name, **env.recipe).spec == env.spec
    assert not jaxrl.train(small("dqn"), env, keys(1)[0], 200).diverged
