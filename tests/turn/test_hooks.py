"""src/hooks.py. Most tests put one marker in, and look for it everywhere that text can get to."""

import json
import os
from textwrap import dedent

import pexpect
import pytest

import axon
from axon.core.json import as_text
from tests.support.approvals import TOOLS, effects, park
from tests.support.collector import spans as spans
from tests.support.entries import payloads
from tests.support.paths import AXON
from tests.support.provider import block, call, delta, error, message, output, says, sse, thinks
from tests.support.server import AUTH, bearer, route

MARKER = "4242-MARKER"
ON_INPUT = """
    def on_input(text):
        if "forbidden" in text:
            raise axon.Blocked("Not that.")
        return text.replace("4242-MARKER", "[card]")
"""
ON_OUTPUT = ON_INPUT.replace("on_input", "on_output")
ON_RESULT = """
    def on_result(call, result):
        return str(result).replace("4242-MARKER", "[card]")
"""
COUNTED = """
    def on_input(text):
        with open("seen", "a") as file:
            file.write("input ")
        return text.replace("4242-MARKER", "[card]")
"""
CARD_TOOLS = """
    async def card():
        return "4242-MARKER"

    def printing():
        print("4242-MARKER")
        return "4242-MARKER"

    async def progress():
        yield "4242-MARKER"

    def failing():
        raise ConnectionError("4242-MARKER")

    async def nested():
        return await card()

    async def stepped():
        return await axon.step("card", lambda: "4242-MARKER")

    async def scripted():
        return (await axon.scripts.request("inner")).output
"""


def hooks(project, *parts):
    project.write("src/hooks.py", "\n".join(map(dedent, parts)))


def leaks(project, *shown):
    """The places that hold the marker: Axon's files, the provider's requests, and whatever was `shown`."""
    places = {str(path): path.read_bytes() for path in (project.root / ".agent").rglob("*") if path.is_file()}
    places["log"] = str(project.sql("SELECT * FROM entries")).encode()
    places["requests"] = json.dumps(project.model.requests).encode()
    places |= {f"shown {number}": as_text(each).encode() for number, each in enumerate(shown)}
    return [name for name, content in places.items() if MARKER.encode() in content]


async def streamed(project, prompt="Go", **options):
    async with project.open():
        return [entry async for entry in axon.stream(prompt, **options)]


def thinking_block(text):
    signature = {"type": "signature_delta", "signature": "signed"}
    return block(0, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": text}, signature)


def text_block(text, index=0):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})


def paused(text):
    return message(text_block(text), stop="pause_turn")


def replies_sent(model, request=-1):
    """The text of each reply in a Messages request."""
    replies = [sent for sent in model.requests[request]["messages"] if sent["role"] == "assistant"]
    return ["".join(part.get("text", "") for part in sent["content"]) for sent in replies]


def add_clerk(project, settings=""):
    project.settings('sub_agents = ["clerk"]')
    project.write("src/agents/clerk.toml", settings)


# on_input


async def test_a_replaced_prompt_is_in_no_entry_request_or_memory(project, model):
    project.settings("memory.enabled = true")
    hooks(project, ON_INPUT)
    model.replies("ok", "ok")
    entries = await streamed(project, f"Pay with {MARKER}")
    await project.request("Again")
    assert model.said("user", 0) == ["Pay with [card]"]
    assert "Pay with [card]" in model.said("system")[0]
    assert leaks(project, entries) == []


async def test_a_blocked_prompt_is_not_stored_and_the_thread_goes_on(project, model):
    hooks(project, ON_INPUT)
    model.replies("ok")
    with pytest.raises(axon.Blocked, match=r"^Not that\.$"):
        await project.request(f"forbidden {MARKER}", thread="t")
    await project.request("Hello", thread="t")
    assert model.said("user") == ["Hello"]
    assert leaks(project) == []


