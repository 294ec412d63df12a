"""Reads the scripts of a package.json."""

import re
from pathlib import Path
from typing import Any

import msgspec

from axon.catalog.files import read_text
from axon.core.errors import ConfigError, clip
from axon.core.tracebacks import shorten
from axon.devtools.task_files.base import Task, TaskFile

_HOOKS = r"(pre|post)?(install|uninstall|prepare|dependencies)|prepublish(Only)?|(pre|post)(pack|publish|version)"
_LOCK_FILES = {"pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock", "bun": "bun.lock"}


class _Package(msgspec.Struct, rename="camel"):
    """The keys of package.json that matter here."""

    scripts: dict[str, Any] = {}
    package_manager: str = ""


def read(path: Path) -> TaskFile:
    try:
        package = msgspec.json.decode(read_text(path), type=_Package)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{shorten(path)} cannot be read: {error}. Fix it, as npm could not use it either.") from None
    tasks = [
        Task(name, f"Runs: {clip(command, 300)}")
        for name, command in package.scripts.items()
        if isinstance(command, str) and not _is_hook(name, package)
    ]
    return TaskFile(path, [_package_manager(package, path.parent), "run", "--silent"], tasks)


def _is_hook(name: str, package: _Package) -> bool:
    """Whether the package manager runs this script by itself, around one of its own commands or another script."""
    if re.fullmatch(_HOOKS, name):
        return True
    around = re.fullmatch("(?:pre|post)(?P<script>.+)", name)
    return around is not None and around["script"] in package.scripts


def _package_manager(package: _Package, folder: Path) -> str:
    for name in ("npm", *_LOCK_FILES):
        if package.package_manager.startswith(f"{name}@"):
            return name
    for name, lock_file in _LOCK_FILES.items():
        if any(folder.glob(f"{lock_file}*")):
            return name
    return "npm"
