"""OpenAI's Responses protocol. Every request here is also checked against the types of OpenAI's SDK."""

import json
from dataclasses import dataclass

import pytest

import axon
from axon.engines.local import server
from tests.support.entries import payloads
from tests.support.provider import STALL, asks, call, error, item_events, output, says, sse, thinks
from tests.support.sdk_types import openai_faults

GPT = "openai/responses/gpt-5"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)


@pytest.fixture(autouse=True)
def openai(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    project.settings(model=GPT)
    project.tool()
    yield
    for path, body in zip(model.paths, model.requests, strict=True):
        assert openai_faults(path, body) == []


def kinds(request):
    return [item.get("role") or item["type"] for item in request["input"]]


def failed(code):
    return output(status="failed", error={"code": code, "message": "It went wrong."}, usage=None)


def incomplete(reason, *items):
    return output(*items, status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("path", "body", "fault"),
    [
        ("/responses", {"input": "Hi", "stream_options": {"include_usage": True}}, "include_usage is unknown"),
        ("/responses", {"input": [{"role": "user", "content": "Hi", "name": "Al"}]}, "name is unknown"),
        ("/responses", {"tools": [{"type": "function", "name": "f", "parameters": {}}]}, "strict is missing"),
        ("/chat/completions", {"messages": [{"role": "user", "content": "Hi", "x": 1}]}, "x is unknown"),
        ("/chat/completions", {"messages": [], "temperature": "hot"}, "cannot be 'hot'"),
    ],
)
def test_the_check_against_the_sdk_is_strict(path, body, fault):
    (found,) = openai_faults(path, {"model": "m", "stream": True} | body)
    assert fault in found


async def test_a_call_is_answered_by_its_call_id(project, model):
    model.replies(output(asks("add", "call_Ab1", a=1, b=2)), "It is 3.")
    assert (await project.request()).text == "It is 3."
    assert model.requests[1]["input"][1:] == [
        {"type": "function_call", "call_id": "call_Ab1", "name": "add", "arguments": '{"a":1,"b":2}'},
        {"type": "function_call_output", "call_id": "call_Ab1", "output": "3"},
    ]


async def test_only_a_reasoning_model_is_asked_about_its_reasoning(project, model):
    model.always = "ok"
    await project.request(model="openai/responses/gpt-4o")
    await project.request()
    plain, reasoning = model.requests
    assert set(plain) == {"model", "input", "stream", "stream_options", "store", "tools"}
    assert plain["tools"][0]["strict"] is False
    assert (reasoning["model"], reasoning["reasoning"]) == ("gpt-5", {"summary": "auto"})


@pytest.mark.parametrize("name", [GPT, "openai/gpt-5"])
async def test_a_request_with_everything_fits_the_sdks_types(project, model, name):
    @dataclass
    class Verdict:
        stars: int

    project.settings('[params]\nmax_tokens = 9\nreasoning_effort = "low"\ntemperature = 0.5', model=name)
    project.write("src/boot.md", "Be kind.")
    files = [project.write("a.pdf", "%PDF-1.4"), project.write("b.png", PNG)]
    model.replies(["Adding.", call("add", a=1, b=2)], "Four.", '{"stars": 4}')
    assert (await project.request(attachments=files, output=Verdict)).output == Verdict(4)
    assert all(word in json.dumps(model.requests[-1]) for word in ("Be kind.", "a.pdf", "image/png", "json_schema"))


async def test_a_reply_goes_back_unchanged_and_in_order_even_from_the_log(project, model):
    first = [thinks(), says("I will add.", "commentary"), asks("add", "call_1", a=1, b=2)]
    second = [thinks("Easy."), {"type": "compaction", "id": "c", "encrypted_content": "x"}, says("3", "final_answer")]
    model.replies(output(*first), output(*second), "ok")
    await project.request(thread="t")
    await project.request(thread="t")
    sent = model.requests[-1]["input"]
    assert sent[1:4] == first
    assert sent[5:8] == second


async def test_commentary_and_summaries_are_thinking_and_not_the_answer(project, model):
    model.replies(output(thinks("One.", "Two."), says("Let me see.", "commentary"), says("Yes.", "final_answer")))
    result = await project.request()
    assert result.text == "Yes."
    assert [entry.content for entry in payloads(result.entries, "axon:agent:thinking")] == [
        "One.\n\nTwo.\n\nLet me see."
    ]


async def test_another_provider_gets_neither_reasoning_nor_ids(project, model):
    project.settings(f'[providers.other]\nbase_url = "{model.url}"\napi = "responses"', model=GPT)
    model.replies(output(thinks(), asks("add", "call_1", a=1, b=2)), output(thinks(), says("3")), "ok")
    await project.request(thread="t")
    await project.request(thread="t", model="other/m")
    assert kinds(model.requests[-1]) == ["user", "function_call", "function_call_output", "assistant", "user"]
    assert not any("id" in item for item in model.requests[-1]["input"])


async def test_refused_reasoning_is_dropped_with_the_ids(project, model):
    refusal = error(400, "It could not be verified.", code="invalid_encrypted_content")
    model.replies(output(thinks(), asks("add", "call_1", a=1, b=2)), refusal, "3")
    assert (await project.request()).text == "3"
    assert not any("id" in item for item in model.requests[-1]["input"])


async def test_reasoning_that_came_without_its_content_is_dropped_with_the_ids(project, model):
    model.replies(output(thinks(encrypted=None), asks("add", "call_1", a=1, b=2)), "3")
    await project.request()
    assert not any("id" in item for item in model.requests[-1]["input"])


async def test_a_reply_that_is_only_reasoning_is_never_sent_back(project, model):
    model.replies(incomplete("max_output_tokens", thinks("Hm.")), "ok")
    with pytest.raises(axon.IncompleteReply):
        await project.request(thread="t")
    await project.request(thread="t")
    assert "reasoning" not in kinds(model.requests[-1])


async def test_a_message_that_is_cut_off_before_it_is_done_keeps_its_text(project, model):
    cut_off = incomplete("max_output_tokens", says("Half a"))
    del cut_off.parts[-2]
    model.replies(cut_off)
    with pytest.raises(axon.IncompleteReply) as caught:
        await project.request()
    assert caught.value.text == "Half a"


@pytest.mark.parametrize(
    "reply", [incomplete("content_filter"), output(says("") | {"content": [{"type": "refusal", "refusal": "No."}]})]
)
async def test_a_refusal_is_no_success(project, model, reply):
    model.replies(reply)
    with pytest.raises(axon.IncompleteReply, match="refused"):
        await project.request()


@pytest.mark.parametrize(
    "fault",
    [
        failed("server_error"),
        failed("rate_limit_exceeded"),
        incomplete("steered"),
        sse({"type": "error", "code": None, "message": "Oops."}),
        sse({"type": "error", "error": {"type": "server_error", "code": "new_code", "message": "Oops."}}),
        sse(*item_events(says("No last event comes."))),
        output(says("Unreadable.") | {"phase": 7}),
    ],
)
async def test_a_fault_of_the_server_is_retried(project, model, fault):
    model.replies(fault, "ok")
    assert (await project.request()).text == "ok"


@pytest.mark.parametrize(
    "fault", [failed("bio_policy"), sse({"type": "error", "code": "bio_policy", "message": "It went wrong."})]
)
async def test_a_fault_of_the_request_is_not(project, model, fault):
    model.replies(fault)
    with pytest.raises(axon.ProviderError, match="It went wrong"):
        await project.request()


async def test_an_overflow_inside_the_stream_is_known_for_one(project, model):
    model.always = failed("context_length_exceeded")
    with pytest.raises(axon.ContextOverflow):
        await project.request()


async def test_cached_and_reasoning_tokens_are_counted(project, model):
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 800},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 40},
    }
    model.replies(output(says("ok"), usage=usage))
    counted = (await project.request()).usage
    assert (counted.input_tokens, counted.cache_read_tokens, counted.reasoning_tokens) == (1000, 800, 40)
    assert counted.cost_usd == pytest.approx((200 * 1.25 + 800 * 0.125 + 50 * 10) / 1e6)


