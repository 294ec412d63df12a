"""An eval's report as lines for a person: the scores with their intervals drawn, a comparison, and the worst cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from axon.cli.terminal.results import table
from axon.core.entries import Usage
from axon.core.errors import clip
from axon.core.json import as_text
from axon.core.terminal import one_line
from axon.evals.records import Attempt
from axon.evals.report import ModelResult, Report, Scale, ScoreComparison, ScoreSummary, Shortfall

_BAR_COLUMNS = 21
_WORST_CASES = 5  # Of each model.
_MOST_IDS = 10
_LONGEST_ID = 40
_LONGEST_OUTPUT = 60
_LONGEST_ERROR = 300
_NOTHING = "-"

Labelled = tuple[str, ModelResult]


def report_lines(report: Report, attempts: Sequence[Attempt], run_id: str, usage: Usage) -> Iterator[str]:
    rows = _labelled(report)
    repeats = f", {report.repeat} times each" if report.repeat > 1 else ""
    yield f"{report.name}: {_count(report.results[0].cases, 'case')}{repeats} ({run_id})"
    yield ""
    yield from _score_table(report, rows)
    yield ""
    yield from _cost_table(rows)
    yield from _caveats(rows)
    if usage.tokens > sum(result.tokens for result in report.results):
        yield f"In all, with the scorers: {usage.tokens:,} tokens, cost {_dollars(usage.cost_usd)}."
    if len(rows) > 1:
        yield ""
        yield f"From {rows[0][0]} to {rows[1][0]}:"
        for name in report.results[-1].scores:
            yield from _comparison_lines(name, report.comparison.get(name), report.results[-1])
    for variant, result in enumerate(report.results):
        own = [attempt for attempt in attempts if attempt.variant == variant]
        if lines := _worst_cases(result, own):
            yield ""
            yield f"The worst cases of {result.model} (see `axon trace RUN`):"
            yield from lines


def describe_shortfall(shortfall: Shortfall) -> str:
    found = "no scored case" if shortfall.mean is None else f"a mean of {shortfall.mean:.6g}"
    said = f"{shortfall.score} has {found} on {shortfall.model}, and its minimum is {shortfall.minimum:g}."
    if shortfall.unjudged:
        said += (
            f" The scorer's model gave no verdict on {_count(shortfall.unjudged, 'attempt')}, counted here as failed."
        )
    return said


def _labelled(report: Report) -> list[Labelled]:
    if report.baseline is None:
        return [(result.model, result) for result in report.results]
    return [(f"{report.baseline.model} before", report.baseline), (f"{report.results[0].model} now", report.results[0])]


def _score_table(report: Report, rows: Sequence[Labelled]) -> list[str]:
    cells = [["Score", "Model", "Mean", "95% interval", "", "Cases"]]
    for name in report.results[0].scores:
        scores = [(label, result.scores[name]) for label, result in rows if name in result.scores]
        ends = [end for _, score in scores for end in (score.low, score.mean, score.high) if end is not None]
        axis = min([0, *ends]), max([1, *ends])
        for label, score in scores:
            count = f"{score.n:,} ({score.unscored:,} unscored)" if score.unscored else f"{score.n:,}"
            cells.append([name, label, _number(score.mean), _interval(score), _bar(score, *axis), count])
    if len(rows) == 1:
        cells = [[name, *rest] for name, _, *rest in cells]
    return table(cells)


def _bar(score: ScoreSummary, start: float, end: float) -> str:
    """The interval and the mean, on an axis from `start` to `end`."""
    if score.mean is None:
        return ""

    def column(value: float) -> int:
        return round((value - start) / (end - start) * (_BAR_COLUMNS - 1))

    marks = ["·"] * _BAR_COLUMNS
    if score.low is not None and score.high is not None:
        for index in range(column(score.low), column(score.high) + 1):
            marks[index] = "━"
    marks[column(score.mean)] = "●"
    return "".join(marks)


def _cost_table(rows: Sequence[Labelled]) -> list[str]:
    cells = [
        [
            label,
            f"{result.failed:,} of {result.attempts:,}",
            f"{result.tokens:,}",
            _dollars(result.cost_usd),
            _seconds(result.median_ms),
            _seconds(result.p95_ms),
        ]
        for label, result in rows
    ]
    return table([["Model", "Raised", "Tokens", "Cost", "Median", "p95"], *cells])


def _caveats(rows: Sequence[Labelled]) -> Iterator[str]:
    for label, result in rows:
        if result.answered_by and " + ".join(result.answered_by) != result.model:
            yield f"{label}: the replies came from {', '.join(result.answered_by)}."
        if result.outages:
            attempts = _count(result.outages, "attempt")
            yield f"{label}: the provider was unavailable for {attempts}. Those count as failed, but in no comparison."


def _comparison_lines(name: str, comparison: ScoreComparison | None, result: ModelResult) -> Iterator[str]:
    if comparison is None:
        yield f"  {name}: no case has this score both times."
        return
    verdict = (
        "The difference could be chance" if comparison.verdict == "could be chance" else f"It is {comparison.verdict}"
    )
    if not comparison.fixed and not comparison.broken:
        verdict = "No case has changed"
    change = f"{_number(comparison.difference, '+')} ({_interval(comparison, '+')})"
    yield f"  {name}: {change}, p = {comparison.p:.2g}. {verdict}."
    if comparison.n < result.cases:
        yield f"    That is on the {_count(comparison.n, 'case')} with the same fields and a score both times."
    for word, ids in (("Fixed", comparison.fixed), ("Broken", comparison.broken)):
        if ids:
            more = ", ..." if len(ids) > _MOST_IDS else ""
            yield f"    {word} ({len(ids):,}): {', '.join(map(_id, ids[:_MOST_IDS]))}{more}"


def _worst_cases(result: ModelResult, attempts: Sequence[Attempt]) -> list[str]:
    """Those that raised come first, and then those furthest from the best. Each case is shown by its worst attempt."""
    losses = _losses(result, attempts)
    by_case = defaultdict(list)
    for attempt in attempts:
        if attempt.error or attempt.problems or losses[attempt.run_id]:
            by_case[attempt.key].append(attempt)

    def badness(some: Sequence[Attempt]) -> tuple[bool, bool, float]:
        has_error = any(each.error for each in some)
        return has_error, any(each.problems for each in some), sum(losses[each.run_id] for each in some)

    worst = sorted(by_case.values(), key=badness, reverse=True)
    shown = [max(some, key=lambda attempt: badness([attempt])) for some in worst[:_WORST_CASES]]
    lines = []
    for attempt, heading in zip(shown, table([[_id(each.id), each.run_id] for each in shown]), strict=True):
        lines += [f"  {heading}", *(f"    {line}" for line in describe_attempt(attempt))]
    if len(worst) > len(shown):
        lines.append(f"  and {len(worst) - len(shown):,} more, which --json lists.")
    return lines


def _losses(result: ModelResult, attempts: Sequence[Attempt]) -> dict[str, float]:
    """How far each attempt is from the best, by its run's id. Each score adds from 0 to 1."""
    losses: dict[str, float] = defaultdict(float)
    for name in result.scores:
        scale = Scale(name, attempts)
        numbers = {each.run_id: number for each in attempts if (number := scale.number(each.scores[name])) is not None}
        ends = [0, 1] if scale.is_bool else numbers.values()
        best, worst = max(ends), min(ends)
        for run_id, number in numbers.items():
            losses[run_id] += (best - number) / (best - worst) if number < best else 0
    return losses


