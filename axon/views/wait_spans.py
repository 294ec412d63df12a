"""The spans of one run's waits and batches."""

from msgspec import UNSET
from msgspec.structs import replace

from axon.core import entries
from axon.core.entries import Entry
from axon.core.errors import clip
from axon.core.json import as_text
from axon.core.states import PARKED
from axon.views.span import Span
from axon.views.wording import describe_counts

_MAY_REJOIN = (*PARKED, "interrupted", "failed")  # A run that stops so keeps its durable waits.


class WaitSpans:
    """Adds a span to one run for each timer, wait for an event, and question."""

    def __init__(self, run: Span, max_text: int) -> None:
        self._run = run
        self._max_text = max_text
        self._open: dict[str, Span] = {}
        self._durable: set[str] = set()

    def add(self, entry: Entry) -> None:
        payload = entry.payload
        if isinstance(payload, entries.WaitStart | entries.Question):
            self._start(entry, payload)
        elif isinstance(payload, entries.WaitEnd) and payload.wait_id in self._open:
            self._end_wait(payload, entry.time.ms)
        elif isinstance(payload, entries.AnswerGiven) and payload.ask_id in self._open:
            self._open[payload.ask_id].note = f"answered by {payload.by}"
        elif isinstance(payload, entries.Answer) and payload.ask_id in self._open:
            self._end_question(payload, entry.time.ms)
        elif isinstance(payload, entries.SetAside) and payload.wait_id in self._open:
            self._set_aside(entry, payload)
        elif isinstance(payload, entries.End):
            kept = self._durable if payload.status in _MAY_REJOIN else set()
            for id in self._open.keys() - kept:
                self._close(id, entry.time.ms, cancelled=True)

    def _start(self, entry: Entry, opening: entries.WaitStart | entries.Question) -> None:
        span = Span(kind="wait", name="question", id=entry.id, started_ms=entry.time.ms, status="waiting")
        span.due_ms = UNSET if opening.due_ms is None else opening.due_ms
        if isinstance(opening, entries.Question):
            span.args = clip(opening.message, self._max_text)
        else:
            span.name = f"{opening.kind} {opening.name}".rstrip()
        if opening.durable:
            self._durable.add(span.id)
        self._open[span.id] = span
        self._run.children.append(span)

    def _end_wait(self, end: entries.WaitEnd, ms: int) -> None:
        span = self._close(end.wait_id, ms, cancelled=end.cancelled)
        if end.event_id:
            span.note = f"from {end.sender}"
            span.result = clip(as_text(end.data), self._max_text)
        elif not end.cancelled:
            span.note = "the time came"

    def _end_question(self, answer: entries.Answer, ms: int) -> None:
        span = self._close(answer.ask_id, ms, cancelled=answer.cancelled)
        if answer.timeout:
            span.note = "timed out"
        elif answer.unavailable:
            span.note = "nobody was there"
        elif not answer.cancelled:
            span.result = clip(as_text(answer.selected), self._max_text)

    def _set_aside(self, entry: Entry, set_aside: entries.SetAside) -> None:
        wait = self._open[set_aside.wait_id]
        wait.note = None
        delivery = Span(
            kind="delivery",
            name=set_aside.event_id or "answer",
            id=entry.id,
            started_ms=entry.time.ms,
            status="set_aside",
            note=set_aside.reason,
        )
        wait.children.append(delivery)

    def _close(self, id: str, ms: int, *, cancelled: bool) -> Span:
        span = self._open.pop(id)
        span.status = "cancelled" if cancelled else "succeeded"
        span.ended_ms = ms
        span.duration_ms = max(ms - span.started_ms, 0)
        return span


class BatchSpans:
    """Adds a span to one run for each `axon.map`. What the items do is the run's, and is not below that span."""

    def __init__(self, run: Span) -> None:
        self._run = run
        self._spans: dict[str, Span] = {}

    def add(self, entry: Entry) -> None:
        payload = entry.payload
        if isinstance(payload, entries.Progress):
            self._update(entry, payload)
        elif isinstance(payload, entries.End):
            for span in self._spans.values():
                if span.status != "succeeded":  # It was cut short. A run that succeeded had given it up.
                    span.status = "cancelled" if payload.status == "succeeded" else payload.status

    def _update(self, entry: Entry, progress: entries.Progress) -> None:
        span = self._spans.get(progress.batch)
        if span is None:
            span = Span(kind="batch", name=progress.name, id=entry.id, started_ms=entry.time.ms)
            self._spans[progress.batch] = span
            self._run.children.append(span)
        span.status = "succeeded" if progress.done + progress.failed == progress.total else "running"
        span.ended_ms = entry.time.ms if progress.has_stopped else None
        span.progress = replace(progress, failures=())
        span.note = describe_counts(progress)
        if progress.starts_over:
            span.children.clear()
        span.children += [_item_span(entry, failure) for failure in progress.failures]


def _item_span(entry: Entry, failure: entries.ItemFailure) -> Span:
    return Span(
        kind="item",
        name=f"#{failure.index}",
        id=f"{entry.id}-{failure.index}",
        started_ms=entry.time.ms,
        status="failed",
        args=failure.item,
        note=failure.error,
        thread_id=failure.thread_id,
    )
