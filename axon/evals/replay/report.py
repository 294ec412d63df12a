"""What a batch of replays has found. It is read from the log each time, so it quotes nothing that has been erased."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from axon.core.entries import Call, Handling, Replayed, Usage
from axon.core.json import canonical
from axon.evals.records import models_that_replied
from axon.evals.replay.batch import read_replays
from axon.evals.replay.past import Outcome, PastRun
from axon.evals.statistics import mcnemar
from axon.store.log import Log

Status = Literal["same", "changed", "failed"]


class Departure(Struct, frozen=True):
    """A request of a replay that had no recorded answer, or a write of the original that the replay left out."""

    name: str
    args: Any
    handling: Handling | Literal["omitted"]
    recorded_args: Any = None  # Of the call whose result it was given.


class ReplayResult(Struct, frozen=True):
    """One past run beside its replay. A replay that fails just as the original did is the `same`."""

    original_id: str
    replay_id: str
    status: Status
    before: Outcome
    after: Outcome
    calls: list[Departure]
    usage_before: Usage
    usage_after: Usage
    passed_before: bool | None
    passed_after: bool | None
    judge_error: str | None
    models_before: list[str]
    models_after: list[str]


class Cost(Struct, frozen=True):
    """What the `n` runs that succeeded both times have used. One that failed early would only look cheap."""

    n: int
    before: Usage
    after: Usage


class Judged(Struct, frozen=True):
    """A rubric's verdicts on the `n` runs that have one both times, compared by McNemar's test."""

    n: int
    passed_before: int
    passed_after: int
    difference: float
    low: float | None
    high: float | None
    p: float
    could_be_chance: bool
    fixed: list[str]
    broken: list[str]


class ReplayReport(Struct, frozen=True):
    """The results, the oldest first. `changed` and `failed` have the ids of originals. `deleted` counts those gone."""

    name: str
    changed: list[str]
    failed: list[str]
    deleted: int
    cost: Cost
    rubric: str | None
    judged: Judged | None
    results: list[ReplayResult]


def build_report(log: Log, batch_id: str) -> ReplayReport:
    plan, replayed = read_replays(log, batch_id)
    results = [result for id in plan.runs if id in replayed and (result := _result(log, replayed[id]))]
    return ReplayReport(
        name=plan.name,
        changed=[each.original_id for each in results if each.status == "changed"],
        failed=[each.original_id for each in results if each.status == "failed"],
        deleted=len(plan.runs) - len(results),
        cost=_cost(results),
        rubric=plan.judge,
        judged=_judged(results),
        results=results,
    )


def _result(log: Log, replayed: Replayed) -> ReplayResult | None:
    original = PastRun.read(log, replayed.original_id)
    replay = PastRun.read(log, replayed.replay_id)
    if not (original and replay and replay.end):
        return None
    before = original.outcome
    after = replay.outcome
    calls = [Departure(each.name, each.args, each.handling, each.recorded_args) for each in replay.unrecorded]
    if after.error is None:  # One that failed never got as far as the rest.
        calls += _omitted(original, replayed.omitted)
    failed_judge = PastRun.read(log, replayed.failed_judge_id) if replayed.failed_judge_id else None
    return ReplayResult(
        original_id=original.id,
        replay_id=replay.id,
        status=_status(before, after),
        before=before,
        after=after,
        calls=calls,
        usage_before=replayed.usage_before,
        usage_after=replay.end.usage,
        passed_before=replayed.passed_before,
        passed_after=replayed.passed_after,
        judge_error=failed_judge.outcome.error if failed_judge else None,
        models_before=models_that_replied(original.entries),
        models_after=models_that_replied(replay.entries),
    )


def _status(before: Outcome, after: Outcome) -> Status:
    if canonical(before) == canonical(after):
        return "same"
    return "changed" if after.error is None else "failed"


def _omitted(original: PastRun, call_ids: Sequence[str]) -> list[Departure]:
    calls = {each.payload.call_id: each.payload for each in original.entries if isinstance(each.payload, Call)}
    return [Departure(calls[id].tool, calls[id].args, "omitted") for id in call_ids]


def _cost(results: Sequence[ReplayResult]) -> Cost:
    succeeded = [each for each in results if each.before.error is None and each.after.error is None]
    before = sum((each.usage_before for each in succeeded), Usage())
    after = sum((each.usage_after for each in succeeded), Usage())
    return Cost(len(succeeded), before, after)


def _judged(results: Sequence[ReplayResult]) -> Judged | None:
    scored = [each for each in results if each.passed_before is not None and each.passed_after is not None]
    if not scored:
        return None
    fixed = [each.original_id for each in scored if each.passed_after and not each.passed_before]
    broken = [each.original_id for each in scored if each.passed_before and not each.passed_after]
    test = mcnemar(len(fixed), len(broken), len(scored))
    return Judged(
        n=len(scored),
        passed_before=sum(bool(each.passed_before) for each in scored),
        passed_after=sum(bool(each.passed_after) for each in scored),
        difference=test.difference,
        low=test.low,
        high=test.high,
        p=test.p,
        could_be_chance=test.could_be_chance,
        fixed=fixed,
        broken=broken,
    )
