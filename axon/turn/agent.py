"""Agents. An agent is a saved set of request settings, which is loaded here into rules, tools and folders."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from axon.catalog import agents as agent_files
from axon.catalog.config import Where, expand_path, read_settings
from axon.catalog.modules import Modules
from axon.catalog.policy import check as check_policy
from axon.catalog.prompts import Prompts
from axon.catalog.skills import Skill, Skills, is_skill_file
from axon.catalog.tools import Tools
from axon.contracts.tool import Tool
from axon.core.entries import LaunchOptions
from axon.core.errors import ConfigError
from axon.core.secrets.masking import Secrets
from axon.core.settings import Agent, Budget, Network, Policy, Settings
from axon.core.tracebacks import shorten
from axon.models.registry import Model
from axon.policy.files import Workspace
from axon.policy.rules import Layer
from axon.toolbox.mcp.server import Server
from axon.turn.context.toolset import Toolset, callable_by_models

DEFAULT = "default"


class LoadedAgent:
    """An agent, ready for a turn. The default one has no `path`, and `registry` holds all the project's agents."""

    def __init__(
        self, name: str, path: Path | None, settings: Agent, where: Where, launch: LaunchOptions, registry: "Agents"
    ) -> None:
        self.name = name
        self.path = path
        self.settings = settings
        self.where = where
        self.launch = launch
        self.registry = registry
        # The default agent's servers and budget are the project's, and apply without it.
        self.own_servers = registry.make_servers(settings, where, launch) if path else {}
        own_budget = settings.budget if path else Budget()
        self.budget = own_budget.tightened(Budget(max_seconds=settings.timeout))
        self.layers = tuple(self._policy_layers())

    def _policy_layers(self) -> Iterator[Layer]:
        if self.path:
            yield Layer(shorten(self.path), self.settings.policy)
        elif not self.registry.root:  # Without this, a request's own policy would be the outermost.
            yield Layer("the default policy", self.settings.policy)
        if self.settings.allowed_hosts:
            hosts = Network(allow=tuple(map(glob.escape, self.settings.allowed_hosts)))
            yield Layer(f"allowed_hosts of the agent {self.name!r}", Policy(network=hosts))

    def context_window(self, model: Model) -> int:
        """The tokens that its requests to a model may hold, or 0 if that is unknown."""
        return self.settings.context_window or model.window

    @cached_property
    def toolset(self) -> Toolset:
        """Its tools, without those that only a turn can add: MCP tools, and `call_agent`."""
        chosen: dict[str, Tool] = {}
        for rule in self.settings.tools:
            found = self._tools_matching(rule)
            usable = [tool for tool in found if self.launch.any_lifecycle or tool.contract.lifecycle == "active"]
            chosen |= {tool.id: tool for tool in callable_by_models(rule, usable, self.where(("tools",)))}
        if self.skills:
            chosen["builtin.load_skill"] = self.registry.skills.tool(self.skills)
        return Toolset(list(chosen.values()), in_code=self.settings.mode == "code")

    def _tools_matching(self, rule: str) -> list[Tool]:
        catalog = self.registry.tools
        found = list(catalog.offered(rule))
        names_disabled_module = rule.partition(".")[0] in self.registry.modules.disabled()
        names_server = any(rule in rules for rules in self.servers.values())
        if found or rule == "*" or names_disabled_module or names_server:
            return found
        raise ConfigError(f"{self.where(('tools',))}: {rule!r} in tools matches no tool. {catalog.suggest(rule)}")

    @cached_property
    def servers(self) -> dict[Server, list[str]]:
        """The MCP servers that it offers tools of, with the rules that choose them."""
        found = {}
        for name, server in (self.registry.tools.servers | self.own_servers).items():
            rules = [rule for rule in self.settings.tools if fnmatchcase(name, rule.partition(".")[0])]
            if rules or name in self.own_servers:
                found[server] = rules or ["*"]
        return found

    @cached_property
    def skills(self) -> list[Skill]:
        """The skills that its model may load."""
        return self.registry.skills.offered(self.settings.skills)

    @cached_property
    def skill(self) -> Path | None:
        """The file of the skill that is always in its system prompt."""
        if not self.settings.skill:
            return None
        nearby = [self.path.parents[1], self.path.parent] if self.path else [self.home / "src"]
        return agent_files.find_skill(self.settings.skill, [self.home, *nearby], f"{self.where(('skill',))}: skill")

    @cached_property
    def sub_agents(self) -> dict[str, "LoadedAgent"]:
        try:
            return {name: self.registry.get(name, self.launch) for name in self.settings.sub_agents}
        except ConfigError as error:
            raise ConfigError(f"{self.where(('sub_agents',))}: {error}") from None

    @cached_property
    def reachable_agents(self) -> list["LoadedAgent"]:
        """This agent, and then its sub-agents at any depth."""
        found = [self]
        for agent in found:  # The list grows as it is walked.
            found += [each for each in agent.sub_agents.values() if each not in found]
        return found

    @property
    def home(self) -> Path:
        """The settings folder that its own paths start from."""
        root = self.registry.root
        if self.path is None:
            return root or Path(self.launch.cwd)
        if root and self.path.is_relative_to(root / "src"):
            return root
        return self.path.parents[1]

    def workspace(self, above: Workspace, *, pinned: bool, skill: Path | None) -> Workspace:
        """Where it works. `above` is where its caller does, and with `pinned` that workdir stands."""
        workdir = above.workdir
        if self.settings.workdir and not pinned:
            workdir = self._resolve_workdir(self.settings.workdir)
        artifacts = above.artifacts
        if self.settings.artifacts.dir and not artifacts:
            artifacts = self._resolve_artifacts(self.settings.artifacts.dir, workdir)
        return Workspace(workdir, artifacts, self._skill_folders(skill))

    def _resolve_workdir(self, setting: str) -> str:
        place = f"{self.where(('workdir',))}: workdir"
        path = expand_path(setting, place)
        starts_from_cwd = path.split("/")[0] in (".", "..")
        base = self.registry.root if self.registry.root and not starts_from_cwd else self.launch.cwd
        workdir = path if "\0" in path else os.path.realpath(os.path.join(base, path))
        if not os.path.isdir(workdir):
            raise ConfigError(f"{place} leads to {workdir!r}, which is not a folder. Make it, or pass --workdir.")
        return workdir

    def _resolve_artifacts(self, setting: str, workdir: str) -> str:
        place = f"{self.where(('artifacts', 'dir'))}: artifacts.dir"
        if not self.settings.artifacts.enabled:
            raise ConfigError(f"{place} does nothing by itself. Add enabled = true, or remove it.")
        return os.path.realpath(os.path.join(workdir, expand_path(setting, place)))

    def _skill_folders(self, skill: Path | None) -> tuple[str, ...]:
        """The folders of every skill that it or a sub-agent may use."""
        files = [skill, *(agent.skill for agent in self.reachable_agents)]
        folders = [file.parent for file in files if file and is_skill_file(file.name)]
        folders += [each.folder.resolve() for agent in self.reachable_agents for each in agent.skills]
        return tuple(map(str, folders))


