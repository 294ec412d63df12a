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
from axon.store import memories
from axon.turn.agent import LoadedAgent
from axon.turn.memory_stores import FileMemory, PostgresMemory
from axon.turn.services import TurnServices

LONGEST_PART = 1000  # Characters of a task, and of a result.
MOST_RECALLED = 100_000
_HEAD = re.compile(r"^(?=## +\d{4}-\d\d-\d\dT)", re.MULTILINE)


def memory_for(services: TurnServices, agent: LoadedAgent, principal: str) -> FileMemory | None:
    """A principal's memory. Anonymous callers have none, since they cannot be told apart."""
    if principal == ANONYMOUS:
        return None
    if principal == OPERATOR:
        return _operator_slate(services, agent)
    name = f"{sha256(principal.encode(errors='surrogatepass')).hexdigest()[:32]}.md"
    return _slate(services, _others(agent, services.state) / name)


def _operator_slate(services: TurnServices, agent: LoadedAgent) -> FileMemory:
    """Only this one can lie outside the state folder, where another principal's model might read it."""
    if written := agent.settings.memory.path:
        return FileMemory(agent.home / expand_path(written, f"{agent.where(('memory', 'path'))}: memory.path"))
    return _slate(services, services.state / "memory" / f"{_name(agent)}.md")


def slates(services: TurnServices, agent: LoadedAgent) -> list[FileMemory]:
    """The operator's first."""
    paths = set((folder := _others(agent, services.state)).glob("*.md"))
    if log := services.shared_log():
        stored = (services.state / name for name in memories.names(log))
        paths |= {path for path in stored if path.parent == folder}
    return [_operator_slate(services, agent), *(_slate(services, path) for path in sorted(paths))]


def _slate(services: TurnServices, path: Path) -> FileMemory:
    log = services.shared_log()
    return PostgresMemory(path, str(path.relative_to(services.state)), log) if log else FileMemory(path)


def _others(agent: LoadedAgent, state: Path) -> Path:
    return state / "memory" / f"{_name(agent)}.principals"


def _name(agent: LoadedAgent) -> str:
    """With no project, the state folder is shared by the agents of every repository."""
    name = quote(agent.name, safe="")
    if agent.of.root or not agent.path or agent.path.is_relative_to(user_folder("CONFIG")):
        return name
    return f"{name}.{sha256(os.fsencode(agent.path.parent.resolve())).hexdigest()[:12]}"


async def read(store: FileMemory) -> tuple[str, list[str]]:
    """Whatever a person has written above the entries, and the entries."""
    return ("", []) if store.is_blank() else await store.use(lambda: _read(store))


def recall(entries: list[str], last_n: int, most: int = MOST_RECALLED) -> list[str]:
    """The newest that fit in `most` characters."""
    chosen: list[str] = []
    for entry in reversed(entries[-last_n:]):
        if (most := most - len(entry)) < 0:
            break
        chosen.append(entry)
    return chosen[::-1]


async def append(store: FileMemory, task: str, result: str, *, unless_there: bool) -> None:
    result = re.sub(r"^(?=## )", " ", "\n".join(_cut(result).splitlines()), flags=re.MULTILINE)
    body = f"**Task:** {' '.join(_cut(task).split())}\n**Result:** {result}\n\n"

    def add() -> None:
        if not (unless_there and any(entry.endswith(body) for entry in _read(store)[1][-100:])):
            store.add(time.strftime("## %Y-%m-%dT%H:%M:%SZ\n", time.gmtime()) + body)

    await store.use(add)


async def drop(store: FileMemory, oldest: list[str]) -> None:
    """Removes those entries from the start. What has been added since they were read stays."""

    def remove() -> None:
        top, entries = _read(store)
        if entries[: len(oldest)] != oldest:
            raise ConfigError(f"{store.name} was changed meanwhile, so nothing was removed. Try again.")
        store.write(top + "".join(entries[len(oldest) :]))

    await store.use(remove)


def _read(store: FileMemory) -> tuple[str, list[str]]:
    top, *entries = _HEAD.split(store.read())
    return top, entries


def _cut(text: str) -> str:
    text = text.strip() or "(none)"
    return text if len(text) <= LONGEST_PART else f"{text[:LONGEST_PART]}..."
