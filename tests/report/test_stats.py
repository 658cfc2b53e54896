import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl import stats

SCORES = st.lists(st.integers(-50, 50), min_size=1, max_size=40)
NAN = float("nan")


@given(SCORES)
def test_iqm_is_scipys_trimmed_mean(scores):
    assert stats.iqm(scores) == pytest.approx(scipy.stats.trim_mean(scores, 0.25))


@given(SCORES, SCORES)
def test_probability_of_improvement_is_mann_and_whitneys_u(x, y):
    u = scipy.stats.mannwhitneyu(x, y).statistic
    assert stats.probability_of_improvement(x, y).value == pytest.approx(u / len(x) / len(y))


def test_cases_worked_by_hand():
    assert stats.iqm([[9, 1, 3, 100], [0, 0, 1, 1]]).tolist() == [6, 0.5]
    # The first task is always won, and the second is half won and half tied.
    assert stats.probability_of_improvement([[5, 6], [2, 2]], [[1, 2], [1, 2]]).value == 0.875
    assert stats.probability_of_improvement(range(6, 12), range(6)).low < 0.55
    profile = stats.performance_profile([[0, 1, 2, 3], [3, 3]], [-1, 1, 3])
    assert profile.value.tolist() == [1, 0.75, 0]
    assert stats.aggregate_iqm([[0, 1, 2, 3], [4, 5, 6, 100]]).value == pytest.approx(3.5)
    # A task with more seeds counts no more.
    assert stats.aggregate_iqm([[0] * 4, [1] * 400]).value == pytest.approx(0.5)


@pytest.mark.parametrize("seeds", [32, 3000])
def test_the_interval_is_scipys_percentile_bootstrap_widened_for_small_samples(seeds):
    scores = np.random.default_rng(0).exponential(size=seeds)
    z = np.sqrt(seeds / (seeds - 1)) * scipy.stats.t.ppf(0.975, seeds - 1)
    theirs = scipy.stats.bootstrap(
        (scores,),
        lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis),
        n_resamples=4000,
        confidence_level=2 * scipy.stats.norm.cdf(z) - 1,
        method="percentile",
        rng=0,
    ).confidence_interval
    for ours in (stats.iqm_interval(scores), stats.aggregate_iqm([scores])):
        np.testing.assert_allclose(ours[1:], theirs, atol=0.06 * (theirs.high - theirs.low))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.normal(size=size),
        lambda rng, size: rng.lognormal(size=size),
        lambda rng, size: rng.normal(400 * (rng.random(size) < 0.6), 20),
        lambda rng, size: np.minimum(rng.normal(480, 100, size), 500),
    ],
    ids=["normal", "skewed", "solved or not", "capped"],
)
def test_intervals_cover_the_true_iqm_at_every_count_of_seeds(draw):
    rng = np.random.default_rng(0)
    truth, (_, low, high) = stats.iqm(draw(rng, 10**6)), stats.iqm_interval(draw(rng, (10_000, 32)))
    assert 0.93 <= ((low <= truth) & (truth <= high)).mean() <= 0.97
    for seeds in (stats.MIN_SEEDS, 7, 15):  # The last two keep more than half, which is the worst.
        _, low, high = stats.iqm_interval(draw(rng, (4000, seeds)))
        assert ((low <= truth) & (truth <= high)).mean() >= 0.93


@pytest.mark.parametrize("seeds", [6, 256])
def test_equal_scores_claim_no_certainty(seeds):
    scores = [0.1] * seeds
    for estimate in (
        stats.iqm_interval(scores),
        stats.aggregate_iqm([scores, scores]),
        stats.probability_of_improvement(scores, scores),
        stats.rank([scores]).estimate,
    ):
        assert np.isnan(estimate[1:]).all() and np.isfinite(estimate.value)


def test_scores_come_in_any_container():
    pandas, x, y = pytest.importorskip("pandas"), [1.0, 2, 3, 9], [4.0, 0, 8, 6]
    named, late = {"a": x, "b": y}, [pandas.Series(each, index=range(5, 9)) for each in (x, y)]
    for scores in (
        named,
        named.values(),
        iter([x, y]),
        pandas.DataFrame(named),
        pandas.Series(named),
        late,
    ):
        assert stats.aggregate_iqm(scores).value == pytest.approx(3.75)
    assert stats.iqm(named).tolist() == [2.5, 5] and stats.iqm(late[0]) == stats.iqm(iter(x)) == 2.5
    assert stats.probability_of_improvement(named, {"b": y, "a": x}).value == 0.5
    with pytest.raises(jaxrl.JaxrlError, match="same tasks"):
        stats.probability_of_improvement(named, {"a": x, "c": y})


def test_the_other_intervals_cover_their_truths(monkeypatch):
    for module in (stats, stats.bootstrap):
        monkeypatch.setattr(module, "RESAMPLES", 600)
    rng, levels = np.random.default_rng(0), np.linspace(-1.5, 1.5, 31)

    def share(estimates, truth):
        return np.mean([(low <= truth) & (truth <= high) for _, low, high in estimates])

    pairs = rng.normal([[1], [0]], 1, (400, 2, 32))
    chances = [stats.probability_of_improvement(x, y) for x, y in pairs]
    profiles = [stats.performance_profile(y, levels) for _, y in pairs]
    assert 0.92 <= share(chances, scipy.stats.norm.cdf(0.5**0.5)) <= 0.97
    assert 0.92 <= share(profiles, scipy.stats.norm.sf(levels)) <= 0.97
    assert 0.92 <= share(map(stats.aggregate_iqm, pairs), 0.5) <= 0.97


def test_a_diverged_agent_counts_as_the_worst():
    assert stats.iqm([NAN, 1, 2, 3]) == 1.5 and stats.iqm([NAN, NAN, 2, 3]) == -np.inf
    assert stats.iqm_interval([NAN, 1, 2, 3, 4, 5]).low == -np.inf
    assert np.isfinite(stats.iqm_interval([NAN, *range(63)])).all()
    assert stats.probability_of_improvement([NAN], [-1e30]).value == 0
    assert stats.rank([[NAN, NAN, 9, 9], [1, 1, 1, 1]]).order.tolist() == [1, 0]


def test_leaders_are_those_that_cannot_be_told_from_the_first():
    rng = np.random.default_rng(0)
    ranking = stats.rank(rng.normal([[0], [5], [5], [2]], 1, (4, 32)))
    assert ranking.leaders.tolist() == [False, True, True, False] and ranking.order[-1] == 0
    kept = [stats.rank(rng.normal(size=(10, 32))).leaders[0] for _ in range(200)]
    assert np.mean(kept) >= 0.92
    assert stats.rank([[7.1] * 9] * 3).leaders.all()  # Rounding parts no equal scores.


def test_too_few_seeds_give_no_interval_and_no_verdict():
    assert np.isnan(stats.iqm_interval([1, 2, 3, 4, 5])[1:]).all()
    assert stats.rank([[1, 2], [100, 200]]).leaders.all()
    with pytest.raises(jaxrl.JaxrlError, match="axis of seeds"):
        stats.iqm([])
