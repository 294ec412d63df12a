"""`axon promote` and `axon demote`: they move tools between the stages of their lifecycle."""

from argparse import Namespace
from typing import NamedTuple, get_args

from axon.catalog.tools import Tools
from axon.cli.commands.authoring.project_files import unvalidated_project
from axon.cli.terminal.results import Result, run_and_print
from axon.contracts.tool import Lifecycle, Tool
from axon.core.errors import ConfigError, NotFound
from axon.devtools.promote import set_lifecycles

_STAGES: tuple[Lifecycle, ...] = get_args(Lifecycle)


class _Move(NamedTuple):
    """A tool's change of stage. The two stages are the same if it is there already."""

    tool: Tool
    before: Lifecycle
    after: Lifecycle

    def describe(self) -> str:
        if self.after == self.before:
            return f"{self.tool.id} is {self.after} already."
        return f"{self.tool.id}: {self.before} -> {self.after} ({self.tool.contract.effect})"


def main(options: Namespace) -> int:
    return run_and_print(options, _move_tools)


async def _move_tools(options: Namespace) -> Result:
    async with unvalidated_project(options.project) as project:
        tools = {tool.id: tool for name in options.tools for tool in _find_editable(project.tools, name)}
        moves = [_plan(tool, options.to, promoting=options.command == "promote") for tool in tools.values()]
        set_lifecycles({move.tool: move.after for move in moves if move.after != move.before})
    data = [{"tool": move.tool.id, "from": move.before, "to": move.after} for move in moves]
    return Result(data, [move.describe() for move in moves])


def _plan(tool: Tool, wanted: Lifecycle | None, *, promoting: bool) -> _Move:
    """A tool moves one stage, unless a stage is `wanted`."""
    stages = _STAGES if promoting else _STAGES[::-1]
    before = tool.contract.lifecycle
    ahead = stages[stages.index(before) + 1 :]
    if not wanted:
        return _Move(tool, before, ahead[0] if ahead else before)
    if wanted != before and wanted not in ahead:
        opposite = "demote" if promoting else "promote"
        raise ConfigError(f"{tool.id} is {before}. For {wanted}: axon {opposite} {tool.id} --to {wanted}")
    return _Move(tool, before, wanted)


def _find_editable(tools: Tools, name: str) -> list[Tool]:
    """Returns the tools that a name stands for. It may name a tool, a file or a module, or be a glob."""
    try:
        found = [tools.find(name)]
    except NotFound:
        found = tools.load(name) if name in tools.files else list(tools.select(name))
        if not found:
            raise
    for tool in found:
        is_installed = tool.module and tools.modules[tool.module].origin == "package"
        if is_installed or tool.id.partition(".")[0] not in tools.files:
            raise ConfigError(f"{tool.id} is not written in your files. To switch it off, deny it in [policy].")
    return found
