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
LARGEST = 128 << 10
WAIT = "Not run: instructions that apply to it follow. Read them, then make the call again if it still fits."


def touched(run: Run, tool: Tool, given: Mapping[str, Any]) -> list[tuple[str, str]]:
    """How the call would touch which paths, leaving out those that the file rules refuse."""
    if not tool.contract.access:
        return []
    with suppress(Exception):  # It may become valid by its turn, as a path does that an earlier call creates.
        given = tool.parameters.validate(given)
    with suppress(Exception):
        found = access.paths(tool, given, run.file_policy)
        return [(kind, path) for kind, path in found if not access.judge_path(run.file_policy, kind, path)]
    return []


def show(run: Run, history: History, paths: Iterable[str]) -> bool:
    """Puts new and changed instructions in the thread. True if there are any that the model has yet to see."""
    file_policy, unseen = run.file_policy, False
    files = dict.fromkeys(file for path in paths for file in _above(file_policy, path))
    texts = {file_policy.show(file): _read(file_policy, file) for file in files}
    if sum(len(text.encode()) for text in texts.values()) > LARGEST:
        large = ", ".join(name for name, text in texts.items() if text)
        raise ConfigError(f"The instructions in {large} are over {LARGEST >> 10} KiB in all. Shorten them.")
    run.log.flush()
    for name, text in texts.items():
        text = run.log.secrets.redact(text)
        if history.guidance_sent.get(name, "") != text:
            run.emit(AgentsMd(name, text))
        unseen |= history.guidance_seen.get(name, "") != text
    return unseen


def _above(file_policy: FilePolicy, path: str) -> list[str]:
    """From the workdir down."""
    folder = Path(path if os.path.isdir(path) else os.path.dirname(path))
    return [str(at / NAME) for at in (*reversed(folder.parents), folder) if inside(str(at), file_policy.workdir)]


def _read(file_policy: FilePolicy, file: str) -> str:
    if not os.path.isfile(file):
        return ""
    if not inside(real := os.path.realpath(file), file_policy.workdir):
        raise ConfigError(f"{file_policy.show(file)} is a link to {real}, outside the workdir. Copy the file in.")
    return "" if file_policy.check_read(real) else read_text(Path(real)).strip()
