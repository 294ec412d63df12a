"""Model streams as providers really send them, faults included."""

import json
from pathlib import Path

import pytest

import axon
from tests.support.entries import payloads
from tests.support.provider import DROP, STALL, Response, block, call, delta, error, frame, message, piece, sse

CAPTURES = sorted((Path(__file__).parent / "captures").glob("*.sse"))
BOTH = pytest.mark.parametrize("name", ["chat/m", "claude/m"])
ONE, TWO = '{"a":1,"b":1}', '{"a":2,"b":2}'


@pytest.fixture(autouse=True)
def adder(project):
    project.tool()


def text_block(index, text):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})


def use_block(index, arguments=ONE):
    use = {"type": "tool_use", "id": f"toolu_{index}", "name": "add", "input": {}}
    return block(index, use, {"type": "input_json_delta", "partial_json": arguments})


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
@pytest.mark.parametrize("size", [7, 100_000])
async def test_recorded_streams_parse(project, model, path, size):
    project.tool("def add(**numbers: int): return sum(numbers.values())")
    data = path.read_bytes()
    model.replies(Response([data[at : at + size] for at in range(0, len(data), size)]), "done")
    result = await project.request(model="claude/m" if "anthropic" in path.name else "chat/m")
    assert payloads(result.entries, "capsule:result")[0].data == 5555
    usage = payloads(result.entries, "engine:reply")[0].usage
    expected = (395, 40, 394) if "llama-cpp" in path.name else (377, 40, 0)
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == expected


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("add", ONE, index=0, id="x"), piece("add", TWO, index=0, id="y")],
        [piece("add", ONE[:4], id="x"), piece(None, ONE[4:]), piece("add", TWO[:4], id="y"), piece(None, TWO[4:])],
        [piece("add", ONE, index=0, id=""), piece("add", TWO, index=1, id="")],
        [piece("add", ONE, index=0, id="x"), piece("add", TWO, index=1, id="x")],
        [piece("add", ONE, index=0, id="x"), piece("add", TWO, index=0, id="x")],
        [piece("add", ONE), piece("add", TWO)],
        [
            piece("add", index=0, id="x"),
            piece("add", index=1, id="y"),
            piece(None, TWO, index=1),
            piece(None, ONE, index=0),
        ],
        [piece("add", ONE[:4], index=0, id="x"), piece("add", ONE[4:], index=0, id="x"), piece("add", TWO, index=1)],
        [piece("add", json.loads(ONE), index=0), piece("add", json.loads(TWO), index=1)],
    ],
    ids=["index 0", "no index", "empty ids", "one id", "one id and index", "neither", "mixed", "name again", "objects"],
)
async def test_calls_are_told_apart_and_run_whatever_the_finish_reason(project, model, pieces):
    model.replies(sse(*pieces, delta("stop"), "[DONE]"), "done")
    await project.request()
    assert model.said("tool") == ["2", "4"]


async def test_ids_are_unique_and_legal_for_the_next_provider(project, model):
    odd = sse(piece("add", ONE, index=0, id="functions.add:0"), delta("tool_calls"))
    model.replies(odd, odd, "done", "done")
    await project.request(thread="t")
    ids = [sent["tool_call_id"] for sent in model.requests[-1]["messages"] if sent["role"] == "tool"]
    assert ids == ["functions.add:0", "c00000002"]
    await project.request(thread="t", model="claude/m")
    assert "functions.add:0" not in json.dumps(model.requests[-1])


async def test_a_signature_on_a_call_goes_back_to_its_provider_only(project, model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "gemini-key")
    monkeypatch.setenv("GEMINI_BASE_URL", model.url)
    signed = {"google": {"thought_signature": "SIG"}}
    model.replies(
        sse(piece("add", ONE, id="", extra_content=signed), delta("stop")), "a", call("add", a=1, b=1), "b", "c"
    )
    await project.request(thread="t", model="gemini/m")
    await project.request(thread="t")
    assert "SIG" not in json.dumps(model.requests[-1])
    await project.request(thread="t", model="gemini/m")
    own, foreign = (sent["tool_calls"][0] for sent in model.requests[-1]["messages"] if "tool_calls" in sent)
    assert own["extra_content"] == signed
    assert foreign["extra_content"]["google"]["thought_signature"] == "skip_thought_signature_validator"


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("chat/m", sse(delta(content="a"), {"error": {"message": "it broke", "code": 400}})),
        ("chat/m", Response([b'{"error": {"message": "it broke"}}'])),
        ("chat/m", Response([b"<html>it broke</html>"])),
        ("claude/m", sse({"type": "error", "error": {"type": "invalid_request_error", "message": "it broke"}})),
    ],
)
async def test_an_error_after_200_is_an_error(project, model, name, response):
    model.replies(response)
    with pytest.raises(axon.ProviderError, match="it broke"):
        await project.request(model=name)


