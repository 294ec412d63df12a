"""Middleware around a model request: what it sees, and that its edits reach the provider and nothing else."""

import json

import pytest
from msgspec.structs import replace

import axon
from axon.engines.protocols import openai_chat
from axon.turn import model_request
from tests.support.entries import payloads
from tests.support.provider import block, call, error, message

EACH_PROTOCOL = pytest.mark.parametrize("name", ["chat/m", "claude/m"])


@pytest.fixture
def install(monkeypatch):
    """Installs a middleware that passes on `edit(request)`."""

    def install(edit):
        async def middleware(request, call_next):
            return await call_next(edit(request))

        monkeypatch.setattr(model_request, "MIDDLEWARE", (*model_request.MIDDLEWARE, lambda run: middleware))

    return install


def only_when_asked(edit):
    """An edit of the messages that applies only to a request that ends with "Edit"."""

    def edit_request(request):
        if request.messages[-1] != axon.User("Edit"):
            return request
        return request.replace(messages=edit(request.messages))

    return edit_request


async def converse(project, *prompts, **options):
    async with project.open():
        return [await axon.request(prompt, thread="t", **options) for prompt in prompts]


@EACH_PROTOCOL
async def test_an_edit_of_an_earlier_message_holds_for_that_request_only(project, model, install, name):
    install(only_when_asked(lambda messages: [axon.User("Masked"), *messages[1:]]))
    model.always = "ok"
    await converse(project, "Private", "Edit", "Again", model=name)
    sent = [json.dumps(request) for request in model.requests]
    assert ["Private" in request for request in sent] == [True, False, True]
    assert ["Masked" in request for request in sent] == [False, True, False]


@EACH_PROTOCOL
async def test_dropped_messages_come_back_with_the_same_call_ids(project, model, install, name):
    project.settings("params.cache_enabled = false")
    project.tool()
    install(only_when_asked(lambda messages: messages[-1:]))
    model.replies(call("add", a=1, b=1), "Two.", "ok", "ok")
    await converse(project, "Add", "Edit", "Again", model=name)
    _, before, filtered, after = (request["messages"] for request in model.requests)
    assert len(filtered) == 1
    assert after[: len(before)] == before


async def test_an_edit_of_a_reply_with_signed_thinking_is_obeyed(project, model, install):
    install(only_when_asked(lambda messages: [messages[0], replace(messages[1], text="Masked"), messages[2]]))
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    model.replies(message(block(0, thought), block(1, {"type": "text", "text": "Private"})), "ok")
    await converse(project, "Go", "Edit", model="claude/m")
    assert model.requests[1]["messages"][1]["content"] == [thought, {"type": "text", "text": "Masked"}]


async def test_a_result_without_its_call_is_a_clear_error(project, model, install):
    project.tool()
    install(only_when_asked(lambda messages: messages[2:]))
    model.replies(call("add", a=1, b=1), "Two.")
    with pytest.raises(axon.ConfigError, match="Keep or drop the two together"):
        await converse(project, "Add", "Edit")


async def test_the_history_cannot_be_changed_in_place(project, install):
    install(lambda request: request.messages.clear())
    with pytest.raises(AttributeError, match="clear"):
        await project.request()


@pytest.mark.parametrize("added", [[], [axon.User("A note")]], ids=["unchanged", "with a note at the end"])
async def test_each_message_of_the_thread_is_encoded_once(project, model, install, monkeypatch, added):
    encoded = []
    encode = openai_chat._encode_message

    def spy(provider, message, transcript):
        encoded.append(message)
        return encode(provider, message, transcript)

    monkeypatch.setattr(openai_chat, "_encode_message", spy)
    install(lambda request: request.replace(messages=[*request.messages, *added]))
    model.replies("a", "b", "c")
    await converse(project, "1", "2", "3")
    assert [each.text for each in encoded if each not in added and "No reply" not in each.text] == [
        "1",
        "a",
        "2",
        "b",
        "3",
    ]


async def test_middleware_runs_once_around_the_retries(project, model, install):
    seen = []

    def note(request):
        seen.append(request)
        return request

    install(note)
    model.replies(error(503), "ok")
    await project.request()
    assert len(seen) == 1


async def test_the_requests_of_a_compaction_pass_through_too(project, model, install):
    project.settings("context_window = 1000\ntools = []")
    install(lambda request: request.replace(system="Replaced"))
    model.always = "ok"
    results = await converse(project, *["word " * 300] * 4)
    assert [notice for result in results for notice in payloads(result.entries, "thread:compacted")]
    assert {request["messages"][0]["content"] for request in model.requests} == {"Replaced"}


async def test_what_a_middleware_adds_counts_towards_an_estimate(project, install):
    install(lambda request: request.replace(system="word " * 8000))
    assert (await project.request(model="mock")).usage.input_tokens >= 10_000
