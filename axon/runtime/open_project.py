"""The parts of the project that is open, as the rest of Axon uses them. `axon.Project` loads them."""

import asyncio
import os
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from axon.catalog.config import Where, command_records, user_folder
from axon.catalog.imports import Globals
from axon.catalog.modules import Modules
from axon.catalog.prompts import Prompts
from axon.catalog.scripts import Scripts
from axon.catalog.skills import Skills
from axon.catalog.tools import Tools
from axon.core.entries import LaunchOptions, WaitSummary
from axon.core.errors import ConfigError
from axon.core.ids import OPERATOR
from axon.core.secrets.masking import Secrets
from axon.core.settings import Settings, read_duration
from axon.engines.base import Engine
from axon.gate.gate import Gate
from axon.models.registry import Models
from axon.policy.files import SystemPaths, inside
from axon.policy.rules import Layer
from axon.runs.durable.claim import Claim
from axon.runs.host import Host
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.runs.spec import RunSpec
from axon.runs.sync_calls import SyncCalls
from axon.runs.tree import RunServices
from axon.runtime.start_context import DEFAULT_CONTEXT, StartContext
from axon.runtime.supervisor import Supervisor
from axon.store.backends.connect import connect
from axon.store.log import Log
from axon.turn.agent import Agents
from axon.turn.context.history import Histories
from axon.turn.services import TurnServices, load_hooks

if TYPE_CHECKING:
    from axon.runtime.resources.registry import Registry

