"""Looks for all that would fail later, and for rules that do nothing. No script, tool or model is called."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal

from msgspec import Struct

from axon.catalog.config import user_folder
from axon.catalog.tools import BUILT_IN
from axon.contracts.tool import Tool
from axon.core.env import expand, require_program
from axon.core.errors import ConfigError, suggest
from axon.core.secrets.classify import SHORTEST
from axon.devtools import misnamed_files, scout, stubs
from axon.devtools import search as discover
from axon.devtools.inventory import Item, items
from axon.policy import rules as policy
from axon.policy.files import Workspace
from axon.policy.rules import Layer
from axon.policy.sandbox import launch as sandbox
from axon.runtime.open_project import OpenProject
from axon.runtime.start_turn import models_of
from axon.toolbox.mcp.server import concerns
from axon.turn.agent import LoadedAgent

Level = Literal["fault", "warning", "ok"]


class Finding(Struct, frozen=True):
    level: Level
    subject: str
    message: str


class Diagnosis(Struct):
    ok: bool
    findings: list[Finding]
    roots: dict[str, str]


async def examine(project: OpenProject, *more: Finding) -> Diagnosis:
    known = list(items(project))
    tools = [tool for file in project.tools.files for tool in project.tools.loadable(file)]
    found = [*more, *attempt("settings", project.check), *attempt("src/policy.py", project.gate.judge.load_hook)]
    found += (finding for item in known for finding in _of_item(project, item))
    for tool in filter(lambda tool: "command" in tool.facts, tools):
        level: Level = "fault" if tool.contract.lifecycle == "active" else "warning"
        found += attempt(f"tool {tool.id}", partial(_check_command, tool), level)
    profiles = [project.agents.get(i.name) for i in known if (i.kind, i.state) == ("agent", "available")]
    tools += map(project.tools.built_in, BUILT_IN)
    for profile in profiles:
        found += (*_of_agent(project, profile), *_of_rules(project, profile, tools))
    for purpose, named in (await discover.guide(project)).items():
        lost = (item for item in named if not item.is_usable)
        found += (Finding("fault", f"guide.{purpose}", f"{item.name}: {item.reason}") for item in lost)
    for rule in project.settings.mcp.offer:
        if rule != "*" and not any(discover.offers(project, rule, item) for item in known):
            hint = suggest(rule, [name for item in known for name in item.names])
            found.append(
                Finding("warning", "mcp", f"{project.where(('mcp', 'offer'))}: {rule!r} offers nothing. {hint}")
            )
    found += (*_of_sandbox(profiles), *(_of_files(project) if project.exists else ()))
    found += _of_secrets(project)
    # One fault may stop several things, and is told of once.
    distinct: dict[str, Finding] = {}
    for finding in found:
        distinct.setdefault(finding.message, finding)
    findings = sorted(distinct.values(), key=lambda each: ("fault", "warning", "ok").index(each.level))
    roots = {"project": str(project.root)} if project.exists else {}
    roots |= {"log": project.log.database.name} if project.is_shared else {}
    roots |= {"state": str(project.state), "user": str(user_folder("CONFIG"))}
    return Diagnosis(all(finding.level != "fault" for finding in findings), findings, roots)


def attempt(subject: str, check: Callable[[], object], level: Level = "fault") -> list[Finding]:
    try:
        check()
    except ConfigError as error:
        return [Finding(level, subject, str(error))]
    return []


def _of_item(project: OpenProject, item: Item) -> Iterator[Finding]:
    subject = f"{item.kind} {item.name}"
    if item.state == "broken":
        yield Finding("fault", subject, str(item.reason))
    elif item.kind == "module" and item.state == "filtered":
        yield Finding("warning", subject, str(item.reason))
    elif item.state == "shadowed":
        clash = attempt(subject, partial(project.tools.by_global, item.names[1])) if item.kind == "tool" else []
        yield from clash or [Finding("warning", subject, f"{item.source or item.name}: {item.reason}")]


def _check_command(tool: Tool) -> None:
    require_program(tool.facts["command"][0], "/", tool.facts["file"])
    for name in tool.facts.get("variables", ()):
        expand(f"${{{name}}}", tool.facts["file"])


def _of_agent(project: OpenProject, profile: LoadedAgent) -> Iterator[Finding]:
    subject, above = f"agent {profile.name}", Workspace(str(project.root))
    level: Level = "fault" if profile.settings.model else "warning"
    yield from attempt(subject, partial(models_of, project, profile, None), level)
    yield from attempt(subject, lambda: profile.toolset)
    yield from attempt(subject, lambda: profile.workspace(above, pinned=False, skill=profile.skill))
    for server in profile.own_servers.values():
        yield from attempt(subject, server.check)
    if not profile.path and (boot := project.agents.boot) and boot.exists():
        yield from attempt(subject, lambda: project.prompts.schema(project.prompts.at(boot)))


def _of_rules(project: OpenProject, profile: LoadedAgent, tools: list[Tool]) -> Iterator[Finding]:
    """What a server has is not known here, so a rule that might be about one is left alone."""
    rules, servers = profile.settings.policy, [*project.tools.servers, *profile.own_servers]
    layers = [Layer("", rules)]
    for key in ("allow", "ask", "only"):
        for rule in getattr(rules, key) or ():
            matched = [tool for tool in tools if policy.matches(rule, tool, undeclared_as_write=key == "ask")]
            verdicts = {found.action if (found := policy.decide(layers, tool)) else "allow" for tool in matched}
            unknown = rule.startswith("effect:") or any(concerns(rule, name) for name in servers)
            if key == "allow" and profile.path and project.exists:
                why = "an agent can only narrow the project's policy. Move it to axon.toml"
            elif unknown:
                continue
            elif not matched:
                if project.tools.can_match(rule):  # In a file that is broken, or a module that is off.
                    continue
                why = f"it matches no tool. {project.tools.suggest(rule).rstrip('.')}"
            elif verdicts == {"deny"} or (key == "allow" and "allow" not in verdicts):
                why = "a stricter rule covers all that it matches. Remove one of the two"
            elif key == "allow" and not any(
                tool.assess or tool.contract.effect == "write-external" for tool in matched
            ):
                why = "only write-external tools need one. Remove it, or declare the tool's effect"
            else:
                continue
            message = f"{profile.where(('policy', key))}: the {key} rule {rule!r} does nothing, as {why}"
            yield Finding("warning", "policy", message if message.endswith("?") else f"{message}.")


def _of_sandbox(profiles: list[LoadedAgent]) -> Iterator[Finding]:
    if not (fault := sandbox.fault()):
        yield Finding("ok", "sandbox", "It ran a command, and kept a secret from it.")
        return
    wanted = {"shell", "run_python", "run_command", "builtin.*", "builtin.shell", "builtin.run_python"}
    level: Level = "warning" if any(wanted & set(profile.settings.tools) for profile in profiles) else "ok"
    yield Finding(level, "sandbox", f"Each call of shell and run_python needs approval: {fault}.")


def _of_secrets(project: OpenProject) -> Iterator[Finding]:
    """Names what is masked, and what was asked to be and is not. No value is shown."""
    masked, place = project.secrets.names, project.where(("secrets", "add"))
    for pattern in project.settings.secrets.add:
        names = [name for name in os.environ if fnmatchcase(name, pattern)]
        if not names:
            hint = suggest(pattern, list(os.environ))
            yield Finding("warning", "secrets", f"{place}: no variable that is set matches {pattern!r}. {hint}".strip())
        for name in sorted(set(names) - masked):
            why = f"its value is a well-known placeholder or has under {SHORTEST} characters"
            yield Finding("warning", "secrets", f"{place}: {name} is not masked, as {why}. Give it a stronger one.")
    yield Finding("ok", "secrets", f"Masked: {', '.join(sorted(masked))}." if masked else "Nothing is masked.")


def _of_files(project: OpenProject) -> Iterator[Finding]:
    def check_drift() -> None:
        if drift := scout.survey(project.root, known_only=True).changes:
            names = ", ".join(change.tool for change in drift[:10])
            raise ConfigError(f"The repository's commands have changed: {names}. Run: axon scout --write")

    yield from (Finding("warning", "files", message) for message in misnamed_files.find(project.root))
    yield from attempt("scout", check_drift, "warning")
    if stubs.is_stale(project.root, project.tools):
        yield Finding("warning", "types", f"{stubs.FILE} is out of date. Run: axon prepare")
