"""Turns a command's options into the launch options that a run is stored with."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from axon.cli.parsing.json_argument import read_json
from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError
from axon.core.settings import Budget
from axon.runtime.api.principal import Principal, named_or_operator
from axon.runtime.open_project import OpenProject


def read_launch(project: OpenProject, options: Namespace, cwd: Path, *, keep_input: bool = False) -> LaunchOptions:
    """With `keep_input`, piped input is read now and stored, since the pipe will be gone when the run is resumed."""
    return LaunchOptions(
        workdir=_workdir(options, cwd),
        model=options.model,
        any_lifecycle=options.any_lifecycle,
        exclusive=options.exclusive,
        lock=options.lock,
        limits=read_limits(options),
        stdin=_piped_input() if keep_input else None,
        cwd=str(cwd),
        agents=_agent_folders(project, options, cwd),
        root=project.launch.root,
    )


def read_principal(options: Namespace) -> Principal:
    context = None if options.as_context is None else read_json(options.as_context, "--as-context")
    return named_or_operator(options.principal, context)


def read_limits(options: Namespace) -> Budget:
    return Budget(max_tokens=options.max_tokens, max_cost_usd=options.max_cost, max_seconds=options.timeout)


def _workdir(options: Namespace, cwd: Path) -> str | None:
    if not options.workdir:
        return None
    workdir = (cwd / options.workdir).resolve()
    if not workdir.is_dir():
        raise ConfigError(f"--workdir names {workdir}, which is not a folder.")
    return str(workdir)


def _piped_input() -> str | None:
    if not sys.stdin or sys.stdin.isatty():
        return None
    from axon.cli.terminal.stdin import read_piped

    return read_piped()


def _agent_folders(project: OpenProject, options: Namespace, cwd: Path) -> tuple[str, ...]:
    """An --agents-dir after a script's name is parsed once the project is open, so the project may not have it."""
    given = getattr(options, "agents_dir", None)
    if not given:
        return project.launch.agents
    folder = (cwd / os.path.expanduser(given)).resolve()
    return tuple(dict.fromkeys([str(folder), *project.launch.agents]))
