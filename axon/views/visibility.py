"""Which runs and threads their principal may see. The operator sees them all."""

from axon.core.entries import Start
from axon.core.ids import root_of
from axon.store import queries
from axon.store.log import Log


class Visibility:
    """Looks up whether runs are concealed, and remembers the answers."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._is_visible: dict[str, bool] = {}

    def sees_run(self, run_id: str, start: Start | None = None) -> bool:
        """Whether neither the run nor one above it is concealed. Giving its `start` saves a look-up."""
        if run_id not in self._is_visible:
            self._is_visible[run_id] = self._look_up(run_id, start or queries.start(self._log, run_id))
        return self._is_visible[run_id]

    def reveal(self, run_id: str) -> None:
        """Takes a root run as sent to its principal, before the `Streamed` entry that says so is stored."""
        self._is_visible[run_id] = True

    def _look_up(self, run_id: str, start: Start | None) -> bool:
        if start is None:
            return False
        parent_id = start.parent_run_id
        if parent_id is None:
            return not start.concealed or queries.streamed(self._log, run_id) is not None
        if start.concealed:
            return False
        # Only a script has a child that is not concealed, and no root script is. So a deleted root hides nothing.
        return self.sees_run(parent_id) or (parent_id == root_of(run_id) and not queries.knows_id(self._log, parent_id))
