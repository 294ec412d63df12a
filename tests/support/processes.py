"""Waiting for other processes, and finding them."""

import time
from contextlib import suppress
from pathlib import Path


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def running(marker):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [file] * (marker.encode() in file.read_bytes())
    return found
