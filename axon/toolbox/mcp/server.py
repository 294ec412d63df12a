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
    from axon.toolbox.mcp.connection import Connection, ListedTool

T = TypeVar("T")


class StaleConnection(ToolError):
    """The connection is of no more use, and the request is safe to send again on a new one."""


def concerns(rule: str, server: str) -> bool:
    """Whether a rule might match some tool of that server."""
    return rule.startswith("*") or fnmatchcase(server, rule.partition(".")[0])


async def offered(servers: Mapping["Server", Sequence[str]], layers: Sequence[Layer], where: str) -> list[Tool]:
    """The tools to offer a model: for each server, those that its rules match."""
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
    """Closes every connection, and waits until they have closed."""
    owners = [connection.stop() for server in servers for connection in server.connections]
    if owners:
        await asyncio.wait(owners)


def _check_keys(settings: McpServer, place: str) -> None:
    """Raises `ConfigError` unless the settings have a name, and just one way to reach the server."""
    is_program = settings.transport == "stdio" or not (settings.transport or settings.url)
    needed = "command" if is_program else "url"
    forbidden = ("url", "headers") if is_program else ("command", "args", "env")
    for key in ("name", needed):
        if not getattr(settings, key):
            raise ConfigError(f"{place}: this MCP server has no `{key}`. Give it a name, and a command or a url.")
    for key in forbidden:
        if getattr(settings, key):
            raise ConfigError(f"{place}: an MCP server that is reached by its {needed} takes no `{key}`. Remove it.")


class Server:
    """An MCP server from the settings, which is connected to when it is first needed.

    Attributes:
        connections: The current connection last, after any that are still closing.
        instructions: What it tells a model. They are known once it has been connected to.
    """

    def __init__(self, settings: McpServer, place: str, cwd: str, secrets: Secrets) -> None:
        _check_keys(settings, place)
        self.name = settings.name
        self.settings = settings
        self.place = place
        self.connections: list[Connection] = []
        self.instructions = ""
        self._cwd = cwd
        self._secrets = secrets
        self._connecting = asyncio.Lock()
        self._lazy_tools: dict[str, Tool] = {}  # Those that `tool` has made, by name.
        self._listed: dict[str, ListedTool] = {}
        self._tools: list[Tool] = []  # Made from `_listed`.

    def check(self) -> None:
        """Raises for what would keep it from starting, as far as that can be told without trying."""
        settings = self.settings
        for text in (settings.url, *settings.args, *settings.env.values(), *settings.headers.values()):
            expand(text, self.place)
        if settings.command:
            require_program(os.path.expanduser(expand(settings.command, self.place)), self._cwd, self.place)

    def tool(self, name: str) -> Tool:
        """A tool by name, made without connecting, so that a replay needs no server.

        The gate learns its real effect and its schema when it is called.
        """
        if name not in self._lazy_tools:
            self._lazy_tools[name] = self._make(name, "write-external")
        return self._lazy_tools[name]

    async def tools(self, layers: Sequence[Layer] = ()) -> list[Tool]:
        """The tools that it has now, with their schemas. Raises for a rule of `layers` that misspells one."""
        listed = await self._request(lambda connection: connection.listing())
        if self._listed is not listed:
            self._listed = listed
            self._tools = [self._describe(each) for each in listed.values()]
        tools = self._tools
        for layer, policy in layers:
            for rule in (*policy.deny, *policy.ask, *policy.confirm, *policy.rate):
                if rule.startswith(f"{self.name}.") and not any(matches(rule, tool) for tool in tools):
                    remedy = suggest(rule, [tool.id for tool in tools])
                    raise ConfigError(f"{layer}: the rule {rule!r} matches no tool of that MCP server. {remedy}")
        return tools

    async def find(self, id: str, layers: Sequence[Layer] = ()) -> Tool:
        """One of the tools that it has now. Raises `ConfigError` if it has no such tool."""
        tools = {tool.id: tool for tool in await self.tools(layers)}
        if id not in tools:  # It may be new, and the news of that may be late or never come.
            self.connections[-1].forget_listing()
            tools = {tool.id: tool for tool in await self.tools(layers)}
        if id not in tools:
            raise ConfigError(f"The MCP server {self.name!r} has no tool {id!r}. {suggest(id, tools)}")
        return tools[id]

    async def _request(self, send: Callable[["Connection"], Awaitable[T]]) -> T:
        """Sends a request, and sends it once more on a new connection if that is safe."""
        try:
            return await send(await self._connect())
        except StaleConnection:
            return await send(await self._connect())

    async def _connect(self) -> "Connection":
        """An open connection. A server that has gone is started again."""
        async with self._connecting:
            if not self.connections or self.connections[-1].is_closed:
                # The SDK is slow to import, and must not block the loop.
                module = await in_thread(import_module, "axon.toolbox.mcp.connection")
                closing = [old for old in self.connections if not old.owner.done()]
                self.connections = [*closing, module.Connection(self.settings, self.place, self._cwd, self._secrets)]
        connection = self.connections[-1]
        await connection.wait_until_open()
        self.instructions = connection.instructions
        return connection

    def _describe(self, listed: "ListedTool") -> Tool:
        tool = self._make(listed.name, "read-external" if listed.reads_only else "write-external")
        tool.parameters.describe(listed.description, listed.schema)
        if lazy := self._lazy_tools.get(listed.name):
            tool.body = lazy.body  # It may be a fake.
        return tool

    def _make(self, name: str, effect: Effect) -> Tool:
        id = f"{self.name}.{name}"

        async def call(**arguments: Any) -> Any:
            scope = current_scope.get()
            assert scope and scope.call_id
            run = scope.run
            call_id = scope.call_id
            # A model's code is included: it has no other way to read the text.
            for_model = run.kind == "turn" and scope.parent is run.scope

            def report(progress: Any) -> None:
                run.emit(CallStdout(call_id, progress))

            async def send(connection: "Connection") -> Any:
                await connection.listing()  # Otherwise the SDK lists the tools after the call, which could then fail.
                return await connection.call(name, arguments, report, for_model=for_model)

            return await self._request(send)

        async def assess(run: "Run", arguments: dict[str, Any]) -> Assessment:
            tool = await self.find(id, run.layers)
            try:
                converted = self._listed[name].validator.validate(arguments)
            except ValidationError as error:
                raise ToolError(f"Bad call to {id}: {error}") from None
            return Assessment(tool.contract.effect, arguments=converted)

        return Tool(id=id, name=id, function=call, body=call, contract=Contract(effect), assess=assess)