class Agents:
    """The registry of agents, which loads each when it is first asked for. `root` is None without a project."""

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
        self.root = root
        self.tools = tools
        self.prompts = prompts
        self.skills = skills
        self.modules = modules
        self.boot = root / "src" / "boot.md" if root else None
        self.servers: list[Server] = []  # The project's MCP servers, and those of every agent loaded so far.
        self._default = default
        self._where = where
        self._launch = launch
        self._secrets = secrets
        self._loaded: dict[tuple[object, ...], LoadedAgent] = {}
        if default.system_prompt is not None and self.boot and self.boot.exists():
            raise ConfigError(f"{where(('system_prompt',))}: src/boot.md is a system prompt too. Keep one of the two.")
        tools.servers = self.make_servers(default, where, launch)

    def names(self) -> list[str]:
        """Every agent's name, with the default one first."""
        return list(dict.fromkeys([DEFAULT, *agent_files.names(self._launch.agents)]))

    def get(self, name: str | None, launch: LaunchOptions | None = None) -> LoadedAgent:
        name = DEFAULT if name is None else name
        launch = launch or self._launch
        key = (name, launch.any_lifecycle, launch.cwd, launch.agents, self.modules.disabled())
        if key not in self._loaded:
            self._loaded[key] = self._load(name, launch)
        return self._loaded[key]

    def make_servers(self, settings: Agent, where: Where, launch: LaunchOptions) -> dict[str, Server]:
        """The MCP servers that the settings declare, by name. None is connected yet."""
        servers: dict[str, Server] = {}
        for number, declared in enumerate(settings.mcp_servers, 1):
            place = where(("mcp_servers",) * number)  # Repeating the key finds its nth table in the file.
            if declared.name in servers or self.tools.is_taken(declared.name):
                raise ConfigError(
                    f"{place}: {declared.name!r} names a tool or another MCP server already. Rename this one."
                )
            server = Server(declared, place, str(self.root or launch.cwd), self._secrets)
            servers[declared.name] = server
            self.servers.append(server)
        return servers

    def check(self, policy: Policy, where: Where) -> None:
        """Raises if a policy's rules do not fit the project's tools and MCP servers."""
        check_policy(policy, self.tools, where, self._server_names)

    def _server_names(self) -> Iterator[str]:
        """The name of every MCP server, including those of agents that are not loaded."""
        yield from (server.name for server in self.servers)
        for name in agent_files.names(self._launch.agents):
            with suppress(ConfigError):
                settings, _ = read_settings(agent_files.find(name, self._launch.agents), Agent)
                yield from (server.name for server in settings.mcp_servers)

    def _load(self, name: str, launch: LaunchOptions) -> LoadedAgent:
        if name == DEFAULT:
            if self.root and (self.root / "src/agents/default.toml").exists():
                raise ConfigError("src/agents/default.toml: the default agent is axon.toml. Rename this file.")
            return LoadedAgent(
                name=name, path=None, settings=self._default, where=self._where, launch=launch, registry=self
            )
        path = agent_files.find(name, launch.agents)
        settings, where = read_settings(path, Agent, self._default)
        if path.stem != DEFAULT:  # Such a file keeps its ending, so that it is not taken for the default agent.
            name = name.removesuffix(".toml")
        agent = LoadedAgent(name=name, path=path, settings=settings, where=where, launch=launch, registry=self)
        self.check(settings.policy, where)
        return agent
