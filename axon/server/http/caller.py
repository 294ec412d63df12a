"""Who is calling, and which entries they are shown."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from msgspec.structs import replace
from starlette.requests import Request

from axon.core.entries import PAYLOADS, Complete, Entry, Error, Paused, Retrying, Start, Streamed, UserMessage
from axon.core.errors import NotFound, clip
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.runs.run import Run
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import Identity
from axon.server.http.request_text import Words
from axon.server.http.route import Endpoint
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from axon.store.queries import RunRow

_OPEN_ERRORS = ("approval_required", "budget_exceeded", "conflict", "context_overflow", "rejected")
_ALWAYS_SHOWN = ("pathway:*", "engine:retry", "stream:closed")


class Caller:
    """The sender of one HTTP request. All that it is shown of the log passes through `view`."""

    def __init__(self, project: OpenProject, principal: str = ANONYMOUS, *, words: Words | None = None) -> None:
        self.principal = principal
        self._words = words
        self.runs: list[Run] = []
        self._project = project
        self._types = _types(project.settings.server.principal_entries)
        self._visible: dict[str, bool] = {}  # By run id.
        self._streamed: dict[str, Streamed] = {}  # The runs that this request has streamed.

    @property
    def is_operator(self) -> bool:
        return self.principal == OPERATOR

    @property
    def only(self) -> str | None:
        """The principal that its look-ups are limited to."""
        return None if self.is_operator else self.principal

    def identity(self, endpoint: Endpoint, on_start: Callable[[Run], object]) -> Identity:
        """On whose behalf the route's code acts."""
        thread = self._project.log.thread(self.principal)
        is_visit = self.principal == ANONYMOUS and not endpoint.shared_threads
        return Identity(
            principal=self.principal,
            thread=thread,
            sender=None if self.is_operator else self._words,
            visit=thread.id if is_visit else None,
            on_start=on_start,
        )

    def view(self, entry: Entry) -> Entry | None:
        """The entry as this caller may see it. Prompts, arguments and errors can hold the project's own business."""
        if self.principal == OPERATOR:
            return entry
        payload = entry.payload
        if entry.type not in self._types:
            return None
        if not self.sees_run(entry.run_id, payload if isinstance(payload, Start) else None):
            return None
        if isinstance(payload, UserMessage):
            own = replace(payload, attachments=payload.attachments if payload.files_from_user else (), schema=None)
            return replace(entry, payload=own) if payload.from_user else None
        if isinstance(payload, Start):
            return replace(entry, payload=Start(payload.kind, payload.name, payload.parent_run_id))
        if isinstance(payload, Retrying):
            return replace(entry, payload=Retrying(payload.attempt, None, payload.delay_ms, model="", error=""))
        if isinstance(payload, Complete):
            output = payload.output if payload.streamed or self._sees_output(entry.run_id) else None
            return replace(entry, payload=replace(payload, output=output, text=None))
        if isinstance(payload, Paused):
            return replace(entry, payload=replace(payload, reason="The run waits for approval."))
        if isinstance(payload, Error):
            shown = Error(payload.usage, payload.duration_ms, "The run failed.", "Error")
            if payload.error_code in _OPEN_ERRORS:
                shown = replace(shown, error_type=payload.error_type, error_code=payload.error_code)
            return replace(entry, payload=shown)
        return entry

    def sees_run(self, run_id: str, start: Start | None = None) -> bool:
        """Whether neither the run nor one above it is concealed. Giving its `start` saves a look-up."""
        if self.is_operator:
            return True
        if run_id not in self._visible:
            self._visible[run_id] = self._is_visible(run_id, start or queries.start(self._project.log, run_id))
        return self._visible[run_id]

    def sees_thread(self, thread_id: str, newest: int | None = None) -> bool:
        """Whether it sees any of the thread's turns and root runs, or any of the `newest` so many."""
        return self.is_operator or any(map(self.sees_run, queries.run_ids(self._project.log, thread_id, newest)))

    def find_run(self, run_id: str) -> RunRow:
        """A concealed run is as unknown as another principal's."""
        self._project.log.flush()
        row = queries.run(self._project.log, run_id, self.only)
        if not self.sees_run(row.id):
            raise NotFound(f"There is no run {clip(run_id, 80)!r}.")
        return row

    def note_streamed(self, run_id: str, *, output: bool) -> None:
        """Records that a route sends this caller a root run, which it may then see even if the run is concealed."""
        if self.is_operator or run_id in self._streamed:
            return
        streamed = self._streamed[run_id] = Streamed(output)
        self._visible[run_id] = True
        log = self._project.log
        run = self._project.supervisor.live.get(run_id)
        if run and run.thread.principal == self.principal and not run.task.done():
            run.emit(streamed)
            return
        log.flush()
        with suppress(NotFound):
            writer = DetachedWriter.of(log, queries.run(log, run_id, self.principal))
            writer.emit(streamed)
            writer.flush()

    def _is_visible(self, run_id: str, start: Start | None) -> bool:
        if start is None:
            return False
        if start.parent_run_id:
            return not start.concealed and self.sees_run(start.parent_run_id)
        return not start.concealed or self._how_streamed(run_id) is not None

    def _sees_output(self, run_id: str) -> bool:
        streamed = self._how_streamed(run_id)
        return streamed is not None and streamed.output

    def _how_streamed(self, run_id: str) -> Streamed | None:
        return self._streamed.get(run_id) or queries.streamed(self._project.log, run_id)


@cache
def _types(patterns: tuple[str, ...]) -> frozenset[str]:
    globs = (*patterns, *_ALWAYS_SHOWN)
    return frozenset(kind for kind in PAYLOADS if any(fnmatchcase(kind, glob) for glob in globs))


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["axon.caller"]
    return caller
