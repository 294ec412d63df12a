"""Changes a file that an author wrote, and leaves the rest of it as it was."""

import os
from pathlib import Path

from axon.catalog.files import read_text
from axon.core.errors import ConfigError, ToolError
from axon.toolbox.io.disk import write_text


def rewrite(path: Path, after: str) -> bool:
    """`after` has plain line ends, as `read_text` gives. False means that the file says that already."""
    if path.exists() and read_text(path) == after:
        return False
    saved = path.read_bytes() if path.exists() else b""
    if 2 * saved.count(b"\r\n") > saved.count(b"\n"):
        after = after.replace("\n", "\r\n")
    try:
        write_text(os.path.realpath(path), "\ufeff" * saved.startswith("\ufeff".encode()) + after)
    except ToolError as error:
        raise ConfigError(f"Cannot write {error} Check that this user may write there.") from None
    return True
