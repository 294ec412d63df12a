"""Writes entries for a run that is not running in this process."""

from axon.core.entries import Entry, Stored
from axon.core.errors import AxonError
from axon.core.ids import sequence
from axon.store.log import Log, Thread
from axon.store.queries import RunRow


class DetachedWriter:
    """A `Writer` that stands in for a run, to close it or to record a decision on it."""

    def __init__(self, log: Log, id: str, thread: Thread, *, is_resumed: bool = False) -> None:
        self.id = id
        self.thread = thread
        self.is_resumed = is_resumed
        self._log = log
        self._ids = sequence(id, first=False)
        self._failure: AxonError | None = None

    @classmethod
    def of(cls, log: Log, row: RunRow) -> "DetachedWriter":
        return cls(log, row.id, Thread(row.thread_id, row.principal), is_resumed=True)

    def emit(self, payload: Stored) -> None:
        self._log.append(self, next(self._ids), payload)

    def flush(self) -> None:
        """Stores what was emitted, and raises if that fails."""
        self._log.flush()
        if self._failure:
            raise self._failure

    def on_stored(self, entry: Entry, position: int, size: int) -> None:
        pass

    def on_store_error(self, error: AxonError) -> None:
        self._failure = error