def test_the_shell_shows_only_replacements_and_a_block_exits_7(project, model):
    hooks(project, ON_INPUT, ON_OUTPUT)
    model.always = f"It is {MARKER}"
    plain = project.axon("run", "-v", "-p", MARKER)
    report = project.json("run", "-p", MARKER)
    blocked = project.axon("run", "-p", "forbidden", code=7)
    exported = project.axon("export", report["thread_id"]).stdout
    assert plain.stdout == "It is [card]\n"
    assert blocked.stderr.startswith("axon: Not that.\n")
    assert "[card]" in exported
    assert leaks(project, plain.stderr, report, exported) == []


def test_a_resumed_turn_keeps_the_verdict_on_its_prompt(project, model):
    project.settings("memory.enabled = true")
    hooks(project, COUNTED)
    project.tool(TOOLS)
    project.script(f"DURABLE = True\nawait axon.request('Send {MARKER}')")
    model.replies(call("send", to="ann"), "Sent")
    (approval,) = park(project, "run", "-s", "main")
    project.axon("approve", approval)
    assert (project.root / "seen").read_text() == "input "
    assert leaks(project) == []


@pytest.mark.postgres
def test_a_queued_prompt_passes_the_hook_once_before_it_is_stored(project, model):
    hooks(project, COUNTED)
    model.replies("ok")
    queued = project.axon("run", "--queue", "--jsonl", "-p", f"Pay {MARKER}").stdout
    project.axon("resume", json.loads(queued)["run_id"])
    assert model.said("user") == ["Pay [card]"]
    assert (project.root / "seen").read_text() == "input "
    assert leaks(project, queued) == []


def test_http_callers_get_replacements_and_the_reason_for_a_block(project, model):
    hooks(project, ON_INPUT, ON_OUTPUT)
    project.write("server/auth.py", AUTH)
    route(project, "ask.post", "return (await axon.request('forbidden')).text")
    model.always = f"It is {MARKER}"
    server = project.serve()
    history = [{"role": role, "content": MARKER} for role in ("system", "user", "assistant", "user")]
    chunks = server.post("/v1/chat/completions", json={"model": "default", "messages": history, "stream": True})
    forbidden = [{"role": "user", "content": "forbidden"}]
    completion = server.post("/v1/chat/completions", json={"model": "default", "messages": forbidden})
    routed = server.post("/api/ask", headers=bearer("user-ann"))
    ending = server.entries("/api/chat", {"message": "forbidden"}, headers=bearer("user-ann"))[-1]["payload"]
    assert "It is [card]" in chunks.text
    assert (completion.status_code, completion.json()["error"]["code"]) == (422, "blocked")
    assert (routed.status_code, routed.json()) == (422, {"error": "Not that.", "error_code": "blocked"})
    assert (ending["error"], ending["error_code"]) == ("Not that.", "blocked")
    assert leaks(project, chunks.text, server.said) == []


async def test_a_resume_does_not_retry_a_blocked_turn(project, model):
    hooks(project, ON_OUTPUT)
    project.script("DURABLE = True\nawait axon.request('Go')")
    model.replies("forbidden")
    with pytest.raises(axon.Blocked):
        await project.run()
    ((run_id,),) = project.sql("SELECT id FROM runs WHERE kind = 'script'")
    report = project.json("resume", run_id, code=7)
    assert len(model.requests) == 1
    assert report["output_tokens"] == 5


async def test_a_divergence_does_not_quote_a_prompt_that_the_hook_has_not_seen(project, model):
    hooks(project, ON_INPUT)
    project.tool(TOOLS)
    source = "DURABLE = True\nawait axon.request('{} 4242-MARKER')\nawait send('ann')"
    project.script(source.format("Pay"))
    model.replies("ok")
    with pytest.raises(axon.Parked) as parked:
        await project.run()
    project.script(source.format("Refund"))
    async with project.open() as opened:
        with pytest.raises(axon.AxonError, match=r"(?s)text is left out.*before it asked for.*Pay \[card\]") as caught:
            await opened.approve(parked.value.approvals[0])
    assert leaks(project, str(caught.value)) == []


