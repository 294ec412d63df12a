"""`axon mcp` and `/mcp`, through the official client."""

import asyncio
import json
import os
import subprocess
from contextlib import asynccontextmanager

import httpx
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from tests.support.processes import wait_until
from tests.support.provider import call
from tests.support.server import bearer

TOOLS = """
    import asyncio, os, subprocess
    print("noise at import")
    @axon.tool(effect="none")
    def add(a: int, b: int) -> int:
        '''Add two numbers.'''
        print("noise"); os.write(1, b"noise\\\\n"); subprocess.run(["sh", "-c", "cat; echo noise"])
        return a + b
    @axon.tool(effect="write-external")
    def send(to: str, key: str = os.environ["MAIL_TOKEN"]) -> dict:
        return {"sent": to, "with": os.environ["MAIL_TOKEN"]}
    def wipe():
        open("wiped", "w")
    @axon.tool(lifecycle="draft")
    def sketch(): ...
    async def slow():
        while True:
            yield "working"
            await asyncio.sleep(0.1)
"""


@pytest.fixture
def project(project):
    project.tool(TOOLS)
    project.write(".env", "MAIL_TOKEN=mail-secret")
    project.settings(
        """
        policy.deny = ["wipe"]
        guide.check = "ops/sum"
        """,
    )
    project.script(
        """
        '''Sum up.'''
        async def main(n: int):
            print("adding")
            return await add(n, n)
        """,
        "ops/sum",
    )
    project.prompt(
        """
        ---
        vars: {n: 1}
        ---
        Hi {{ who }}, {{ add(n + 1, 1) }}""",
        "greet",
    )
    project.write(
        "src/agents/terse.toml",
        """
        description = "Short."
        tools = ["wipe"]
        """,
    )
    return project


@pytest.fixture(params=["stdio", "http"])
def connect(request, project):
    @asynccontextmanager
    async def connect(router=False, **options):
        if request.param == "stdio":
            flags = ["--router"] if router else []
            config = json.loads(project.axon("mcp", "--print-config", *flags).stdout)
            target = StdioServerParameters(**config["mcpServers"]["agent"], cwd="/", env=dict(os.environ))
            async with Client(target, **options) as client:
                yield client
            return
        server = project.serve()
        async with httpx2.AsyncClient(headers=bearer(server.token), trust_env=False) as http:
            path = "/mcp/router" if router else "/mcp"
            transport = streamable_http_client(server.url + path, http_client=http)
            async with Client(transport, **options) as client:
                yield client

    return connect


