"""Stops a model from overwriting a change that was made since it last read or wrote the file.

Each of a model's calls records the version of the files that it declares. The record is in the thread, so it holds
across turns, processes and approvals. A file that the model has never read or written has no version to compare with,
and may be replaced: that is how an agent writes today's report over yesterday's.
"""

import codecs
import os
import stat
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from hashlib import sha256
from typing import Any

from axon.contracts.tool import Tool
from axon.core.entries import Call, FileVersion
from axon.core.errors import ToolError
from axon.core.to_thread import in_thread
from axon.gate import access
from axon.policy.files import inside
from axon.runs.run import Run
from axon.store import file_versions

LARGEST_HASHED = 32 << 20


class FileGuard:
    """Checks and records the files of the calls that one turn's model makes."""

    def __init__(self, run: Run, offered: Iterable[Tool]) -> None:
        self._run = run
        self._has_reader = any("read" in tool.contract.access.values() for tool in offered)

    @asynccontextmanager
    async def around(self, tool: Tool, args: Mapping[str, Any], call: Call) -> AsyncIterator[None]:
        """Wraps a tool's body. It raises `ToolError` first if the body would write over a change."""
        touched = list(access.paths(tool, args, self._run.file_policy))
        written = sorted({path for kind, path in touched if kind in ("write", "edit")})
        read = sorted({path for kind, path in touched if kind == "read"}.difference(written))
        with ExitStack() as locks:
            # The locks and the digests are taken before the body, so a change during it never counts as seen.
            with self._run.tree.busy(locks):
                await self._lock(written, locks)
                before = await _fingerprints([*read, *written])
            for path in written:
                self._check(tool, path, before[path])
            in_code = call.within is not None
            try:
                yield
            except ToolError:
                for path in read:
                    if not _is_text(path):  # The model has learnt all that it can: it is missing, or is binary.
                        self._record(tool, path, before[path], wrote=False, known_at_once=in_code)
                raise
            for path in read:
                self._record(tool, path, before[path], wrote=False, known_at_once=in_code)
            for path in written:  # With no `await`, as a cancel must not come between a write and its result.
                self._record(tool, path, fingerprint(path), wrote=True, known_at_once=True)

    async def _lock(self, paths: list[str], locks: ExitStack) -> None:
        """Keeps other models, in any process, from writing between this call's check and its write."""
        if any(scope.call_id and not scope.reentrant for scope in self._run.scope.lineage()):
            return  # This turn is inside a tool, which may hold the very lock.
        for path in paths:
            locks.callback(await self._run.log.locks.acquire(f"file {path}"))

    def _check(self, tool: Tool, path: str, digest: str | None) -> None:
        """Raises `ToolError` if the file is no longer as the model knows it."""
        if digest is None or all(version.digest == digest for version in latest_versions(self._run, path)):
            return
        file_policy = self._run.file_policy
        changed = f"Not run: {file_policy.show(path)} has changed since you last read or wrote it."
        if self._has_reader and not access.judge_path(file_policy, "read", path):
            raise ToolError(f"{changed} Read it again, and keep that change in yours.")
        # This model has no way to read the file, and would otherwise be refused for as long as the thread lasts.
        self._record(tool, path, digest, wrote=False, known_at_once=False)
        raise ToolError(f"{changed} Read it again if you can. Repeat the call only if that change may be lost.")

    def _record(self, tool: Tool, path: str, digest: str | None, *, wrote: bool, known_at_once: bool) -> None:
        version = FileVersion(_stored_path(self._run, path), digest, tool.id, wrote, known_at_once)
        self._run.emit(version)


def latest_versions(run: Run, path: str) -> list[FileVersion]:
    """The versions of a file since the last one that the run's model knows, which is the last in the list."""
    found = []
    for version, is_known in file_versions.versions(run.log, run.thread.id, _stored_path(run, path)):
        found.append(version)
        if is_known:
            break
    return found


def fingerprint(path: str) -> str | None:
    """A digest of a file's content, or of the size and time of a huge one. None if it is not a readable file."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > LARGEST_HASHED:
            return f"{status.st_size}:{status.st_mtime_ns}"
        return sha256(_head(path, status.st_size + 1)).hexdigest()
    except OSError:
        return None


async def _fingerprints(paths: list[str]) -> dict[str, str | None]:
    if not paths:
        return {}
    return await in_thread(lambda: {path: fingerprint(path) for path in paths})


def _is_text(path: str) -> bool:
    try:
        if not os.path.isfile(path):
            return False
        head = _head(path, LARGEST_HASHED)
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(head)
    except (OSError, UnicodeDecodeError):
        return False


def _head(path: str, size: int) -> bytes:
    """The first bytes of a file. A command could have put a link or a pipe there since the path was judged."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(size) or b""


def _stored_path(run: Run, path: str) -> str:
    """A path as the log has it. One in the project is relative, since a run may be resumed in another copy."""
    project = run.tree.services.paths.project
    if project and inside(path, project):
        path = os.path.relpath(path, project)
    return run.log.secrets.redact(path)
