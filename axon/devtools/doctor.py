"""The checks of `axon doctor`: for all that would fail later, and for settings that do nothing.

No script, tool or model is called.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import get_args

from axon.catalog.config import user_folder
from axon.catalog.tools import BUILT_IN
from axon.contracts.tool import Tool
from axon.core.env import expand, require_program
from axon.core.errors import ConfigError, suggest
from axon.core.secrets.classify import SHORTEST
from axon.devtools import inventory, misnamed_files, misnamed_hooks, scout, search, stubs, useless_rules
from axon.devtools.durability import long_timers, unrecorded_inputs
from axon.devtools.findings import Diagnosis, Finding, Level, attempt
from axon.devtools.inventory import Item
from axon.policy.files import Workspace
from axon.policy.sandbox import launch as sandbox
from axon.runtime.open_project import OpenProject
from axon.runtime.resources.registry import registry_of
from axon.runtime.start_turn import models_of
from axon.turn.agent import LoadedAgent

__all__ = ["Diagnosis", "Finding", "attempt", "examine"]

_SANDBOXED_TOOLS = {"shell", "run_python", "run_command", "builtin.*", "builtin.shell", "builtin.run_python"}


async def examine(project: OpenProject, *extra: Finding) -> Diagnosis:
    """Runs every check. `extra` are the findings of checks that the caller has run."""
    items = list(inventory.items(project))
    tools = [tool for file in project.tools.files for tool in project.tools.loadable(file)]
    findings = list(extra)
    findings += attempt("settings", project.check)
    findings += attempt("src/policy.py", project.gate.judge.load_hook)
    for item in items:
        findings += _check_item(project, item)
    findings += _check_resources(project)
    findings += _check_command_tools(tools)
    findings += _check_durable_scripts(project, items)

    agents = [project.agents.get(item.name) for item in items if item.kind == "agent" and item.state == "available"]
    tools += [project.tools.built_in(name) for name in BUILT_IN]
    for agent in agents:
        findings += _check_agent(project, agent)
        findings += [Finding("warning", "policy", message) for message in useless_rules.find(project, agent, tools)]

    findings += _check_provider_tables(project, agents)
    findings += _check_guide(await search.guide(project))
    findings += _check_mcp_offers(project, items)
    findings.append(_check_sandbox(agents))
    if project.exists:
        findings += _check_files(project)
    findings += _check_secrets(project)

    findings = _distinct_by_seriousness(findings)
    ok = all(finding.level != "fault" for finding in findings)
    return Diagnosis(ok=ok, findings=findings, roots=_roots(project))


def _distinct_by_seriousness(findings: list[Finding]) -> list[Finding]:
    """One fault may stop several things, and is reported once."""
    by_message: dict[str, Finding] = {}
    for finding in findings:
        by_message.setdefault(finding.message, finding)
    return sorted(by_message.values(), key=lambda finding: get_args(Level).index(finding.level))


def _roots(project: OpenProject) -> dict[str, str]:
    roots = {}
    if project.exists:
        roots["project"] = str(project.root)
    if project.is_shared:
        roots["log"] = project.log.database.name
    roots["state"] = str(project.state)
    roots["user"] = str(user_folder("CONFIG"))
    return roots


def _check_item(project: OpenProject, item: Item) -> list[Finding]:
    subject = f"{item.kind} {item.name}"
    if item.state == "broken":
        return [Finding("fault", subject, str(item.reason))]
    if item.kind == "module" and item.state == "filtered":
        return [Finding("warning", subject, str(item.reason))]
    if item.state != "shadowed":
        return [Finding("ok", subject, f"{item.source}: {item.reason}")] if item.scripts_only else []
    # It is a fault, and not only a warning, if two tools claim one global name.
    if item.kind == "tool" and (clash := attempt(subject, partial(project.tools.by_global, item.global_name))):
        return clash
    return [Finding("warning", subject, f"{item.source or item.name}: {item.reason}")]


def _check_resources(project: OpenProject) -> Iterator[Finding]:
    """Points at the functions that look as if they were meant to be resources. None is opened."""
    with suppress(ConfigError):  # A file that cannot load is a broken item.
        definitions = registry_of(project).definitions
        for name, mistake in definitions.mistakes.items():
            if name not in definitions.helpers:
                yield Finding("warning", f"resource {name}", f"{mistake} If it is a helper, start its name with _.")


def _check_durable_scripts(project: OpenProject, items: list[Item]) -> Iterator[Finding]:
    for item in items:
        if item.kind != "script" or item.state != "available":
            continue
        script = project.scripts.get(item.name)
        if script.durable:
            for message in (*unrecorded_inputs.find(script), *long_timers.find(script)):
                yield Finding("warning", f"script {item.name}", message)


def _check_command_tools(tools: list[Tool]) -> Iterator[Finding]:
    for tool in tools:
        if "command" in tool.facts:
            level: Level = "fault" if tool.contract.lifecycle == "active" else "warning"
            yield from attempt(f"tool {tool.id}", partial(_require_program_and_variables, tool), level)


def _require_program_and_variables(tool: Tool) -> None:
    file = tool.facts["file"]
    require_program(tool.facts["command"][0], "/", file)
    for name in tool.facts.get("variables", ()):
        expand("${" + name + "}", file)


def _check_agent(project: OpenProject, agent: LoadedAgent) -> Iterator[Finding]:
    subject = f"agent {agent.name}"
    model_level: Level = "fault" if agent.settings.model else "warning"
    yield from attempt(subject, partial(models_of, project, agent, None), model_level)
    yield from attempt(subject, lambda: agent.toolset)
    outer = Workspace(str(project.root))
    yield from attempt(subject, lambda: agent.workspace(outer, pinned=False, skill=agent.skill))
    for server in agent.own_servers.values():
        yield from attempt(subject, server.check)
    boot = project.agents.boot
    if not agent.path and boot and boot.exists():
        yield from attempt(subject, lambda: project.prompts.schema(project.prompts.at(boot)))


def _check_provider_tables(project: OpenProject, agents: list[LoadedAgent]) -> Iterator[Finding]:
    """Names the tables that no agent's model uses. That is no mistake, since a request may name any model."""
    models = [name for agent in agents for name in (agent.settings.model or "", *agent.settings.fallback_models)]
    used = {name.partition("/")[0] for name in models}
    for name in project.settings.providers:
        if name not in used:
            message = f"no agent's model uses [providers.{name}]. It applies only to --model or model= {name}/MODEL."
            yield Finding("ok", "providers", f"{project.where(('providers', name))}: {message}")


