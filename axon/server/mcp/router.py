"""The router form: one tool, whose operations find, inspect and run all the others."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from axon.catalog.config import user_folder
from axon.core.errors import InputError
from axon.core.json import to_jsonable
from axon.devtools import scout, search
from axon.devtools.inventory import Item, Kind
from axon.runtime.open_project import OpenProject
from axon.server.mcp import exposed
from axon.server.mcp.exposed import SendProgress
from axon.server.routes.project_files import diagnose
from axon.views.summary import Summary
from axon.views.trace import trace

NAME = "axon"
COMPACT_LIMIT = 25
COMPACT_FIELDS = ("status", "stdout", "error", "run_id", "approvals", "waits", "progress", "artifacts")
OPERATIONS = {
    "help": "These operations.",
    "guide": "What to run for `context`, `check` and `handoff`. `target` may be one of those. It runs nothing.",
    "list": f"What there is, by `search`, `kind` and `effect`. A compact answer stops at {COMPACT_LIMIT}, or `limit`.",
    "explain": "Whether `target` is available, filtered, shadowed, broken or missing, and why.",
    "inspect": "The whole contract of `target`: its arguments, effect and verdict. Read it before you run it.",
    "run": "Runs the tool, script or agent `target` with `args`, or renders the prompt. An agent takes {message}.",
    "status": "How the run `target` stands, as after it has had to wait.",
    "doctor": "The project's faults.",
    "scout_check": "Whether the repository's Makefile, package.json and justfile have drifted from the tools.",
}
DETAILS = "responseDetail is compact, standard (adds cost, time and contracts) or diagnostic (adds a trace)."
DESCRIPTION = (
    "This project's own tools, scripts, agents and prompts. Start with operation=guide or list, inspect what you "
    "find, and then run it. What a result proposes as `next` has not been run. operation=help says more."
)


class Target(Struct, forbid_unknown_fields=True):
    id: str


# The arguments of the router's tool. Its name and any docstring go into the schema that clients read.
class Asked(Struct, forbid_unknown_fields=True):
    operation: Literal["help", "guide", "list", "explain", "inspect", "run", "status", "doctor", "scout_check"]
    target: Annotated[str | Target | None, Meta(description="A name from `list`, or a run's id.")] = None
    args: dict[str, Any] = {}
    search: str = ""
    kind: Kind | None = None
    effect: str | None = None
    limit: Annotated[int, Meta(ge=0)] | None = None
    compact: Annotated[bool | None, Meta(description="Whether `list` leaves the contracts out.")] = None
    detail: Literal["compact", "standard", "diagnostic"] = field(default="compact", name="responseDetail")

    @property
    def target_name(self) -> str:
        if not self.target:
            raise InputError(f"The operation {self.operation!r} needs a `target`.")
        return self.target if isinstance(self.target, str) else self.target.id


async def answer(project: OpenProject, call: Asked, send_progress: SendProgress) -> dict[str, Any]:
    """Performs one call of the router. Its `detail` changes what surrounds a result, and never the result."""
    result: dict[str, Any] = {"ok": True, "operation": call.operation}
    result |= await _perform(project, call, send_progress)
    if call.detail == "diagnostic":
        result["roots"] = {
            "project": project.root,
            "state": project.state,
            "user": user_folder("CONFIG"),
            "workdir": project.current_launch().workdir or project.root,
        }
        if run_id := result.get("run_id"):
            result["trace"] = trace(project.log.read_tree(str(run_id)))
    jsonable: dict[str, Any] = to_jsonable(result)
    return jsonable


async def _perform(project: OpenProject, call: Asked, send_progress: SendProgress) -> dict[str, Any]:
    match call.operation:
        case "help":
            return {"operations": OPERATIONS, "details": DETAILS}
        case "guide":
            return await _guide(project, call)
        case "list":
            return _list(project, call)
        case "explain":
            return {"items": [item.brief() for item in _matching_items(project, call)]}
        case "inspect":
            return _inspect(project, call)
        case "run":
            return await _run(project, call, send_progress)
        case "status":
            return _run_result(await exposed.summarize_run(call.target_name), call)
        case "doctor":
            diagnosis = await diagnose(project)
            return {"healthy": diagnosis.ok, "findings": diagnosis.findings}
        case "scout_check":
            survey = scout.survey(project.root)
            return {"drift": bool(survey.changes), "sources": survey.sources, "changes": survey.changes}


async def _guide(project: OpenProject, call: Asked) -> dict[str, Any]:
    guide = await search.guide(project, call.target_name if call.target else None)
    offered = {}
    for purpose, items in guide.items():
        offered[purpose] = [_as_listed(item, call) for item in items if exposed.is_offered(project, item)]
    return {"guide": offered}


def _list(project: OpenProject, call: Asked) -> dict[str, Any]:
    found = search.search(project, call.search, call.kind, call.effect).items
    offered = [item for item in found if item.kind != "server" and exposed.is_offered(project, item)]
    limit = call.limit
    if limit is None and call.detail == "compact":
        limit = COMPACT_LIMIT
    return {"items": [_as_listed(item, call) for item in offered[:limit]], "total": len(offered)}


def _inspect(project: OpenProject, call: Asked) -> dict[str, Any]:
    item = _single_item(project, call)
    if item.kind in exposed.RUNNABLE:
        item.schema = exposed.schema_of(item)
    return {"item": item}


async def _run(project: OpenProject, call: Asked, send_progress: SendProgress) -> dict[str, Any]:
    item = _single_item(project, call)
    if item.kind == "prompt":
        return {"output": await exposed.render_prompt(item, call.args)}
    if item.kind not in exposed.RUNNABLE:
        raise InputError(f"{item.name} is a {item.kind}, which cannot be run. Inspect it to see what it holds.")
    return _run_result(await exposed.run_item(project, item, call.args, send_progress), call)


def _as_listed(item: Item, call: Asked) -> Item:
    """The item with its contract or without, as the call asks."""
    is_compact = call.detail == "compact" if call.compact is None else call.compact
    return item.brief() if is_compact else item


def _matching_items(project: OpenProject, call: Asked) -> list[Item]:
    """The items that the target may mean. What is not offered is as unknown as what is not there."""
    kinds = [call.kind] if call.kind else []
    offered = exposed.offered_items(project, *kinds)
    matches = search.match(project, offered, call.target_name, call.kind)
    if offered_matches := [item for item in matches if item in offered]:
        return offered_matches

    explanations = []
    for item in matches:
        may_be_explained = item.state != "available" and exposed.is_offered(project, item)
        explanations.append(item if may_be_explained else search.missing(item.name, None, offered))
    return explanations


def _single_item(project: OpenProject, call: Asked) -> Item:
    """The one item that the target means."""
    first, *others = _matching_items(project, call)
    if first.state == "missing":
        raise InputError(str(first.reason))
    rivals = [item for item in others if item.kind in exposed.RUNNABLE and not item.name.startswith("builtin.")]
    if rivals:
        choices = ", ".join(f"{item.kind}:{item.name}" for item in (first, *rivals[:20]))
        raise InputError(f"{call.target_name!r} could be more than one. Choose from: {choices}.")
    return first


def _run_result(summary: Summary, call: Asked) -> dict[str, Any]:
    fields: dict[str, Any] = to_jsonable(summary)
    del fields["content"]
    if call.detail == "compact":
        fields = {key: fields[key] for key in COMPACT_FIELDS if fields.get(key)}
        fields["output"] = summary.output
    return {"ok": summary.status in ("succeeded", *exposed.UNDER_WAY)} | fields
