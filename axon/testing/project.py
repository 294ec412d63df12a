"""A copy of a project, with state and data of its own."""

import asyncio
import inspect
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from datetime import datetime
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from axon.catalog.config import read_env
from axon.core.errors import ConfigError, clip
from axon.core.ids import OPERATOR, Clock, now_ms, root_of
from axon.core.to_thread import invoke
from axon.runs.stream import Result, drain
from axon.runtime.api import handle, rights
from axon.runtime.api.delivery import check_not_set_aside
from axon.runtime.api.events import send_from_outside
from axon.runtime.api.principal import Principal, act_as
from axon.runtime.api.waiting import Duration, read_due_ms, read_seconds
from axon.runtime.parked import waking
from axon.runtime.project import Project, needs_open
from axon.runtime.resources.definitions import Opener, is_async_generator
from axon.runtime.resources.registry import registry_of
from axon.runtime.start_context import UNNAMED, current_identity
from axon.runtime.supervisor import Supervisor
from axon.store.waiting import events, waits
from axon.testing.run import WatchedRun
from axon.testing.timeline import Timeline

if TYPE_CHECKING:
    from axon.testing.client import Client

LARGEST_COPY = 200 << 20


class ProjectCopy(Project):
    """A project that is copied into `folder`, so that a test changes nothing real.

    Args:
        env: The file that it gets as its `.env`.
        skip: Globs of the names to leave out, beside hidden folders, `node_modules` and virtual environments.
    """

    fires_schedules = False

    def __init__(
        self, path: Path, folder: Path, *, env: str = ".env.test", skip: tuple[str, ...] = (), **options: Any
    ) -> None:
        root = folder.resolve() / path.name
        _copy_project(path, root, skip)
        if (path / env).exists():
            (root / ".env").symlink_to(path / env)
        super().__init__(root, **options)
        self.original = path.resolve()
        self.faults: list[str] = []
        self._real_dotenv = read_env(path / ".env")
        self._timeline = Timeline(self)
        self._fake_resources: dict[str, Opener] = {}

    @cached_property
    def supervisor(self) -> Supervisor:
        supervisor = super().supervisor
        supervisor.observers.append(self._timeline.note_start)
        return supervisor

    def _load(self, cleanup: AsyncExitStack) -> None:
        cleanup.callback(setattr, Clock, "ahead_ms", Clock.ahead_ms)
        super()._load(cleanup)
        self.secrets.scan(self._real_dotenv)  # A file may quote one of its secrets, and a recording must not.
        cleanup.callback(setattr, self, "resources", None)
        resources = registry_of(self)
        resources.report = lambda error: self.faults.append(self.secrets.redact(str(error)))
        for name, opener in self._fake_resources.items():
            resources.fake(name, opener)

    @asynccontextmanager
    async def kept_open(self) -> AsyncIterator[None]:
        """Opens the project for the block, unless a fixture or the test has it open already."""
        if Project.current is not self:
            async with self:
                yield
        elif asyncio.get_running_loop() is self.loop:
            yield
        else:
            raise ConfigError(
                "The test's project is open on another event loop, and a TestClient has a loop of its own. Use one in "
                "a plain `def` test with no async fixture, or use an AsyncClient."
            )

    def _default_caller(self) -> AbstractContextManager[None]:
        """A test that moves the clock or approves a call is the operator. Its application's code gets no such help."""
        return act_as(Principal(OPERATOR)) if current_identity.get() is UNNAMED else nullcontext()

    def _stands_in_for(self, project: Project) -> bool:
        return project.root in (self.original, self.root)

    async def _open_in_place_of(self, project: Project) -> AsyncExitStack | None:
        """An application's own `Project` gets this copy, with the scripted model, the fakes and a log of its own."""
        if not self._stands_in_for(project):
            if project.engine is None and project.launch.model is None:
                raise ConfigError(
                    f"This test's project is {self.original}, so the one at {project.root} would use its real model "
                    "and log. Set `axon_project` in pytest's settings, or give that Project a model= and a state=."
                )
            return None

        async def stop_server() -> None:
            if project._server:
                await project._server.stop()

        async with AsyncExitStack() as stack:
            self._changes_folder = project._changes_folder
            await stack.enter_async_context(self.kept_open())
            stack.push_async_callback(stop_server)
            if project._server:
                project._server.start(self)
                await project._server.until_started()
            return stack.pop_all()

    def verify(self) -> None:
        """Raises `AssertionError` if an assertion failed in a fake, or a resource failed and nobody was told."""
        __tracebackhide__ = True
        if self.faults:
            raise AssertionError("\n".join(self.faults))

    def fake(self, tool: str, body: Callable[..., Any] | object = None) -> list[dict[str, Any]]:
        """Replaces a tool's body with a function, or a value. Its contract and the gate still hold.

        Returns:
            A list that gets the arguments of each call that is let through.
        """
        calls: list[dict[str, Any]] = []

        async def faked(*args: Any, **kwargs: Any) -> Any:
            calls.append(self.tools.find(tool).parameters.name(args, kwargs))
            _raise_if_exception(body)
            try:
                return await invoke(body, *args, **kwargs) if callable(body) else body
            except AssertionError as error:  # The model would be told of it, and the test would pass.
                self.faults.append(f"An assertion failed in the fake of {tool}: {error}")
                raise

        self._fakes = {**self._fakes, tool: faked}  # A fixture runs before the project opens.
        if Project.current is self:
            self.tools.find(tool).body = faked
        return calls

    def fake_resource(self, name: str, fake: Any) -> None:
        """Replaces a resource with a value, an async generator function, or an exception for its opening to raise."""
        if inspect.iscoroutinefunction(fake) and inspect.isfunction(fake):
            raise ConfigError(
                f"The fake of the resource {name!r} is an async function that returns. Have it `yield` its value, or "
                "pass the value itself. If the resource is that function, pass a generator that yields it."
            )

        async def give() -> AsyncIterator[Any]:
            _raise_if_exception(fake)
            yield fake

        opener = fake if is_async_generator(fake) else give
        if Project.current is self:
            registry_of(self).fake(name, opener)
        self._fake_resources[name] = opener  # A fixture runs before the project opens.

    def client(self, headers: dict[str, str] | None = None) -> "Client":
        """An HTTP client for the project's routes, as the operator or with `headers`."""
        from axon.testing.client import Client

        client = Client(self, headers, self._settle_if_runs_wait)
        self._cleanup.push_async_callback(client.aclose)
        return client

    @property
    def runs(self) -> list[WatchedRun]:
        """The test's root runs, the oldest first, however they were started."""
        return [WatchedRun(self, self._timeline, id) for id in self._timeline.latest]

    @needs_open
    async def start_script(self, name: str, args: Mapping[str, Any] | None = None) -> WatchedRun:
        """Runs a script until it ends or waits."""
        __tracebackhide__ = True
        async with self._timeline.raising_failures():
            run = handle.start_script(name, args)
            await self._timeline.settle()
        return WatchedRun(self, self._timeline, run.id)

    @needs_open
    async def advance(self, time: Duration | datetime = 0) -> None:
        """Moves the clock on, by a duration such as "3d" or to a time. Each run wakes at its deadline on the way."""
        __tracebackhide__ = True
        subject = "The time of project.advance"
        if isinstance(time, datetime):
            ms = read_due_ms(time, subject) - now_ms()
        else:
            ms = round(read_seconds(time, subject) * 1000)
        if ms < 0:
            raise ConfigError(f"{subject} cannot be {clip(str(time), 80)}, since the clock only moves forward.")
        async with self._timeline.raising_failures():
            await self._timeline.advance(ms)

    @needs_open
    async def send(self, name: str, data: Any = None, key: str | None = None) -> Result[Any] | None:
        """Sends an event, and lets the runs go on. It gives the result of the run that takes it, if that ends."""
        __tracebackhide__ = True
        async with self._timeline.raising_failures():
            await self._timeline.settle()
            event, is_new = await send_from_outside(self, name, data, key, sender=handle.principal())
            await self._timeline.settle()
        if not is_new:
            return None
        check_not_set_aside(self, event)
        run_id = events.latest(self.log, event).run_id
        if not (run_id and rights.may_act_on(self.log, run_id)):
            return None
        return await self._result_if_ended(root_of(run_id))

    @needs_open
    async def answer(self, id: str, value: Any, *, by: str = OPERATOR) -> Result[Any] | None:
        """Answers a question, and lets the runs go on. It gives the result of the run that asked, if that ends."""
        __tracebackhide__ = True
        async with self._timeline.raising_failures():
            root_id = waking.answer(self, id, value, by=rights.check_answerer(self.log, id, by))
            await self._timeline.settle()
        return await self._result_if_ended(root_id)

    async def _result_if_ended(self, root_id: str) -> Result[Any] | None:
        run = self._timeline.latest[root_id]
        return await drain(run) if run.done.done() and not run.error else None

    async def _settle_if_runs_wait(self) -> None:
        """Wakes the runs that a route has sent an event to. A test with no waits may want to see a run at work."""
        if waits.any_beside_approvals(self.log):
            await self._timeline.settle()


