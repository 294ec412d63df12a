"""`axon serve` and `axon dev`."""

import asyncio
import gc
import os
import re
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from axon.catalog.config import require_project
from axon.cli.terminal.output import Output
from axon.core.errors import AxonError, ConfigError
from axon.core.settings import LOOPBACK
from axon.core.terminal import escape_controls
from axon.devtools import stubs
from axon.runtime.project import Project
from axon.workers.shutdown import exit_within


def main(options: Namespace) -> int:
    output = Output(options)
    try:
        root = require_project(options.project)
        if options.command == "dev" and options.host not in (None, *LOOPBACK):
            raise ConfigError(f"axon dev listens on loopback only. Use `axon serve --host {options.host}`.")
        if options.command == "dev" and not options.watched:
            return _watch(root, options)
        import uvloop

        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(_serve(root, options, output))
            sys.stdout.flush()
            exit_within(2, 0)
    except AxonError as error:
        return output.fail(error)
    return 0


async def _serve(root: Path, options: Namespace, output: Output) -> None:
    from axon.server.http.auth import dev_token
    from axon.server.serve import serve

    dev = options.command == "dev"
    if dev:  # Its watcher holds the other end of this pipe. With the watcher gone, nobody would stop it.
        watcher, null = os.dup(0), os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        loop = asyncio.get_running_loop()

        def orphaned() -> None:
            loop.remove_reader(watcher)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(watcher, orphaned)

    def ready(url: str) -> None:
        token = "AXON_TOKEN" if os.environ.get("AXON_TOKEN", "").strip() else project.state / "token"
        note = "/api needs no token from this machine. Other routes need" if dev else "Routes need"
        console = f"The console: {url}/_axon/" + (f"#token={dev_token(project)}" if dev else "")
        print(f"Serving {root} at {url}\n{console}\n{note} the bearer token in {token}", file=sys.stderr, flush=True)
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)

    async with Project(root, model=options.model) as project:
        output.redact, settings = project.secrets.redact, project.settings.server
        if dev:
            try:
                stubs.prepare(root, project.tools)
            except ConfigError as error:
                print(escape_controls(output.redact(f"axon: {error}")), file=sys.stderr)
        host = options.host or (LOOPBACK[0] if dev else settings.host)
        await serve(project, host, settings.port if options.port is None else options.port, dev, ready)


def _watch(root: Path, options: Namespace) -> int:
    """Keeps a server in a child process, and starts it anew when a file that it loads changes."""
    import watchfiles

    def matters(_: object, path: str) -> bool:
        parts = Path(path).relative_to(root).parts
        code = parts[:1] in (("src",), ("server",), ("modules",)) and Path(path).suffix in (".py", ".md", ".toml", "")
        return (code and not re.fullmatch(r"__pycache__|\..*|\d+", parts[-1])) or parts in (("axon.toml",), (".env",))

    given = {"host": options.host, "port": options.port, "model": options.model}
    command = [sys.executable, "-P", "-m", "axon", "dev", "--watched", "-C", str(root)]
    command += [f"--{name}={value}" for name, value in given.items() if value is not None]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    child: subprocess.Popen[bytes] | None = None
    try:
        # The first timeout starts the child, once the watch is in place and no change can be missed.
        for changes in watchfiles.watch(
            root, watch_filter=matters, rust_timeout=100, yield_on_timeout=True, ignore_permission_denied=True
        ):
            if changes and child:
                print(
                    f"{Path(min(path for _, path in changes)).relative_to(root)} changed. Restarting.", file=sys.stderr
                )
                _end(child)
            if changes or not child:
                child, told = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0), False
            elif child.poll() is not None and not told:
                told = True
                print("The server has stopped. It starts again when a file changes.", file=sys.stderr)
    except KeyboardInterrupt:
        pass
    finally:
        if child:
            _end(child)
    return 0


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.terminate()
    try:
        child.wait(15)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
