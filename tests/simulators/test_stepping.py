"""A simulator's steps reach the learner as they happened."""

import functools
import importlib
import json
import os
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from PIL import Image

import jaxrl
from jaxrl.core.fingerprints import env_digest
from jaxrl.simulators.pool import pool
from jaxrl.training.loop import Loop
from jaxrl.wrappers import ActionRepeat, FrameStack, MapReward, Randomize, TimeLimit
from tests.helpers import keys, same_result, small
from tests.simulators.toys import Counter, Echo

KEY = jax.random.key(0)
here = functools.partial(jaxrl.make, in_process=True)  # It spares each test a process's start.


def always(action):
    return lambda obs, key: action


def calls(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture(autouse=True)
def nothing_stays_open():
    yield
    assert not pool._open and not pool._workers


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_each_step_has_its_own_values_and_the_true_last_observation(ending):
    steps = jaxrl.rollout(always(1), here(Counter, length=3, ending=ending), KEY, 7)
    assert steps.obs.ravel().tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert steps.next_obs.ravel().tolist() == steps.extras["a/b"].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert getattr(steps, ending).tolist() == steps.ended.tolist() == [0, 0, 1, 0, 0, 1, 0]
    assert (steps.terminated & steps.truncated).sum() == 0 and steps.reward.sum() == 7
    np.testing.assert_array_equal(steps.extras["is_success"][:3], [np.nan, np.nan, 1])


@pytest.mark.parametrize("name", ["LunarLander-v3", "gymnasium/Pendulum-v1", "Taxi-v4"])
def test_an_episode_is_that_of_gymnasiums_own_loop(name):
    if name == "LunarLander-v3":
        pytest.importorskip("Box2D")
    env, theirs = here(name), gymnasium.make(name.rpartition("/")[2])
    assert env.max_steps_in_episode == theirs.spec.max_episode_steps
    assert env.solved_return == theirs.spec.reward_threshold
    action = np.float32([0.5]) if "Pendulum" in name else 1
    with pool.watching():
        state, obs = env.reset(jax.random.key(7))
        np.testing.assert_allclose(obs, theirs.reset(seed=7)[0])
        for _ in range(20):
            state, outcome = jax.jit(env.step)(state, action, KEY)
            for ours, wanted in zip(outcome[:4], theirs.step(action), strict=False):
                np.testing.assert_allclose(ours, wanted, rtol=1e-6)
        with pytest.raises(Exception, match="cannot go back"):
            env.step((state[0]._replace(tick=jnp.int32(3)), state[1]), action, KEY)


def test_envpools_step_after_an_ending_is_never_seen():
    pytest.importorskip("envpool")
    env = here("envpool/CartPole-v1")
    steps = jax.vmap(lambda key: jaxrl.rollout(always(1), env, key, 40))(keys(2))
    assert (steps.reward == 1).all() and (steps.terminated.sum(1) >= 3).all()
    assert (abs(steps.next_obs[steps.terminated][:, 2]) > 0.2).all()
    assert abs(steps.obs[:, 1:][steps.terminated[:, :-1]]).max() < 0.05
    assert (steps.obs[0, 0] != steps.obs[1, 0]).all() and env.max_steps_in_episode == 500


SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Box(np.array([[0.1, -10]]), np.array([[0.3, 30]]), dtype=np.float64),
    spaces.Box(2, 4, (2,), np.int16),
    spaces.MultiBinary([2, 2]),
    spaces.MultiDiscrete([2, 3], start=[5, -1]),
    spaces.Dict(
        z=spaces.Discrete(2, start=1), a=spaces.Tuple([spaces.Box(0, 1), spaces.MultiBinary(2)])
    ),
]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_action_lies_in_its_space_and_both_ends_are_reached(space):
    env = here(lambda: Echo(space, space), max_steps_in_episode=5)
    policy = jaxrl.train(small("ppo"), env, KEY, 64).policy
    firsts = jaxrl.rollout(policy, env, KEY, 300, greedy=False).extras["first"]
    flat = spaces.flatten_space(space)
    np.testing.assert_allclose([firsts.min(), firsts.max()], [flat.low[0], flat.high[0]], 1e-6)


