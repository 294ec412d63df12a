"""Questions: looking them up, and recording an answer."""

from typing import Any

import msgspec
from msgspec import Struct

from axon.core.entries import AnswerGiven, Question
from axon.core.errors import Conflict, NotFound, clip
from axon.core.json import as_text
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from axon.store.log import Log
from axon.store.queries import Page

# While a question is pending, its `resolution` is the entry that set its last answer aside, if there was one.
_SELECT = (
    "SELECT w.id, w.run_id, r.name, r.principal, w.status, asked.ms, w.due_ms, asked.payload, refused.payload"
    " FROM waits w JOIN entries asked ON asked.position = w.position JOIN runs r ON r.id = w.run_id"
    " LEFT JOIN entries refused ON refused.position = w.resolution AND w.status = 'pending' WHERE w.kind = 'question'"
)


class StoredQuestion(Struct, frozen=True):
    """A question of a script. `status` is pending, answered, due once it has timed out, or void.

    It has `options`, or else the `schema` of its answer. `problem` is why the script refused the last answer.
    """

    id: str
    run_id: str
    script: str
    principal: str
    status: str
    created_ms: int
    expires_ms: int | None
    message: str
    options: tuple[str, ...]
    schema: dict[str, Any] | None
    durable: bool  # It can be answered while its run is stopped.
    problem: str | None


def answer_hint(question: StoredQuestion) -> str:
    """The command that answers a question, with what it takes."""
    command = f"axon answer {question.id}"
    if question.schema is None:
        return f"{command} VALUE, one of: {clip(', '.join(question.options), 400)}"
    if question.schema == {"type": "string"}:
        return f"{command} TEXT"
    return f"{command} VALUE, which fits {clip(as_text(question.schema), 1000)}"


def get(log: Log, id: str) -> StoredQuestion:
    rows = log.query(f"{_SELECT} AND w.id = ?", id)
    if not rows:
        raise unknown(id)
    return _read(rows[0])


def unknown(id: str) -> NotFound:
    return NotFound(f"There is no question {clip(id, 80)!r}. See `axon approvals`.")


def get_pending(log: Log, id: str) -> StoredQuestion:
    """A question that waits for an answer. Raises `Conflict` if it can no longer be answered."""
    question = get(log, id)
    if question.status != "pending":
        reason = {"answered": "it has one", "due": "it has timed out"}.get(question.status, "its script has gone on")
        raise Conflict(f"The question {id} no longer waits for an answer: {reason}.")
    return question


def page(log: Log, status: str | None, limit: int, cursor: str | None = None) -> Page[StoredQuestion]:
    """A page of questions. Those of the oldest run come first."""
    has_status = "w.status = ?1" if status else "?1 IS NULL"
    sql = f"{_SELECT} AND {has_status} AND w.id > ?2 ORDER BY w.id LIMIT ?3"
    rows = log.query(sql, status, cursor or "", limit + 1)
    found = [_read(row) for row in rows[:limit]]
    return Page(found, found[-1].id if len(rows) > limit else None)


def answer(log: Log, given: AnswerGiven) -> None:
    """Records an answer, which puts it in the run's inbox. Of any number of answers, one gets through."""
    log.migrate()
    with log.locks.blocking("decisions"):
        question = get_pending(log, given.ask_id)
        writer = DetachedWriter.of(log, queries.run(log, question.run_id))
        writer.emit(given)
        writer.flush()
    log.on_message()


def given_answer(log: Log, id: str) -> AnswerGiven:
    """The answer to a question that has one, with the true values of its secrets."""
    sql = "SELECT payload, hidden FROM entries WHERE position = (SELECT resolution FROM waits WHERE id = ?)"
    ((json, hidden),) = log.query(sql, id)
    return msgspec.json.decode(log.secrets.reveal(json, hidden) if hidden else json, type=AnswerGiven)


def _read(row: Any) -> StoredQuestion:
    id, run_id, script, principal, status, created_ms, expires_ms, asked_json, set_aside_json = row
    asked = msgspec.json.decode(asked_json, type=Question)
    return StoredQuestion(
        id=id,
        run_id=run_id,
        script=script,
        principal=principal,
        status=status,
        created_ms=created_ms,
        expires_ms=expires_ms,
        message=asked.message,
        options=asked.options,
        schema=asked.schema,
        durable=asked.durable,
        problem=msgspec.json.decode(set_aside_json)["reason"] if set_aside_json else None,
    )
