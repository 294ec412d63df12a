"""The trace: a run as a tree of spans, each with its time, tokens and cost. It is a view of the run's entries."""

from collections import defaultdict
from collections.abc import Iterable

from axon.core import entries
from axon.core.entries import Entry, Usage
from axon.core.errors import clip
from axon.core.json import as_text
from axon.runs.call_state import CallEvent, CallState
from axon.views.span import Span as Span
from axon.views.wait_spans import BatchSpans, WaitSpans

MAX_TEXT = 2000  # Characters of a message or a result.


def trace(tree: Iterable[Entry], max_text: int = MAX_TEXT, *, with_tracebacks: bool = False) -> Span:
    """The root span of a tree's entries. Messages and results are clipped to `max_text` characters.

    Tracebacks are for the operator alone.
    """
    builder = _TraceBuilder(max_text, with_tracebacks)
    for entry in tree:
        builder.add(entry)
    return builder.root()


class _TraceBuilder:
    """Folds a tree's entries into spans."""

    def __init__(self, max_text: int, with_tracebacks: bool) -> None:
        self._max_text = max_text
        self._with_tracebacks = with_tracebacks
        self._spans: dict[str, Span] = {}  # Of runs and calls, by id.
        self._open_calls: dict[str, CallState] = defaultdict(CallState)
        self._requests: dict[str, _ModelRequests] = {}  # By run.
        self._waits: dict[str, WaitSpans] = {}  # By run.
        self._batches: dict[str, BatchSpans] = {}  # By run.

    def root(self) -> Span:
        return next(iter(self._spans.values()))

    def add(self, entry: Entry) -> None:
        payload = entry.payload
        if isinstance(payload, entries.Start):
            self._start_run(entry, payload)
        run = self._spans.get(entry.run_id)
        if run is None:  # Its start went with a thread that was pruned.
            return
        self._requests[run.id].add(entry)
        self._waits[run.id].add(entry)
        self._batches[run.id].add(entry)
        if isinstance(payload, entries.End):
            self._end_run(run, payload, entry.time.ms)
        elif isinstance(payload, entries.UserMessage) and not run.children:
            run.args = {"message": clip(payload.content, self._max_text)}
        elif isinstance(payload, entries.Step):
            run.children.append(_step_span(entry, payload))
        elif isinstance(payload, entries.Sent):
            self._spans.get(payload.within or "", run).children.append(_send_span(entry, payload))
        elif isinstance(payload, entries.Call):
            self._start_call(run, payload, entry.time.ms)
        elif isinstance(payload, CallEvent):
            self._follow_call(payload, entry.time.ms)

    # Runs

    def _start_run(self, entry: Entry, start: entries.Start) -> None:
        """A run has a start when it is queued, when it begins, and each time that it is resumed."""
        run = self._spans.get(entry.run_id) or self._add_run(entry, start)
        if run.ended_ms:
            if run.parks and run.parks[-1][1] is None:
                run.parks.pop()
            run.parks.append([run.ended_ms, entry.time.ms])
        run.status = "queued" if isinstance(start, entries.Queued) else "running"
        run.note = None
        run.ended_ms = None
        run.thread_id = entry.thread_id
        if run.status == "running" and not run.children and not run.parks:  # Its time in the queue is not its own.
            run.started_ms = entry.time.ms

    def _add_run(self, entry: Entry, start: entries.Start) -> Span:
        run = Span(kind=start.kind, name=start.name, id=entry.run_id, started_ms=entry.time.ms, args=start.args)
        self._spans[run.id] = run
        self._requests[run.id] = _ModelRequests(run, self._max_text)
        self._waits[run.id] = WaitSpans(run, self._max_text)
        self._batches[run.id] = BatchSpans(run)
        parent = self._spans.get(start.within or "") or self._spans.get(start.parent_run_id or "")
        if parent:
            parent.children.append(run)
        return run

    def _end_run(self, run: Span, end: entries.End, ms: int) -> None:
        run.status = end.status
        run.duration_ms = end.duration_ms
        run.usage = end.usage
        run.ended_ms = ms
        run.note = end.error if isinstance(end, entries.Error) else None
        run.error_type = end.error_type if isinstance(end, entries.Error) else None
        if isinstance(end, entries.Paused):
            run.parks.append([ms, None])
        elif isinstance(end, entries.Complete) and end.output is not None:
            run.result = clip(as_text(end.output), self._max_text)

    # Calls

    def _start_call(self, run: Span, call: entries.Call, ms: int) -> None:
        span = Span(kind="call", name=call.tool, id=call.call_id, started_ms=ms, args=call.args)
        self._spans[span.id] = span
        parent = self._spans.get(call.within or "", run)
        parent.children.append(span)

    def _follow_call(self, event: CallEvent, ms: int) -> None:
        span = self._spans.get(event.call_id)
        if span is None:  # A step that needs approval has no span until it has run.
            return
        state = self._open_calls[span.id]
        state.apply(event)
        if state.is_final:
            del self._open_calls[span.id]
        span.note = _call_note(event, span.note)
        if not isinstance(event, entries.Decision):  # The span may be a script's, and that may have ended since.
            span.status = state.status
        if event is state.closing:
            span.ended_ms = ms
        if isinstance(event, entries.CallResult):
            span.duration_ms = event.duration_ms
            if self._with_tracebacks:
                span.traceback = event.traceback
            if event.ok:
                span.result = clip(as_text(event.data), self._max_text)


