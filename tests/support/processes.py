"""Waiting for other processes, and finding them."""

import time
from contextlib import suppress
from pathlib import Path


def wait_until(condition, seconds=30):
    """Polls until `condition()` is true, and returns what it gave."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def running(marker):
    """The `cmdline` file of each process that has `marker` in its command line."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in file.read_bytes():
                found.append(file)
    return found
