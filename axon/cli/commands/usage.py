"""Reports a command line that could not be parsed."""

from argparse import Namespace

from axon.cli.terminal.output import Output
from axon.core.errors import ConfigError


def main(options: Namespace) -> int:
    return Output(options).fail(ConfigError(options.error))
