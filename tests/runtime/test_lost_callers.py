"""Work that outlives the block, the tool or the task that knew its caller."""

import asyncio

import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI
from fastapi.responses import StreamingResponse

import axon

NO_CALLER = "No caller is named here"
WHOAMI = """
    def whoami() -> str:
        return f"{axon.principal} of {axon.context.get('tenant')}"
"""


@pytest.fixture(autouse=True)
def whoami(project):
    project.tool(WHOAMI)
    project.script("async def main():\n    return await whoami()")


def ann():
    return axon.acting_as("ann", {"tenant": "acme"})


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


async def test_calls_that_are_gathered_after_their_blocks_keep_their_callers(project):
    calls = []
    async with project.open(model="mock"):
        for name in ("ann", "bob"):
            with axon.acting_as(name, {"tenant": name.upper()}):
                calls += [axon.tools.kit.whoami(), axon.scripts.request("main"), axon.request("Hi")]
        results = await asyncio.gather(*calls)
    assert results[0::3] == ["ann of ANN", "bob of BOB"]
    assert [result.output for result in results[1::3]] == ["ann of ANN", "bob of BOB"]
    assert sorted(project.sql("SELECT principal FROM threads")) == [("ann",)] * 3 + [("bob",)] * 3


async def test_a_call_that_is_awaited_in_anothers_block_keeps_its_caller(project):
    async with project.open(model="mock"):
        with ann():
            await axon.request("Hi", thread="chat", from_user=True)
            listing = axon.threads.list()
        with axon.acting_as("bob"):
            assert len(await listing) == 1
            assert await axon.threads.list() == []


async def test_unnamed_code_is_the_operator_only_until_the_program_names_a_caller(project):
    async with project.open() as opened:
        assert await axon.tools.kit.whoami() == "operator of None"
        with ann():
            pass
        for call in (axon.tools.kit.whoami, lambda: axon.request("Hi"), axon.threads.list, opened.resume_due):
            with pytest.raises(axon.ConfigError, match=NO_CALLER):
                await call()
        with axon.acting_as_operator({"tenant": "all"}):
            assert await axon.tools.kit.whoami() == "operator of all"


async def test_a_run_cannot_act_as_the_operator(project):
    project.script("with axon.acting_as_operator():\n    pass")
    with ann(), pytest.raises(axon.ConfigError, match="a run keeps the principal"):
        await project.run()


@pytest.mark.parametrize("path", ["/generator", "/background"])
async def test_what_fastapi_runs_after_the_route_is_not_the_operators(project, path):
    app = FastAPI()

    async def lines():
        yield await axon.tools.kit.whoami()

    @app.get("/generator")
    async def generator():
        with ann():
            return StreamingResponse(lines())

    @app.get("/background")
    async def background(tasks: BackgroundTasks):
        with ann():
            tasks.add_task(axon.scripts.request, "main")

    async with project.open(), client_of(app) as client:
        with pytest.raises(axon.ConfigError, match=NO_CALLER):
            await client.get(path)


async def test_a_generator_with_a_block_of_its_own_may_be_closed_by_another_task(project):
    async def lines():
        with ann():
            yield await axon.tools.kit.whoami()

    async with project.open():
        generator = lines()
        assert await asyncio.ensure_future(anext(generator)) == "ann of acme"
        await generator.aclose()


async def test_the_server_and_resources_need_no_name(project, monkeypatch):
    monkeypatch.setenv("AXON_TOKEN", "the-operators-token")
    project.write("src/resources.py", "async def owner():\n    yield await axon.tools.kit.whoami()")
    project.write(
        "server/api/who.get.py",
        """
        @define_event_handler
        async def handler(event):
            return [await axon.tools.kit.whoami(), await axon.resources.owner]
        """,
    )
    embedded = project.open()
    async with client_of(embedded.asgi()) as client, embedded:
        with ann():
            pass
        response = await client.get("/api/who", headers={"Authorization": "Bearer the-operators-token"})
    assert response.json() == ["operator of None"] * 2


async def test_a_worker_that_a_tool_started_does_not_keep_that_tools_tenant(project):
    project.tool(
        """
        import asyncio

        jobs = asyncio.Queue()
        workers = []

        async def _work():
            while True:
                answer = await jobs.get()
                try:
                    answer.set_result(axon.context["tenant"])
                except axon.ConfigError as error:
                    answer.set_result(str(error))

        async def submit() -> str:
            if not workers:
                workers.append(asyncio.create_task(_work()))
            answer = asyncio.get_running_loop().create_future()
            jobs.put_nowait(answer)
            return await answer
        """,
        "jobs",
    )
    async with project.open():
        with ann():
            assert await axon.tools.jobs.submit() == "acme"
        with axon.acting_as("bob", {"tenant": "globex"}):
            assert "This task has no caller" in await axon.tools.jobs.submit()


async def test_a_cancelled_tool_has_its_caller_while_it_cleans_up(project):
    project.tool(
        """
        import asyncio

        async def hold() -> None:
            try:
                (axon.root / "began").touch()
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                (axon.root / "cleaned").write_text(axon.principal)
        """,
        "slow",
    )
    project.script("await hold()")
    async with project.open():
        with ann():
            axon.scripts.stream("main")
        while not (project.root / "began").exists():
            await asyncio.sleep(0.01)
    assert (project.root / "cleaned").read_text() == "ann"


async def test_an_executors_thread_in_a_tool_is_not_the_operator(project):
    project.tool(
        """
        import asyncio

        async def in_executor() -> str:
            return await asyncio.get_running_loop().run_in_executor(None, lambda: axon.principal)

        async def in_thread() -> str:
            return await asyncio.to_thread(lambda: axon.principal)
        """,
        "pool",
    )
    async with project.open():
        assert await axon.tools.pool.in_executor() == "operator"
        with ann():
            assert await axon.tools.pool.in_thread() == "ann"
            with pytest.raises(axon.ConfigError, match=r"Use asyncio\.to_thread"):
                await axon.tools.pool.in_executor()
