"""What the log holds of an eval. Its root run has the `Plan`, and each run below that is one `Attempt` at a case."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from axon.core import entries
from axon.core.entries import Usage
from axon.core.errors import NotFound, clip
from axon.store import eval_attempts, queries
from axon.store.log import Log

Score = bool | float | None  # None is unscored.


class Plan(Struct, frozen=True, kw_only=True):
    """How an eval was asked for: the arguments of its root run. A model of None is each agent's own."""

    name: str
    digest: str
    scores: list[str]
    models: list[str | None]
    project_model: str | None
    repeat: int
    concurrency: int
    minimums: dict[str, float]
    against: str | None = None
    against_variant: int = 0
    junit: str | None = None

    def label(self, variant: int, answered_by: Sequence[str]) -> str:
        """The model that was asked for, or else those that have answered."""
        return self.models[variant] or " + ".join(answered_by) or self.project_model or "the agents' models"


class Assignment(Struct, frozen=True):
    """What one attempt is to do: the arguments of its run. `variant` is the index of its model in the plan."""

    id: str
    key: str
    variant: int
    repeat: int
    case: Any

    @property
    def slot(self) -> tuple[str, int, int]:
        """Two attempts have the same slot only if a resume has made the second."""
        return self.key, self.variant, self.repeat


class Scored(Struct, frozen=True):
    """The output of an attempt's run. `usage` and `duration_ms` leave out the scorers.

    `problems` says, by score, why its scorer gave no value. `answered_by` names the models that replied.
    """

    output: Any
    scores: dict[str, Score]
    problems: dict[str, str]
    usage: Usage
    duration_ms: int
    answered_by: list[str]


class Attempt(Assignment, frozen=True):
    """One case, run once on one model. One that raised has its `error`, and false for every score."""

    run_id: str
    output: Any
    scores: dict[str, Score]
    problems: dict[str, str]
    error: str | None
    is_outage: bool  # Its error is that the provider was down or busy.
    usage: Usage
    duration_ms: int
    answered_by: list[str]

    def lacks_verdict(self, score: str) -> bool:
        """Whether it is unscored because the scorer's model has failed, and not by the scorer's choice."""
        return self.scores[score] is None and score in self.problems


def models_that_replied(stored: Iterable[entries.Entry]) -> list[str]:
    replies = (entry.payload for entry in stored if isinstance(entry.payload, entries.Reply))
    return sorted({reply.model for reply in replies} - {entries.CLIENT})


def find_plan(log: Log, run_id: str) -> Plan | None:
    """None means that the run is not that of an eval's file."""
    start = queries.start(log, run_id)
    return plan_of(start) if start else None


def read_plan(log: Log, run_id: str) -> Plan:
    if plan := find_plan(log, run_id):
        return plan
    raise NotFound(f"There is no eval {clip(run_id, 80)!r} of a file in evals/. `axon runs --evals` lists them.")


def plan_of(start: entries.Start) -> Plan | None:
    evaluation = start.launch and start.launch.evaluation
    return msgspec.convert(start.args, Plan) if evaluation and evaluation.has_file else None


def read_attempts(log: Log, run_id: str, plan: Plan, *, only_final: bool = False) -> list[Attempt]:
    """The attempts that have ended, in the order of their start.

    With `only_final`, those are left out that a resume makes again, as after an outage or a spent budget.
    """
    log.flush()
    assignments: dict[str, Assignment] = {}
    attempts: dict[tuple[str, int, int], Attempt] = {}
    for entry in eval_attempts.starts_and_ends(log, run_id):
        payload = entry.payload
        if isinstance(payload, entries.Start):
            assignments[entry.run_id] = msgspec.convert(payload.args, Assignment)
        elif isinstance(payload, entries.End) and not payload.cut and (_is_final(payload) or not only_final):
            assignment = assignments[entry.run_id]
            attempts[assignment.slot] = _attempt(entry.run_id, assignment, payload, plan)
    places = {id: place for place, id in enumerate(assignments)}
    return sorted(attempts.values(), key=lambda attempt: places[attempt.run_id])


def _is_final(end: entries.End) -> bool:
    return isinstance(end, entries.Complete) or (isinstance(end, entries.Error) and not end.resumable)


def _attempt(run_id: str, assignment: Assignment, end: entries.End, plan: Plan) -> Attempt:
    if isinstance(end, entries.Complete):
        scored = msgspec.convert(end.output, Scored)
        error = None
    else:
        assert isinstance(end, entries.Error | entries.Abort)
        scored = Scored(None, dict.fromkeys(plan.scores, False), {}, end.usage, end.duration_ms, [])
        error = (end.error or end.error_type) if isinstance(end, entries.Error) else end.reason
    is_outage = isinstance(end, entries.Error) and end.is_outage
    return Attempt(**asdict(assignment), **asdict(scored), run_id=run_id, error=error, is_outage=is_outage)
