import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import MDP, ops
from jaxrl.core.protocols import Clock, Transition
from tests import toys
from tests.helpers import assert_same_bits, final_state, keys, small, train_many, watch

SIGNALS = ["q", "advantage", "td", "k-step", "gae"]
VARIANTS = {
    "reinforce": small("reinforce", baseline=False),
    "reinforce with a baseline": small("reinforce"),
    **{signal: small("actor-critic", signal=signal) for signal in SIGNALS},
    "trpo": small("trpo"),
    "adaptive kl": small("ppo", objective="kl-penalty"),
    "fixed kl": small("ppo", objective="kl-penalty", adaptive_kl=False),
}

# Two steps long. From state 0, action 1 pays less but more often leads to the better state 2.
FORK = MDP.from_table(
    [
        [[(0.8, 1, 1, False), (0.2, 2, 1, False)], [(0.1, 1, 0, False), (0.9, 2, 0, False)]],
        [[(1, 1, 1, True)], [(1, 1, 0, True)]],
        [[(1, 2, 2, True)], [(0.5, 2, 9, True), (0.5, 2, 1, True)]],
    ]
)
LOGITS = jnp.array([[0.3, -0.2], [0, 0.5], [-0.4, 0.1]])


def exact_return(logits):
    policy, rewards = jax.nn.softmax(logits), FORK.expected_rewards
    later = (policy * rewards).sum(1)
    return policy[0] @ (rewards[0] + FORK.transition_probabilities()[0] @ later)


@pytest.mark.parametrize(
    "cls, settings, exact_critic",
    [
        (jaxrl.REINFORCE, dict(baseline=False), False),
        (jaxrl.REINFORCE, dict(baseline=True), False),
        (jaxrl.ActorCritic, dict(gae_lambda=1), False),
        *((jaxrl.ActorCritic, dict(signal=signal), True) for signal in SIGNALS),
    ],
    ids=["reinforce", "a wrong baseline", "λ = 1 with a wrong critic", *SIGNALS],
)
def test_the_mean_gradient_is_the_exact_gradient(cls, settings, exact_critic):
    truth = jaxrl.policy_evaluation(FORK, jax.nn.softmax(LOGITS), gamma=1)
    values = truth.values if exact_critic else jnp.array([3.0, -1, 2])
    tables = {"actor": LOGITS, "critic": values[:, None], "q": truth.q_values}

    class Frozen(cls):
        """Holds the tables above, and reports the gradient in place of following it."""

        def init(self, key, spec):
            state = super().init(key, spec)
            for name, layers in state.policy.params.items():
                layers["output"]["kernel"] = tables[name]
            return state

        def update(self, state, *arguments):
            after, _ = super().update(state, *arguments)
            old, new = (s.policy.params["actor"]["output"]["kernel"] for s in (state, after))
            steps = {str(i): step for i, step in enumerate((new - old).ravel())}
            return after.replace(policy=state.policy), steps

    # REINFORCE's rollouts cut episodes in two, which must not matter.
    shape = dict(num_envs=100, num_steps=3 if cls is jaxrl.REINFORCE else 2, hidden_sizes=())
    plain = dict(optimizer=optax.sgd(1.0), max_grad_norm=np.inf, normalize_rewards=False)
    algo = Frozen(gamma=1, entropy_coef=0, **plain, **shape, **settings)
    metrics = train_many(algo, jaxrl.make(FORK), 1_200_000, seeds=1).metrics
    per_episode = [2 * metrics[str(i)].mean() for i in range(6)]
    np.testing.assert_allclose(per_episode, jax.grad(exact_return)(LOGITS).ravel(), atol=0.006)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_up_a_reward_for_a_better_one(variant):
    trained = train_many(VARIANTS[variant], jaxrl.make(FORK), 16_000, seeds=16)
    actions = jax.vmap(lambda policy: policy.act(np.array([0, 2])))(trained.policy)
    assert (actions == 1).all(1).mean() >= 0.9


@pytest.mark.parametrize("variant", ["reinforce", "q", "advantage", "adaptive kl"])
def test_continuous_actions_are_learned(variant):
    trained = train_many(VARIANTS[variant], jaxrl.make(toys.Corner()), 8000)
    assert trained.metrics["episode_return"][:, -1].min() > 1.1  # Of 1.25; at first, 0.25.


def test_reinforce_without_a_baseline_uses_the_return_so_far_and_has_no_values():
    algo = small("reinforce", baseline=False, gamma=1, normalize_rewards=False, num_steps=5)
    trained = jaxrl.train(algo, jaxrl.make(toys.Constant()), keys(1)[0], 20)
    assert trained.metrics["policy_loss"][0] == pytest.approx(3 * np.log(2), rel=0.01)
    with pytest.raises(jaxrl.JaxrlError, match="without a critic"):
        trained.policy.value([1.0])


def test_reinforce_rests_until_an_episode_ends():
    env = jaxrl.make(toys.Constant(), max_steps_in_episode=20)
    weight = watch(
        small("reinforce"), env, 5, lambda s, *_: s.policy.params["critic"]["output"]["bias"][0]
    )
    assert weight[0] == weight[1] == 0 != weight[2] == weight[3] != weight[4]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_no_trpo_step_exceeds_the_kl_bound(env):
    def divergence(state, batch, clock):
        return batch.extras.distribution.kl(state.policy.distribution(batch.obs)).mean()

    algo = small("trpo", max_kl=0.05, cg_damping=1e-3, normalize_observations=False)
    measured = watch(algo, jaxrl.make(env), 300, divergence)
    assert measured.max() <= 0.05 + 1e-6 and np.median(measured) > 0.01


def test_trpo_stands_still_on_a_zero_gradient():
    algo, env = small("trpo"), jaxrl.make(toys.Bandit())
    state, clock = algo.init(keys(1)[0], env.spec), Clock(jnp.uint32(0), jnp.float32(0))
    batch = Transition.blank(env.spec, 8, 4)
    batch = batch._replace(extras=algo.act(state, None, batch.obs, jnp.zeros((8, 4)), clock)[2])
    after, metrics = jax.jit(algo.update)(state, batch, keys(1)[0], clock)
    assert not metrics["accepted"]
    assert_same_bits(after.policy.params["actor"], state.policy.params["actor"])


def test_a_failed_line_search_returns_its_start():
    point, found = ops.line_search(
        lambda x: x.sum() < 0, jnp.ones(2), jnp.full(2, jnp.nan), tries=5
    )
    assert point.tolist() == [1, 1] and not found
    point, found = ops.line_search(lambda x: x[0] < 0.6, jnp.zeros(1), jnp.ones(1), tries=5)
    assert point == pytest.approx(0.49) and found


def test_conjugate_gradient_solves_a_system_and_survives_solving_it_early():
    matrix, b = jnp.array([[4.0, 1], [1, 3]]), jnp.array([1.0, 2])
    solution = ops.conjugate_gradient(lambda v: matrix @ v, b, iterations=30)
    np.testing.assert_allclose(solution, [1 / 11, 7 / 11], rtol=1e-5)


def test_beta_holds_the_kl_near_its_target_or_stays_fixed():
    algo, env = (
        small("ppo", objective="kl-penalty", anneal_learning_rate=False),
        jaxrl.make("Pendulum-v1"),
    )
    result = jaxrl.run(algo, env, 16_000, num_seeds=4, sweep={"kl_target": [0.002, 0.02]})
    np.testing.assert_allclose(np.median(result.metrics["kl"], (1, 2)), [0.002, 0.02], rtol=0.6)
    assert final_state(algo.replace(adaptive_kl=False, kl_coef=3), env, 320).kl_coef == 3
