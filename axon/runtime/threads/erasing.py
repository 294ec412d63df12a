"""Erases a principal: its threads, its memories, its artifacts, its events and the runs that are about it."""

from pathlib import Path

from msgspec import Struct

from axon.core.errors import ConfigError, InputError, clip
from axon.core.ids import OPERATOR
from axon.runtime.open_project import OpenProject
from axon.runtime.threads.deleting import delete_threads, drop_old_pages
from axon.store import memories
from axon.store.audit import principals, removal
from axon.turn.memory import principal_file_name

THREADS_PER_TRANSACTION = 100  # Short transactions hold up no running process for long.


class Erased(Struct):
    """How much was erased. Unless it is `complete`, the log's files still hold old copies of that."""

    principal: str
    threads: int = 0
    runs: int = 0
    artifact_folders: int = 0
    memories: int = 0
    events: int = 0
    complete: bool = True


async def erase(project: OpenProject, principal: str, by: str, *, dry_run: bool) -> Erased:
    """Erases all that Axon holds of a principal. With `dry_run`, it only counts that."""
    _check_name(principal)
    erased = _count(project, principal)
    if dry_run:
        return erased
    log = project.log
    log.migrate()
    event_ids = principals.event_ids(log, principal)  # Some are known only by the runs that they went to.
    while thread_ids := principals.thread_ids(log, principal):
        for start in range(0, len(thread_ids), THREADS_PER_TRANSACTION):
            await delete_threads(project, thread_ids[start : start + THREADS_PER_TRANSACTION], by)
    principals.remove_events(log, event_ids | principals.event_ids(log, principal))
    _remove_memories(project, principal)  # After the runs, each of which may add to them until it has stopped.
    log.database.rewrite()
    erased.complete = await drop_old_pages(log)
    return erased


def _check_name(principal: str) -> None:
    if principal == OPERATOR:
        raise InputError("The operator cannot be erased. To remove every finished thread: axon prune --older-than 0s")
    if not principal or not principal.isprintable():
        raise InputError(f"A principal's name cannot be {clip(repr(principal), 80)}. Give one line of text.")


def _count(project: OpenProject, principal: str) -> Erased:
    log = project.log
    memory_count = len(_memories(project, principal))
    with log.snapshot():
        planned = removal.plan(log, principals.thread_ids(log, principal))
        return Erased(
            principal,
            threads=len(planned.threads),
            runs=len(planned.runs),
            artifact_folders=len(removal.with_artifacts(log, planned.threads)),
            memories=memory_count,
            events=len(principals.event_ids(log, principal)),
        )


def _memories(project: OpenProject, principal: str) -> set[Path]:
    """The path of its memory of each agent, whether that is a file or a row, and whether or not the agent remains."""
    pattern = f"memory/*.principals/{principal_file_name(principal)}"
    paths = set(project.state.glob(pattern))
    if project.is_shared:
        paths |= {project.state / name for name in memories.names(project.log) if Path(name).match(pattern)}
    return paths


def _remove_memories(project: OpenProject, principal: str) -> None:
    for path in _memories(project, principal):
        try:
            path.unlink(missing_ok=True)
            path.with_name(f".{path.name}.new").unlink(missing_ok=True)  # What a crash in `axon gc` may have left.
        except OSError as error:
            raise ConfigError(f"Cannot remove the memory {path}: {error.strerror}. Erase again once you can.") from None
        if project.is_shared:
            memories.remove(project.log, str(path.relative_to(project.state)))
