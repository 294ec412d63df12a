"""Finds what has come of an approval or a question."""

from typing import NamedTuple

from axon.core import entries
from axon.core.entries import Entry, Payload
from axon.core.errors import NotFound, clip
from axon.store.formats.rows import COLUMNS, POSITION, read_entry
from axon.store.log import Log

_TYPES = "('capsule:decision', 'capsule:result', 'capsule:denied', 'ui:reply', 'ui:answer', 'wait:set_aside')"


class Outcome(NamedTuple):
    """The entries that followed a wait and are about it. It `is_final` once no more can come."""

    root_id: str
    entries: list[Entry]
    is_final: bool


def read(log: Log, id: str) -> Outcome:
    sql = (
        "SELECT root_id, run_id, call_id, position, status FROM waits WHERE id = ? AND kind IN ('approval', 'question')"
    )
    rows = log.query(sql, id)
    if not rows:
        raise NotFound(f"There is no approval or question {clip(id, 80)!r}.")
    root_id, run_id, call_id, position, status = rows[0]

    sql = f"SELECT {COLUMNS} FROM entries WHERE root_id = ? AND run_id = ? AND +type IN {_TYPES} AND position > ?"
    found = []
    for entry in map(
        read_entry, log.scan(f"{sql} ORDER BY position", (root_id, run_id), position, key_column=POSITION)
    ):
        if _subject(entry.payload) in (id, call_id):
            found.append(entry)
            if _is_last_word(entry.payload):
                return Outcome(root_id, found, is_final=True)
    return Outcome(root_id, found, is_final=status == "void")


def _subject(payload: Payload) -> str:
    """The id of the wait or the call that an entry is about."""
    if isinstance(payload, entries.Decision):
        return payload.approval_id
    if isinstance(payload, entries.AnswerGiven | entries.Answer):
        return payload.ask_id
    if isinstance(payload, entries.SetAside):
        return payload.wait_id
    assert isinstance(payload, entries.CallResult | entries.Denied)
    return payload.call_id


def _is_last_word(payload: Payload) -> bool:
    if isinstance(payload, entries.CallResult):
        return not payload.cut  # A resume may add another.
    return isinstance(payload, entries.Denied | entries.Answer)
