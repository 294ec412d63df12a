"""Agents: saved request settings, and the rules, tools and places that they come to."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from axon.catalog import agents
from axon.catalog import policy as rules
from axon.catalog.config import Where, expand_path, read_settings
from axon.catalog.modules import Modules
from axon.catalog.prompts import Prompts
from axon.catalog.skills import Skill, Skills, is_skill_file
from axon.catalog.tools import Tools
from axon.contracts.tool import Tool
from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError
from axon.core.secrets.masking import Secrets
from axon.core.settings import Agent, Budget, Network, Policy, Settings
from axon.core.tracebacks import shorten
from axon.policy.files import Workspace
from axon.policy.rules import Layer
from axon.toolbox.mcp.server import Server
from axon.turn.context.toolset import Toolset

DEFAULT = "default"


class LoadedAgent:
    """An agent, ready for a turn. The default one has no `path`."""

    def __init__(
        self, name: str, path: Path | None, settings: Agent, where: Where, launch: LaunchOptions, of: "Agents"
    ) -> None:
        self.name, self.path, self.settings, self.where, self.launch, self.of = name, path, settings, where, launch, of
        self.own_servers = of.make_servers(settings, where, launch) if path else {}
        self.layers: tuple[Layer, ...] = (Layer(shorten(path), settings.policy),) if path else ()
        if not path and not of.root:  # So that a request's own policy is never the outermost.
            self.layers = (Layer("the default policy", settings.policy),)
        if settings.allowed_hosts:
            hosts = Network(allow=tuple(map(glob.escape, settings.allowed_hosts)))
            self.layers += (Layer(f"allowed_hosts of the agent {name!r}", Policy(network=hosts)),)
        self.budget = (settings.budget if path else Budget()).tightened(Budget(max_seconds=settings.timeout))

    @cached_property
    def toolset(self) -> Toolset:
        """Without what only a turn can add: MCP tools, and `call_agent`."""
        catalog = self.of.tools
        chosen: dict[str, Tool] = {}
        for rule in self.settings.tools:
            found = catalog.offered(rule)
            elsewhere = rule.partition(".")[0] in self.of.modules.disabled() or any(
                rule in wanted for wanted in self.servers.values()
            )
            if not found and rule != "*" and not elsewhere:
                raise ConfigError(
                    f"{self.where(('tools',))}: {rule!r} in tools matches no tool. {catalog.suggest(rule)}"
                )
            chosen |= {t.id: t for t in found if self.launch.any_lifecycle or t.contract.lifecycle == "active"}
        if self.skills:
            chosen["builtin.load_skill"] = self.of.skills.tool(self.skills)
        return Toolset(list(chosen.values()), self.settings.mode == "code")

    @cached_property
    def servers(self) -> dict[Server, list[str]]:
        """The MCP servers that it offers tools of, with the rules that choose them."""
        found = {}
        for name, server in (self.of.tools.servers | self.own_servers).items():
            wanted = [rule for rule in self.settings.tools if fnmatchcase(name, rule.partition(".")[0])]
            if wanted or name in self.own_servers:
                found[server] = wanted or ["*"]
        return found

    @cached_property
    def skills(self) -> list[Skill]:
        return self.of.skills.offered(self.settings.skills)

    @cached_property
    def sub_agents(self) -> dict[str, "LoadedAgent"]:
        try:
            return {name: self.of.get(name, self.launch) for name in self.settings.sub_agents}
        except ConfigError as error:
            raise ConfigError(f"{self.where(('sub_agents',))}: {error}") from None

    @cached_property
    def team(self) -> list["LoadedAgent"]:
        """It, and every agent that it could lead to."""
        team = [self]
        for member in team:
            team += [each for each in member.sub_agents.values() if each not in team]
        return team

    @property
    def home(self) -> Path:
        """The settings folder that its own paths start from."""
        root = self.of.root
        inside_project = root and (self.path is None or self.path.is_relative_to(root / "src"))
        return root if root and inside_project else self.path.parents[1] if self.path else Path(self.launch.cwd)

    @cached_property
    def skill(self) -> Path | None:
        if not self.settings.skill:
            return None
        bases = [self.home, *([self.path.parents[1], self.path.parent] if self.path else [self.home / "src"])]
        return agents.find_skill(self.settings.skill, bases, f"{self.where(('skill',))}: skill")

    def workspace(self, above: Workspace, *, pinned: bool, skill: Path | None) -> Workspace:
        """Where it works. `above` is where its caller does, and with `pinned` that workdir stands."""
        workdir, artifacts = above.workdir, above.artifacts
        if self.settings.workdir and not pinned:
            text = expand_path(self.settings.workdir, place := f"{self.where(('workdir',))}: workdir")
            base = self.of.root if self.of.root and text.split("/")[0] not in (".", "..") else self.launch.cwd
            if "\0" in text or not os.path.isdir(workdir := os.path.realpath(os.path.join(base, text))):
                raise ConfigError(f"{place} leads to {workdir!r}, which is not a folder. Make it, or pass --workdir.")
        if self.settings.artifacts.dir and not artifacts:
            place = f"{self.where(('artifacts', 'dir'))}: artifacts.dir"
            if not self.settings.artifacts.enabled:
                raise ConfigError(f"{place} does nothing by itself. Add enabled = true, or remove it.")
            artifacts = os.path.realpath(os.path.join(workdir, expand_path(self.settings.artifacts.dir, place)))
        files = [skill, *(member.skill for member in self.team)]
        folders = [file.parent for file in files if file and is_skill_file(file.name)]
        folders += [each.folder.resolve() for member in self.team for each in member.skills]
        return Workspace(workdir, artifacts, tuple(map(str, folders)))


class Agents:
    """`root` is None without a project."""

    def __init__(
        self,
        root: Path | None,
        default: Settings,
        where: Where,
        launch: LaunchOptions,
        tools: Tools,
        prompts: Prompts,
        skills: Skills,
        modules: Modules,
        secrets: Secrets,
    ) -> None:
        self.root, self.tools, self.prompts, self.skills, self.modules = root, tools, prompts, skills, modules
        self._default, self._where, self._setup, self._secrets = default, where, launch, secrets
        self.boot = root / "src" / "boot.md" if root else None
        self.servers: list[Server] = []
        self._profiles = dict[tuple[object, ...], LoadedAgent]()
        if default.system_prompt is not None and self.boot and self.boot.exists():
            raise ConfigError(f"{where(('system_prompt',))}: src/boot.md is a system prompt too. Keep one of the two.")
        tools.servers = self.make_servers(default, where, launch)

    def names(self) -> list[str]:
        return [*dict.fromkeys([DEFAULT, *agents.names(self._setup.agents)])]

    def get(self, name: str | None, launch: LaunchOptions | None = None) -> LoadedAgent:
        name, launch = DEFAULT if name is None else name, launch or self._setup
        key = name, launch.any_lifecycle, launch.cwd, launch.agents, self.modules.disabled()
        if key not in self._profiles:
            self._profiles[key] = self._load(name, launch)
        return self._profiles[key]

    def make_servers(self, settings: Agent, where: Where, launch: LaunchOptions) -> dict[str, Server]:
        made: dict[str, Server] = {}
        for number, each in enumerate(settings.mcp_servers, 1):
            place = where(("mcp_servers",) * number)
            if each.name in made or self.tools.is_taken(each.name):
                raise ConfigError(
                    f"{place}: {each.name!r} names a tool or another MCP server already. Rename this one."
                )
            self.servers.append(
                made.setdefault(each.name, Server(each, place, str(self.root or launch.cwd), self._secrets))
            )
        return made

    def check(self, policy: Policy, where: Where) -> None:
        rules.check(policy, self.tools, where, self._server_names)

    def _server_names(self) -> Iterator[str]:
        yield from (server.name for server in self.servers)
        for name in agents.names(self._setup.agents):
            with suppress(ConfigError):
                settings, _ = read_settings(agents.find(name, self._setup.agents), Agent)
                yield from (server.name for server in settings.mcp_servers)

    def _load(self, name: str, launch: LaunchOptions) -> LoadedAgent:
        if name == DEFAULT:
            if self.root and (self.root / "src/agents/default.toml").exists():
                raise ConfigError("src/agents/default.toml: the default agent is axon.toml. Rename this file.")
            return LoadedAgent(name, None, self._default, self._where, launch, self)
        path = agents.find(name, launch.agents)
        settings, where = read_settings(path, Agent, self._default)
        profile = LoadedAgent(
            name if path.stem == DEFAULT else name.removesuffix(".toml"), path, settings, where, launch, self
        )
        self.check(settings.policy, where)
        return profile
