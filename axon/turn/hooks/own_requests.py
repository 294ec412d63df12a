"""Keeps the text of a hook's own request out of the log, since it is likely to quote what the hook then replaces."""

from collections import deque
from typing import Any

from msgspec.structs import replace

from axon.core.entries import (
    AgentMessage,
    CallOutput,
    CallResult,
    Compacted,
    Complete,
    Entry,
    Error,
    Reply,
    Stored,
    Thinking,
    UserMessage,
)
from axon.runs.run import Run
from axon.turn.hooks.results import NOT_STORED, with_content

_READ_BY_HISTORY = (UserMessage, AgentMessage, Reply, CallResult, Compacted)


class WithheldText:
    """The entry filter of a turn that a hook has started. Only that turn's history, in memory, gets the text."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._originals: deque[Any] = deque()  # Of the entries that are on their way through the log, in order.

    def __call__(self, run: Run, payload: Stored) -> Stored | None:
        if run is self._run and isinstance(payload, _READ_BY_HISTORY):
            masked, _ = run.log.secrets.redact_payload(payload)
            self._originals.append(masked)
        return _without_text(payload)

    def restore(self, entry: Entry) -> Entry:
        """The turn's next stored entry, as it was emitted."""
        if isinstance(entry.payload, _READ_BY_HISTORY):
            return replace(entry, payload=self._originals.popleft())
        return entry


def _without_text(payload: Stored) -> Stored | None:
    if isinstance(payload, Thinking | CallOutput):
        return None
    if isinstance(payload, UserMessage | AgentMessage):
        return replace(payload, content=NOT_STORED)
    if isinstance(payload, Reply):
        return replace(payload, extra=None, refusal=None)
    if isinstance(payload, CallResult):
        return with_content(payload, NOT_STORED)
    if isinstance(payload, Compacted):
        return replace(payload, summary=NOT_STORED, request=None)
    if isinstance(payload, Complete):
        return replace(payload, output=NOT_STORED, text=None, exact=None)
    if isinstance(payload, Error):
        return replace(payload, error=NOT_STORED, exception=None)
    return payload
