"""What each attempt at a model request costs, where a budget cuts it off, and which replies are kept."""

import asyncio
import itertools
import socket
import time

import pytest

import axon
from axon.engines import assembler
from tests.support.entries import payloads
from tests.support.provider import DROP, STALL, Response, block, call, delta, error, frame, message, piece, sse

CHAT, MESSAGES, LITELLM = "chat/m", "claude/m", "moonshot/moonshot-v1-8k"
EVERY_ENGINE = pytest.mark.parametrize("name", [CHAT, MESSAGES, LITELLM])
USAGE = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
WORDS = "word " * 80  # A hundred tokens, by the estimate.


@pytest.fixture(autouse=True)
def engines(project, model, monkeypatch):
    monkeypatch.setenv("MOONSHOT_API_KEY", "moon-key")
    monkeypatch.setenv("MOONSHOT_API_BASE", model.url)
    monkeypatch.setattr(assembler, "USAGE_SECONDS", 0.5)


def opening_and_piece(name, kind, text):
    """The events that open a reply of text, thinking or arguments, and one that adds `text` to it."""
    if name != MESSAGES:
        return {
            "text": ([], delta(content=text)),
            "thinking": ([], delta(reasoning_content=text)),
            "arguments": ([piece("add", index=0, id="x")], piece(None, text, index=0)),
        }[kind]
    opened, change = {
        "text": ({"type": "text", "text": ""}, {"type": "text_delta", "text": text}),
        "thinking": ({"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": text}),
        "arguments": ({"type": "tool_use", "id": "x", "name": "add"}, {"partial_json": text}),
    }[kind]
    start, more, _ = block(0, opened, change)
    return [message().parts[0], start], more


def unfinished(name, *then, kind="text", text=WORDS):
    opening, more = opening_and_piece(name, kind, text)
    return sse(*opening, more, *then)


def finished(name, *then, kind="text", text="answer"):
    """A reply up to its finish signal, without the protocol's last event."""
    signal = message().parts[-2] if name == MESSAGES else delta("stop")
    return unfinished(name, signal, *then, kind=kind, text=text)


def endless(name, kind="text"):
    opening, _ = opening_and_piece(name, kind, "")
    # litellm takes a chunk that repeats for a fault, so each one differs.
    pieces = (frame(opening_and_piece(name, kind, f"word {n:04} " * 8)[1]) for n in range(5000))
    return Response([*sse(*opening).parts, *pieces, STALL])


def priced(name, dollars):
    """Settings by which each output token of a model costs that much."""
    return f'prices."{name}" = {{ input = 0, output = {dollars * 1e6} }}'


async def failure_of(project, kind, **options):
    """The error that a request ends with, and its entries."""
    entries = []
    async with project.open():
        with pytest.raises(kind) as caught:
            stream = axon.stream("Go", **options)
            async for entry in stream:
                entries.append(entry)
            await stream.result()
    return caught.value, entries


@EVERY_ENGINE
@pytest.mark.parametrize("kind", ["text", "thinking", "arguments"])
async def test_a_broken_attempt_is_charged_without_a_budget(project, model, name, kind):
    model.replies(unfinished(name, kind=kind), "ok")
    result = await project.request(model=name)
    (lost,) = payloads(result.entries, "engine:lost")
    assert lost.usage.output_tokens == pytest.approx(100, abs=1)
    assert result.usage.tokens == lost.usage.tokens + 15


@EVERY_ENGINE
async def test_a_broken_attempt_is_charged_by_the_providers_count_if_one_came(project, model, name):
    count = {"type": "message_delta", "usage": {"output_tokens": 5}} if name == MESSAGES else USAGE
    model.replies(unfinished(name, count, 0.1, DROP), "ok")
    result = await project.request(model=name)
    assert (result.usage.input_tokens, result.usage.output_tokens) == (20, 10)


async def test_each_attempt_is_charged_at_its_own_models_price(project, model):
    prices = f"{priced(CHAT, 1)}\n{priced(MESSAGES, 0.01)}"
    project.settings(f'fallback_models = ["{MESSAGES}"]\n{prices}', retry="max_retries = 0")
    model.replies(unfinished(CHAT), "ok")
    assert (await project.request()).usage.cost_usd == pytest.approx(100.05)


@pytest.mark.parametrize("refusal", [error(429), error(503), sse({"error": {"message": "busy", "code": 503}})])
async def test_a_request_that_is_refused_is_free(project, model, refusal):
    model.replies(refusal, "ok")
    assert (await project.request()).usage.tokens == 15


