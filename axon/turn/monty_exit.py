"""Lets pydantic-monty's threads leave Python before the process exits.

A native thread hands each result to the event loop with `call_soon_threadsafe`, which lets go of the GIL as it wakes
the loop. So the loop can take the last result, and the program can end, with that thread still inside the call. If it
gets the GIL back while Python is finalizing, the process aborts. The library has no way to join its threads.
"""

import sys
import threading
import time
from asyncio import BaseEventLoop
from traceback import walk_stack

PATIENCE_SECONDS = 5
PAUSE_SECONDS = 0.001


def wait_for_native_threads() -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(PAUSE_SECONDS)  # First, since a thread that waits to enter Python has no frame yet.
        if not _is_any_handing_over():
            return


def _is_any_handing_over() -> bool:
    """Whether a thread has `call_soon_threadsafe` as its outermost frame, which only native code can bring about."""
    for id, innermost in sys._current_frames().items():
        if id != threading.get_ident():
            *_, (outermost, _) = walk_stack(innermost)
            if outermost.f_code is BaseEventLoop.call_soon_threadsafe.__code__:
                return True
    return False
