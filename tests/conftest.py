"""The fixtures that every test can use, and the choice of the store that it runs on."""

import os
import re
import signal

import pytest
from hypothesis import settings

from tests.support import postgres
from tests.support.clock import advance as advance
from tests.support.folder import Folder
from tests.support.provider import Provider
from tests.support.sdk_types import anthropic_faults
from tests.support.website import site as site

# A shell starts a background job with SIGINT ignored, and our processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("long", deadline=None, database=None, max_examples=20_000)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test may find a real key, a real provider or the user's own state."""
    for name in list(os.environ):
        if re.search(
            r"^AXON_(PROJECT|TOKEN|DATABASE)|_API_KEY$|_AUTH_TOKEN$|_BASE_URL$|_API_BASE$|^(OTEL|AZURE|OPENAI|OLLAMA)_",
            name,
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def model():
    provider = Provider()
    yield provider
    provider.close()
    provider.verify()
    for body in provider.messages_requests:
        assert anthropic_faults(body) == []


def pytest_addoption(parser):
    parser.addoption("--store", choices=["sqlite", "postgres"], help="run every test on that store")


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        stores = stores_for(metafunc)
        if stores != ["sqlite"]:
            metafunc.parametrize("store", stores, indirect=True)


def stores_for(metafunc):
    """A test's own mark comes first, then --store. Otherwise those marked `stores` run on both, the rest on SQLite."""
    marks = [mark.name for mark in metafunc.definition.iter_markers()]
    for mark in marks:
        if mark in ("sqlite", "postgres"):
            return [mark]
    if chosen := metafunc.config.getoption("store"):
        return [chosen]
    return ["sqlite", "postgres"] if "stores" in marks else ["sqlite"]


@pytest.fixture(scope="session")
def cluster():
    if not postgres.PROGRAMS:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("POSTGRES IS NOT INSTALLED, so it is not tested")
    with postgres.Cluster() as started:
        yield started


@pytest.fixture
def store(request, isolated, monkeypatch):
    if getattr(request, "param", "sqlite") == "sqlite":
        yield "sqlite"
        return
    with request.getfixturevalue("cluster").database() as url:
        monkeypatch.setenv("AXON_DATABASE_URL", url)
        yield "postgres"


@pytest.fixture
def project(tmp_path, model, store):
    folder = Folder(tmp_path.resolve() / "agent", model)
    yield folder
    for server in folder.servers:
        server.close()
    for process in folder.processes:
        with process:
            process.kill()
