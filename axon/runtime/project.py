"""`axon.Project`: opens a project in this process, loads its parts, and closes it again."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, chdir, nullcontext
from functools import cache, partial, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

from msgspec import UNSET

import axon
from axon.catalog import policy
from axon.catalog.agents import folders
from axon.catalog.config import find_project, read_env, read_settings, read_user_settings, user_folder
from axon.catalog.imports import Globals, importable
from axon.catalog.modules import Modules
from axon.catalog.prompts import Prompts
from axon.catalog.scripts import Scripts
from axon.catalog.skills import Skills
from axon.catalog.tools import Tools
from axon.contracts.parse import parse
from axon.core.entries import LaunchOptions, WaitSummary
from axon.core.env import VARIABLE
from axon.core.errors import ConfigError, Interrupted, redactors
from axon.core.ids import OPERATOR, root_of
from axon.core.project.folder import in_place_of_chdir
from axon.core.secrets.masking import Secrets
from axon.core.settings import Budget, Settings
from axon.engines.base import Engine
from axon.gate.gate import Gate
from axon.gate.judge import Judge
from axon.models.registry import Models
from axon.runs.debugging import breakpoints
from axon.runs.host import Host
from axon.runs.patches import stdio
from axon.runs.patches.tasks import install_task_factory
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runs.stream import Result, drain
from axon.runtime import exclusive
from axon.runtime.caller import check_named, keeps_caller
from axon.runtime.open_project import OpenProject
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext, current_identity
from axon.runtime.start_script import define_args
from axon.runtime.tool_proxy import ToolProxy, proxy_for_prompt, route_to_gate, tool_globals
from axon.runtime.unattended import in_place
from axon.store import disabled_modules, queries
from axon.toolbox.mcp.server import close_all
from axon.turn.agent import Agents

if TYPE_CHECKING:
    from axon.server.mounted import MountedServer

PathLike = str | os.PathLike[str]
ROUTE_GLOBALS = ("define_event_handler", "read_body", "send_chat", "send_stream")
Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def needs_open(method: Method) -> Method:
    """For a method that only an open project can answer, on its own event loop. It acts for whoever calls it."""

    @wraps(method)
    async def checked(self: "Project", /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        project = self.effective()
        if OpenProject.current is not project:
            raise ConfigError(
                f"project.{method.__name__} needs the project at {self.root} to be open. "
                "Call it inside `async with project:`."
            )
        project.check_loop()
        with self._default_caller():
            return await method(project, *args, **kwargs)

    return cast(Method, keeps_caller(checked))


class Project(OpenProject):
    """A project to use as `async with axon.Project(path):`. The handle works inside the block.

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
        chdir: With False, the process stays in its working folder.
    """

    stand_in: ClassVar["Project | None"] = None  # During a test, the kit's copy. It may open in another's place.

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        state: PathLike | None = None,
        model: str | Engine | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        host: Host | None = None,
        workdir: PathLike | None = None,
        any_lifecycle: bool = False,
        agents: PathLike | None = None,
        alone: bool = False,
        code: bool = True,
        chdir: bool = True,
    ) -> None:
        found = None if alone else find_project(path)
        cwd = Path.cwd()
        self.exists = found is not None
        self.root = found or cwd
        default_state = found / ".agent" if found else user_folder("STATE")
        self.state = Path(state or default_state).expanduser().resolve()
        self.engine = None if isinstance(model, str) else model
        given_agents = Path(agents).resolve() if agents else None
        self.launch = LaunchOptions(
            workdir=str(Path(workdir).resolve()) if workdir else None,
            model=model if isinstance(model, str) else None,
            any_lifecycle=any_lifecycle,
            cwd=str(cwd),
            agents=folders(given_agents, project=found, cwd=None if alone else cwd),
            root=str(found or ""),
        )
        self.host = host
        self.has_code = code
        self.secrets = Secrets()
        self.database_url = ""
        self.background_runs = set()
        self.owns_process = False
        self.validate_on_open = True  # One that is only looked at opens in spite of a bad rule, to help mend it.
        self.around_engine: Callable[[Engine], Engine] = lambda engine: engine  # For a recorder.
        self._may_use_postgres = self.exists and not state
        self._fakes = tools or {}
        self._changes_folder = chdir
        self._server: MountedServer | None = None
        self._borrowed: AsyncExitStack | None = None  # Set while the stand-in is open in its place.

    async def __aenter__(self) -> Self:
        stand_in = Project.stand_in
        if stand_in and stand_in is not self and (borrowed := await stand_in._open_in_place_of(self)):
            self._borrowed = borrowed
            return self
        if OpenProject.current:
            raise ConfigError(f"A process has one project open at a time. Close {OpenProject.current.root} first.")
        async with AsyncExitStack() as cleanup:
            self._cleanup = cleanup
            OpenProject.current = self
            identity = current_identity.get()
            self.has_principals = self.names_callers = identity.is_named and identity.principal != OPERATOR
            cleanup.callback(setattr, OpenProject, "current", None)
            self._load(cleanup)
            user_settings = read_user_settings()
            self._cleanup = cleanup.pop_all()
        self.models = Models(self.settings, user_settings, self.secrets, self._cleanup, self.around_engine, self.where)
        if self._server:
            try:
                self._server.start(self)
                await self._server.until_started()
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if borrowed := self._borrowed:
            self._borrowed = None
            await borrowed.aclose()
            return
        async with self._cleanup:
            self._cleanup.push_async_callback(self._close_resources)  # After the runs, and before all else.
            if self._server:
                await self._server.stop()
            if self.background_runs:
                await asyncio.wait(self.background_runs)
            if "supervisor" in vars(self):  # It is made at first use, along with the log.
                await self.supervisor.stop_all(Interrupted("The project was closed."))

    def effective(self) -> "Project":
        """This project or, during a test, the copy that stands in for it."""
        stand_in = Project.stand_in
        return stand_in if stand_in and stand_in._stands_in_for(self) else self

    def _default_caller(self) -> AbstractContextManager[None]:
        """Names the caller of this object's methods, where nobody has. Only the test kit has one."""
        return nullcontext()

    def _stands_in_for(self, project: "Project") -> bool:
        return False

    async def _open_in_place_of(self, project: "Project") -> AsyncExitStack | None:
        """For a stand-in. It returns what closes it again, or None if that project is to open itself."""
        return None

    def asgi(self) -> "MountedServer":
        """The whole server, to mount in a Starlette or FastAPI application. It serves while the project is open."""
        if self._server is None:
            from axon.server.mounted import MountedServer  # The one import from a higher package.

            server = MountedServer(self)
            project = self.effective()
            if OpenProject.current is project and (project is self or self._borrowed):
                project.check_loop()
                server.start(project)
            self._server = server
        return self._server

    @needs_open
    async def approve(
        self,
        id: str,
        *,
        by: str = OPERATOR,
        reason: str | None = None,
        force: bool = False,
        done: bool = False,
        result: Any = UNSET,
    ) -> Result[Any]:
        """Approves a call, and resumes its run. It returns or raises as the request that parked would have.

        With `done`, a call that was cut off is not repeated: it took effect, and returned `result`.
        """
        from axon.runtime.api import rights
        from axon.runtime.parked import approvals

        rights.check_operator("approve a call")
        run = await approvals.decide(
            self, [id], approved=True, by=by, reason=reason, force=force, done=done, result=result
        )
        return await drain(run)

    @needs_open
    async def reject(
        self, id: str, *, by: str = OPERATOR, reason: str | None = None, force: bool = False
    ) -> Result[Any]:
        """Rejects a call, and resumes its run."""
        from axon.runtime.api import rights
        from axon.runtime.parked import approvals

        rights.check_operator("reject a call")
        return await drain(await approvals.decide(self, [id], approved=False, by=by, reason=reason, force=force))

    @needs_open
    async def resume(
        self,
        run_id: str,
        *,
        force: bool = False,
        retry_failed: bool = False,
        max_tokens: int = 0,
        max_cost: float = 0,
        timeout: float = 0,
    ) -> Result[Any]:
        """Resumes a run that was interrupted or has failed, and reuses its finished work.

        Args:
            force: Goes on past a divergence.
            retry_failed: Also retries the failures that the script caught, and then goes on as `force` does.
            max_tokens: The run's new budget. With 0, it keeps the one that it had.
            max_cost: The same, in dollars.
            timeout: The same, in seconds.
        """
        from axon.runtime import resume
        from axon.runtime.api import rights

        given = {"max_tokens": max_tokens, "max_cost_usd": max_cost, "max_seconds": timeout}
        limits = parse(given, Budget, lambda _: "project.resume")
        rights.check_run(self.log, run_id)
        if force or retry_failed or any(given.values()):
            rights.check_operator("force a resume, retry what was caught, or change a budget")
        if axon.principal != OPERATOR:
            self.supervisor.check_room(DEFAULT_CONTEXT)
        options = resume.ResumeOptions(force=force, retry_failed=retry_failed, limits=limits)
        return await drain(resume.resume(self, run_id, options))

    @needs_open
    async def check_resume(self, run_id: str) -> None:
        """Replays a stopped run against the present code, and raises what would stop it. Nothing is written."""
        from axon.runtime.api import rights
        from axon.runtime.parked import rehearsal

        rights.check_run(self.log, run_id)
        if error := await rehearsal.check(self, root_of(queries.run(self.log, run_id).id)):
            raise error

    @needs_open
    async def answer(self, id: str, value: Any, *, by: str = OPERATOR) -> Result[Any] | None:
        """Answers a question, and resumes its run. It returns or raises as the request that parked would have.

        It gives None if the run is going on already, here or in another process, which then has the answer.
        """
        from axon.runtime.api import rights
        from axon.runtime.parked import waking

        by = rights.check_answerer(self.log, id, by)
        run = await waking.carry_on(self, waking.answer(self, id, value, by=by), DEFAULT_CONTEXT)
        return await drain(run) if run else None

    @needs_open
    async def send(self, name: str, data: Any = None, key: str | None = None) -> Result[Any] | None:
        """Sends an event, and resumes the run that takes it. It returns or raises as the request that parked would.

        It gives None if no parked run takes the event, or if that run is another principal's. An event that does not
        fit is a `ConfigError`.
        """
        from axon.runtime.api.delivery import deliver
        from axon.runtime.api.events import send_from_outside

        event, is_new = await send_from_outside(self, name, data, key, sender=axon.principal)
        return await deliver(self, event) if is_new else None

    @needs_open
    async def resume_due(self) -> dict[str, Result[Any] | BaseException]:
        """Resumes each parked run whose wait is over. By run id, it gives the result, or the error such as `Parked`."""
        from axon.runtime.api import rights
        from axon.runtime.parked.mended import restore_stranded
        from axon.runtime.unattended import due

        rights.check_operator("resume all that is due")
        stranded = await restore_stranded(self)
        runs = await due.resume_all_due(self, DEFAULT_CONTEXT)
        return {**stranded, **{run.id: run.error or await drain(run) for run in runs}}

    async def _close_resources(self) -> None:
        try:
            if self.resources:
                await self.resources.close()
        finally:
            self.resources = None

    def _notify(self, run: Run, wait: WaitSummary) -> None:
        from axon.runtime.parked.notify import notify

        notify(self, run, wait)

    async def _take_locks(self, run: Run) -> None:
        from axon.runtime.unattended import due

        await exclusive.take_locks(run, partial(due.settle, self))

    def _wake(self, root_id: str, host: Host | None) -> bool:
        from axon.runtime.steering.waking import wake

        return wake(self, root_id, host)

    def _start_root(self, spec: RunSpec, launch: LaunchOptions, context: StartContext) -> Run:
        check_named()
        return in_place.start_or_resume(self, spec, launch, context)

    def _load(self, cleanup: AsyncExitStack) -> None:
        # With no project, whatever lies in the caller's folder is nobody's to load.
        home = self.root if self.exists else self.state / "no-project"
        self._take_over_process(cleanup)
        self._load_settings(home, cleanup)
        if self.has_code:
            self._load_catalog(home, cleanup)
            self._load_agents(cleanup)
            self._build_gate(home)
            if self.validate_on_open:
                self.check()
            for name, fake in self._fakes.items():
                self.tools.find(name).body = fake

    def _take_over_process(self, cleanup: AsyncExitStack) -> None:
        """Makes the process-wide changes that runs need, until the project closes."""
        cleanup.enter_context(chdir(self.root) if self._changes_folder else in_place_of_chdir(self.root))
        self.loop = asyncio.get_running_loop()
        cleanup.enter_context(install_task_factory(self.loop))
        cleanup.callback(stdio.restore)
        cleanup.enter_context(breakpoints.install(self.loop))
        redactors.append(self.secrets.redact)
        cleanup.callback(redactors.clear)

    def _load_settings(self, home: Path, cleanup: AsyncExitStack) -> None:
        dotenv = read_env(home / ".env")
        for name, value in dotenv.items():
            if name.encode() not in os.environb:  # As bytes, since cron's locale may not hold the text.
                os.environb[name.encode()] = value.encode()
                cleanup.callback(os.environb.pop, name.encode(), None)
        if self._may_use_postgres:
            self.database_url = os.environ.get("AXON_DATABASE_URL", "").strip()
        if self.exists:
            self.settings, self.where = read_settings(home / "axon.toml", Settings)
        else:
            self.settings = Settings()
            self.where = str
        self.secrets.load(self.settings.secrets, os.environ, dotenv)
        self.secrets.scan(_literal_server_values(self.settings))

    def _load_catalog(self, home: Path, cleanup: AsyncExitStack) -> None:
        """Indexes the project's files, makes its code importable, and gives that code its globals."""
        self.globals = Globals()
        self.modules = Modules(
            home, self.settings.modules, self.where, self.secrets, lambda: disabled_modules.disabled(self.log)
        )
        cleanup.enter_context(importable(home, list(self.modules.all.values()), self.globals, self.owns_process))
        self.skills = Skills([home / "src" / "skills", user_folder("CONFIG") / "skills"], self.modules)
        self.tools = Tools(home, self.modules, self.globals, route_to_gate, self.skills)
        self.prompts = Prompts(home, self.modules, partial(_global_of_prompt, self.tools))
        self.scripts = Scripts(home, self.modules, self.globals)
        self.globals.add({"axon": axon, "define_args": define_args})
        self.globals.add({name: partial(_call_lazily, name) for name in ROUTE_GLOBALS})
        self.globals.add(tool_globals(self.tools))

    def _load_agents(self, cleanup: AsyncExitStack) -> None:
        """Loads the agents, and with them the names of the MCP servers."""
        self.agents = Agents(
            root=self.root if self.exists else None,
            default=self.settings,
            where=self.where,
            launch=self.launch,
            tools=self.tools,
            prompts=self.prompts,
            skills=self.skills,
            modules=self.modules,
            secrets=self.secrets,
        )
        self.globals.add({name: ToolProxy(name, self.tools.by_id) for name in self.tools.servers})
        cleanup.push_async_callback(close_all, self.agents.servers)

    def _build_gate(self, home: Path) -> None:
        load_hook = cache(partial(policy.load_hook, home, self.globals))
        self.gate = Gate(Judge(load_hook, self.modules.disabled), self.settings.retry)


def _literal_server_values(settings: Settings) -> dict[str, str]:
    """The values that the settings give to MCP servers as they stand, and not through a variable."""
    return {
        f"mcp_servers.{server.name}.{key}": text
        for server in settings.mcp_servers
        for key, text in (server.env | server.headers | {"url": server.url}).items()
        if not VARIABLE.search(text)
    }


def _global_of_prompt(tools: Tools, name: str) -> object:
    """What a name that is no variable stands for in a template: the caller, a tool, or None."""
    if name == "axon":
        return SimpleNamespace(principal=axon.principal, context=axon.context)
    return proxy_for_prompt(tools, name)


def _call_lazily(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls one of the server's functions, which only a route should pay for importing."""
    return getattr(axon, name)(*args, **kwargs)
