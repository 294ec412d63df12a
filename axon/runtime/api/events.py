"""`axon.send` and `axon.receive`: events, by which anything in or outside the project reaches a script."""

import asyncio
import shlex
from datetime import datetime
from typing import Any, TypeVar, overload

from msgspec.structs import replace

from axon.core.entries import Sent, Step, WaitEnd, WaitStart, WaitSummary
from axon.core.errors import Cancelled, ConfigError, DeadlinePassed
from axon.core.json import canonical
from axon.core.to_thread import in_thread
from axon.runs import durable
from axon.runs.durable.operation import Operation
from axon.runs.durable.records import describe_events
from axon.runs.scope import Scope, current_scope
from axon.runs.spec import RunSpec
from axon.runs.stream import drain
from axon.runtime.api.waiting import Duration, Expected, InboxWait, WaitingOperation, read_due_ms
from axon.runtime.caller import current_caller, keeps_caller
from axon.runtime.open_project import OpenProject, current_project
from axon.store.waiting import events

T = TypeVar("T")
Deadline = Duration | datetime | None


@keeps_caller
async def send(name: str, data: Any = None, key: str | None = None) -> None:
    """Stores an event, whether or not a run waits for it yet. A `key` that the name has had lately is ignored."""
    project = current_project()
    project.check_loop()
    scope = current_scope.get()
    if scope is None:
        await send_from_outside(project, name, data, key, sender=current_caller().principal)
        return
    sent = events.new(name, data, key, scope.run.thread.principal)
    if scope.run.tree.is_eval:
        return
    operation = _Send(scope, sent)
    await operation.perform()
    if operation.has_executed:
        await scope.run.flush()
        events.offer_new(project.log)


async def send_from_outside(
    project: OpenProject, name: str, data: Any, key: str | None, *, sender: str
) -> tuple[events.StoredEvent, bool]:
    """Stores an event on disk, for a sender that is no run. With False, its key was in use: that is the earlier one."""
    sent = events.send(project.log, events.new(name, data, key, sender))
    await in_thread(project.log.sync)
    return sent


@overload
async def receive(name: str, type: type[T], deadline: Deadline = None) -> T: ...
@overload
async def receive(name: str, type: Any = None, deadline: Deadline = None) -> Any: ...
@keeps_caller
async def receive(name: str, type: Any = None, deadline: Deadline = None) -> Any:
    """Takes the oldest event of that name, and returns its data. A durable script parks until one comes.

    Args:
        type: What the data is validated as. An event that does not fit is set aside, and the wait goes on.
        deadline: A duration such as "3d", or a time, after which it raises `DeadlinePassed`.
    """
    events.check_name(name)
    if isinstance(type, str | int | float):
        raise ConfigError(f"The second argument of axon.receive is a type. For a deadline, write deadline={type!r}.")
    due_ms = None if deadline is None else read_due_ms(deadline, "The deadline of axon.receive")

    async def take(scope: Scope) -> Any:
        if scope.run.tree.is_eval:
            from axon.runtime.api import in_eval

            return await in_eval.receive(scope, name, Any if type is None else type)
        try:
            value = await _Receive(scope, name, Any if type is None else type, due_ms).perform()
        except asyncio.CancelledError:
            if not scope.run.tree.is_ending:
                scope.run.log.flush()
                events.offer_released(scope.run.log)
            raise
        await scope.run.flush()
        return value

    if scope := current_scope.get():
        return await take(scope)
    spec = RunSpec(kind="script", name="axon.receive", body=lambda run: take(run.scope), resumable=False)
    return (await drain(current_project().start(spec))).output


