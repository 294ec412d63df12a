"""Reads settings files and `.env`."""

import os
import re
import tomllib
from collections.abc import Callable
from io import StringIO
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from axon.catalog.files import read_text
from axon.contracts.parse import Keys, S, parse
from axon.core.env import expand
from axon.core.errors import ConfigError, clip
from axon.core.settings import Agent, UserSettings
from axon.core.tracebacks import shorten

LONGEST_VALUE = 100_000  # Linux starts no program that has a variable of 128 KiB.
Where = Callable[[Keys], str]


def find_project(given: str | os.PathLike[str] | None) -> Path | None:
    """The named folder, else AXON_PROJECT, else the nearest folder upwards that has an axon.toml."""
    named = given if given is not None else os.environ.get("AXON_PROJECT") or None
    if named is None:
        root = next((at for at in (Path.cwd(), *Path.cwd().parents) if (at / "axon.toml").is_file()), None)
    elif not ((root := Path(named).expanduser().resolve()) / "axon.toml").is_file():
        source = "" if given is not None else " (from AXON_PROJECT)"
        raise ConfigError(f"{root}{source} is not a project: it has no axon.toml. Make one with: axon init {root}")
    if root:
        check_origin(root / "axon.toml")
    return root


def check_origin(marker: Path) -> None:
    """Raises `ConfigError` for a file or folder that Axon would load, if a sandboxed command may have made it."""
    if os.path.isdir(records := command_records()) and os.listdir(records):
        from axon.toolbox.builtin import quarantine

        quarantine.check_origin(marker, records)


def command_records() -> Path:
    return user_folder("STATE") / "commands"


def user_folder(kind: Literal["CONFIG", "STATE", "DATA"]) -> Path:
    default = {"CONFIG": "~/.config", "STATE": "~/.local/state", "DATA": "~/.local/share"}[kind]
    return Path(os.path.realpath(os.path.expanduser(os.environ.get(f"XDG_{kind}_HOME") or default))) / "axon"


def require_project(given: str | Path | None) -> Path:
    if root := find_project(given):
        return root
    raise no_project()


def no_project() -> ConfigError:
    return ConfigError(f"No axon.toml in {Path.cwd()} or above it. Name a project with -C DIR, or make one: axon init")


def read_settings(path: Path, kind: type[S], base: Agent | None = None) -> tuple[S, Where]:
    """The settings, and a function that gives a key's `file:line`. `base` fills in how to reach a model."""
    text = read_text(path)
    try:
        if text.count(".") > 100 and re.search(r"^[ \t\[]*(?:[\w-]+\.){100}", text, re.MULTILINE):
            raise RecursionError  # The parser would need the square of that.
        data = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{shorten(path)}: its lists or tables nest too deeply. Flatten them.") from None
    except tomllib.TOMLDecodeError as error:
        raise _invalid(path, text, str(error)) from None
    where = locator(path, text)
    settings = parse(data, kind, where)
    inherited = ("retry",) if "model" in data else ("retry", "model", "fallback_models", "context_window")
    if base:
        settings = replace(settings, **{key: getattr(base, key) for key in inherited if key not in data})
    return settings, where


def read_user_settings() -> UserSettings | ConfigError:
    """A fault in it is for those to raise that need it."""
    path = user_folder("CONFIG") / "config.toml"
    try:
        return read_settings(path, UserSettings)[0] if os.path.isfile(path) else UserSettings()
    except ConfigError as error:
        return error


def expand_path(text: str, where: str) -> str:
    return os.path.expanduser(expand(text, where, bare=True))


def _invalid(path: Path, text: str, message: str) -> ConfigError:
    reason, _, position = message.rpartition(" (at ")
    lines = text.rstrip("\n").split("\n")
    number = min(int(found[0]), len(lines)) if (found := re.search(r"\d+", position)) else len(lines)
    line = lines[number - 1].strip()
    remedy = 'Write KEY = VALUE, with text in "straight quotes".'
    if odd := re.search(r"[\u00a0\u2000-\u200f\u2018-\u201f\u202f\u3000\ufeff]", line):
        remedy = f"Retype the line: it holds U+{ord(odd[0]):04X}, which only looks like a plain space or quote."
    elif re.search(r"=\s*((?i:true|false|yes|no)|[\d.]+,\d+)\s*(#|$)", line):
        remedy = "Write true or false in lower case, and a number as 5000 or 0.5."
    elif "\\" in line:
        remedy = "Put text with backslashes in 'single quotes'."
    elif re.match("Cannot (overwrite|declare)", reason):
        remedy = "Give each key and each [table] once."
    shown = "" if re.search("key|token|secret", line, re.IGNORECASE) else f" in `{clip(line, 80)}`"
    return ConfigError(f"{shorten(path)}:{number}: not valid TOML: {reason}{shown}. {remedy}")


def locator(path: Path, text: str) -> Where:
    """Parsers keep no line numbers, so this looks for each key after the one that holds it."""

    def where(keys: Keys) -> str:
        at = 0
        for key, before in zip(keys, (None, *keys), strict=False):
            pattern = re.compile(rf"""^(?:[^#\n]*?[\s\[.,{{"'])??({re.escape(key)})["']?\s*[=:.\]]""", re.MULTILINE)
            if found := pattern.search(text, text.rfind("\n", 0, at) + 1 if key != before else at + 1):
                at = found.start(1)
        return f"{shorten(path)}:{text.count(chr(10), 0, at) + 1}"

    return where


def read_env(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv.parser import parse_stream

    values: dict[str, str] = {}
    for binding in parse_stream(StringIO(read_text(path))):
        written = binding.original.string  # It starts with the blank lines above it.
        line = binding.original.line + written.count("\n", 0, len(written) - len(written.lstrip()))
        try:
            if binding.error or (binding.key and (binding.value is None or not binding.key.isprintable())):
                raise ValueError("Write NAME=value, and close any quote")
            if binding.key and re.fullmatch(
                "[\u2018\u201c\u201e].*[\u2019\u201c\u201d]", written.partition("=")[2].strip()
            ):
                raise ValueError("Retype its curly quotes as straight ones")
            if binding.key:
                values[binding.key] = _filled(binding.value or "", values)
        except ValueError as remedy:
            raise ConfigError(f"{shorten(path)}:{line}: cannot read this line. {remedy}.") from None
    return values


def _filled(text: str, earlier: dict[str, str]) -> str:
    """python-dotenv would drop a reference that is not set, and so spoil a password that only looks like one."""
    first, *rest = re.split(r"(\$\{(\w+)(?::-([^}]{0,4000}))?\})", text)
    parts = [first]
    for whole, name, default, after in zip(*[iter(rest)] * 4, strict=True):
        value = os.environ.get(name, earlier.get(name))
        parts += (value or default if default is not None else whole if value is None else value), after
    if sum(map(len, parts)) > LONGEST_VALUE:
        raise ValueError(f"Its value is over {LONGEST_VALUE:,} characters, so put that in a file")
    return "".join(parts)
