"""The `batch:progress` entries of an `axon.map`."""

import asyncio

from axon.core.entries import ItemFailure, Progress
from axon.runs.scope import Scope

SHORTEST_PAUSE_SECONDS = 1  # Between two reports.
PAUSE_SHARE = 0.01  # Of the time that the batch has run, so that a batch of days does not fill the log.


class ProgressReporter:
    """Records a batch's progress now and then. A replay counts its items again, and records nothing."""

    def __init__(self, scope: Scope, name: str, total: int) -> None:
        self.name = name
        self._run = scope.run
        self._replay = scope.replay
        self._id = _batch_id(scope)
        self._total = total
        self._done = 0
        self._failed = 0
        self._unreported: list[ItemFailure] = []
        self._has_reported = False
        self._began = self._run.loop.time()
        self._ended_live = 0  # The items that this process has seen to their end.
        self._timer: asyncio.TimerHandle | None = None

    def add(self, failure: ItemFailure | None) -> None:
        """An item has ended."""
        if failure:
            self._failed += 1
            self._unreported.append(failure)
        else:
            self._done += 1
        if self._is_live:
            self._ended_live += 1
        else:
            self._began = self._run.loop.time()
        self.report_soon()

    def report_soon(self) -> None:
        if self._timer is None:
            loop = self._run.loop
            pause = max(SHORTEST_PAUSE_SECONDS, (loop.time() - self._began) * PAUSE_SHARE)
            self._timer = loop.call_later(pause, self._report)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._report(has_stopped=True)

    @property
    def _is_live(self) -> bool:
        return self._replay is None or self._replay.is_live

    def _report(self, *, has_stopped: bool = False) -> None:
        self._timer = None
        if not self._is_live:
            return
        remaining = self._total - self._done - self._failed
        seconds_each = (self._run.loop.time() - self._began) / self._ended_live if self._ended_live else None
        progress = Progress(
            batch=self._id,
            name=self.name,
            total=self._total,
            done=self._done,
            failed=self._failed,
            cost_usd=self._run.usage.cost_usd,
            seconds_left=None if seconds_each is None else round(seconds_each * remaining, 1),
            failures=tuple(self._unreported),
            starts_over=not self._has_reported,
            has_stopped=has_stopped,
        )
        self._run.emit(progress)
        self._unreported = []
        self._has_reported = True


def _batch_id(scope: Scope) -> str:
    """The same in each replay of a durable script."""
    if scope.replay is None:
        return scope.run.new_id()
    branch = scope.replay.current_branch
    return f"{scope.run.id}/{branch.path}{branch.claims_made}-{branch.tasks_started}"
