"""Optax schedules, and PPO's options that are off by default."""

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import ops
from jaxrl.networks.state import weights_of
from tests.helpers import DEEP, assert_same_bits, final_state, small, task, train_many, watch
from tests.toys import Constant, Shop


def weights(state):
    return jax.flatten_util.ravel_pytree(weights_of(state.policy.params))[0]


@pytest.mark.parametrize("name", [name for name in DEEP if name != "trpo"])
def test_a_rate_that_drops_to_zero_ends_learning(name):
    algo = small(name, learning_rate=lambda step: jnp.where(step < 8, 0.01, 0.0))
    sizes = watch(algo, task(name, Constant()), 40, lambda state, *_: abs(weights(state)).sum())
    assert len({*sizes[:15]}) > 1 and len({*sizes[25:]}) == 1


@pytest.mark.parametrize(("fraction", "rollouts"), [(0.0, 1), (0.45, 4), (1.0, 8)])
def test_the_normaliser_stops_after_its_share_of_the_budget(fraction, rollouts):
    algo, env = small("ppo", normalization_fraction=fraction), jaxrl.make("CartPole-v1")
    size = algo.num_envs * algo.num_steps
    policy = jaxrl.train(algo, env, jax.random.key(0), 8 * size).policy
    assert policy.observation_moments.count == rollouts * size


def test_a_schedule_counts_gradient_steps_and_takes_the_place_of_annealing():
    def change(rate):
        algo = small("ppo", learning_rate=rate, num_minibatches=2, num_epochs=3)
        return np.diff(watch(algo, Shop(), 4, lambda state, *_: abs(weights(state)).sum())) != 0

    assert change(lambda step: 0.01 * (step == 11)).tolist() == [True, False, False]
    assert change(lambda step: 0.01 * (step == 12)).tolist() == [False, True, False]
    constant = {
        name: optax.constant_schedule(0.02)
        for name in ("learning_rate", "entropy_coef", "clip_eps")
    }
    floats = dict.fromkeys(constant, 0.02) | {"anneal_learning_rate": False}
    ours, theirs = (
        weights(final_state(small("ppo", **own), Shop(), 320)) for own in (constant, floats)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_schedules_are_swept_and_are_part_of_the_identity(tmp_path):
    def run(late):
        rates = [0.0, lambda step: jnp.where(step < 399, 1.0, late)]
        return jaxrl.run(
            jaxrl.QLearning(), Shop(), 400, sweep={"learning_rate": rates}, out=tmp_path
        )

    assert run(0.5).returns.tolist() == [[0], [4]] and run(0.5).loaded
    with pytest.raises(jaxrl.JaxrlError, match="differs in"):
        run(0.25)
    with pytest.raises(jaxrl.JaxrlError, match="learning_rate at step 0 must be between"):
        jaxrl.PPO(learning_rate=lambda step: -1.0)
    with pytest.raises(jaxrl.JaxrlError, match="not the share of training that remains"):
        jaxrl.PPO(learning_rate=lambda remaining: 3e-4 * remaining)


def test_value_clipping_takes_the_worse_of_two_errors():
    values, old, targets = jnp.array([[3.0, 3.0, 0.5], [0.0, 0.0, 0.0], [4.0, 0.0, 2.5]])
    loss = ops.clipped_value_loss(values, old, targets, clip=1.0)
    assert loss == pytest.approx((3**2 + 3**2 + 2**2) / 6)


def test_max_kl_ends_the_epochs():
    def trained(**changes):
        return final_state(small("ppo", num_minibatches=1, **changes), Shop(), 32)

    steps = [
        optax.tree.get(trained(num_epochs=8, max_kl=limit).opt_state, "count")
        for limit in (1e-9, 1e9, None)
    ]
    assert steps[0] <= 2 and steps[1:] == [8, 8]


@pytest.mark.parametrize("recurrent", [False, True])
def test_ppo_learns_with_every_option_and_its_policy_is_stored(recurrent, tmp_path):
    algo = small("ppo", shared_torso=True, value_clip=0.2, max_kl=0.05, recurrent=recurrent)
    trained = train_many(algo, Shop(), 3200)
    assert (trained.metrics["episode_return"][:, -5:].mean(1) > 3.8).all()
    policy = jax.tree.map(lambda x: x[0], trained.policy)
    apart = algo.replace(shared_torso=False).init(jax.random.key(0), Shop().spec).policy
    assert len(jax.tree.leaves(policy.params)) < len(jax.tree.leaves(apart.params))
    policy.save(tmp_path / "a.safetensors")
    both = policy, jaxrl.load_policy(tmp_path / "a.safetensors")
    assert_same_bits(*(jaxrl.rollout(own, Shop(), jax.random.key(0), 8, False) for own in both))