@pytest.mark.parametrize("ending", [[], [DROP], [STALL], ["[DONE]"], [b'data: {"choi'], [b": ping\n\n", 0.05] * 100])
async def test_a_stream_with_no_finish_signal_is_never_a_success(project, model, ending):
    project.settings(retry="idle_timeout_ms = 200\nmax_retries = 1")
    cut = sse(delta(content="half"), *ending)
    model.replies(cut, "whole", cut, cut)
    result = await project.request()
    assert result.text == "whole"
    assert [notice.attempt for notice in payloads(result.entries, "engine:retry")] == [1]
    with pytest.raises(axon.ProviderError, match="failed 2 times"):
        await project.request()


async def test_a_cut_messages_stream_is_retried(project, model):
    model.replies(Response(message(text_block(0, "half")).parts[:-2]), "whole")
    assert (await project.request(model="claude/m")).text == "whole"


async def test_the_first_token_has_a_deadline_of_its_own(project, model):
    project.settings(retry="idle_timeout_ms = 100\nfirst_token_timeout_ms = 1500\nmax_retries = 0")
    model.replies(
        sse(delta(role="assistant"), 0.3, frame(delta(content="late")) + frame(delta("stop")) + frame("[DONE]")),
        sse(STALL),
    )
    assert (await project.request()).text == "late"
    with pytest.raises(axon.ProviderError, match="first_token_timeout_ms"):
        await project.request()


@pytest.mark.parametrize(
    ("name", "response", "told"),
    [
        ("chat/m", sse(piece("add", '{"a":1,"b":1', id="x"), delta("length")), "token limit"),
        ("chat/m", sse(piece("add", "", id="x"), delta("length")), "token limit"),
        ("chat/m", sse(piece("add", "{'a':1,'b':1}", id="x"), delta("tool_calls")), "not a JSON object"),
        ("chat/m", sse(piece("add", "[1]", id="x"), delta("tool_calls")), "not a JSON object"),
        ("chat/m", sse(piece("add", f'{{"a":{"[" * 99_999}', id="x"), delta("tool_calls")), "nest over 64"),
        ("chat/m", sse(piece("no such.tool", ONE, id="x"), delta("tool_calls")), "not offered"),
        ("claude/m", message(use_block(0, '{"a":1,"b":1'), stop="max_tokens"), "token limit"),
    ],
)
async def test_broken_calls_never_run_and_the_model_is_told(project, model, name, response, told):
    project.tool("def add(a=0, b=0): open('ran', 'w').close()")
    model.replies(response, "sorry")
    await project.request(model=name)
    assert told in json.dumps(model.requests[-1]["messages"][-1])
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("name", "response", "said"),
    [
        ("chat/m", sse(delta(content="half"), delta("length")), "token limit"),
        ("chat/m", sse(delta(content="half"), delta("content_filter")), "filtered"),
        ("chat/m", sse(delta(refusal="half"), delta("stop")), "refused"),
        ("claude/m", message(text_block(0, "half"), stop="max_tokens"), "token limit"),
        ("claude/m", message(text_block(0, "half"), stop="refusal"), "refused"),
    ],
)
async def test_cut_text_is_not_a_plain_success(project, model, name, response, said):
    model.replies(response)
    with pytest.raises(axon.IncompleteReply, match=said) as caught:
        await project.request(model=name)
    assert caught.value.text == "half"


