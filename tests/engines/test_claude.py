"""What Claude needs from the Messages protocol. The `model` fixture checks each request against the SDK's types."""

from dataclasses import dataclass, field, make_dataclass
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from msgspec import Meta

import axon
from tests.support.entries import payloads
from tests.support.provider import STALL, block, call, error, message, sse
from tests.support.sdk_types import anthropic_faults

NEWEST = "claude/claude-opus-9"
START = {"type": "message_start", "message": {"usage": {"input_tokens": 10}}}
OK = block(1, {"type": "text", "text": "ok"})
HIDDEN_THINKING = block(0, {"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "signed"})
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
PINGS = [0.05, {"type": "ping"}] * 12


def ending(stop="end_turn", usage=None, **fields):
    return [
        {"type": "message_delta", "delta": {"stop_reason": stop, **fields}, "usage": usage},
        {"type": "message_stop"},
    ]


@pytest.mark.parametrize(
    ("name", "max_tokens", "summaries"),
    [
        ("claude-opus-5-6", 32_000, True),
        ("claude-newfamily-6", 32_000, True),
        ("claude-sonnet-latest", 32_000, True),
        ("claude-opus-4-8", 32_000, False),
        ("claude-sonnet-4-20250514", 32_000, False),
        ("claude-alias", 32_000, False),
        ("claude-3-5-haiku-20241022", 8192, False),
        ("other-5", 8192, False),
    ],
)
async def test_a_models_name_decides_its_cap_and_whether_summaries_are_asked_for(
    project, model, name, max_tokens, summaries
):
    model.replies("ok")
    await project.request(model=f"claude/{name}")
    assert model.requests[0]["max_tokens"] == max_tokens
    assert model.requests[0].get("thinking") == ({"type": "adaptive", "display": "summarized"} if summaries else None)


@pytest.mark.parametrize("events", [HIDDEN_THINKING, block(0, SEARCH)])
async def test_hidden_thinking_and_a_hosted_tool_may_outlast_the_idle_timeout(project, model, events):
    project.settings(model=NEWEST, retry="idle_timeout_ms = 400\nmax_retries = 0")
    model.replies(sse(START, events[0], *PINGS, *events[1:], *OK, *ending()))
    assert (await project.request()).text == "ok"


async def test_thinking_that_never_ends_is_a_stall(project, model):
    project.settings(model=NEWEST, retry="first_token_timeout_ms = 200\nmax_retries = 0")
    model.replies(sse(START, HIDDEN_THINKING[0], *PINGS, STALL))
    with pytest.raises(axon.ProviderError, match="first_token_timeout_ms"):
        await project.request()


async def test_pings_after_the_thinking_has_closed_are_a_stall(project, model):
    project.settings(model=NEWEST, retry="idle_timeout_ms = 100\nmax_retries = 0")
    model.replies(sse(START, *HIDDEN_THINKING, *PINGS, *OK, STALL))
    async with project.open():
        with pytest.raises(axon.ProviderError, match="no token came"):
            await axon.request("Go")
    assert "axon:agent:message" not in project.types()


async def test_hidden_thinking_is_counted_and_sent_back(project, model):
    project.tool()
    use = block(1, {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1, "b": 2}})
    usage = {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 40}}
    model.replies(sse(START, *HIDDEN_THINKING, *use, *ending("tool_use", usage)), "3")
    result = await project.request(model=NEWEST)
    assert (result.usage.output_tokens, result.usage.reasoning_tokens) == (55, 40)
    assert model.requests[1]["messages"][1]["content"][0] == {"type": "thinking", "thinking": "", "signature": "signed"}


