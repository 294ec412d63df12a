"""`params.stop` and `params.top_p`, on each protocol."""

import json

import pytest

import axon
from tests.support.provider import STALL, Response, call, delta, sse


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("chat/m", {"stop": ["a END"]}),
        ("claude/m", {"stop_sequences": ["a END"]}),
        ("items/m", {}),
    ],
)
async def test_a_reply_ends_before_a_stop_sequence_whatever_the_provider_does(project, model, name, sent):
    project.settings(f'providers.items = {{ base_url = "{model.url}/v1", api = "responses" }}', model=name)
    model.replies("It is a cat, a END of it.", "It is a")
    params = {"stop": ["a END", "\n"], "top_p": 0.5}
    async with project.open():
        for expected in ("It is a cat, ", "It is a"):
            stream = axon.stream("Go", params=params)
            deltas = [entry.payload.content async for entry in stream if entry.type.endswith(":delta")]
            result = await stream.result()
            assert "".join(deltas) == result.text == expected
            assert result.usage.output_tokens > 0
    assert {key: value for key, value in model.requests[0].items() if key.startswith("stop")} == sent
    assert model.requests[0]["top_p"] == 0.5


async def test_ollama_has_both(project, model):
    project.settings(f'providers.lab = {{ base_url = "{model.url}", api = "ollama" }}', model="lab/m")
    model.strict = False
    line = json.dumps({"message": {"role": "assistant", "content": "One END two"}, "done": False}) + "\n"
    model.replies(Response([b"{}"]), Response([line.encode(), STALL]))
    result = await project.request(params={"stop": ["END"], "top_p": 0.5})
    assert result.text == "One "
    assert model.requests[-1]["options"]["top_p"] == 0.5


async def test_a_stop_sequence_spares_calls_and_thinking_and_may_leave_nothing(project, model):
    project.settings('params.stop = ["1"]')
    project.tool()
    model.replies(call("add", a=1, b=1), sse(delta(reasoning_content="1 and 1"), delta(content="1 more"), STALL))
    assert (await project.request()).text == ""
    assert model.said("tool") == ["2"]
    assert "stop" not in model.requests[0]


async def test_claude_gets_one_sampler_and_none_while_it_thinks(project, model):
    project.settings(model="claude/claude-sonnet-4-5")
    model.always = "ok"
    cases = [
        ({"temperature": 1, "top_p": 1}, {"temperature": 1}),
        ({"temperature": 1, "top_p": 0.5}, {"top_p": 0.5}),
        ({"temperature": 0.2, "top_p": 0.5}, {"temperature": 0.2}),
        ({"top_p": 0.5, "reasoning_effort": "low"}, {}),
    ]
    async with project.open():
        for params, sent in cases:
            await axon.request("Go", params=params)
            assert {key: value for key, value in model.requests[-1].items() if key in params} == sent
