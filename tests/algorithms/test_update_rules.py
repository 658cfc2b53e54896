"""One step of each deep update rule, on networks whose outputs are set by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import ops
from jaxrl.algorithms import shared
from jaxrl.algorithms.continuous.sac import SACNoise
from jaxrl.algorithms.continuous.td3 import TD3Noise
from jaxrl.algorithms.policy_gradient.ppo import Sample
from jaxrl.algorithms.value_based.iqn import IQNNoise
from jaxrl.algorithms.value_based.pqn import Step
from jaxrl.core.protocols import Clock, Transition
from jaxrl.core.spaces import Box, Discrete, Spec

KEY, CLOCK = jax.random.key(0), Clock(np.uint32(0), np.float32(0))
CHOICES = Spec(Box((1,)), Discrete(2), 10)
DIAL = Spec(Box((1,)), Box((1,), low=-1.0, high=1.0), 10)
LINEAR = dict(hidden_sizes=(), gamma=0.5, normalize_observations=False, normalize_rewards=False)
ONE_STEP = dict(LINEAR, num_envs=1, batch_size=1, buffer_size=1, learning_starts=0)


def layer(bias, *kernel):
    """Return a network that gives `bias + kernel · inputs`. Observations here are 0."""
    bias = np.float32(bias).reshape(-1)
    return {"output": {"bias": bias, "kernel": np.float32([0, *kernel])[:, None] + 0 * bias}}


def updated(algo, spec, params, target, noise, action, **state):
    """Return the state and the metrics after one transition that pays 1."""

    def update():
        first = algo.init(KEY, spec)
        first = first.replace(policy=first.policy.replace(params=params), target_params=target)
        batch = Transition.blank(spec, 1, 1)
        batch = batch._replace(
            reward=batch.reward + 1, terminated=~batch.terminated, extras=action[None, None]
        )
        after, metrics = algo.update(first.replace(**state), batch, noise, CLOCK)
        return after, {name: mean.total for name, mean in metrics.items()}

    return jax.device_get(jax.jit(update)())


@pytest.mark.parametrize("double, target", [(True, 1 + 0.5 * 2), (False, 1 + 0.5 * 8)])
def test_double_targets_choose_with_the_online_network(double, target):
    algo, bits = jaxrl.DQN(**ONE_STEP, double=double), jnp.zeros((1, 1), jnp.uint32)
    _, metrics = updated(algo, CHOICES, layer([1, 0]), layer([2, 8]), bits, jnp.int32(1))
    assert metrics["loss"] == 0.5 * target**2


def test_priorities_weight_the_loss_and_then_follow_the_errors():
    options = dict(prioritized=True, priority_exponent=0.5, importance_exponent=0.5)
    algo = jaxrl.DQN(**ONE_STEP | dict(batch_size=2, buffer_size=2), **options)
    # Slot 1 holds a blank step, of priority 1, whose error is 3. The new step gets priority 4.
    tree = ops.Priorities.create(2).set(jnp.arange(2), jnp.array([4.0, 1]))
    uniforms, q = jnp.array([[[0.1, 0.9]]]), layer([3, -14])
    state, metrics = updated(
        algo, CHOICES, q, layer([2, 0]), uniforms, jnp.int32(1), priorities=tree
    )
    errors = np.array([1 + 0.5 * 2 + 14, 0.5 * 2 - 3])
    assert metrics["loss"] == pytest.approx(np.mean(0.5 * errors**2 * [0.25**0.5, 1]))
    np.testing.assert_allclose(state.priorities.levels[-1][0, :2], abs(errors) ** 0.5, rtol=1e-5)


@pytest.mark.parametrize("double, chances", [(True, [0, 0.75, 0.25]), (False, [0, 0.55, 0.45])])
def test_c51s_loss_is_the_cross_entropy_with_the_projected_target(double, chances):
    algo = jaxrl.C51(**ONE_STEP, double=double, num_atoms=3, v_min=-2, v_max=2)
    online = layer(np.log([0.1, 0.1, 0.8, 0.5, 0.3, 0.2]))  # It prefers action 0.
    target = layer(np.log([0.6, 0.3, 0.1, 0.4, 0.3, 0.3]))
    _, metrics = updated(algo, CHOICES, online, target, jnp.zeros((1, 1), "uint32"), jnp.int32(1))
    # The atoms −2, 0 and 2 move to 0, 1 and 2, and the middle one is shared.
    assert metrics["loss"] == pytest.approx(-np.log([0.5, 0.3, 0.2]) @ chances, rel=1e-5)


def pinball(quantiles, levels, targets):
    pairs = [(t - q, level) for q, level in zip(quantiles, levels, strict=True) for t in targets]
    return np.mean([u * (level - (u < 0)) for u, level in pairs])


@pytest.mark.parametrize("double, targets", [(True, [1, 3]), (False, [2, 6])])
def test_qr_dqn_fits_each_quantile_to_every_target(double, targets):
    algo = jaxrl.QRDQN(**ONE_STEP, double=double, num_quantiles=2, huber_delta=1e-9)
    online, target, bits = layer([5, 6, 1.5, 4]), layer([0, 4, 2, 10]), jnp.zeros((1, 1), "uint32")
    _, metrics = updated(algo, CHOICES, online, target, bits, jnp.int32(1))
    assert metrics["loss"] == pytest.approx(pinball([1.5, 4], [0.25, 0.75], targets))


def test_iqn_has_its_own_levels_for_the_target():
    def network(*slopes):  # Z(a, τ) = slope · (1 + cos πτ).
        embedding = {"kernel": np.eye(64, 1, -1, "float32"), "bias": np.ones(1, "float32")}
        return {
            "levels": embedding,
            "output": layer([0, 0])["output"] | {"kernel": np.float32([slopes])},
        }

    algo = jaxrl.IQN(**ONE_STEP, num_quantiles=2, huber_delta=1e-9)
    levels, next_levels = np.array([0.2, 0.9]), np.array([0.5, 0.1])
    noise = IQNNoise(jnp.zeros((1, 1), "uint32"), *jnp.float32([[[levels]], [[next_levels]]]))
    _, metrics = updated(algo, CHOICES, network(3, 2), network(1, 5), noise, jnp.int32(1))
    targets = 1 + 0.5 * (1 + np.cos(np.pi * next_levels))
    wanted = pinball(2 * (1 + np.cos(np.pi * levels)), levels, targets)
    assert metrics["loss"] == pytest.approx(wanted, rel=1e-4)


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    options = dict(num_quantiles=2, dropped_quantiles=1, huber_delta=1e-9, learning_rate=0)
    params = {"actor": layer([0, 0]), "critics": [layer([0, 3], 0), layer([1, 8], 0)]}
    params["log_temperature"] = np.float32(0)
    target = params | {"critics": [layer([9, 7], 0), layer([2, 4], 0)]}
    noise = SACNoise(jnp.zeros((1, 1), jnp.uint32), *jnp.zeros((2, 1, 1, 1)))
    algo = jaxrl.TQC(**ONE_STEP, **options)
    _, metrics = updated(algo, DIAL, params, target, noise, jnp.zeros(1))
    log_prob = -(3.5 * np.tanh(0.45) - 1.5) - 0.5 * np.log(2 * np.pi)
    wanted = pinball([0, 3, 1, 8], [0.25, 0.75] * 2, 1 + 0.5 * (np.array([2, 4]) - log_prob))
    assert metrics["value_loss"] == pytest.approx(wanted, rel=1e-5)
    assert metrics["policy_loss"] == pytest.approx(log_prob - 3, rel=1e-5)


def test_crossq_normalises_both_halves_of_its_batch_together():
    algo, batch = jaxrl.CrossQ(**ONE_STEP, critic_sizes=()), Transition.blank(DIAL, 2)
    actions, next_actions = np.float32([[-1], [0]]), np.float32([[0.5], [1]])
    batch = batch._replace(action=actions, reward=jnp.ones(2), terminated=jnp.array([False, True]))

    def loss():
        policy = algo.init(KEY, DIAL).policy
        heads = layer(0, 2), layer(1, 1)
        critics = [own | head for own, head in zip(policy.params["critics"], heads, strict=True)]
        policy = policy.replace(params=policy.params | {"critics": critics})
        inputs = batch, 0.5, next_actions, jnp.full(2, 4.0)
        return shared.gradient(algo.critic_loss, policy, *inputs, only=["critics"])[1]["value_loss"]

    z = np.concatenate([actions, next_actions])[:, 0]
    z = (z - z.mean()) / np.sqrt(z.var() + 1e-3)
    q_values = np.array([2 * z, 1 + z])
    targets = 1 + 0.5 * (q_values[:, 2:].min(0) + 4) * [1, 0]
    assert jax.jit(loss)() == pytest.approx(0.5 * np.mean((q_values[:, :2] - targets) ** 2), 1e-5)


def test_sac_takes_the_lower_critic_and_draws_each_action_afresh():
    algo = jaxrl.SAC(**ONE_STEP, learning_rate=0, target_rate=0.25)
    critics, log_std = [layer(1, 0), layer(3, 0)], 3.5 * np.tanh(0.45) - 1.5
    params = {"actor": layer([0, 0]), "critics": critics, "log_temperature": np.log(np.float32(2))}
    target = params | {"critics": [layer(9, 0), layer(5, 0)]}
    normals = jnp.array([0.3, -1.0]).reshape(2, 1, 1, 1)
    noise = SACNoise(jnp.zeros((1, 1), jnp.uint32), *normals)
    state, metrics = updated(algo, DIAL, params, target, noise, jnp.zeros(1))
    next_log_prob, log_prob = ops.SquashedGaussian(0, log_std).log_prob_of_sample(normals[:, 0, 0])
    wanted = 1 + 0.5 * (5 - 2 * float(next_log_prob))
    assert metrics["value_loss"] == pytest.approx(np.mean(0.5 * (np.array([1, 3]) - wanted) ** 2))
    assert metrics["policy_loss"] == pytest.approx(2 * float(log_prob) - 1, rel=1e-5)
    assert [twin["output"]["bias"] for twin in state.target_params["critics"]] == [7, 4.5]
    draws = np.stack(algo.noise(KEY, DIAL, 50)[1][1:])
    assert len(np.unique(draws)) == draws.size


def test_td3s_target_is_the_lower_critic_at_the_target_actors_smoothed_action():
    algo = jaxrl.TD3(**ONE_STEP, target_noise=0.2, target_noise_clip=0.25)
    params = {"actor": layer(-2), "critics": [layer(0, 0)] * 2}
    target = {"actor": layer(np.arctanh(0.5)), "critics": [layer(9, 0), layer(1, 4)]}
    noise = TD3Noise(jnp.zeros((1, 1), jnp.uint32), jnp.full((1, 1, 1), 2.0))
    _, metrics = updated(algo, DIAL, params, target, noise, jnp.zeros(1))
    assert metrics["value_loss"] == pytest.approx(0.5 * (1 + 0.5 * (1 + 4 * 0.75)) ** 2, rel=1e-5)


def test_pqn_bootstraps_from_the_best_action():
    algo = jaxrl.PQN(**LINEAR, num_envs=1, num_steps=2, num_minibatches=1, num_epochs=1)

    def loss():
        state, batch = algo.init(KEY, CHOICES), Transition.blank(CHOICES, 2, 1)
        state = state.replace(policy=state.policy.replace(params=layer([0, 4])))
        batch = batch._replace(terminated=~batch.terminated, extras=Step(batch.action))
        return algo.update(state, batch, KEY, CLOCK)[1]["loss"]

    returns = np.array([0.5 * (0.35 * 4 + 0.65 * 2), 2])
    assert jax.jit(loss)() == pytest.approx(np.mean(0.5 * returns**2))


def test_ppos_loss_has_its_three_terms():
    algo = jaxrl.PPO(**LINEAR, value_coef=0.5, entropy_coef=0.1)
    params = {"actor": layer(np.log([0.8, 0.2])), "critic": layer(1)}
    action, halves = jnp.arange(2), jnp.full(2, np.log(0.5))
    samples = Sample(jnp.zeros((2, 1)), action, None, halves, jnp.array([7.0, 3]), 3 * jnp.ones(2))

    def loss():
        return algo.loss(algo.init(KEY, CHOICES).policy.replace(params=params), samples, 0)[0]

    # The advantages become ±1, and the ratios of 1.6 and 0.4 are both clipped.
    entropy = -(0.8 * np.log(0.8) + 0.2 * np.log(0.2))
    assert jax.jit(loss)() == pytest.approx(-(1.2 - 0.8) / 2 + 0.5 * 2 - 0.1 * entropy, rel=1e-5)


def test_reinforces_baseline_is_subtracted():
    algo = jaxrl.REINFORCE(**LINEAR, num_envs=1, num_steps=1)
    data = *Transition.blank(CHOICES, 1)[:2], jnp.full(1, 5.0), jnp.ones(1, bool)

    def policy_loss():
        params = {"actor": layer([0, 0]), "critic": layer(2)}
        return algo.loss(algo.init(KEY, CHOICES).policy.replace(params=params), data)[1]

    assert jax.jit(policy_loss)()["policy_loss"].total == pytest.approx(3 * np.log(2))
