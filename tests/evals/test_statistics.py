"""The intervals and tests, beside scipy's, and how often they take two equal models for different."""

from random import Random

import numpy as np
import pytest
from msgspec.structs import asdict
from scipy import stats

from axon.core.entries import Usage
from axon.evals import statistics
from axon.evals.records import Attempt, Plan, Scored
from axon.evals.report import build_report


@pytest.mark.parametrize("n", [1, 2, 7, 50, 2000])
def test_the_wilson_interval_is_scipys(n):
    for successes in {0, 1, n // 3, n - 1, n}:
        expected = stats.binomtest(successes, n).proportion_ci(method="wilson")
        found = statistics.wilson(successes, n)
        assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize("n", [2, 3, 4, 5, 30, 31, 2000])
def test_the_t_interval_is_scipys(n):
    values = np.random.default_rng(n).exponential(3, n).tolist()
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    found = statistics.t_interval(values)
    assert (found.low, found.high) == pytest.approx(tuple(expected), rel=1e-9)


@pytest.mark.parametrize(("fixed", "broken"), [(1, 0), (5, 0), (6, 0), (3, 3), (2, 11), (900, 1000), (1500, 2)])
def test_mcnemars_p_is_scipys_exact_binomial(fixed, broken):
    expected = stats.binomtest(fixed, fixed + broken).pvalue
    assert statistics.mcnemar(fixed, broken, 2000).p == pytest.approx(expected, rel=1e-9, abs=1e-300)


def test_the_interval_of_a_paired_difference_covers_the_true_one():
    random = np.random.default_rng(1)
    for n in (10, 50, 500):
        tables = random.multinomial(n, [0.15, 0.05, 0.8], size=2000).tolist()
        found = [statistics.mcnemar(fixed, broken, n) for fixed, broken, _ in tables]
        assert sum(each.low <= 0.1 <= each.high for each in found) / len(found) > 0.94


@pytest.mark.parametrize("n", [12, 80])
def test_resampling_agrees_with_scipys_and_is_the_same_each_time(n):
    changes = np.random.default_rng(n).normal(0.2, 1, n)
    found = statistics.paired_bootstrap(changes.tolist())

    interval = stats.bootstrap([changes], np.mean, method="percentile", rng=1).confidence_interval
    test = stats.permutation_test([changes], np.mean, permutation_type="samples", rng=1)
    assert (found.low, found.high) == pytest.approx(tuple(interval), abs=0.03 * (interval.high - interval.low))
    assert found.p == pytest.approx(test.pvalue, abs=1e-9 if n == 12 else 0.02)
    assert statistics.paired_bootstrap(changes.tolist()[::-1]) == found


def simulate(random, cases, repeat, *, numbers=False, lead=0.0):
    """The verdict on two models. Each finds some cases harder than the other does, so its repeats are alike."""
    plan = Plan(
        name="e",
        digest="",
        scores=["s"],
        models=["a", "b"],
        project_model=None,
        repeat=repeat,
        concurrency=1,
        minimums={},
    )
    attempts = []
    for case in map(str, range(cases)):
        ease = random.random()
        for variant in (0, 1):
            chance = ease + random.uniform(-0.5, 0.5) + lead * variant
            for number in range(1, repeat + 1):
                score = random.gauss(chance, 0.1) if numbers else random.random() < chance
                scored = asdict(Scored(None, {"s": score}, {}, Usage(), duration_ms=0, answered_by=[]))
                attempts.append(Attempt(case, case, variant, number, {}, "", error=None, is_outage=False, **scored))
    return build_report(None, plan, attempts).comparison["s"].verdict


@pytest.mark.parametrize(
    ("cases", "repeat", "numbers"), [(40, 1, False), (4, 5, False), (25, 5, False), (4, 1, True), (20, 2, True)]
)
def test_equal_models_are_seldom_called_different(monkeypatch, cases, repeat, numbers):
    monkeypatch.setattr(statistics, "_MOST_RESAMPLES", 199)  # Only to save time.
    random = Random(7)
    verdicts = [simulate(random, cases, repeat, numbers=numbers) for _ in range(300)]
    assert verdicts.count("better") / len(verdicts) <= 0.05
    assert verdicts.count("worse") / len(verdicts) <= 0.05


@pytest.mark.parametrize("repeat", [1, 3])
def test_a_better_model_is_called_better(repeat):
    assert simulate(Random(7), 150, repeat, lead=0.3) == "better"