_COLLECTOR_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class OpenProject(ABC):
    """A project's settings, catalog, log and gate, and the way to start a run in it."""

    current: ClassVar["OpenProject | None"] = None  # A process has one open at a time.

    root: Path
    exists: bool  # With False, `root` is only the caller's folder, and nothing in it is loaded.
    state: Path  # The folder for the log.
    launch: LaunchOptions  # For the runs that are given none.
    engine: Engine | None  # If it is set, it answers every request.
    host: Host | None
    owns_process: bool  # Nothing else in the process needs the event loop.
    background_runs: set["asyncio.Future[None]"]  # They must end before the project closes.

    # Once these are set, code that has lost its caller is refused: see `runtime/caller.py`.
    has_principals = False  # It has had a caller with a name or a context.
    names_callers = False  # The program around it has used `acting_as`.
    fires_schedules = True  # When its server is mounted.

    loop: asyncio.AbstractEventLoop
    settings: Settings
    where: Where  # Gives the place of a key in axon.toml.
    secrets: Secrets
    database_url: str
    models: Models
    resources: "Registry | None" = None  # It is made at first use.
    _cleanup: AsyncExitStack

    # These are not set in a project that was opened with `code=False`.
    has_code: bool
    globals: Globals
    modules: Modules
    skills: Skills
    tools: Tools
    prompts: Prompts
    scripts: Scripts
    agents: Agents
    gate: Gate

    @abstractmethod
    def _notify(self, run: Run, wait: WaitSummary) -> None:
        """Announces an approval or a question that has been stored."""

    @abstractmethod
    async def _take_locks(self, run: Run) -> None:
        """Takes the locks of an exclusive run."""

    @abstractmethod
    def _wake(self, root_id: str, host: Host | None) -> bool:
        """Carries on a stopped run that a turn waits for, if it is due. Returns whether it was."""

    @abstractmethod
    def _start_root(self, spec: RunSpec, launch: LaunchOptions, context: StartContext) -> Run:
        """Starts a root run, or resumes an interrupted one in its place."""

    @property
    def is_shared(self) -> bool:
        """Whether the log is in Postgres, where other machines may use it too."""
        return bool(self.database_url)

    @cached_property
    def log(self) -> Log:
        log = Log(connect(self.database_url, self.state), self.secrets)
        self._cleanup.callback(delattr, self, "log")
        self._cleanup.callback(log.close)
        return log

    @cached_property
    def paths(self) -> SystemPaths:
        modules = [str(module.folder) for module in self.modules.all.values()] if self.has_code else []
        return SystemPaths(
            project=str(self.root) if self.exists else None,
            private=(str(self.state), str(user_folder("STATE")), str(user_folder("CONFIG"))),
            home=os.path.realpath(os.path.expanduser("~")),
            command_records=str(command_records()),
            loaded=(*modules, *self.launch.agents),
        )

    @cached_property
    def supervisor(self) -> Supervisor:
        expires = self.settings.approvals.expires
        services = RunServices(
            log=self.log,
            paths=self.paths,
            sync_calls=SyncCalls(),
            approval_seconds=read_duration(expires) if expires else 0,
            announce=self._notify,
            take_locks=self._take_locks,
        )
        supervisor = Supervisor(services, self.settings, self.with_project_policy, self.host)
        self._cleanup.callback(delattr, self, "supervisor")
        supervisor.observers.append(self._note_caller)
        self._add_telemetry(supervisor)
        if self.is_shared:
            from axon.store.backends.postgres_notify import PgPubSub

            supervisor.pubsub = PgPubSub(self.log.database)  # type: ignore[arg-type]
            self._cleanup.callback(supervisor.pubsub.close)
        return supervisor

    @cached_property
    def turn_services(self) -> TurnServices:
        self._cleanup.callback(delattr, self, "turn_services")
        return TurnServices(
            gate=self.gate,
            load_hooks=cache(partial(load_hooks, self.root if self.exists else None, self.globals)),
            histories=Histories(),
            state=self.state,
            shared_log=lambda: self.log if self.is_shared else None,
            start=self.start,
            check_not_parked=lambda thread, root_id: self.supervisor.check_not_parked(thread, root_id),
            wake=self._wake,
            relocate_path=self.relocate_path,
        )

    def _note_caller(self, run: Run) -> None:
        if run.thread.principal != OPERATOR or run.tree.launch.context:
            self.has_principals = True

    def _add_telemetry(self, supervisor: Supervisor) -> None:
        otel = self.settings.otel
        if otel.enabled or (otel.enabled is None and any(map(os.getenv, _COLLECTOR_VARIABLES))):
            from axon.views.otel import observer

            if made := observer(otel, self.root.name, self._cleanup):
                supervisor.observers.append(made)

    def check(self) -> None:
        """Raises for settings that name what is not there."""
        self.agents.check(self.settings.policy, self.where)
        scripts = {"approvals": self.settings.approvals.notify, "questions": self.settings.questions.notify}
        for table, notify in scripts.items():
            try:
                if notify:
                    self.scripts.index.find(notify)
            except ConfigError as error:
                raise ConfigError(f"{self.where((table, 'notify'))}: {error}") from None

    def start(self, spec: RunSpec, context: StartContext = DEFAULT_CONTEXT, claim: Claim | None = None) -> Run:
        """Starts a run below the current one, or a root run if there is none. Only that uses `context`."""
        self.check_loop()
        if above := current_scope.get():
            return self.supervisor.start_child(above, spec, claim)
        return self._start_root(spec, context.launch or self.launch, context)

    def current_launch(self) -> LaunchOptions:
        scope = current_scope.get()
        if scope is None:
            return self.launch
        launch = scope.run.tree.launch
        if launch.evaluation and (model := next(filter(None, (run.spec.model for run in scope.run.lineage)), None)):
            return replace(launch, model=model)
        return launch

    def check_loop(self) -> None:
        if asyncio._get_running_loop() is not self.loop:
            raise ConfigError("Axon cannot be used from a thread or in asyncio.run(). Use `async def` and await.")

    def with_project_policy(self, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        """The outermost layer is the project's. Without a project, it is the agent's."""
        if layers and not self.exists:
            return layers
        return (Layer("axon.toml", self.settings.policy), *layers)

    def relocate_launch(self, launch: LaunchOptions) -> LaunchOptions:
        """How a run was started, with the project's own folders where they are for this process."""
        return replace(
            launch,
            workdir=launch.workdir and self.relocate_path(launch.workdir, launch),
            cwd=self.relocate_path(launch.cwd, launch),
            agents=tuple(self.relocate_path(folder, launch) for folder in launch.agents),
            root=self.launch.root,
        )

    def relocate_path(self, path: str, launch: LaunchOptions | None) -> str:
        """A path of a run that may have started in another copy of the project, as it is in this one."""
        if launch and launch.root and inside(path, launch.root):
            return f"{self.root}{path.removeprefix(launch.root)}"
        return path


def current_project() -> OpenProject:
    if OpenProject.current is None:
        raise ConfigError("No project is open. Use `axon run`, or `async with axon.Project(path):`.")
    return OpenProject.current
