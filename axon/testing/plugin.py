"""The pytest plugin: the fixtures `project`, `model`, `host` and `recording`. It needs no other plugin."""

import inspect
import re
from collections.abc import Callable, Generator
from functools import wraps
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from axon.testing.host import ScriptedHost
    from axon.testing.model import ScriptedModel
    from axon.testing.project import ProjectCopy
    from axon.testing.recording import Recording

_PROJECT = pytest.StashKey["ProjectCopy"]()
_SCRIPTS = pytest.StashKey[list[Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--axon-record", action="store_true", help="ask the real model, in tests that use `recording`")
    parser.addini("axon_project", "the project's folder (default: the nearest axon.toml above each test)")
    parser.addini("axon_skip", "globs of the names that a test's copy of the project leaves out", type="args")


@pytest.fixture
def project(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Generator["ProjectCopy"]:
    """A copy of the project, which is open while an async test runs."""
    from axon.testing.model import ScriptedModel
    from axon.testing.project import ProjectCopy

    config, folder = request.config, tmp_path_factory.mktemp("axon")
    paths = [config.rootpath / named] if (named := config.getini("axon_project")) else request.path.parents
    if not (path := next((at for at in paths if (at / "axon.toml").is_file()), None)):
        pytest.fail(f"No axon.toml is above {request.path}. Set `axon_project` in pytest's settings.", pytrace=False)
    is_live = config.getoption("axon_record") and "recording" in request.fixturenames
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AXON_DATABASE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
            patch.setenv(name, "")  # Empty, so that .env cannot set it either.
        for kind in ("STATE", "DATA", *["CONFIG"] * (not is_live)):
            patch.setenv(f"XDG_{kind}_HOME", str(folder / kind.lower()))
        env, skip = ".env" if is_live else ".env.test", tuple(config.getini("axon_skip"))
        copy = ProjectCopy(path.resolve(), folder / "copy", env=env, skip=skip, model=(model := ScriptedModel()))
        request.node.stash[_PROJECT], request.node.stash[_SCRIPTS] = copy, [copy, model]
        yield copy


@pytest.fixture
def model(project: "ProjectCopy") -> "ScriptedModel":
    """The project's model. A request with no reply, or a reply left over, fails the test."""
    return project.engine  # type: ignore[return-value]


@pytest.fixture
def host(request: pytest.FixtureRequest, project: "ProjectCopy") -> "ScriptedHost":
    """A person at the host. Without it there is none, as under cron."""
    from axon.testing.host import ScriptedHost

    project.host = scripted = ScriptedHost()
    request.node.stash[_SCRIPTS].append(scripted)
    return scripted


@pytest.fixture
def recording(request: pytest.FixtureRequest, project: "ProjectCopy") -> "Recording":
    """In place of `model`: the real model's replies, from `recordings/` beside the test."""
    from axon.testing.recording import Recording

    if (name := re.sub(r"[^\w.-]+", "_", id := request.node.nodeid.partition("::")[2])[:100]) != id:
        name += sha256(id.encode()).hexdigest()[:8]
    path = Path(request.path.parent, "recordings", request.path.stem, f"{name}.json")
    recorded = Recording(path, project.root, live=request.config.getoption("axon_record"))
    project.engine = None if recorded.live else recorded
    project.around_engine = lambda engine: recorded.around(engine, project.secrets.redact)
    request.node.stash[_SCRIPTS].append(recorded)
    return recorded


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """The project opens on whichever event loop runs the test: pytest-asyncio's, anyio's or the one below."""
    __tracebackhide__ = True
    if _PROJECT not in item.stash or not isinstance(item, pytest.Function):
        return (yield)
    test = item.obj
    if inspect.iscoroutinefunction(test):
        item.obj = _inside(item.stash[_PROJECT], test)
    try:
        result = yield
    except Exception as error:
        for fault in (fault for script in item.stash[_SCRIPTS] for fault in script.faults if fault != str(error)):
            error.add_note(fault)
        raise
    finally:
        item.obj = test
    for script in item.stash[_SCRIPTS]:
        script.verify()
    return result


def _inside(project: "ProjectCopy", test: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(test)
    async def opened(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        async with project:
            await test(*args, **kwargs)

    return opened


@pytest.hookimpl
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    __tracebackhide__ = True
    if _PROJECT not in pyfuncitem.stash or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    import asyncio

    wanted = inspect.signature(pyfuncitem.obj).parameters
    asyncio.run(pyfuncitem.obj(**{name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}))
    return True
