"""A user's own `Environment`, and the wrappers that go around any."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import jaxrl
from jaxrl.wrappers import ActionRepeat, FrameStack, MapObservation, MapReward, Randomize, TimeLimit
from tests.helpers import same_result, small, stop_after
from tests.toys import Shop

KEY = jax.random.key(0)


def always(action):
    return lambda obs, key: action


def test_a_users_time_limit_ends_episodes_and_is_bootstrapped():
    class Level(Shop):
        def step(self, time, action, key):
            return time, jaxrl.Outcome(0, 1, False, False)

    trained = jaxrl.train(jaxrl.QLearning(gamma=0.9, learning_rate=0.5), Level(), KEY, 2000)
    assert (trained.metrics["episode_length"] == 4).all()
    assert trained.policy.value(0) == pytest.approx(10, abs=0.01)


@given(st.integers(1, 4), st.integers(1, 9))
def test_repeats_and_limits_count_as_a_plain_loop_would(repeat, limit):
    maze = jaxrl.make("Maze", layout="S......G")
    steps = jaxrl.rollout(
        always(1), MapReward(ActionRepeat(TimeLimit(maze, limit), repeat), abs), KEY, 9
    )
    length = min(limit, 7)
    rewards = [min(repeat, length - done) for done in range(0, length, repeat)]
    assert steps.reward.tolist() == (rewards * 9)[:9]
    last = len(rewards) - 1
    assert (steps.terminated[last], steps.truncated[last]) == (limit >= 7, limit <= 7)
    assert steps.next_obs[last] == length


def test_parameters_are_drawn_for_each_episode_and_hold_through_it():
    env = Randomize(Shop(), price=jaxrl.Range(5, 15))
    steps = jaxrl.rollout(always(1), env, KEY, 4000)
    prices = np.asarray(steps.reward).reshape(-1, 4)
    assert (prices == prices[:, :1]).all() and len({*prices[:, 0]}) > 990
    np.testing.assert_allclose(np.quantile(prices, [0, 0.5, 1]), [5, 10, 15], atol=0.5)
    assert steps.extras["time"][:5].tolist() == [1, 2, 3, 4, 1]
    with pytest.raises(jaxrl.JaxrlError, match="drawn for each episode"):
        env.with_params(price=1.0)
    with pytest.raises(jaxrl.JaxrlError, match="Did you mean price"):
        Randomize(Shop(), prise=[1.0, 2.0])


class Bonus(jaxrl.Wrapper):
    bonus: float = 1.0

    def step(self, state, action, key):
        state, outcome = self.env.step(state, action, key)
        return state, outcome._replace(reward=outcome.reward + self.bonus)


def stacked(task, repeat=2):
    seen = MapObservation(Randomize(task, gravity=jaxrl.Range(5, 15)), lambda obs: obs[::2])
    return Bonus(FrameStack(TimeLimit(ActionRepeat(seen, repeat), 2), 3))


def test_wrappers_are_swept_resumed_and_part_of_the_identity(tmp_path, monkeypatch):
    def run(out=tmp_path, repeat=2, **options):
        env, sweep = (
            stacked(jaxrl.make("CartPole-v1"), repeat),
            {"env.bonus": [0.0, 5.0], "env.length": [0.6]},
        )
        return jaxrl.run(small("ppo"), env, 320, sweep=sweep, out=out, **options)

    stop_after(monkeypatch, 1)
    with pytest.raises(jaxrl.Interrupted):
        run(checkpoint_seconds=0)
    result = run()
    same_result(result, run(None))
    assert result.returns.ravel().tolist() == [4, 14] and result.solved is None
    assert result.policy((0, 0, 0)).spec.observation_space.shape == (6,)
    with pytest.raises(jaxrl.JaxrlError, match=r"env\.repeat \(2 there, 3 here\)"):
        run(repeat=3)


def test_a_wrapped_maze_is_drawn_as_the_maze(tmp_path):
    maze = jaxrl.make("Maze", layout="S..G")
    env = Bonus(TimeLimit(maze, 50), 0.5)
    assert env.unwrapped is maze and env.solved_return is None
    assert jaxrl.draw(env).to_bytes("csv") == jaxrl.draw(maze).to_bytes("csv")
    assert jaxrl.render(always(1), env, tmp_path / "a.gif") == (-1.5, 3)
    jaxrl.render(always(1), maze, tmp_path / "b.gif")
    ours, theirs = (Image.open(tmp_path / name).convert("RGB") for name in ("a.gif", "b.gif"))
    assert ours.tobytes() == theirs.tobytes()


def test_a_users_frames_make_a_gif_and_an_mp4(tmp_path):
    class Lit(Shop):
        def render(self, time):
            return np.full((5, 7, 3), time / 4)

    jaxrl.render(always(1), Bonus(Lit()), tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        greys = [gif.seek(i) or gif.convert("L").getpixel((100, 60)) for i in range(gif.n_frames)]
    assert greys == pytest.approx([0, 63, 127, 191, 255], abs=1)  # A GIF has a palette.
    with pytest.raises(jaxrl.JaxrlError, match=r"Give it a method render\(state\)"):
        jaxrl.render(always(1), Shop(), tmp_path / "b.gif")
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    jaxrl.render(always(1), Lit(), tmp_path / "a.mp4")
    assert ffmpeg.count_frames_and_secs(str(tmp_path / "a.mp4"))[0] == 5


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda obs: 1, r"takes \(obs, key\)"),
        (lambda obs, key: obs, "chose an action outside"),
        (lambda obs, key: 0.5, "must return an action in"),
        (lambda obs, key: jnp.ones(2, int), "must return an action in"),
        (lambda obs, key: 1 if obs > 2 else 0, "Use jnp.where"),
    ],
)
def test_a_heuristic_that_cannot_act_is_explained(function, message):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        jaxrl.evaluate(function, Shop(), KEY)


def test_a_heuristic_gets_a_new_key_at_each_step():
    coin = jaxrl.evaluate(lambda obs, key: jax.random.bernoulli(key), Shop(), KEY, 4000)
    assert (coin.returns.mean(), coin.returns.var()) == pytest.approx((2, 1), abs=0.1)
    np.testing.assert_array_equal(coin.info["info/sale/made"], coin.returns / 4)


def test_a_limit_that_a_user_declares_holds_inside_repeats_and_around_a_built_in_task():
    class Brief(jaxrl.Wrapper):
        @property
        def spec(self):
            return self.env.spec.replace(max_steps_in_episode=3)

    assert jaxrl.rollout(always(1), ActionRepeat(Shop(), 3), KEY, 4).reward.tolist() == [3, 1, 3, 1]
    steps = jaxrl.rollout(always(0), Brief(jaxrl.make("Maze")), KEY, 6)
    assert steps.truncated.tolist() == [False, False, True] * 2


def test_fields_are_written_as_in_any_dataclass():
    class Long(Shop):
        horizon: int = 6
        noise: float = 0.1
        name: str = "long"

        @property
        def spec(self):
            return super().spec.replace(max_steps_in_episode=self.horizon)

    result = jaxrl.run(jaxrl.QLearning(), Long(), 100, sweep={"env.horizon": [2, 3]})
    assert result.returns.tolist() == [[2], [3]] and result.config["env"] == "long"
    for base, body in [(Shop, {"price": 2.0}), (jaxrl.PPO, {"gamma": 2.0})]:
        with pytest.raises(jaxrl.JaxrlError, match=r"give it a type, as in .* float = 2\.0"):
            type("Changed", (base,), body)