class _Send(Operation[None]):
    """The sending of one event. Its entry and the event are stored in one transaction, so it is sent once."""

    def __init__(self, scope: Scope, sent: Sent) -> None:
        super().__init__(scope, "axon.send", {"name": sent.name, "data": sent.data, "key": sent.key})
        self._sent = sent
        self.has_executed = False

    async def execute(self) -> Sent:
        self.has_executed = True
        events.check_room(self.run.log, self._sent.name)
        self.scope.note_side_effect()
        return replace(self._sent, within=self.scope.within, operation=self.key)

    def on_error(self, error: BaseException) -> Step | None:
        if self.key is None or not isinstance(error, Exception):
            return None
        return Step(self.name, None, exception=durable.dump_error(error, self.namespace), operation=self.key)

    def on_cancel(self, *, interrupted: bool) -> Step | None:
        return None if interrupted else Step(self.name, None, cancelled=True, operation=self.key)

    def read(self, outcome: Sent | Step) -> None:
        if isinstance(outcome, Step) and outcome.exception:
            raise durable.load_error(outcome.exception, self.namespace)
        if isinstance(outcome, Step):
            raise Cancelled("The sending of the event was cancelled.")


class _EventWait(InboxWait):
    """A wait for an event, in the code of `scope`."""

    def __init__(self, scope: Scope, summary: WaitSummary, *, can_park: bool) -> None:
        super().__init__(scope.run, summary, can_park=can_park)
        self._replay = scope.replay

    def describe(self) -> list[str]:
        lines = [*super().describe(), f"    axon send {shlex.quote(self.summary.name)} [JSON]"]
        if left := self._replay and self._replay.released.events_left(self.summary.name):
            lines.append(f"    Before it was rewound, the run had taken: {describe_events(left)}.")
            lines.append("    Each is kept for its own place in the script. If one belongs here, send it anew.")
        return lines


class _Receive(WaitingOperation[Any, WaitStart]):
    """One `axon.receive`. The entry of its outcome takes the event, so that each is taken exactly once."""

    def __init__(self, scope: Scope, name: str, kind: Any, due_ms: int | None) -> None:
        super().__init__(scope, "axon.receive", name)
        self._event_name = name
        self._due_ms = due_ms
        self._expected = Expected(scope, kind, f"The event {name!r}")

    def opening(self, earlier: WaitStart | None) -> WaitStart:
        due_ms = earlier.due_ms if earlier else self._due_ms
        return WaitStart("event", self._event_name, due_ms, self.scope.resumable, self.key, self._type_digest())

    def _type_digest(self) -> str:
        """Waits that share it refuse the same events, so only the first of them is woken to try one."""
        validator = self._expected.validator
        try:
            described = canonical(validator.schema)
        except ConfigError:  # It has no schema.
            described = repr(validator.kind)
        return durable.digest(f"{self.run.name} {described}", 12)  # Another script's type may have other validators.

    async def execute(self) -> WaitEnd:
        log = self.run.log
        opening, _ = await self.open()
        name = log.secrets.redact(self._event_name)  # The store has the names of waits and of events masked.
        summary = WaitSummary(self.wait_id, "event", name, opening.due_ms)
        wait = _EventWait(self.scope, summary, can_park=opening.durable)
        end = WaitEnd(self.wait_id, within=self.scope.within, operation=self.key)
        while True:
            events.offer(log, name)
            message = await self.until_resolved(wait)
            assert message, "only a wait for a person ends with no message"
            if message.kind == "due":
                return end
            sent = events.read(log, message.value)
            try:
                data, exact = self._expected.store(sent.data)
            except Exception as error:
                await self.set_aside(error, sent.event_id)
            else:
                self.scope.note_side_effect()
                return replace(end, event_id=sent.event_id, sender=sent.sender, data=data, exact=exact)

    def on_cancel(self, *, interrupted: bool) -> WaitEnd | None:
        return None if interrupted else WaitEnd(self.id_to_close, cancelled=True, operation=self.key)

    def read(self, outcome: WaitEnd) -> Any:
        if outcome.cancelled:
            raise Cancelled(f"The wait for the event {self._event_name!r} was cancelled.")
        if outcome.event_id is None:
            raise DeadlinePassed(f"No event {self._event_name!r} came before the deadline.")
        return self._expected.load(outcome.data, outcome.exact)
