"""The `--help` of a script or tool."""

import shutil
import textwrap

from axon.catalog.script_args import Computed
from axon.cli.parsing.flag_schema import alternatives, flag_name, is_repeatable, is_switch, schema_of
from axon.contracts.parameters import OWNERS_DEFAULT, Parameter, Parameters
from axon.contracts.validator import Schema
from axon.core.json import as_text, to_jsonable

_PLACEHOLDERS = {"string": "TEXT", "integer": "INT", "number": "NUMBER", "object": "JSON"}
_WIDEST_FLAG = 28


def format_help(command: str, description: str, parameters: Parameters) -> str:
    usage = [f"usage: {command}"]
    rows = []
    for name, parameter in parameters.named.items():
        schema = schema_of(parameter)
        flag = _format_flag(parameter, schema)
        usage.append(flag if parameter.required else f"[{flag}]")
        meaning = parameters.docs[1].get(name) or schema.get("description", "")
        if remarks := _remarks(parameter, schema):
            meaning = f"{meaning} ({'; '.join(remarks)})".strip()
        rows.append((flag, meaning))

    sections = [" ".join(usage)]
    if description:
        sections.append(description)
    if rows:
        sections.append(_format_arguments(rows))
    return "\n\n".join(sections)


def _format_flag(parameter: Parameter, schema: Schema) -> str:
    flag = flag_name(parameter.name)
    if not is_switch(schema):
        return f"{flag} {_placeholder(schema)}"
    return f"--no-{flag.removeprefix('--')}" if parameter.default is True else flag


def _placeholder(schema: Schema) -> str:
    members = alternatives(schema)
    only = members[0] if len(members) == 1 else {}
    if "enum" in only:
        return "{" + ",".join(map(str, only["enum"])) + "}"
    if only.get("type") == "array":
        return _placeholder(only.get("items") or {})
    by_type = _PLACEHOLDERS.get(only.get("type", ""), "VALUE")
    return str(only.get("format", by_type)).upper()


def _remarks(parameter: Parameter, schema: Schema) -> list[str]:
    remarks = []
    if is_repeatable(schema):
        remarks.append("may be repeated")
    if parameter.required:
        remarks.append("required")
    elif _is_worth_showing(parameter.default):
        remarks.append(f"default: {_format_default(parameter.default)}")
    return remarks


def _is_worth_showing(default: object) -> bool:
    return default is not OWNERS_DEFAULT and not isinstance(default, bool | None) and default not in ((), [])


def _format_default(default: object) -> str:
    if isinstance(default, Computed):
        return str(default)
    return as_text(to_jsonable(default)) or repr(default)


def _format_arguments(rows: list[tuple[str, str]]) -> str:
    width = max(shutil.get_terminal_size().columns - 2, 40)
    indent = min(max(len(flag) for flag, _ in rows), _WIDEST_FLAG) + 4
    lines = ["arguments:"]
    for flag, meaning in rows:
        line = f"  {flag}  ".ljust(indent) + meaning
        lines.append(textwrap.fill(line, width, subsequent_indent=" " * indent))
    return "\n".join(lines)
