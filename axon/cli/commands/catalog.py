"""The commands that describe a project: `list`, `agents`, `inspect`, `explain`, `guide` and `doctor`."""

import shlex
import shutil
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from axon.cli.choose_project import choose_project
from axon.cli.parsing.flag_schema import flag_name
from axon.cli.terminal.results import Result, run_and_print, table
from axon.core.errors import ConfigError, StoreError
from axon.core.json import as_text, map_text, to_jsonable
from axon.core.terminal import one_line
from axon.devtools import inventory, search
from axon.devtools.inventory import Item
from axon.runtime.open_project import OpenProject
from axon.turn.context.signatures import spell

if TYPE_CHECKING:
    from axon.devtools.doctor import Diagnosis

_NO_GUIDE = """\
There is no guide yet. Name the tools or scripts that a newcomer should run, in axon.toml:
  [guide]
  context = "git.status"
  check = ["make.lint", "make.test"]
  handoff = ["summarize"]"""


def main(options: Namespace) -> int:
    return run_and_print(options, _execute)


async def _execute(options: Namespace) -> Result:
    project = choose_project(options)
    project.validate_on_open = False
    try:
        async with project:
            result = await _COMMANDS[options.command](project, options)
            redact = project.secrets.redact
            data = map_text(to_jsonable(result.data), redact)
            return Result(data, [redact(line) for line in result.lines], result.exit_code)
    except (ConfigError, StoreError) as error:
        if options.command != "doctor":
            raise
        from axon.devtools.doctor import Diagnosis, Finding

        # To the doctor, a project that does not open is a finding like any other.
        finding = Finding("fault", "settings", str(error))
        return _format_diagnosis(Diagnosis(ok=False, findings=[finding], roots={"project": str(project.root)}))


async def _list(project: OpenProject, options: Namespace) -> Result:
    text = " ".join([*options.words, options.search or ""])
    listing = search.search(
        project, text, kind=options.kind, effect=options.effect, agent=options.offered_to, limit=options.limit
    )
    listing.items = [item.brief() for item in listing.items]
    rows = [[item.kind, item.name, item.effect or "", _state_label(item), _summary(item)] for item in listing.items]
    lines = table([["KIND", "NAME", "EFFECT", "STATE", ""], *rows], truncate=True) if rows else []
    if len(rows) < listing.total:
        lines.append(f"and {listing.total - len(rows):,} more.")
    return Result(listing, lines or ["Nothing matches."])


def _state_label(item: Item) -> str:
    """Returns the word for the STATE column, which is empty if the item can simply be used."""
    if item.state == "available" and item.scripts_only:
        return "scripts only"
    if item.state == "available":
        return {"ask": "asks", "confirm": "confirms"}.get(str(item.verdict), "")
    if item.state != "filtered":
        return item.state
    if item.verdict == "deny":
        return "denied"
    return item.lifecycle or "disabled"


def _summary(item: Item) -> str:
    return one_line(str(item.reason) if item.state == "broken" or item.scripts_only else item.description)


async def _agents(project: OpenProject, options: Namespace) -> Result:
    items = [item for item in inventory.items(project, "agent") if item.state != "shadowed"]
    if not items:
        return Result(items, ["No agents. Make one: axon new agent NAME"])
    rows = [[item.name, (item.contract or {}).get("model") or "", _summary(item)] for item in items]
    return Result(items, table([["AGENT", "MODEL", ""], *rows]))


async def _inspect(project: OpenProject, options: Namespace) -> Result:
    item = await search.inspect(project, options.name, options.kind)
    lines = [f"{item.kind} {item.name}", ""]
    if item.description:
        lines += [item.description, ""]
    lines += table([[f"  {label}", one_line(text)] for label, text in _details(item) if text])
    if rows := list(_argument_rows(item)):
        lines += ["", "arguments:", *table(rows)]
    return Result(item, lines, exit_code=1 if item.state == "broken" else 0)


