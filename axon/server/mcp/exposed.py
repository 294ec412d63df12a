"""What an MCP client may see and run, and the running of it."""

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
from axon.core.states import PARKED
from axon.devtools import inventory, search
from axon.devtools.inventory import Item, Kind
from axon.runs.stream import drain
from axon.runtime.api import handle
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.start_context import StartContext
from axon.server.control.new_run import NewRun, prepare_run
from axon.server.control.runs import summarize
from axon.server.http.caller import Caller
from axon.store import queries
from axon.store.waiting import waits
from axon.views.summary import Summary

SendProgress = Callable[[str], Awaitable[object]]
RUNNABLE: tuple[Kind, ...] = ("tool", "script", "agent")
UNDER_WAY = ("running", "waiting")  # A run in one of these states is no error, though it has no result yet.
PROGRESS_SECONDS = 0.5


# An agent's arguments. Its name and docstring go into the schema that clients read.
class Message(Struct, forbid_unknown_fields=True):
    """Name a `thread` to go on with it in a later call."""

    message: str
    thread: str | None = None


def is_offered(project: OpenProject, item: Item) -> bool:
    """Whether a rule of `mcp.offer` covers the item."""
    return any(search.offers(project, rule, item) for rule in project.settings.mcp.offer)


def offered_items(project: OpenProject, *kinds: Kind) -> list[Item]:
    """What is offered, including what cannot be used just now.

    An item that another of the same name shadows is left out, unless it is a tool, which still has its id.
    """
    reachable = (item for item in inventory.items(project, *kinds) if item.state != "shadowed" or item.kind == "tool")
    return [item for item in reachable if item.kind != "server" and is_offered(project, item)]


def find_item(items: dict[str, Item], name: str) -> Item:
    """The item of that name. The error lists the broken files, since one of them may be what was meant."""
    if name in items:
        return items[name]
    usable = [key for key, item in items.items() if item.is_usable]
    load_errors = "".join(f"\n{item.reason}" for item in items.values() if item.state == "broken")
    raise NotFound(f"Nothing named {clip(name)!r} is offered. {suggest(name, usable)}{load_errors}")


def schema_of(item: Item) -> dict[str, Any]:
    """The JSON Schema of the item's arguments."""
    if item.kind == "agent":
        return Validator(Message).schema
    return item.schema or {"type": "object"}


async def run_item(project: OpenProject, item: Item, args: dict[str, Any], send_progress: SendProgress) -> Summary:
    """Runs a tool, a script or an agent. If the client gives the call up, the run is cancelled."""
    if item.state == "broken" or item.scripts_only:
        raise ConfigError(str(item.reason))
    new_run = _as_new_run(item, args)
    context = StartContext(launch=replace(project.launch, caller="mcp"), thread=project.log.thread(OPERATOR))
    run = project.start(prepare_run(project, new_run), context)

    progress = _ProgressReporter(send_progress, reports_calls=item.kind != "tool")
    run.listeners.append(progress.on_entry)
    reporting = asyncio.create_task(progress.run_forever())
    try:
        with suppress(Exception):  # The summary gives the error from the log, where it has no secret in it.
            await drain(run)
    finally:
        reporting.cancel()
    return await summarize_run(run.id)


def _as_new_run(item: Item, args: dict[str, Any]) -> NewRun:
    if item.kind == "tool":
        return NewRun(tool=item.name, args=args)
    if item.kind == "script":
        return NewRun(script=item.name, args=args)
    try:
        arguments = Validator(Message).convert(args)
    except ValidationError as error:
        raise InputError(f"Bad call to the agent {item.name!r}: {error}.") from None
    thread = arguments.thread and f"mcp:{arguments.thread}"  # A client cannot reach the operator's own threads.
    return NewRun(prompt=arguments.message, agent=item.name, thread=thread)


class _ProgressReporter:
    """Tells the client, at a steady pace, the latest thing that a run has printed or called."""

    def __init__(self, send: SendProgress, *, reports_calls: bool) -> None:
        self._send = send
        self._reports_calls = reports_calls
        self._unsent: str | None = None

    def on_entry(self, entry: Entry, *_: int) -> None:
        if entry.type == "capsule:stdout" or entry.type == "script:stdout":
            last_line = as_text(entry.payload.data).strip().rpartition("\n")[2]
            self._unsent = clip(last_line)
        elif entry.type == "batch:progress":
            batch = entry.payload
            self._unsent = f"{batch.name}: {batch.done} of {batch.total} done, {batch.failed} failed"
        elif entry.type == "capsule:call" and self._reports_calls:
            self._unsent = f"calling {entry.payload.name}"

    async def run_forever(self) -> None:
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            message = self._unsent
            self._unsent = None
            if message is not None:
                await self._send(message)


async def summarize_run(run_id: str) -> Summary:
    """The summary of a run that an MCP client started. Any other run is unknown."""
    project = current_project()
    project.log.flush()
    if queries.launch(project.log, run_id).caller != "mcp":
        raise NotFound(f"No run {clip(run_id, 80)!r} was started over MCP. Give the run_id of an earlier result.")
    summary = await summarize(Caller(project, OPERATOR), run_id)
    if summary.status in PARKED:  # The usual text gives commands that approve or answer, and no agent is to run those.
        summary.error = (
            f"Not done yet: it waits for {_waited_for(summary)}. "
            f"Tell the user, and do not repeat the call. Ask for the status of the run {run_id} later."
        )
    return summary


def _waited_for(summary: Summary) -> str:
    if summary.approvals:
        return f"a person to decide on the approval {', '.join(summary.approvals)}"
    return "; ".join(map(waits.describe, summary.waits or ())) or "a server or `axon resume --due` to wake it"


async def render_prompt(item: Item, args: dict[str, Any]) -> str:
    variables = schema_of(item).get("properties", {})
    for name in args:
        if name not in variables:
            raise InputError(f"The prompt {item.name!r} has no variable {clip(name)!r}. {suggest(name, variables)}")
    return await handle.prompt(item.name, args)
