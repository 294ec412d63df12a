"""The MCP client, against servers that stretch the protocol."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

import axon
from tests.support.processes import wait_until
from tests.support.provider import call


def text(words):
    return {"type": "text", "text": words}


def tool(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server, session = self.server, self.headers["Mcp-Session-Id"]
        if status := server.refusals.get(request["method"]):
            return self.answer(status, "Go away")
        if request["method"] == "initialize":
            session = uuid4().hex
            server.sessions.add(session)
        if session not in server.sessions:
            return self.answer(404 if session else 400)
        if "id" not in request:
            return self.answer(202)
        reply = {"jsonrpc": "2.0", "id": request["id"], "result": server.respond(request)}
        notifications = server.notifications if request["method"] == "tools/call" else []
        events = "".join(f"data: {json.dumps(each)}\n\n" for each in [*notifications, reply])
        return self.answer(200, events, session)

    def answer(self, status, body="", session=""):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if status == 200 else "text/plain")
        self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body.encode())


class ScriptedServer(ThreadingHTTPServer):
    """A server with sessions. `pages` maps a cursor to a page, and `refusals` a method to an HTTP status."""

    request_queue_size = 50

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages = {None: {"tools": [tool("act")]}}
        self.result = {"content": [text("ran")]}
        self.instructions = None
        self.notifications = []  # They come before each call's result.
        self.refusals, self.sessions, self.calls = {}, set(), []

    def respond(self, request):
        params = request.get("params") or {}
        if request["method"] == "initialize":
            return {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "scripted", "version": "1"},
                "instructions": self.instructions,
            }
        if request["method"] == "tools/list":
            return self.pages[params.get("cursor")]
        self.calls.append(params.get("arguments"))
        return self.result


def configure(project, port, more="", transport="streamable-http"):
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    table = f'[[mcp_servers]]\nname = "demo"\nurl = "{url}"\ntransport = "{transport}"'
    project.settings(f'{more}\npolicy.allow = ["demo"]\n{table}')


@pytest.fixture
def server(project):
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        configure(project, server.server_port)
        yield server
        server.shutdown()


async def read_by_model(project, model):
    model.replies(call("demo__act"), "Done.")
    await project.request()
    return model.said("tool")[0]


async def called(project, **arguments):
    async with project.open():
        return await axon.tools.demo.act(**arguments)


MEMO = {"content": [text("Moved to Friday.")], "structuredContent": {"file": "memo"}}


async def test_a_model_reads_the_text_beside_structured_content(project, model, server):
    server.result = MEMO
    assert json.loads(await read_by_model(project, model)) == ["Moved to Friday.", {"file": "memo"}]


async def test_a_models_code_gets_the_text_too(project, model, server):
    server.result = MEMO
    configure(project, server.server_port, 'mode = "code"')
    model.replies(call("run_code", code="print(await demo__act())"), "Done.")
    await project.request()
    assert "['Moved to Friday.', {'file': 'memo'}]" in model.said("tool")[0]


def test_a_durable_script_gets_the_structured_content_on_a_replay_too(project, server):
    server.result = MEMO
    project.tool('@axon.tool(effect="write-external")\ndef send(file: str): return file')
    project.script(
        """
        DURABLE = True
        memo = await demo.act()
        await send(memo["file"])
        print(memo)
        """
    )
    (approval,) = project.json("run", "-s", "main", code=5)["approvals"]
    assert project.axon("approve", approval).stdout == "{'file': 'memo'}\n"
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        (['{\n  "b": 2,\n  "a": 1\n}'], {"a": 1, "b": 2}),
        (["A note."], {"content": "A note."}),
        (["3"], {"result": 3}),
        (['{"id": 1}', '{"id": 2}'], {"result": [{"id": 1}, {"id": 2}]}),
    ],
)
async def test_text_that_repeats_the_structured_content_is_read_once(project, model, server, texts, structured):
    server.result = {"content": [text(each) for each in texts], "structuredContent": structured}
    assert json.loads(await read_by_model(project, model)) == structured


async def test_no_kind_of_content_is_dropped_unsaid(project, model, server):
    table = {"uri": "db://table", "mimeType": "text/csv", "blob": b64encode(b"a,b").decode()}
    content = [
        {"type": "image", "mimeType": "image/png", "data": b64encode(b"\x89PNG").decode()},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "resource_link", "name": "plan", "uri": "db://plan", "description": "Next year"},
        {"type": "resource", "resource": {"uri": "db://note", "text": "A note."}},
        {"type": "resource", "resource": table},
    ]
    server.result = {"content": content, "structuredContent": {"total": 7}}
    read = await read_by_model(project, model)
    expected = ["act-1 follows", "audio/wav", "db://plan", "Next year", "db://note", "A note.", "a,b", '"total":7']
    assert [each for each in expected if each not in read] == []


async def test_a_failure_keeps_its_structured_content(project, server):
    server.result = {"content": [text("No.")], "structuredContent": {"retry_after": 9}, "isError": True}
    with pytest.raises(axon.ToolError, match=r'No\.\n\{"retry_after":9\}'):
        await called(project)


async def test_a_servers_instructions_are_in_the_system_prompt(project, model, server):
    server.instructions = "Search before you create."
    model.replies("Done.")
    await project.request()
    assert model.said("system")[0].endswith("Search before you create.")


def test_instructions_that_are_cut_are_reported(project, model, server):
    server.instructions = "x" * 30_000
    model.replies("Done.")
    assert "'demo' were cut to 20,000 characters" in project.axon("run", "-p", "Go").stderr


async def test_a_result_of_some_megabytes_arrives(project, server):
    server.result = {"content": [text("x" * 2_000_000)]}
    assert len(await called(project)) == 2_000_000


@pytest.mark.parametrize("mebibytes", [17, 33])
async def test_a_result_over_the_limit_is_an_error(project, server, mebibytes):
    server.result = {"content": [text("x" * (mebibytes << 20))]}
    with pytest.raises(axon.ToolError, match="limit"):
        await called(project)


async def test_calls_in_an_expired_session_are_each_made_once_in_a_new_one(project, server):
    async with project.open():
        await axon.tools.demo.act(n=0)
        server.sessions.clear()
        results = await asyncio.gather(*(axon.tools.demo.act(n=n) for n in range(1, 6)))
    assert results == ["ran"] * 5
    assert sorted(arguments["n"] for arguments in server.calls) == [0, 1, 2, 3, 4, 5]
    assert len(server.sessions) == 1


@pytest.mark.parametrize(("status", "sessions"), [(404, 2), (400, 1), (500, 1)])
async def test_only_a_404_is_tried_again_and_only_once(project, server, status, sessions):
    server.refusals["tools/call"] = status
    with pytest.raises(axon.ToolError, match=f"HTTP {status}"):
        await called(project)
    assert len(server.sessions) == sessions


@pytest.mark.parametrize("method", ["server/discover", "initialize", "tools/list", "tools/call"])
async def test_a_401_says_so(project, server, method):
    server.refusals[method] = 401
    with pytest.raises(axon.ToolError, match=r"HTTP 401 Unauthorized: Go away\. Check the token"):
        await called(project)


async def test_a_listing_stops_at_a_cursor_that_repeats(project, model, server):
    server.pages = {
        None: {"tools": [tool("a")], "nextCursor": "2"},
        "2": {"tools": [tool("b")], "nextCursor": "3"},
        "3": {"tools": [tool("c")], "nextCursor": "2"},
    }
    model.replies("Done.")
    await project.request()
    assert list(model.offered) == ["demo__a", "demo__b", "demo__c"]


INTEGER = {"type": "integer"}
ROW = {"type": "object", "properties": {"id": INTEGER}}
FIELDS = {
    "count": INTEGER,
    "ratio": {"type": "number"},
    "force": {"type": "boolean"},
    "label": {"type": "string"},
    "level": {"enum": [1, 2]},
    "owner": {"type": ["string", "null"]},
    "limit": {"anyOf": [INTEGER, {"type": "null"}]},
    "rows": {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/row"}}]},
}
TYPED = {None: {"tools": [tool("act", properties=FIELDS, required=["count"], **{"$defs": {"row": ROW}})]}}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"ratio": "0.5", "force": "false", "label": "3"}, {"ratio": 0.5, "force": False, "label": "3"}),
        ({"label": None, "level": None, "owner": None}, {"owner": None}),
        ({"limit": "5", "level": "2", "rows": [{"id": "7"}]}, {"limit": 5, "level": 2, "rows": [{"id": 7}]}),
    ],
)
async def test_arguments_are_converted_as_for_a_python_tool(project, server, given, sent):
    server.pages = TYPED
    await called(project, count="3", **given)
    assert server.calls == [{"count": 3, **sent}]


@pytest.mark.parametrize("wrong", [{"count": None}, {"count": "3.5"}, {"count": True}, {"ratio": "nan"}, {"label": 3}])
async def test_arguments_that_cannot_be_converted_are_refused(project, server, wrong):
    server.pages = TYPED
    with pytest.raises(axon.ToolError, match=f"Bad call to demo.act: {next(iter(wrong))}"):
        await called(project, **{"count": 1} | wrong)


async def test_policy_judges_the_converted_arguments(project, server):
    server.pages = TYPED
    project.write("src/policy.py", "def decide(call): return 'deny' if call.args['force'] is True else None")
    with pytest.raises(axon.PolicyDenied):
        await called(project, count=1, force="true")


GROWING = """
    import sys
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context

    server = MCPServer("growing")

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "new", name="fresh")
        await context.notify_tools_changed()
        return context.protocol_version

    server.run(sys.argv[1], **({"port": int(sys.argv[2])} if sys.argv[2:] else {}))
