"""`axon export` and `axon import`."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from axon.cli.choose_project import choose
from axon.cli.terminal.results import Answer, answer
from axon.core.errors import ConfigError, ScriptExit
from axon.core.ids import OPERATOR
from axon.store import export as transfer
from axon.store import queries


def main(options: Namespace) -> int:
    return answer(options, _export if options.command == "export" else _import)


async def _export(options: Namespace) -> Answer:
    async with choose(options, code=False) as project:
        log = project.log
        ids = [queries.find_thread(log, name, OPERATOR).id for name in options.threads]
        try:
            with open(1, "wb", closefd=False) as output:
                output.writelines(line + b"\n" for line in transfer.export(log, ids))
        except OSError as error:
            said = 141 if isinstance(error, BrokenPipeError) else f"axon: The export is not whole: {error.strerror}."
            raise ScriptExit("", said) from None
    return None, [], 0


async def _import(options: Namespace) -> Answer:
    path = None if options.file == "-" else Path(options.file).resolve()
    if not path and sys.stdin.isatty():
        raise ConfigError("Name a file that `axon export` wrote, or pipe one in.")
    async with choose(options, code=False) as project:
        try:
            with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
                lines = chain([file.readline(1000)], file)  # A wrong file may be one endless line.
                threads, entries = transfer.load(project.log, lines, options.file if path else "standard input")
        except OSError as error:
            raise ConfigError(f"Cannot read {options.file}: {error.strerror}. Nothing was imported.") from None
    return {"threads": threads, "entries": entries}, [f"Imported {entries:,} entries of {threads:,} threads."], 0
