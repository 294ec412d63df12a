"""Finds the project and the user's folders, and reads their settings files and `.env`."""

import os
import re
import tomllib
from collections.abc import Callable
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from axon.catalog.files import read_text
from axon.contracts.parse import Keys, S, parse
from axon.core.env import expand
from axon.core.errors import ConfigError, clip
from axon.core.settings import Agent, UserSettings
from axon.core.tracebacks import shorten

if TYPE_CHECKING:
    from dotenv.parser import Binding

LONGEST_VALUE = 100_000  # Linux starts no program that has a variable of 128 KiB.
Where = Callable[[Keys], str]  # Gives the `file:line` of a key.

_XDG_DEFAULTS = {"CONFIG": "~/.config", "STATE": "~/.local/state", "DATA": "~/.local/share"}


def find_project(given: str | os.PathLike[str] | None) -> Path | None:
    """The named folder, else AXON_PROJECT, else the nearest folder upwards that has an axon.toml."""
    named = given if given is not None else os.environ.get("AXON_PROJECT") or None
    if named is None:
        cwd = Path.cwd()
        root = next((folder for folder in (cwd, *cwd.parents) if (folder / "axon.toml").is_file()), None)
    else:
        root = Path(named).expanduser().resolve()
        if not (root / "axon.toml").is_file():
            source = " (from AXON_PROJECT)" if given is None else ""
            raise ConfigError(f"{root}{source} is not a project: it has no axon.toml. Make one with: axon init {root}")
    if root:
        check_origin(root / "axon.toml")
    return root


def check_origin(marker: Path) -> None:
    """Raises `ConfigError` for a file or folder that Axon would load, if a sandboxed command may have made it."""
    records = command_records()
    if os.path.isdir(records) and os.listdir(records):
        from axon.toolbox.builtin import quarantine

        quarantine.check_origin(marker, records)


def command_records() -> Path:
    """The folder that records where sandboxed commands could write."""
    return user_folder("STATE") / "commands"


def user_folder(kind: Literal["CONFIG", "STATE", "DATA"]) -> Path:
    """Axon's folder under one of the XDG base directories."""
    base = os.environ.get(f"XDG_{kind}_HOME") or _XDG_DEFAULTS[kind]
    return Path(os.path.realpath(os.path.expanduser(base))) / "axon"


def require_project(given: str | Path | None) -> Path:
    if root := find_project(given):
        return root
    raise no_project()


def no_project() -> ConfigError:
    """The error for a command that needs a project and has none."""
    return ConfigError(f"No axon.toml in {Path.cwd()} or above it. Name a project with -C DIR, or make one: axon init")


def read_settings(path: Path, kind: type[S], base: Agent | None = None) -> tuple[S, Where]:
    """The settings, and a function that gives a key's `file:line`. `base` fills in how to reach a model."""
    text = read_text(path)
    data = _parse_toml(path, text)
    where = locator(path, text)
    settings = parse(data, kind, where)
    if base:
        inherited = ("retry",) if "model" in data else ("retry", "model", "fallback_models", "context_window")
        settings = replace(settings, **{key: getattr(base, key) for key in inherited if key not in data})
    return settings, where


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        # The parser's cost grows with the square of the number of parts in a dotted key.
        if text.count(".") > 100 and re.search(r"^[ \t\[]*(?:[\w-]+\.){100}", text, re.MULTILINE):
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{shorten(path)}: its lists or tables nest too deeply. Flatten them.") from None
    except tomllib.TOMLDecodeError as error:
        raise _toml_error(path, text, str(error)) from None


def read_user_settings() -> UserSettings | ConfigError:
    """The user's `config.toml`. An error is returned and not raised, so that it stops only what needs the file."""
    path = user_folder("CONFIG") / "config.toml"
    try:
        return read_settings(path, UserSettings)[0] if os.path.isfile(path) else UserSettings()
    except ConfigError as error:
        return error


def expand_path(text: str, where: str) -> str:
    """A path from the settings, with its variables and `~` filled in."""
    return os.path.expanduser(expand(text, where, bare=True))


