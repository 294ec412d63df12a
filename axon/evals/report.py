"""An eval's report: each score's mean and interval, and a comparison of two sets of attempts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import Usage
from axon.evals import statistics
from axon.evals.records import Attempt, Plan, Score, find_plan, read_attempts
from axon.store.log import Log

Verdict = Literal["better", "worse", "could be chance"]
_ROUNDING = 1e-9


class ScoreSummary(Struct, frozen=True):
    """A score's mean over `n` cases, with its 95% interval. `unscored` counts the attempts that have no value."""

    kind: Literal["bool", "number"]
    mean: float | None
    low: float | None
    high: float | None
    n: int
    unscored: int


class ModelResult(Struct, frozen=True):
    """How one model did. The cost and the times leave out the scorers.

    `failed` counts the attempts that raised, and `outages` those of them whose provider was down or busy.
    """

    model: str
    answered_by: list[str]
    cases: int
    attempts: int
    failed: int
    outages: int
    scores: dict[str, ScoreSummary]
    cost_usd: float | None
    tokens: int
    median_ms: float | None
    p95_ms: float | None


class ScoreComparison(Struct, frozen=True):
    """How a score has changed, on the `n` cases that have it both times. `fixed` and `broken` are ids of cases."""

    difference: float
    low: float | None
    high: float | None
    p: float
    verdict: Verdict
    n: int
    fixed: list[str]
    broken: list[str]


class Shortfall(Struct, frozen=True):
    """A mean that is below its `--min`. A score for which no scorer has given a value is below any.

    In this mean, the `unjudged` attempts count as failed: those that are unscored because a scorer's model failed.
    """

    model: str
    score: str
    mean: float | None
    minimum: float
    unjudged: int


class Report(Struct, frozen=True):
    """What an eval has found. It compares the last of its `results` with the `baseline`, or else with the first."""

    name: str
    repeat: int
    results: list[ModelResult]
    against: str | None
    baseline: ModelResult | None
    comparison: dict[str, ScoreComparison]
    below_minimum: list[Shortfall]


def build_report(log: Log, plan: Plan, attempts: Sequence[Attempt]) -> Report:
    groups = [_of_variant(attempts, variant) for variant in range(len(plan.models))]
    before = groups[0] if len(groups) > 1 else []
    earlier = find_plan(log, plan.against) if plan.against else None  # It may have been pruned since.
    if plan.against and earlier:
        before = _of_variant(read_attempts(log, plan.against, earlier), plan.against_variant)
    every = [*before, *attempts]
    scales = {name: Scale(name, every) for name in (*plan.scores, *(earlier.scores if earlier else ()))}

    results = [_summarise(plan, variant, group, scales) for variant, group in enumerate(groups)]
    comparisons = {name: _compare(scales[name], before, groups[-1]) for name in plan.scores} if before else {}
    shortfalls = (
        _shortfall(result.model, scales[name], group, minimum)
        for result, group in zip(results, groups, strict=True)
        for name, minimum in plan.minimums.items()
    )
    return Report(
        name=plan.name,
        repeat=plan.repeat,
        results=results,
        against=plan.against,
        baseline=_summarise(earlier, plan.against_variant, before, scales) if earlier else None,
        comparison={name: comparison for name, comparison in comparisons.items() if comparison},
        below_minimum=[shortfall for shortfall in shortfalls if shortfall],
    )


def _of_variant(attempts: Sequence[Attempt], variant: int) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.variant == variant]


