"""Command tools: the commands of one program, described in a TOML file and run with no shell."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Parameter, Signature
from keyword import iskeyword
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from axon.contracts.parse import Keys
from axon.contracts.tool import Access, Contract, Effect, Lifecycle, Tool
from axon.contracts.validator import ValidationError
from axon.core.env import VARIABLE, expand
from axon.core.errors import ConfigError, ToolError, clip
from axon.core.secrets.masking import Secrets
from axon.core.tracebacks import shorten
from axon.toolbox.commands.arguments import Argument, to_words
from axon.toolbox.io import disk, process

LARGEST_OUTPUT = 10 << 20
DEFAULT_SECONDS = 600
Words = str | tuple[str, ...]
Place = Callable[..., str]  # From keys below a command's table to their `file:line`.


class SharedSettings(Struct, frozen=True):
    """What the top of the file says for all its commands, and each may say for itself."""

    program: Words | None = None
    effect: Effect | None = None
    idempotent: bool | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    lifecycle: Lifecycle | None = None
    cwd: str | None = None
    env: dict[str, str] | None = None
    output: Literal["auto", "json", "text"] | None = None
    exit_codes: tuple[int, ...] | None = None
    owner: str | None = None


class Command(SharedSettings, frozen=True):
    """One `[commands.NAME]` table."""

    description: str = ""
    run: Words | None = None
    args: dict[str, Argument] = {}
    separator: bool = False
    examples: tuple[dict[str, Any], ...] = ()
    scouted: str = ""


class CommandFile(SharedSettings, frozen=True):
    """A whole TOML file of commands."""

    description: str = ""
    scout: Literal["make", "npm", "just"] | None = None
    ignore: tuple[str, ...] = ()
    commands: dict[str, Command] = {}


def python_name(name: str) -> str:
    """A command's or an argument's name as Python can spell it."""
    name = re.sub(r"\W", "_", name)
    if iskeyword(name):
        return f"{name}_"
    return f"_{name}" if name[:1].isdigit() else name


def tools(path: Path, file: CommandFile, where: Callable[[Keys], str], home: Path) -> Iterator[Tool]:
    """The tools of one file.

    Args:
        where: Gives the `file:line` of a key.
        home: The folder that the file's own relative paths start from.
    """
    key_by_name: dict[str, str] = {}
    for key, own_settings in file.commands.items():
        place = _place_below(where, key)
        name = python_name(key)
        if not name.isidentifier() or name.startswith("_"):
            raise ConfigError(f"{place()}: {key!r} cannot name a command. Start it with a letter, and set `run`.")
        if name in key_by_name:
            raise ConfigError(f"{place()}: {key!r} and {key_by_name[name]!r} are both {path.stem}.{name}. Rename one.")
        key_by_name[name] = key
        command = _inherit(own_settings, file)
        words = _split(command.program or (path.stem,), where(("program",)))
        if words and "/" in words[0]:
            words[0] = str(home / os.path.expanduser(words[0]))
        words += _split((key,) if command.run is None else command.run, place("run"))
        tool = _make_tool(f"{path.stem}.{name}", words, command, place, home)
        tool.facts |= {"file": shorten(path), "key": key}
        yield tool


def _place_below(where: Callable[[Keys], str], command_key: str) -> Place:
    return lambda *keys: where(("commands", command_key, *keys))


def _inherit(command: Command, file: CommandFile) -> Command:
    """The command with the file's settings wherever it has none. The two `env` tables are merged."""
    settings = {
        name: getattr(file, name) for name in SharedSettings.__struct_fields__ if getattr(command, name) is None
    }
    settings["env"] = (file.env or {}) | (command.env or {})
    return replace(command, **settings)


def _split(words: Words, place: str) -> list[str]:
    """The words of `program` or `run`. A string is split as by a shell, but may use nothing else of one."""
    if not isinstance(words, str):
        return list(words)
    outside_quotes = re.sub(r"'[^']*'|\"[^\"]*\"", "", words)
    if re.search(r"\w\\\w", outside_quotes):
        raise ConfigError(f"{place}: the backslash in {clip(words, 80)!r} would be dropped. Use /, or write a list.")
    try:
        split = shlex.split(words)
    except ValueError as error:
        raise ConfigError(f"{place}: {clip(words, 80)!r} cannot be split into words: {error}. Write a list.") from None
    for word in split:
        if re.match(r"(\|\|?|&&?|;|<|\d?>>?.*|\$[({]?\w.*)$", word):
            raise ConfigError(
                f"{place}: {word!r} would mean something only to a shell, and there is none. "
                "Put the line in a script, or write a list to pass the word as it is."
            )
    return split