def _call_note(event: CallEvent, earlier_note: str | None) -> str | None:
    """The note beside a call: the latest thing that there was to say about it."""
    if isinstance(event, entries.CallResult):
        return event.error or earlier_note
    if isinstance(event, entries.Denied):
        return f"by {event.layer}: {event.rule}"
    if isinstance(event, entries.ApprovalRequested):
        return event.approval_id
    if isinstance(event, entries.Decision):
        verb = "approved" if event.approved else "rejected"
        if event.done:
            verb = "marked as done"
        reason = f": {event.reason}" if event.reason else ""
        return f"{verb} by {event.by}{reason}"
    return earlier_note


def _step_span(entry: Entry, step: entries.Step) -> Span:
    status = "succeeded"
    if step.exception:
        status = "failed"
    elif step.cancelled:
        status = "cancelled"
    return Span(
        kind="step",
        name=step.name,
        id=entry.id,
        started_ms=entry.time.ms - step.duration_ms,
        status=status,
        duration_ms=step.duration_ms,
    )


def _send_span(entry: Entry, sent: entries.Sent) -> Span:
    return Span(kind="send", name=sent.name, id=entry.id, started_ms=entry.time.ms, status="succeeded", args=sent.data)


class _ModelRequests:
    """Adds a span to one run for each attempt at a model request.

    No entry marks the start of an attempt, so one that fails is taken to have begun at the run's previous entry.
    """

    def __init__(self, run: Span, max_text: int) -> None:
        self._run = run
        self._max_text = max_text
        self._earliest_start_ms = run.started_ms
        self._message: str | None = None  # The text of the reply that is about to be closed.
        self._unexplained: Span | None = None  # A failed attempt that was charged for. The next entry may say why.

    def add(self, entry: Entry) -> None:
        payload = entry.payload
        unexplained = self._unexplained
        self._unexplained = None
        if isinstance(payload, entries.AgentMessage) and payload.partial:
            self._unexplained = unexplained
            if unexplained:
                unexplained.result = clip(payload.content, self._max_text)
        elif isinstance(payload, entries.AgentMessage):
            self._message = clip(payload.content, self._max_text)
        elif isinstance(payload, entries.Reply):
            self._add_reply(entry, payload)
        elif isinstance(payload, entries.Compacted):
            span = self._add_span(entry, payload.model, "succeeded", entry.time.ms - payload.duration_ms, payload.usage)
            span.note = "compaction"
        elif isinstance(payload, entries.FailedUsage):
            self._unexplained = self._add_failure(entry, payload.model, payload.usage)
        elif isinstance(payload, entries.Retrying):
            span = unexplained or self._add_failure(entry, payload.failed_model)
            span.note = payload.error.removeprefix(f"{span.name}: ")
        elif isinstance(payload, entries.Error):
            self._explain_last_attempt(entry, payload, unexplained)
        if not isinstance(payload, entries.Text):  # A reply's text is stored when its request is already over.
            delay_ms = payload.delay_ms if isinstance(payload, entries.Retrying) else 0
            self._earliest_start_ms = entry.time.ms + delay_ms

    def _add_reply(self, entry: Entry, reply: entries.Reply) -> None:
        ended_ms = entry.time.ms
        started_ms = min(max(ended_ms - reply.duration_ms, self._earliest_start_ms), ended_ms)
        status = "succeeded" if reply.stop in ("end", "pause") else reply.stop
        span = self._add_span(entry, reply.model, status, started_ms, reply.usage)
        span.result = self._message
        span.calls = len(reply.calls)
        self._message = None

    def _explain_last_attempt(self, entry: Entry, error: entries.Error, unexplained: Span | None) -> None:
        if unexplained:
            unexplained.note = error.error
        elif error.model and self._run.kind == "turn":
            self._add_failure(entry, error.model).note = error.error

    def _add_failure(self, entry: Entry, model: str, usage: Usage | None = None) -> Span:
        return self._add_span(entry, model, "failed", self._earliest_start_ms, usage)

    def _add_span(self, entry: Entry, model: str, status: str, started_ms: int, usage: Usage | None) -> Span:
        span = Span(
            kind="model",
            name=model,
            id=entry.id,
            started_ms=started_ms,
            status=status,
            duration_ms=max(entry.time.ms - started_ms, 0),
            usage=usage,
        )
        self._run.children.append(span)
        return span
