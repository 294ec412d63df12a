"""The context, resources and hooks together. One run gives the same result, however it is started."""

import asyncio
import json
import sys

import httpx
import pytest

import axon
from axon.testing import ProjectCopy
from tests.support.processes import wait_until
from tests.support.provider import call
from tests.support.server import route

ACME = {"tenant": "acme"}
AS_ANN = "--as", "acme/ann", "--as-context", json.dumps(ACME)
ALLOWED = '[policy]\nallow = ["look"]'


def expected(db="shop"):
    """What the model's last reply comes to. It repeats its system prompt, its message and its tool's result."""
    stamp = f"(acme/ann, acme, {db})"
    return f"around_model{stamp} | Go on_input{stamp} | tool{stamp} on_result{stamp} on_output{stamp}"


def echo(body):
    messages = body["messages"]
    if messages[-1]["role"] != "tool":
        return call("look")
    return " | ".join(sent["content"] for sent in messages if sent["role"] != "assistant")


@pytest.fixture(autouse=True)
def application(project, model):
    project.settings(ALLOWED)
    project.write("src/resources.py", "from src.lib import DB\nasync def db():\n    yield DB")
    project.write(
        "src/lib.py",
        """
        import axon

        DB = "shop"

        async def stamp(name):
            return f"{name}({axon.principal}, {axon.context['tenant']}, {await axon.resources.db})"
        """,
    )
    project.write(
        "src/hooks.py",
        """
        from src.lib import stamp

        async def on_input(text):
            return f"{text} {await stamp('on_input')}"

        async def on_result(call, result):
            return f"{result} {await stamp('on_result')}"

        async def on_output(text):
            return f"{text} {await stamp('on_output')}"

        async def around_model(request, call_next):
            return await call_next(request.replace(system=await stamp("around_model")))
        """,
    )
    project.tool("""
        from src.lib import stamp

        @axon.tool(effect="write-external")
        async def look() -> str:
            return await stamp("tool")
    """)
    project.script("DURABLE = True\nasync def main():\n    return (await axon.request('Go')).text")
    model.always = echo


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The current folder is that of a program whose own `src` has files of the same names as the project's."""
    folder = tmp_path.resolve() / "host"
    (folder / "src").mkdir(parents=True)
    (folder / "src/__init__.py").touch()
    for name in ("hooks", "resources", "lib"):
        (folder / f"src/{name}.py").write_text("raise AssertionError('This file is not the project\\'s.')")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("src", None)


def outputs(project):
    """Of the runs that have succeeded."""
    rows = project.sql("SELECT payload FROM entries WHERE type = 'pathway:complete'")
    return {json.loads(payload)["output"] for (payload,) in rows}


def test_from_the_shell(project):
    assert project.json("run", "-s", "main", *AS_ANN)["output"] == expected()


async def test_from_a_route_in_a_host_with_its_own_src(project, host):
    project.write("server/auth.py", f"def authenticate(request):\n    return axon.Principal('acme/ann', {ACME})")
    route(project, "go", "return (await axon.scripts.request('main')).output")
    async with project.open(chdir=False) as opened:
        transport = httpx.ASGITransport(opened.asgi())
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            assert (await client.get("/api/go")).json() == expected()


async def test_from_a_schedule(project):
    schedule = 'script = "main"\ncron = "* * * * * *"\nprincipal = "acme/ann"\ncontext.tenant = "acme"'
    project.settings(f"{ALLOWED}\n[[schedules]]\n{schedule}")
    async with project.open() as opened, asyncio.timeout(30):
        opened.asgi()
        while not outputs(project):
            await asyncio.sleep(0.02)
    assert outputs(project) == {expected()}


@pytest.mark.postgres
def test_from_a_worker_with_on_input_in_the_process_that_queues(project):
    project.axon("run", "--queue", "-p", "Go", *AS_ANN)
    project.worker()
    assert wait_until(lambda: outputs(project)) == {expected()}


@pytest.mark.parametrize(
    "start", [lambda: axon.request("Go"), lambda: axon.scripts.request("main")], ids=["turn", "script"]
)
async def test_from_a_host_with_its_own_src_and_then_an_approval_in_the_shell(project, host, start):
    project.settings()
    async with project.open(chdir=False):
        with axon.acting_as("acme/ann", ACME), pytest.raises(axon.Parked) as parked:
            await start()
    assert project.json("approve", parked.value.approvals[0])["output"] == expected()


async def test_from_the_test_kit_with_a_fake_resource(project, tmp_path):
    async with ProjectCopy(project.root, tmp_path / "copy") as copy:
        copy.fake_resource("db", "fake")
        with axon.acting_as("acme/ann", ACME):
            assert (await axon.scripts.request("main")).output == expected(db="fake")


async def test_a_sync_hook_and_a_hooks_call_each_have_their_own_callers_context(project, model):
    project.write(
        "src/hooks.py",
        """
        def on_input(text):
            return f"{text} {axon.context['tenant']}"

        async def on_output(text):
            return f"{text} {await look()}"
        """,
    )
    model.always = lambda body: body["messages"][-1]["content"]

    async def ask(tenant):
        with axon.acting_as(f"{tenant}/ann", {"tenant": tenant}):
            return (await axon.request("Go")).text

    tenants = [f"t{number}" for number in range(10)]
    async with project.open():
        replies = await asyncio.gather(*map(ask, tenants))
    assert replies == [f"Go {tenant} tool({tenant}/ann, {tenant}, shop)" for tenant in tenants]
