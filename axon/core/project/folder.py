"""The folder that the project's relative paths start from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_stand_ins: list[Path] = []


def working_folder() -> Path:
    """The current folder, or the root of a project that has left the current folder alone."""
    return _stand_ins[-1] if _stand_ins else Path.cwd()


@contextmanager
def in_place_of_chdir(root: Path) -> Iterator[None]:
    """Makes `root` the working folder for Axon, and for nothing else in the process."""
    _stand_ins.append(root)
    try:
        yield
    finally:
        _stand_ins.pop()