async def test_a_provider_that_cannot_be_reached_is_free(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        project.settings(f'[providers.down]\nbase_url = "http://127.0.0.1:{unused.getsockname()[1]}"')
        _, entries = await failure_of(project, axon.ProviderError, model="down/m")
    assert entries[-1].payload.usage.tokens == 0


@pytest.mark.parametrize("ending", [STALL, DROP])
async def test_a_request_that_was_taken_is_charged_its_prompt_though_no_token_came(project, model, ending):
    project.settings(retry="first_token_timeout_ms = 500")
    model.replies(sse(b": hello\n\n", 0.05, ending), "ok")
    (lost,) = payloads((await project.request(WORDS)).entries, "engine:lost")
    assert lost.usage.input_tokens >= 100


async def test_a_reply_with_no_usage_is_estimated_by_its_bytes(project, model):
    model.replies(finished(CHAT, text="語" * 100))
    assert (await project.request()).usage.output_tokens == 75


def test_the_trace_shows_what_a_broken_attempt_used(project, model):
    model.replies(unfinished(CHAT), "ok")
    run_id = project.json("run", "-p", "Go")["run_id"]
    spans = project.json("trace", run_id)["children"]
    assert [(span["status"], span["usage"]["output_tokens"]) for span in spans] == [("failed", 100), ("succeeded", 5)]


def test_a_resume_keeps_the_charge_for_broken_attempts(project, model):
    project.settings(retry="max_retries = 1")
    model.replies(unfinished(CHAT), unfinished(CHAT), "ok")
    failed = project.json("run", "-p", "Go", code=3)
    assert project.json("resume", failed["run_id"])["output_tokens"] == 205


@pytest.mark.parametrize("retries", [0, 2], ids=["fallback", "retry"])
async def test_a_spent_budget_allows_no_further_attempt(project, model, retries):
    project.settings(f'budget.max_tokens = 15\nfallback_models = ["{MESSAGES}"]', retry=f"max_retries = {retries}")
    model.replies(unfinished(CHAT, USAGE, text="half"))
    _, entries = await failure_of(project, axon.BudgetExceeded)
    assert not payloads(entries, "engine:retry")


@EVERY_ENGINE
@pytest.mark.parametrize("kind", ["text", "thinking", "arguments"])
async def test_a_token_budget_cuts_off_a_reply(project, model, name, kind):
    project.settings("budget.max_tokens = 1000")
    model.replies(endless(name, kind))
    _, entries = await failure_of(project, axon.BudgetExceeded, model=name)
    assert 1000 < entries[-1].payload.usage.tokens < 1100


async def test_a_dollar_budget_cuts_off_a_reply_and_the_error_has_its_text(project, model):
    project.settings(f"budget.max_cost_usd = 1\n{priced(CHAT, 0.001)}")
    model.replies(endless(CHAT))
    exceeded, entries = await failure_of(project, axon.BudgetExceeded)
    assert 1 < entries[-1].payload.usage.cost_usd < 1.1
    assert exceeded.text == "".join(each.content for each in payloads(entries, "axon:agent:message:delta"))


async def test_the_prompt_counts_towards_where_a_reply_is_cut_off(project, model):
    project.settings("budget.max_tokens = 1000")
    project.write("src/boot.md", WORDS * 8)
    model.replies(endless(CHAT))
    _, entries = await failure_of(project, axon.BudgetExceeded)
    assert entries[-1].payload.usage.output_tokens < 300


async def test_replies_side_by_side_share_what_is_left(project, model):
    project.settings("budget.max_tokens = 5000\nparams.max_tokens = 10\ntools = []")
    project.script("""
        import asyncio
        await axon.request("The first goes alone.")
        await asyncio.gather(*(axon.request("Go", fresh=True) for _ in range(5)), return_exceptions=True)
    """)
    slow = Response([part for each in endless(CHAT).parts[:500] for part in (each, 0.002)])
    model.replies("ok", *[slow] * 5)
    assert (await project.run()).usage.tokens < 5600


def test_a_turn_that_was_cut_off_resumes_with_a_larger_budget(project, model):
    model.replies(endless(CHAT), "ok")
    failed = project.json("run", "-p", "Go", "--max-tokens", "1000", code=4)
    resumed = project.json("resume", failed["run_id"], "--max-tokens", "5000")
    assert (resumed["output"], resumed["budget_used_tokens"]) == ("ok", failed["budget_used_tokens"] + 15)


@pytest.mark.parametrize("name", [CHAT, LITELLM])
async def test_a_reply_is_not_cut_off_in_its_last_chunk(project, model, name):
    project.settings("budget.max_tokens = 50")
    model.replies(sse(delta("stop", content=WORDS), USAGE, "[DONE]"))
    assert (await project.request(model=name)).text == WORDS


@EVERY_ENGINE
@pytest.mark.parametrize(
    "rest",
    [
        [b": ping\n\n", 0.05] * 1000,
        [{"type": "ping", "choices": []}, 0.05] * 1000,
        [STALL],
        [0.05, DROP],
        ["{not json", STALL],
        [b"data: \xff\xfe\n\n"],
        [{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}],
    ],
    ids=["comments", "pings", "stall", "reset", "garbage", "bytes", "error"],
)
async def test_a_finished_reply_is_kept_whatever_follows(project, model, name, rest):
    project.settings(retry="idle_timeout_ms = 300")
    model.replies(finished(name, *rest))
    async with asyncio.timeout(40):
        result = await project.request(model=name)
    assert result.text == "answer"
    assert result.usage.output_tokens > 0


@pytest.mark.parametrize("name", [CHAT, LITELLM])
async def test_a_finish_signal_beside_the_text_and_its_usage_outlast_a_stall(project, model, name):
    model.replies(sse(delta("stop", content="answer"), 0.1, USAGE, STALL))
    result = await project.request(model=name)
    assert (result.text, result.usage.tokens) == ("answer", 15)


async def test_repeating_the_finish_signal_does_not_prolong_the_wait(project, model):
    model.replies(finished(CHAT, *[delta("stop"), 0.05] * 1000))
    began = time.monotonic()
    await project.request()
    assert time.monotonic() - began < 20


async def test_calls_that_each_bring_a_finish_signal_all_run(project, model):
    project.tool()
    calls = ([piece("add", f'{{"a":{n},"b":0}}', index=n, id=f"c{n}"), delta("stop"), 0.2] for n in range(5))
    model.replies(sse(*itertools.chain(*calls), "[DONE]"), "done")
    await project.request()
    assert model.said("tool") == list("01234")


@EVERY_ENGINE
@pytest.mark.parametrize("empty", ["", " \n", "thinking"])
async def test_an_empty_reply_is_charged_and_asked_for_again(project, model, name, empty):
    model.replies(finished(name, kind="thinking") if empty == "thinking" else empty, "ok")
    result = await project.request(model=name)
    assert result.text == "ok"
    assert len(payloads(result.entries, "engine:lost")) == 1
    assert model.requests[0] == model.requests[1]


@EVERY_ENGINE
async def test_a_model_that_is_silent_after_tool_results_is_reminded_once(project, model, name):
    project.tool()
    model.replies(call("add", a=1, b=1), "", "", "It is 2.", "Welcome.")
    assert (await project.request(model=name, thread="t")).text == "It is 2."
    await project.request("Thanks", model=name, thread="t")
    assert [str(sent).count("You have not replied") for sent in model.requests] == [0, 0, 1, 1, 0]


async def test_a_model_that_never_answers_is_an_error_and_leaves_no_message(project, model):
    model.replies("", "", "", "ok")
    failure, _ = await failure_of(project, axon.ProviderError, thread="t")
    assert (str(failure), failure.model) == ("chat/m failed 3 times: its reply was empty", CHAT)
    await project.request(thread="t")
    assert model.said("assistant") == ["(No reply yet.)"]


async def test_a_fallback_answers_for_a_model_that_says_nothing(project, model):
    project.settings(f'fallback_models = ["{MESSAGES}"]', retry="max_retries = 0")
    model.replies("", "ok")
    (notice,) = payloads((await project.request()).entries, "engine:retry")
    assert (notice.failed_model, notice.model) == (CHAT, MESSAGES)


async def test_a_paused_reply_may_end_with_nothing_more_to_say(project, model):
    model.replies(message(block(0, {"type": "text", "text": "All."}), stop="pause_turn"), message())
    assert (await project.request(model=MESSAGES)).text == "All."


async def test_a_spent_quota_is_known_by_its_code_alone(project, model):
    project.settings('fallback_models = ["mock"]')
    model.replies(error(400, "Please see your plan.", code="insufficient_quota"))
    assert (await project.request("Hi")).text == "Hi"
