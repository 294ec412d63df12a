"""An agent's memory: one Markdown text for each principal, with an entry for each turn that succeeded."""

import os
import re
import time
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

from axon.catalog.config import expand_path, user_folder
from axon.core.errors import ConfigError
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.runs.scope import current_scope
from axon.store import memories
from axon.turn.agent import LoadedAgent
from axon.turn.memory_stores import FileMemory, MemoryStore, PostgresMemory, ScratchMemory
from axon.turn.services import TurnServices

MAX_PART_CHARACTERS = 1000  # Of a task, and of a result.
MAX_RECALLED_CHARACTERS = 100_000  # Characters of memory in one prompt.
_ENTRY_START = re.compile(r"^(?=## +\d{4}-\d\d-\d\dT)", re.MULTILINE)


# Whose memory is where


def store_for(services: TurnServices, agent: LoadedAgent, principal: str) -> MemoryStore | None:
    """A principal's memory. Anonymous callers have none, since they cannot be told apart. An eval only reads it."""
    if principal == ANONYMOUS:
        return None
    if principal == OPERATOR:
        store = _operator_store(services, agent)
    else:
        store = _store_at(services, _principals_folder(services, agent) / principal_file_name(principal))
    scope = current_scope.get()
    return ScratchMemory(store, _as_it_then_was) if scope and scope.run.tree.is_eval else store


def _as_it_then_was(text: str) -> str:
    """A replay must not find its own task in the memory, with the result. So it gets only the earlier entries."""
    from axon.runs.eval_mode.case import current_recording

    recording = current_recording()
    if recording is None:
        return text
    preface, entries = _parse(text)
    began = _timestamp(recording.started_ms / 1000)
    return preface + "".join(entry for entry in entries if entry.lstrip("# ") < began)


def principal_file_name(principal: str) -> str:
    digest = sha256(principal.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{digest}.md"


def stores_of(services: TurnServices, agent: LoadedAgent) -> list[MemoryStore]:
    """Every principal's memory of an agent, with the operator's first."""
    folder = _principals_folder(services, agent)
    paths = set(folder.glob("*.md"))
    if log := services.shared_log():
        stored = (services.state / name for name in memories.names(log))
        paths |= {path for path in stored if path.parent == folder}
    return [_operator_store(services, agent), *(_store_at(services, path) for path in sorted(paths))]


def _operator_store(services: TurnServices, agent: LoadedAgent) -> MemoryStore:
    """Only this one can lie outside the state folder, where another principal's model might read it."""
    if setting := agent.settings.memory.path:
        place = f"{agent.where(('memory', 'path'))}: memory.path"
        return FileMemory(agent.home / expand_path(setting, place))
    return _store_at(services, services.state / "memory" / f"{_file_stem(agent)}.md")


def _store_at(services: TurnServices, path: Path) -> MemoryStore:
    if log := services.shared_log():
        return PostgresMemory(path, str(path.relative_to(services.state)), log)
    return FileMemory(path)


def _principals_folder(services: TurnServices, agent: LoadedAgent) -> Path:
    return services.state / "memory" / f"{_file_stem(agent)}.principals"


def _file_stem(agent: LoadedAgent) -> str:
    name = quote(agent.name, safe="")
    if agent.registry.root or not agent.path or agent.path.is_relative_to(user_folder("CONFIG")):
        return name
    # With no project, the state folder is shared by the agents of every repository.
    folder_digest = sha256(os.fsencode(agent.path.parent.resolve())).hexdigest()[:12]
    return f"{name}.{folder_digest}"


# Entries


async def read(store: MemoryStore) -> tuple[str, list[str]]:
    """The preface, which is whatever a person has written above the entries, and the entries."""
    if store.is_blank():
        return "", []
    return await store.with_lock(lambda: _parse(store.read()))


def recall(entries: list[str], last_n: int, max_characters: int = MAX_RECALLED_CHARACTERS) -> list[str]:
    """The newest entries that fit, oldest first. A `last_n` of 0 sets no limit on their number."""
    chosen: list[str] = []
    size = 0
    for entry in reversed(entries[-last_n:]):
        size += len(entry)
        if size > max_characters:
            break
        chosen.append(entry)
    return chosen[::-1]


async def append(store: MemoryStore, task: str, result: str, *, skip_duplicate: bool) -> None:
    """Adds an entry. A resumed turn may have added it already, and so asks to `skip_duplicate`."""
    task = " ".join(_shorten(task).split())
    result = "\n".join(_shorten(result).splitlines())
    result = re.sub(r"^(?=## )", " ", result, flags=re.MULTILINE)  # A heading must not read as a new entry.
    body = f"**Task:** {task}\n**Result:** {result}\n\n"

    def add() -> None:
        if skip_duplicate:
            _, entries = _parse(store.read())
            if any(entry.endswith(body) for entry in entries[-100:]):
                return
        store.append(f"## {_timestamp(time.time())}\n{body}")

    await store.with_lock(add)


async def drop(store: MemoryStore, oldest: list[str]) -> None:
    """Removes those entries from the start. What has been added since they were read stays."""

    def remove() -> None:
        preface, entries = _parse(store.read())
        if entries[: len(oldest)] != oldest:
            raise ConfigError(f"{store.name} was changed meanwhile, so nothing was removed. Try again.")
        store.write(preface + "".join(entries[len(oldest) :]))

    await store.with_lock(remove)


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _parse(text: str) -> tuple[str, list[str]]:
    preface, *entries = _ENTRY_START.split(text)
    return preface, entries


def _shorten(text: str) -> str:
    text = text.strip() or "(none)"
    return text if len(text) <= MAX_PART_CHARACTERS else f"{text[:MAX_PART_CHARACTERS]}..."
