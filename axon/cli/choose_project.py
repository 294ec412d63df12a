"""Which project a command is about, if any."""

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


def choose(options: Namespace, *, code: bool = True) -> Project:
    """A user's own agent runs without a project that merely lies around it, and so does what follows from that."""
    given, name = getattr(options, "agents_dir", None), getattr(options, "agent", None)
    folder = Path(given).expanduser().resolve() if given else None
    if folder and not folder.is_dir() and options.command != "new":
        raise ConfigError(f"--agents-dir names {folder}, which is not a folder.")
    alone = getattr(options, "user", False)
    if alone and options.project:
        raise ConfigError("-C names a project, and --user asks for none. Drop one of the two.")
    if not (alone or options.project or os.environ.get("AXON_PROJECT")):
        is_named = name and not getattr(options, "script", None)
        alone = _is_users_agent(str(name), folder) if is_named else _is_users_run(options)
    return Project(options.project, agents=folder, alone=alone, code=code)


def _is_users_agent(name: str, folder: Path | None) -> bool:
    project, cwd = find_project(None), Path.cwd()
    if folder and agents.lookup(name, [str(folder)]):
        return not (project and folder.is_relative_to(project))
    *nearby, own = agents.folders(None, project, cwd)
    if not (mine := agents.lookup(name, [own])):
        return False
    if (theirs := agents.lookup(name, nearby)) and not theirs.samefile(mine):
        choice = f"-C {project}" if project else f"--agents-dir {theirs.parent}"
        raise ConfigError(
            f"Both {mine} and {theirs} are the agent {name!r}. Pass --user for the first, or {choice} for the second."
        )
    return True


def _is_users_run(options: Namespace) -> bool:
    id = getattr(options, "run", None) or next(iter(getattr(options, "approvals", ())), None)
    if not id or not id.isascii() or not (user_folder("STATE") / "axon.db").exists():
        return False
    with closing(Log(connect("", user_folder("STATE")), Secrets())) as log:
        return queries.knows_id(log, id)