def test_calls_are_one_for_each_step_and_episode_and_seeds_are_apart(tmp_path):
    training, scoring = tmp_path / "training", tmp_path / "scoring"
    env = jaxrl.make(
        Counter, log=str(training), length=9, max_steps_in_episode=4, info_keys="noise"
    )
    eval_env = jaxrl.make(Counter, log=str(scoring), info_keys=[])
    options = dict(num_seeds=5, eval_env=eval_env, eval_episodes=35)
    result = jaxrl.run(small("ppo"), env, 64, **options)
    kinds = [[kind for _, kind, _ in calls(log)] for log in (training, scoring)]
    assert [(own.count("step"), own.count("reset")) for own in kinds] == [
        (5 * 64, 5 * (64 // 4 + 4)),
        (5 * 35 * 5, 5 * 35),
    ]
    seeds = [seed for _, kind, seed in calls(training) + calls(scoring) if kind == "reset"]
    processes = {process for process, _, _ in calls(training)}
    assert len(set(seeds)) == len(seeds) and os.getpid() not in processes
    assert len(processes) == min(pool.size, 20)
    same_result(result, jaxrl.run(small("ppo"), env, 64, **options))


def test_agents_that_share_a_key_get_copies_of_their_own():
    def learn(rate):
        algo = small("ppo", learning_rate=rate)
        return jaxrl.train(algo, here(Counter), KEY, 640).metrics["episode_return"][-4:]

    still, learning = jax.jit(jax.vmap(learn))(jnp.array([0.0, 0.05]))
    assert np.nanmean(still) < 3.5 < np.nanmean(learning)


def test_wrappers_reset_with_the_simulator():
    env = FrameStack(MapReward(ActionRepeat(TimeLimit(here(Counter), 3), 2), jnp.negative), 2)
    steps = jaxrl.rollout(always(1), env, KEY, 4)
    assert steps.obs.tolist() == [[0, 0], [0, 2]] * 2 and steps.reward.tolist() == [-2, -1] * 2
    assert steps.next_obs.tolist() == [[0, 2], [2, 3]] * 2
    assert jaxrl.evaluate(always(1), env, KEY, 2).returns.tolist() == [-3, -3]


def test_a_sweep_builds_each_setting_and_the_run_is_scored_and_drawn_again(tmp_path):
    sweep, env = {"env.price": [-1.0, 2.0]}, here(Counter)
    result = jaxrl.run(small("ppo"), env, 960, sweep=sweep, out=tmp_path, eval_episodes=2)
    assert result.returns.tolist() == jaxrl.rescore(result, env=env).returns.tolist() == [[0], [10]]
    assert result.eval_info["final_info/is_success"].tolist() == [[0], [1]]
    jaxrl.render(result.policy((1, 0)), env, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        shades = [gif.seek(i) or gif.convert("L").getpixel((99, 99)) for i in range(gif.n_frames)]
    np.testing.assert_allclose(shades, [0, 40, 80, 120, 160, 200], atol=3)


def test_workers_get_the_users_modules_as_they_are_and_an_edit_to_any_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(gymnasium.registry, "Split-v0", None)
    del gymnasium.registry["Split-v0"]
    (tmp_path / "split_prices.py").write_text("PRICE = 1")
    (tmp_path / "split_late.py").write_text("LENGTH = 2")
    (tmp_path / "split_shop.py").write_text(SHOP)
    shop = importlib.import_module("split_shop")
    shop.split_prices.PRICE = 10

    def build():
        env = jaxrl.make(lambda: gymnasium.make("Split-v0"))
        return jaxrl.evaluate(always(1), env, KEY, 1).returns, env_digest(env)

    returns, code = build()
    (tmp_path / "split_late.py").write_text("LENGTH = 30")
    later, later_code = build()
    assert (returns, later) == (20, 300) and code != later_code


SHOP = """
import enum, gymnasium, split_prices
from tests.simulators.toys import Counter
Mode = enum.Enum("Mode", "A B")
class Shop(Counter):
    def __init__(self, mode=Mode.A):
        from split_late import LENGTH
        super().__init__(LENGTH, split_prices.PRICE)
gymnasium.register("Split-v0", "split_shop:Shop")
"""
SCRIPT = """
import gymnasium, jaxrl
print("started")
PAY = 1
class Own(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, PAY * action, False, False, {}
gymnasium.register("Own-v0", "__main__:Own", max_episode_steps=3)
def run(): return jaxrl.run(jaxrl.QLearning(), jaxrl.make("Own-v0"), 100, out="run")
print(run().returns, run().loaded)
PAY = 2
try: run()
except jaxrl.JaxrlError as error: print(error)
"""


def test_a_script_needs_no_main_guard_and_an_edit_is_noticed(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.startswith("started\n[3.] True\n"), done.stderr
    assert "environment (edited since)" in done.stdout and done.stdout.count("started") == 1


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: here(Counter()), "its id, its class, or a function"),
        (lambda: here(lambda: 3), "Expected a gymnasium.Env, but got a int"),
        (lambda: here(lambda one=Counter(): one), "must return a new simulator"),  # noqa: B008
        (lambda: here(Counter, lenght=3), "unexpected keyword argument 'lenght'"),
        (lambda: here(lambda: Echo(spaces.Text(3), SPACES[0])), "Text.* is not made of arrays"),
        (lambda: here(lambda: NormalizeObservation(Counter())), "keeps statistics"),
        (
            lambda: here(lambda: gymnasium.make("Acrobot-v1"), max_steps_in_episode=501),
            "cannot raise",
        ),
        (lambda: here("LunarLander-v2"), "Did you mean LunarLander-v3"),
        (lambda: jaxrl.train(small("ppo"), Counter(), KEY, 64), "Pass jaxrl.make of"),
        (
            lambda: jaxrl.rollout(always(1), Randomize(here(Counter), price=[1.0, 2.0]), KEY),
            "price cannot be traced",
        ),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        build()


def test_a_missing_extra_gets_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(jaxrl.JaxrlError, match=r"pip install -e '.\[box2d\]'"):
        jaxrl.make("LunarLander-v3")


def test_simulator_defaults_yield_to_a_user_a_preset_and_a_subclass():
    class Own(jaxrl.PPO):
        num_epochs: int = 3

    def epochs_and_minibatches(algo, env):
        used = Loop.create(algo, env, 4096).algo
        return used.num_epochs, used.num_minibatches

    env = here(Counter)
    assert epochs_and_minibatches(jaxrl.PPO(), jaxrl.make("Maze")) == (4, 4)
    assert epochs_and_minibatches(jaxrl.PPO(), env) == (10, 8)
    assert epochs_and_minibatches(jaxrl.PPO(num_epochs=4), env) == (4, 8)
    assert epochs_and_minibatches(jaxrl.preset("ppo", "LunarLander-v3").algo, env) == (6, 8)
    assert epochs_and_minibatches(Own(), env) == (3, 8)
