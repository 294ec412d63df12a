"""Reads a script's or tool's arguments from flags.

This is not argparse, which would refuse a value that starts with a dash (`--flags -la`), has no form for
`--switch false`, and cannot leave the words after `--` to the script's own flags.
"""

import os
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from axon.cli.parsing.flag_schema import alternatives, flag_name, is_repeatable, is_switch, schema_of, types_of
from axon.contracts.parameters import Parameter, Parameters
from axon.contracts.validator import Schema, ValidationError
from axon.core.errors import clip, suggest
from axon.core.json import as_text

HELP_FLAGS = ("-h", "--help")
_LOOSE_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")  # As people type them, and JSON does not: .5 or +2.


def take(words: Sequence[str], parameters: Parameters, cwd: Path) -> tuple[dict[str, Any], list[str]]:
    """Returns the values of the declared flags, as plain data, and the words that are left for Axon itself."""
    declared = {flag_name(name): parameter for name, parameter in parameters.named.items()}
    values: dict[str, Any] = {}
    left: list[str] = []
    unread = deque(words)
    after_separator = False  # After `--`, no word is one of Axon's options.
    while unread:
        word = unread.popleft()
        if word == "--" and not after_separator:
            after_separator = True
        elif found := _read_flag(word, unread, declared):
            parameter, text = found
            _store(values, parameter, text, cwd)
        elif after_separator and word not in HELP_FLAGS:
            raise ValidationError(describe_unknown(word, parameters))
        else:
            left.append(word)
    return values, left


def describe_unknown(word: str, parameters: Parameters, axon_flags: Sequence[str] = ()) -> str:
    """Returns the error message for a word that is neither a declared flag nor one of Axon's."""
    from difflib import get_close_matches

    declared = [flag_name(name) for name in parameters.named]
    if not word.startswith("-"):
        hint = f"Give values as flags: {', '.join(declared)}" if declared else "It takes no arguments"
        return f"unexpected {clip(word)!r}. {hint}"
    name = word.partition("=")[0]
    known = [*declared, *axon_flags]
    if get_close_matches(name, known, n=1):
        hint = suggest(name, known)
    else:  # A list of all of Axon's flags would be no help.
        hint = suggest(name, declared) if declared else "It takes no arguments."
    return f"unknown flag {clip(name)}. {hint}"


def _read_flag(word: str, unread: deque[str], declared: dict[str, Parameter]) -> tuple[Parameter, str] | None:
    """Returns the parameter that a word names and the text of its value, which may be taken from `unread`."""
    written, equals, attached = word.partition("=")
    name = written.replace("_", "-")
    if parameter := declared.get(name):
        return parameter, attached if equals else _next_value(name, parameter, unread)
    if name.startswith("--no-") and not equals:
        negated = declared.get("--" + name.removeprefix("--no-"))
        if negated and is_switch(schema_of(negated)):
            return negated, "False"
    return None


def _next_value(name: str, parameter: Parameter, unread: deque[str]) -> str:
    if is_switch(schema_of(parameter)):
        is_spelled_out = bool(unread) and unread[0].lower() in ("true", "false")
        return unread.popleft() if is_spelled_out else "True"
    if not unread or (unread[0].startswith("--") and " " not in unread[0]):
        raise ValidationError(f"{name} needs a value. If the value starts with --, write {name}=VALUE")
    return unread.popleft()


def _store(values: dict[str, Any], parameter: Parameter, text: str, cwd: Path) -> None:
    flag = flag_name(parameter.name)
    schema = schema_of(parameter)
    if is_repeatable(schema):
        items = values.setdefault(parameter.name, [])
        items.append(_convert(flag, text, _item_schema(schema, len(items)), cwd))
    elif parameter.name in values:
        raise ValidationError(f"{flag} is given twice, and takes one value")
    else:
        values[parameter.name] = _convert(flag, text, schema, cwd)


def _item_schema(schema: Schema, index: int) -> Schema:
    array = alternatives(schema)[0]
    tuple_items: list[Schema] = array.get("prefixItems", [])
    if index < len(tuple_items):
        return tuple_items[index]
    return array.get("items") or {}


def _convert(flag: str, text: str, schema: Schema, cwd: Path) -> Any:
    """Returns a flag's text as plain data. What is not JSON stays text, for the parameter's validator to convert."""
    if all(str(member.get("format")).endswith("path") for member in alternatives(schema)):
        if not text:
            raise ValidationError(f"{flag} is empty, and needs a path")
        return str(cwd / os.path.expanduser(text))
    types = types_of(schema)
    if "string" in types:
        return text
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        value = msgspec.json.decode(text)
        if "any" not in types or _is_as_typed(value, text):
            return value
    if "number" in types and _LOOSE_NUMBER.fullmatch(text):
        return float(text)
    if types <= {"object", "array"}:
        raise ValidationError(f"{flag} takes JSON, and {clip(text, 80)!r} is not valid JSON")
    return text


def _is_as_typed(value: object, text: str) -> bool:
    """Whether reading an untyped flag as JSON keeps what was typed. For 1.10 and null it does not."""
    return isinstance(value, dict | list) or (value is not None and as_text(value) == text)
