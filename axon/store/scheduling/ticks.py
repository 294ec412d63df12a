"""The last tick of each schedule, which lets any number of processes fire it once."""

from typing import TYPE_CHECKING

from axon.core.entries import Tick
from axon.store.backends.base import Execute

if TYPE_CHECKING:
    from axon.store.log import Log


def note(execute: Execute, tick: Tick, run_id: str | None) -> None:
    """Records a tick as done, with the run that it started, if any."""
    execute(
        "INSERT INTO ticks VALUES (?1, ?2, ?3, ?4) ON CONFLICT (work, times)"
        " DO UPDATE SET ms = ?3, run_id = coalesce(?4, ticks.run_id) WHERE ticks.ms < ?3",
        (tick.job_digest, tick.times, tick.ms, run_id),
    )


def last_done_ms(log: "Log", tick: Tick) -> int | None:
    """The time of that schedule's last tick. None means that no process has seen the schedule yet."""
    rows = log.query("SELECT ms FROM ticks WHERE work = ? AND times = ?", tick.job_digest, tick.times)
    return rows[0][0] if rows else None
