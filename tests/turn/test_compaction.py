"""Long threads. The scripted provider rejects any request that parts a call from its result."""

import json
import random

import pytest

import axon
from tests.support.entries import payloads
from tests.support.provider import call, delta, error, sse

OVERFLOW = error(400, "too long", code="context_length_exceeded")
PAD = "def pad(n: int) -> str: return 'x' * n"


def is_summary(body):
    return "You keep the notes" in json.dumps(body.get("system") or body["messages"][0])


def narrow(window, reply):
    """A model that has that many tokens, of four characters."""

    def respond(body):
        if len(json.dumps(body["messages"])) > 4.4 * window:
            return OVERFLOW
        return "The notes." if is_summary(body) else reply(body)

    return respond


@pytest.mark.parametrize(("name", "known"), [("chat/m", True), ("claude/m", True), ("chat/m", False)])
async def test_a_long_thread_keeps_working(project, model, name, known):
    window_setting = "context_window = 2000" if known else ""
    project.settings(
        f"""
        system_prompt = "Persona"
        {window_setting}
    """,
        model=name,
    )
    project.tool(PAD)
    chance = random.Random(7)

    def reply(_):
        calls = [call("pad", n=chance.choice([10, 500, 3000, 20_000])) for _ in range(chance.choice([0, 0, 1, 3]))]
        return ["word " * chance.randint(1, 60), *calls]

    model.always = narrow(2000, reply)
    for _ in range(4):  # Each time, the thread is read afresh from the log.
        async with project.open():
            for _ in range(10):
                question = f"Question {chance.random()}"
                await axon.request(question, thread="t")
                assert question in json.dumps(model.requests[-1])
                assert "Persona" in json.dumps(model.requests[-1])
    kinds = project.types()
    assert kinds.count("user:message") == 40
    assert kinds.count("thread:compacted") > 10
    if known:
        assert all(len(json.dumps(body["messages"])) <= 8800 for body in model.requests)
    project.axon("verify")


async def test_a_new_process_sees_what_a_running_one_does(project, model, tmp_path):
    project.settings("context_window = 1000")
    project.tool(PAD)

    def call_then_answer(body):
        return "ok" if body["messages"][-1]["role"] == "tool" else ["Hm", call("pad", n=300)]

    model.always = narrow(1000, call_then_answer)
    async with project.open(state=tmp_path / "warm"):
        for number in range(25):
            await axon.request(f"Question {number}", thread="t")
    warm = list(model.requests)
    model.requests.clear()
    for number in range(25):
        await project.request(f"Question {number}", thread="t")
    assert model.requests == warm
    assert any(map(is_summary, warm))


async def test_an_overflow_is_compacted_and_retried_once(project, model):
    model.replies("a " * 2000, OVERFLOW, "The notes.", "ok")
    await project.request("First", thread="t")
    result = await project.request("Second", thread="t")
    (compacted,) = payloads(result.entries, "thread:compacted")
    assert "User: First" in model.said("user", -2)[0]
    assert compacted.summary == "The notes."
    assert [said[-10:] for said in model.said("user")] == ["The notes.", "Second"]
    assert result.usage.tokens == 30
    assert not payloads(result.entries, "axon:agent:message")[1:]
    assert "compaction" in project.axon("trace", result.run_id).stdout


async def test_a_message_that_is_too_long_does_not_spoil_its_thread(project, model):
    project.settings("context_window = 1000")
    model.always = narrow(1000, lambda _: "ok")
    with pytest.raises(axon.ContextOverflow):
        await project.request("x" * 100_000, thread="t")
    assert (await project.request("Shorter", thread="t")).text == "ok"


async def test_the_model_reads_its_newest_result_and_the_summariser_reads_the_rest_whole(project, model):
    project.settings("context_window = 8000")
    project.tool("def page(name: str, n: int = 6350) -> str: return name * n")
    steps = [*(call("page", name=name) for name in "wxyz"), call("page", name="é", n=40_000), "Done."]
    model.always = narrow(12_000, lambda _: steps.pop(0))
    await project.request()
    newest = [body["messages"][-1]["content"] for body in model.requests if not is_summary(body)][1:]
    assert newest[:4] == [name * 6350 for name in "wxyz"]
    assert "[... cut" in newest[4]
    assert 4000 < len(newest[4]) < 5400
    summarised = json.dumps(list(filter(is_summary, model.requests)))
    assert all(name * 6350 in summarised for name in "wxyz")


@pytest.mark.parametrize("summary", [sse(delta(content="Goals:"), delta(reason)) for reason in ("length", "safety")])
async def test_a_summary_that_is_not_whole_loses_nothing(project, model, summary):
    project.settings("context_window = 1000")
    model.replies("a " * 2000, summary)
    await project.request(thread="t")
    with pytest.raises(axon.ProviderError, match="no whole summary"):
        await project.request(thread="t")
    assert "thread:compacted" not in project.types()


async def test_an_empty_summary_is_asked_for_again(project, model):
    project.settings("context_window = 1000")
    model.replies("a " * 2000, " ", "The notes.", "ok")
    await project.request(thread="t")
    result = await project.request(thread="t")
    assert [entry.summary for entry in payloads(result.entries, "thread:compacted")] == ["The notes."]


async def test_a_compaction_keeps_the_prompt_and_not_a_schema_repair(project, model):
    project.settings("context_window = 1000")
    model.replies("a " * 2000, "The notes.", "7")
    result = await project.request("The task", output=int)
    assert [message.repair for message in payloads(result.entries, "user:message")] == [False, True]
    (compacted,) = payloads(result.entries, "thread:compacted")
    assert compacted.request.content == "The task"


def test_a_turn_that_was_compacted_can_park_and_go_on(project, model):
    project.settings("""
        context_window = 1000
        policy.ask = ["other"]
        """)
    project.tool(f"""
        {PAD}
        def other(): pass
    """)
    model.replies(call("pad", n=1300), call("pad", n=5000), "The notes.", call("other"), "Done.")
    (approval,) = project.json("run", "-p", "The task", code=5)["approvals"]
    report = project.json("approve", approval)
    assert (report["output"], report["input_tokens"], model.said("user")[1]) == ("Done.", 50, "The task")
