"""A reply that is stopped or broken off is stored as far as it got, and the model reads it in the next turn."""

import json

import pytest

import axon
from axon.turn import draft
from tests.support.approvals import TOOLS, park
from tests.support.entries import payloads
from tests.support.processes import wait_until
from tests.support.provider import (
    DROP,
    STALL,
    asks,
    block,
    call,
    delta,
    error,
    item_events,
    piece,
    says,
    sse,
    thinks,
)
from tests.support.server import AUTH, bearer, events

HALF = sse(delta(content="Half "), STALL)
BROKEN = sse(delta(content="Half "), DROP)
AS_READ = "Half\n\n[This reply was interrupted here.]"

# By model: thinking, then text, then the start of a call.
UNFINISHED = {
    "chat/m": [delta(reasoning_content="Hmm"), delta(content="Half "), piece("add", '{"a": ', index=0, id="c1")],
    "claude/m": [
        *block(0, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Hmm"}),
        *block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Half "}),
        *block(2, {"type": "tool_use", "id": "c1", "name": "add", "input": {}})[:1],
    ],
    "items/m": [*item_events(thinks("Hmm")), *item_events(says("Half ")), *item_events(asks("add", "c1", a=1))[:2]],
}


def stored_messages(project):
    rows = project.sql("SELECT payload FROM entries WHERE type = 'axon:agent:message' ORDER BY position")
    return [json.loads(payload) for (payload,) in rows]


async def interrupt_at_first_text(**options):
    stream = axon.stream("Go", thread="t", **options)
    entries = []
    async for entry in stream:
        entries.append(entry)
        if entry.type == "axon:agent:message:delta":
            stream.interrupt()
    return entries


@pytest.mark.parametrize("name", UNFINISHED)
async def test_the_next_turn_reads_only_the_text_of_an_interrupted_reply(project, model, name):
    project.settings(f'providers.items = {{ base_url = "{model.url}/v1", api = "responses" }}', model=name)
    project.tool()
    model.replies(sse(*UNFINISHED[name], STALL), "Fine", "Again")
    async with project.open():
        entries = await interrupt_at_first_text()
        await axon.request("Next", thread="t")
    await project.request("And next", thread="t")  # This one folds the history from the log.

    first_delta = next(entry for entry in entries if entry.type == "axon:agent:message:delta")
    lost, message, end = entries[-3:]
    assert (message.id, message.payload.content, message.payload.partial) == (first_delta.id, "Half ", True)
    assert end.payload.usage == lost.payload.usage
    for request in model.requests[1:]:
        sent = json.dumps(request.get("messages") or request["input"])
        assert sent.count(json.dumps(AS_READ)) == 1
        assert "Hmm" not in sent
        assert '"c1"' not in sent


@pytest.mark.parametrize(
    ("replies", "budget", "raised", "kept"),
    [
        ([HALF], {"max_seconds": 0.5}, axon.BudgetExceeded, "Half "),
        ([sse(delta(content="word " * 900), STALL)], {"max_tokens": 500}, axon.BudgetExceeded, "word " * 900),
        ([sse(delta(content="Void"), DROP), BROKEN], None, axon.ProviderError, "Half "),
        ([BROKEN, error(500)], None, axon.ProviderError, None),
        ([sse(delta(reasoning_content="Hmm"), delta(content=" \n"), DROP)] * 2, None, axon.ProviderError, None),
    ],
    ids=["timeout", "budget", "broken", "retried", "blank"],
)
async def test_only_the_last_attempt_is_stored(project, model, replies, budget, raised, kept):
    project.settings(retry="max_retries = 1")
    model.replies(*replies)
    with pytest.raises(raised):
        await project.request(budget=budget)
    assert stored_messages(project) == ([{"content": kept, "partial": True}] if kept else [])


async def test_a_resume_asks_again_and_its_reply_takes_the_place_of_the_partial_one(project, model):
    project.settings(retry="max_retries = 0")
    project.tool()
    model.replies(sse(delta(content="[1]"), DROP), call("add", a=1, b=1), "[2]", "Fine")
    async with project.open() as opened:
        stream = axon.stream("Go", thread="t", output=list[int])
        with pytest.raises(axon.ProviderError):
            await stream.result()
        resumed = await opened.resume(stream.run_id)
        await axon.request("Next", thread="t")
    assert resumed.output == [2]
    assert model.requests[1]["messages"] == model.requests[0]["messages"]
    assert model.said("assistant") == [None, "[2]"]
    attempt = project.json("trace", stream.run_id)["children"][0]
    assert (attempt["status"], attempt["result"]) == ("failed", "[1]")


async def test_a_compaction_summarises_a_partial_reply(project, model):
    project.settings("context_window = 1000", retry="max_retries = 0")
    model.replies(sse(delta(content="word " * 800), DROP))
    with pytest.raises(axon.ProviderError):
        await project.request(thread="t")
    model.always = "Short"
    await project.request("Next", thread="t")
    assert any("interrupted here" in json.dumps(request) for request in model.requests[1:-1])
    assert "interrupted here" not in json.dumps(model.requests[-1])


async def test_no_part_of_a_secret_is_stored(project, model, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "zq81-swordfish-4471")
    project.settings(retry="max_retries = 0")
    pieces = ["It is zq81-sword", "fish-4471, or zq81-swordfi"]
    model.replies(sse(*(delta(content=text) for text in pieces), DROP))
    with pytest.raises(axon.ProviderError):
        await project.request()
    (message,) = stored_messages(project)
    assert message["content"].endswith(", or ")
    assert "zq81" not in message["content"]


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("await asyncio.sleep(0.01); return text.upper()", ["HALF "]),
        ("raise axon.Blocked('No.')", []),
        ("raise ValueError('oops')", []),
        ("await asyncio.Event().wait()", []),
        ("return (await axon.request('Check')).text", []),
    ],
    ids=["replaces", "blocks", "fails", "hangs", "asks"],
)
async def test_on_output_decides_what_is_stored_of_a_stopped_reply(project, model, monkeypatch, body, kept):
    monkeypatch.setattr(draft, "STOPPED_HOOK_SECONDS", 0.5)
    project.write("src/hooks.py", f"import asyncio\nasync def on_output(text):\n    {body}\n")
    project.write(
        "src/engine.py",
        """
        import asyncio
        import axon

        class Stalls:
            def __init__(self, endpoint): ...

            async def stream(self, request, listener):
                listener.text("Half ")
                print("stalled")
                await asyncio.Event().wait()
        """,
    )
    project.settings('providers.own.engine = "src.engine:Stalls"', model="own/m")
    entries = []
    async with project.open():
        stream = axon.stream("Go")
        async for entry in stream:
            entries.append(entry)
            if entry.type == "script:stdout":
                stream.interrupt()
            elif entry.type == "engine:lost":
                stream.run.task.cancel()  # As the end of a script does, just after it has interrupted a stream.
    assert entries[-1].type == "pathway:abort"
    assert [message.content for message in payloads(entries, "axon:agent:message")] == kept
    assert "Half" not in repr(entries)


