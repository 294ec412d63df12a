"""AGENTS.md files. A model's calls wait until it has seen those that apply to the paths that they touch."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from axon.catalog.files import read_text
from axon.contracts.tool import Tool
from axon.core.entries import AgentsMd
from axon.core.errors import ConfigError
from axon.gate import access
from axon.policy.files import FilePolicy, inside
from axon.runs.run import Run
from axon.turn.context.history import History

NAME = "AGENTS.md"
MAX_BYTES = 128 << 10  # Of all that apply at once.
READ_FIRST = "Not run: instructions that apply to it follow. Read them, then make the call again if it still fits."


def touched_paths(run: Run, tool: Tool, given: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each kind of access and path that a call would use, leaving out those that the file rules refuse."""
    if not tool.contract.access:
        return []
    with suppress(Exception):  # It may become valid by its turn, as a path does that an earlier call creates.
        given = tool.parameters.validate(given)
    with suppress(Exception):  # The gate reports bad arguments.
        found = access.paths(tool, given, run.file_policy)
        return [(kind, path) for kind, path in found if not access.judge_path(run.file_policy, kind, path)]
    return []


def show(run: Run, history: History, paths: Iterable[str]) -> bool:
    """Puts the paths' new and changed instructions in the thread. True if the model has yet to see any of them."""
    texts = _read_all(run.file_policy, paths)
    run.log.flush()  # The history follows the log, so this brings it up to date.
    has_unseen = False
    for name, text in texts.items():
        redacted = run.log.secrets.redact(text)
        if history.agents_md_sent.get(name, "") != redacted:
            run.emit(AgentsMd(name, redacted))
        if history.agents_md_seen.get(name, "") != redacted:
            has_unseen = True
    return has_unseen


def _read_all(file_policy: FilePolicy, paths: Iterable[str]) -> dict[str, str]:
    """The text of each AGENTS.md that would apply to the paths, by its name. One that is not there is empty."""
    files = dict.fromkeys(file for path in paths for file in _files_above(file_policy, path))
    texts = {file_policy.show(file): _read(file_policy, file) for file in files}
    if sum(len(text.encode()) for text in texts.values()) > MAX_BYTES:
        names = ", ".join(name for name, text in texts.items() if text)
        raise ConfigError(f"The instructions in {names} are over {MAX_BYTES >> 10} KiB in all. Shorten them.")
    return texts


def _files_above(file_policy: FilePolicy, path: str) -> list[str]:
    """Where an AGENTS.md for this path could be, from the workdir down."""
    nearest = Path(path if os.path.isdir(path) else os.path.dirname(path))
    folders = [*reversed(nearest.parents), nearest]
    return [str(folder / NAME) for folder in folders if inside(str(folder), file_policy.workdir)]


def _read(file_policy: FilePolicy, file: str) -> str:
    if not os.path.isfile(file):
        return ""
    real = os.path.realpath(file)
    if not inside(real, file_policy.workdir):
        raise ConfigError(f"{file_policy.show(file)} is a link to {real}, outside the workdir. Copy the file in.")
    if file_policy.check_read(real):
        return ""
    return read_text(Path(real)).strip()
