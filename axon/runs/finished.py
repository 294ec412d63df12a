"""A run that has ended, as the log remembers it."""

from collections.abc import Callable
from typing import Any

from axon.core import entries
from axon.core.errors import AxonError, Cancelled, Parked
from axon.runs.durable.journal import SavedRun
from axon.runs.durable.replay import Claim
from axon.runs.durable.stored_errors import load_error
from axon.runs.run import BaseRun
from axon.store.log import Log, Thread


class FinishedRun(BaseRun):
    """With an `op`, it ends when its turn comes in the replay. Without one, it has ended already."""

    def __init__(
        self, log: Log, id: str, saved: SavedRun, decode: Callable[[Any], Any], op: Claim | None = None
    ) -> None:
        assert saved.start and saved.end
        super().__init__(log, id, saved.start.kind, saved.start.name, Thread(saved.thread_id, ""), is_resumed=True)
        self._op, end = op, saved.end
        self.usage = end.usage
        if isinstance(end, entries.Complete):
            self.value, self.text = decode(end.output), end.text or saved.said
        elif isinstance(end, entries.Error):
            self.error = load_error(end.fault) if end.fault else AxonError(end.error)
        elif isinstance(end, entries.Paused):
            self.error = Parked(end.reason, list(end.approvals))
        elif isinstance(end, entries.Abort):
            self.error = Cancelled(end.reason)
        if op:
            op.release = lambda: self.done.set_result(None)
        else:
            self.done.set_result(None)

    def stop(self, reason: AxonError) -> None:
        if self._op:
            self._op.replay.cancel(self._op)
            if isinstance(self.error, Cancelled):
                self.error = reason
