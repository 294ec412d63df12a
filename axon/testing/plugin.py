"""The pytest plugin: the fixtures `project`, `model`, `host` and `recording`. It needs no other plugin."""

import inspect
import re
from collections.abc import Callable, Generator
from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import partial, wraps
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from axon.testing.event_loop import EventLoop
    from axon.testing.host import ScriptedHost
    from axon.testing.model import ScriptedModel
    from axon.testing.project import ProjectCopy
    from axon.testing.recording import Recording

_PROJECT = pytest.StashKey["ProjectCopy"]()
_LOOP: "pytest.StashKey[EventLoop]" = pytest.StashKey()
# Whatever has `faults` and `verify()`, to be checked when the test ends.
_TO_VERIFY = pytest.StashKey[list[Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--axon-record", action="store_true", help="ask the real model, in tests that use `recording`")
    parser.addini("axon_project", "the project's folder (default: the nearest axon.toml above each test)")
    parser.addini("axon_skip", "globs of the names that a test's copy of the project leaves out", type="args")


@pytest.fixture
def _axon_loop(request: pytest.FixtureRequest) -> Generator[None]:
    """The test's event loop. A test that has this fixture uses the kit, which the name `project` does not prove."""
    from axon.testing.event_loop import EventLoop

    loop = request.node.stash[_LOOP] = EventLoop()
    yield
    loop.close()


@pytest.fixture
def project(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, _axon_loop: None
) -> Generator["ProjectCopy"]:
    """A copy of the project, which is open while an async test runs. It stands in for an application's own."""
    from axon.runtime.project import Project
    from axon.testing.model import ScriptedModel
    from axon.testing.project import ProjectCopy

    if Project.current:
        pytest.fail(
            f"A fixture has opened {Project.current.root} before this test's copy was made, so it has its real model "
            "and log. Give that fixture the parameter `project`, and the scope of one test.",
            pytrace=False,
        )
    config = request.config
    folder = tmp_path_factory.mktemp("axon")
    path = _find_project(request)
    is_live = config.getoption("axon_record") and "recording" in request.fixturenames
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AXON_DATABASE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
            patch.setenv(name, "")  # It is set to nothing, so that .env cannot set it either.
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        patch.setenv("XDG_DATA_HOME", str(folder / "data"))
        if not is_live:  # A real model may need the user's own settings.
            patch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
        model = ScriptedModel()
        env = ".env" if is_live else ".env.test"
        copy = ProjectCopy(path, folder / "copy", env=env, skip=tuple(config.getini("axon_skip")), model=model)
        request.node.stash[_PROJECT] = copy
        request.node.stash[_TO_VERIFY] = [copy, model]
        patch.setattr(Project, "stand_in", copy)
        yield copy


def _find_project(request: pytest.FixtureRequest) -> Path:
    """The folder that `axon_project` names, or else the nearest one above the test that has an axon.toml."""
    named = request.config.getini("axon_project")
    candidates = [request.config.rootpath / named] if named else list(request.path.parents)
    for folder in candidates:
        if (folder / "axon.toml").is_file():
            return folder.resolve()
    pytest.fail(f"No axon.toml is above {request.path}. Set `axon_project` in pytest's settings.", pytrace=False)


@pytest.fixture
def model(project: "ProjectCopy") -> "ScriptedModel":
    """The project's model. A request with no reply, or a reply left over, fails the test."""
    return project.engine  # type: ignore[return-value]


@pytest.fixture
def host(request: pytest.FixtureRequest, project: "ProjectCopy") -> "ScriptedHost":
    """A person at the host. Without it there is none, as under cron."""
    from axon.testing.host import ScriptedHost

    scripted = ScriptedHost()
    project.host = scripted
    request.node.stash[_TO_VERIFY].append(scripted)
    return scripted


@pytest.fixture
def recording(request: pytest.FixtureRequest, project: "ProjectCopy") -> "Recording":
    """In place of `model`: the real model's replies, from `recordings/` beside the test."""
    from axon.testing.recording import Recorder, Recording

    test_name = request.node.nodeid.partition("::")[2]
    name = re.sub(r"[^\w.-]+", "_", test_name)[:100]
    if name != test_name:  # The digest keeps apart tests whose names differ only in what was replaced.
        name += sha256(test_name.encode()).hexdigest()[:8]
    path = Path(request.path.parent, "recordings", request.path.stem, f"{name}.json")
    recorded = Recording(path, project.root, live=request.config.getoption("axon_record"))
    project.engine = None if recorded.live else recorded
    project.around_engine = lambda engine: Recorder(engine, recorded, project.secrets.redact)
    request.node.stash[_TO_VERIFY].append(recorded)
    return recorded


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    """Runs an async fixture of a test that no other plugin has taken, with the project open."""
    __tracebackhide__ = True
    function = fixturedef.func
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    if not (is_async and fixturedef.scope == "function" and "_axon_loop" in request.fixturenames):
        return (yield)
    if request.node.get_closest_marker("asyncio") or "anyio_backend" in request.fixturenames:
        return (yield)
    for name in ("project", "host", "recording"):  # They set up what the project opens with.
        if name in request.fixturenames:
            request.getfixturevalue(name)
    loop = request.node.stash[_LOOP]
    opening = partial(_open_for_fixture, request)
    fixture = loop.as_sync_fixture(getattr(function, "__func__", function), before=opening)
    with pytest.MonkeyPatch.context() as patch:
        # pytest binds a method again, to the instance that the test has.
        patch.setattr(fixturedef, "func", fixture.__get__(function.__self__) if inspect.ismethod(function) else fixture)
        return (yield)


def _open_for_fixture(request: pytest.FixtureRequest) -> None:
    """Has the project open until that fixture has been torn down."""
    loop = request.node.stash[_LOOP]
    stack = AsyncExitStack()
    context = copy_context()
    loop.run(stack.enter_async_context(request.node.stash[_PROJECT].kept_open()), context)
    request.addfinalizer(lambda: loop.run(stack.aclose(), context))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Runs a test inside its project, and verifies the scripted answers afterwards.

    The project opens on whichever event loop runs the test: pytest-asyncio's, anyio's or the one below.
    """
    __tracebackhide__ = True
    if _PROJECT not in item.stash or not isinstance(item, pytest.Function):
        return (yield)
    test = item.obj
    if inspect.iscoroutinefunction(test):
        item.obj = _with_project_open(item.stash[_PROJECT], test)
    try:
        result = yield
    except Exception as error:
        faults = [fault for scripted in item.stash[_TO_VERIFY] for fault in scripted.faults]
        for fault in faults:
            if fault != str(error):
                error.add_note(fault)
        raise
    finally:
        item.obj = test
    for scripted in item.stash[_TO_VERIFY]:
        scripted.verify()
    return result


def _with_project_open(project: "ProjectCopy", test: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(test)
    async def opened(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        async with project.kept_open():
            await test(*args, **kwargs)

    return opened


@pytest.hookimpl
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs an async test that no other plugin has taken."""
    __tracebackhide__ = True
    if _PROJECT not in pyfuncitem.stash or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    wanted = inspect.signature(pyfuncitem.obj).parameters
    arguments = {name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}
    pyfuncitem.stash[_LOOP].run(pyfuncitem.obj(**arguments))
    return True
