"""Log format 1: how its entries and tables read as the present format.

Format 1 kept some facts only as sentences or as the names of classes. This is the one place that knows them. The
stored text of an entry never changes, since its hash covers it.
"""

from collections.abc import Callable
from typing import Any

from axon.store.formats.schema import TABLES_ADDED_IN_2

Data = dict[str, Any]

_ERROR_CODES = {
    "ApprovalRequired": "approval_required",
    "BudgetExceeded": "budget_exceeded",
    "ConfigError": "config",
    "Conflict": "conflict",
    "ContextOverflow": "context_overflow",
    "Disabled": "config",
    "IncompleteReply": "incomplete_reply",
    "InvalidOutput": "invalid_output",
    "NotFound": "config",
    "PolicyDenied": "denied",
    "ProviderError": "provider",
    "Rejected": "rejected",
    "TurnLimitError": "turn_limit",
}
_RESUMABLE_CODES = ("budget_exceeded", "config", "provider", "turn_limit")


def upgrade_payload(type: str, run_id: str, seq: int, data: Data) -> Data:
    """A format 1 payload, with the fields that the present format adds."""
    if type == "pathway:start":
        # A run in a tool, a sub-agent or a template, or the first of a fresh thread, was never the principal's.
        data = data | {"concealed": "." in run_id and (data["within"] is not None or seq == 1)}
    elif type == "user:message":
        is_repair = data["content"].startswith("That does not fit the schema: ")
        data = data | {"from_user": "." not in run_id and not is_repair, "repair": is_repair}
    added_fields = _ADDED_FIELDS.get(type)
    return data | added_fields(data) if added_fields else data


def _start(data: Data) -> Data:
    launch = data.get("setup") or {}
    if launch.get("lock"):
        return {"locks": [f"only {launch['lock']}"]}
    if launch.get("exclusive"):
        return {"locks": [f"only {data['kind']} {data['name']}"]}
    return {}


def _call_result(data: Data) -> Data:
    error = data["error"] or ""
    was_stopped = data["cut"] or data["cancelled"]
    error_class = data["fault"]["types"][0].partition(":")[2] if data["fault"] and data["fault"]["types"] else ""
    return {
        "outcome_unknown": was_stopped and not error.startswith("Not run"),
        "resumable": _ERROR_CODES.get(error_class) in _RESUMABLE_CODES and not data["attempts"],
        "interpreter_reset": "The interpreter was stopped, and its variables are gone." in error,
    }


def _denied(data: Data) -> Data:
    return {"rejected": data["layer"].startswith("a rejection from ")}


def _escalating(data: Data) -> Data:
    return {"repeat": data["layer"] == "an interruption"}


def _retry(data: Data) -> Data:
    failed_model, _, error = data["error"].partition(": ")
    return {"failed_model": failed_model} if error else {}


def _abort(data: Data) -> Data:
    if not data["reason"].startswith("Cancelled by "):
        return {}
    return {"by": data["reason"].removeprefix("Cancelled by ").removesuffix(".")}


def _error(data: Data) -> Data:
    code = _ERROR_CODES.get(data["error_type"], "error")
    model, _, rest = data["error"].partition(" ")
    names_model = code in ("provider", "context_overflow") and rest.startswith("failed")
    return {"error_code": code, "resumable": code in _RESUMABLE_CODES, "model": model if names_model else None}


_ADDED_FIELDS: dict[str, Callable[[Data], Data]] = {
    "pathway:start": _start,
    "capsule:result": _call_result,
    "capsule:denied": _denied,
    "capsule:escalating": _escalating,
    "engine:retry": _retry,
    "pathway:abort": _abort,
    "pathway:error": _error,
}


# The rows that the present tables would have, from those of format 1.
_ENTRIES = "SELECT *, 1 AS format FROM {schema}entries"
_WAITS = (
    "SELECT id, 'approval' AS kind, position, run_id, root_id, call_id, expires_ms AS due_ms, status, open,"
    " decision AS resolution, lasts AS durable, '' AS name FROM approvals"
)
_INBOX = (
    "SELECT id, run_id, root_id, 'decision' AS kind, '' AS value, 0 AS ms FROM approvals"
    " WHERE open = 1 AND status != 'pending'"
    " UNION ALL SELECT id, id, root_id, 'cancel', substr(reason, 14, length(reason) - 14), 0"  # "Cancelled by NAME."
    " FROM cancels JOIN runs ON id = run_id"
)
_EVENTS = (
    "SELECT 0 AS position, '' AS id, '' AS name, '' AS key, '' AS sender, 0 AS ms, '' AS payload, '' AS hidden,"
    " '' AS status, '' AS run_id, '' AS wait_id, '' AS reason WHERE FALSE"
)
_PROGRESS = "SELECT '' AS run_id, 0 AS position WHERE FALSE"
_VERSIONS = "SELECT '' AS thread_id, '' AS chat_id, 0 AS number WHERE FALSE"
_TITLES = "SELECT '' AS chat_id, '' AS title WHERE FALSE"
_EVALS = "SELECT '' AS run_id, '' AS part_of WHERE FALSE"
_DERIVED_RUNS = "SELECT '' AS run_id, '' AS source_id WHERE FALSE"

MIGRATION = (
    "ALTER TABLE entries ADD COLUMN format INTEGER NOT NULL DEFAULT 1",
    *TABLES_ADDED_IN_2.split(";")[:-1],
    f"INSERT INTO waits SELECT *, '' FROM ({_WAITS}) AS approvals_as_waits",
    f"INSERT INTO inbox (id, run_id, root_id, kind, value, ms) {_INBOX}",
    "DROP INDEX threads_by_age",
    "DROP INDEX threads_by_principal",
    "DROP TABLE approvals",
    "DROP TABLE cancels",
    "DROP TABLE answers",
)


def read_as_present(sql: str, schema: str) -> str:
    """A query for the present tables, made to work on a log that has not been migrated."""
    if not sql.lstrip().startswith("SELECT"):
        return sql
    tables = {
        "entries": _ENTRIES.format(schema=f"{schema}."),
        "waits": _WAITS,
        "inbox": f"SELECT *, nullif('', '') AS thread_id, 0 AS position, 0 AS durable FROM ({_INBOX}) AS inbox",
        "events": _EVENTS,
        "progress": _PROGRESS,
        "versions": _VERSIONS,
        "titles": _TITLES,
        "derived_runs": _DERIVED_RUNS,
        "evals": _EVALS,
    }
    definitions = ", ".join(f"{name} AS NOT MATERIALIZED ({rows})" for name, rows in tables.items())
    return f"WITH {definitions} {sql}"
