"""Ids of runs, threads and entries. A run's entries and child runs are named `RUN.N`, so an id shows its ancestry."""

import os
import time
from collections.abc import Iterator
from itertools import count

# The two principals that Axon names itself.
OPERATOR = "operator"
ANONYMOUS = "anonymous"


class Clock:
    """The time that entries, deadlines and expiries go by. Only the test kit moves it."""

    ahead_ms = 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000 + Clock.ahead_ms


def new_id(prefix: str) -> str:
    """A new unique id. Ids sort by time, which keeps the log's indexes compact."""
    return f"{prefix}_{now_ms():011x}{os.urandom(5).hex()}"


def root_of(id: str) -> str:
    """The id of the run at the top of the tree that `id` belongs to."""
    return id.partition(".")[0]


def is_within(id: str, run_id: str) -> bool:
    """Whether `id` is that of the run, or of something that it or a run below it made."""
    return id == run_id or id.startswith(f"{run_id}.")


def lineage(id: str) -> list[str]:
    """A run's id, and those of the runs above it."""
    parts = id.split(".")
    return [".".join(parts[:end]) for end in range(len(parts), 0, -1)]


def sequence(run_id: str, *, first: bool) -> Iterator[str]:
    """The ids for what a run makes. Each writer after its first adds a random tag, so that no id is used twice."""
    prefix = f"{run_id}." if first else f"{run_id}.{os.urandom(4).hex()}-"
    return (f"{prefix}{number}" for number in count(1))
