"""No thread is stuck because of what it holds. Each `project.request` reads its thread afresh from the log."""

import json
from itertools import pairwise

import pytest

import axon
from axon.core.messages import Assistant, User
from axon.engines.transcript import Transcript
from tests.support.entries import payloads
from tests.support.provider import Response, block, call, delta, error, message, sse

BOTH = pytest.mark.parametrize("name", ["chat/m", "claude/m"])
PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)
PNG_BASE64 = "iVBORw0KGgo"
TOO_WIDE = "At least one of the image dimensions exceed max allowed size: 8000 pixels"
LOOK = call("read_file", path="data/wide.png")


@pytest.fixture
def picture(project):
    project.settings('tools = ["read_file"]')
    path = project.root / "data/wide.png"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(PNG)
    return path


def refusing(text, reason, *replies):
    """A provider that refuses each request with that text in it. It gives the others those replies, and then "ok"."""
    remaining = list(replies)

    def respond(body):
        if text in json.dumps(body):
            return error(400, reason)
        return remaining.pop(0) if remaining else "ok"

    return respond


def last_sent(model):
    return json.dumps(model.requests[-1])


def assert_roles_alternate(body):
    roles = [sent["role"] for sent in body["messages"] if sent["role"] != "system"]
    assert roles[0] == "user"
    assert not set(pairwise(roles)) & {("user", "user"), ("tool", "user"), ("assistant", "assistant")}


@BOTH
async def test_roles_alternate_after_the_turn_limit_and_a_failed_turn(project, model, name):
    project.settings("max_turns = 1", model=name)
    project.tool()
    model.replies(call("add", a=1, b=2), error(401), "ok")
    with pytest.raises(axon.TurnLimitError):
        await project.request("One", thread="t")
    with pytest.raises(axon.ProviderError):
        await project.request("Two", thread="t")
    await project.request("Three", thread="t")
    assert_roles_alternate(model.requests[-1])
    assert all(prompt in last_sent(model) for prompt in ("One", "Two", "Three"))


@BOTH
async def test_roles_alternate_around_a_tools_image_and_a_reminder(project, model, picture, name):
    model.replies(LOOK, " ", "ok", "ok")
    async with project.open():
        await axon.request("Look", model=name, thread="t")
        await axon.request("Again", model=name, thread="t")
    for body in model.requests:
        assert_roles_alternate(body)


def test_roles_alternate_in_a_clients_history_that_opens_with_replies():
    messages = [Assistant("Hi", (), "client"), Assistant("Well?", (), "client"), User("Hello")]
    sent = Transcript("chat/m").update(messages, lambda each, _: each.text.encode())
    assert sent == [b"(Go on.)", b"Hi", b"(Go on.)", b"Well?", b"Hello"]


@BOTH
async def test_a_tools_refused_image_becomes_a_note_for_good(project, model, picture, name):
    model.always = refusing(PNG_BASE64, TOO_WIDE, LOOK)
    result = await project.request(model=name, thread="t")
    (withheld,) = payloads(result.entries, "thread:withheld")
    assert TOO_WIDE in withheld.error
    model.requests.clear()
    await project.request(model=name, thread="t")
    assert len(model.requests) == 1
    assert "wide.png is left out" in last_sent(model)


async def test_a_refusal_in_unknown_words_fails_one_turn_only(project, model, picture):
    model.always = refusing(PNG_BASE64, "Nope.", LOOK)
    with pytest.raises(axon.ProviderError, match="Nope"):
        await project.request("Look", thread="t")
    assert (await project.request(thread="t")).text == "ok"
    assert model.said("user")[0] == "Look"


async def test_a_turn_that_failed_on_a_refusal_can_be_resumed(project, model, picture):
    model.always = refusing(PNG_BASE64, "Nope.", LOOK)
    async with axon.Project(project.root) as opened:
        stream = axon.stream("Look")
        with pytest.raises(axon.ProviderError):
            await stream.result()
        assert (await opened.resume(stream.run_id)).text == "ok"


async def test_a_turns_own_attachment_is_not_answered_unseen(project, model, picture):
    model.always = refusing(PNG_BASE64, TOO_WIDE)
    with pytest.raises(axon.ProviderError, match="8000 pixels"):
        await project.request("Describe it", thread="t", attachments=[picture])
    await project.request(thread="t")
    assert model.said("user")[0] == "[wide.png is left out: the model's provider refused it.]\nDescribe it"


