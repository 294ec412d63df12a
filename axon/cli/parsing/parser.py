"""Parses a command line into options, with an argparse parser that is built from `spec`."""

import argparse
from collections.abc import Sequence
from functools import partial

from axon import __version__
from axon.cli.parsing.spec import COMMANDS, ONE_REQUIRED, PROJECT, Command

TYPE_CHECKING = False  # Importing `typing` would be most of the time that `axon --help` takes.
if TYPE_CHECKING:
    from typing import Any, NoReturn

_EXIT_CODES = (
    "Exit codes: 0 done, 1 runtime error, 2 settings or usage, 3 provider, 4 budget, 5 parked or needs "
    "approval, 6 already running, 130 interrupted."
)


class UsageError(Exception):
    """A command line that cannot be parsed."""


class Parser(argparse.ArgumentParser):
    """A parser that raises its errors, so that they can be reported as JSON too."""

    def __init__(self, **options: "Any") -> None:
        # argparse makes a formatter for each option. With no width, that imports `shutil` and three compressors.
        super().__init__(allow_abbrev=False, formatter_class=partial(argparse.HelpFormatter, width=80), **options)

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter  # Help is as wide as the terminal.
        return super().format_help()

    def error(self, message: str) -> "NoReturn":
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Returns the options of a command line. Their `module` names the module that runs it.

    A target is the script or tool that a command runs. The words after its name are left in `rest`, since they cannot
    be parsed until its own flags are known.
    """
    top, parsers = _build(argv[0] if argv else None)
    target_end = _find_target_end(argv)
    try:
        options = top.parse_args(argv[:target_end], argparse.Namespace(project=None))
    except UsageError as error:
        return argparse.Namespace(module="usage", error=str(error), json="--json" in argv)
    if options.command is None:
        top.print_help()
        top.exit(2)
    options.parser = parsers[options.command]
    options.rest = list(argv[target_end:])
    _read_project_flag(options)
    return options


def _build(first_word: str | None) -> tuple[Parser, dict[str, Parser]]:
    """Returns the top parser, and those of the commands.

    If the first word is a command, only its parser is built. Building them all is a twentieth of a cold start.
    """
    top = Parser(prog="axon", description="Run an agent that lives in a folder.", epilog=_EXIT_CODES)
    top.add_argument("--version", action="version", version=f"axon {__version__}")
    top.add_argument(*PROJECT.flags, **PROJECT.keywords)
    top.set_defaults(json=False, exclusive=False, lock=None)
    subparsers = top.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, command in COMMANDS.items():
        if name == first_word or first_word not in COMMANDS:
            parser = subparsers.add_parser(
                name,
                help=command.summary,
                description=command.description,
                usage=command.usage,
                epilog=_EXIT_CODES if command.shows_exit_codes else None,
            )
            _add_options(parser, command)
    return top, subparsers.choices


def _add_options(parser: Parser, command: Command) -> None:
    parser.set_defaults(module=command.module)
    names = {option.group for option in command.options if option.group}
    groups = {name: parser.add_mutually_exclusive_group(required=name == ONE_REQUIRED) for name in names}
    for option in command.options:
        action = groups.get(option.group, parser).add_argument(*option.flags, **option.keywords)
        if action.nargs == "?" and option is not command.options[0]:
            # Before Python 3.12.7, argparse takes a later "?" argument to be absent as soon as it meets a flag.
            action.nargs = None


def _find_target_end(argv: Sequence[str]) -> int:
    """Returns the index after the target's name, or the number of words if there is no target."""
    command = None
    value_flags = set(PROJECT.flags)
    index = 0
    while index < len(argv):
        word = argv[index]
        index += 1
        if command == "run" and word in ("-s", "--script"):
            return index + 1
        if command == "run" and word.startswith(("-s", "--script")):  # The name is part of this word.
            return index
        if word in value_flags:
            index += 1
        elif command == "call" and not word.startswith("-"):
            return index
        elif command is None and word in COMMANDS:
            command = word
            value_flags = COMMANDS[word].value_flags()
    return len(argv)


def _read_project_flag(options: argparse.Namespace) -> None:
    """Reads a -C that follows the target's name, since the target cannot be loaded until its project is known.

    No script or tool can declare that flag, so it is always Axon's.
    """
    words = options.rest
    if "--" in words:
        words = words[: words.index("--")]
    for index, word in enumerate(words):
        previous = words[index - 1] if index > 0 else ""
        following = words[index + 1] if index + 1 < len(words) else ""
        may_be_a_value = previous.startswith("--") and "=" not in previous
        if word == "-C" or (word.startswith("-C") and not may_be_a_value):
            attached = word.removeprefix("-C").removeprefix("=")
            options.project = attached or following or None
