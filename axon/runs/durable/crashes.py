"""Counts the crashes that a run has been in since it last got any further."""

from collections.abc import Iterable

from axon.core.entries import Abort, Answer, Call, End, Entry, Reply, Sent, Start, Step, Timer, WaitEnd


class CrashCounter:
    """Follows a tree's entries. `count` is how often in a row its process has died with no progress in between.

    Progress is work that a resume does not repeat. What happens inside a step or a tool is done again, so it is none.
    """

    def __init__(self, root_id: str, entries: Iterable[Entry] = ()) -> None:
        self.count = 0
        self._root_id = root_id
        self._resumable_runs = {root_id}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        payload = entry.payload
        if isinstance(payload, End) and entry.run_id == self._root_id:
            self.count = payload.crashes if isinstance(payload, Abort) else 0
        elif entry.run_id in self._resumable_runs:
            is_operation = isinstance(payload, Call | Step | Answer | WaitEnd | Sent) and payload.operation
            if is_operation or isinstance(payload, Reply | Timer):
                self.count = 0
        elif isinstance(payload, Start) and payload.operation and payload.parent_run_id in self._resumable_runs:
            self._resumable_runs.add(entry.run_id)
            self.count = 0
