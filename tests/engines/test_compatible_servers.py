"""Servers and gateways that speak Chat Completions, each in its own way."""

import json
from dataclasses import dataclass

import pytest

import axon
from axon.engines.base import Listener
from axon.engines.protocols.openai_chat_reply import ChatAssembler
from tests.support.entries import payloads
from tests.support.provider import delta, error, piece, sse

ROUTED = "openrouter/acme/unlisted"


@dataclass
class Verdict:
    stars: int


@pytest.fixture(autouse=True)
def addresses(model, monkeypatch):
    for provider in ("OPENAI", "OPENROUTER", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_API_KEY", "a-provider-key")
        monkeypatch.setenv(f"{provider}_BASE_URL", f"{model.url}/v1")


def assemble(*chunks):
    assembler = ChatAssembler(Listener())
    for chunk in (*chunks, delta("stop")):
        assembler.feed(json.dumps(chunk).encode())
    return assembler.finish()


@pytest.mark.parametrize("field", ["response_format", "stream_options", "max_completion_tokens"])
async def test_a_refused_optional_field_is_left_out_from_then_on(project, model, field):
    project.settings("params.max_tokens = 9", model="openai/m")
    model.always = lambda body: error(400, f"Unsupported parameter: {field}") if field in body else '{"stars": 4}'
    async with project.open():
        outputs = [(await axon.request("Rate it", output=Verdict)).output for _ in range(2)]
    assert outputs == [Verdict(4), Verdict(4)]
    assert [field in body for body in model.requests] == [True, False, False]
    assert model.requests[-1].get("max_tokens", model.requests[-1].get("max_completion_tokens")) == 9


async def test_a_field_is_asked_without_only_once(project, model):
    model.always = error(400, "stream_options is wrong")
    with pytest.raises(axon.ProviderError, match="stream_options"):
        await project.request()
    assert len(model.requests) == 2


async def test_a_field_that_the_author_set_is_not_left_out(project, model):
    project.settings("params.extra.stream_options = { odd = true }")
    model.replies(error(400, "stream_options is wrong"))
    with pytest.raises(axon.ProviderError, match="stream_options"):
        await project.request()


@pytest.mark.parametrize(
    ("content", "thinking", "text"),
    [
        ("\n<think>1 < 2 </b></think>\n\nYes <think>", "1 < 2 </b>", "Yes <think>"),
        ("<think></think>Yes", "", "Yes"),
        ("<think>Never closed</thi", "Never closed</thi", ""),
        (" <thing>Yes</think>", "", " <thing>Yes</think>"),
        ("Write <think>a</think>", "", "Write <think>a</think>"),
        ("<", "", "<"),
    ],
)
def test_only_a_leading_think_block_is_thinking_however_it_is_split(content, thinking, text):
    for size in range(1, len(content) + 1):
        response = assemble(*(delta(content=content[at : at + size]) for at in range(0, len(content), size)))
        assert (response.thinking, response.text) == (thinking, text)


async def test_output_is_read_after_a_think_block(project, model):
    model.replies('<think>Four seems fair.</think>\n{"stars": 4}')
    result = await project.request(output=Verdict)
    assert result.output == Verdict(4)
    assert payloads(result.entries, "axon:agent:thinking")[0].content == "Four seems fair."


def test_reasoning_tokens_and_the_service_tier_are_read():
    usage = {"prompt_tokens": 1, "completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 7}}
    response = assemble(delta(content="a") | {"service_tier": "priority"}, {"usage": usage})
    assert (response.usage.reasoning_tokens, response.service_tier) == (7, "priority")


@pytest.mark.parametrize("raw", ['{"error": {"message": "too odd"}}', "too odd", {"message": "too odd"}])
async def test_a_gateways_error_shows_its_cause(project, model, raw):
    model.replies(error(400, "Provider returned error", metadata={"raw": raw, "provider_name": "Acme"}))
    with pytest.raises(axon.ProviderError, match=r"\(Acme: too odd\)"):
        await project.request(model=ROUTED)


async def test_a_gateways_own_cost_counts_against_the_cap(project, model):
    project.settings("budget.max_cost_usd = 0.5", model=ROUTED)
    project.tool()
    usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.3}}
    model.always = sse(piece("add", '{"a":1,"b":1}', id="x"), delta("tool_calls"), usage)
    with pytest.raises(axon.BudgetExceeded, match=r"\$0.6000 of \$0.5"):
        await project.request()


async def test_a_cap_is_an_error_if_the_gateway_gives_no_cost(project, model):
    project.settings("budget.max_cost_usd = 0.5", model=ROUTED)
    model.replies("ok")
    with pytest.raises(axon.ConfigError, match="did not say what its reply cost"):
        await project.request()


@pytest.mark.parametrize(
    ("wire_id", "fallback", "expected"),
    [
        ("functions.add:0", "claude", "c00000001"),
        ("call_1", "claude", "call_1"),
        ("call_1", "codestral", "c00000001"),
    ],
)
async def test_call_ids_suit_the_next_model_behind_one_gateway(project, model, wire_id, fallback, expected):
    project.settings(f'fallback_models = ["chat/{fallback}"]')
    project.tool()
    model.replies(sse(piece("add", '{"a":1,"b":1}', id=wire_id), delta("tool_calls")), error(404), "ok")
    await project.request()
    assert [body["messages"][-1]["tool_call_id"] for body in model.requests[1:]] == [wire_id, expected]


@pytest.mark.parametrize(
    ("fallback", "expected"),
    [
        ("openai/gpt-4o", {"temperature"}),
        ("openai/gpt-5", {"reasoning_effort"}),
        ("anthropic/claude-haiku-4-5", {"thinking"}),
        ("anthropic/claude-opus-4-7", {"output_config"}),
        ("openai/unlisted", {"temperature", "reasoning_effort"}),
    ],
)
async def test_a_fallback_gets_only_the_params_that_it_takes(project, model, fallback, expected):
    project.settings(f"""
        fallback_models = ["{fallback}"]
        params = {{ temperature = 0.2, reasoning_effort = "low" }}
    """)
    model.replies(error(404), "ok")
    await project.request()
    assert model.requests[-1].keys() & {"temperature", "reasoning_effort", "output_config", "thinking"} == expected