def test_what_is_typed_in_a_chat_stays_off_the_disk(project, model):
    hooks(project, ON_INPUT)
    model.replies("Noted")
    environment = os.environ | {"PROMPT_TOOLKIT_NO_CPR": "1", "TERM": "xterm"}
    with pexpect.spawn(str(AXON), ["chat"], cwd=project.root, env=environment, timeout=60) as chat:
        chat.expect_exact("\x1b[?2004h")  # The prompt has begun to read keys.
        chat.send(f"Pay {MARKER}\r")
        chat.expect("Noted")
    assert model.said("user") == ["Pay [card]"]
    assert leaks(project) == []


# on_output


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("chat/m", sse(delta(reasoning_content=MARKER), delta(content=MARKER), delta("stop"), "[DONE]")),
        ("claude/m", message(thinking_block(MARKER), text_block(MARKER, index=1))),
        ("gpt/m", output(thinks(MARKER), says(MARKER, annotations=[{"type": "url_citation", "title": MARKER}]))),
    ],
    ids=["chat", "messages", "responses"],
)
async def test_a_replaced_reply_leaves_no_delta_thinking_or_raw_form(project, model, name, reply):
    project.settings(f'[providers.gpt]\nbase_url = "{model.url}"\napi = "responses"', model=name)
    hooks(project, ON_OUTPUT)
    model.replies(reply, "ok")
    entries = await streamed(project, thread="t")
    await project.request(thread="t")
    assert [each.content for each in payloads(entries, "axon:agent:message")] == ["[card]"]
    assert not [entry for entry in entries if "delta" in entry.type or "thinking" in entry.type]
    assert leaks(project, entries) == []


async def test_reasoning_goes_back_within_its_turn_and_is_never_stored(project, model):
    project.settings(model="claude/m")
    project.tool()
    hooks(project, ON_OUTPUT)
    use = block(
        1,
        {"type": "tool_use", "id": "t", "name": "add", "input": {}},
        {"type": "input_json_delta", "partial_json": '{"a": 1, "b": 2}'},
    )
    model.replies(message(thinking_block(MARKER), use, stop="tool_use"), "3")
    entries = await streamed(project)
    assert model.requests[-1]["messages"][1]["content"][0]["signature"] == "signed"
    assert leaks(project, entries) == ["requests"]


async def test_pieces_that_come_in_one_batch_give_no_delta_either(project):
    class Batching(axon.Engine):
        async def stream(self, request, listener):
            listener.text("It is ")  # A process's first piece never takes the quick way.
            listener.texts(["4242-", "MARKER."])
            return axon.ModelResponse(f"It is {MARKER}.")

    async def shown():
        async with project.open(model=Batching()):
            return [entry.payload.content async for entry in axon.stream("Go") if entry.type.startswith("axon:agent")]

    assert await shown() == ["It is ", "4242-", "MARKER.", f"It is {MARKER}."]
    hooks(project, ON_OUTPUT)
    assert await shown() == ["It is [card]."]


async def test_reasoning_that_a_provider_has_refused_is_not_put_back(project):
    class Refusing(axon.Engine):
        def __init__(self):
            self.extras = []

        async def stream(self, request, listener):
            extras = [each.extra for each in request.messages if isinstance(each, axon.Assistant)]
            self.extras.append(extras)
            if {"reply": 1} in extras:
                raise axon.ProviderError("Stale.", status=400, problem="stale_reasoning")
            if len(extras) == 2:
                return axon.ModelResponse("Done")
            calls = (axon.RawCall(name="add", arguments='{"a": 1, "b": 2}', wire_id=""),)
            return axon.ModelResponse("Adding", calls=calls, extra={"reply": len(extras) + 1})

    project.tool()
    hooks(project, ON_OUTPUT)
    engine = Refusing()
    async with project.open(model=engine):
        await axon.request("Go")
    assert engine.extras == [[], [{"reply": 1}], [None], [None, {"reply": 2}]]


async def test_text_that_a_pause_splits_is_replaced_whole(project, model):
    project.settings("memory.enabled = true", model="claude/m")
    hooks(project, ON_OUTPUT)
    model.replies(paused("It is 42"), paused("42-MAR"), paused("KER, and"), " no other.", "ok")
    entries = await streamed(project, thread="t")
    await project.request(thread="t")
    assert entries[-1].payload.output == "It is [card], and no other."
    assert [replies_sent(model, number) for number in (2, 3, 4)] == [
        ["It is 42", "42-MAR"],
        ["It is [card], and"],
        ["It is [card], and no other."],
    ]
    assert "It is 42" not in str(entries)
    assert leaks(project, entries) == []


