"""Runs a program for a tool: its output is streamed and bounded, and whatever it starts ends with it."""

import asyncio
import codecs
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from axon.core.cuts import after_cut, before_cut
from axon.core.entries import CallStderr, CallStdout
from axon.core.errors import ToolError
from axon.core.secrets.masking import Redactor
from axon.runs.run import Run
from axon.toolbox.io.disk import scope

KEPT_CHARACTERS = 10_000  # Of each stream's start, and of its end.
STREAMED_CHARACTERS = 1 << 20
DRAIN_SECONDS = 1
_LONGEST_PENDING_LINE = 1 << 16


async def run(
    command: Sequence[str],
    stdin: str,
    cwd: str,
    env: Mapping[str, str],
    *,
    timeout: float | None = None,
    raw_limit: int = 0,
    pass_fds: Sequence[int] = (),
) -> "Process":
    """Runs a program to its end, or until its timeout.

    With `raw_limit`, that many bytes of its standard output are kept as they came, and it is ended if there are more.
    """
    here = scope()
    process = Process(here.run, str(here.call_id), raw_limit)
    try:
        transport, _ = await here.run.loop.subprocess_exec(
            lambda: process, *command, cwd=cwd, env=env, start_new_session=True, pass_fds=pass_fds
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command cannot start: {getattr(error, 'strerror', error)}.") from None
    try:
        pipe: Any = transport.get_pipe_transport(0)
        pipe.write(stdin.encode(errors="replace"))
        pipe.close()
        await asyncio.wait([process.exited, process.overflowed], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        process.code = transport.get_returncode() if process.exited.done() else None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        try:  # What has left the group may hold the pipes open for ever.
            await asyncio.wait([process.exited, *(stream.ended for stream in process.streams)], timeout=DRAIN_SECONDS)
        finally:
            transport.close()
    process.stdout, process.stderr = (stream.finish() for stream in process.streams)
    return process


class Output:
    """One of a command's streams. It goes to the log line by line, redacted, and its start and end are kept."""

    def __init__(self, run: Run, call_id: str, entry_type: type[CallStdout | CallStderr]) -> None:
        self.ended = run.loop.create_future()
        self._run = run
        self._call_id = call_id
        self._entry_type = entry_type
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._redactor = Redactor(run.log.secrets)
        self._pending_line = ""
        self._head = ""
        self._tail = ""
        self._length = 0

    def add(self, data: bytes, *, last: bool = False) -> None:
        text = self._redactor.feed(self._take_lines(data, last=last))
        if last:
            text += self._redactor.flush()
        if text and self._length < STREAMED_CHARACTERS:
            self._run.emit(self._entry_type(self._call_id, text))
        room = KEPT_CHARACTERS - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-KEPT_CHARACTERS:]
        self._length += len(text)

    def _take_lines(self, data: bytes, *, last: bool) -> str:
        """The lines that `data` completes. An unfinished line waits for more, unless it is very long."""
        text = self._pending_line + self._decoder.decode(data, last)
        end = text.rfind("\n") + 1
        if last or len(text) - end > _LONGEST_PENDING_LINE:
            end = len(text)
        self._pending_line = text[end:]
        return text[:end]

    def finish(self) -> str:
        """The stream's text, without its middle if it is long."""
        self.add(b"", last=True)
        if self._length == len(self._head) + len(self._tail):
            return self._head + self._tail
        head = before_cut(self._head)
        tail = after_cut(self._tail)
        missing = self._length - len(head) - len(tail)
        return f"{head}\n[... cut: {missing:,} characters are left out here ...]\n{tail}"


class Process(asyncio.SubprocessProtocol):
    """A running program, and then its outcome.

    Attributes:
        code: Its exit code, or None if it was killed.
        stdout: Its standard output, truncated and redacted. `stderr` is the same.
        raw: Its standard output as it came, if there is a `raw_limit`.
        overflowed: Done once `raw` is over that limit.
    """

    def __init__(self, run: Run, call_id: str, raw_limit: int) -> None:
        self.exited = run.loop.create_future()
        self.overflowed = run.loop.create_future()
        self.streams = [Output(run, call_id, CallStdout), Output(run, call_id, CallStderr)]
        self.code: int | None = None
        self.stdout = ""
        self.stderr = ""
        self.raw = bytearray()
        self._raw_limit = raw_limit

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd - 1].add(data)
        if fd == 1 and self._raw_limit and not self.overflowed.done():
            self.raw += data
            if len(self.raw) > self._raw_limit:
                self.overflowed.set_result(None)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd:
            self.streams[fd - 1].ended.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)
