"""Gives a turn its workspace: the workdir, and the folder for artifacts."""

from contextlib import AsyncExitStack

from axon.catalog.config import user_folder
from axon.core.settings import Agent
from axon.policy.files import Workspace
from axon.runs.run import Run
from axon.turn.services import TurnServices


def enter_workspace(
    run: Run, services: TurnServices, settings: Agent, workspace: Workspace, cleanup: AsyncExitStack
) -> None:
    """Sets `run.workspace`. The outermost agent that has artifacts makes their folder, and lists it at the end."""
    inherited_artifacts = run.workspace.artifacts
    run.workspace = _with_stored_folders(run, services, workspace)
    if run.is_delegated:
        run.workspace = run.workspace._replace(artifacts=inherited_artifacts)
    elif settings.artifacts.enabled and not inherited_artifacts:
        from axon.turn.artifacts import artifacts_folder

        chosen = run.workspace.artifacts
        folder = chosen or str(user_folder("DATA") / "artifacts" / run.thread.id)
        run.workspace = run.workspace._replace(artifacts=folder)
        if not run.tree.is_eval:  # No tool of an eval writes there.
            cleanup.enter_context(artifacts_folder(run, keep_empty=bool(chosen)))


def _with_stored_folders(run: Run, services: TurnServices, workspace: Workspace) -> Workspace:
    """A resumed turn works where it did, whatever the variables in its settings say now."""
    start = run.saved.start
    stored = (start.args or {}).get("site") if start else None
    if not stored:
        return workspace
    root_start = run.root.saved.start
    launch = root_start.launch if root_start else None
    workdir, artifacts = stored[:2]
    return workspace._replace(
        workdir=services.relocate_path(workdir, launch),
        artifacts=services.relocate_path(artifacts, launch),
    )