def _make_tool(id: str, words: list[str], command: Command, place: Place, home: Path) -> Tool:
    arguments = _arguments(command, place)

    async def body(**values: Any) -> Any:
        given = to_words(id, arguments, values, add_separator=command.separator, follows_separator="--" in words)
        stdin = next((str(values[name] or "") for name, argument in arguments.items() if argument.stdin), "")
        return await _run(id, [*words, *given], command, stdin=stdin, place=place(), home=home)

    returns = str if command.output == "text" else Any
    body.__signature__ = Signature(_parameters(arguments), return_annotation=returns)  # type: ignore[attr-defined]
    body.__doc__ = command.description or f"Run `{shlex.join(words)}`."
    tool = Tool(
        id=id,
        name=id,
        function=body,
        body=body,
        contract=_contract(command, arguments),
        written_at=place(),
        facts=_catalog_details(words, command),
    )
    for example in command.examples:
        try:
            tool.parameters.validate(example)
        except ValidationError as error:
            raise ConfigError(f"{place('examples')}: this example does not fit {id}: {error}") from None
    return tool


def _arguments(command: Command, place: Place) -> dict[str, Argument]:
    """A command's checked arguments, by their names in Python."""
    arguments = {
        python_name(key): argument.with_defaults(key, place("args", key)) for key, argument in command.args.items()
    }
    if len(arguments) < len(command.args) or sum(argument.stdin for argument in arguments.values()) > 1:
        raise ConfigError(f"{place('args')}: two arguments have the same name, or both are `stdin`. Change one.")
    return arguments


def _parameters(arguments: dict[str, Argument]) -> list[Parameter]:
    """Python takes a required parameter after an optional one only by name, and so all that follow it too."""
    parameters = []
    has_optional = False
    is_keyword_only = False
    for name, argument in arguments.items():
        parameter = argument.parameter(name)
        if parameter.default is not Parameter.empty:
            has_optional = True
        elif has_optional:
            is_keyword_only = True
        parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY) if is_keyword_only else parameter)
    return parameters


def _contract(command: Command, arguments: dict[str, Argument]) -> Contract:
    effect = command.effect or "undeclared"
    path_access: Access = "edit" if effect in ("write-local", "undeclared") else "read"
    access = {
        name: argument.access or path_access
        for name, argument in arguments.items()
        if argument.access or argument.type == "path"
    }
    return Contract(
        effect=effect,
        idempotent=command.idempotent,
        timeout=command.timeout or DEFAULT_SECONDS,
        lifecycle=command.lifecycle or "active",
        access=access,
    )


def _catalog_details(words: list[str], command: Command) -> dict[str, Any]:
    variables = VARIABLE.findall(" ".join((command.env or {}).values()))
    details = {"command": words, "owner": command.owner, "examples": command.examples, "variables": variables}
    return {name: value for name, value in details.items() if value}


async def _run(id: str, line: list[str], command: Command, *, stdin: str, place: str, home: Path) -> Any:
    run = disk.scope().run
    cwd = run.workspace.workdir if command.cwd is None else str(home / os.path.expanduser(command.cwd))
    if not os.path.isdir(cwd):
        raise ToolError(f"{place}: {id} would run in {cwd}, which is not a folder. Change `cwd`.")
    env = _environment(command.env or {}, place, run.log.secrets)
    try:
        done = await process.run(line, stdin, cwd, env, raw_limit=LARGEST_OUTPUT)
    except ToolError as error:
        raise ToolError(f"{place}: {error} Check that {line[0]!r} is installed, and on the PATH.") from None
    if done.overflowed.done():
        raise ToolError(f"{id} was ended, as it printed over {LARGEST_OUTPUT >> 20} MiB. Ask it for less.")
    if done.code not in (command.exit_codes or (0,)):
        output = "".join(f"\n{text.rstrip()}" for text in (done.stdout, done.stderr) if text.strip())
        raise ToolError(f"{id} exited with status {done.code}.{output}")
    return _read_output(id, done, command)


def _read_output(id: str, done: process.Process, command: Command) -> Any:
    """The tool's value: what the program printed, as JSON or as text."""
    text = done.raw.decode("utf-8-sig", "replace")
    # Only an object or an array is guessed to be JSON: a hash such as 1234567 or a version such as 1.10 is text.
    looks_like_json = text.lstrip().startswith(("{", "["))
    if command.output == "json" or (command.output != "text" and looks_like_json):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    if command.output == "json":
        raise ToolError(f"{id} ran, but what it printed is not JSON: {clip(done.stdout)!r}")
    return text.removesuffix("\n")


def _environment(written: dict[str, str], place: str, secrets: Secrets) -> dict[str, str]:
    """This process's environment variables, without any secret that the file does not ask for."""
    kept = {name: text for name, text in os.environ.items() if not secrets.is_private(name, text)}
    return kept | {name: expand(text, f"{place}: env.{name}") for name, text in written.items()}