def _check_guide(guide: dict[str, list[Item]]) -> Iterator[Finding]:
    for purpose, items in guide.items():
        for item in items:
            if not item.is_usable:
                yield Finding("fault", f"guide.{purpose}", f"{item.name}: {item.reason}")


def _check_mcp_offers(project: OpenProject, items: list[Item]) -> Iterator[Finding]:
    for rule in project.settings.mcp.offer:
        for item in items:
            if item.scripts_only and rule.removeprefix("tool:") in item.names:
                place = project.where(("mcp", "offer"))
                yield Finding("fault", "mcp", f"{place}: leave out {rule!r}. {item.reason}")
        if rule != "*" and not any(search.offers(project, rule, item) for item in items):
            hint = suggest(rule, [name for item in items for name in item.names])
            yield Finding("warning", "mcp", f"{project.where(('mcp', 'offer'))}: {rule!r} offers nothing. {hint}")


def _check_sandbox(agents: list[LoadedAgent]) -> Finding:
    fault = sandbox.fault()
    if not fault:
        return Finding("ok", "sandbox", "It ran a command, and kept a secret from it.")
    is_needed = any(_SANDBOXED_TOOLS.intersection(agent.settings.tools) for agent in agents)
    level: Level = "warning" if is_needed else "ok"
    return Finding(level, "sandbox", f"Each call of shell and run_python needs approval: {fault}.")


def _check_files(project: OpenProject) -> Iterator[Finding]:
    for message in misnamed_files.find(project.root):
        yield Finding("warning", "files", message)
    yield from misnamed_hooks.find(project.root)
    yield from attempt("scout", partial(_require_no_drift, project.root), "warning")
    if stubs.is_stale(project):
        yield Finding("warning", "types", f"{stubs.FILE} is out of date. Run: axon prepare")


def _require_no_drift(root: Path) -> None:
    if changes := scout.survey(root, known_only=True).changes:
        names = ", ".join(change.tool for change in changes[:10])
        raise ConfigError(f"The repository's commands have changed: {names}. Run: axon scout --write")


def _check_secrets(project: OpenProject) -> Iterator[Finding]:
    """Names the variables that are masked, and those that were asked to be and are not. No value is shown."""
    masked = project.secrets.names
    place = project.where(("secrets", "add"))
    for pattern in project.settings.secrets.add:
        names = {name for name in os.environ if fnmatchcase(name, pattern)}
        if not names:
            hint = suggest(pattern, list(os.environ))
            yield Finding("warning", "secrets", f"{place}: no variable that is set matches {pattern!r}. {hint}".strip())
        for name in sorted(names - masked):
            reason = f"its value is a well-known placeholder or has under {SHORTEST} characters"
            yield Finding("warning", "secrets", f"{place}: {name} is not masked, as {reason}. Give it a stronger one.")
    yield Finding("ok", "secrets", f"Masked: {', '.join(sorted(masked))}." if masked else "Nothing is masked.")