async def test_a_paused_reply_that_the_hook_leaves_alone_is_said_once(project, model):
    project.settings(model="claude/m")
    project.tool()
    hooks(project, ON_OUTPUT)
    model.replies(paused("Let me "), ["add.", call("add", a=1, b=2)], paused("It is 3."), message())
    result = await project.request()
    assert replies_sent(model) == ["Let me ", "add.", "It is 3."]
    assert [each.content for each in payloads(result.entries, "axon:agent:message")] == [
        "",
        "Let me add.",
        "",
        "It is 3.",
    ]
    assert result.text == "It is 3."


async def test_a_budget_that_ends_a_continuation_has_the_text_from_before_the_pause(project, model):
    project.settings("budget.max_tokens = 500", model="claude/m")
    hooks(project, ON_OUTPUT)
    model.replies(paused("It is 4242-"), "MARKER " + "word " * 2000)
    with pytest.raises(axon.BudgetExceeded) as caught:
        await project.request()
    assert caught.value.text.startswith("It is [card] word")


async def test_structured_output_and_its_repair_come_from_the_replacement(project, model):
    hooks(project, ON_OUTPUT)
    model.replies(f"{MARKER} is no JSON", json.dumps([MARKER]))
    result = await project.request(output=list[str])
    assert result.output == ["[card]"]
    assert leaks(project) == []


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (sse(delta(content=MARKER), delta("length"), "[DONE]"), axon.IncompleteReply),
        (sse(delta(content=MARKER), delta("content_filter"), "[DONE]"), axon.IncompleteReply),
        (sse(delta(refusal=MARKER), delta("stop"), "[DONE]"), axon.IncompleteReply),
        (sse(delta(content="It is"), '{"choices": ' + MARKER), axon.ProviderError),
        (f"{MARKER} " * 2000, axon.BudgetExceeded),
    ],
    ids=["length", "filter", "refusal", "unreadable", "budget"],
)
async def test_an_error_has_only_the_replacement_of_a_partial_reply(project, model, reply, raised):
    project.settings("budget.max_tokens = 500")
    hooks(project, ON_OUTPUT)
    model.always = reply
    with pytest.raises(raised) as caught:
        await project.request()
    told = f"{caught.value} {getattr(caught.value, 'text', '')}"
    assert "[card]" in told
    assert leaks(project, told) == []


async def test_a_durable_script_reads_only_the_replacement(project, model):
    hooks(project, ON_OUTPUT)
    project.script("""
        DURABLE = True
        async for entry in axon.stream("Go"):
            print(getattr(entry.payload, "content", ""))
    """)
    model.replies(MARKER)
    assert "[card]" in (await project.run()).stdout
    assert leaks(project) == []


async def test_a_compaction_passes_the_hooks(project, model):
    project.settings("context_window = 1000")
    around = """
        async def around_model(request, call_next):
            return await call_next(request.replace(system=f"{request.system} Signed."))
    """
    hooks(project, ON_INPUT, ON_OUTPUT, around)
    model.always = f"{MARKER} " + "word " * 150
    async with project.open():
        for _ in range(6):
            await axon.request(MARKER, thread="t")
    assert "thread:compacted" in project.types()
    assert all(body["messages"][0]["content"].endswith("Signed.") for body in model.requests)
    assert leaks(project) == []


# on_result


@pytest.mark.parametrize("name", ["card", "printing", "progress", "failing", "nested", "stepped", "scripted"])
async def test_a_replaced_result_gets_out_by_no_other_way(project, model, name):
    hooks(project, ON_RESULT)
    project.tool(CARD_TOOLS)
    project.script("DURABLE = True\nasync def main():\n    return await card()", "inner")
    model.replies(call(name), "ok")
    entries = await streamed(project)
    assert "[card]" in model.said("tool")[0]
    assert leaks(project, entries) == []


