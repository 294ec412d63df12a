"""Saves what was written to files that an author's code left open.

A script or a tool file may keep an open file in a global, and never close it. Its functions and its globals form a
cycle, so the garbage collector frees them. The collector may close the raw file before the buffer and the text layer
above it, and then what those hold is lost. Clearing the globals would close the layers in order, but would break the
functions and classes that outlive the run, such as those in its result.
"""

import gc
from contextlib import suppress
from io import BufferedIOBase, TextIOBase
from types import FunctionType, ModuleType

# These limits keep the search cheap in a module that holds much data.
_DEEPEST = 4
_MAX_PER_LEVEL = 10_000
_LARGEST_CONTAINER = 1000


def flush_files(module: ModuleType) -> None:
    """Flushes the files that a module's globals hold, directly or inside an object such as a `csv.writer`."""
    level = [value for name, value in vars(module).items() if not name.startswith("__")]
    for _ in range(_DEEPEST):
        data = [value for value in level[:_MAX_PER_LEVEL] if not isinstance(value, ModuleType | FunctionType | type)]
        for value in data:
            if isinstance(value, BufferedIOBase | TextIOBase):
                with suppress(ValueError, OSError):
                    value.flush()
        level = gc.get_referents(*(value for value in data if not _is_large(value)))


def _is_large(value: object) -> bool:
    return isinstance(value, list | dict | set) and len(value) > _LARGEST_CONTAINER
