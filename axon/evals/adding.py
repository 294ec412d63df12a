"""`axon eval NAME --add RUN`: makes a case of a real run."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import Any

from axon.core.entries import UserMessage
from axon.core.errors import ConfigError
from axon.core.json import as_text
from axon.core.states import NON_TERMINAL
from axon.core.tracebacks import shorten
from axon.evals.cases import LINES_ENDINGS, is_id_field, read_case_file, read_case_text
from axon.evals.definition import Definition
from axon.evals.replay.past import PastRun
from axon.evals.tables import read_table
from axon.store import evals, queries
from axon.store.log import Log

_FIELDS = ("id", "input", "output")


def add_case(log: Log, definition: Definition, run_id: str) -> tuple[dict[str, Any], list[str]]:
    """Appends the case to the eval's file. Returns it, and the fields that it lacks and all the others have."""
    path = definition.case_file
    if path is None:
        raise ConfigError(
            f'--add needs the cases in a file. In {shorten(definition.path)}, write CASES = "NAME.jsonl".'
        )
    case = _case_of(log, run_id)
    is_lines = path.suffix.lower() in LINES_ENDINGS
    others = [] if is_lines and not path.exists() else read_case_file(path)
    if any(other.id == run_id for other in others):
        raise ConfigError(f"{shorten(path)} has the run {run_id} already.")
    try:
        _append(path, case, is_lines=is_lines)
    except OSError as error:
        raise ConfigError(f"Cannot write to {shorten(path)}: {error.strerror}.") from None
    shared = [name for name in others[0].fields if all(name in each.fields for each in others)] if others else []
    return case, [name for name in shared if name not in case and not is_id_field(name)]


def _case_of(log: Log, run_id: str) -> dict[str, Any]:
    """Secrets stay masked, as they are in the log. A run that failed has no output."""
    row = queries.run(log, run_id)
    if evals.has_run(log, run_id) or row.kind == "fork":
        raise ConfigError(f"{run_id} is an eval or a fork, and not a real run. `axon runs` lists those.")
    if row.status in NON_TERMINAL:
        raise ConfigError(f"The run {run_id} is {row.status}, so it has no output yet. Add it when it has ended.")
    run = PastRun.read(log, run_id)
    assert run
    outcome = run.outcome
    output = outcome.output if outcome.output is not None else outcome.printed.rstrip("\n") or None
    return dict(zip(_FIELDS, (run_id, _input_of(run), output), strict=True))


def _input_of(run: PastRun) -> Any:
    if run.start.kind != "turn":
        return run.start.args or {}
    message = run.message.payload if run.message else None
    if not isinstance(message, UserMessage) or message.attachments:
        raise ConfigError(f"The turn {run.id} did not answer one message of plain text. Write its case yourself.")
    return message.content


def _append(path: Path, case: dict[str, Any], *, is_lines: bool) -> None:
    """The new line has the file's own encoding and line end."""
    text = read_case_text(path) if path.exists() else ""
    data = path.read_bytes() if path.exists() else b""
    encoding = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")
    line_end = "\r\n" if "\r\n".encode(encoding) in data else "\n"
    line = as_text(case) + line_end if is_lines else _table_row(path, text, case, line_end)
    if text and not text.endswith("\n"):
        line = line_end + line
    with path.open("ab") as file:
        file.write(line.encode(encoding))


def _table_row(path: Path, text: str, case: dict[str, Any], line_end: str) -> str:
    table = read_table(text, shorten(path))
    if not {"input", "output"} <= set(table.columns):
        raise ConfigError(
            f"--add fills the columns input and output, and {table.file} lacks one. Add it to the header."
        )
    values = [case.get("id" if is_id_field(name) else name) for name in table.columns]
    return table.format_row(["" if value is None else as_text(value) for value in values], line_end)