async def test_a_refusal_shows_its_reason_apart_from_the_reply(project, model):
    details = {"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}
    model.replies(sse(START, *OK, *ending("refusal", stop_details=details)))
    with pytest.raises(axon.IncompleteReply, match=r"refused.*It could enable harm\. \(cyber\)") as caught:
        await project.request(model=NEWEST)
    assert caught.value.text == "ok"


@dataclass
class Author:
    name: str
    born: date | None = None


@dataclass
class Review:
    stars: Annotated[int, Meta(ge=1, le=5)]
    mood: Literal["glad", "sad"]
    authors: list[Author]


@dataclass
class Tree:
    children: list["Tree"] = field(default_factory=list)


@dataclass
class Open:
    data: Any = None


REVIEW = '{"stars": 4, "mood": "glad", "authors": []}'


async def test_output_is_native_in_the_subset_that_claude_enforces(project, model):
    project.settings('params.reasoning_effort = "low"', model=NEWEST)
    model.replies(REVIEW)
    assert (await project.request(output=Review)).output == Review(4, "glad", [])
    born = {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}
    closed = {"type": "object", "additionalProperties": False}
    author = closed | {"properties": {"name": {"type": "string"}, "born": born}, "required": ["name"]}
    properties = {
        "stars": {"type": "integer"},
        "mood": {"enum": ["glad", "sad"]},
        "authors": {"type": "array", "items": author},
    }
    schema = closed | {"properties": properties, "required": ["stars", "mood", "authors"]}
    assert model.requests[0]["output_config"] == {"effort": "low", "format": {"type": "json_schema", "schema": schema}}


async def test_a_constraint_that_claude_cannot_enforce_is_still_checked(project, model):
    model.replies(REVIEW.replace("4", "9"), REVIEW)
    assert (await project.request(model=NEWEST, output=Review)).output.stars == 4


@pytest.mark.parametrize(
    ("output", "reply"),
    [
        (dict[str, int], '{"a": 1}'),
        (tuple[int, str], '[1, "a"]'),
        (Tree, "{}"),
        (Open, "{}"),
        (make_dataclass("Wide", [(f"field{n}", int, 0) for n in range(25)]), "{}"),
    ],
)
async def test_output_outside_the_subset_is_asked_for_in_the_prompt_alone(project, model, output, reply):
    model.replies(reply)
    await project.request(model=NEWEST, output=output)
    assert "output_config" not in model.requests[0]


async def test_a_schema_that_is_refused_is_left_out_from_then_on(project, model):
    model.replies(error(400, "Schema is too complex for compilation."), REVIEW, REVIEW)
    async with project.open():
        for _ in range(2):
            await axon.request("Go", model=NEWEST, output=Review)
    assert ["output_config" in sent for sent in model.requests] == [True, False, False]


async def test_a_reply_that_failed_its_schema_is_discarded(project, model):
    model.replies(message(OK, stop="schema_enforcement_failed"), REVIEW)
    result = await project.request(model=NEWEST, output=Review)
    assert len(payloads(result.entries, "engine:retry")) == 1


CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.com/tea",
    "title": "Tea",
    "cited_text": "Tea is hot.",
    "encrypted_index": "sealed",
}


async def test_a_hosted_tools_blocks_and_citations_are_stored_and_sent_back(project, model):
    page = {"type": "web_search_result", "url": CITATION["url"], "title": "Tea", "encrypted_content": "sealed"}
    found = {"type": "web_search_tool_result", "tool_use_id": SEARCH["id"], "content": [page]}
    cited = [{"type": "citations_delta", "citation": CITATION}, {"type": "text_delta", "text": "It is hot."}]
    search = block(0, SEARCH, {"type": "input_json_delta", "partial_json": '{"query": "tea"}'})
    model.replies(message(search, block(1, found), block(2, {"type": "text", "text": ""}, *cited)), "ok")
    async with project.open():
        first = await axon.request("Go", model=NEWEST, thread="t")
        await axon.request("More", model=NEWEST, thread="t")
    blocks = [
        SEARCH | {"input": {"query": "tea"}},
        found,
        {"type": "text", "text": "It is hot.", "citations": [CITATION]},
    ]
    assert payloads(first.entries, "engine:reply")[0].extra == {"messages": blocks}
    assert model.requests[1]["messages"][1]["content"] == blocks


async def test_a_hosted_call_that_was_cut_off_is_not_sent_back(project, model):
    model.replies(message(OK, block(2, SEARCH), stop="max_tokens"), "ok")
    async with project.open():
        with pytest.raises(axon.IncompleteReply):
            await axon.request("Go", model=NEWEST, thread="t")
        await axon.request("More", model=NEWEST, thread="t")
    assert model.requests[1]["messages"][1]["content"] == [{"type": "text", "text": "ok"}]


async def test_the_check_against_the_sdk_finds_an_unknown_key_at_any_depth(project, model):
    project.tool()
    model.replies(call("add", a=1, b=2), "3")
    await project.request(model=NEWEST)
    sent = model.requests[1]
    stray = {"role": "user", "content": [{"type": "text", "text": "Go", "stray": 1}]}
    assert anthropic_faults(sent) == []
    assert anthropic_faults(sent | {"stray": 1}) == ["body.stray is unknown"]
    assert anthropic_faults(sent | {"messages": [stray]}) != []


def test_the_command_line_reports_reasoning_tokens(project, model):
    model.replies(message(OK, output_tokens_details={"thinking_tokens": 3}))
    assert project.json("run", "-p", "Go", "--model", NEWEST)["reasoning_tokens"] == 3


@pytest.mark.parametrize(
    ("name", "effort", "max_tokens", "budget"),
    [
        ("claude-sonnet-4-5", "high", 0, 16_000),
        ("claude-haiku-4-5", "high", 4096, 2048),
        ("claude-haiku-4-5", "high", 1000, None),
        ("claude-haiku-4-5", "none", 0, None),
    ],
)
async def test_an_effort_is_a_budget_for_a_model_with_no_setting_for_it(
    project, model, name, effort, max_tokens, budget
):
    params = f'params = {{ reasoning_effort = "{effort}", max_tokens = {max_tokens}, temperature = 0.2 }}'
    project.settings(params, model=f"claude/{name}")
    model.replies("ok")
    await project.request()
    (body,) = model.requests
    assert body.get("thinking", {}).get("budget_tokens") == budget
    assert body.keys() & {"temperature", "output_config"} == (set() if budget else {"temperature"})
