"""An author's sync functions, which run in threads. Python cannot stop a thread, so one can outlast its run."""

import asyncio
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from axon.core.ids import is_within
from axon.core.terminal import one_line
from axon.core.to_thread import in_thread_watched

T = TypeVar("T")
EXIT_SECONDS = 15


class _Call(NamedTuple):
    run_id: str
    name: str
    writes: bool


class SyncCalls:
    """The sync tools, steps and scripts that are working in this process.

    Once the process is on its way out, only those that may write still count, and only for `EXIT_SECONDS`.
    """

    def __init__(self) -> None:
        self.exits_on_cancel = False  # True in a command, whose process ends with its run.
        self._working: dict[object, _Call] = {}
        self._waiters: list[tuple[str, Callable[[], object]]] = []
        self._exit_timer: asyncio.TimerHandle | None = None
        self._out_of_time = False

    async def call(self, run_id: str, name: str, function: Callable[[], T], *, writes: bool) -> T:
        """Calls `function` in a thread. It counts as working until it returns, even if this is cancelled."""
        token = object()
        self._working[token] = _Call(run_id, name, writes)
        return await in_thread_watched(function, partial(self._finished, token))

    def is_working(self, run_id: str) -> bool:
        """Whether the run, or one below it, has a call that matters."""
        return any(is_within(call.run_id, run_id) for call in self._that_matter())

    def must_wait(self, run_id: str) -> bool:
        return not self._out_of_time and self.is_working(run_id)

    def when_idle(self, run_id: str, callback: Callable[[], object]) -> None:
        """Calls back as soon as there is nothing to wait for in that run. Callbacks keep their order."""
        self._waiters.append((run_id, callback))
        self._wake()

    def begin_exit(self) -> None:
        if self._exit_timer:
            return
        self._exit_timer = asyncio.get_running_loop().call_later(EXIT_SECONDS, self._give_up)
        self._say(f"Waiting up to {EXIT_SECONDS} s for {{}} to finish.")
        self._wake()

    async def wait_before_exit(self) -> None:
        """Returns when no call that may write is working, or when the time for that is up."""
        self.begin_exit()
        for run_id in {call.run_id for call in self._that_matter()}:
            idle = asyncio.Event()
            self.when_idle(run_id, idle.set)
            await idle.wait()

    def _that_matter(self) -> list[_Call]:
        return [call for call in self._working.values() if call.writes or not self._exit_timer]

    def _finished(self, token: object) -> None:
        del self._working[token]
        self._wake()

    def _give_up(self) -> None:
        self._out_of_time = True
        self._say("{} did not finish in time, and may have left its work half done.")
        self._wake()

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for run_id, callback in waiters:
            if self.must_wait(run_id):
                self._waiters.append((run_id, callback))
            else:
                callback()

    def _say(self, template: str) -> None:
        if names := sorted({call.name for call in self._that_matter()}):
            print(f"axon: {template.format(one_line(', '.join(names)))}", file=sys.stderr, flush=True)
