"""What the authoring commands share: opening a project that may have faults, and updating its stubs."""

from contextlib import suppress
from pathlib import Path

from axon.catalog.config import require_project
from axon.core.errors import ConfigError
from axon.devtools import stubs
from axon.runtime.project import Project


def unvalidated_project(root: Path | str | None) -> Project:
    """Returns a project that opens even with a fault that would stop a run, so that it can be mended."""
    project = Project(require_project(root))
    project.validate_on_open = False
    return project


async def write_stubs(root: Path | str | None) -> list[str]:
    """Writes the types of a project's globals, and returns the files that changed."""
    async with unvalidated_project(root) as project:
        return stubs.prepare(project)


async def refresh_stubs(root: Path) -> None:
    """Updates the stubs, if the project has them.

    A failure is ignored: the command's own files are written by now, and `axon doctor` reports the fault.
    """
    if (root / stubs.FILE).exists():
        with suppress(ConfigError):
            await write_stubs(root)
