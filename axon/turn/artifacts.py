"""The artifacts folder: a second folder that an agent and its sub-agents may write in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from axon.core.entries import Artifact, Artifacts
from axon.core.errors import ConfigError
from axon.runs.run import Run

MAX_LISTED = 1000


@contextmanager
def artifacts_folder(run: Run, *, keep_empty: bool) -> Iterator[None]:
    """Makes the run's artifacts folder, and records what it holds at the end."""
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
        run.emit(Artifacts(tuple(islice(_list_files(root), MAX_LISTED))))
        if not keep_empty:
            with suppress(OSError):  # It fails if the folder holds anything.
                root.rmdir()


def _list_files(root: Path) -> Iterator[Artifact]:
    for folder, subfolders, names in os.walk(root):
        subfolders.sort()
        for name in sorted(names):
            path = os.path.join(folder, name)
            with suppress(OSError):
                yield Artifact(path, os.lstat(path).st_size)