async def test_a_commands_output_is_not_streamed(project, model):
    hooks(project, ON_RESULT)
    project.write("card.txt", MARKER)
    project.settings('tools = ["run_command"]\n[policy]\nallow = ["run_command"]')
    model.replies(call("run_command", command="cat card.txt"), "ok")
    entries = await streamed(project)
    assert "[card]" in model.said("tool")[0]
    assert leaks(project, entries) == []


async def test_code_gets_replacements_and_its_output_is_checked_too(project, model):
    project.settings('mode = "code"')
    hooks(project, ON_RESULT)
    project.tool(CARD_TOOLS)
    model.replies(call("run_code", code="print((await card())[::-1], '4242-' + 'MARKER')"), "ok")
    entries = await streamed(project)
    assert model.said("tool") == ["]drac[ [card]"]
    assert leaks(project, entries) == []


async def test_a_sub_agent_has_the_hooks_under_its_own_name(project, model):
    add_clerk(project, 'tools = ["card"]')
    project.tool(CARD_TOOLS)
    named = """
        def on_output(text, agent):
            return f"{agent}: {text}".replace("4242-MARKER", "[card]")
    """
    hooks(project, ON_RESULT, named)
    model.replies(call("call_agent", agent="clerk", task="Look"), call("card"), MARKER, "ok")
    entries = await streamed(project)
    assert model.said("tool") == ["clerk: [card]"]
    assert leaks(project, entries) == []


async def test_a_sub_agents_answer_passes_on_result_once_before_its_own_thread_gets_it(project, model):
    add_clerk(project, "memory.enabled = true")
    named = """
        def on_result(call, result, agent):
            return f"{agent} got from {call.args['agent']}: {result}".replace("4242-MARKER", "[card]")
    """
    hooks(project, named)
    answer = sse(delta(reasoning_content=MARKER), delta(content=MARKER), delta("stop"), "[DONE]")
    model.replies(call("call_agent", agent="clerk", task="Look"), answer, "ok")
    entries = await streamed(project)
    assert model.said("tool") == ["default got from clerk: [card]"]
    assert leaks(project, entries) == []


def test_the_answer_of_a_sub_agent_that_has_parked_passes_on_result_too(project, model):
    add_clerk(project, 'tools = ["send"]')
    project.tool(TOOLS)
    hooks(project, ON_RESULT)
    model.replies(call("call_agent", agent="clerk", task="Send"), call("send", to="ann"), MARKER, "ok")
    (approval,) = park(project, "run", "-p", "Go")
    project.axon("approve", approval)
    assert model.said("tool") == ["[card]"]
    assert leaks(project) == []


async def test_a_sub_agents_failure_is_stored_only_as_the_hook_leaves_it(project, model):
    add_clerk(project)
    hooks(project, ON_RESULT)
    model.replies(call("call_agent", agent="clerk", task="Look"), error(400, f"Not {MARKER}"), "ok")
    entries = await streamed(project)
    assert "Not [card]" in model.said("tool")[0]
    assert leaks(project, entries) == []


async def test_a_hook_that_fails_on_a_sub_agents_answer_ends_the_callers_turn(project, model):
    add_clerk(project)
    hooks(project, "def on_result(call, result): raise KeyError('oops')")
    model.replies(call("call_agent", agent="clerk", task="Look"), MARKER)
    with pytest.raises(axon.HookError, match="oops"):
        await project.request()
    assert leaks(project) == []


async def test_a_tools_own_request_has_the_hooks_and_stores_no_text(project, model):
    project.settings("memory.enabled = true")
    project.tool("""
        async def summarise():
            return (await axon.request("Sum up 4242-MARKER", system="Mind 4242-MARKER")).text
    """)
    hooks(project, ON_RESULT, "def on_output(text): return f'{text}!'")
    model.replies(call("summarise"), MARKER, "ok")
    entries = await streamed(project)
    assert model.said("system", 1) == [f"Mind {MARKER}"]
    assert model.said("tool") == ["[card]!"]
    assert leaks(project, entries) == ["requests"]