def said(result):
    return "|".join(part.text for part in result.content)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_thing_is_a_tool(project, model, connect, mode):
    async with connect(mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == [
            "add",
            "send",
            "slow",
            "script__ops__sum",
            "agent__default",
            "agent__terse",
            "axon__status",
        ]
        assert tools["add"].annotations.read_only_hint is True
        assert tools["add"].input_schema["required"] == ["a", "b"]
        assert tools["send"].annotations.destructive_hint
        assert tools["send"].annotations.open_world_hint
        assert tools["slow"].annotations is None
        assert "mail-secret" not in str(tools)
        assert said(await client.call_tool("add", {"a": 1, "b": 2})) == "3"
        assert said(await client.call_tool("script__ops__sum", {"n": 2})) == "adding\n|4"
        model.replies(call("wipe"), "I may not.")
        assert said(await client.call_tool("agent__terse", {"message": "Wipe it"})) == "I may not."
        for name, args, why in [
            ("wipe", {}, "denied by axon.toml"),
            ("sketch", {}, "it is draft"),
            ("shell", {"command": "id"}, "Nothing named 'shell' is offered"),
            ("add", {"a": "x", "b": 1}, "'a' cannot be 'x'"),
            ("agent__terse", {}, "missing required field `message`"),
        ]:
            result = await client.call_tool(name, args)
            assert result.is_error
            assert why in said(result)
        (prompt,) = (await client.list_prompts()).prompts
        assert [(each.name, each.required) for each in prompt.arguments] == [("n", False), ("who", True)]
        rendered = await client.get_prompt("greet", {"who": "{{ x }}", "n": "5"})
        assert rendered.messages[0].content.text == "Hi {{ x }}, 7"
        with pytest.raises(MCPError, match="'who' is undefined"):
            await client.get_prompt("greet")
    assert not (project.root / "wiped").exists()


async def test_an_approval_is_returned_and_its_outcome_can_be_asked_for(project, connect):
    project.write("src/policy.py", "def decide(call): return None if call.caller == 'mcp' else 'deny'")
    async with connect() as client:
        parked = await client.call_tool("send", {"to": "ann"})
        (approval,) = parked.structured_content["approvals"]
        assert parked.is_error
        assert approval in said(parked)
        assert "axon approve" not in said(parked)
        project.axon("approve", approval)
        done = await client.call_tool("axon__status", {"run_id": parked.structured_content["run_id"]})
        assert done.structured_content == {"sent": "ann", "with": "[secret:MAIL_TOKEN]"}
        others = project.json("run", "--model", "mock")["run_id"]
        assert "was started over MCP" in said(await client.call_tool("axon__status", {"run_id": others}))


@pytest.mark.parametrize("connect", ["http"], indirect=True)
async def test_a_run_that_waits_is_no_error_and_the_agent_is_not_told_how_to_answer(project, connect):
    project.script(
        """
        DURABLE = True
        async def main():
            return (await axon.ui.ask("Which city?", output=str, park=True)).selected
        """
    )
    async with connect() as client:
        parked = await client.call_tool("script__main", {})
    assert not parked.is_error
    assert "it waits for an answer to 'Which city?'" in said(parked)
    assert "axon answer" not in str(parked)
    assert [wait["kind"] for wait in parked.structured_content["waits"]] == ["question"]


async def test_progress_comes_and_giving_up_cancels_the_run(project, connect):
    heard = asyncio.Queue()
    async with connect() as client:
        calling = asyncio.create_task(client.call_tool("slow", progress_callback=lambda *news: heard.put(news[2])))
        assert await heard.get() == "working"
        calling.cancel()
        await asyncio.to_thread(wait_until, lambda: project.json("runs")[0]["status"] == "cancelled")


async def test_the_router_finds_inspects_and_runs_through_one_tool(project, connect):
    for number in range(30):
        project.prompt("Hi", f"many/{number}")
    project.write("Makefile", "lint:")
    async with connect(router=True) as client:

        async def ask(operation, ok=True, **more):
            result = await client.call_tool("axon", {"operation": operation, **more})
            assert result.is_error is not ok, said(result)
            return result.structured_content

        assert [tool.name for tool in (await client.list_tools()).tools] == ["axon"]
        assert "scout_check" in (await ask("help"))["operations"]
        assert (await ask("guide"))["guide"]["check"][0]["name"] == "ops/sum"
        compact, standard = await ask("list"), await ask("list", responseDetail="standard")
        assert len(compact["items"]) == 25
        assert compact["total"] == 39
        assert len(standard["items"]) == 39
        assert "schema" not in compact["items"][0]
        assert "schema" in standard["items"][0]
        assert (await ask("inspect", target={"id": "add"}))["item"]["schema"]["required"] == ["a", "b"]
        for name, state in {"wipe": "filtered", "shell": "missing", "x": "missing"}.items():
            assert (await ask("explain", target=name))["items"][0]["state"] == state
        runs = [
            await ask("run", target="kit.add", args={"a": 1, "b": 2}, responseDetail=detail)
            for detail in ("compact", "standard", "diagnostic")
        ]
        assert [run["output"] for run in runs] == [3, 3, 3]
        assert ["duration_ms" in run for run in runs] == [False, True, True]
        assert ["trace" in run for run in runs] == [False, False, True]
        assert (await ask("run", target="greet", args={"who": "Ann"}))["output"] == "Hi Ann, 3"
        assert "denied by axon.toml" in (await ask("run", False, target="wipe"))["error"]
        assert "has no 'shell'" in (await ask("run", False, target="shell", args={"command": "id"}))["error"]
        parked = await ask("run", False, target="send", args={"to": "ann"})
        assert (await ask("status", False, target=parked["run_id"]))["approvals"] == parked["approvals"]
        assert (await ask("doctor"))["healthy"]
        assert (await ask("scout_check"))["drift"]
        assert "Bad call to axon" in (await ask("promote", False))["error"]
    assert not (project.root / "wiped").exists()
    assert not (project.root / "src/tools/make.toml").exists()


@pytest.mark.parametrize("connect", ["stdio"], indirect=True)
async def test_changes_show_without_a_restart(project, connect):
    async with connect() as client:
        assert said(await client.call_tool("add", {"a": 1, "b": 2})) == "3"
        project.tool("def add(a: int, b: int): return a * b")
        project.write("axon.toml", "model = ")
        assert "axon.toml:1" in said(await client.call_tool("add", {"a": 1, "b": 2}))
        project.settings('mcp.offer = ["add", "read_file", "wr*"]')
        assert said(await client.call_tool("add", {"a": 1, "b": 2})) == "2"
        assert [tool.name for tool in (await client.list_tools()).tools] == ["add", "read_file", "axon__status"]
        project.write("dot.png", b"\x89PNG....")
        assert (await client.call_tool("read_file", {"path": "dot.png"})).content[0].mime_type == "image/png"


def test_only_the_protocol_reaches_standard_output_and_a_signal_ends_it(project):
    process = project.spawn("mcp", stdin=subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}

    def send(id, method, params):
        request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        print(json.dumps(request), file=process.stdin, flush=True)

    send(0, "initialize", hello)
    assert "result" in json.loads(process.stdout.readline())
    send(1, "tools/call", {"name": "add", "arguments": {"a": 1, "b": 1}})
    assert "result" in json.loads(process.stdout.readline())
    send(2, "tools/call", {"name": "slow"})
    wait_until(lambda: len(project.json("runs")) == 2)
    process.terminate()
    assert process.wait(20) == 143
    assert "noise" not in process.stdout.read()
    assert project.json("runs")[0]["status"] == "interrupted"


def test_only_the_operator_may_use_it(project):
    project.write("server/auth.py", "def authenticate(request): return request.headers.get('x-user')")
    url = f"{project.serve('dev').url}/mcp"
    codes = [httpx.post(url, json={}, headers=h, trust_env=False).status_code for h in ({}, {"x-user": "ann"})]
    assert codes == [401, 403]
