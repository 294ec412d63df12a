"""The system prompt: the persona, the MCP servers' instructions, the skill, the context files, and then memory."""

import os
import re
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from axon.catalog.config import expand_path
from axon.catalog.files import read_text
from axon.catalog.prompts import Prompt
from axon.catalog.skills import summary
from axon.core.entries import Instructions
from axon.core.errors import ConfigError, clip
from axon.core.to_thread import in_thread
from axon.policy.files import FilePolicy, Glob, Workspace, alternatives
from axon.turn.agent import LoadedAgent
from axon.turn.context.history import cut

if TYPE_CHECKING:
    from axon.turn.memory_stores import FileMemory

LARGEST_FILES = 1 << 20
LONGEST_SERVER_INSTRUCTIONS = 20_000


async def instructions(
    agent: LoadedAgent,
    file_policy: Callable[[], FilePolicy],
    workspace: Workspace,
    skill: Path | None,
    kept: "FileMemory | None",
    window: int,
    known: Instructions | None,
) -> Instructions:
    """`kept` is where the memory is. With no `known`, nothing is rendered, since a template may call tools.

    A thread's system prompt is made again only after an edit: caches and signatures need it stable.
    """
    notes: list[str] = []
    parts, boot, prompts = [summary(agent.skills)], _boot(agent), agent.of.prompts
    parts += _server_instructions(agent, notes)
    if skill:
        parts.append(f"## Skill\n\nThis is {skill}.\n\n{read_text(skill).strip()}")
    if agent.settings.files:
        parts.append(await in_thread(_files, agent, file_policy(), notes))
    if workspace.artifacts:
        parts.append(
            f"## Artifacts\n\nFiles that you hand over, or share with other agents, go in {workspace.artifacts}"
        )
    persona = prompts.digest(boot) if boot else agent.settings.system_prompt or ""
    source = sha256(repr((persona, parts, kept and kept.name)).encode()).hexdigest()[:32] if boot or kept else ""
    if source and known and known.source == source:
        return known
    if boot:
        persona = await prompts.render(boot, {}) if known else boot.body
    if kept:
        parts.append(await _memory(agent, kept, window, notes))
    return Instructions("\n\n".join(filter(None, [persona.strip(), *parts])), source, tuple(notes))


def _boot(agent: LoadedAgent) -> Prompt | None:
    path = agent.of.boot
    return agent.of.prompts.at(path) if path and not agent.path and path.exists() else None


def _server_instructions(agent: LoadedAgent, notes: list[str]) -> Iterator[str]:
    """A section for each of the agent's MCP servers that has instructions. The turn has connected to them by now."""
    most = LONGEST_SERVER_INSTRUCTIONS
    for server in agent.servers:
        if len(server.instructions) > most:
            notes.append(f"The instructions of the MCP server {server.name!r} were cut to {most:,} characters.")
        if server.instructions:
            said = cut(server.instructions, most)
            yield f"## The MCP server {server.name}\n\nIt says this about its tools:\n\n{said}"


def _files(agent: LoadedAgent, file_policy: FilePolicy, notes: list[str]) -> str:
    place, found = agent.where(("files",)), set[str]()
    for text in agent.settings.files:
        written = expand_path(text, f"{place}: files")
        if not (matched := {path for each in alternatives(written) for path in _matches(each, file_policy)}):
            notes.append(f"{place}: {text!r} in files matches nothing that may be read from {file_policy.workdir}.")
        found |= matched
    blocks, left_out, room = [], [], LARGEST_FILES
    for path in sorted(found):
        if (content := _text(path, room + 1)) is None:
            left_out.append(file_policy.show(path))
            continue
        if (room := room - len(content)) < 0:
            raise ConfigError(
                f"{place}: files come to over {LARGEST_FILES:,} characters, at {file_policy.show(path)}. "
                "Narrow the patterns, or give the agent read_file."
            )
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", content))])
        blocks.append(f"### {file_policy.show(path)}\n{fence}\n{content.rstrip()}\n{fence}")
    if left_out:
        notes.append(f"{place}: left out of files, as not readable UTF-8 text: {clip(', '.join(left_out), 300)}")
    return "\n\n".join(["## Context files", *blocks]) if blocks else ""


def _matches(text: str, file_policy: FilePolicy) -> Iterator[str]:
    """Real paths, all of which the file rules let the run read."""
    from axon.toolbox.builtin.search import files_under

    glob = Glob(text, file_policy.workdir)
    if "\0" not in text and os.path.isfile(file := file_policy.resolve(text)):  # Even if it is app/[id]/page.tsx.
        yield from (
            []
            if file_policy.check_read(file) or file_policy.check_denied(os.path.join(file_policy.workdir, text))
            else [file]
        )
    elif os.path.isdir(glob.base) and not file_policy.check_list(glob.base):
        deep = glob.is_plain or "**" in text or "/" in text[re.split(r"[*?\[]", text)[0].rfind("/") + 1 :]
        pattern = re.compile(glob.pattern, re.DOTALL)
        for path in filter(pattern.match, files_under(glob.base, file_policy, deep)):
            if os.path.isfile(real := os.path.realpath(path)) and not (
                file_policy.check_denied(path) or file_policy.check_read(real)
            ):
                yield real


def _text(path: str, most: int) -> str | None:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return None if "\0" in (text := file.read(most)) else text
    except (OSError, UnicodeDecodeError):
        return None


async def _memory(agent: LoadedAgent, store: "FileMemory", window: int, notes: list[str]) -> str:
    """It takes about a quarter of the window at most, or it would one day crowd out the task."""
    from axon.turn import memory

    settings, (top, entries) = agent.settings.memory, await memory.read(store)
    most = min(window or memory.MOST_RECALLED, memory.MOST_RECALLED)
    chosen = memory.recall(entries, settings.last_n, most)
    if len(top) > most:
        notes.append(f"The text above the memory's first entry was cut to {most:,} characters. Shorten it.")
    if len(chosen) < len(entries[-settings.last_n :]):
        notes.append(f"Only the newest {len(chosen)} memories fit in the prompt. Set memory.last_n.")
    if settings.max_entries and len(entries) > max(settings.max_entries, settings.last_n):
        notes.append(f"The memory has {len(entries)} entries, over max_entries. Run: axon gc {agent.name}")
    text = (cut(top, most) + "".join(chosen)).strip()
    return f"## Memory\n\nYour earlier tasks and their results:\n\n{text}" if text else ""
