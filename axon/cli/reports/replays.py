"""Reports a batch of replays that has ended, as lines for a person or as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from axon.cli.terminal.output import Output
from axon.core.errors import clip
from axon.core.json import as_text
from axon.core.terminal import one_line
from axon.evals.replay.report import Cost, Departure, ReplayReport, ReplayResult, build_report
from axon.runs.run import BaseRun

_MOST_SHOWN = 10  # Runs in full, in each section. The others are only named.
_MOST_CALLS = 5  # Of one run.
_LONGEST_TEXT = 100
_LONGEST_ERROR = 300
_LEAD_IN = 30  # Characters before the first difference of two texts.
_HANDLINGS = {
    "ran": "it only reads, so it ran",
    "substituted": "it got a recorded result",
    "refused": "refused",
    "omitted": "no longer called",
}


def finish_replays(output: Output, run: BaseRun) -> int:
    """Returns the exit code, which is 1 if a replay has failed where its original had not."""
    report = build_report(run.log, run.id)
    output.extra_fields = lambda: asdict(report)
    exit_code = output.finish(run, shown="\n".join(_report_lines(report, run.id)))
    is_broken = any(each.status == "failed" and each.before.error is None for each in report.results)
    return exit_code or int(is_broken)


def _report_lines(report: ReplayReport, run_id: str) -> Iterator[str]:
    counts = Counter(each.status for each in report.results)
    yield f"{one_line(report.name)}: {len(report.results):,} replayed ({run_id})"
    yield f"Outputs: {counts['same']:,} the same, {counts['changed']:,} changed, {counts['failed']:,} failed"
    if report.deleted:
        yield f"Left out, because they have been deleted: {report.deleted:,}"
    yield from _model_lines(report.results)
    yield from _cost_lines(report.cost, len(report.results))
    if report.rubric:
        yield from _judge_lines(report)
    yield from _section("Changed", [each for each in report.results if each.status == "changed"])
    yield from _section("Failed", [each for each in report.results if each.status == "failed"])
    only_calls = [each for each in report.results if each.status == "same" and each.calls]
    yield from _section("The same output, from other calls", only_calls)
    yield from _call_counts(report.results)


def _model_lines(results: Sequence[ReplayResult]) -> Iterator[str]:
    before = ", ".join(sorted({model for each in results for model in each.models_before}))
    after = ", ".join(sorted({model for each in results for model in each.models_after}))
    if before or after:
        yield one_line(f"Models: {before or 'none'} before, {after or 'none'} now")


def _cost_lines(cost: Cost, total: int) -> Iterator[str]:
    if not cost.n:
        return
    before, after = cost.before, cost.after
    yield f"Tokens: {before.tokens:,} before, {after.tokens:,} now{_change(before.tokens, after.tokens)}"
    dollars = ["unknown" if each.cost_usd is None else f"${each.cost_usd:.4f}" for each in (before, after)]
    yield f"Cost: {dollars[0]} before, {dollars[1]} now{_change(before.cost_usd, after.cost_usd)}"
    if cost.n < total:
        yield f"  Both are of the {cost.n:,} that succeeded both times."


def _change(before: float | None, after: float | None) -> str:
    return f" ({after / before - 1:+.0%})" if before and after is not None else ""


def _judge_lines(report: ReplayReport) -> Iterator[str]:
    judged = report.judged
    if judged:
        verdict = "It is better" if judged.difference > 0 else "It is worse"
        if judged.could_be_chance:
            verdict = "The difference could be chance" if judged.fixed or judged.broken else "No verdict has changed"
        yield f"Judge: {judged.passed_before:,} of {judged.n:,} passed before, {judged.passed_after:,} now"
        yield f"  {judged.difference:+.3f} ({judged.low:+.3f} to {judged.high:+.3f}), p = {judged.p:.2g}. {verdict}."
    if unscored := len(report.results) - (judged.n if judged else 0):
        yield f"Unscored, because a run met an outage or the judge gave no verdict: {unscored:,}"
    if error := next((each.judge_error for each in report.results if each.judge_error), None):
        yield f"  The judge's first error: {one_line(clip(error, _LONGEST_ERROR))}"


def _section(title: str, results: Sequence[ReplayResult]) -> Iterator[str]:
    """Those that the judge finds broken come first."""
    if not results:
        return
    yield ""
    yield f"{title} ({len(results):,}):"
    ordered = sorted(results, key=lambda each: _verdict(each) != "broken")
    for number, result in enumerate(ordered):
        yield f"  {result.original_id}, replayed as {result.replay_id}{(word := _verdict(result)) and f': {word}'}"
        if number < _MOST_SHOWN:
            yield from (f"    {line}" for line in _details(result))
    if len(results) > _MOST_SHOWN:
        yield "  --json has all of them in full."


def _verdict(result: ReplayResult) -> str:
    words: dict[tuple[bool | None, bool | None], str] = {(True, False): "broken", (False, True): "fixed"}
    return words.get((result.passed_before, result.passed_after), "")


def _details(result: ReplayResult) -> Iterator[str]:
    if result.status == "changed":
        before, after = _where_they_differ(result.before.text, result.after.text)
        yield f"- {before}"
        yield f"+ {after}"
    elif result.status == "failed":
        yield one_line(clip(result.after.error or "", _LONGEST_ERROR))
    for call in result.calls[:_MOST_CALLS]:
        yield from _call_lines(call)
    if len(result.calls) > _MOST_CALLS:
        yield f"and {len(result.calls) - _MOST_CALLS:,} more calls"


def _call_lines(call: Departure) -> Iterator[str]:
    if call.recorded_args is None:
        args = "" if call.args is None else f" {one_line(clip(as_text(call.args), _LONGEST_TEXT))}"
        yield f"{one_line(call.name)}{args}: {_HANDLINGS[call.handling]}"
        return
    before, after = _where_they_differ(as_text(call.recorded_args), as_text(call.args))
    yield f"{one_line(call.name)} had other arguments:"
    yield f"  - {before}"
    yield f"  + {after}"


def _where_they_differ(before: str, after: str) -> list[str]:
    """Each text on one line. Long ones are shown from a little before their first difference."""
    start = 0
    if max(len(before), len(after)) > _LONGEST_TEXT:
        differing = (index for index, (old, new) in enumerate(zip(before, after, strict=False)) if old != new)
        start = max(next(differing, min(len(before), len(after))) - _LEAD_IN, 0)
    return [("..." if start else "") + one_line(clip(text[start:], _LONGEST_TEXT)) for text in (before, after)]


def _call_counts(results: Sequence[ReplayResult]) -> Iterator[str]:
    counts = Counter((call.name, call.handling) for result in results for call in result.calls)
    if counts:
        yield ""
        yield "Calls with no recorded answer, and writes that were left out:"
    for (name, handling), count in counts.most_common():
        yield f"  {count:,} of {one_line(name)}: {_HANDLINGS[handling]}"
