"""An MCP server as a namespace of tools. Nothing is imported or started until one of them is needed."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from axon.contracts.tool import Assessment, Contract, Effect, Tool
from axon.contracts.validator import ValidationError
from axon.core.entries import CallStdout
from axon.core.env import expand, require_program
from axon.core.errors import ConfigError, ProviderError, ToolError, suggest
from axon.core.secrets.masking import Secrets
from axon.core.settings import McpServer
from axon.core.to_thread import in_thread
from axon.policy.rules import Layer, matches
from axon.runs.scope import current_scope

if TYPE_CHECKING:
    from axon.runs.run import Run
    from axon.toolbox.mcp.connection import Link, Listed

T = TypeVar("T")


class StaleConnection(ToolError):
    """The connection is of no more use, and the request is safe to send again on a new one."""


def concerns(rule: str, server: str) -> bool:
    """Whether a rule might match some tool of that server."""
    return rule.startswith("*") or fnmatchcase(server, rule.partition(".")[0])


async def offered(servers: Mapping["Server", Sequence[str]], layers: Sequence[Layer], where: str) -> list[Tool]:
    """The tools that each server's rules choose."""
    try:
        listings = await asyncio.gather(*(server.tools(layers) for server in servers))
    except ToolError as error:
        raise ProviderError(str(error)) from None  # The turn can be resumed when the server is back.
    chosen: dict[str, Tool] = {}
    for rules, tools in zip(servers.values(), listings, strict=True):
        for rule in rules:
            found = {tool.id: tool for tool in tools if matches(rule, tool)}
            if not found and "." in rule and not rule.startswith("*"):
                raise ConfigError(f"{where}: {rule!r} in tools matches no tool. {suggest(rule, [t.id for t in tools])}")
            chosen |= found
    return list(chosen.values())


async def close_all(servers: Sequence["Server"]) -> None:
    if owners := [link.stop() for server in servers for link in server.links]:
        await asyncio.wait(owners)


class Server:
    """An MCP server from the settings, which is connected to when it is first needed."""

    def __init__(self, settings: McpServer, place: str, cwd: str, secrets: Secrets) -> None:
        self.name, self.settings, self.place, self._secrets = settings.name, settings, place, secrets
        needed = "command" if settings.transport == "stdio" or not (settings.transport or settings.url) else "url"
        for key in ("name", needed):
            if not getattr(settings, key):
                raise ConfigError(f"{place}: this MCP server has no `{key}`. Give it a name, and a command or a url.")
        for key in ("url", "headers") if needed == "command" else ("command", "args", "env"):
            if getattr(settings, key):
                raise ConfigError(
                    f"{place}: an MCP server that is reached by its {needed} takes no `{key}`. Remove it."
                )
        self._cwd = cwd
        self.links: list[Link] = []
        self.instructions = ""  # For a model. They are known once it has been connected to.
        self._connecting = asyncio.Lock()
        self._by_name: dict[str, Tool] = {}
        self._listed: dict[str, Listed] = {}
        self._tools: list[Tool] = []  # Made from `_listed`.

    def check(self) -> None:
        """Raises for what would keep it from starting, as far as that can be told without trying."""
        settings = self.settings
        for text in (settings.url, *settings.args, *settings.env.values(), *settings.headers.values()):
            expand(text, self.place)
        if settings.command:
            require_program(os.path.expanduser(expand(settings.command, self.place)), self._cwd, self.place)

    def tool(self, name: str) -> Tool:
        """The gate learns its effect and its schema only when it is called, so a replay needs no server."""
        return self._by_name.get(name) or self._by_name.setdefault(name, self._make(name, "write-external"))

    async def tools(self, layers: Sequence[Layer] = ()) -> list[Tool]:
        """What it has now, with their schemas. Raises for a rule of `layers` that misspells one."""
        listed = await self._request(lambda link: link.listing())
        if self._listed is not listed:
            self._listed = listed
            self._tools = [self._describe(each) for each in listed.values()]
        tools = self._tools
        for layer, policy in layers:
            for rule in (*policy.deny, *policy.ask, *policy.rate):
                if rule.startswith(f"{self.name}.") and not any(matches(rule, tool) for tool in tools):
                    remedy = suggest(rule, [tool.id for tool in tools])
                    raise ConfigError(f"{layer}: the rule {rule!r} matches no tool of that MCP server. {remedy}")
        return tools

    async def find(self, id: str, layers: Sequence[Layer] = ()) -> Tool:
        tools = {tool.id: tool for tool in await self.tools(layers)}
        if id not in tools:  # It may be new, and the news of that may be late or never come.
            self.links[-1].forget_listing()
            tools = {tool.id: tool for tool in await self.tools(layers)}
        if id not in tools:
            raise ConfigError(f"The MCP server {self.name!r} has no tool {id!r}. {suggest(id, tools)}")
        return tools[id]

    async def _request(self, send: Callable[["Link"], Awaitable[T]]) -> T:
        """Sends a request, and sends it once more on a new connection if that is safe."""
        try:
            return await send(await self._link())
        except StaleConnection:
            return await send(await self._link())

    async def _link(self) -> "Link":
        """A server that has gone is started again."""
        async with self._connecting:
            if not self.links or self.links[-1].is_closed:
                module = await in_thread(import_module, "axon.toolbox.mcp.connection")
                link = module.Link(self.settings, self.place, self._cwd, self._secrets)
                self.links = [*(old for old in self.links if not old.owner.done()), link]
        await (link := self.links[-1]).opened()
        self.instructions = link.instructions
        return link

    def _describe(self, listed: "Listed") -> Tool:
        tool = self._make(listed.name, "read-external" if listed.reads_only else "write-external")
        tool.parameters.describe(listed.description, listed.schema)
        if lazy := self._by_name.get(listed.name):
            tool.body = lazy.body  # It may be a fake.
        return tool

    def _make(self, name: str, effect: Effect) -> Tool:
        id = f"{self.name}.{name}"

        async def call(**arguments: Any) -> Any:
            scope = current_scope.get()
            assert scope and scope.call_id
            run, call_id = scope.run, scope.call_id
            # A model's code is included: it has no other way to read the text.
            for_model = run.kind == "turn" and scope.parent is run.scope

            def report(progress: Any) -> None:
                run.emit(CallStdout(call_id, progress))

            async def send(link: "Link") -> Any:
                await link.listing()  # Otherwise the SDK lists the tools after the call, which could then fail.
                return await link.call(name, arguments, report, for_model=for_model)

            return await self._request(send)

        async def assess(run: "Run", arguments: dict[str, Any]) -> Assessment:
            tool = await self.find(id, run.layers)
            try:
                converted = self._listed[name].validator.validate(arguments)
            except ValidationError as error:
                raise ToolError(f"Bad call to {id}: {error}") from None
            return Assessment(tool.contract.effect, arguments=converted)

        vars(call)["__axon_assess__"] = assess
        return Tool(id, id, call, call, Contract(effect))
