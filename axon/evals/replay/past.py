"""Past runs: which can be replayed, and what each was asked and came to."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from axon.contracts.validator import ValidationError, validator_for
from axon.core import entries
from axon.core.entries import CLIENT, Entry, Start, UserMessage
from axon.core.json import as_text
from axon.store import evals
from axon.store.log import Log
from axon.turn.hooks.results import NOT_STORED
from axon.turn.replies import read_output

Kind = Literal["script", "turn"]


class Outcome(Struct, frozen=True):
    """What a run came to: its `output` and what it `printed`, or else its `error`."""

    output: Any = None
    printed: str = ""
    error: str | None = None

    @property
    def text(self) -> str:
        if self.error is not None:
            return f"Failed: {self.error}"
        return f"{self.printed}{'' if self.output is None else as_text(self.output)}".rstrip("\n")


class PastRun:
    """A run that has ended, with the entries of all below it."""

    def __init__(self, id: str, stored: Sequence[Entry]) -> None:
        self.id = id
        self.entries = stored
        self._own = [entry for entry in stored if entry.run_id == id]

    @classmethod
    def read(cls, log: Log, id: str, *, reveal: bool = False) -> "PastRun | None":
        """None means that it has been deleted. With `reveal`, secrets have their true values."""
        run = cls(id, [entry for entry, _ in log.read_tree_after(id, 0, reveal=reveal)])
        return run if run._own else None

    @property
    def start(self) -> Start:
        first = self._own[0].payload
        assert isinstance(first, Start)
        return first

    @property
    def thread_id(self) -> str:
        return self._own[0].thread_id

    @property
    def end(self) -> entries.End | None:
        return next((each.payload for each in reversed(self._own) if isinstance(each.payload, entries.End)), None)

    @property
    def met_outage(self) -> bool:
        end = self.end
        return isinstance(end, entries.Error) and end.is_outage

    @property
    def unrecorded(self) -> list[entries.Unrecorded]:
        """Of a replay: what it asked for that had no recorded answer."""
        return [each.payload for each in self.entries if isinstance(each.payload, entries.Unrecorded)]

    @property
    def message(self) -> Entry | None:
        """The one message that a turn answered, unless another joined it midway or its text was not stored."""
        message = None
        has_replied = False
        for entry in self._own:
            payload = entry.payload
            if isinstance(payload, entries.Reply) and payload.model != CLIENT:
                has_replied = True
            elif isinstance(payload, UserMessage) and not payload.repair:
                if has_replied or payload.content == NOT_STORED:
                    return None
                message = entry
        return message

    @property
    def outcome(self) -> Outcome:
        """A script that neither returns nor prints anything has its last reply as its output.

        A replay that was refused something has failed, even if it caught the error.
        """
        if refusal := next((each.refusal for each in self.unrecorded if each.refusal), None):
            return Outcome(error=refusal)
        end = self.end
        if not isinstance(end, entries.Complete):
            reason = end.reason if isinstance(end, entries.Abort) else "It has not ended."
            return Outcome(error=end.error if isinstance(end, entries.Error) else reason)
        if self.start.kind == "turn":
            return Outcome(self._turn_output())
        prints = (each.payload for each in self.entries if isinstance(each.payload, entries.Printed))
        printed = "".join(each.data for each in prints if not each.not_replayed)
        if end.output is None and not printed:
            return Outcome(_last_reply(self.entries))
        return Outcome(end.output, printed)

    def _turn_output(self) -> Any:
        """For `output=`, the JSON as the model wrote it: a replay has the schema, and not the class."""
        text = _last_reply(self._own)
        if text and any(isinstance(each.payload, UserMessage) and each.payload.schema for each in self._own):
            with suppress(ValidationError):
                return read_output(text, validator_for(Any))
        return text


def _last_reply(stored: Sequence[Entry]) -> str | None:
    messages = (each.payload for each in reversed(stored) if isinstance(each.payload, entries.AgentMessage))
    return next((message.content for message in messages), None)


def latest_runs(log: Log, kind: Kind, name: str, most: int) -> list[str]:
    """The ids of the latest real runs of a script or an agent that can be replayed, the oldest first."""
    log.flush()
    ids = evals.finished_real_runs(log, kind, name)
    if kind == "turn":
        ids = (id for id in ids if (run := PastRun.read(log, id)) and run.message)
    return list(islice(ids, most))[::-1]
