"""A tool's traceback is for the operator. Everybody else gets its message."""

import json

import pytest
from mcp import Client, StdioServerParameters, stdio_client

from tests.support.entries import payloads
from tests.support.paths import AXON
from tests.support.provider import call
from tests.support.server import AUTH, bearer, route

KIT = """
    import os

    def _find(key):
        return {}["only in the cause"]

    def look_up(key: str = "a"):
        try:
            return _find(key)
        except KeyError as error:
            raise ValueError(f"nothing in {os.getcwd()}/data/rows.csv") from error

    async def outer():
        return await look_up()
"""
MESSAGE = "look_up failed: ValueError: nothing in data/rows.csv (at src/tools/kit.py:10)"
FRAME = 'File "src/tools/kit.py", line 4, in _find'


@pytest.fixture(autouse=True)
def kit(project):
    project.tool(KIT)


def has_traceback(shown):
    return "_find" in str(shown) or "only in the cause" in str(shown)


async def stored(project, model, tool="look_up"):
    """The result of a model's call."""
    model.replies(call(tool), "Done.")
    return payloads((await project.request()).entries, "capsule:result")[-1]


def test_the_operator_sees_it_and_the_model_gets_the_message(project, model):
    model.replies(call("look_up"), call("look_up"), call("outer"), "Done.")
    verbose = project.axon("run", "-p", "Go", "-v").stderr
    [(run_id,)] = project.sql("SELECT id FROM runs")
    traced = project.axon("trace", run_id).stdout

    assert model.said("tool") == [f"Error: {MESSAGE}"] * 3
    assert not has_traceback(model.requests)
    assert FRAME in verbose
    assert FRAME in traced
    assert "KeyError: 'only in the cause'" in traced
    assert "look_up failed 3 times:" in traced
    assert "execute.py" not in traced


async def test_a_models_code_gets_only_the_message(project, model):
    project.settings('mode = "code"')
    model.replies(call("run_code", code="await look_up()"), "Done.")
    result = await project.request()
    assert MESSAGE in model.said("tool")[0]
    assert not has_traceback(model.requests)
    assert FRAME in payloads(result.entries, "capsule:result")[0].traceback


def test_no_principal_or_v1_client_is_sent_it(project, model):
    project.settings('[server]\nprincipal_entries = ["*"]')
    project.write("server/auth.py", AUTH)
    route(project, "go", "return send_stream(event, axon.stream('Go'))")
    route(project, "call", "return await axon.tools.kit.look_up()")
    model.replies(call("look_up"), "Done.", call("look_up"), "Done.")
    server = project.serve()
    ann = {"headers": bearer("user-ann")}

    live = server.entries("/api/go", {}, **ann)
    run = f"/_axon/runs/{live[0]['run_id']}"
    pages = [run, f"{run}/entries", f"{run}/trace", f"/_axon/threads/{live[0]['thread_id']}/entries"]
    later = [server.get(page, **ann).text for page in pages]
    called = server.post("/api/call", **ann)
    asked = {"model": "default", "messages": [{"role": "user", "content": "Go"}], "stream": True}
    completion = server.post("/v1/chat/completions", json=asked).raise_for_status()

    assert MESSAGE in str(live)
    assert MESSAGE in later[1]
    assert not has_traceback([live, later, called.text, completion.text])
    assert has_traceback(server.get(f"{run}/trace").text)


async def test_no_mcp_client_is_sent_it(project):
    server = StdioServerParameters(command=str(AXON), args=["mcp", "--router"], cwd=project.root)
    async with Client(stdio_client(server)) as client:
        asked = {"operation": "run", "target": "look_up", "responseDetail": "diagnostic"}
        answer = (await client.call_tool("axon", asked)).content[0].text
    assert MESSAGE in answer
    assert "trace" in json.loads(answer)
    assert not has_traceback(answer)


@pytest.mark.parametrize("verdict", ["return 'Hidden.'", "raise axon.Blocked('Hidden.')"])
async def test_it_goes_with_a_result_that_a_hook_replaces(project, model, verdict):
    project.write("src/hooks.py", f"def on_result(call, result): {verdict}")
    model.replies(call("look_up"), call("outer"), "Done.")
    entries = (await project.request()).entries
    assert [bool(result.traceback) for result in payloads(entries, "capsule:result")] == [False] * 3


async def test_with_a_hook_it_has_no_message_that_the_hook_has_not_read(project, model):
    project.write("src/hooks.py", "def on_result(call, result): return None")
    result = await stored(project, model)
    assert "line 10, in look_up" in result.traceback
    assert "only in the cause" not in result.traceback


@pytest.mark.parametrize(
    "raised",
    [
        "ValueError(secret)",
        "ValueError('no') from KeyError(secret)",
        "ValueError('x' * 980 + secret)",
        "ExceptionGroup('many', [ValueError(secret) for _ in range(9)])",
    ],
)
async def test_its_secrets_are_masked(project, model, monkeypatch, raised):
    monkeypatch.setenv("SHOP_TOKEN", f"Zq81xkw0Pd key={project.root}/key\nZq81xkw0Pe")
    project.settings('secrets.add = ["SHOP_TOKEN"]')
    project.tool(f"import os\ndef leak():\n    secret = os.environ['SHOP_TOKEN']\n    raise {raised}")
    result = await stored(project, model, "leak")
    assert "[secret" in result.traceback
    assert "Zq81" not in result.traceback + result.error


async def test_a_long_one_keeps_both_of_its_ends(project, model):
    project.tool("""
        def chain():
            error = KeyError("first \\udc80")
            for number in range(60):
                cause, error = error, ValueError(f"{number} " * 500)
                error.__cause__ = cause
            raise TypeError("last") from error
    """)
    text = (await stored(project, model, "chain")).traceback
    assert len(text) <= 8000
    assert text.startswith("KeyError: 'first")
    assert text.endswith("TypeError: last")