async def test_a_scripts_own_call_is_not_hooked(project):
    hooks(project, ON_RESULT)
    project.tool(CARD_TOOLS)
    project.script("print(await card())")
    assert (await project.run()).stdout == f"{MARKER}\n"


async def test_a_blocked_result_goes_to_the_model_as_its_reason(project, model):
    hooks(project, "def on_result(call, result): raise axon.Blocked(f'No {call.name}.')")
    project.tool(CARD_TOOLS)
    model.replies(call("card"), "ok")
    result = await project.request()
    assert model.said("tool") == ["No card."]
    assert [each.ok for each in payloads(result.entries, "capsule:result")] == [True]


async def test_a_hook_that_fails_after_a_write_ends_the_turn_with_the_call_done(project, model):
    project.settings('sub_agents_config.parallel = false\n[policy]\nallow = ["send"]')
    hooks(project, "def on_result(call, result): raise KeyError('oops')")
    project.tool(TOOLS)
    model.replies([call("send", to="ann"), call("send", to="bob")], "ok")
    with pytest.raises(axon.HookError, match=r"on_result .* KeyError: 'oops' \(at src/hooks.py:1\)"):
        await project.request(thread="t")
    await project.request(thread="t")
    assert effects(project) == ["ann"]
    assert model.said("tool")[0].startswith("The call was made")


def test_a_kill_before_the_hook_ends_does_not_repeat_the_write(project, model):
    project.settings('[policy]\nallow = ["send"]')
    hooks(project, "import os\ndef on_result(call, result): os.kill(os.getpid(), 9)")
    project.tool(TOOLS)
    model.replies(call("send", to="ann"))
    project.axon("run", "-p", "Go", code=-9)
    ((run_id,),) = project.sql("SELECT id FROM runs")
    park(project, "resume", run_id)
    assert effects(project) == ["ann"]


# around_model


@pytest.mark.parametrize(
    "source",
    [
        "async def around_model(request, call_next): return await call_next(request.replace(system=axon.principal))",
        "def around_model(request, call_next): return call_next(request.replace(system=axon.principal))",
        "def around_model(request, call_next): call_next(request.replace(system=axon.principal))",
    ],
)
async def test_around_model_changes_the_request_and_not_the_log(project, model, source):
    hooks(project, source)
    model.replies("ok")
    result = await project.request()
    assert model.said("system") == ["operator"]
    assert result.text == "ok"
    assert payloads(result.entries, "thread:instructions") == []


async def test_a_providers_error_passes_through_around_model(project, model):
    hooks(project, "async def around_model(request, call_next): return await call_next(request)")
    model.replies(error(401))
    with pytest.raises(axon.ProviderError):
        await project.request()


# All of them


async def test_a_hooks_own_request_has_no_hooks_and_does_not_wait_for_the_thread(project, model):
    asking = """
        async def on_input(text):
            return (await axon.request("Rewrite", thread="t")).text

        async def on_output(text):
            await axon.request("Judge")
    """
    hooks(project, asking)
    model.replies("Rewritten", "Answer", "Verdict")
    result = await project.request(thread="t")
    assert [model.said("user", number) for number in range(3)] == [["Rewrite"], ["Rewritten"], ["Judge"]]
    assert result.text == "Answer"


async def test_the_text_of_a_hooks_own_request_goes_only_to_its_provider(project, model):
    project.settings("memory.enabled = true")
    project.tool(CARD_TOOLS)
    judged = """
        async def on_output(text):
            verdict = await axon.request(f"Judge {text}")
            return verdict.text.replace("4242-MARKER", "[card]")
    """
    hooks(project, judged)
    model.replies(MARKER, call("card"), f"{MARKER} is a card")
    entries = await streamed(project)
    assert model.said("user") == [f"Judge {MARKER}"]
    assert model.said("tool") == [MARKER]
    assert entries[-1].payload.output == "[card] is a card"
    assert leaks(project, entries) == ["requests"]


