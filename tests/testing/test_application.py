"""The test kit, in the tests of an application that has its own `axon.Project`."""

import re

import pytest

from tests.support.kit import run_pytest

APP = """
    from contextlib import asynccontextmanager
    from pathlib import Path

    from fastapi import FastAPI

    import axon

    project = axon.Project(Path(__file__).parent, chdir=False)

    @asynccontextmanager
    async def lifespan(app):
        async with project:
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/agent", project.asgi())

    @app.get("/ask")
    async def ask():
        with axon.acting_as("ann"):
            return (await axon.request("Hi")).text
"""
TESTS = """
    import asyncio

    import axon, httpx, pytest
    from fastapi.testclient import TestClient

    import shop

    def test_with_a_test_client(model):
        model.replies("Scripted.")
        with TestClient(shop.app, base_url="http://localhost") as client:
            assert client.get("/ask").json() == "Scripted."
            assert client.get("/agent/health").status_code == 200

    @pytest.fixture
    async def client(project):
        transport = httpx.ASGITransport(shop.app)
        async with shop.lifespan(shop.app), httpx.AsyncClient(transport=transport, base_url="http://localhost") as made:
            yield made

    async def test_with_an_async_fixture(client, model, project):
        model.replies("Scripted.")
        assert (await client.get("/ask")).json() == "Scripted."
        assert (await client.get("/agent/health")).status_code == 200
        assert len(project.runs) == 1
        await project.advance("1d")
        with pytest.raises(axon.ConfigError, match="No caller is named"):
            await shop.project.resume_due()

    @pytest.fixture
    async def loop():
        return asyncio.get_running_loop()

    async def test_a_fixture_has_the_tests_loop(loop, project):
        assert loop is asyncio.get_running_loop()

    async def test_another_project_is_refused(model, tmp_path):
        (tmp_path / "axon.toml").touch()
        with pytest.raises(axon.ConfigError, match="would use its real model"):
            async with axon.Project(tmp_path):
                pass
"""


@pytest.mark.parametrize("words", [["-p", "no:asyncio", "-p", "no:anyio"], ["-o", "asyncio_mode=auto"], []])
def test_the_copy_stands_in_for_the_applications_project(project, model, words):
    project.settings('[[schedules]]\nscript = "main"\ncron = "* * * * *"')
    project.script("pass")
    project.write("shop.py", APP)
    project.write("tests/test_shop.py", TESTS)
    output = run_pytest(project, *words)
    assert re.search(r"^4 passed", output, re.MULTILINE), output
    assert model.requests == []
    assert not (project.root / ".agent").exists()
