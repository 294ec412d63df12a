"""An open project: its settings, catalog, log and gate, and the runs that it starts."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, chdir
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

from msgspec.structs import replace

import axon
from axon.catalog import policy
from axon.catalog.agents import folders
from axon.catalog.config import command_records, find_project, read_env, read_settings, read_user_settings, user_folder
from axon.catalog.imports import GATED, Globals, importable
from axon.catalog.modules import Modules
from axon.catalog.prompts import Prompts
from axon.catalog.scripts import Scripts
from axon.catalog.skills import Skills
from axon.catalog.tools import Tools
from axon.core.entries import ApprovalRequested, LaunchOptions
from axon.core.env import VARIABLE
from axon.core.errors import ConfigError, Interrupted, redactors
from axon.core.secrets.masking import Secrets
from axon.core.settings import Settings
from axon.engines.base import Engine
from axon.gate.gate import Gate
from axon.models.registry import Models
from axon.policy.files import SystemPaths, inside
from axon.policy.rules import Layer
from axon.runs.durable.replay import Claim
from axon.runs.host import Host
from axon.runs.patches import stdio
from axon.runs.patches import tasks as exits
from axon.runs.run import Run, RunSpec
from axon.runs.scope import current_scope
from axon.runs.stream import Result, drain
from axon.runtime.supervisor import OPERATOR, Supervisor, origin
from axon.store import switches
from axon.store.backends.connect import connect
from axon.store.log import Log
from axon.toolbox.mcp.server import close_all
from axon.turn.agent import Agents
from axon.turn.context.history import Histories

Place = str | os.PathLike[str]
_COLLECTORS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
ROUTE_GLOBALS = ("define_event_handler", "read_body", "send_stream")


class Project:
    """Use as `async with axon.Project(path):`. The handle works inside the block.

    Args:
        path: The project's folder. Without one: AXON_PROJECT, else the nearest axon.toml upwards.
        state: The folder for the log, in place of `.agent`.
        model: A model's name, which replaces the one in the settings; or an engine, which replaces all.
        tools: Fake bodies, by tool name or id. They keep the real tool's contract, and pass the gate.
        host: Answers `ui.ask` and approvals.
        workdir: Where tools work, in place of the project root.
        any_lifecycle: Lets draft and reviewed tools run.
        agents: A folder to look for agents in first.
        alone: With True, there is no project: only the user's own agents and state.
        code: With False, none of the project's code is loaded: only the log is of use.
    """

    _open: ClassVar["Project | None"] = None

    def __init__(
        self,
        path: Place | None = None,
        *,
        state: Place | None = None,
        model: str | Engine | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        host: Host | None = None,
        workdir: Place | None = None,
        any_lifecycle: bool = False,
        agents: Place | None = None,
        alone: bool = False,
        code: bool = True,
    ) -> None:
        found, cwd = None if alone else find_project(path), Path.cwd()
        self.exists = found is not None
        self.root = found or cwd
        self.state = Path(state or (found / ".agent" if found else user_folder("STATE"))).expanduser().resolve()
        self.engine = None if isinstance(model, str) else model
        named = model if isinstance(model, str) else None
        paths = folders(Path(agents).resolve() if agents else None, found, None if alone else cwd)
        workdir = str(Path(workdir).resolve()) if workdir else None
        self.launch = LaunchOptions(workdir, named, any_lifecycle, cwd=str(cwd), agents=paths, root=str(found or ""))
        self.database_url, self._may_share = "", self.exists and not state
        self.background_runs: set[asyncio.Future[None]] = set()  # Runs that must end before the project closes.
        self._code = code
        self.owns_process = False
        self.validate_on_open = (
            True  # One that is only looked at opens in spite of a bad rule, which is then easier to mend.
        )
        self.secrets = Secrets()
        self.host = host
        self.around_engine: Callable[[Engine], Engine] = lambda engine: engine  # For a recorder.
        self._fakes = tools or {}

    @classmethod
    def current(cls) -> "Project":
        if cls._open is None:
            raise ConfigError("No project is open. Use `axon run`, or `async with axon.Project(path):`.")
        return cls._open

    async def __aenter__(self) -> Self:
        if Project._open:
            raise ConfigError(f"A process has one project open at a time. Close {Project._open.root} first.")
        async with AsyncExitStack() as cleanup:
            Project._open, self._cleanup = self, cleanup
            cleanup.callback(setattr, Project, "_open", None)
            self._load(cleanup)
            self._cleanup = cleanup.pop_all()
        self.models = Models(self.settings, read_user_settings(), self.secrets, self._cleanup, self.around_engine)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._cleanup:
            if self.background_runs:
                await asyncio.wait(self.background_runs)
            if "runs" in vars(self):
                await self.runs.stop_all(Interrupted("The project was closed."))

    def _load(self, cleanup: AsyncExitStack) -> None:
        from axon.runtime.start_script import define_args
        from axon.runtime.tool_proxy import ToolProxy, for_prompt, gated, route, tool_globals

        cleanup.enter_context(chdir(self.root))
        self.loop = asyncio.get_running_loop()
        cleanup.enter_context(exits.install_task_factory(self.loop))
        cleanup.callback(stdio.restore)
        redactors.append(self.secrets.redact)
        cleanup.callback(redactors.clear)
        # With no project, whatever lies in the caller's folder is nobody's to load.
        home = self.root if self.exists else self.state / "no-project"
        dotenv = read_env(home / ".env")
        for name, value in dotenv.items():
            if name.encode() not in os.environb:  # As bytes, since cron's locale may not hold the text.
                os.environb[name.encode()] = value.encode()
                cleanup.callback(os.environb.pop, name.encode(), None)
        self.database_url = os.environ.get("AXON_DATABASE_URL", "").strip() if self._may_share else ""
        self.settings, where = read_settings(home / "axon.toml", Settings) if self.exists else (Settings(), str)
        self.where = where
        self.secrets.load(self.settings.secrets, os.environ, dotenv)
        self.secrets.scan(_written_for_servers(self.settings))
        if not self._code:
            return
        self.globals = Globals()
        self.modules = Modules(home, self.settings.modules, where, self.secrets, lambda: switches.disabled(self.log))
        cleanup.enter_context(importable(home, list(self.modules.all.values()), self.globals, self.owns_process))
        self.skills = Skills([home / "src" / "skills", user_folder("CONFIG") / "skills"], self.modules)
        self.tools = Tools(home, self.modules, self.globals, route, self.skills)
        self.prompts = Prompts(home, self.modules, partial(for_prompt, self.tools))
        self.scripts = Scripts(home, self.modules, self.globals)
        self.globals.add({"axon": axon, "define_args": define_args, GATED: partial(gated, self.tools)})
        self.globals.add({name: partial(_late, name) for name in ROUTE_GLOBALS})
        self.globals.add(tool_globals(self.tools))
        parts = self.launch, self.tools, self.prompts, self.skills, self.modules, self.secrets
        self.agents = Agents(self.root if self.exists else None, self.settings, where, *parts)
        self.globals.add({name: ToolProxy(name, self.tools.by_id) for name in self.tools.servers})
        cleanup.push_async_callback(close_all, self.agents.servers)
        self.histories = Histories()
        hook = cache(lambda: policy.load_hook(home, self.globals))
        self.gate = Gate(hook, self.settings.retry, self.modules.disabled)
        if self.validate_on_open:
            self.check()
        for name, fake in self._fakes.items():
            self.tools.find(name).body = fake

    def check(self) -> None:
        """Raises for settings that name what is not there."""
        self.agents.check(self.settings.policy, self.where)
        if notify := self.settings.approvals.notify:
            try:
                self.scripts.index.find(notify)
            except ConfigError as error:
                raise ConfigError(f"{self.where(('approvals', 'notify'))}: {error}") from None

    @property
    def is_shared(self) -> bool:
        """Whether the log is in Postgres, where other machines may use it too."""
        return bool(self.database_url)

    @cached_property
    def log(self) -> Log:
        log = Log(connect(self.database_url, self.state), self.secrets)
        self._cleanup.callback(vars(self).pop, "log")
        self._cleanup.callback(log.close)
        return log

    def here(self, launch: LaunchOptions) -> LaunchOptions:
        """How a run was started, with the project's own folders where they are for this process."""
        workdir, agents = (
            launch.workdir and self.moved(launch.workdir, launch),
            [self.moved(at, launch) for at in launch.agents],
        )
        return replace(
            launch, workdir=workdir, cwd=self.moved(launch.cwd, launch), agents=tuple(agents), root=self.launch.root
        )

    def moved(self, path: str, launch: LaunchOptions | None) -> str:
        return (
            f"{self.root}{path.removeprefix(launch.root)}"
            if launch and launch.root and inside(path, launch.root)
            else path
        )

    @cached_property
    def paths(self) -> SystemPaths:
        private = (str(self.state), str(user_folder("STATE")), str(user_folder("CONFIG")))
        modules = [str(module.folder) for module in self.modules.all.values()] if self._code else []
        return SystemPaths(
            project=str(self.root) if self.exists else None,
            private=private,
            home=os.path.realpath(os.path.expanduser("~")),
            command_records=str(command_records()),
            loaded=(*modules, *self.launch.agents),
        )

    def stack(self, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        """The outermost layer is the project's. Without a project, it is the agent's."""
        return (Layer("axon.toml", self.settings.policy), *layers) if self.exists or not layers else layers

    @cached_property
    def runs(self) -> Supervisor:
        runs = Supervisor(self.log, self.settings, self.paths, self.stack, self._notify, self._settle)
        self._cleanup.callback(vars(self).pop, "runs", None)
        runs.host = self.host
        if self.settings.otel.enabled or (self.settings.otel.enabled is None and any(map(os.getenv, _COLLECTORS))):
            from axon.views import otel

            runs.observers += filter(None, [otel.observer(self.settings.otel, self.root.name, self._cleanup)])
        if self.is_shared:
            from axon.store.backends.postgres_notify import PgPubSub

            runs.relay = PgPubSub(self.log.database)  # type: ignore[arg-type]
            self._cleanup.callback(runs.relay.close)
        return runs

    def start(self, spec: RunSpec, op: Claim | None = None) -> Run:
        return self.on_loop().runs.start(spec, self.current_launch(), op)

    def current_launch(self) -> LaunchOptions:
        scope = current_scope.get()
        return scope.run.tree.launch if scope else origin.get().launch or self.launch

    async def approve(
        self, id: str, *, by: str = OPERATOR, reason: str | None = None, force: bool = False
    ) -> Result[Any]:
        """Approves a call, and carries its run on. It returns or raises as the request that parked would have."""
        return await self._decide(id, True, by, reason, force)

    async def reject(
        self, id: str, *, by: str = OPERATOR, reason: str | None = None, force: bool = False
    ) -> Result[Any]:
        """Rejects a call, and carries its run on."""
        return await self._decide(id, False, by, reason, force)

    async def resume(self, run_id: str, *, force: bool = False) -> Result[Any]:
        """Carries on a run that was interrupted."""
        from axon.runtime.resume import resume

        return await drain(resume(self, run_id, force=force))

    async def _decide(self, id: str, approved: bool, by: str, reason: str | None, force: bool) -> Result[Any]:
        from axon.runtime.approvals import decide

        return await drain(await decide(self, [id], approved, by, reason, force))

    async def _settle(self, root_id: str) -> None:
        from axon.runtime.approvals import settle

        await settle(self, root_id)

    def _notify(self, run: Run, asked: ApprovalRequested) -> None:
        from axon.runtime.approvals import notify

        notify(self, run, asked)

    def on_loop(self) -> Self:
        if asyncio._get_running_loop() is not self.loop:
            raise ConfigError("Axon cannot be used from a thread or in asyncio.run(). Use `async def` and await.")
        return self


def _written_for_servers(settings: Settings) -> dict[str, str]:
    """The values that the settings give to MCP servers as they stand, and not through a variable."""
    return {
        f"mcp_servers.{server.name}.{key}": text
        for server in settings.mcp_servers
        for key, text in (server.env | server.headers | {"url": server.url}).items()
        if not VARIABLE.search(text)
    }


def _late(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The server's functions, which only a route should pay for importing."""
    return getattr(axon, name)(*args, **kwargs)
