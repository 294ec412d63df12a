"""The parent process of `axon dev`. It keeps a server in a child process, and restarts it when a file changes."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from axon.runs.debugging import terminal

_STOP_SECONDS = 15


def run(root: Path, options: Namespace) -> None:
    """Watches the project until Ctrl-C, SIGTERM or SIGHUP."""
    import watchfiles

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    batches = watchfiles.watch(
        root,
        watch_filter=lambda _, path: _is_loaded(Path(path).relative_to(root)),
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    command = _server_command(root, options)
    server: subprocess.Popen[bytes] | None = None
    reported_stop = False
    try:
        # The first timeout starts the server, once the watch is in place and no change can be missed.
        for changes in batches:
            if changes and server:
                changed = Path(min(path for _, path in changes)).relative_to(root)
                print(f"{changed} changed. Restarting.", file=sys.stderr)
                _stop(server)
            if changes or not server:
                server = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
                reported_stop = False
            elif server.poll() is not None and not reported_stop:
                reported_stop = True
                _stop(server)
                print("The server has stopped. It starts again when a file changes.", file=sys.stderr)
    except KeyboardInterrupt:
        pass
    finally:
        if server:
            _stop(server)


def stop_when_orphaned() -> None:
    """Makes the child stop if its parent is killed. Its standard input is a pipe that only the parent holds open."""
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    loop = asyncio.get_running_loop()

    def on_closed() -> None:
        loop.remove_reader(parent_pipe)
        signal.raise_signal(signal.SIGTERM)

    loop.add_reader(parent_pipe, on_closed)


def _is_loaded(path: Path) -> bool:
    """Whether the server loads this file or folder, which is relative to the project's root."""
    if path.parts in (("axon.toml",), (".env",)):
        return True
    if not path.parts or path.parts[0] not in ("src", "server", "modules"):
        return False
    is_temporary = re.fullmatch(r"__pycache__|\..*|\d+", path.name)  # Vim probes a folder with a file like 4913.
    return path.suffix in (".py", ".md", ".toml", "") and not is_temporary


def _server_command(root: Path, options: Namespace) -> list[str]:
    given = {"host": options.host, "port": options.port, "model": options.model}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    return [sys.executable, "-P", "-m", "axon", "dev", "--watched", "-C", str(root), *flags]


def _stop(server: subprocess.Popen[bytes]) -> None:
    if terminal.is_held_by(server.pid):  # At the debugger's prompt, it would act on no other signal.
        server.kill()
        server.wait()
        terminal.take_back(server.pid)
    server.terminate()
    try:
        server.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