async def test_a_block_of_a_broken_reply_leaves_the_providers_error(project, model):
    project.settings(retry="max_retries = 0")
    project.write("src/hooks.py", "def on_output(text):\n    if 'Half' in text:\n        raise axon.Blocked('No.')")
    model.replies(BROKEN)
    with pytest.raises(axon.ProviderError):
        await project.request()
    assert stored_messages(project) == []


async def test_a_reply_that_around_model_asks_for_again_is_void(project, model):
    project.settings(retry="max_retries = 0")
    project.write(
        "src/hooks.py",
        """
        async def around_model(request, call_next):
            try:
                return await call_next(request)
            except axon.ProviderError:
                return await call_next(request)
        """,
    )
    model.replies(BROKEN, BROKEN)
    with pytest.raises(axon.ProviderError):
        await project.request()
    assert stored_messages(project) == [{"content": "Half ", "partial": True}]


def test_a_replay_reads_the_partial_reply_that_its_script_caused_and_no_other(project, model):
    project.tool(TOOLS)
    project.script("""
        DURABLE = True
        seen = []
        stream = axon.stream("Count")
        async for entry in stream:
            if entry.type.startswith("axon:agent:message"):
                seen.append(entry.payload.content)
                open("reading", "w").close()
                if entry.payload.content == "one ":
                    stream.interrupt()
        print(seen, file=open("seen", "a"), flush=True)
        await send("ann")
    """)
    model.replies(sse(delta(content="uno "), STALL), sse(delta(content="one "), STALL))
    process = project.spawn("run", "-s", "main")
    wait_until((project.root / "reading").exists)
    process.terminate()
    process.wait()
    ((run_id,),) = project.sql("SELECT run_id FROM entries ORDER BY position LIMIT 1")
    project.axon("approve", *park(project, "resume", run_id))
    assert [message["content"] for message in stored_messages(project)] == ["uno ", "one "]
    assert (project.root / "seen").read_text().splitlines() == ["['one ', 'one ']"] * 2


def test_a_principal_gets_the_partial_reply_once_after_a_cancel_or_a_shutdown(project, model):
    project.settings("server.drain_seconds = 0")
    project.write("server/auth.py", AUTH)
    model.replies(HALF, HALF)
    server = project.serve()
    server.headers.update(bearer("user-ann"))

    def chat(stop):
        with server.stream("POST", "/api/chat", json={"message": "Go", "thread": "t"}) as response:
            for entry in events(response):
                yield entry
                if entry["type"].endswith(":delta"):
                    stop(entry["run_id"])

    start, *_, first_delta, message, end = chat(lambda run_id: server.post(f"/_axon/runs/{run_id}/cancel"))
    rejoined = server.entries(f"/_axon/runs/{start['run_id']}/entries", headers={"Last-Event-ID": start["id"]})
    *_, at_shutdown, _ = chat(lambda _: server.process.terminate())

    assert (message["id"], message["payload"]) == (first_delta["id"], {"content": "Half ", "partial": True})
    assert [entry for entry in rejoined if entry["type"].startswith("axon:agent:")] == [message]
    assert end["type"] == "pathway:abort"
    assert model.said("assistant") == [AS_READ]
    assert at_shutdown["payload"] == message["payload"]
