"""The MCP client, against the protocol's reference servers."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

import axon
from tests.support.entries import payloads
from tests.support.mcp import EVERYTHING, real, table
from tests.support.paths import PROGRAMS
from tests.support.ports import free_port
from tests.support.processes import running, wait_until
from tests.support.provider import call

FILESYSTEM = PROGRAMS / "mcp-server-filesystem"


@contextmanager
def listening(transport, port):
    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    word = {"sse": "sse", "streamable-http": "streamableHttp"}[transport]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([EVERYTHING, word], env=os.environ | {"PORT": str(port)}, **quiet) as process:
        try:
            wait_until(is_up)
            yield process
        finally:
            process.kill()


def remote(transport, port):
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    return f'[[mcp_servers]]\nname = "demo"\ntransport = "{transport}"\nurl = "{url}"\n'


@pytest.fixture(params=["stdio", "sse", "streamable-http"])
def demo(request):
    if request.param == "stdio":
        yield table()
        return
    port = free_port()
    with listening(request.param, port):
        yield remote(request.param, port)


@real
async def test_scripts_and_models_use_a_server(project, model, demo):
    project.settings(demo)
    project.script("""
        async def main():
            return await demo.echo(message="å"), await demo["get-structured-content"](location="Chicago")
    """)
    calls = [call("demo__get-sum", a=2, b=3), call("demo__get-sum", a="x", b=3), call("demo__get-tiny-image")]
    model.replies([*calls, call("demo__trigger-long-running-operation", duration=0.2, steps=2)], "Done.")
    async with project.open():
        echoed, weather = (await axon.scripts.request("main")).output
        result = await axon.request("Go")
    assert echoed == "Echo: å"
    assert "temperature" in weather
    assert model.offered["demo__get-sum"]["parameters"]["required"] == ["a", "b"]
    right, wrong, *_ = model.said("tool")
    assert "is 5" in right
    assert "a: 'x' is not of type 'number'" in wrong
    assert model.said("user")[-1][0]["type"] == "image_url"
    assert payloads(result.entries, "capsule:stdout")


@real
def test_a_tool_that_writes_asks_and_a_replay_needs_no_server(project, tmp_path):
    (tmp_path / "files").mkdir()
    project.settings(table("disk", FILESYSTEM, tmp_path / "files"))
    project.tool("""
        @axon.tool(effect="write-external")
        def send(): pass
    """)
    file = tmp_path / "files/a"
    project.script(
        f"""
        DURABLE = True
        await disk.write_file(path="{file}", content="kept")
        text = await disk.read_text_file(path="{file}")
        await send()
        print(text["content"])
        """
    )
    (approval,) = project.json("run", "-s", "main", code=5)["approvals"]
    assert not file.exists()
    (approval,) = project.json("approve", approval, code=5)["approvals"]
    assert "a\n" in project.axon("call", "disk.list_directory", "--path", file.parent).stdout.replace('"}', "\n")
    assert "Access denied" in project.axon("call", "disk.read_text_file", "--path", project.root, code=1).stderr
    project.settings(table("disk", "no-such-program"))
    assert project.axon("approve", approval).stdout == "kept\n"


@real
def test_an_approved_call_goes_to_a_server_in_the_folder_that_the_run_began_in(project, model, tmp_path):
    settings = f'[providers.chat]\nbase_url = "{model.url}/v1"'
    project.write(tmp_path / "config/axon/config.toml", settings)
    project.write(tmp_path / "config/axon/agents/a.toml", f'model = "chat/m"\n{table("disk", FILESYSTEM, ".")}')
    first, second = (project.write(tmp_path / name / "README", "old") for name in ("first", "second"))
    model.replies(call("disk__write_file", path="README", content="new"), "Done.")
    (approval,) = project.json("run", "a", cwd=first.parent, code=5)["approvals"]
    project.axon("approve", approval, cwd=second.parent)
    assert (first.read_text(), second.read_text()) == ("new", "old")


async def test_a_servers_own_error_leaves_it_running(project):
    server = """
        import os
        from mcp import MCPError
        from mcp.server import MCPServer
        server = MCPServer("mine")
        @server.tool()
        def pid(fail: bool = False) -> int:
            if fail:
                raise MCPError(-32000, "session_id is required")
            return os.getpid()
        server.run()
    """
    project.settings('policy.allow = ["demo"]\n' + table("demo", sys.executable, project.write("mine.py", server).name))
    async with project.open():
        before = await axon.tools.demo.pid()
        with pytest.raises(axon.ToolError, match="session_id is required"):
            await axon.tools.demo.pid(fail=True)
        assert await axon.tools.demo.pid() == before


def test_a_run_that_does_not_use_a_server_pays_nothing(project, model):
    project.settings("tools = []\n" + table("demo", "touch", "started"))
    project.script("""
        import sys
        await axon.request("Go")
        print("mcp" in sys.modules)
    """)
    model.replies("ok")
    assert project.axon("run", "-s", "main").stdout == "False\n"
    assert not (project.root / "started").exists()


@real
async def test_an_agents_own_server_and_the_rules_about_it(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-children")
    monkeypatch.setenv("MY_TOKEN", "for-the-server")
    project.settings('policy.deny = ["my-tools.echo"]')
    own = table("my-tools", more='env = { GIVEN = "${MY_TOKEN}" }')
    project.write("src/agents/a.toml", f'tools = ["my-tools.echo", "my-tools.get-e*"]\n{own}')
    model.replies([call("my-tools__echo", message="a"), call("my-tools__get-env")], "Done.")
    await project.request(agent="a")
    denied, environment = model.said("tool")
    assert list(model.offered) == ["my-tools__echo", "my-tools__get-env"]
    assert "denied by axon.toml" in denied
    assert json.loads(environment)["GIVEN"] == "[secret:MY_TOKEN]"
    assert "OPENAI" not in environment
    with pytest.raises(axon.ConfigError, match=r"Did you mean 'my-tools\.echo'"):
        await project.request(agent="a", policy={"deny": ["my-tools.ecko"]})


@pytest.mark.parametrize("transport", ["sse", "streamable-http"])
def test_headers_are_sent_and_a_failure_is_one_clear_message(project, site, transport):
    project.write(".env", "MY_TOKEN=very-secret")
    project.settings(remote(transport, site.server_port) + 'headers = { Authorization = "Bearer ${MY_TOKEN}" }')
    said = project.axon("run", code=3).stderr
    assert said.startswith("axon: The MCP server 'demo' (axon.toml:2) could not be reached")
    assert "Traceback" not in said
    assert site.authorization == "Bearer very-secret"


@pytest.mark.parametrize(("line", "said"), [("echo no config >&2", "no config"), ("sleep 77", "no answer in 1 s")])
def test_a_server_that_does_not_start(project, line, said):
    project.settings(table("demo", "sh", "-c", line, more="timeout = 1"))
    assert said in project.axon("run", code=3).stderr


@real
async def test_a_server_that_dies_in_a_call_fails_it_at_once_and_leaves_nothing(project):
    marker = f"{time.time() % 1000 + 1000:.6f}"
    project.settings(table("demo", "sh", "-c", f"sleep {marker} & echo $$ > pid; exec {EVERYTHING}"))
    async with project.open():
        await axon.tools.demo.echo(message="up")
        slow = asyncio.ensure_future(axon.tools.demo["trigger-long-running-operation"](duration=500, steps=1))
        await asyncio.sleep(0.3)
        os.kill(int((project.root / "pid").read_text()), signal.SIGKILL)
        with pytest.raises(axon.ToolError, match="outcome is unknown"):
            await slow
        assert await axon.tools.demo.echo(message="again") == "Echo: again"
        assert running(marker)
    wait_until(lambda: not running(marker))


@real
@pytest.mark.parametrize("transport", ["sse", "streamable-http"])
async def test_a_remote_server_that_dies_in_a_call_and_comes_back(project, transport):
    port = free_port()
    project.settings(remote(transport, port))
    async with project.open():
        with listening(transport, port):
            await axon.tools.demo.echo(message="up")
            slow = asyncio.ensure_future(axon.tools.demo["trigger-long-running-operation"](duration=500, steps=1))
            await asyncio.sleep(0.3)
        with pytest.raises(axon.ToolError, match="outcome is unknown"):
            await slow
        with listening(transport, port):
            assert await axon.tools.demo.echo(message="again") == "Echo: again"


@real
def test_connections_that_tasks_open_in_any_order_close_cleanly(project):
    project.settings(table("one") + table("two"))
    project.script(
        """
        import asyncio
        given_up = asyncio.create_task(one.echo(message="0"))
        await asyncio.sleep(0.05)
        given_up.cancel()
        print(*await asyncio.gather(two.echo(message="2"), one.echo(message="1")))
        """
    )
    done = project.axon("run", "-s", "main")
    assert (done.stdout, done.stderr) == ("Echo: 2 Echo: 1\n", "")


@real
@pytest.mark.parametrize("mode", ["tools", "code"])
async def test_of_many_tools_a_model_gets_a_search(project, model, mode):
    numbered = "".join(f'def report_{n}():\n    """Report {n}."""\n' for n in range(30))
    project.tool(numbered)
    project.settings(f'mode = "{mode}"\n{table()}')
    use = call("demo__get-sum", a=1, b=2) if mode == "tools" else call("run_code", code="await demo.get_sum(a=1, b=2)")
    model.replies(call("find_tools", query="sum of two numbers"), use, "Done.", "Later.")
    await project.request(thread="t")
    assert "sum of" not in json.dumps(model.requests[0]["tools"])
    assert "kit (30)" in model.offered["find_tools"]["description"]
    assert model.said("tool")[0].startswith('{"demo__get' if mode == "tools" else '{"demo.get_sum')
    assert "is 3" in model.said("tool")[1]
    await project.request(thread="t")
    assert "sum of two" in json.dumps(model.offered)
    assert "report_" not in json.dumps(model.offered)
