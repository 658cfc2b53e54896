"""Giving a finished run more steps or more seeds."""

import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.runs.storage import files
from jaxrl.runs.storage.final_states import FinalStates
from jaxrl.training.schedule import Schedule
from tests.helpers import assert_same_bits, same_result, small, stop_after
from tests.toys import Shop

MAZE = jaxrl.make("Maze", slip=0.1)
CART = jaxrl.make("CartPole-v1", max_steps_in_episode=20)


def tabular(out, steps, seeds, groups=1, **options):
    sweep = {"num_envs": [1, 2][:groups], "gamma": [0.9, 1.0]}
    options |= dict(num_seeds=seeds, out=out, eval_every=700, eval_episodes=4, sweep=sweep)
    return jaxrl.run(jaxrl.QLearning(), MAZE, steps, **options)


def same_everything(a, b):
    same_result(a, b)
    names = "steps", "eval_steps", "eval_returns", "best_returns", "stopped_at", "best_policies"
    assert_same_bits(*([getattr(result, name) for name in names] for result in (a, b)))


def final_state(out, steps):
    return FinalStates(out, steps).read(0, np.zeros(1, int))


@given(st.lists(st.integers(1, 3000), min_size=2, max_size=4), st.integers(1, 5000))
def test_a_longer_schedule_starts_with_the_shorter_ones_points_and_evaluations(stages, every):
    schedule = Schedule.plan(4 * stages[0], 2, 2, 64)
    for more in stages[1:]:
        longer = schedule.extended(schedule.iterations + more)
        for ends in (lambda s: s.point_ends, lambda s: s.eval_ends(every + 4)):
            before, after = (own.steps_after(ends(own)).tolist() for own in (schedule, longer))
            assert after[: len(before)] == before and after[-1] == longer.total_steps
            assert after == sorted({*after})
        schedule = longer


