"""From the words of a command line to its options."""

import argparse
from collections.abc import Sequence

from axon import __version__
from axon.cli.parsing.spec import COMMANDS, NEEDED, PROJECT, Command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_EXIT_CODES = (
    "Exit codes: 0 done, 1 runtime error, 2 settings or usage, 3 provider, 4 budget, 5 needs approval, "
    "6 already running, 130 interrupted."
)


class UsageError(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: "Any") -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> "NoReturn":
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def build(only: str | None) -> tuple[Parser, dict[str, Parser]]:
    """With the parser of one command, or of all. Building them all is a twentieth of a cold start."""
    top = Parser(prog="axon", description="Run an agent that lives in a folder.", epilog=_EXIT_CODES)
    top.add_argument("--version", action="version", version=f"axon {__version__}")
    top.add_argument(*PROJECT.flags, **PROJECT.facts)
    top.set_defaults(json=False, exclusive=False, lock=None)
    parsers = top.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, command in COMMANDS.items():
        if only == name or only not in COMMANDS:
            about = f"{command.summary[0].upper()}{command.summary[1:]}."
            _fill(parsers.add_parser(name, help=command.summary, description=about, usage=command.usage), command)
    return top, parsers.choices


def _fill(parser: Parser, command: Command) -> None:
    parser.set_defaults(module=command.module)
    parser.epilog = _EXIT_CODES if command.module == "run" else None
    names = {option.group for option in command.options if option.group}
    groups = {name: parser.add_mutually_exclusive_group(required=name == NEEDED) for name in names}
    for option in command.options:
        groups.get(option.group, parser).add_argument(*option.flags, **option.facts)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """What follows a script's or tool's name is left in `rest`, until its own flags are known."""
    top, commands = build(argv[0] if argv else None)
    cut = _after_target(argv, commands)
    try:
        options = top.parse_args(argv[:cut], argparse.Namespace(project=None))
        if options.command is None:
            top.print_help()
            top.exit(2)
        options.parser, options.rest = commands[options.command], list(argv[cut:])
        # The project must be found first. No script can declare this flag, so it is always ours.
        ours = options.rest[: options.rest.index("--")] if "--" in options.rest else options.rest
        for at, word in enumerate(ours):
            is_value = at > 0 and ours[at - 1].startswith("--") and "=" not in ours[at - 1]
            if word == "-C" or (word.startswith("-C") and not is_value):
                options.project = word[2:].removeprefix("=") or "".join(ours[at + 1 : at + 2]) or None
    except UsageError as error:
        return argparse.Namespace(module="usage", error=str(error), json="--json" in argv)
    return options


def _after_target(argv: Sequence[str], commands: dict[str, Parser]) -> int:
    command = None
    takes_value = {"-C"}
    at = 0
    while at < len(argv):
        word = argv[at]
        at += 1
        if command == "run" and word.startswith(("-s", "--script")):
            return at + (word in ("-s", "--script"))
        if word in takes_value:
            at += 1
        elif command == "call" and not word.startswith("-"):
            return at
        elif command is None and word in commands:
            command = word
            takes_value = {flag for a in commands[word]._actions if a.nargs is None for flag in a.option_strings}
    return len(argv)