class Scale:
    """Turns the values that one score has in some attempts into numbers.

    Among numbers, false is a failure. So that it never flatters, it counts as 0, or as twice the lowest number
    if that is negative.
    """

    def __init__(self, name: str, attempts: Sequence[Attempt]) -> None:
        self.name = name
        numbers = [value for each in attempts if isinstance(value := each.scores.get(name), float)]
        self.is_bool = not numbers
        self._failure = 2 * min([0.0, *numbers])

    def number(self, value: Score) -> float | None:
        if value is None:
            return None
        return self._failure if value is False else float(value)

    def means_by_case(self, attempts: Sequence[Attempt]) -> dict[str, float]:
        """The mean of each case's repeats, by its key. A case that is unscored each time is left out."""
        values = defaultdict(list)
        for attempt in attempts:
            if (number := self.number(attempt.scores.get(self.name))) is not None:
                values[attempt.key].append(number)
        return {key: fmean(numbers) for key, numbers in values.items()}


def _summarise(plan: Plan, variant: int, attempts: Sequence[Attempt], scales: Mapping[str, Scale]) -> ModelResult:
    answered_by = sorted({model for attempt in attempts for model in attempt.answered_by})
    usage = sum((attempt.usage for attempt in attempts), Usage())
    times = sorted(attempt.duration_ms for attempt in attempts if attempt.error is None)
    return ModelResult(
        model=plan.label(variant, answered_by),
        answered_by=answered_by,
        cases=len({attempt.key for attempt in attempts}),
        attempts=len(attempts),
        failed=len(attempts) - len(times),
        outages=sum(attempt.is_outage for attempt in attempts),
        scores={name: _summarise_score(scales[name], attempts) for name in plan.scores},
        cost_usd=usage.cost_usd,
        tokens=usage.tokens,
        median_ms=statistics.percentile(times, 0.5) if times else None,
        p95_ms=statistics.percentile(times, 0.95) if times else None,
    )


def _summarise_score(scale: Scale, attempts: Sequence[Attempt]) -> ScoreSummary:
    means = list(scale.means_by_case(attempts).values())
    unscored = sum(attempt.scores[scale.name] is None for attempt in attempts)
    if not means:
        return ScoreSummary("bool", None, None, None, 0, unscored)
    estimate = statistics.wilson(sum(means), len(means)) if scale.is_bool else statistics.t_interval(means)
    kind: Literal["bool", "number"] = "bool" if scale.is_bool else "number"
    return ScoreSummary(kind, estimate.mean, estimate.low, estimate.high, len(means), unscored)


def _compare(scale: Scale, before: Sequence[Attempt], after: Sequence[Attempt]) -> ScoreComparison | None:
    """Attempts that met an outage are left out, or a provider's bad hour would pass for a worse model."""
    before = [attempt for attempt in before if not attempt.is_outage]
    after = [attempt for attempt in after if not attempt.is_outage]
    both = [*before, *after]
    old = scale.means_by_case(before)
    changes = {key: mean - old[key] for key, mean in scale.means_by_case(after).items() if key in old}
    if not changes:
        return None
    ids = {attempt.key: attempt.id for attempt in after}
    fixed = [ids[key] for key, change in changes.items() if change > 0]
    broken = [ids[key] for key, change in changes.items() if change < 0]
    if scale.is_bool and not any(attempt.repeat > 1 for attempt in both):
        found = statistics.mcnemar(len(fixed), len(broken), len(changes))
    else:
        found = statistics.paired_bootstrap(list(changes.values()))
    return ScoreComparison(
        found.difference, found.low, found.high, found.p, _verdict(found), len(changes), fixed, broken
    )


def _verdict(found: statistics.Difference) -> Verdict:
    if found.could_be_chance:
        return "could be chance"
    return "better" if found.difference > 0 else "worse"


def _shortfall(model: str, scale: Scale, attempts: Sequence[Attempt], minimum: float) -> Shortfall | None:
    name = scale.name
    unjudged = [replace(each, scores={name: False}) for each in attempts if each.lacks_verdict(name)]
    has_value = any(not each.error and name not in each.problems and each.scores[name] is not None for each in attempts)
    mean = fmean(scale.means_by_case([*attempts, *unjudged]).values()) if has_value else None
    if mean is not None and mean >= minimum - _ROUNDING * abs(minimum):
        return None
    return Shortfall(model, name, mean, minimum, len(unjudged))