async def test_an_image_that_was_taken_stays_when_a_later_one_is_refused(project, model, picture):
    def one_image_only(body):
        if json.dumps(body).count(PNG_BASE64) > 1:
            return error(400, "only one picture per prompt")
        return LOOK if body["messages"][-1]["content"] == "Look" else "ok"

    model.always = one_image_only
    await project.request("Look", thread="t")
    await project.request("Look", thread="t")
    assert [isinstance(said, list) for said in model.said("user")] == [False, True, False, False]


async def test_an_old_image_gives_way_to_a_model_that_reads_none(project, model, picture):
    model.replies(LOOK, "A cat.")
    await project.request(thread="t")
    model.always = refusing(PNG_BASE64, "image_url is only supported by certain models")
    assert (await project.request(thread="t", model="chat/blind")).text == "ok"


@pytest.mark.parametrize("reason", ["Content Exists Risk", "Nope."])
async def test_a_refused_message_does_not_fail_the_next_turn(project, model, reason):
    model.always = refusing("poison", reason, "Hello.")
    await project.request("Hi", thread="t")
    with pytest.raises(axon.ProviderError):
        await project.request("poison", thread="t")
    await project.request("Sorry", thread="t")
    assert model.said("user") == ["Hi", "[This message is left out: the model's provider refused it.]", "Sorry"]
    assert model.said("assistant")[0] == "Hello."


async def test_a_filtered_tool_result_becomes_a_note(project, model):
    project.tool("def fetch(): return 'poison'")
    model.always = refusing("poison", "It triggered the content management policy.", call("fetch"))
    await project.request()
    assert model.said("tool") == ["[This result is left out: the model's provider refused it.]"]


async def test_a_reply_that_is_refused_as_input_becomes_a_note(project, model):
    model.always = refusing("poison", "Nope.", "poison")
    await project.request(thread="t")
    with pytest.raises(axon.ProviderError):
        await project.request(thread="t")
    assert (await project.request(thread="t")).text == "ok"


@pytest.mark.parametrize("failures", [1, 3])
async def test_an_error_about_something_else_loses_nothing(project, model, picture, failures):
    model.replies(LOOK, "A cat.")
    await project.request(thread="t")
    model.always = error(400, "Unknown parameter: seed")
    for _ in range(failures):
        with pytest.raises(axon.ProviderError, match="seed"):
            await project.request(thread="t")
    model.always = "ok"
    await project.request(thread="t")
    assert PNG_BASE64 in last_sent(model)
    assert "left out" not in last_sent(model)


async def test_a_note_outlasts_a_compaction(project, model, picture):
    project.settings("""
        tools = ["read_file"]
        context_window = 8000
    """)
    model.always = refusing(PNG_BASE64, TOO_WIDE, "a " * 9000, LOOK, "b " * 2000)
    await project.request(thread="t")
    await project.request(thread="t")
    project.settings("context_window = 6500")
    await project.request(thread="t")
    assert "thread:compacted" in project.types()
    model.requests.clear()
    await project.request(thread="t")
    assert ["wide.png is left out" in json.dumps(body) for body in model.requests] == [True]


async def test_a_message_that_the_model_keeps_declining_does_not_fail_the_next_turn(project, model):
    project.settings(model="claude/m")
    model.always = lambda body: message(stop="refusal") if "poison" in json.dumps(body) else "ok"
    await project.request("Hi", thread="t")
    for _ in range(2):
        with pytest.raises(axon.IncompleteReply, match="refused"):
            await project.request("poison", thread="t")
    assert "thread:withheld" not in project.types()
    assert (await project.request("Sorry", thread="t")).text == "ok"
    assert "Hi" in last_sent(model)


SIGNED_BLOCKS = message(
    block(0, {"type": "thinking", "thinking": "Hm.", "signature": "SIG"}), block(1, {"type": "text", "text": "One."})
)
SIGNED_CHUNKS = sse(
    delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "SIG"}]), delta("stop", content="One.")
)