def _details(item: Item) -> Iterator[tuple[str, str]]:
    """Yields the label and text of each row that `inspect` shows above the arguments."""
    contract: dict[str, Any] = dict(item.contract or {})
    yield "state", f"{item.state}. {item.reason}" if item.reason else item.state
    yield "source", item.source or ""
    yield "use", item.usage or ""
    yield "command", shlex.join(contract.pop("command", ()))
    if "returns" in contract:
        yield "returns", spell(contract.pop("returns"))
    if seconds := contract.pop("timeout", None):
        yield "timeout", f"{seconds:g} s"
    for example in contract.pop("examples", ()):
        yield "example", as_text(example)

    contract["policy"] = _without_empty(contract.get("policy"))
    for key, value in contract.items():
        if key not in ("file", "key") and (value or value is False):
            text = ", ".join(value) if isinstance(value, list | tuple) else as_text(value)
            yield key, {"true": "yes", "false": "no"}.get(text, text)


def _without_empty(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    pruned = {key: _without_empty(value) for key, value in data.items()}
    return {key: value for key, value in pruned.items() if value}


def _argument_rows(item: Item) -> Iterator[list[str]]:
    schema = item.schema or {}
    for name, field in schema.get("properties", {}).items():
        if not isinstance(field, dict):  # A JSON Schema may be just `true`.
            field = {}
        note = ""
        if name in schema.get("required", ()):
            note = "required"
        elif "default" in field:
            note = f"default: {as_text(field['default'])}"
        label = name if item.kind == "prompt" else flag_name(name)
        yield [f"  {label}", one_line(spell(field)), one_line(note), one_line(str(field.get("description", "")))]


async def _explain(project: OpenProject, options: Namespace) -> Result:
    items = await search.explain(project, options.name, options.kind, options.offered_to)
    lines = []
    for item in items:
        subject = item.name if item.state == "missing" else f"{item.kind} {item.name}"
        source = f" ({item.source})" if item.source else ""
        lines.append(f"{subject} is {item.state}{source}.")
        lines += _wrap(item.reason or "", indent=2)
    return Result(items, lines, exit_code=0 if any(item.is_usable for item in items) else 1)


async def _guide(project: OpenProject, options: Namespace) -> Result:
    guide = await search.guide(project, options.purpose)
    rows = []
    for purpose, items in guide.items():
        for item in items:
            about = _summary(item.brief()) or item.reason or ""
            rows.append([purpose, item.usage or item.name, item.effect or "", _state_label(item), about])
    if not rows:
        return Result(guide, [_NO_GUIDE])
    return Result(guide, table([["FOR", "RUN", "EFFECT", "STATE", ""], *rows], truncate=True))


async def _doctor(project: OpenProject, options: Namespace) -> Result:
    from axon.server.routes.project_files import diagnose

    return _format_diagnosis(await diagnose(project))


def _format_diagnosis(diagnosis: "Diagnosis") -> Result:
    lines = [*table(list(diagnosis.roots.items())), ""]
    for finding in diagnosis.findings:
        lines.append(f"{finding.level.upper():<8} {one_line(finding.subject)}")
        lines += _wrap(finding.message, indent=9)
    levels = [finding.level for finding in diagnosis.findings]
    total = f"{_count(levels.count('fault'), 'fault')}, {_count(levels.count('warning'), 'warning')}."
    return Result(diagnosis, [*lines, "", total.capitalize()], exit_code=0 if diagnosis.ok else 1)


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number or 'no'} {noun}s"


def _wrap(text: str, indent: int) -> list[str]:
    """Indents a text, and wraps it if the output is a terminal."""
    columns = shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else sys.maxsize
    return textwrap.wrap(
        text,
        max(columns, 40),
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


_COMMANDS = {
    "list": _list,
    "agents": _agents,
    "inspect": _inspect,
    "explain": _explain,
    "guide": _guide,
    "doctor": _doctor,
}
