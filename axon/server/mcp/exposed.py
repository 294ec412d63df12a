"""What an outside agent may see and run, and the running of it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from axon.contracts.validator import ValidationError, Validator
from axon.core.entries import Entry
from axon.core.errors import ConfigError, InputError, NotFound, clip, suggest
from axon.core.ids import OPERATOR
from axon.core.json import as_text
from axon.devtools import search as discover
from axon.devtools.inventory import Item, items
from axon.runs.stream import drain
from axon.runtime.api import handle
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.start_context import StartContext
from axon.server.control import runs
from axon.server.http.caller import Caller
from axon.store import queries
from axon.views.summary import Summary

Progress = Callable[[str], Awaitable[object]]
RUNNABLE = ("tool", "script", "agent")
PROGRESS_SECONDS = 0.5


class Message(Struct, forbid_unknown_fields=True):
    """Name a `thread` to go on with it in a later call."""

    message: str
    thread: str | None = None


def is_offered(project: OpenProject, item: Item) -> bool:
    return any(discover.offers(project, rule, item) for rule in project.settings.mcp.offer)


def offered(project: OpenProject, *kinds: Any) -> list[Item]:
    """With those that cannot be used now, but not what another file of the same name hides."""
    found = (item for item in items(project, *kinds) if item.state != "shadowed" or item.kind == "tool")
    return [item for item in found if item.kind != "server" and is_offered(project, item)]


def schema_of(item: Item) -> dict[str, Any]:
    return Validator(Message).schema if item.kind == "agent" else item.schema or {"type": "object"}


async def run(project: OpenProject, item: Item, args: dict[str, Any], progress: Progress) -> Summary:
    """If the client gives the call up, the run is cancelled."""
    if item.state == "broken":
        raise ConfigError(str(item.reason))
    if item.kind == "agent":
        try:
            said = Validator(Message).convert(args)
        except ValidationError as error:
            raise InputError(f"Bad call to the agent {item.name!r}: {error}.") from None
        wanted = runs.NewRun(prompt=said.message, agent=item.name, thread=said.thread and f"mcp:{said.thread}")
    else:
        wanted = runs.NewRun(**{item.kind: item.name}, args=args)  # type: ignore[arg-type]
    context = StartContext(launch=replace(project.launch, caller="mcp"), thread=project.log.thread(OPERATOR))
    started = project.start(runs.spec(project, wanted), context)
    news: list[str] = []

    def note(entry: Entry, *_: int) -> None:
        if entry.type == "capsule:stdout" or entry.type == "script:stdout":
            news[:] = [clip(as_text(entry.payload.data).strip().rpartition("\n")[2])]
        elif entry.type == "capsule:call" and item.kind != "tool":
            news[:] = [f"calling {entry.payload.name}"]

    async def report() -> None:
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            if news:
                await progress(news.pop())

    started.listeners.append(note)
    reporting = asyncio.create_task(report())
    try:
        with suppress(Exception):  # The log has it, with no secret in it.
            await drain(started)
    finally:
        reporting.cancel()
    return await status(started.id)


async def status(run_id: str) -> Summary:
    """Only of a run that an MCP client started."""
    log = current_project().log
    log.flush()
    if queries.launch(log, run_id).caller != "mcp":
        raise NotFound(f"No run {clip(run_id, 80)!r} was started over MCP. Give the run_id of an earlier result.")
    summary = await runs.summarize(Caller(current_project(), OPERATOR), run_id)
    if summary.approvals:  # The usual text gives the command that approves, which is not for an agent to run.
        summary.error = (
            f"Not done yet: it waits for a person to decide on the approval {', '.join(summary.approvals)}. "
            f"Tell the user, and do not repeat the call. Ask for the status of the run {run_id} later."
        )
    return summary


async def render(project: OpenProject, item: Item, args: dict[str, Any]) -> str:
    fields = schema_of(item).get("properties", {})
    for name in args.keys() - fields.keys():
        raise InputError(f"The prompt {item.name!r} has no variable {clip(name)!r}. {suggest(name, fields)}")
    return await handle.prompt(item.name, args)


def pick(found: dict[str, Item], name: str) -> Item:
    if name not in found:
        usable = [key for key, item in found.items() if item.is_usable]
        faults = "".join(f"\n{item.reason}" for item in found.values() if item.state == "broken")
        raise NotFound(f"Nothing named {clip(name)!r} is offered. {suggest(name, usable)}{faults}")
    return found[name]