def _raise_if_exception(fake: object) -> None:
    if isinstance(fake, BaseException) or (isinstance(fake, type) and issubclass(fake, BaseException)):
        raise fake


def _copy_project(source: Path, target: Path, skip: tuple[str, ...]) -> None:
    globs = (*skip, "node_modules", "__pycache__")
    copied_bytes = 0

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_out(Path(folder, name))]

    def is_left_out(path: Path) -> bool:
        is_dotenv = path.parent == source and path.name.startswith(".env")
        is_hidden_folder = path.name.startswith(".") and not os.path.isfile(path)
        is_virtual_environment = os.path.exists(path / "pyvenv.cfg")
        is_skipped = any(fnmatch(path.name, glob) for glob in globs)
        holds_the_copy = target.is_relative_to(path)
        return is_dotenv or is_hidden_folder or is_virtual_environment or is_skipped or holds_the_copy

    def copy_file(file: str, destination: str) -> None:
        nonlocal copied_bytes
        copied_bytes += os.path.getsize(file)
        if copied_bytes > LARGEST_COPY:
            raise ConfigError(
                f"{source} holds over {LARGEST_COPY >> 20} MiB, which each test would copy. "
                "Name what to leave out under `axon_skip` in pytest's settings."
            )
        if os.path.isfile(file):
            shutil.copy2(file, destination)

    # Links are followed, or a test would write through them.
    shutil.copytree(source, target, ignore=left_out, copy_function=copy_file, ignore_dangling_symlinks=True)
