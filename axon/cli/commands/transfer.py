"""`axon export` and `axon import`."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from axon.cli.choose_project import choose_project
from axon.cli.terminal.output import BROKEN_PIPE
from axon.cli.terminal.results import Result, run_and_print
from axon.core.errors import ConfigError, ScriptExit
from axon.core.ids import OPERATOR
from axon.store import export, queries

_LONGEST_HEADER = 1000  # A file that is not an export may be one endless line.


def main(options: Namespace) -> int:
    return run_and_print(options, _export if options.command == "export" else _import)


async def _export(options: Namespace) -> Result:
    async with choose_project(options, code=False) as project:
        thread_ids = [queries.find_thread(project.log, name, OPERATOR).id for name in options.threads]
        try:
            with open(1, "wb", closefd=False) as stdout:
                stdout.writelines(line + b"\n" for line in export.export(project.log, thread_ids))
        except BrokenPipeError:
            raise ScriptExit("", BROKEN_PIPE) from None
        except OSError as error:
            raise ScriptExit("", f"axon: The export is not whole: {error.strerror}.") from None
    return Result(None, [])


async def _import(options: Namespace) -> Result:
    path = None if options.file == "-" else Path(options.file).resolve()
    if not path and sys.stdin.isatty():
        raise ConfigError("Name a file that `axon export` wrote, or pipe one in.")
    source_name = options.file if path else "standard input"
    async with choose_project(options, code=False) as project:
        try:
            with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
                lines = chain([file.readline(_LONGEST_HEADER)], file)
                imported = export.load(project.log, lines, source_name)
        except OSError as error:
            raise ConfigError(f"Cannot read {options.file}: {error.strerror}. Nothing was imported.") from None
    events = f", and {imported.events:,} events" if imported.events else ""
    return Result(imported, [f"Imported {imported.entries:,} entries of {imported.threads:,} threads{events}."])
