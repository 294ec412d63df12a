"""Starts or queues the run that a request describes."""

from hashlib import sha256
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from axon.contracts.validator import ValidationError
from axon.core.errors import Conflict, InputError, clip
from axon.runs.spec import RunSpec
from axon.runtime.attachments import File
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import StartContext
from axon.runtime.start_script import prepare_script
from axon.runtime.start_turn import OnBusy, Options, prepare_turn
from axon.runtime.tool_proxy import prepare_call
from axon.store import queries
from axon.workers.queue import queue_of


class NewRun(Struct, forbid_unknown_fields=True):
    """Give one of `script`, `tool` and `prompt`, which is the text of a message."""

    script: str | None = None
    tool: str | None = None
    prompt: str | None = None
    args: dict[str, Any] = {}
    agent: str | None = None
    thread: str | None = None
    wait: bool | None = None
    queue: bool = False
    attended: bool = False
    on_busy: OnBusy | UnsetType = UNSET
    attachments: list[File] | UnsetType = UNSET  # The `data` of each is in base64.


def prepare_run(project: OpenProject, body: NewRun) -> RunSpec:
    """Finds all that can be wrong with the request, before anything starts."""
    targets = [target for target in (body.script, body.tool, body.prompt) if target is not None]
    if len(targets) != 1:
        raise InputError("Give exactly one of `script`, `tool` and `prompt`.")
    misplaced = (body.agent or body.on_busy or body.attachments) if body.prompt is None else body.args
    if misplaced:
        raise InputError("`args` goes with `script` or `tool`, and `agent`, `on_busy` and `attachments` with `prompt`.")

    if body.prompt is not None:
        options = Options(agent=body.agent, thread=body.thread, from_user=True)
        if body.on_busy:
            options["on_busy"] = body.on_busy
        if body.attachments:
            options["attachments"] = body.attachments
        return prepare_turn(project, body.prompt, None, options).spec()
    if body.script is not None:
        return prepare_script(project, body.script, body.args, body.thread)
    tool = project.tools.find(body.tool or "")
    try:
        tool.parameters.validate(body.args)
    except ValidationError as error:
        raise InputError(f"Bad call to {tool.name}: {error}") from None
    return prepare_call(project, tool, body.args, body.thread)


async def start_run(project: OpenProject, body: NewRun, context: StartContext) -> str:
    """Starts the run here, or queues it for a worker, and returns its id."""
    return _start_or_queue(project, body, await _ready_spec(project, body), context)


async def _ready_spec(project: OpenProject, body: NewRun) -> RunSpec:
    if not body.queue:
        return prepare_run(project, body)
    if not project.is_shared or body.attended:
        raise InputError("`queue` needs Postgres, by AXON_DATABASE_URL, and does not go with `attended`.")
    return await prepare_run(project, body).for_queue()


def _start_or_queue(project: OpenProject, body: NewRun, spec: RunSpec, context: StartContext) -> str:
    if body.queue:
        return queue_of(project).submit(spec, context.launch or project.launch)
    return project.start(spec, context).id


async def start_run_once(project: OpenProject, body: NewRun, context: StartContext, key: str) -> str:
    """Returns the id of the run that has this idempotency key, and starts that run if there is none.

    The key is stored in one transaction with the run's first entry.
    """
    log = project.log
    key_digest = sha256(key.encode()).hexdigest()
    # A repeat may differ from the first request in whether it waits.
    body_digest = sha256(msgspec.json.encode(replace(body, wait=True), order="sorted")).hexdigest()

    def earlier_run() -> str | None:
        earlier = queries.idempotent_run(log, key_digest)
        if earlier is None:
            return None
        run_id, earlier_body_digest = earlier
        if earlier_body_digest != body_digest:
            raise Conflict(f"The Idempotency-Key {clip(key, 80)!r} was used with another body. Use a new key.")
        return str(run_id)

    if run_id := earlier_run():
        return run_id
    spec = await _ready_spec(project, body)  # It may wait for a hook, so the lock is not held yet.
    with log.locks.blocking("idempotency"):
        if run_id := earlier_run():
            return run_id
        launch = replace(context.launch or project.launch, idempotency=(key_digest, body_digest))
        run_id = _start_or_queue(project, body, spec, replace(context, launch=launch))
        log.flush()
        return run_id