def _toml_error(path: Path, text: str, message: str) -> ConfigError:
    """The parser's message, with the line and a remedy. Before Python 3.14, only its text holds the position."""
    reason, _, position = message.rpartition(" (at ")
    lines = text.rstrip("\n").split("\n")
    digits = re.search(r"\d+", position)
    number = min(int(digits[0]), len(lines)) if digits else len(lines)
    line = lines[number - 1].strip()
    may_hold_secret = re.search("key|token|secret", line, re.IGNORECASE)
    shown = "" if may_hold_secret else f" in `{clip(line, 80)}`"
    return ConfigError(f"{shorten(path)}:{number}: not valid TOML: {reason}{shown}. {_toml_remedy(line, reason)}")


def _toml_remedy(line: str, reason: str) -> str:
    if lookalike := re.search(r"[\u00a0\u2000-\u200f\u2018-\u201f\u202f\u3000\ufeff]", line):
        return f"Retype the line: it holds U+{ord(lookalike[0]):04X}, which only looks like a plain space or quote."
    if re.search(r"=\s*((?i:true|false|yes|no)|[\d.]+,\d+)\s*(#|$)", line):
        return "Write true or false in lower case, and a number as 5000 or 0.5."
    if "\\" in line:
        return "Put text with backslashes in 'single quotes'."
    if re.match("Cannot (overwrite|declare)", reason):
        return "Give each key and each [table] once."
    return 'Write KEY = VALUE, with text in "straight quotes".'


def locator(path: Path, text: str) -> Where:
    """A function that gives the `file:line` of a key in TOML or YAML text.

    Parsers keep no line numbers, so it looks for each key after the one that holds it.
    """

    def where(keys: Keys) -> str:
        offset = 0
        parent = None
        for key in keys:
            pattern = re.compile(rf"""^(?:[^#\n]*?[\s\[.,{{"'])??({re.escape(key)})["']?\s*[=:.\]]""", re.MULTILINE)
            line_start = text.rfind("\n", 0, offset) + 1
            # A key may share its parent's line, but one of the same name must not match the parent itself.
            if found := pattern.search(text, offset + 1 if key == parent else line_start):
                offset = found.start(1)
            parent = key
        line = text.count("\n", 0, offset) + 1
        return f"{shorten(path)}:{line}"

    return where


def read_env(path: Path) -> dict[str, str]:
    """The variables of a `.env` file, if there is one."""
    if not path.is_file():
        return {}
    from dotenv.parser import parse_stream

    values: dict[str, str] = {}
    for binding in parse_stream(StringIO(read_text(path))):
        try:
            _check_binding(binding)
            if binding.key:
                values[binding.key] = _interpolate(binding.value or "", values)
        except ValueError as remedy:
            raise ConfigError(f"{shorten(path)}:{_line_of(binding)}: cannot read this line. {remedy}.") from None
    return values


def _check_binding(binding: "Binding") -> None:
    """Raises `ValueError`, with the remedy, for a line that would be dropped or misread."""
    if binding.error or (binding.key and (binding.value is None or not binding.key.isprintable())):
        raise ValueError("Write NAME=value, and close any quote")
    written = binding.original.string.partition("=")[2].strip()
    if binding.key and re.fullmatch("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]", written):
        raise ValueError("Retype its curly quotes as straight ones")


def _line_of(binding: "Binding") -> int:
    written = binding.original.string  # It starts with the blank lines above it.
    blank = written[: len(written) - len(written.lstrip())]
    return binding.original.line + blank.count("\n")


def _interpolate(text: str, earlier: dict[str, str]) -> str:
    """Fills in `${NAME}` and `${NAME:-default}`, and leaves a reference that is not set as it is.

    python-dotenv would drop that, and so spoil a password that only looks like one.
    """
    parts = []
    end = 0
    for reference in re.finditer(r"\$\{(\w+)(?::-([^}]{0,4000}))?\}", text):
        name, default = reference.groups()
        value = os.environ.get(name, earlier.get(name))
        if default is not None:
            value = value or default
        parts.append(text[end : reference.start()])
        parts.append(reference[0] if value is None else value)
        end = reference.end()
    parts.append(text[end:])
    if sum(map(len, parts)) > LONGEST_VALUE:  # Checked before joining, as references can multiply the size.
        raise ValueError(f"Its value is over {LONGEST_VALUE:,} characters, so put that in a file")
    return "".join(parts)
