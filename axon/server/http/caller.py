"""Who is calling, and which entries they are shown."""

from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace
from starlette.requests import Request

from axon.core.entries import (
    PAYLOADS,
    CallResult,
    Complete,
    Decision,
    Entry,
    Error,
    Paused,
    Progress,
    Retrying,
    Start,
    Streamed,
    UserMessage,
    Waiting,
)
from axon.core.errors import ConfigError, NotFound, clip
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.runs.run import Run
from axon.runtime.error_log import report_failure
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.start_context import Identity, current_identity
from axon.server.http.confirmations import CONFIRMATION_TYPES, Confirmations
from axon.server.http.endpoint import Endpoint
from axon.server.http.request_text import RequestText
from axon.store import attachments, queries
from axon.store.detached_writer import DetachedWriter
from axon.store.queries import RunRow
from axon.views.replay_data import REPLAY_TYPES, without_replay_data
from axon.views.visibility import Visibility

CALLER_KEY = "axon.caller"  # Where a request's ASGI scope holds its caller.
_SHOWN_ERROR_CODES = ("approval_required", "budget_exceeded", "conflict", "context_overflow", "rejected")
_ALWAYS_SHOWN_TYPES = ("pathway:*", "engine:retry", "stream:closed", "user:waiting", "user:joined")
# These hold the names and data of events, which belong to the whole project, and answers that a script may refuse.
_OPERATOR_TYPES = frozenset({"wait:start", "wait:set_aside", "wait:end", "event:sent", "ui:reply"})


class Caller:
    """The sender of one HTTP request. All that it is shown of the log passes through `view`."""

    def __init__(
        self, project: OpenProject, principal: str = ANONYMOUS, *, request_text: RequestText | None = None
    ) -> None:
        self.principal = principal
        self.runs: list[Run] = []  # The root runs of this request: the newest, and those that had not ended before it.
        self._project = project
        self._request_text = request_text
        self._shown_types = _shown_types(project.settings.server.principal_entries)
        self._streamed_runs: dict[str, Streamed] = {}
        self._confirmations = Confirmations(project)

    @property
    def is_operator(self) -> bool:
        return self.principal == OPERATOR

    @property
    def limited_to(self) -> str | None:
        """The principal whose runs and threads it may look up, or None for anyone's."""
        return None if self.is_operator else self.principal

    def identity(self, endpoint: Endpoint, context: dict[str, Any]) -> Identity:
        """On whose behalf the endpoint's code acts."""
        thread = self._project.log.thread(self.principal)
        is_visit = self.principal == ANONYMOUS and not endpoint.shared_threads
        return Identity(
            principal=self.principal,
            context=context,
            thread=thread,
            sender=None if self.is_operator else self._request_text,
            visit=thread.id if is_visit else None,
            on_start=self._track_run,
        )

    def _track_run(self, run: Run) -> None:
        self.runs = [earlier for earlier in self.runs if not earlier.done.done()]
        self.runs.append(run)
        report_failure(run)

    def view(self, entry: Entry) -> Entry | None:
        """The entry as this caller may see it, or None if it is hidden."""
        if attachments.in_payload(entry.payload):  # An entry of format 1 holds their bytes.
            entry = replace(entry, payload=attachments.without_bytes(entry.payload))
        if self.principal == OPERATOR:
            return entry
        confirmation = self._confirmations.view(entry) if entry.type in CONFIRMATION_TYPES else None
        if entry.type not in self._shown_types:
            return confirmation
        start = entry.payload if isinstance(entry.payload, Start) else None
        if not self.sees_run(entry.run_id, start):
            return confirmation
        return self._redact(entry)

    def _redact(self, entry: Entry) -> Entry | None:
        """Leaves out the prompts, arguments, outputs and errors, which can hold the project's own business."""
        payload = without_replay_data(entry.payload)
        if isinstance(payload, UserMessage):
            return replace(entry, payload=_redact_message(payload)) if payload.from_user else None
        if isinstance(payload, Waiting):
            message = _redact_message(payload.message) if payload.message.from_user else UserMessage("")
            return replace(entry, payload=Waiting(message))
        if isinstance(payload, Start):
            return replace(entry, payload=Start(payload.kind, payload.name, payload.parent_run_id))
        if isinstance(payload, Retrying):
            retry = Retrying(attempt=payload.attempt, status=None, delay_ms=payload.delay_ms, model="", error="")
            return replace(entry, payload=retry)
        if isinstance(payload, Complete):
            output = payload.output if payload.streamed or self._sees_output(entry.run_id) else None
            return replace(entry, payload=replace(payload, output=output, text=None))
        if isinstance(payload, Paused):
            reason = "The run waits for approval." if payload.needs_approval else "The run is waiting."
            return replace(entry, payload=replace(payload, reason=reason, waits=()))
        if isinstance(payload, Progress):
            return replace(entry, payload=replace(payload, name="", failures=()))
        if isinstance(payload, Error):
            return replace(entry, payload=_redact_error(payload))
        if isinstance(payload, CallResult) and payload.traceback:
            return replace(entry, payload=replace(payload, traceback=UNSET))
        if isinstance(payload, Decision):
            return replace(entry, payload=replace(payload, result=None))
        return entry if payload is entry.payload else replace(entry, payload=payload)

    def sees_run(self, run_id: str, start: Start | None = None) -> bool:
        """Whether neither the run nor one above it is concealed. Giving its `start` saves a look-up."""
        return self.is_operator or self._visibility.sees_run(run_id, start)

    @cached_property
    def _visibility(self) -> Visibility:
        return Visibility(self._project.log)

    def find_run(self, run_id: str) -> RunRow:
        """Looks a run up. A concealed run is as unknown as another principal's."""
        self._project.log.flush()
        row = queries.run(self._project.log, run_id, self.limited_to)
        if not self.sees_run(row.id):
            raise NotFound(f"There is no run {clip(run_id, 80)!r}.")
        return row

    def record_streamed(self, run_id: str, *, output: bool) -> None:
        """Records that a route sends this caller a root run, which it may then see even if the run is concealed."""
        if self.is_operator or run_id in self._streamed_runs:
            return
        streamed = Streamed(output)
        self._streamed_runs[run_id] = streamed
        self._visibility.reveal(run_id)

        run = self._project.supervisor.live.get(run_id)
        if run and run.thread.principal == self.principal and not run.task.done():
            run.emit(streamed)
            return
        log = self._project.log
        log.flush()
        with suppress(NotFound):  # Nothing is written to another principal's run.
            writer = DetachedWriter.of(log, queries.run(log, run_id, self.principal))
            writer.emit(streamed)
            writer.flush()

    def _sees_output(self, run_id: str) -> bool:
        streamed = self._find_streamed(run_id)
        return streamed is not None and streamed.output

    def _find_streamed(self, run_id: str) -> Streamed | None:
        return self._streamed_runs.get(run_id) or queries.streamed(self._project.log, run_id)


