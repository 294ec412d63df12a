"""`project.asgi()`, mounted in a FastAPI application."""

import asyncio
import signal
from contextlib import asynccontextmanager

import httpx
import pytest
from fastapi import FastAPI, Request

import axon

OPERATOR = {"Authorization": "Bearer the-operators-token"}
ANN = {"X-User": "ann"}


@pytest.fixture(autouse=True)
def users(project, monkeypatch):
    monkeypatch.setenv("AXON_TOKEN", "the-operators-token")
    project.write(
        "server/auth.py",
        """
        def authenticate(request):
            if name := request.headers.get("x-user"):
                return axon.Principal(name, {"tenant": "acme"})
        """,
    )


def route(project, name, body):
    project.write(f"server/api/{name}.py", f"@define_event_handler\nasync def handler(event):\n    {body}")


def client_of(app, **options):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app, **options), base_url="http://localhost")


@asynccontextmanager
async def mounted(project, app=None, **options):
    app = app or FastAPI()
    embedded = project.open(chdir=False)
    app.mount("/my/agent", embedded.asgi())
    async with embedded, client_of(app, **options) as client:
        yield client


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)


async def test_every_part_of_the_server_answers_under_the_prefix(project, model):
    project.tool()
    model.replies("Hello")
    async with mounted(project) as client:
        health = await client.get("/my/agent/health")
        stranger = await client.get("/my/agent/v1/models")
        chat = {"model": "default", "messages": [{"role": "user", "content": "Hi"}]}
        completion = await client.post("/my/agent/v1/chat/completions", json=chat, headers=OPERATOR)
        document = await client.get("/my/agent/_axon/openapi.json", headers=OPERATOR)
        tools = await client.post(
            "/my/agent/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
            headers=OPERATOR | {"Accept": "application/json, text/event-stream"},
        )
    assert health.json() == {"status": "ok"}
    assert stranger.json()["error"]["code"] == "unauthorized"
    assert completion.json()["choices"][0]["message"]["content"] == "Hello"
    assert document.json()["servers"] == [{"url": "/my/agent"}]
    assert "Add two numbers." in tools.text


@pytest.mark.parametrize("root_path", ["", "/behind/proxy"])
async def test_a_middleware_sees_the_path_that_it_does_under_axon_serve(project, root_path):
    route(project, "admin", "return 'secret'")
    project.write("server/middleware/m.py", "async def middleware(request, call_next):\n    return request.url.path")
    async with mounted(project, root_path=root_path) as client:
        assert (await client.get("/my/agent/api/admin", headers=ANN)).json() == "/api/admin"


async def test_auth_gives_a_context_that_its_principal_is_never_shown(project):
    project.settings('[server]\nprincipal_entries = ["*"]')
    project.script("def main():\n    return axon.context['tenant'] == 'acme'")
    route(project, "go", "return send_stream(event, axon.scripts.stream('main'))")
    async with mounted(project) as client:
        streamed = await client.get("/my/agent/api/go", headers=ANN)
        run = f"/my/agent/_axon/runs/{streamed.headers['x-axon-run']}"
        views = [(await client.get(path, headers=ANN)).text for path in (run, f"{run}/entries")]
        assert (axon.principal, axon.context) == ("operator", {})
    assert '"output":true' in streamed.text
    assert "acme" not in "".join([streamed.text, *views])


async def test_a_principal_with_a_reserved_name_is_refused(project):
    async with mounted(project) as client:
        assert (await client.get("/my/agent/_axon/runs", headers={"X-User": "operator"})).status_code == 403


async def test_the_hosts_own_route_streams_only_what_a_principal_may_see(project, model):
    app = FastAPI()

    @app.get("/ask")
    async def ask(request: Request):
        with axon.acting_as("ann", {"tenant": "acme"}):
            return axon.send_stream(request, axon.stream("The host's own prompt"))

    model.replies("The reply")
    async with mounted(project, app) as client:
        sent = (await client.get("/ask")).text
    assert "The reply" in sent
    assert "own prompt" not in sent
    assert "acme" not in sent


async def test_plugins_and_schedules_run_with_no_request_and_stop_with_the_project(project):
    project.settings('[[schedules]]\nscript = "main"\ncron = "* * * * * *"\nprincipal = "ann"\ncontext.tenant = "acme"')
    project.script("(axon.root / 'fired').write_text(axon.principal + axon.context['tenant'])")
    project.write(
        "server/plugins/p.py",
        """
        async def lifespan():
            (axon.root / "plugin").write_text("started")
            yield
            (axon.root / "plugin").write_text("stopped")
        """,
    )
    before = asyncio.all_tasks(), signal.getsignal(signal.SIGTERM)
    async with mounted(project):
        assert (project.root / "plugin").read_text() == "started"
        await until((project.root / "fired").exists)
    assert (project.root / "fired").read_text() == "annacme"
    assert (project.root / "plugin").read_text() == "stopped"
    assert (asyncio.all_tasks(), signal.getsignal(signal.SIGTERM)) == before


async def test_a_run_that_the_shutdown_interrupts_is_resumed_at_the_next_start(project):
    project.settings("[server]\ndrain_seconds = 0")
    project.script("""
        import asyncio

        DURABLE = True

        async def main():
            if not (axon.root / "ready").exists():
                (axon.root / "ready").touch()
                await asyncio.Event().wait()
            (axon.root / "done").write_text(axon.context["tenant"])
    """)
    route(project, "go", "return send_stream(event, axon.scripts.stream('main'))")
    embedded = project.open(chdir=False)
    async with client_of(embedded.asgi()) as client:
        async with embedded:
            streaming = asyncio.create_task(client.get("/api/go", headers=ANN))
            await until((project.root / "ready").exists)
        assert "pathway:abort" in (await streaming).text
        assert (await client.get("/health")).status_code == 503
    async with mounted(project):
        await until((project.root / "done").exists)
    assert (project.root / "done").read_text() == "acme"


async def test_a_routes_exit_does_not_end_the_host_which_mounts_an_open_project(project):
    route(project, "quit", "raise SystemExit(1)")
    async with project.open() as opened, client_of(opened.asgi()) as client:
        assert (await client.get("/api/quit", headers=ANN)).status_code == 500


async def test_a_plugin_that_cannot_start_keeps_the_project_from_opening(project):
    project.write("server/plugins/p.py", "async def lifespan():\n    raise OSError('no database')\n    yield")
    with pytest.raises(axon.ConfigError, match="no database"):
        async with mounted(project):
            pass
    assert axon.Project.current is None


def test_as_the_outermost_application_it_opens_the_project_itself(project):
    from starlette.testclient import TestClient

    with TestClient(project.open(chdir=False).asgi()) as client:
        assert client.get("/health").json() == {"status": "ok"}
