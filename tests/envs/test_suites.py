"""The adapters, against the real packages. Each test skips if its extra is absent."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl.core.spaces import split_mask
from tests.helpers import keys, played, small, untrained, watch

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore:Brax System")


@pytest.mark.parametrize("suite, module", [("brax", "brax.envs"), ("jumanji", "jumanji")])
def test_a_missing_extra_gets_its_install_command(suite, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(jaxrl.JaxrlError, match=rf"pip install -e '.\[{suite}\]'"):
        jaxrl.make(f"{suite}/anything")


def test_brax_steps_as_its_own_and_tells_a_fall_from_the_time_limit():
    theirs = pytest.importorskip("brax.envs").get_environment("inverted_pendulum")
    ours = played(
        jaxrl.make("brax/inverted_pendulum", max_steps_in_episode=2), np.full((20, 1), 0.2, "f")
    )

    def step(state, action):
        return (theirs.step(state, action),) * 2

    states = jax.jit(lambda: jax.lax.scan(step, theirs.reset(KEY), jnp.full((20, 1), 0.2))[1])()
    np.testing.assert_allclose(ours.obs, states.obs, atol=1e-4)
    assert ours.terminated.tolist() == (states.done == 1).tolist() and ours.terminated[-1]
    assert ours.truncated[:2].tolist() == [False, True] and not ours.terminated[1]


def test_navix_tells_the_goal_from_the_time_limit():
    pytest.importorskip("navix", minversion="4")
    env = jaxrl.make("navix/Navix-Empty-5x5-v0", max_steps_in_episode=5)
    walked, spun = played(env, [2, 2, 1, 2, 2]), played(env, [0] * 5)
    assert env.name == "navix/Empty-5x5-v0" and walked.terminated.tolist() == [0, 0, 0, 0, 1]
    assert walked.reward[-1] > 0 and spun.truncated[-1] and not spun.terminated.any()
    assert not played(env.with_params(max_steps_in_episode=200), [0] * 150).truncated.any()
    view = jaxrl.make("navix/Empty-8x8-v0", observation_fn="symbolic_first_person")
    assert view.spec.observation_space.shape == (7, 7, 3)


def test_navix_takes_its_views_as_functions_and_a_users_own():
    navix = pytest.importorskip("navix", minversion="4")
    drawn = jaxrl.make("navix/Empty-5x5-v0", observation_fn=navix.observations.rgb)
    assert drawn.recipe["observation_fn"] == "rgb" and drawn.spec.observation_space.dtype == "uint8"
    own = jaxrl.make("navix/Empty-5x5-v0", observation_fn=lambda s: s.get_player().position)
    assert own.spec.observation_space.shape == (2,) and own.recipe is None


@pytest.mark.parametrize("task", ["Fetch", "GoToDoor", "GoToObject", "PutNear"])
def test_a_navix_mission_names_its_objects(task):
    navix = pytest.importorskip("navix", minversion="4")
    env = jaxrl.make("navix/" + next(name for name in navix.registry() if task in name))
    ((moments, _), _), obs = jax.device_get(jax.jit(jax.vmap(env.reset))(keys(32)))
    words = obs["mission"].reshape(32, -1, 2, 11).argmax(-1)
    for place, event in enumerate(moments.state.mission):
        cells = obs["image"][np.arange(32), *event.position.T]
        np.testing.assert_array_equal(words[:, place], cells[:, :2])
    assert len(np.unique(words, axis=0)) > 3
    assert (
        env.with_params(observe_mission=False).spec.observation_space.shape
        == obs["image"].shape[1:]
    )


def test_jumanjis_time_limit_truncates_where_it_would_terminate():
    theirs = pytest.importorskip("jumanji").make("Maze-v0", time_limit=3)
    state, _ = theirs.reset(KEY)
    for _ in range(3):
        state, last = jax.jit(theirs.step)(state, 0)
    ours = played(jaxrl.make("jumanji/Maze-v0", max_steps_in_episode=3), [0] * 3)
    assert last.discount == 0 and ours.truncated.tolist() == [0, 0, 1] and not ours.terminated.any()
    obs, mask = split_mask(ours.obs)
    assert (mask[-1] == last.observation.action_mask).all()
    assert obs["agent_position"]["row"][-1] == last.observation.agent_position.row


@pytest.mark.parametrize("name", ["Snake-v1", "Tetris-v0", "Cleaner-v0"])
def test_no_masked_action_is_taken_in_jumanji(name):
    theirs = pytest.importorskip("jumanji").make(name)
    env = jaxrl.make(f"jumanji/{name}")

    def forbidden(state, batch, clock):
        action = batch.action @ jnp.array([10, 1]) if name == "Tetris-v0" else batch.action
        return (jaxrl.ops.pick(batch.obs.mask, action) == 0).sum()

    assert not watch(small("ppo"), env, 30, forbidden).any()
    raw = theirs.reset(keys(1)[0])[1].observation  # A policy takes Jumanji's own observations.
    action = small("ppo").init(KEY, env.spec).policy.act(raw, KEY)
    place = {"Snake-v1": action, "Tetris-v0": tuple(action.ravel())}.get(
        name, (np.arange(3), action)
    )
    assert raw.action_mask[place].all()


@pytest.mark.parametrize(
    "name", ["brax/inverted_pendulum", "navix/Empty-5x5-v0", "jumanji/Snake-v1"]
)
def test_a_suites_task_is_drawn_as_it_moves(name, tmp_path):
    pytest.importorskip(name.partition("/")[0])
    env, file = jaxrl.make(name), tmp_path / "a.gif"
    jaxrl.render(lambda _, key: env.spec.action_space.sample(key), env, file, max_steps=5)
    with Image.open(file) as gif:
        first = np.asarray(gif.convert("L"), int)[40:]  # Below the caption.
        gif.seek(gif.n_frames - 1)
        assert 0 < (abs(np.asarray(gif.convert("L"))[40:] - first) > 50).mean() < 0.2


def test_playground_steps_as_its_own_and_is_drawn():
    registry = pytest.importorskip("mujoco_playground").registry
    theirs = registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
    env = jaxrl.make("playground/pendulumswingup", max_steps_in_episode=1)

    def both():
        state, outcome = env.step(env.reset(KEY)[0], jnp.ones(1), KEY)
        return state, outcome, theirs.step(theirs.reset(KEY), jnp.ones(1))

    state, ours, wanted = jax.jit(both)()
    np.testing.assert_allclose([*ours.obs, ours.reward], [*wanted.obs, wanted.reward], atol=1e-5)
    assert ours.truncated and not ours.terminated and env.render(state).std() > 5


def test_craftaxs_time_limit_is_no_death():
    pytest.importorskip("craftax")
    env = jaxrl.make("craftax/Craftax-Classic-Symbolic-v1", max_timesteps=3)
    ours = played(env, [0] * 3)
    assert env.name == "craftax/Classic-Symbolic-v1" and ours.obs.shape == (3, 1345)
    assert ours.truncated.tolist() == [0, 0, 1] and not ours.terminated.any()
    assert ours.info["Achievements/collect_wood"].tolist() == [0, 0, 0]


def test_2048_pays_for_merges_and_no_blocked_move_is_taken():
    pytest.importorskip("pgx")
    env = jaxrl.make("pgx/2048")
    steps = jaxrl.rollout(untrained(small("ppo"), env), env, KEY, 300, greedy=False)
    assert jaxrl.ops.pick(steps.obs.mask, steps.action).all() and steps.terminated.any()
    assert (steps.reward % 4 == 0).all() and steps.reward.sum() > 500