"""


@pytest.fixture(params=["stdio", "streamable-http", "sse"])
def growing(request, project):
    """A server of the SDK's own, whose tool `grow` adds another tool."""
    program = project.write("growing.py", GROWING)
    if request.param == "stdio":
        table = f'name = "demo"\ncommand = "{sys.executable}"\nargs = ["{program}", "stdio"]'
        project.settings(f'policy.allow = ["demo"]\n[[mcp_servers]]\n{table}')
        yield
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    configure(project, port, transport=request.param)
    with subprocess.Popen([sys.executable, program, request.param, str(port)]) as process:
        try:
            wait_until(is_up)
            yield
        finally:
            process.kill()


async def offered_once_it_has(name, model):
    """The tools of the first turn that offers `name`. An announcement may arrive after the call's result."""
    for _ in range(100):
        model.replies("Done.")
        await axon.request("Go")
        if name in model.offered:
            break
        await asyncio.sleep(0.05)
    return list(model.offered)


async def test_a_change_of_tools_is_heard_on_the_current_protocol(project, model, growing):
    async with project.open():
        assert (await axon.tools.demo.grow())["result"] >= "2026-07-28"
        assert await offered_once_it_has("demo__fresh", model) == ["demo__grow", "demo__fresh"]


async def test_a_change_of_tools_is_heard_on_an_older_protocol(project, model, server):
    server.notifications = [{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}]
    async with project.open():
        await offered_once_it_has("demo__act", model)
        server.pages = {None: {"tools": [tool("fresh")]}}
        await axon.tools.demo.act()
        assert await offered_once_it_has("demo__fresh", model) == ["demo__fresh"]


async def test_a_script_can_call_a_new_tool_that_was_never_announced(project, server):
    async with project.open():
        await axon.tools.demo.act()
        server.pages = {None: {"tools": [tool("fresh")]}}
        assert await axon.tools.demo.fresh() == "ran"