def test_added_seeds_are_those_of_a_run_that_always_had_them(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    few = tabular(a, 2000, 2)
    same_everything(tabular(a, 2000, 5, extend=True), tabular(b, 2000, 5))
    same_everything(
        tabular(a, 5000, 6, extend=True),
        (tabular(b, 2000, 6, extend=True), tabular(b, 5000, 6, extend=True))[1],
    )
    same_everything(jaxrl.load(a), jaxrl.load(b))

    same_everything(jaxrl.load(a / "earlier/2000-steps-2-seeds"), few)
    assert tabular(a, 2000, 2).loaded and tabular(a, 5000, 6, extend=True).loaded
    assert [path.name for path in a.glob("state-*")] == ["state-5000"]
    tabular(a, 2000, 2, overwrite=True)
    assert {path.name for path in a.iterdir() if path.is_dir()} == {"state-2000"}


def test_an_extension_that_is_stopped_resumes_and_the_shorter_result_stays(tmp_path, monkeypatch):
    a, b, steps = tmp_path / "a", tmp_path / "b", []
    short = tabular(a, 2000, 2, groups=2)
    jaxrl.write_csv(short, a / "results.csv")
    shutil.copytree(a, b)
    options = dict(extend=True, callback=lambda e: steps.append(e.step) if 0 in e.agents else None)
    for saves in (1, 6):
        with monkeypatch.context() as patch, pytest.raises(jaxrl.Interrupted):
            stop_after(patch, saves)
            tabular(a, 5000, 4, groups=2, checkpoint_seconds=0, **options)
    with pytest.warns(UserWarning, match="has not finished.* before extend"):
        same_everything(jaxrl.load(a), short)
    with pytest.raises(jaxrl.JaxrlError, match="needs the finished result"):
        tabular(a, 6000, 4, groups=2, extend=True)
    longer = tabular(a, 5000, 4, groups=2, **options)
    same_everything(longer, tabular(b, 5000, 4, groups=2, extend=True))
    assert steps == np.unique(longer.steps[0, 0])[100:].tolist()
    curves = longer.metrics["episode_return"][..., :2, :100]
    assert_same_bits(curves, short.metrics["episode_return"])
    assert (a / "earlier/2000-steps-2-seeds/results.csv").exists()


def test_a_kill_just_after_the_result_was_moved_loses_nothing(tmp_path, monkeypatch):
    short = jaxrl.run(jaxrl.QLearning(), Shop(), 400, out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(files, "write_record", lambda *_: 1 / 0)
        jaxrl.run(jaxrl.QLearning(), Shop(), 800, out=tmp_path, extend=True)
    same_result(jaxrl.run(jaxrl.QLearning(), Shop(), 400, out=tmp_path), short)
    assert jaxrl.run(jaxrl.QLearning(), Shop(), 800, out=tmp_path, extend=True).returns == 4


@pytest.mark.parametrize(
    "name, changes",
    [
        ("ppo", dict(recurrent=True)),
        (
            "dqn",
            dict(
                prioritized=True, n_step=2, buffer_size=10_000, epsilon_start=0.3, epsilon_end=0.3
            ),
        ),
        ("sac", dict(buffer_size=300)),
    ],
)
def test_without_annealing_two_stages_learn_what_one_does(name, changes, tmp_path):
    """So optimiser, replay and normalisers go on as they were, and no random number comes twice."""
    algo = small(name, anneal_learning_rate=False, **changes)
    env = jaxrl.make("Pendulum-v1", max_steps_in_episode=20) if name == "sac" else CART
    a, b, unit = tmp_path / "a", tmp_path / "b", algo.num_envs * algo.num_steps
    first, total = 40 * unit, 99 * unit
    jaxrl.run(algo, env, first, out=a, eval_episodes=2)
    jaxrl.run(algo, env, total, out=a, eval_episodes=2, extend=True)
    jaxrl.run(algo, env, total, out=b, eval_episodes=2)
    ours, theirs = final_state(a, total), final_state(b, total)
    if name != "dqn":
        return assert_same_bits(
            *({n: x for n, x in s.items() if ".agent." in n} for s in (ours, theirs))
        )
    # The longer run's deeper sum tree takes other random numbers, so only its rules are checked.
    prefix = "states.agent.state."
    assert ours[f"{prefix}replay.size"] == total == ours[f"{prefix}replay.items.reward"].sum()
    levels = [x[0] for n, x in sorted(ours.items()) if ".levels." in n]
    assert len(levels) == 3 and (levels[-1].ravel()[:total] > 0).all()
    np.testing.assert_allclose([level.sum() for level in levels], levels[-1].sum(), rtol=1e-5)


def test_schedules_follow_the_new_budget(tmp_path):
    class Clocked(jaxrl.QLearning):
        def update(self, state, batch, noise, clock):
            return state, {"progress": jnp.asarray(clock.progress)}

    jaxrl.run(Clocked(num_envs=1), Shop(), 4, out=tmp_path)
    result = jaxrl.run(Clocked(num_envs=1), Shop(), 8, out=tmp_path, extend=True)
    assert (8 * result.metrics["progress"]).tolist() == [[0, 2, 4, 6, 4, 5, 6, 7]]


def test_agents_that_had_stopped_stay_as_they_were(tmp_path):
    algo = jaxrl.QLearning(learning_rate=0.5, epsilon_start=0.05)
    options = dict(num_seeds=32, eval_every=500, stop_at=-25, out=tmp_path)
    short = jaxrl.run(algo, MAZE, 4000, **options)
    longer = jaxrl.run(algo, MAZE, 20_000, extend=True, **options)
    early = short.stopped_at > 0
    assert 0 < early.sum() < 32 and (longer.stopped_at[~early] > 4000).all()
    assert_same_bits(*((r.stopped_at[early], r.policies.q_values[early]) for r in (short, longer)))


def test_what_cannot_be_extended_is_refused_and_the_run_is_kept(tmp_path, monkeypatch, caplog):
    def run(steps, out=tmp_path / "a", gamma=0.9, **options):
        return jaxrl.run(
            jaxrl.QLearning(gamma=gamma, num_envs=2), Shop(), steps, out=out, **options
        )

    def refused(message, *arguments, **options):
        with pytest.raises(jaxrl.JaxrlError, match=message):
            run(*arguments, **options)

    short = run(400, num_seeds=2)
    refused("total_steps.*--extend", 800, num_seeds=2)
    refused("only total_steps and num_seeds.*gamma", 800, gamma=0.5, extend=True)
    refused("can only add.*total_steps=400", 200, extend=True)
    refused("can only add.*num_seeds=2", 800, num_seeds=1, extend=True)
    refused("at least 402", 401, extend=True)
    refused("Choose one", 800, extend=True, overwrite=True)
    refused("holds none", 800, tmp_path / "typo", extend=True)
    (state,) = tmp_path.glob("a/state-400/*.safetensors")
    state.write_bytes(state.read_bytes()[:-4] + b"oops")
    refused("is damaged", 800, extend=True)
    same_result(jaxrl.load(tmp_path / "a"), short)

    monkeypatch.setattr("jaxrl.runs.job.MAX_KEPT_BYTES", 100)
    run(400, tmp_path / "b")
    assert "kept only with --keep-state" in caplog.text
    refused("can gain seeds but not steps", 800, tmp_path / "b", extend=True)
    same_result(run(400, tmp_path / "b", num_seeds=2, extend=True), short)
    run(400, tmp_path / "c", keep_state=True)
    assert run(800, tmp_path / "c", extend=True).steps_per_agent == 800


def test_each_call_of_a_script_that_extends_can_be_repeated_or_corrected(tmp_path, monkeypatch):
    def run(steps, **options):
        return jaxrl.run(jaxrl.QLearning(), Shop(), steps, out=tmp_path, **options)

    def script():
        first = run(400, num_seeds=2, rank_by="info/time")
        later = run(800, extend=True), run(800, num_seeds=3, extend=True)
        return [(r.steps_per_agent, len(r.returns), r.rank_by) for r in (first, *later)]

    assert script() == script() == [(s, n, "info/time") for s, n in [(400, 2), (800, 2), (800, 3)]]
    with pytest.raises(jaxrl.JaxrlError, match="since been extended"):
        run(400, num_seeds=2, seed=1)
    nested = shutil.copytree(tmp_path / "state-800", tmp_path / "other/state-800")
    shutil.copy(tmp_path / "config.json", nested.parent)
    jaxrl.load(tmp_path).to_csv(tmp_path / "results.csv")
    with pytest.raises(jaxrl.Interrupted):
        run(10**6, extend=True, callback=lambda event: True)
    with pytest.raises(jaxrl.JaxrlError, match="With overwrite too"):
        run(1200, extend=True)
    assert run(1200, extend=True, overwrite=True).steps[[99, -1]].tolist() == [400, 1200]
    assert len(list(nested.iterdir())) == 4
    run(400, overwrite=True)
    assert not (tmp_path / "earlier").exists() and list(tmp_path.glob("replaced-*/**/results.csv"))
