"""A setting or an input takes effect or is refused, and an ordinary one is not refused."""

import dataclasses
import enum
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct
from gymnax.environments import spaces

import jaxrl
from jaxrl.algorithms.shared import user_optimizers as optimizers
from jaxrl.core.settings import fields_of
from jaxrl.core.spaces import Box, Discrete, Spec
from tests import toys
from tests.helpers import assert_same_bits, keys, played, small, train_many, untrained, watch

KEY = jax.random.key(0)


class Lever(toys.Bandit):
    """Pays the same for any action up to `reward`."""

    def action_space(self, params):
        return spaces.Box(0.0, params.reward, (1,))

    def pay(self, state, action, params):
        return 1.0


class Shown(toys.Bandit):
    def __init__(self, obs):
        self.obs = obs

    def see(self, state):
        return self.obs


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_an_ignored_action_keeps_a_standard_deviation_within_its_range(name):
    trained = jaxrl.train(small(name, entropy_coef=0.1), jaxrl.make(Lever()), KEY, 16_000)
    assert np.exp(trained.policy.params["log_std"]) == pytest.approx(2) and not trained.diverged


@pytest.mark.parametrize(
    "trained_on, used_on, words",
    [
        ((Lever(), toys.Params(reward=4.0)), (Lever(), toys.Params(reward=40.0)), "0.0 and 40.0"),
        (toys.Lock(True), toys.Lock(False), "masked as combinations"),
        (Shown(np.ones((5, 5, 1), "uint8")), Shown(np.ones((5, 5, 1))), "of uint8, but"),
        (Shown(jaxrl.Masked(np.ones(1), np.ones(2))), Shown(np.ones(1)), "action mask"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_policy_is_refused_wherever_it_meets_other_spaces(trained_on, used_on, words):
    algo, env = small("ppo"), jaxrl.make(used_on)
    policy = untrained(algo, jaxrl.make(trained_on))
    for call in (
        lambda: jaxrl.evaluate(policy, env, KEY),
        lambda: jaxrl.render(policy, env, "never.gif"),
        lambda: jaxrl.run(algo, env, 64, initial_policy=policy),
        lambda: jax.jit(lambda key: jaxrl.train(algo, env, key, 64, initial_policy=policy))(KEY),
    ):
        with pytest.raises(jaxrl.JaxrlError, match=words):
            call()


def test_bounds_that_are_traced_and_differ_give_no_score():
    env = jaxrl.make(Lever())
    policy = untrained(small("ppo"), env)

    def score(high):
        return jaxrl.evaluate(policy, env.with_params(reward=high), KEY, 1).returns[0]

    np.testing.assert_array_equal(jax.vmap(score)(jnp.array([1.0, 40])), [1, np.nan])


def test_an_observation_is_never_cast_to_another_value():
    frames = np.random.default_rng(0).integers(256, size=(5, 5, 1)).astype("uint8")
    policy = untrained(small("dqn"), jaxrl.make(Shown(frames)))
    assert policy.value(frames) == policy.value(frames.tolist()) == policy.value(1.0 * frames)
    wide = frames.astype(int)
    for bent in (frames / 255, (frames > 99) * 255 / 255, wide - 128, wide + 200, frames * 1j):
        with pytest.raises(jaxrl.JaxrlError, match=r"from 0 to 255|real numbers"):
            policy.act(bent)
    with pytest.raises(jaxrl.JaxrlError, match="from 0 to 255"):
        jax.jit(lambda x: policy.act(x / 255))(frames)
    floats = untrained(small("dqn"), jaxrl.make(Shown(np.ones(1))))
    with pytest.raises(jaxrl.JaxrlError, match="cannot hold"):
        floats.act([1e300])
    with pytest.raises(jaxrl.JaxrlError, match="A mask holds"):
        floats.act(jaxrl.Masked([1.0], [0, -np.inf]))


def test_a_state_between_the_declared_ones_does_not_pass_silently():
    class Halves(Shown):
        def observation_space(self, params):
            return spaces.Discrete(3)

        def ends(self, state):
            return False

    rewards = [played(jaxrl.make(Halves(state)), [1]).reward[0] for state in (2.0, 1.5)]
    np.testing.assert_array_equal(rewards, [1, np.nan])


def test_a_rate_is_annealed_inside_inject_hyperparams_too():
    def steps(optimizer):
        weights, taken = {"w": jnp.zeros(())}, []
        state = optimizers.at_rate(optimizer, 1.0).init(weights)
        for rate in (1.0, 0.5, 0.25, 0.125):
            step, state = optimizers.at_rate(optimizer, rate).update({"w": 1.0}, state, weights)
            taken.append(float(-step["w"]))
        return taken

    injected = optax.inject_hyperparams(optax.sgd)
    assert steps(injected) == steps(optax.sgd) == [1, 0.5, 0.25, 0.125]
    assert steps(lambda rate: optax.MultiSteps(injected(rate), 2)) == [0, 0.5, 0, 0.125]


def test_an_optimiser_that_accumulates_steps_on_every_second_batch():
    algo = jaxrl.DQN(
        optimizer=optax.MultiSteps(optax.adam(1e-2), 2), learning_starts=0, hidden_sizes=()
    )
    env = jaxrl.make(toys.Constant())
    bias = watch(algo, env, 4, lambda state, *_: state.policy.params["output"]["bias"].sum())
    assert 0 == bias[0] != bias[1] == bias[2] != bias[3]


@pytest.mark.parametrize(
    "algo, sweep, words",
    [
        (lambda: jaxrl.PPO(optimizer=optax.sgd(0.1), learning_rate=1e-6), None, "prebuilt optim"),
        (lambda: jaxrl.PPO(optimizer=optax.sgd(0.1)), {"learning_rate": [1]}, "prebuilt optim"),
        (lambda: jaxrl.PPO(optimizer=lambda _: optax.sgd(0.1)), None, "ignores the learning rate"),
        (lambda: jaxrl.PPO(optimizer=optax.rprop), None, "cannot be annealed"),
        (lambda: jaxrl.DQN(num_envs=1000, learning_starts=2001), None, "allows 2,000 steps"),
        (jaxrl.DQN, {"learning_starts": [10, 10**6]}, "would never learn"),
        (jaxrl.DQN, {"priority_exponent": [0.1, 0.9]}, "no effect unless prioritized"),
        (jaxrl.PPO, {"kl_target": [0.1, 0.9]}, "no effect unless objective"),
        (jaxrl.SARSA, {"temperature": [0.1, 0.9]}, "no effect unless exploration is softmax"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_would_do_nothing_is_refused(algo, sweep, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.run(algo(), jaxrl.make("Maze"), 2500, sweep=sweep)


def test_a_presets_rate_gives_way_to_a_finished_optimiser():
    algo = jaxrl.preset("ppo", "CartPole-v1").algo.replace(optimizer=optax.sgd(0.1))
    assert algo.chosen == {"optimizer"} and "learning_rate" in algo.ignored_fields


def test_observations_in_tiny_units_are_learned_from():
    class Volts(toys.RandomStart, toys.Bandit):
        def see(self, state):
            return jnp.array([1e-6 * state.x, 50.0])

        def pay(self, state, action, params):
            return action == (state.x > 0.5)

    returns = train_many(small("ppo"), jaxrl.make(Volts()), 6400).metrics["episode_return"]
    assert returns[:, -10:].mean(1).min() > 0.9


def test_a_field_that_holds_no_float_is_static():
    class Mine(jaxrl.PPO):
        limit: int | None = 3
        shape: tuple[int, int] = (1, 2)
        widths: list[int] = dataclasses.field(default_factory=lambda: [1])
        mode: enum.Enum = enum.Enum("Mode", "fast").fast
        shaping: Callable = abs
        fixed: float = struct.field(pytree_node=False, default=0.5)
        weight: float | None = 0.5

    added = fields_of(Mine).keys() - fields_of(jaxrl.PPO).keys()
    seen = []
    jax.jit(lambda algo: seen.append(vars(algo)))(Mine())
    assert {name for name in added if isinstance(seen[0][name], jax.core.Tracer)} == {"weight"}
    assert Mine(limit=None).limit is None
    with pytest.raises(jaxrl.JaxrlError, match="limit must be a whole number"):
        Mine(limit=2.5)


def test_a_million_small_rewards_add_up():
    table = jaxrl.MDP.from_table([[[(1, 0, 0.1, False)]]])
    env, algo = jaxrl.make(table, max_steps_in_episode=10**6), jaxrl.QLearning()
    result = jaxrl.run(algo, env, 10**6, eval_episodes=1)
    recorded = jax.jit(lambda: jaxrl.record_episodes(algo, env, KEY, 10**6, 1).returns[0])()
    sums = result.returns[0], result.metrics["episode_return"][0, -1], recorded
    assert sums == pytest.approx([100_000] * 3, abs=0.02)


def test_the_mean_of_a_metric_keeps_its_digits_over_many_blocks(monkeypatch):
    monkeypatch.setattr("jaxrl.training.schedule._BLOCK_STEPS", 1)
    monkeypatch.setattr("jaxrl.training.schedule.MAX_POINTS", 1)
    env = jaxrl.make(jaxrl.MDP.from_table([[[(1, 0, 0.1, True)]]]))
    returns = jaxrl.train(jaxrl.QLearning(), env, KEY, 200_000).metrics["episode_return"]
    assert returns.tolist() == pytest.approx([0.1], rel=1e-6)


def test_probabilities_may_round_to_just_below_zero():
    nothing = 1 - 0.8 - 0.2
    outcomes = [(0.8, 0, 1, True), (0.2, 0, 0, True), (nothing, 0, 9, True)]
    mdp = jaxrl.MDP.from_table([[outcomes] * 2] * 2, start=[1, nothing])
    values = jaxrl.policy_evaluation(mdp, [[1, nothing]] * 2, gamma=1).values
    assert nothing < 0 and values.tolist() == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize("name", ["Maze", "MaximizationBias", "ShortCorridor", "RandomMaze"])
@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_every_step_takes_a_key(name, make_key):
    env = jaxrl.make(name, **{"slip": 0.2} if name == "Maze" else {})

    @jax.jit
    @jax.vmap
    def second_step(seed):
        state = env.step(env.reset(KEY)[0], 0, make_key(seed))[0]
        return env.step(state, 1, make_key(seed))[1]

    outcomes = second_step(np.arange(2000))
    if name == "Maze":  # One key serves both steps: neither slips, and the second moves east.
        assert (outcomes.obs == 7).mean() == pytest.approx(0.8, abs=0.03)
    assert outcomes.reward.std() == pytest.approx(float(name == "MaximizationBias"), abs=0.05)


def test_a_finite_horizon_terminates_any_task():
    assert played(jaxrl.make("Maze", max_steps_in_episode=1, finite_horizon=True), [0]).terminated


def test_each_agent_starts_from_its_own_policy():
    env, sweep = jaxrl.make("Maze"), {"gamma": [0.5, 1]}
    first = jaxrl.run(jaxrl.QLearning(), env, 300, num_seeds=3, sweep=sweep).policies

    def unchanged(start, seeds=3):
        frozen = jaxrl.QLearning(learning_rate=0)
        return jaxrl.run(
            frozen, env, 1, num_seeds=seeds, sweep=sweep, initial_policy=start
        ).policies

    assert_same_bits(unchanged(first).q_values, first.q_values)
    row = jax.tree.map(lambda x: x[1], first)
    assert_same_bits(unchanged(row).q_values, np.stack([row.q_values] * 2))
    with pytest.raises(jaxrl.JaxrlError, match=r"stack of shape \(2, 3\).*\(2, 4\)"):
        unchanged(first, seeds=4)
    with pytest.raises(jaxrl.JaxrlError, match="many agents"):
        jaxrl.train(jaxrl.QLearning(), env, KEY, 1, initial_policy=row)


def test_threads_keep_the_callers_precision():
    with jax.enable_x64(True):
        sums = jaxrl.parallel(lambda x: x + 1e-12)(np.ones(100_000))
        assert sums.dtype == np.float64 and (sums > 1).all()
        env = jaxrl.make("Maze", layout="SG")
        assert jaxrl.run(
            jaxrl.QLearning(), env, 200, num_seeds=4, sweep={"gamma": [1]}
        ).solved.all()


def test_a_policy_file_holds_any_kind_of_array(tmp_path):
    @jaxrl.storable
    class Halved(jaxrl.Policy):
        params: dict

    params = {
        0: jnp.full((2, 3), 1.5, jnp.bfloat16),
        1: jnp.bfloat16(2),
        2: keys(2),
        3: np.ones(1, "c8"),
    }
    Halved(Spec(Box((1,)), Discrete(2), 5), params).save(tmp_path / "policy")
    loaded = jaxrl.load_policy(tmp_path / "policy").params
    assert_same_bits(loaded, params)
    assert [x.dtype for x in loaded.values()] == [x.dtype for x in params.values()]
