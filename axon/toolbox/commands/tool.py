"""Command tools: the commands of one program, described in a TOML file and run with no shell."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Signature
from keyword import iskeyword
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from axon.contracts.parse import Keys
from axon.contracts.tool import Contract, Effect, Lifecycle, Tool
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


class Terms(Struct, frozen=True):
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


class Command(Terms, frozen=True):
    description: str = ""
    run: Words | None = None
    args: dict[str, Argument] = {}
    separator: bool = False
    examples: tuple[dict[str, Any], ...] = ()
    scouted: str = ""


class CommandFile(Terms, frozen=True):
    description: str = ""
    scout: Literal["make", "npm", "just"] | None = None
    ignore: tuple[str, ...] = ()
    commands: dict[str, Command] = {}


def python_name(name: str) -> str:
    name = re.sub(r"\W", "_", name)
    return f"{name}_" if iskeyword(name) else f"_{name}" if name[:1].isdigit() else name


def tools(path: Path, file: CommandFile, where: Callable[[Keys], str], home: Path) -> Iterator[Tool]:
    """`home` is the folder that the file's own relative paths start from."""
    keys: dict[str, str] = {}
    for key, command in file.commands.items():
        place: Place = lambda *more, key=key: where(("commands", key, *more))  # noqa: E731
        if not (name := python_name(key)).isidentifier() or name.startswith("_"):
            raise ConfigError(f"{place()}: {key!r} cannot name a command. Start it with a letter, and set `run`.")
        if keys.setdefault(name, key) != key:
            raise ConfigError(f"{place()}: {key!r} and {keys[name]!r} are both {path.stem}.{name}. Rename one.")
        inherited = {term: getattr(file, term) for term in Terms.__struct_fields__ if getattr(command, term) is None}
        command = replace(command, **inherited | {"env": (file.env or {}) | (command.env or {})})
        program = _split(command.program or (path.stem,), where(("program",)))
        program[:1] = [str(home / os.path.expanduser(word)) if "/" in word else word for word in program[:1]]
        words = [*program, *_split((key,) if command.run is None else command.run, place("run"))]
        tool = _tool(f"{path.stem}.{name}", words, command, place, home)
        tool.facts |= {"file": shorten(path), "key": key}
        yield tool


def _split(words: Words, place: str) -> list[str]:
    if not isinstance(words, str):
        return list(words)
    if re.search(r"\w\\\w", re.sub(r"'[^']*'|\"[^\"]*\"", "", words)):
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


def _tool(id: str, words: list[str], command: Command, place: Place, home: Path) -> Tool:
    arguments = {python_name(key): each.settled(key, place("args", key)) for key, each in command.args.items()}
    if len(arguments) < len(command.args) or sum(each.stdin for each in arguments.values()) > 1:
        raise ConfigError(f"{place('args')}: two arguments have the same name, or both are `stdin`. Change one.")

    async def body(**values: Any) -> Any:
        line = [*words, *to_words(id, arguments, values, command.separator, "--" in words)]
        stdin = next((str(values[name] or "") for name, each in arguments.items() if each.stdin), "")
        return await _run(id, line, stdin, command, place(), home)

    parameters = [each.parameter(name) for name, each in arguments.items()]
    for at in range(1, len(parameters)):  # Python takes a required one after an optional one only by name.
        before, each = parameters[at - 1 : at + 1]
        if before.kind is each.KEYWORD_ONLY or (each.default is each.empty and before.default is not each.empty):
            parameters[at] = each.replace(kind=each.KEYWORD_ONLY)
    returns = str if command.output == "text" else Any
    vars(body)["__signature__"] = Signature(parameters, return_annotation=returns)
    body.__doc__ = command.description or f"Run `{shlex.join(words)}`."
    usual: Any = "edit" if command.effect in ("write-local", None, "undeclared") else "read"
    terms = {term: value for term, value in asdict(command).items() if term in Contract.__struct_fields__}
    contract = Contract(**{term: value for term, value in terms.items() if value is not None})
    access = {name: each.access or usual for name, each in arguments.items() if each.access or each.type == "path"}
    contract = replace(contract, timeout=contract.timeout or DEFAULT_SECONDS, access=access)
    variables = VARIABLE.findall(" ".join((command.env or {}).values()))
    facts = {"command": words, "owner": command.owner, "examples": command.examples, "variables": variables}
    tool = Tool(id, id, body, body, contract, written_at=place(), facts={k: v for k, v in facts.items() if v})
    for example in command.examples:
        try:
            tool.parameters.validate(example)
        except ValidationError as error:
            raise ConfigError(f"{place('examples')}: this example does not fit {id}: {error}") from None
    return tool


async def _run(id: str, line: list[str], stdin: str, command: Command, place: str, home: Path) -> Any:
    run = disk.scope().run
    cwd = run.workspace.workdir if command.cwd is None else str(home / os.path.expanduser(command.cwd))
    if not os.path.isdir(cwd):
        raise ToolError(f"{place}: {id} would run in {cwd}, which is not a folder. Change `cwd`.")
    env = _environment(command.env or {}, place, run.log.secrets)
    try:
        done = await process.run(line, stdin, cwd, env, whole=LARGEST_OUTPUT)
    except ToolError as error:
        raise ToolError(f"{place}: {error} Check that {line[0]!r} is installed, and on the PATH.") from None
    if done.overflowed.done():
        raise ToolError(f"{id} was ended, as it printed over {LARGEST_OUTPUT >> 20} MiB. Ask it for less.")
    if done.code not in (command.exit_codes or (0,)):
        said = "".join(f"\n{text.rstrip()}" for text in (done.stdout, done.stderr) if text.strip())
        raise ToolError(f"{id} exited with status {done.code}.{said}")
    text = done.raw.decode("utf-8-sig", "replace")
    # Left to itself, a hash such as 1234567 or a version such as 1.10 must stay text.
    if command.output == "json" or (command.output != "text" and text.lstrip()[:1] in ("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    if command.output == "json":
        raise ToolError(f"{id} ran, but what it printed is not JSON: {clip(done.stdout)!r}")
    return text.removesuffix("\n")


def _environment(written: dict[str, str], place: str, secrets: Secrets) -> dict[str, str]:
    """Ours, without any secret that the file does not ask for."""
    kept = {name: text for name, text in os.environ.items() if not secrets.is_private(name, text)}
    return kept | {name: expand(text, f"{place}: env.{name}") for name, text in written.items()}
