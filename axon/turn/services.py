"""What a turn needs of the project around it."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from axon.core.entries import LaunchOptions
from axon.gate.gate import Gate
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.store.log import Log, Thread
from axon.turn.context.history import Histories


class TurnServices(Struct, frozen=True, kw_only=True):
    """The project's parts that the turn loop uses. The loop knows nothing else of it."""

    gate: Gate
    histories: Histories
    state: Path  # The folder that holds memories.
    shared_log: Callable[[], Log | None]  # The log, if it is in Postgres, and so holds the memories instead.
    start: Callable[[RunSpec], Run]  # Starts a run below the current one.
    check_not_parked: Callable[[Thread, str], None]
    relocate_path: Callable[[str, LaunchOptions | None], str]
