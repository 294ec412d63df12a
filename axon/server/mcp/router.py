"""The router form: one tool, whose operations find, inspect and run all the others."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from axon.catalog.config import user_folder
from axon.core.errors import InputError
from axon.core.json import to_jsonable
from axon.devtools import scout
from axon.devtools import search as discover
from axon.devtools.inventory import Item, Kind
from axon.runtime.open_project import OpenProject
from axon.server.mcp import exposed
from axon.server.routes.project_files import diagnose
from axon.views.summary import Summary
from axon.views.trace import trace

NAME = "axon"
COMPACT_LIMIT = 25
OPERATIONS = {
    "help": "These operations.",
    "guide": "What to run for `context`, `check` and `handoff`. `target` may be one of those. It runs nothing.",
    "list": f"What there is, by `search`, `kind` and `effect`. A compact answer stops at {COMPACT_LIMIT}, or `limit`.",
    "explain": "Whether `target` is available, filtered, shadowed, broken or missing, and why.",
    "inspect": "The whole contract of `target`: its arguments, effect and verdict. Read it before you run it.",
    "run": "Runs the tool, script or agent `target` with `args`, or renders the prompt. An agent takes {message}.",
    "status": "How the run `target` stands, as after a wait for approval.",
    "doctor": "The project's faults.",
    "scout_check": "Whether the repository's Makefile, package.json and justfile have drifted from the tools.",
}
DESCRIPTION = (
    "This project's own tools, scripts, agents and prompts. Start with operation=guide or list, inspect what you "
    "find, and then run it. What a result proposes as `next` has not been run. operation=help says more."
)


class Target(Struct, forbid_unknown_fields=True):
    id: str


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
    def name(self) -> str:
        if not self.target:
            raise InputError(f"The operation {self.operation!r} needs a `target`.")
        return self.target if isinstance(self.target, str) else self.target.id


async def answer(project: OpenProject, asked: Asked, progress: exposed.Progress) -> dict[str, Any]:
    """The detail changes what surrounds a result, and never the result."""
    found = {"ok": True, "operation": asked.operation} | await _perform(project, asked, progress)
    if asked.detail == "diagnostic":
        roots = {"project": project.root, "state": project.state, "user": user_folder("CONFIG")}
        found["roots"] = roots | {"workdir": project.current_launch().workdir or project.root}
        if run_id := found.get("run_id"):
            found["trace"] = trace(project.log.read_tree(str(run_id)))
    answered: dict[str, Any] = to_jsonable(found)
    return answered


async def _perform(project: OpenProject, asked: Asked, progress: exposed.Progress) -> dict[str, Any]:
    def shown(item: Item) -> Item:
        return item.brief() if (asked.detail == "compact" if asked.compact is None else asked.compact) else item

    match asked.operation:
        case "help":
            details = (
                "responseDetail is compact, standard (adds cost, time and contracts) or diagnostic (adds a trace)."
            )
            return {"operations": OPERATIONS, "details": details}
        case "guide":
            guide = await discover.guide(project, asked.name if asked.target else None)
            return {
                "guide": {
                    key: [shown(i) for i in items if exposed.is_offered(project, i)] for key, items in guide.items()
                }
            }
        case "list":
            found = discover.search(project, asked.search, asked.kind, asked.effect).items
            found = [item for item in found if item.kind != "server" and exposed.is_offered(project, item)]
            limit = COMPACT_LIMIT if asked.limit is None and asked.detail == "compact" else asked.limit
            return {"items": list(map(shown, found[:limit])), "total": len(found)}
        case "explain":
            return {"items": [item.brief() for item in _named(project, asked)]}
        case "inspect":
            item = _only(project, asked)
            item.schema = exposed.schema_of(item) if item.kind in exposed.RUNNABLE else item.schema
            return {"item": item}
        case "doctor":
            diagnosis = await diagnose(project)
            return {"healthy": diagnosis.ok, "findings": diagnosis.findings}
        case "scout_check":
            survey = scout.survey(project.root)
            return {"drift": bool(survey.changes), "sources": survey.sources, "changes": survey.changes}
        case "status":
            return _outcome(await exposed.status(asked.name), asked)
    item = _only(project, asked)
    if item.kind == "prompt":
        return {"output": await exposed.render(project, item, asked.args)}
    if item.kind not in exposed.RUNNABLE:
        raise InputError(f"{item.name} is a {item.kind}, which cannot be run. Inspect it to see what it holds.")
    return _outcome(await exposed.run(project, item, asked.args, progress), asked)


def _named(project: OpenProject, asked: Asked) -> list[Item]:
    """What is not offered is as unknown as what is not there."""
    known = exposed.offered(project, *filter(None, [asked.kind]))
    found = discover.match(project, known, asked.name, asked.kind)
    return [item for item in found if item in known] or [
        item
        if item.state != "available" and exposed.is_offered(project, item)
        else discover.missing(item.name, None, known)
        for item in found
    ]


def _only(project: OpenProject, asked: Asked) -> Item:
    first, *others = _named(project, asked)
    if first.state == "missing":
        raise InputError(str(first.reason))
    if rivals := [item for item in others if item.kind in exposed.RUNNABLE and not item.name.startswith("builtin.")]:
        choices = ", ".join(f"{item.kind}:{item.name}" for item in (first, *rivals[:20]))
        raise InputError(f"{asked.name!r} could be more than one. Choose from: {choices}.")
    return first


def _outcome(summary: Summary, asked: Asked) -> dict[str, Any]:
    fields: dict[str, Any] = to_jsonable(summary)
    del fields["content"]
    if asked.detail == "compact":
        kept = ("status", "stdout", "error", "run_id", "approvals", "artifacts")
        fields = {key: fields[key] for key in kept if fields.get(key)} | {"output": summary.output}
    return {"ok": summary.status in ("succeeded", "running")} | fields
