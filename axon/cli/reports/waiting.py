"""`axon approvals` and `axon events`: what waits for a person, and what waits for a run."""

from argparse import Namespace
from collections.abc import Iterator

from msgspec.structs import asdict

from axon.cli.terminal.results import Result, format_time, table
from axon.core.errors import clip
from axon.core.ids import root_of
from axon.core.json import as_text, to_json
from axon.core.terminal import escape_controls, escape_invisible, one_line
from axon.runtime.open_project import OpenProject
from axon.store import inbox, queries
from axon.store.log import Log
from axon.store.waiting import approvals, events, questions
from axon.store.waiting.events import StoredEvent
from axon.store.waiting.questions import StoredQuestion

_NO_LIMIT = 1 << 60


async def list_approvals(project: OpenProject, options: Namespace) -> Result:
    log = project.log
    status = None if options.all else "pending"
    calls = approvals.page(log, status, _NO_LIMIT).items
    asked = [question for question in questions.page(log, status, _NO_LIMIT).items if question.durable]
    lines = [line for approval in calls for line in _approval_lines(log, approval)]
    lines += [line for question in asked for line in _question_lines(log, question)]
    if not lines:
        lines.append("Nothing waits for an approval or an answer.")
    if count := len(inbox.due_roots(log)):
        subject = "1 run is" if count == 1 else f"{count:,} runs are"
        lines.append(f"{subject} due to go on. Run `axon resume --due`.")
    data = [asdict(approval) | {"kind": "approval"} for approval in calls]
    return Result([*data, *map(_question_data, asked)], lines)


def _approval_lines(log: Log, approval: approvals.Approval) -> Iterator[str]:
    state = "marked as done" if approval.done else approval.status
    if approval.decided_by:
        state += f" by {approval.decided_by}"
    if approval.reason:
        state += f": {approval.reason}"
    if approval.expires_ms and approval.status == "pending":
        state += f", expires {format_time(approval.expires_ms)}"
    yield f"{approval.id}  {one_line(state)}"

    # The call is shown whole and unambiguously, since it is what a person consents to.
    yield f"  {approval.tool} {escape_invisible(as_text(approval.args))}"
    for line in (approval.diff or "").split("\n")[2:]:  # The first two lines only name the file.
        yield f"    {escape_invisible(line.expandtabs(4))}"
    yield f"  {approval.layer}: {approval.rule}"
    if approval.decider == "principal" and approval.status == "pending":
        yield f"  {one_line(approvals.confirm_hint(approval.principal))}"
    if approval.repeat and approval.status == "pending":
        yield f"  {approvals.done_hint(approval.id)}"
    yield _origin(log, approval.run_id, approval.created_ms)
    yield ""


def _question_lines(log: Log, question: StoredQuestion) -> Iterator[str]:
    is_pending = question.status == "pending"
    state = "timed out" if question.status == "due" else question.status
    if question.expires_ms and is_pending:
        state += f", expires {format_time(question.expires_ms)}"
    yield f"{question.id}  question, {state}"
    for line in escape_controls(question.message).splitlines():
        yield f"  | {line}"
    if question.problem:
        yield f"  The last answer does not fit: {one_line(question.problem)}"
    if is_pending:
        yield f"  {one_line(questions.answer_hint(question))}"
    yield _origin(log, question.run_id, question.created_ms)
    yield ""


def _origin(log: Log, run_id: str, created_ms: int) -> str:
    run = queries.run(log, root_of(run_id))
    return f"  {run.kind} {run.name} of {run.principal}, {format_time(created_ms)}, {run.id}"


def _question_data(question: StoredQuestion) -> dict[str, object]:
    """A question has an approval's fields too, so that a reader can treat the whole list alike."""
    as_approval = approvals.Approval(
        id=question.id,
        run_id=question.run_id,
        call_id=question.id,
        status=question.status,
        created_ms=question.created_ms,
        expires_ms=question.expires_ms,
        decided_by=None,
        reason=None,
        tool="ui.ask",
        args={"message": question.message},
        layer="",
        rule="",
        diff=None,
        name="ui.ask",
    )
    return asdict(as_approval) | asdict(question) | {"kind": "question"}


async def list_events(project: OpenProject, options: Namespace) -> Result:
    page = events.page(project.log, options.limit, with_taken=options.all)
    if not page.items:
        return Result([], ["No events." if options.all else "No event waits to be taken."])
    heading, *rows = table([["EVENT", "SENT", "STATUS", "NAME", "BY", "DATA"], *map(_event_row, page.items)])
    lines = [heading]
    for event, row in zip(page.items, rows, strict=True):
        lines.append(row)
        if event.reason:
            lines.append(f"  {one_line(event.reason)}")
        elif event.status == "reserved":
            lines.append(f"  for the run {root_of(event.run_id or '')}")
    if page.next_cursor:
        lines.append("There are more. Pass a larger --limit.")
    return Result(page.items, lines)


def _event_row(event: StoredEvent) -> list[str]:
    data = "" if event.data is None else escape_invisible(clip(to_json(event.data).decode(), 60))
    return [event.id, format_time(event.sent_ms), event.status, one_line(event.name), one_line(event.sender), data]
