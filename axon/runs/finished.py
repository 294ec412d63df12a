"""A run that has ended, read back from the log."""

from axon.core.entries import Abort, Complete, Error, Paused
from axon.core.errors import AxonError, Cancelled, Parked
from axon.runs import durable
from axon.runs.durable.claim import Claim
from axon.runs.durable.records import SavedRun
from axon.runs.run import BaseRun
from axon.store.log import Log, Thread


class FinishedRun(BaseRun):
    """A recorded run, with its value or its error. With a `claim`, it is done only in its turn in the replay."""

    def __init__(
        self, log: Log, id: str, saved: SavedRun, claim: Claim | None = None, codec: "durable.Codec | None" = None
    ) -> None:
        start, end = saved.start, saved.end
        assert start and end
        super().__init__(log, id, start.kind, start.name, Thread(saved.thread_id, ""), is_resumed=True)
        self.claim = claim
        self.usage = end.usage
        if isinstance(end, Complete):
            self.value = codec.load(claim.replay.run, end.output, end.exact) if claim and codec else end.output
            self.text = end.text or saved.last_message
        elif isinstance(end, Error):
            namespace = claim.replay.namespace if claim else None
            self.error = durable.load_error(end.exception, namespace) if end.exception else AxonError(end.error)
        elif isinstance(end, Paused):
            self.error = Parked(end.reason, list(end.approvals), run_id=id, waits=end.waits)
        elif isinstance(end, Abort):
            self.error = Cancelled(end.reason)
        if claim:
            self.span = claim.replay.run.tree.spans[id]
            claim.on_turn(lambda: self.done.set_result(None))
        else:
            self.done.set_result(None)

    def stop(self, reason: AxonError) -> None:
        if self.claim:
            self.claim.cancel()
            if isinstance(self.error, Cancelled):
                self.error = reason