async def test_reasoning_content_goes_back_to_its_provider_only(project, model):
    thinks = sse(delta(reasoning_content="hm"), delta(reasoning_content="m"), piece("add", ONE, id="x"), delta("stop"))
    model.replies(thinks, "a", "b")
    result = await project.request(thread="t")
    assert payloads(result.entries, "axon:agent:thinking")[0].content == "hmm"
    assert model.requests[-1]["messages"][1]["reasoning_content"] == "hmm"
    await project.request(thread="t", model="claude/m")
    assert "hmm" not in json.dumps(model.requests[-1])


async def test_reasoning_details_are_joined_before_they_go_back(project, model):
    parts = [{"text": "h"}, {"text": "m"}, {"signature": "S"}]
    details = [{"type": "reasoning.text", "index": 0} | part for part in parts] + [
        {"type": "reasoning.encrypted", "data": "E"}
    ]
    model.replies(sse(*(delta(reasoning_details=[d]) for d in details), piece("add", ONE, id="x"), delta("stop")), "a")
    await project.request()
    assert model.requests[-1]["messages"][1]["reasoning_details"] == [
        details[0] | {"text": "hm", "signature": "S"},
        details[3],
    ]


async def test_thinking_blocks_go_back_unchanged_and_in_order(project, model):
    opening = {"type": "thinking", "thinking": "", "signature": ""}
    signed = [{"type": "thinking_delta", "thinking": "hmm"}, {"type": "signature_delta", "signature": "S1"}]
    reply = message(
        block(0, opening, *signed),
        block(1, {"type": "redacted_thinking", "data": "R"}),
        text_block(2, ""),
        use_block(3),
        block(4, opening, {"type": "signature_delta", "signature": "S2"}),
        text_block(5, "then"),
        stop="tool_use",
    )
    model.replies(reply, "a", "b", "c")
    await project.request(thread="t", model="claude/m")
    await project.request(thread="t", model="claude/other")
    assert model.requests[-1]["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "hmm", "signature": "S1"},
        {"type": "redacted_thinking", "data": "R"},
        {"type": "tool_use", "id": "toolu_3", "name": "add", "input": {"a": 1, "b": 1}},
        {"type": "thinking", "thinking": "", "signature": "S2"},
        {"type": "text", "text": "then"},
    ]
    await project.request(thread="t")
    assert "S1" not in json.dumps(model.requests[-1])


async def test_a_paused_turn_is_sent_back(project, model):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    model.replies(
        message(block(0, search, {"type": "input_json_delta", "partial_json": '{"q":1}'}), stop="pause_turn"), "a"
    )
    assert (await project.request(model="claude/m")).text == "a"
    assert model.requests[-1]["messages"][-1] == {"role": "assistant", "content": [search | {"input": {"q": 1}}]}


