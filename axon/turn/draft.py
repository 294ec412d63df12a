"""A reply while it is being written: its deltas, and what is stored of it if it never ends."""

import asyncio
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from axon.core.entries import AgentMessage
from axon.core.errors import Blocked, BudgetExceeded, HookError
from axon.core.secrets.masking import Redactor
from axon.core.terminal import one_line
from axon.engines.base import Listener
from axon.runs.run import Run

if TYPE_CHECKING:
    from axon.turn.hooks.turn_hooks import TurnHooks

STOPPED_HOOK_SECONDS = 2  # How long a stopped turn waits for `on_output`. Its parent waits `CLEANUP_SECONDS` for it.


class Draft(Listener):
    """A listener that emits a reply as deltas, with secrets redacted. Deltas share the id of the entry they add up to.

    Text that may be the start of a secret is held back until what follows shows whether it is. While a hook may yet
    replace the text, there are no deltas.
    """

    def __init__(self, run: Run, hooks: "TurnHooks | None") -> None:
        self._run = run
        self._hooks = hooks
        self._is_muted = hooks is not None and hooks.mutes_deltas
        self.thinking_id = run.new_id()
        self.message_id = run.new_id()
        self._thinking = Redactor(run.log.secrets)
        self._message = Redactor(run.log.secrets)
        self._pieces: list[str] = []  # Of the message, without what is held back.

    @property
    def has_text(self) -> bool:
        return bool(self._pieces)

    def text(self, piece: str) -> None:
        if self._thinking.held:
            self._add_thinking(self._thinking.flush())
        if shown := self._message.feed(piece):
            self._add_text([shown])

    def texts(self, pieces: list[str]) -> None:
        if not self._thinking.held and all(pieces) and self._message.passes("".join(pieces)):
            self._add_text(pieces)
        else:
            super().texts(pieces)

    def thinking(self, piece: str) -> None:
        self._add_thinking(self._thinking.feed(piece))

    def finish(self) -> None:
        """Emits what was held back, now that the reply is complete. Nothing is then left to store as partial."""
        self._add_thinking(self._thinking.flush())
        if rest := self._message.flush():
            self._add_text([rest])
        self._pieces.clear()

    def discard(self) -> None:
        """Drops an attempt that will be made again."""
        self._thinking.flush()
        self._message.flush()
        self._pieces.clear()

    async def store_partial(self, cause: BaseException) -> str:
        """Stores the text so far as a partial message, and returns it. `cause` is what has ended the turn.

        What was held back is left out, since it may be the first half of a secret.
        """
        text = "".join(self._pieces)
        if self._hooks and text.strip():
            screening = asyncio.create_task(self._screen(self._hooks, text))
            is_stopped = isinstance(cause, asyncio.CancelledError)
            text = await (_unless_slow(screening) if is_stopped else screening)
        if text.strip():
            self._run.emit(AgentMessage(text, partial=True), self.message_id)
        return text

    async def _screen(self, hooks: "TurnHooks", text: str) -> str:
        """What `on_output` leaves of the text. It cannot change the reason for which the turn ends."""
        try:
            return await hooks.partial_text(text)
        except (Blocked, BudgetExceeded):
            return ""
        except HookError as error:
            reason = one_line(self._run.log.secrets.redact(str(error)))
            sys.stderr.write(f"axon: A partial reply is not stored, because {reason}\n")
            return ""

    def _add_text(self, pieces: list[str]) -> None:
        self._pieces += pieces
        if not self._is_muted:
            self._run.emit_deltas("axon:agent:message:delta", self.message_id, pieces)

    def _add_thinking(self, piece: str) -> None:
        if piece and not self._is_muted:
            self._run.emit_deltas("axon:agent:thinking:delta", self.thinking_id, [piece])


async def _unless_slow(screening: "asyncio.Task[str]") -> str:
    """The hook's text, or none if it is late. The turn is being cancelled already, so another cancel is ignored."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + STOPPED_HOOK_SECONDS
    while not screening.done() and loop.time() < deadline:
        with suppress(asyncio.CancelledError):
            await asyncio.wait([screening], timeout=deadline - loop.time())
    if screening.done() and not screening.cancelled():
        return screening.result()
    screening.cancel()
    return ""
