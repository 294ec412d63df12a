"""`axon.sleep`: a timer that can outlast the process."""

import asyncio
from datetime import datetime

from axon.core.entries import WaitEnd, WaitStart, WaitSummary
from axon.core.errors import Cancelled, ConfigError, clip
from axon.core.ids import now_ms
from axon.runs.scope import Scope, current_scope
from axon.runtime.api.waiting import Duration, InboxWait, WaitingOperation, read_due_ms, read_seconds


async def sleep(duration: Duration | None = None, *, until: datetime | None = None) -> None:
    """Waits for a duration, such as 90 or "3d", or until a time. A durable script parks for a long wait."""
    if (duration is None) == (until is None):
        raise ConfigError('axon.sleep takes either a duration or a time: axon.sleep("3d"), or axon.sleep(until=...).')
    if until is None:
        subject = "The duration of axon.sleep"
        due_ms = read_due_ms(read_seconds(duration, subject), subject)
    elif isinstance(until, datetime):
        due_ms = read_due_ms(until, "The `until` of axon.sleep")
    else:
        raise ConfigError(f"The `until` of axon.sleep cannot be {clip(repr(until), 80)}. Give a datetime.")
    scope = current_scope.get()
    if scope and scope.run.tree.is_eval:
        from axon.runtime.api import in_eval

        await in_eval.sleep(scope, due_ms)
    elif scope:
        await _Sleep(scope, due_ms).perform()
    else:
        await asyncio.sleep((due_ms - now_ms()) / 1000)


class _Sleep(WaitingOperation[None, WaitStart]):
    """One timer. Its length is no part of its identity, so jitter or an edit does no harm."""

    def __init__(self, scope: Scope, due_ms: int) -> None:
        super().__init__(scope, "axon.sleep", None)
        self._due_ms = due_ms

    def reads(self) -> dict[str, str]:
        """After a rewind, one task's finished sleep must not let another skip its own."""
        assert self.scope.replay
        return {"its task": self.scope.replay.current_branch.path}

    def opening(self, earlier: WaitStart | None) -> WaitStart:
        due_ms = earlier.due_ms if earlier else self._due_ms
        return WaitStart("timer", "", due_ms, self.scope.resumable, self.key)

    async def execute(self) -> WaitEnd:
        opening, _ = await self.open()
        summary = WaitSummary(self.wait_id, "timer", "", opening.due_ms)
        await self.until_resolved(InboxWait(self.run, summary, can_park=opening.durable))
        return WaitEnd(self.wait_id, operation=self.key)

    def on_cancel(self, *, interrupted: bool) -> WaitEnd | None:
        return None if interrupted else WaitEnd(self.id_to_close, cancelled=True, operation=self.key)

    def read(self, outcome: WaitEnd) -> None:
        if outcome.cancelled:
            raise Cancelled("The sleep was cancelled.")
