"""The second pass over a command line: the words after the name of its target, the script or tool that it runs."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from axon.cli.parsing import script_flags
from axon.cli.parsing.flag_schema import flag_name
from axon.cli.parsing.spec import COMMANDS
from axon.contracts.parameters import Parameters
from axon.contracts.validator import ValidationError
from axon.core.errors import ConfigError


def read_target_flags(
    options: Namespace, command: str, description: str, parameters: Parameters, cwd: Path
) -> dict[str, Any] | None:
    """Returns the target's arguments, and parses the other words of `options.rest` into `options`.

    If they ask for help, this prints it and returns None. `command` is the command line up to the target's name.
    """
    try:
        values, left = script_flags.take(options.rest, parameters, cwd)
        if any(word in script_flags.HELP_FLAGS for word in left):
            from axon.cli.parsing.flag_help import format_help

            print(format_help(command, description, parameters))
            print(f"\nAxon's own options work here too: see `axon {options.command} --help`.")
            return None
        _parse_axon_options(options, left, parameters)
        parameters.validate(values, flag_name)
    except ValidationError as error:
        raise ConfigError(f"{_as_sentence(str(error))} See `{command} --help`.") from None
    return values


def _parse_axon_options(options: Namespace, words: list[str], parameters: Parameters) -> None:
    # argparse takes a stray word for the command's one positional argument, so that is saved and compared.
    positional = "tool" if options.command == "call" else "agent"
    before = getattr(options, positional)
    _, unknown = options.parser.parse_known_args(words, options)
    options.rest = []
    after = getattr(options, positional)
    setattr(options, positional, before)
    if after not in (None, before):
        unknown.append(after)
    if unknown:
        axon_flags = [*script_flags.HELP_FLAGS, *COMMANDS[options.command].flags()]
        raise ValidationError(script_flags.describe_unknown(unknown[0], parameters, axon_flags))


def _as_sentence(message: str) -> str:
    if not message.endswith((".", "?")):
        message += "."
    return message[0].upper() + message[1:]