def describe_attempt(attempt: Attempt) -> list[str]:
    """Why an attempt raised, or else its scores and its output."""
    if attempt.error:
        return [f"Raised: {one_line(clip(attempt.error, _LONGEST_ERROR))}"]
    scores = ", ".join(f"{name} {_score(value)}" for name, value in attempt.scores.items())
    output = one_line(clip(as_text(attempt.output), _LONGEST_OUTPUT))
    problems = [f"score_{name}: {one_line(clip(text, _LONGEST_ERROR))}" for name, text in attempt.problems.items()]
    return [f"{scores}: {output}", *problems]


def _score(value: bool | float | None) -> str:
    if value is None:
        return "unscored"
    return str(value).lower() if isinstance(value, bool) else f"{value:.4g}"


def _interval(estimate: ScoreSummary | ScoreComparison, sign: str = "") -> str:
    if estimate.low is None:
        return _NOTHING
    return f"{_number(estimate.low, sign)} to {_number(estimate.high, sign)}"


def _number(value: float | None, sign: str = "") -> str:
    if value is None:
        return _NOTHING
    is_ordinary = value == 0 or 0.001 <= abs(value) < 1e6
    return format(value, f"{sign}.3f" if is_ordinary else f"{sign}.2e")


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}"


def _seconds(ms: float | None) -> str:
    return _NOTHING if ms is None else f"{ms / 1000:.2f} s"


def _id(id: str) -> str:
    return one_line(clip(id, _LONGEST_ID))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
