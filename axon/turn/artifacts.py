"""The second folder that an agent and its sub-agents may write in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from axon.core.entries import Artifact, Artifacts
from axon.core.errors import ConfigError
from axon.runs.run import Run

MOST_LISTED = 1000


@contextmanager
def folder(run: Run, *, keep_empty: bool) -> Iterator[None]:
    """Makes it, and records what it holds at the end."""
    root = Path(run.workspace.artifacts)
    if verdict := run.file_policy.check_write(f"{root}/file"):
        raise ConfigError(f"Artifacts cannot go in {root}: {verdict.rule}. Set artifacts.dir to a writable folder.")
    try:
        root.mkdir(mode=0o777 if keep_empty else 0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make {root}: {error.strerror}. Choose another artifacts.dir.") from None
    try:
        yield
    finally:
        run.emit(Artifacts(tuple(islice(_files(root), MOST_LISTED))))
        with suppress(OSError):
            if not keep_empty:
                root.rmdir()


def _files(root: Path) -> Iterator[Artifact]:
    for at, folders, names in os.walk(root):
        folders.sort()
        for name in sorted(names):
            with suppress(OSError):
                yield Artifact(path := os.path.join(at, name), os.lstat(path).st_size)
