"""`axon serve`, and the server that `axon dev` keeps running."""

import asyncio
import gc
import os
import sys
from argparse import Namespace
from pathlib import Path

from axon.catalog.config import require_project
from axon.cli import reloader
from axon.cli.terminal.output import Output
from axon.core.errors import AxonError, ConfigError
from axon.core.settings import LOOPBACK
from axon.core.terminal import escape_controls
from axon.devtools import stubs
from axon.runs.debugging.setup import setup as debugging
from axon.runtime.open_project import OpenProject
from axon.runtime.project import Project
from axon.workers.shutdown import exit_within


def main(options: Namespace) -> int:
    output = Output(options)
    dev = options.command == "dev"
    try:
        root = require_project(options.project)
        if dev and options.host not in (None, *LOOPBACK):
            raise ConfigError(f"axon dev listens on loopback only. Use `axon serve --host {options.host}`.")
        if dev and not options.watched:
            reloader.run(root, options)
            return 0
        import uvloop

        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(_serve(root, options, output, dev=dev))
            sys.stdout.flush()
            exit_within(2, 0)
    except AxonError as error:
        return output.fail(error)
    return 0


async def _serve(root: Path, options: Namespace, output: Output, *, dev: bool) -> None:
    from axon.server.serve import serve

    if dev:
        reloader.stop_when_orphaned()
        debugging.terminal_lender = os.getpgid(os.getppid())
    else:
        debugging.is_unattended = True
    async with Project(root, model=options.model) as project:
        output.redact = project.secrets.redact
        if dev:
            _update_stubs(project)
        settings = project.settings.server
        host = options.host or (LOOPBACK[0] if dev else settings.host)
        port = settings.port if options.port is None else options.port

        def on_ready(url: str) -> None:
            print(_banner(root, project, url, dev=dev), file=sys.stderr, flush=True)
            # Start-up is over: the collector skips what it made, and runs often enough for a long-lived process.
            gc.freeze()
            gc.set_threshold(20_000, 10, 10)

        await serve(project, host, port, dev, on_ready)


def _update_stubs(project: OpenProject) -> None:
    try:
        stubs.prepare(project)
    except ConfigError as error:
        print(escape_controls(project.secrets.redact(f"axon: {error}")), file=sys.stderr)


def _banner(root: Path, project: OpenProject, url: str, *, dev: bool) -> str:
    from axon.server.http.auth import dev_token

    token_source = "AXON_TOKEN" if os.environ.get("AXON_TOKEN", "").strip() else project.state / "token"
    if dev:
        console = f"{url}/_axon/#token={dev_token(project)}"
        access = f"/api needs no token from this machine. Other routes need the bearer token in {token_source}"
    else:
        console = f"{url}/_axon/"
        access = f"Routes need the bearer token in {token_source}"
    return f"Serving {root} at {url}\nThe console: {console}\n{access}"