@pytest.mark.parametrize(
    ("name", "reply", "reason"),
    [
        ("claude/m", SIGNED_BLOCKS, "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("chat/m", SIGNED_CHUNKS, "Corrupted thought signature."),
        ("chat/m", SIGNED_CHUNKS, "invalid_encrypted_content"),
    ],
)
async def test_refused_reasoning_is_dropped_once_for_every_process(project, model, name, reply, reason):
    model.always = refusing("SIG", reason, reply)
    for _ in range(3):
        await project.request(model=name, thread="t")
    assert ["SIG" in json.dumps(body) for body in model.requests] == [False, True, False, False]
    assert "One." in last_sent(model)


@pytest.mark.parametrize(
    "text", ["many plain words " * 400, "漢字" * 10_000, "x" * 100_000], ids=["words", "Chinese", "one"]
)
async def test_a_message_over_the_window_is_never_sent(project, model, text):
    project.settings("context_window = 1000")
    with pytest.raises(axon.ContextOverflow, match="holds 1,000"):
        await project.request(text, thread="t")
    model.replies("ok")
    await project.request("Shorter", thread="t")
    assert model.said("user") == ["Shorter"]


@pytest.mark.parametrize(
    "unit",
    [
        " information",
        " " * 40 + "x",
        "-" * 64 + "\n",
        " информация",
        " don't",
        " हिंदी",
        "ありがとうございました",
        "0" * 30,
    ],
)
async def test_a_long_message_of_few_tokens_is_sent(project, model, unit):
    project.settings("context_window = 1000")
    model.replies("ok")
    assert (await project.request(unit * 900)).text == "ok"


async def test_a_message_over_the_window_goes_to_a_fallback_with_room(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    project.settings('fallback_models = ["openai/gpt-4o"]', model="openai/gpt-4")
    model.replies("ok")
    await project.request("word " * 10_000)
    assert [body["model"] for body in model.requests] == ["gpt-4o"]


async def test_a_refusal_holds_only_for_the_model_that_made_it(project, model, picture):
    blind = refusing(PNG_BASE64, "unknown variant `image_url`")
    project.settings('fallback_models = ["chat/blind"]', model="claude/m")
    model.replies("A cat.")
    await project.request(thread="t", attachments=[picture])
    model.always = lambda body: blind(body) if body["model"] == "blind" else error(404)
    await project.request(thread="t")
    model.requests.clear()
    await project.request(thread="t")
    sent = [(body["model"], PNG_BASE64 in json.dumps(body)) for body in model.requests]
    assert sent == [("m", True), ("blind", False)]


async def test_a_fallback_gets_what_the_main_model_refused(project, model, picture):
    project.settings('tools = ["read_file"]\nfallback_models = ["claude/m"]')
    model.always = refusing(PNG_BASE64, TOO_WIDE, LOOK)
    await project.request(thread="t")
    model.replies(error(404), "ok")
    await project.request(thread="t")
    assert PNG_BASE64 in last_sent(model)


@pytest.mark.parametrize(
    "refusal",
    [Response([b"<html>Sorry, you have been blocked</html>"], 403), error(403, "Your input was flagged for violence")],
)
async def test_a_403_for_one_message_blames_no_key_and_fails_one_turn(project, model, refusal):
    project.settings(f'[providers.mine]\nbase_url = "{model.url}"\napi_key = "a-good-key"', model="mine/m")
    model.always = lambda body: refusal if "poison" in json.dumps(body) else "ok"
    with pytest.raises(axon.ProviderError) as raised:
        await project.request("poison", thread="t")
    assert "Check the key" not in str(raised.value)
    assert (await project.request(thread="t")).text == "ok"


async def test_an_oversized_attachment_is_blamed_and_costs_the_thread_nothing(project, model, picture):
    picture.write_bytes(PNG + bytes(50_000))
    model.always = lambda body: error(413) if len(json.dumps(body)) > 50_000 else "ok"
    await project.request("I am Ann", thread="t")
    with pytest.raises(axon.ContextOverflow, match="files are too large"):
        await project.request("See", thread="t", attachments=[picture])
    await project.request(thread="t")
    assert "thread:compacted" not in project.types()
    assert model.said("user")[0] == "I am Ann"


@pytest.mark.parametrize("status", [429, 413])
async def test_a_message_over_the_rate_limit_fails_at_once_and_its_thread_goes_on(project, model, status):
    too_large = error(status, "Request too large for m in org-x on tokens per min (TPM): Limit 30000, Requested 50086.")
    model.always = lambda body: too_large if len(json.dumps(body)) > 120_000 else "ok"
    await project.request("Hi", thread="t")
    with pytest.raises(axon.ContextOverflow, match="no wait would help"):
        await project.request("word " * 40_000, thread="t")
    assert len(model.requests) == 2
    assert (await project.request(thread="t")).text == "ok"
