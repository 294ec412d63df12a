"""The folder that holds a project's log, token and memories."""

from pathlib import Path


def make_private(folder: Path) -> None:
    """Makes the state folder, which git is to leave alone."""
    if not (folder / "locks").exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists():
            ignore.write_text("*\n")
