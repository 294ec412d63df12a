"""Keeps the text of a hook's or a tool's own request out of the log. It is likely to quote what is then replaced."""

from collections import deque
from typing import Any

from msgspec.structs import replace

from axon.core.entries import (
    AgentMessage,
    CallResult,
    Compacted,
    Complete,
    Entry,
    Error,
    Instructions,
    Reply,
    Retrying,
    Stored,
    Thinking,
    UserMessage,
    Withheld,
)
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.store import attachments
from axon.turn.hooks.calling import is_in_hook
from axon.turn.hooks.results import NOT_STORED, WithheldResults, with_content

_READ_BY_HISTORY = (Instructions, UserMessage, AgentMessage, Reply, CallResult, Compacted)
_NO_INSTRUCTIONS = Instructions(NOT_STORED, source="")


def is_in_hook_or_tool() -> bool:
    """Whether the text of a request that the present code makes may be withheld. Such a turn is never resumed."""
    scope = current_scope.get()
    return is_in_hook() or bool(scope and scope.call_id)


def is_started_by_models_tool(run: Run) -> bool:
    """Whether a tool made the request during another turn. A sub-agent's is not one: a resume needs its history."""
    above = run.scope.parent
    return bool(run.is_delegated and above and above.call_id and not above.reentrant)


class WithheldText:
    """The entry filter of a turn that a hook or a tool has started. Only its history, in memory, gets the text."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._originals: deque[Any] = deque()  # Of the entries that are on their way through the log, in order.
        self._withhold_results = WithheldResults()

    def __call__(self, run: Run, payload: Stored) -> Stored | None:
        if run is self._run and isinstance(payload, _READ_BY_HISTORY):
            masked, _ = run.log.secrets.redact_payload(attachments.masked(payload, run.log.secrets))
            self._originals.append(masked)
        kept = self._withhold_results(run, payload)
        return None if kept is None else _without_text(kept)

    def restore(self, entry: Entry) -> Entry:
        """The turn's next stored entry, as it was emitted."""
        if isinstance(entry.payload, _READ_BY_HISTORY):
            return replace(entry, payload=self._originals.popleft())
        return entry


def _without_text(payload: Stored) -> Stored | None:
    if isinstance(payload, Thinking):
        return None
    if isinstance(payload, Instructions):
        return _NO_INSTRUCTIONS
    if isinstance(payload, UserMessage):
        return replace(payload, content=NOT_STORED, attachments=())
    if isinstance(payload, AgentMessage):
        return replace(payload, content=NOT_STORED)
    if isinstance(payload, Reply):
        return replace(payload, extra=None, refusal=None)
    if isinstance(payload, CallResult):
        return with_content(payload, NOT_STORED)
    if isinstance(payload, Compacted):
        return replace(payload, summary=NOT_STORED, request=None, instructions=_NO_INSTRUCTIONS)
    if isinstance(payload, Retrying | Withheld):
        return replace(payload, error=NOT_STORED)
    if isinstance(payload, Complete):
        return replace(payload, output=NOT_STORED, text=None, exact=None)
    if isinstance(payload, Error):
        return replace(payload, error=NOT_STORED, exception=None)
    return payload
