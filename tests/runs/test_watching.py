"""Numbers from `info`, evaluations during training, and callbacks."""

import csv
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.execution import waves
from jaxrl.tuning.halving import best_first
from jaxrl.wrappers import MapReward
from tests.helpers import assert_same_bits, same_result, small, stop_after
from tests.toys import Shop

MAZE = jaxrl.make("Maze", slip=0.1)


def watched(result):
    return result.eval_returns, result.best_returns, result.best_policies, result.stopped_at


def test_numbers_in_info_are_metrics_and_scores_that_can_rank(tmp_path):
    sweep, out = {"env.price": [-1.0, 1.0]}, tmp_path / "run"
    options = dict(num_seeds=2, sweep=sweep, out=out, rank_by="-info/sale/made")
    jaxrl.run(jaxrl.QLearning(num_envs=1), Shop(), 400, **options)
    result = jaxrl.load(out)
    assert (result.metrics["info/time"] == 2.5).all() and "info/ledger" not in result.metrics
    assert (result.metrics["final_info/time"] == 4).all()
    assert result.eval_info["info/sale/made"].tolist() == [[0, 0], [1, 1]]
    assert result.ranking.order.tolist() == [0, 1]
    assert result.ranked_by("return").ranking.order.tolist() == [1, 0]
    result.to_csv(tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["final_info/sale/made"] for row in rows] == ["0.0", "0.0", "1.0", "1.0"]
    with pytest.raises(jaxrl.JaxrlError, match=r"Did you mean .*info/time"):
        jaxrl.run(jaxrl.QLearning(), Shop(), 400, rank_by="time")


def test_names_in_info_that_differ_only_in_punctuation_stay_apart(tmp_path, monkeypatch):
    class Named(jaxrl.Wrapper):
        def step(self, state, action, key):
            state, outcome = self.env.step(state, action, key)
            return state, outcome._replace(info={"a b": 1, "a-b": 2, "a": {"b": 3}, "é%": 4})

    stop_after(monkeypatch, 1)
    with pytest.raises(jaxrl.Interrupted):
        jaxrl.run(jaxrl.QLearning(), Named(Shop()), 400, out=tmp_path, checkpoint_seconds=0)
    metrics = jaxrl.run(jaxrl.QLearning(), Named(Shop()), 400, out=tmp_path).metrics
    assert [metrics[f"info/{n}"].mean() for n in ("a b", "a-b", "a/b", "é%")] == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["q-learning", "ppo", "dqn"])
def test_watching_changes_no_bit_and_neither_does_a_stop(name, tmp_path, monkeypatch):
    def run(**options):
        env = MAZE if name == "q-learning" else jaxrl.make("CartPole-v1", max_steps_in_episode=20)
        return jaxrl.run(small(name), env, 3200, num_seeds=3, eval_episodes=4, **options)

    events, again = [], []
    whole = run(eval_every=100, callback=events.append)
    same_result(whole, run())
    assert [event.step for event in events] == whole.steps.tolist()
    for metric, curves in whole.metrics.items():
        assert_same_bits(np.stack([event.metrics[metric] for event in events], -1), curves)
    assert_same_bits(events[-1].eval_returns, whole.eval_returns)
    assert all((event.eval_steps <= event.step).all() for event in events)

    options = dict(eval_every=100, callback=again.append, out=tmp_path, checkpoint_seconds=1e-9)
    stop_after(monkeypatch, 5)  # A checkpoint follows each block, so one evaluation is done.
    with pytest.raises(jaxrl.Interrupted):
        run(**options)
    resumed = run(**options | {"checkpoint_seconds": None})
    same_result(resumed, whole)
    assert_same_bits(watched(jaxrl.load(tmp_path)), watched(whole))
    assert [event.step for event in again] == whole.steps.tolist()


class Peaks(jaxrl.QLearning):
    """It takes action 1 only between 100 and 200 steps, whatever it is paid."""

    def update(self, state, batch, noise, clock):
        is_good = (clock.iteration >= 100) & (clock.iteration < 200)
        q = jnp.zeros_like(state.policy.q_values).at[:, 1].set(jnp.where(is_good, 1.0, -1.0))
        return state.replace(policy=state.policy.replace(q_values=q)), {}