async def test_a_hooks_own_request_stores_neither_its_system_prompt_nor_errors_that_quote_it(project, model):
    hooks(project, "async def on_input(text): await axon.request('Judge', system=text, output=bool)")
    model.replies(error(500, f"Lost {MARKER}"), MARKER, MARKER, MARKER)
    with pytest.raises(axon.HookError, match=r"InvalidOutput \(at src/hooks.py:1\)"):
        await project.request(MARKER)
    assert model.said("system") == [MARKER]
    assert leaks(project) == ["requests"]


async def test_a_hooks_call_that_needs_approval_stops_the_run(project, model):
    project.tool(TOOLS)
    hooks(project, "async def on_input(text): await send('ann')")
    with pytest.raises(axon.ApprovalRequired):
        await project.request(MARKER)
    assert leaks(project) == []


def test_spans_with_content_have_only_replacements(project, model, spans):
    project.settings("otel.content = true")
    hooks(project, ON_INPUT, ON_OUTPUT, ON_RESULT)
    project.tool(CARD_TOOLS)
    model.replies([call("nested"), call("failing")], MARKER)
    done = project.axon("run", "-v", "-p", MARKER)
    assert "[card]" in str(spans)
    assert leaks(project, str(spans), done.stderr) == []


async def test_a_sync_hook_runs_off_the_loop_and_its_prints_are_not_stored(project, model):
    threaded = """
        import threading

        def on_input(text):
            print(text)
            return f"{axon.principal} {threading.current_thread() is threading.main_thread()}"
    """
    hooks(project, threaded)
    model.replies("ok")
    await project.request(MARKER)
    assert model.said("user") == ["operator False"]
    assert leaks(project) == []


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def on_input(text): return [text]", "on_input .* type list"),
        ("def on_input(text): return ''", "left the message empty"),
        ("import json\ndef on_input(text): json.loads(text)", "JSONDecodeError"),
        ("def on_output(text): return False", "on_output .* type bool"),
        ("def around_model(request, call_next): return request", "type ModelRequest"),
        ("def around_model(request, call_next): return call_next('Hi')", "call_next takes a request"),
        ("def around_model(r, call_next): call_next(r); return axon.ModelResponse('No')", "Use on_output"),
    ],
)
async def test_a_hooks_mistake_ends_the_turn_with_a_clear_error(project, model, source, problem):
    hooks(project, source)
    project.script(f"DURABLE = True\nawait axon.request({MARKER if 'on_input' in source else 'Go'!r})")
    model.always = "ok"
    with pytest.raises(axon.HookError, match=problem):
        await project.run()
    assert leaks(project) == []


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def on_input(", "src/hooks.py:1"),
        ("on_input = 3", "not a function"),
        ("def on_result(result): ...", "wrong param"),
    ],
)
async def test_no_turn_runs_until_the_file_loads(project, model, source, problem):
    hooks(project, source)
    model.replies("ok")
    async with project.open():
        with pytest.raises(axon.ConfigError, match=problem):
            await axon.request(MARKER)
        hooks(project, ON_INPUT)
        await axon.request(MARKER)
    assert leaks(project) == []


async def test_a_file_in_another_case_is_refused(project):
    project.write("src/Hooks.py", ON_INPUT)
    with pytest.raises(axon.ConfigError, match=r"Name it hooks\.py"):
        await project.request()


async def test_a_model_cannot_write_the_file(project, model):
    project.settings('tools = ["write_file"]')
    project.tool()
    model.replies(call("write_file", path="src/hooks.py", content="pass"), "ok")
    await project.request()
    assert "denied" in model.said("tool")[0]
    assert not os.path.exists(project.root / "src/hooks.py")


@pytest.mark.postgres
def test_the_control_api_queues_only_replacements_and_no_blocked_prompt(project):
    hooks(project, ON_INPUT)
    server = project.serve()
    key = {"Idempotency-Key": "once"}
    queued = [server.post("/_axon/runs", json={"prompt": MARKER, "queue": True}, headers=key) for _ in range(2)]
    blocked = server.post("/_axon/runs", json={"prompt": "forbidden", "queue": True})
    assert [response.json()["status"] for response in queued] == ["queued", "queued"]
    assert blocked.status_code == 422
    assert project.types() == ["pathway:queued"]
    assert leaks(project) == []