async def test_a_resumed_turn_keeps_the_text_of_all_its_paused_replies(project, model):
    def paused(text):
        return message(block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": text}), stop="pause_turn")

    model.replies(paused("one "), paused("two "), error(401), "three")
    async with axon.Project(project.root) as opened:
        stream = axon.stream("Count", model="claude/m")
        with pytest.raises(axon.ProviderError):
            await stream.result()
        assert (await opened.resume(stream.run_id)).text == "one two three"


async def test_a_system_prompt_is_stable_within_a_thread_until_it_is_edited(project, model):
    project.tool("""
        import time
        def now(): return time.time_ns()
    """)
    project.write("src/boot.md", "{% include 'tone' %} It is {{ now() }}.")
    project.prompt("Be kind.", "tone")
    model.always = "ok"
    for thread in ("t", "t", "other"):
        await project.request(thread=thread)
    assert model.said("system", 0) == model.said("system", 1) != model.said("system", 2)
    project.prompt("Be curt.", "tone")
    await project.request(thread="t")
    assert model.said("system")[0].startswith("Be curt. It is")


async def test_only_the_options_that_are_set_are_sent(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1/")
    model.always = "ok"
    await project.request(model="openai/gpt-5")
    assert set(model.requests[0]) == {"model", "messages", "stream", "stream_options", "tools"}
    assert (model.paths[0], model.headers[0]["Authorization"]) == ("/v1/chat/completions", "Bearer openai-key")
    project.settings('[params]\nmax_tokens = 9\nreasoning_effort = "low"\nextra = { service_tier = "auto" }')
    for name in ("openai/gpt-5", "chat/m", "claude/m"):
        await project.request(model=name)
    openai, other, claude = model.requests[1:]
    assert (openai["max_completion_tokens"], other["max_tokens"], claude["max_tokens"]) == (9, 9, 9)
    assert "max_tokens" not in openai
    assert openai["service_tier"] == "auto"
    assert openai["reasoning_effort"] == claude["output_config"]["effort"] == "low"


async def test_awkward_tool_names_get_aliases_that_lead_back(project, model):
    long = "x" * 70
    project.tool(f"""
        def {long}a(): return 'a'
        def {long}b(): return 'b'
        def größe(): return 'c'
        def twin(): return 'd'
    """)
    project.tool("def twin(): return 'e'", "other")
    model.replies(lambda body: [call(tool["function"]["name"]) for tool in body["tools"]], "done")
    await project.request()
    assert model.said("tool") == list("abcde")
    assert list(model.offered)[3:] == ["kit__twin", "other__twin"]


async def test_aliases_that_collide_are_an_error(project):
    project.tool("def box__get(): ...")
    project.tool(
        """
        class Box:
            def get(self): ...
        box = Box()
        """,
        "box",
    )
    project.tool("def get(): ...", "kit__box")
    project.tool("def get(): ...", "zed")
    with pytest.raises(axon.ConfigError, match="would see both"):
        await project.request()


async def test_schemas_are_adapted_and_the_original_validates(project, model):
    project.tool("""
        from __future__ import annotations
        from dataclasses import dataclass

        @dataclass
        class Leaf:
            value: int

        @dataclass
        class Tree:
            children: list[Leaf | Tree]

        def size(node: Leaf | Tree) -> int:
            return node.value if isinstance(node, Leaf) else sum(map(size, node.children))
    """)
    deep = {"children": [{"value": 1}, {"children": [{"children": [{"value": 2}]}]}]}
    model.replies([call("size", node=deep), call("size", node={"children": [{"children": [7]}]})], '"x"')
    assert (await project.request(output=int | str)).output == "x"
    schema = model.offered["size"]["parameters"]
    assert schema["type"] == "object"
    assert "$ref" not in json.dumps(model.requests[0])
    assert [text[:15] for text in model.said("tool")] == ["3", "Error: Bad call"]


@BOTH
async def test_a_blank_message_is_never_sent_back(project, model, name):
    cut_off = sse(delta("length")) if name == "chat/m" else message(stop="max_tokens")
    model.replies(["\n", call("add", a=1, b=1)], cut_off, "ok")
    with pytest.raises(axon.IncompleteReply):
        await project.request(model=name, thread="t")
    await project.request(model=name, thread="t")
    replies = [json.dumps(sent) for sent in model.requests[-1]["messages"] if sent["role"] == "assistant"]
    assert ["No reply yet" in reply for reply in replies] == [False, True]


@pytest.mark.parametrize(
    "response",
    [
        error(400, "too long", code="context_length_exceeded"),
        error(400, "prompt is too long: 9 tokens > 8 maximum"),
        error(500, "the request exceeds the available context size"),
    ],
)
async def test_overflow_is_known_by_its_body_and_not_retried(project, model, response):
    model.replies(response)
    with pytest.raises(axon.ContextOverflow, match="new thread"):
        await project.request()


async def test_connections_are_kept_and_a_closed_one_is_retried(project, model):
    model.replies(call("add", a=1, b=1), Response([DROP]), "ok")
    assert (await project.request()).text == "ok"
    assert len(model.peers) == 2


@pytest.mark.parametrize(
    "ending",
    [delta("abort"), delta("MAX_TOKENS"), delta("SAFETY"), {"choices": [{"error": "no", "finish_reason": "stop"}]}],
)
async def test_an_unknown_ending_is_not_a_success(project, model, ending):
    model.always = sse(delta(content="The answer is"), ending)
    with pytest.raises(axon.ProviderError):
        await project.request()


async def test_loose_counts_and_content_parts_are_read(project, model):
    usage = {"usage": {"prompt_tokens": 5.0, "completion_tokens": "2"}}
    model.replies(sse(delta("stop", content=[{"type": "text", "text": "a"}]), usage, STALL), "b")
    result = await project.request(thread="t")
    assert (result.text, result.usage.input_tokens, result.usage.output_tokens) == ("a", 5, 2)
    assert (await project.request(thread="t")).text == "b"