def test_the_best_policy_is_kept_and_every_evaluation_uses_eval_env():
    algo, shaped = Peaks(num_envs=1), MapReward(Shop(), lambda reward: reward - 100)
    options = dict(eval_every=100, eval_env=Shop(price=2.0))
    result = jaxrl.run(algo, shaped, 400, **options)
    assert result.eval_steps.tolist() == [100, 200, 300, 400]
    assert result.eval_returns.tolist() == [[0, 8, 0, 0]]
    assert (result.returns, result.best_returns, result.stopped_at) == (0, 8, -1)
    assert (result.best_policy().act(0), result.policy().act(0)) == (1, 0)
    assert np.nanmax(result.metrics["episode_return"]) < -390
    assert jaxrl.rescore(result, env=Shop(price=3.0), best=True).returns == 12

    trained = jaxrl.train(algo, shaped, jax.random.key(0), 400, **options)
    assert trained.eval_returns.tolist() == [0, 8, 0, 0] and trained.best_return == 8
    stopped = jaxrl.train(algo, shaped, jax.random.key(0), 400, stop_at=8, **options)
    assert stopped.stopped_at == 200 and stopped.policy.act(0) == 1


def test_best_returns_are_not_flattered_by_the_choice():
    class Lottery(Shop):
        def step(self, time, action, key):
            return time, jaxrl.Outcome(time, jax.random.normal(key), True, False)

    result = jaxrl.run(
        jaxrl.QLearning(), Lottery(), 2000, num_seeds=200, eval_every=100, eval_episodes=1
    )
    assert result.eval_returns.max(-1).mean() > 1.5 and abs(result.best_returns.mean()) < 0.25


def test_an_agent_stops_at_its_first_good_evaluation_whatever_its_tile(monkeypatch):
    def run(**options):
        return jaxrl.run(jaxrl.QLearning(), MAZE, 100_000, num_seeds=6, eval_every=1000, **options)

    whole, result = run(), run(stop_at=-25)
    first = (whole.eval_returns >= -25).argmax(1)
    assert result.stopped_at.tolist() == whole.eval_steps[first].tolist() and len({*first}) > 1
    assert result.steps_in_all == result.stopped_at.sum() and (result.returns > -40).all()
    later = whole.steps > result.stopped_at[:, None]
    assert_same_bits(
        result.metrics["episode_return"], np.where(later, np.nan, whole.metrics["episode_return"])
    )
    assert_same_bits(result.policies, result.best_policies)

    calls, skip = [], waves.Wave._skip_stopped
    monkeypatch.setattr(waves.Wave, "_skip_stopped", lambda *a: calls.append(skip(*a)))
    monkeypatch.setattr("jaxrl.execution.memory.tile_width", lambda *_: 1)
    same_result(run(stop_at=-25), result)
    assert len(calls) < (first + 10).sum() < 6 * 50  # Each tile was left once it had stopped.


def test_each_wave_reports_its_own_agents(monkeypatch):
    monkeypatch.setattr("jaxrl.execution.memory._CPU_WAVE_BYTES", 1)
    monkeypatch.setattr("jaxrl.execution.memory.tile_width", lambda *_: 1)
    events, sweep = [], {"num_envs": [1, 2], "gamma": [0.5, 1.0]}
    result = jaxrl.run(
        jaxrl.QLearning(), Shop(), 40, num_seeds=3, sweep=sweep, callback=events.append
    )
    seen = [
        (e.step, a, r)
        for e in events
        for a, r in zip(e.agents, e.metrics["info/sale/made"], strict=True)
    ]
    table = result.to_dataframe(curves=True)[["step", "agent", "info/sale/made"]]
    assert sorted(seen) == sorted(table.itertuples(False, None)) and len(events[0].agents) < 6


