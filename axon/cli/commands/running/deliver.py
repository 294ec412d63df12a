"""The commands that bring a run what it waits for, and carry it on: `send` and `answer`."""

from argparse import Namespace

from axon.cli.commands.running.follow import Invocation, invoke
from axon.cli.parsing.json_argument import read_json
from axon.cli.terminal.host import user_name
from axon.cli.terminal.stdin import read_piped
from axon.core.entries import Entry, SetAside
from axon.core.errors import AxonError, ConfigError
from axon.core.ids import root_of
from axon.core.states import ACTIVE
from axon.runs.run import BaseRun
from axon.runtime.api.delivery import describe_set_aside, wake_receivers
from axon.runtime.api.events import send_from_outside
from axon.runtime.parked import waking
from axon.runtime.parked.answers import read_typed
from axon.store import queries
from axon.store.log import Log
from axon.store.waiting import events, questions, waits
from axon.store.waiting.events import StoredEvent

STDIN = "-"
SET_ASIDE = ConfigError.exit_code


def main(options: Namespace) -> int:
    return invoke(options, _send if options.command == "send" else _answer)


async def _send(invocation: Invocation) -> int:
    project = invocation.project
    options = invocation.options
    output = invocation.output
    log = project.log
    context = invocation.start_context(None, stdin_is_free=options.data != STDIN)
    data = None if options.data is None else read_json(_read_argument(options.data), "`axon send`")
    event, is_new = await send_from_outside(project, options.name, data, options.key, sender=options.by or user_name())
    output.extra_fields = lambda: {"event": events.latest(log, event), "duplicate": not is_new or _is_gone(log, event)}
    if not is_new:
        output.show_outcome(_describe_duplicate(event))
        return 0

    run = None
    exit_code = 0
    try:
        async for run in wake_receivers(project, event, context):
            exit_code = await _follow(invocation, run, event.id, f"The event {event.name!r}")
    except AxonError:
        output.note(_describe_event(log, event))
        raise
    now = events.latest(log, event)
    is_set_aside = now.status == "set_aside"
    if run is None and now.run_id is None:
        output.show_outcome(_describe_event(log, event))
        return 0
    if run is None:
        return _report(invocation, root_of(now.run_id or ""), _describe_event(log, event), is_set_aside=is_set_aside)
    if is_set_aside:
        return SET_ASIDE
    if (now.id, now.status, root_of(now.run_id or "")) != (event.id, "taken", run.id):
        output.note(_describe_event(log, event))
    return exit_code


def _is_gone(log: Log, event: StoredEvent) -> bool:
    return events.find(log, event.id) is None


def _describe_duplicate(earlier: StoredEvent) -> str:
    return f"The event {earlier.name!r} is a duplicate, and was ignored: {earlier.id} has the key {earlier.key!r}."


def _describe_event(log: Log, sent: StoredEvent) -> str:
    """What has become of an event that this process has not seen a run take."""
    event = events.latest(log, sent)
    subject = f"The event {event.name!r}"
    if event.id != sent.id:
        return _describe_duplicate(event)
    if event.status == "set_aside":
        return describe_set_aside(subject, event.reason)
    if event.status == "standby":
        return (
            f"{subject} is on standby as {event.id}: an event with the key {event.key!r} and other data has yet to be "
            "taken. It takes that one's place if that is set aside, and is ignored as a duplicate otherwise."
        )
    if event.run_id is None:
        return f"{subject} is stored as {event.id}. No run waits for it yet."
    return _describe_delivery(log, subject, root_of(event.run_id), is_taken=event.status == "taken")


async def _answer(invocation: Invocation) -> int:
    project = invocation.project
    options = invocation.options
    log = project.log
    context = invocation.start_context(None, stdin_is_free=options.value != STDIN)
    question = questions.get(log, options.question)
    value = read_typed(question.schema, _read_argument(options.value))
    root_id = waking.answer(project, question.id, value, by=options.by or user_name())
    subject = "The answer"
    try:
        run = await waking.carry_on(project, root_id, context)
    except AxonError:
        invocation.output.note(_describe_delivery(log, subject, root_id, is_taken=False))
        raise
    if run:
        exit_code = await _follow(invocation, run, question.id, subject)
        return SET_ASIDE if questions.get(log, question.id).problem else exit_code
    if problem := questions.get(log, question.id).problem:
        return _report(invocation, root_id, describe_set_aside(subject, problem), is_set_aside=True)
    message = _describe_delivery(log, subject, root_id, is_taken=not waits.is_open(log, question.id))
    return _report(invocation, root_id, message, is_set_aside=False)


def _read_argument(word: str) -> str:
    return read_piped().rstrip("\r\n") if word == STDIN else word


async def _follow(invocation: Invocation, run: BaseRun, id: str, subject: str) -> int:
    """Follows a run. If it sets aside the event or the answer with that id, this says so at once, as it may stay."""

    def note_set_aside(entry: Entry, position: int, size: int) -> None:
        refusal = entry.payload
        if not isinstance(refusal, SetAside) or id not in (refusal.event_id, refusal.wait_id):
            return
        if refusal.event_id and events.get(invocation.project.log, refusal.event_id).status != "set_aside":
            invocation.output.note(f"{subject} does not fit the run {run.id}, and goes to the next: {refusal.reason}")
        else:
            invocation.output.note(describe_set_aside(subject, refusal.reason))

    run.listeners.append(note_set_aside)
    return await invocation.follow(run)


def _report(invocation: Invocation, root_id: str, message: str, *, is_set_aside: bool) -> int:
    """Says what became of an event or an answer whose run did not go on here, and returns the exit code."""
    invocation.output.show_outcome(message, invocation.project.log.read_tree(root_id), is_error=is_set_aside)
    return SET_ASIDE if is_set_aside else 0


def _describe_delivery(log: Log, subject: str, root_id: str, *, is_taken: bool) -> str:
    if is_taken:
        return f"{subject} went to the run {root_id}, in another process."
    status = queries.run(log, root_id).status
    held = f"{subject} is held for the run {root_id}, whose status is {status}."
    return held if status in ACTIVE else f"{held} To go on: axon resume {root_id}"
