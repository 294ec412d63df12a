"""Sleeps, events, questions and steps, in an eval. Nothing waits: each is answered from the log, or fails its case.

None of these answers is an operation of a durable script. Outside a replay each is the same every time, and a replay
is never resumed.
"""

import asyncio
from contextlib import suppress
from typing import Any

from axon.contracts.validator import validator_for
from axon.core.entries import Answer, OperationKey, Question, Step
from axon.core.errors import DeadlinePassed, clip
from axon.core.ids import now_ms
from axon.core.json import to_jsonable
from axon.runs.eval_mode.case import current_recording, note, refuse
from axon.runs.eval_mode.recording import question_args
from axon.runs.scope import Scope

RACE_SECONDS = 60  # How long a wait that lost a race in the original run stays open, to lose it again.


async def sleep(scope: Scope, due_ms: int) -> None:
    await scope.checkpoint()
    recording = current_recording()
    record = recording.waits.take_same("", None) if recording else None
    if record and record.outcome.cancelled:
        await _wait_to_be_cancelled(min((due_ms - now_ms()) / 1000, RACE_SECONDS))
    else:
        await asyncio.sleep(0)  # A loop of sleeps must not starve the other cases.


async def receive(scope: Scope, name: str, kind: Any) -> Any:
    await scope.checkpoint()
    recording = current_recording()
    record = recording.waits.take_same(name, None) if recording else None
    if record and record.outcome.cancelled:
        await _wait_to_be_cancelled(RACE_SECONDS)
    if record is None or record.outcome.cancelled:
        refuse(scope.run, "axon.receive", name, f"An eval waits for no event, and {name!r} is not on record.")
    if record.outcome.event_id is None:
        raise DeadlinePassed(f"No event {name!r} came before the deadline.")
    return _converted(scope, "axon.receive", name, record.outcome.data, kind)


async def ask(scope: Scope, question: Question, kind: Any) -> Answer:
    """A question that is worded anew, as one that quotes a model is, gets the answer to the nearest that was asked."""
    await scope.checkpoint()
    args = question_args(question)
    recording = current_recording()
    record = recording.answers.take_same("", args) if recording else None
    if recording and record is None and (record := recording.answers.take_nearest("", args)):
        note(scope.run, "axon.ui.ask", args, "substituted", recorded_args=record.args)
    if record and record.outcome.cancelled:
        await _wait_to_be_cancelled(RACE_SECONDS)
    if record is None or record.outcome.cancelled or record.args["options"] != args["options"]:
        reason = f"An eval asks nobody, and no answer to {clip(question.message, 80)!r} is on record."
        refuse(scope.run, "axon.ui.ask", args, reason)
    given = record.outcome
    if given.timeout or given.unavailable:
        return Answer(timeout=given.timeout, unavailable=given.unavailable)
    return Answer(_converted(scope, "axon.ui.ask", args, given.selected, kind or Any))


def recorded_step(scope: Scope, name: str, args: object, key: OperationKey | None, *, is_authors: bool) -> Step | None:
    """The outcome that a replay gives a step. None lets it run, which an author's step in a replay never does."""
    recording = current_recording()
    if recording is None or scope.call_id:  # A tool's body is only run if it declares that it does not write.
        return None
    record = recording.take_step(name, key)
    if record and record.outcome.exception and key is None:  # Only a durable script can rebuild an exception.
        record = None
    if record is None and is_authors:
        reason = f"A replay runs no step, since one may write, and {name!r} with these inputs is not on record."
        refuse(scope.run, f"step {name}", args, reason)
    if record and args and not (key and record.outcome.operation):  # Its arguments may have been others.
        note(scope.run, f"step {name}", args, "substituted")
    return record.outcome if record else None


def _converted(scope: Scope, name: str, args: object, data: Any, kind: Any) -> Any:
    try:
        return validator_for(kind).convert(to_jsonable(data))
    except Exception as error:  # An author's validator may raise anything.
        refuse(scope.run, name, args, f"What {name} has on record no longer fits its type: {clip(str(error))}")


async def _wait_to_be_cancelled(seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.Event().wait()
