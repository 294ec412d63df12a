"""Decides which project a command is about, if any."""

import os
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from axon.catalog import agents
from axon.catalog.config import find_project, user_folder
from axon.core.errors import ConfigError
from axon.core.secrets.masking import Secrets
from axon.runtime.project import Project
from axon.store import queries
from axon.store.backends.connect import connect
from axon.store.log import Log


def choose_project(options: Namespace, *, code: bool = True) -> Project:
    """Returns the project for a command line, not yet opened.

    A user's own agent runs with no project, even inside a project's folder. So does a command about one of its runs.
    With `code=False`, none of the project's code is loaded.
    """
    agents_folder = _agents_folder(options)
    alone = _needs_no_project(options, agents_folder)
    return Project(options.project, agents=agents_folder, alone=alone, code=code)


def _agents_folder(options: Namespace) -> Path | None:
    given = getattr(options, "agents_dir", None)
    if not given:
        return None
    folder = Path(given).expanduser().resolve()
    if not folder.is_dir() and options.command != "new":
        raise ConfigError(f"--agents-dir names {folder}, which is not a folder.")
    return folder


def _needs_no_project(options: Namespace, agents_folder: Path | None) -> bool:
    if getattr(options, "user", False):
        if options.project:
            raise ConfigError("-C names a project, and --user asks for none. Drop one of the two.")
        return True
    if options.project or os.environ.get("AXON_PROJECT"):
        return False
    if getattr(options, "agent", None) and not getattr(options, "script", None):
        return _is_users_agent(options.agent, agents_folder)
    return _is_users_run(options)


def _is_users_agent(name: str, agents_folder: Path | None) -> bool:
    root = find_project(None)
    if agents_folder and agents.lookup(name, [str(agents_folder)]):
        return not (root and agents_folder.is_relative_to(root))

    *nearby_folders, users_folder = agents.folders(None, root, Path.cwd())
    users_file = agents.lookup(name, [users_folder])
    if not users_file:
        return False
    nearby_file = agents.lookup(name, nearby_folders)
    if nearby_file and not nearby_file.samefile(users_file):
        choice = f"-C {root}" if root else f"--agents-dir {nearby_file.parent}"
        raise ConfigError(
            f"Both {users_file} and {nearby_file} are the agent {name!r}. "
            f"Pass --user for the first, or {choice} for the second."
        )
    return True


def _is_users_run(options: Namespace) -> bool:
    """Whether the run or approval that the command names is in the user's own log."""
    approvals = getattr(options, "approvals", None)
    id = approvals[0] if approvals else getattr(options, "run", None)
    if not id or not id.isascii():
        return False
    state = user_folder("STATE")
    if not (state / "axon.db").exists():
        return False
    with closing(Log(connect("", state), Secrets())) as log:
        return queries.knows_id(log, id)
