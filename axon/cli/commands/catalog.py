"""The commands that describe a project: `list`, `agents`, `inspect`, `explain`, `guide` and `doctor`."""

import shlex
import shutil
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from axon.cli.choose_project import choose
from axon.cli.parsing.script_flags import flag
from axon.cli.terminal.results import Answer, answer, table
from axon.core.errors import ConfigError, StoreError
from axon.core.json import as_text, map_text, to_jsonable
from axon.core.terminal import one_line
from axon.devtools import inventory
from axon.devtools import search as discover
from axon.devtools.inventory import Item
from axon.runtime.open_project import OpenProject
from axon.turn.context.signatures import spell

_NO_GUIDE = """\
There is no guide yet. Name the tools or scripts that a newcomer should run, in axon.toml:
  [guide]
  context = "git.status"
  check = ["make.lint", "make.test"]
  handoff = ["summarize"]"""


def main(options: Namespace) -> int:
    return answer(options, _execute)


async def _execute(options: Namespace) -> Answer:
    project = choose(options)
    project.validate_on_open = False
    try:
        async with project:
            data, lines, code = await globals()[f"_{options.command}"](project, options)
            return map_text(to_jsonable(data), project.secrets.redact), list(map(project.secrets.redact, lines)), code
    except (ConfigError, StoreError) as error:
        if options.command != "doctor":
            raise
        from axon.devtools.doctor import Diagnosis, Finding

        return _diagnosis(Diagnosis(False, [Finding("fault", "settings", str(error))], {"project": str(project.root)}))


async def _list(project: OpenProject, options: Namespace) -> Answer:
    text = " ".join([*options.words, options.search or ""])
    found = discover.search(project, text, options.kind, options.effect, options.offered_to, options.limit)
    found.items = [item.brief() for item in found.items]
    rows = [[item.kind, item.name, item.effect or "", _standing(item), _about(item)] for item in found.items]
    lines = table([["KIND", "NAME", "EFFECT", "STATE", ""], *rows], cut=True) if rows else []
    if len(rows) < found.total:
        lines.append(f"and {found.total - len(rows):,} more.")
    return found, lines or ["Nothing matches."], 0


def _standing(item: Item) -> str:
    if item.state == "filtered":
        return "denied" if item.verdict == "deny" else item.lifecycle or "disabled"
    return item.state if item.state != "available" else "asks" if item.verdict == "ask" else ""


def _about(item: Item) -> str:
    return one_line(str(item.reason) if item.state == "broken" else item.description)


async def _agents(project: OpenProject, options: Namespace) -> Answer:
    items = [item for item in inventory.items(project, "agent") if item.state != "shadowed"]
    rows = [[item.name, (item.contract or {}).get("model") or "", _about(item)] for item in items]
    return items, table([["AGENT", "MODEL", ""], *rows]) if rows else ["No agents. Make one: axon new agent NAME"], 0


async def _inspect(project: OpenProject, options: Namespace) -> Answer:
    item = await discover.inspect(project, options.name, options.kind)
    lines = [f"{item.kind} {item.name}", *(["", item.description] if item.description else []), ""]
    lines += table([[f"  {key}", one_line(text)] for key, text in _facts(item) if text])
    fields, required = (item.schema or {}).get("properties", {}), (item.schema or {}).get("required", ())
    rows = []
    for name, field in fields.items():
        field = field if isinstance(field, dict) else {}
        note = "required" if name in required else f"default: {as_text(field['default'])}" if "default" in field else ""
        spelled = name if item.kind == "prompt" else flag(name)
        rows.append([f"  {spelled}", *map(one_line, [spell(field), note, str(field.get("description", ""))])])
    return item, [*lines, *(["", "arguments:", *table(rows)] if rows else [])], int(item.state == "broken")


def _facts(item: Item) -> Iterator[tuple[str, str]]:
    contract: dict[str, Any] = dict(item.contract or {})
    yield "state", ". ".join(filter(None, [item.state, item.reason]))
    yield from (("source", item.source or ""), ("use", item.usage or ""))
    yield "command", shlex.join(contract.pop("command", ()))
    yield "returns", spell(contract.pop("returns")) if "returns" in contract else ""
    yield "timeout", f"{seconds:g} s" if (seconds := contract.pop("timeout", None)) else ""
    yield from (("example", as_text(example)) for example in contract.pop("examples", ()))
    contract["policy"] = _set_only(contract.get("policy"))
    for key, value in contract.items():
        if key not in ("file", "key") and (value or value is False):
            text = ", ".join(value) if isinstance(value, list | tuple) else as_text(value)
            yield key, {"true": "yes", "false": "no"}.get(text, text)


def _set_only(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    return {key: value for key, inner in data.items() if (value := _set_only(inner))}


async def _explain(project: OpenProject, options: Namespace) -> Answer:
    found = await discover.explain(project, options.name, options.kind, options.offered_to)
    lines = []
    for item in found:
        subject = item.name if item.state == "missing" else f"{item.kind} {item.name}"
        lines += [f"{subject} is {item.state}" + (f" ({item.source})." if item.source else ".")]
        lines += _wrapped(item.reason or "", "  ")
    return found, lines, int(not any(item.is_usable for item in found))


async def _guide(project: OpenProject, options: Namespace) -> Answer:
    found = await discover.guide(project, options.purpose)
    rows = [
        [
            purpose,
            item.usage or item.name,
            item.effect or "",
            _standing(item),
            _about(item.brief()) or item.reason or "",
        ]
        for purpose, items in found.items()
        for item in items
    ]
    return found, table([["FOR", "RUN", "EFFECT", "STATE", ""], *rows], cut=True) if rows else [_NO_GUIDE], 0


async def _doctor(project: OpenProject, options: Namespace) -> Answer:
    from axon.server.routes.project_files import diagnose

    return _diagnosis(await diagnose(project))


def _diagnosis(found: Any) -> Answer:
    lines = [*table(list(found.roots.items())), ""]
    for each in found.findings:
        lines += [f"{each.level.upper():<8} {one_line(each.subject)}", *_wrapped(each.message, " " * 9)]
    faults, warnings = (sum(each.level == level for each in found.findings) for level in ("fault", "warning"))
    total = f"{faults or 'No'} fault{'s' * (faults != 1)}, {warnings or 'no'} warning{'s' * (warnings != 1)}."
    return found, [*lines, "", total], int(not found.ok)


def _wrapped(text: str, indent: str) -> list[str]:
    columns = shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else 1 << 30
    options: Any = {"initial_indent": indent, "subsequent_indent": indent, "break_on_hyphens": False}
    return textwrap.wrap(text, max(columns, 40), break_long_words=False, **options)
