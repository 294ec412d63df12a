"""The system prompt: the persona, the MCP servers' instructions, the skill, the context files, and then memory."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from axon.catalog.files import read_text
from axon.catalog.prompts import Prompt
from axon.catalog.skills import summary
from axon.core.entries import Instructions
from axon.core.json import canonical
from axon.core.to_thread import in_thread
from axon.policy.files import FilePolicy, Workspace
from axon.runs.scope import current_scope
from axon.turn.agent import LoadedAgent
from axon.turn.context.sizes import truncate

if TYPE_CHECKING:
    from axon.turn.memory_stores import MemoryStore

MAX_SERVER_INSTRUCTIONS = 20_000  # Characters, for each server.


async def instructions(
    agent: LoadedAgent,
    file_policy: Callable[[], FilePolicy],
    workspace: Workspace,
    skill: Path | None,
    memory_store: "MemoryStore | None",
    window: int,
    previous: Instructions | None,
    *,
    system: str | None = None,
    for_one_request: bool = False,
) -> Instructions:
    """An agent's system prompt, with notes on what was left out of it.

    `previous` is the thread's, and stays until its sources are edited: caches and signatures need it stable.
    A dry run passes None, and gets src/boot.md unrendered, since a template may call tools.
    `system` takes the persona's place. A prompt that is `for_one_request` carries the thread's, for the next turn.
    """
    notes: list[str] = []
    boot = _boot_prompt(agent) if system is None else None
    persona = (agent.settings.system_prompt or "") if system is None else system
    sections = await _fixed_sections(agent, file_policy, workspace, skill, notes)
    source = _source_digest(agent, boot, persona, sections, memory_store)
    standing = previous and (previous.replaces or previous)
    for known in (standing, previous):
        if source and known and known.source == source:
            return known
    if boot:
        persona = await agent.registry.prompts.render(boot, {}) if previous else boot.body
    if memory_store:
        sections.append(await _memory_section(agent, memory_store, window, notes))
    content = "\n\n".join(part for part in (persona.strip(), *sections) if part)
    must_come_back = for_one_request and standing and standing.source  # Without a source, it is made the same again.
    return Instructions(content, source, tuple(notes), replaces=standing if must_come_back else None)


def _boot_prompt(agent: LoadedAgent) -> Prompt | None:
    """src/boot.md, which is the persona of the default agent only."""
    path = agent.registry.boot
    if agent.path or not path or not path.exists():
        return None
    return agent.registry.prompts.at(path)


def _source_digest(
    agent: LoadedAgent, boot: Prompt | None, persona: str, sections: list[str], memory_store: "MemoryStore | None"
) -> str:
    """A digest of what the prompt is made from. Without a template or a memory, it is stable anyway, and has none."""
    if not boot and not memory_store:
        return ""
    if boot:
        persona = agent.registry.prompts.digest(boot)
    if boot and (scope := current_scope.get()) and agent.registry.prompts.mentions(boot, "axon.context"):
        persona += canonical(scope.run.tree.launch.context)
    memory_name = memory_store.name if memory_store else None
    return sha256(repr((persona, sections, memory_name)).encode()).hexdigest()[:32]


async def _fixed_sections(
    agent: LoadedAgent,
    file_policy: Callable[[], FilePolicy],
    workspace: Workspace,
    skill: Path | None,
    notes: list[str],
) -> list[str]:
    """The sections that change only when someone edits their sources."""
    sections = [summary(agent.skills), *_server_sections(agent, notes)]
    if skill:
        sections.append(f"## Skill\n\nThis is {skill}.\n\n{read_text(skill).strip()}")
    if agent.settings.files:
        from axon.turn.context.files import context_files_section

        place = agent.where(("files",))
        sections.append(await in_thread(context_files_section, agent.settings.files, place, file_policy(), notes))
    if workspace.artifacts:
        sections.append(
            f"## Artifacts\n\nFiles that you hand over, or share with other agents, go in {workspace.artifacts}"
        )
    return sections


def _server_sections(agent: LoadedAgent, notes: list[str]) -> Iterator[str]:
    """A section for each of the agent's MCP servers that has instructions. The turn has connected to them by now."""
    limit = MAX_SERVER_INSTRUCTIONS
    for server in agent.servers:
        if len(server.instructions) > limit:
            notes.append(f"The instructions of the MCP server {server.name!r} were cut to {limit:,} characters.")
        if server.instructions:
            text = truncate(server.instructions, limit)
            yield f"## The MCP server {server.name}\n\nIt says this about its tools:\n\n{text}"


async def _memory_section(agent: LoadedAgent, store: "MemoryStore", window: int, notes: list[str]) -> str:
    from axon.turn import memory

    settings = agent.settings.memory
    preface, entries = await memory.read(store)
    # One character for each token is about a quarter of the window. With more, it would one day crowd out the task.
    limit = min(window or memory.MAX_RECALLED_CHARACTERS, memory.MAX_RECALLED_CHARACTERS)
    recalled = memory.recall(entries, settings.last_n, limit)
    if len(preface) > limit:
        notes.append(f"The text above the memory's first entry was cut to {limit:,} characters. Shorten it.")
    if len(recalled) < len(entries[-settings.last_n :]):
        notes.append(f"Only the newest {len(recalled)} memories fit in the prompt. Set memory.last_n.")
    if settings.max_entries and len(entries) > max(settings.max_entries, settings.last_n):
        notes.append(f"The memory has {len(entries)} entries, over max_entries. Run: axon gc {agent.name}")
    text = (truncate(preface, limit) + "".join(recalled)).strip()
    return f"## Memory\n\nYour earlier tasks and their results:\n\n{text}" if text else ""