async def test_silent_reasoning_is_no_stall_but_silent_text_is(project, model):
    project.settings(model=GPT, retry="idle_timeout_ms = 200\nmax_retries = 0")
    slow = output(thinks(), says("ok"))
    slow.parts.insert(2, 0.5)
    model.replies(slow, sse(*item_events(says("Half"))[:2], STALL))
    assert (await project.request()).text == "ok"
    with pytest.raises(axon.ProviderError, match="idle_timeout_ms"):
        await project.request()


async def test_an_organisation_that_gets_no_summaries_does_without(project, model):
    model.replies(error(400, "Your organization must be verified.", param="reasoning.summary"), "ok")
    await project.request()
    assert ["summary" in sent["reasoning"] for sent in model.requests] == [True, False]


async def test_a_gateway_that_turns_a_model_away_from_chat_is_followed(project, model):
    turned_away = error(400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses.")
    model.replies(turned_away, call("add", a=1, b=2), "3")
    assert (await project.request(model="openai/gpt-5")).text == "3"
    assert model.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]


async def test_a_hosted_tool_joins_ours_and_its_citations_are_kept(project, model):
    project.settings('[params.extra]\ntools = [{ type = "web_search" }]\nreasoning.effort = "low"', model=GPT)
    search = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "search", "query": "q"}}
    citation = {"type": "url_citation", "url": "https://a.example", "title": "A", "start_index": 0, "end_index": 2}
    model.replies(output(search, says("So.", annotations=[citation])))
    (reply,) = payloads((await project.request()).entries, "engine:reply")
    assert [tool.get("name", tool["type"]) for tool in model.requests[0]["tools"]] == ["add", "web_search"]
    assert model.requests[0]["reasoning"] == {"summary": "auto", "effort": "low"}
    assert reply.extra["responses"][1]["content"][0]["annotations"] == [citation]


@pytest.mark.timeout(500)
async def test_a_tool_is_called_through_the_real_llama_cpp(project):
    llama = server._serve("small", "llama-key")
    project.settings(
        f"""
        params.max_tokens = 60
        [providers.llama]
        base_url = "{llama.listening_address}/v1"
        api = "responses"
        api_key = "llama-key"
        """,
        model="llama/small",
    )
    result = await project.request("Use the add tool to add 1234 and 4321.")
    first, *_ = payloads(result.entries, "engine:reply")
    assert [(made.name, made.args) for made in first.calls] == [("add", {"a": 1234, "b": 4321})]
    assert "5555" in result.text
