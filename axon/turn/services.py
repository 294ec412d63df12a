"""What a turn needs of the project around it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from axon.catalog.imports import Globals
from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError
from axon.gate.gate import Gate
from axon.runs.host import Host
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.store.log import Log, Thread
from axon.turn.context.history import Histories

if TYPE_CHECKING:
    from axon.turn.hooks.definitions import Hook


class TurnServices(Struct, frozen=True, kw_only=True):
    """The project's parts that the turn loop uses. The loop knows nothing else of it."""

    gate: Gate
    load_hooks: Callable[[], dict[str, "Hook"]]
    histories: Histories
    state: Path  # The folder that holds memories.
    shared_log: Callable[[], Log | None]  # The log, if it is in Postgres, and so holds the memories instead.
    start: Callable[[RunSpec], Run]  # Starts a run below the current one.
    check_not_parked: Callable[[Thread, str], None]
    wake: Callable[[str, Host | None], bool]  # Carries on a stopped root run if it is due, and says whether it is.
    relocate_path: Callable[[str, LaunchOptions | None], str]


def load_hooks(root: Path | None, injected: Globals) -> dict[str, "Hook"]:
    """The hooks of the project at `root`, by name. It raises if there is a file of them that cannot be used."""
    if root is None or not (root / "src").is_dir():
        return {}
    names = [name for name in os.listdir(root / "src") if name.lower() == "hooks.py"]
    if not names:
        return {}
    if "hooks.py" not in names:
        raise ConfigError(f"src/{names[0]} would not be read, so its hooks would not run. Name it hooks.py.")
    from axon.turn.hooks.definitions import read_hooks

    return read_hooks(root / "src" / "hooks.py", injected)