@pytest.mark.parametrize("out", ["run", None])
@pytest.mark.parametrize("fails", [False, True])
def test_a_callback_that_stops_or_raises_loses_nothing(out, fails, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = []

    def run(callback, out):
        return jaxrl.run(jaxrl.QLearning(), MAZE, 10_000, num_seeds=2, callback=callback, out=out)

    def stopping(event):
        if event.step == 3000 and fails:
            raise KeyError("typo")
        steps.append(event.step)
        return np.int64(event.step) == 3000

    message = (
        "step 3,000.* fails in stopping .*KeyError" if fails else "stopped the run at step 3,000"
    )
    with pytest.raises(jaxrl.JaxrlError if fails else jaxrl.Interrupted, match=message) as caught:
        run(stopping, out)
    (config,) = Path().rglob("config.json")
    assert f"saved in {config.parent}" in str(caught.value)
    result = run(lambda event: steps.append(event.step), config.parent)
    assert steps == result.steps.tolist()
    same_result(result, run(None, None))


def test_wandb_gets_each_settings_means_offline(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    logged, log = [], wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda run, row: logged.append(row) or log(run, row))
    logger, sweep = jaxrl.WandbLogger(mode="offline", project="test"), {"env.price": [1.0, 2.0]}
    options = dict(num_seeds=2, sweep=sweep, eval_every=200, callback=logger)
    result = jaxrl.run(jaxrl.QLearning(num_envs=1), Shop(), 400, **options)
    wandb.teardown()
    name = "eval_return (1 env.price=2.0)"
    assert [(row["step"], row[name]) for row in logged if name in row] == [(200, 8), (400, 8)]
    curve = [row["episode_return (0 env.price=1.0)"] for row in logged]
    assert curve == result.metrics["episode_return"][0].mean(0).tolist()
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert name.encode() in file.read_bytes() and b"QLearning" in file.read_bytes()


class Growing(Shop):
    def step(self, time, action, key):
        return time, jaxrl.Outcome(time, 0, False, False, {"queue": jnp.zeros(time)})


@pytest.mark.parametrize(
    "env, options, message",
    [
        (Growing(), {}, "no array's shape, in `info` or elsewhere, can change"),
        (Shop(), dict(eval_env=MAZE), "observation_space is .* but eval_env's is"),
        (Shop(), dict(eval_env="Maze"), r"jaxrl.make\('Maze'\)"),
        (Shop(), dict(stop_at=1), "needs eval_every"),
        (Shop(), dict(eval_every=10**6), "more than the budget"),
        (Shop(), dict(eval_every=1), "The limit is 10,000"),
        (Shop(), dict(callback="log"), "callback must be a function"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(env, options, message, tmp_path):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        jaxrl.run(jaxrl.QLearning(), env, 100_000, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_evaluation_is_part_of_a_runs_identity(tmp_path):
    options = dict(out=tmp_path, eval_every=100, eval_env=MapReward(Shop(), jnp.sign))
    jaxrl.run(jaxrl.QLearning(), Shop(), 400, **options)
    assert jaxrl.run(jaxrl.QLearning(), Shop(), 400, callback=print, **options).loaded
    for change, named in [
        ({"eval_every": 200}, "eval_every"),
        ({"stop_at": 3}, "stop_at"),
        ({"eval_env": MapReward(Shop(2.0), jnp.sign)}, "eval_env_params.price"),
        ({"eval_env": MapReward(Shop(), jnp.tanh)}, "evaluation environment"),
    ]:
        with pytest.raises(jaxrl.JaxrlError, match=named):
            jaxrl.run(jaxrl.QLearning(), Shop(), 400, **options | change)


def test_tuning_breaks_a_tie_for_the_setting_that_stops_first():
    sweep = {"learning_rate": [0.2, 1.0, 0.5]}
    options = dict(num_seeds=4, sweep=sweep, eval_every=1000, stop_at=-16)
    result = jaxrl.run(jaxrl.QLearning(), jaxrl.make("Maze"), 20_000, **options)
    assert result.solved.all() and best_first(result)[-1] == 0
