"""Running commands, in the sandbox."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from axon.contracts.tool import Assessment, tool
from axon.core.errors import ToolError
from axon.core.to_thread import in_thread
from axon.policy.rules import PolicyVerdict
from axon.policy.sandbox import launch as sandbox
from axon.policy.sandbox.mounts import Unenforceable
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.toolbox.builtin.quarantine import Watch
from axon.toolbox.io import process

Seconds = Annotated[float, Meta(gt=0, le=3600)]
LONGEST_COMMAND = 128 << 10  # Linux takes no longer argument.
MOST_NOTES = 20
_BARE = "it would run with no sandbox: {}"


@dataclass(frozen=True)
class Finished:
    """`exit_code` is null if it passed its timeout, and was killed."""

    exit_code: int | None
    stdout: str
    stderr: str


@tool(effect="write-local", access={"command": "command", "cwd": "list"})
async def shell(
    command: str, timeout: Seconds = 60, cwd: str = ".", stdin: str = "", network: bool = False
) -> Finished:
    """Run a bash command. Whatever it leaves running is ended with it.

    Args:
        timeout: In seconds.
        network: Let it use the network, which may need approval.
    """
    if len(command.encode(errors="replace")) >= LONGEST_COMMAND:
        raise ToolError(f"The command is over {LONGEST_COMMAND >> 10} KiB. Put its data in `stdin`, or in a file.")
    return await _run(["/bin/bash", "-c", command], stdin, timeout, cwd, network)


@tool(effect="write-local", access={"code": "python", "cwd": "list"})
async def run_python(code: str, timeout: Seconds = 60, cwd: str = ".", network: bool = False) -> Finished:
    """Run Python in a new process. Print what you want to see.

    Args:
        timeout: In seconds.
        network: Let it use the network, which may need approval.
    """
    return await _run([sys.executable, "-"], code, timeout, cwd, network)


async def _assess(run: Run, args: Mapping[str, Any]) -> Assessment:
    """A command is local only while the sandbox holds it to every rule."""
    try:
        await in_thread(sandbox.prepare, run.file_policy)
    except Unenforceable as reason:
        # An `allow` rule was written with the sandbox in mind, and a command could bring this about.
        ask = None if isinstance(reason, sandbox.Missing) else PolicyVerdict("ask", "the sandbox", _BARE.format(reason))
        return Assessment("write-external", _BARE.format(reason), ask)
    if not args["network"]:
        return Assessment("write-local")
    ruled = [name for name, policy in run.layers if policy.network.deny or policy.network.allow is not None]
    ask = PolicyVerdict("ask", ruled[0], "the sandbox cannot hold a command to the network rules") if ruled else None
    return Assessment("write-external", "it would have the network", ask)


vars(shell)["__axon_assess__"] = vars(run_python)["__axon_assess__"] = _assess


async def _run(command: list[str], stdin: str, timeout: float, cwd: str, network: bool) -> Finished:
    scope = current_scope.get()
    assert scope and scope.call_id
    run = scope.run
    if not os.path.isdir(cwd):
        raise ToolError(f"cwd: {run.file_policy.show(cwd)} is not a folder.")
    try:
        shown = await in_thread(sandbox.prepare, run.file_policy)
    except Unenforceable as reason:
        if not scope.assessed_reason.startswith(_BARE.format("")):  # Things have changed since the call was judged.
            raise ToolError(f"Not run: {reason}.") from None
        shown = None
    if shown is None:
        done = await process.run(command, stdin, cwd, sandbox.environment(None), timeout=timeout)
        return _finished(done, timeout, notes=[])
    watch = await in_thread(Watch, run.file_policy, shown)
    launch = sandbox.Launch(command, shown, cwd, network=network)
    try:
        done = await process.run(
            launch.words, stdin, cwd, launch.environment, timeout=timeout, pass_fds=launch.descriptors
        )
    finally:
        notes = await in_thread(_clean_up, launch, watch)
    return _finished(done, timeout, notes)


def _clean_up(launch: sandbox.Launch, watch: Watch) -> list[str]:
    with closing(launch):
        return watch.finish(has_ended=launch.wait_until_empty())


def _finished(done: process.Process, timeout: float, notes: list[str]) -> Finished:
    stderr = done.stderr + "".join(f"\n[{note}]" for note in notes[:MOST_NOTES])
    if len(notes) > MOST_NOTES:
        stderr += f"\n[and {len(notes) - MOST_NOTES:,} more were renamed]"
    if done.code is None:
        stderr = f"{stderr}\n[killed after {timeout:g} seconds]".lstrip()
    return Finished(done.code, done.stdout, stderr)
