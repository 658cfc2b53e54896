"""Atari: the protocol, and scores that are whole games in the game's own points."""

from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl.core import trees
from jaxrl.core.environment import layers
from jaxrl.envs.adapters.atari import Atari
from jaxrl.report.human_scores import random_and_human
from jaxrl.runs.analysis.agents import Named, task_of
from jaxrl.training.loop import Loop
from jaxrl.wrappers import ActionRepeat
from tests.helpers import read_flags

ale_py = pytest.importorskip("ale_py")


def test_the_default_is_the_standard_protocol():
    env = jaxrl.make(" ALE/pong-v5")
    assert (env.name, env.max_steps_in_episode) == ("ale/Pong", 27_000)
    assert env.spec.observation_space == jaxrl.Box((84, 84, 4), "uint8")
    expected = dict(repeat_action_probability=0.25, frameskip=4, episodic_life=False, frame_stack=4)
    assert env.params.items() >= expected.items()
    for own in (env, jaxrl.make("ale/Pong", frame_stack=1)):
        assert jaxrl.make(own.name, **own.recipe).spec == own.spec
    loop = Loop.create(jaxrl.DQN(buffer_size=10**6), env, 10**7)
    assert trees.count_bytes(jax.eval_shape(loop.start, jax.random.key(0))) < 7.4e9


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("ale/Brakeout", {}, "Breakout"),
        ("ale/Pong", {"frame_skip": 2}, "frameskip"),
        ("ale/Pong", {"frameskip": 0}, "frameskip"),
        ("ale/Pong", {"repeat_action_probability": 25}, "repeat_action_probability"),
    ],
)
def test_a_mistake_is_named(name, params, message):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        jaxrl.make(name, **params)


class Fire(jaxrl.DQN):
    """Always fires, and reports what the learner is told."""

    def act(self, state, memory, obs, noise, clock):
        return (action := jnp.ones(len(obs), jnp.int32)), None, action

    def update(self, state, rollout, noise, clock):
        return state, {"points": rollout.reward.sum(), "ends": rollout.terminated.sum()}


def test_returns_are_whole_games_while_lives_end_episodes_and_rewards_are_clipped():
    from ale_py.vector_env import AtariVectorEnv

    plain = dict(repeat_action_probability=0.0, noop_max=0, use_fire_reset=False)
    game, rewards, ended = (
        AtariVectorEnv("space_invaders", 1, reward_clipping=False, **plain),
        [],
        0,
    )
    lives = game.reset(seed=0)[1]["lives"][0]
    while not ended:
        _, reward, ended, _, _ = game.step(np.ones(1, int))
        rewards.append(reward[0])
    assert lives == 3 and max(rewards) > 1

    env = jaxrl.make("ale/SpaceInvaders", episodic_life=True, img_height=8, img_width=8, **plain)
    algo = Fire(num_envs=1, num_steps=len(rewards), learning_starts=0, hidden_sizes=())
    metrics = jaxrl.train(algo, env, jax.random.key(0), len(rewards)).metrics
    assert metrics["episode_return"] == sum(rewards) and metrics["episode_length"] == len(rewards)
    assert metrics["points"] == np.count_nonzero(rewards) and metrics["ends"] == lives
    with pytest.raises(jaxrl.JaxrlError, match="does not suit a policy with a memory"):
        jaxrl.train(jaxrl.PPO(recurrent=True), env, jax.random.key(0), 1024)


def test_render_shows_the_games_own_screen(tmp_path):
    env = jaxrl.make("ale/Pong", max_steps_in_episode=30)
    jaxrl.render(lambda obs, key: 2, env, tmp_path / "pong.gif")
    with Image.open(tmp_path / "pong.gif") as film:
        film.seek(film.n_frames - 1)
        colours = np.asarray(film.convert("RGB")).reshape(-1, 3)
    assert (abs(colours - np.array([144, 72, 17])).max(1) < 8).mean() > 0.5  # The court.


def test_the_presets_serve_every_game_and_scores_are_put_on_the_human_scale(cli):
    assert jaxrl.preset("ppo", "ALE/breakout").algo.shared_torso
    assert (
        jaxrl.preset("dqn", "ale/Pong").total_steps < jaxrl.preset("dqn", "ale/Qbert").total_steps
    )
    assert sum(bool(random_and_human(f"ale/{game}")) for game in Atari.names()) == 57
    flags = "--total-steps 8 --learning-starts 0 --hidden-sizes 4 --eval-episodes 1 --out run"
    status, shown, _ = cli(f"train dqn --env ale/Pong {flags} --env-param img_height=8")
    share = (jaxrl.load("run").returns[0] + 20.7) / (14.6 + 20.7)
    assert status == 0 and f"{share:.1%}, where random play scores -20.7" in shown


def test_a_wrapped_game_keeps_its_stack_where_it_was():
    env = ActionRepeat(jaxrl.make("ale/Pong"), 2)
    config = dict(env="ale/Pong", env_is_built_in=False, env_params=env.params, eval_env=None)
    result = SimpleNamespace(config=config, provenance={}, settings=[{}])
    with mock.patch("jaxrl.runs.analysis.agents.is_task_of"):
        rebuilt, _ = task_of(result, 0, Named(env), {})
    assert list(map(type, layers(rebuilt))) == list(map(type, layers(env)))
    with pytest.raises(jaxrl.JaxrlError, match="would hide lives"):
        jaxrl.train(jaxrl.PPO(), env.with_params(episodic_life=True), jax.random.key(0), 1024)


def test_an_eval_env_takes_the_stack_of_training():
    flags = ["--env", "ale/Pong", "--env-param", "frame_stack=2", "--eval-env", "ale/Pong"]
    assert read_flags("train", flags).options["eval_env"].params["frame_stack"] == 2
