"""A script's or tool's arguments as flags, and the help that they give."""

import os
import shutil
import textwrap
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from axon.catalog.script_args import Computed
from axon.contracts.parameters import OWNERS_DEFAULT, Parameter, Parameters
from axon.contracts.validator import Schema, ValidationError, Validator
from axon.core.errors import ConfigError, clip, suggest
from axon.core.json import as_text, to_jsonable


def flag(name: str) -> str:
    return f"--{name.strip('_').replace('_', '-')}"


def take(words: Sequence[str], parameters: Parameters, cwd: Path) -> tuple[dict[str, Any], list[str]]:
    """The values of the declared flags, as plain data, and the words that are left for Axon itself."""
    known = {flag(name): parameter for name, parameter in parameters.named.items()}
    values: dict[str, Any] = {}
    left: list[str] = []
    queue, only_theirs = deque(words), False
    while queue:
        word = queue.popleft()
        written, equals, text = word.partition("=")
        name = written.replace("_", "-")
        negated = name not in known and name.startswith("--no-")
        parameter = known.get(f"--{name[5:]}" if negated else name)
        schema = _schema(parameter) if parameter else {}
        if word == "--" and not only_theirs:
            only_theirs = True
        elif parameter is None or (negated and (equals or _types(schema) != {"boolean"})):
            if only_theirs and word not in ("-h", "--help"):
                raise ValidationError(unknown(word, parameters, ()))
            left.append(word)
        else:
            if not equals and _types(schema) == {"boolean"}:
                spelled = not negated and queue and queue[0].lower() in ("true", "false")
                text = queue.popleft() if spelled else str(not negated)
            elif not equals:
                if not queue or (queue[0].startswith("--") and " " not in queue[0]):
                    raise ValidationError(f"{name} needs a value. If the value starts with --, write {name}=VALUE")
                text = queue.popleft()
            _store(values, parameter.name, text, schema, cwd)
    return values, left


def unknown(word: str, parameters: Parameters, ours: Sequence[str]) -> str:
    theirs = [flag(name) for name in parameters.named]
    if not word.startswith("-"):
        return f"unexpected {clip(word)!r}. " + (
            f"Give values as flags: {', '.join(theirs)}" if theirs else "It takes no arguments"
        )
    name = word.partition("=")[0]
    hint = suggest(name, [*theirs, *ours])
    if not hint.startswith("Did"):
        hint = suggest(name, theirs) if theirs else "It takes no arguments."
    return f"unknown flag {clip(name)}. {hint}"


def _store(values: dict[str, Any], name: str, text: str, schema: Schema, cwd: Path) -> None:
    if _types(schema) != {"array"}:
        if name in values:
            raise ValidationError(f"{flag(name)} is given twice, and takes one value")
        values[name] = _read(name, text, schema, cwd)
        return
    items = values.setdefault(name, [])
    array = _options(schema)[0]
    fixed = array.get("prefixItems", [])
    item = fixed[len(items)] if len(items) < len(fixed) else array.get("items") or {}
    items.append(_read(name, text, item, cwd))


def _read(name: str, text: str, schema: Schema, cwd: Path) -> Any:
    """Numbers and the like stay text: the argument's own validator converts them."""
    options, types = _options(schema), _types(schema)
    if all(str(option.get("format")).endswith("path") for option in options):
        if not text:
            raise ValidationError(f"{flag(name)} is empty, and needs a path")
        return str(cwd / os.path.expanduser(text))
    if "string" in types:
        return text
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        value = msgspec.json.decode(text)
        # With no type to go by, 1.10 and null stay text: read as JSON, they would not be what was typed.
        if "any" not in types or isinstance(value, dict | list) or (value is not None and as_text(value) == text):
            return value
    if types & {"object", "array"} == types:
        raise ValidationError(f"{flag(name)} takes JSON, and {clip(text, 80)!r} is not valid JSON")
    return text


def _schema(parameter: Parameter) -> Schema:
    if parameter.shape.kind is Any and type(parameter.default) in (str, int, float):
        return Validator(type(parameter.default)).schema
    try:
        return parameter.shape.schema
    except ConfigError:
        return {}


def _options(schema: Schema) -> list[Schema]:
    return [option for option in schema.get("anyOf") or schema.get("oneOf") or [schema] if option.get("type") != "null"]


def _types(schema: Schema) -> set[str]:
    return {option.get("type", "any") for option in _options(schema)}


def _placeholder(schema: Schema) -> str:
    option = _options(schema)[0] if len(_options(schema)) == 1 else {}
    if "enum" in option:
        return f"{{{','.join(map(str, option['enum']))}}}"
    if option.get("type") == "array":
        return _placeholder(option.get("items") or {})
    names = {"string": "TEXT", "integer": "INT", "number": "NUMBER", "object": "JSON"}
    return str(option.get("format", names.get(option.get("type", ""), "VALUE"))).upper()


def describe(command: str, description: str, parameters: Parameters) -> str:
    """The text of `--help`."""
    usage, rows = [f"usage: {command}"], []
    for name, parameter in parameters.named.items():
        schema, default = _schema(parameter), parameter.default
        spelled = f"{flag(name)} {_placeholder(schema)}"
        if _types(schema) == {"boolean"}:
            spelled = f"--no-{flag(name)[2:]}" if default is True else flag(name)
        remarks = ["may be repeated"] if _types(schema) == {"array"} else []
        if parameter.required:
            remarks.append("required")
        elif default is not OWNERS_DEFAULT and not isinstance(default, bool | None) and default not in ((), []):
            remarks.append(f"default: {default if isinstance(default, Computed) else _spell(default)}")
        note = parameters.docs[1].get(name) or schema.get("description", "")
        usage.append(spelled if parameter.required else f"[{spelled}]")
        rows.append((spelled, f"{note} ({'; '.join(remarks)})".strip() if remarks else note))
    width, indent = (shutil.get_terminal_size().columns - 2, min(max((len(row[0]) for row in rows), default=0), 28) + 4)
    table = [
        textwrap.fill(f"{f'  {spelled}  ':<{indent}}{note}", max(width, 40), subsequent_indent=" " * indent)
        for spelled, note in rows
    ]
    general = f"Axon's own options work here too: see `{' '.join(command.split()[:2])} --help`."
    sections = [" ".join(usage), description, "\n".join(["arguments:", *table]) if table else "", general]
    return "\n\n".join(filter(None, sections))


def _spell(default: object) -> str:
    return as_text(to_jsonable(default)) or repr(default)
