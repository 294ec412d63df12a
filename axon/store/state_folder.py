"""The folder that holds a project's log, token and memories."""

from pathlib import Path


def make_private(folder: Path) -> None:
    """Makes the state folder, which git is to leave alone."""
    if (folder / "locks").exists():
        return
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    gitignore = folder / ".gitignore"
    if not gitignore.exists():
        gitignore.write_text("*\n")