def caller_of(request: Request) -> Caller:
    """The sender of a request. In a route of the program that embeds Axon, that is whom `acting_as` names."""
    caller: Caller | None = request.scope.get(CALLER_KEY)
    if caller:
        return caller
    principal = current_identity.get().principal
    if principal == OPERATOR:  # The route's user would be sent all of the log's entries.
        raise ConfigError("In your application's own route, call send_stream inside `with axon.acting_as(name):`.")
    return Caller(current_project(), principal)


def _redact_message(message: UserMessage) -> UserMessage:
    files = message.attachments if message.files_from_user else ()
    return replace(message, attachments=files, schema=None)


def _redact_error(error: Error) -> Error:
    shown = Error(usage=error.usage, duration_ms=error.duration_ms, error="The run failed.", error_type="Error")
    if error.error_code == "blocked":  # Its reason is written for the principal.
        return replace(shown, error=error.error, error_type="Blocked", error_code=error.error_code)
    if error.error_code in _SHOWN_ERROR_CODES:
        return replace(shown, error_type=error.error_type, error_code=error.error_code)
    return shown


@cache
def _shown_types(patterns: tuple[str, ...]) -> frozenset[str]:
    """The entry types that a principal is sent, given the project's `principal_entries`.

    No pattern matches the types that serve a replay, since `script:read` holds the text of concealed runs.
    """
    globs = (*patterns, *_ALWAYS_SHOWN_TYPES)
    matched = frozenset(kind for kind in PAYLOADS if any(fnmatchcase(kind, glob) for glob in globs))
    return matched - REPLAY_TYPES - _OPERATOR_TYPES
