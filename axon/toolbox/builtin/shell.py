"""The tools that run a command in the sandbox."""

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
from axon.toolbox.builtin.quarantine import Watch
from axon.toolbox.io import disk, process

Seconds = Annotated[float, Meta(gt=0, le=3600)]
LONGEST_COMMAND = 128 << 10  # Linux takes no longer argument.
MAX_NOTES = 20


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
    return await _run(["/bin/bash", "-c", command], stdin=stdin, timeout=timeout, cwd=cwd, network=network)


@tool(effect="write-local", access={"code": "python", "cwd": "list"})
async def run_python(code: str, timeout: Seconds = 60, cwd: str = ".", network: bool = False) -> Finished:
    """Run Python in a new process. Print what you want to see.

    Args:
        timeout: In seconds.
        network: Let it use the network, which may need approval.
    """
    return await _run([sys.executable, "-"], stdin=code, timeout=timeout, cwd=cwd, network=network)


async def _assess(run: Run, args: Mapping[str, Any]) -> Assessment:
    """The effect of one command, which is local only while the sandbox holds it to every rule."""
    try:
        await in_thread(sandbox.prepare, run.file_policy)
    except Unenforceable as error:
        reason = f"it would run with no sandbox: {error}"
        # On a machine with a sandbox, an `allow` rule was written with it in mind, and a command could be what has
        # made it unusable. So that case asks even so.
        verdict = None if isinstance(error, sandbox.Missing) else PolicyVerdict("ask", "the sandbox", reason)
        return Assessment("write-external", reason, verdict, unsandboxed=True)
    if not args["network"]:
        return Assessment("write-local")
    return Assessment("write-external", "it would have the network", _network_verdict(run))


def _network_verdict(run: Run) -> PolicyVerdict | None:
    """Asks if any layer has rules about hosts, as the sandbox gives all of the network or none."""
    for name, policy in run.layers:
        if policy.network.deny or policy.network.allow is not None:
            return PolicyVerdict("ask", name, "the sandbox cannot hold a command to the network rules")
    return None


ASSESSORS = {"shell": _assess, "run_python": _assess}


async def _run(command: list[str], *, stdin: str, timeout: float, cwd: str, network: bool) -> Finished:
    scope = disk.scope()
    assert scope.call_id
    run = scope.run
    if not os.path.isdir(cwd):
        raise ToolError(f"cwd: {run.file_policy.show(cwd)} is not a folder.")
    try:
        shown = await in_thread(sandbox.prepare, run.file_policy)
    except Unenforceable as error:
        was_judged_unsandboxed = scope.assessment is not None and scope.assessment.unsandboxed
        if not was_judged_unsandboxed:  # The sandbox has stopped working since the call was judged.
            raise ToolError(f"Not run: {error}.") from None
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
    """Waits for the sandbox to empty, and returns a note about each marker that was then renamed."""
    with closing(launch):
        return watch.finish(has_ended=launch.wait_until_empty())


def _finished(done: process.Process, timeout: float, notes: list[str]) -> Finished:
    stderr = done.stderr + "".join(f"\n[{note}]" for note in notes[:MAX_NOTES])
    if len(notes) > MAX_NOTES:
        stderr += f"\n[and {len(notes) - MAX_NOTES:,} more were renamed]"
    if done.code is None:
        stderr = f"{stderr}\n[killed after {timeout:g} seconds]".lstrip()
    return Finished(done.code, done.stdout, stderr)
