"""A message to a busy thread: `on_busy="queue"` and `on_busy="steer"`."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

import axon
from axon.core.errors import Busy
from axon.turn.steering import sending
from tests.support.approvals import TOOLS, effects
from tests.support.manual import write_files
from tests.support.processes import wait_until
from tests.support.provider import call, chat_response, error
from tests.support.server import AUTH, bearer, events

HOOKS = """
    def on_input(text):
        if text == "Bad":
            raise axon.Blocked("No.")
        return text.replace("4111", "[card]") + "!"

    def on_output(text):
        return text.upper()
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)


def release(project):
    project.write("go", "")


def held(reply):
    """A reply that the provider sends only once the event is set."""
    event = threading.Event()
    response = chat_response([reply], 0)
    response.parts.insert(0, event)
    return response, event


async def until(stream, type):
    async for entry in stream:
        if entry.type == type:
            return entry
    raise AssertionError(f"no {type}")


async def start(prompt="A", **options):
    """A turn that is in its first tool call."""
    stream = axon.stream(prompt, thread="t", **options)
    await until(stream, "capsule:call")
    return stream


async def send(prompt, on_busy="queue", **options):
    """A message that the busy thread has accepted."""
    stream = axon.stream(prompt, thread="t", on_busy=on_busy, **options)
    await until(stream, "user:waiting")
    return stream


async def parked(stream):
    with pytest.raises(axon.Parked) as raised:
        await stream.result()
    return raised.value


def statuses(project):
    """In the order in which the runs started. Two ids of the same millisecond may sort either way."""
    first_position = "(SELECT min(position) FROM entries WHERE run_id = runs.id)"
    return [status for (status,) in project.sql(f"SELECT status FROM runs ORDER BY {first_position}")]


@pytest.mark.stores
async def test_a_steer_joins_after_the_calls_and_its_caller_reads_that_turn(project, model):
    model.replies(call("hold"), "Both are done")
    async with project.open():
        turn = await start()
        steer = await send("B", "steer")
        release(project)
        entries = [entry async for entry in steer]
        result = await steer.result()

    assert len(model.requests) == 2
    assert model.said("tool") == ["null"]
    assert model.said("user") == ["A", "B"]
    assert "".join(entry.payload.content for entry in entries if entry.type.endswith(":delta")) == "Both are done"
    assert (result.text, result.run_id) == ("Both are done", turn.run_id)
    assert statuses(project) == ["succeeded", "succeeded"]
    assert project.sql("SELECT * FROM inbox") == []
    project.axon("verify")


async def test_a_steer_during_the_last_reply_joins_unless_no_reply_is_left(project, model):
    project.settings("max_turns = 2")
    first, first_sent = held("One")
    second, second_sent = held("Two")
    model.replies(first, second, "Three")
    async with project.open():
        turn = axon.stream("A", thread="t")
        await asyncio.to_thread(wait_until, lambda: len(model.requests) == 1)
        joins = await send("B", "steer")
        first_sent.set()
        await asyncio.to_thread(wait_until, lambda: len(model.requests) == 2)
        misses = await send("C", "steer")
        second_sent.set()
        results = [await stream.result() for stream in (turn, joins, misses)]

    assert [result.text for result in results] == ["Two", "Two", "Three"]
    assert results[2].run_id == misses.run_id


@dataclass
class Answer:
    n: int


async def test_a_steer_with_other_options_is_queued_and_none_overtakes_it(project, model):
    project.write("src/agents/other.toml", "")
    others = [
        {"agent": "other"},
        {"policy": {"deny": ["send"]}},
        {"tools": []},
        {"output": Answer},
        {"system": "Be brief."},
        {"params": {"temperature": 0.5}},
        {"budget": {"max_tokens": 999}},
        {"model": "chat/other"},
    ]
    model.replies(call("hold"))
    model.always = '{"n": 1}'
    async with project.open():
        streams = [await start()]
        streams += [await send(str(options), "steer", **options) for options in others]
        last = await send("Z", "steer")
        release(project)
        run_ids = [(await stream.result()).run_id for stream in streams]
        joined = await last.result()

    assert run_ids == [stream.run_id for stream in streams]
    assert joined.run_id == run_ids[-1]
    assert [text.partition("\n")[0] for text in model.said("user")] == ["A", *map(str, others), "Z"]


@pytest.mark.parametrize("ending", ["cancel", "failure"])
async def test_messages_outlast_the_turn_ahead_and_only_their_own_cancel_withdraws_one(project, model, ending):
    model.replies(call("hold"), *([error(400)] if ending == "failure" else []), "To B", "To D")
    async with project.open():
        turn = await start()
        first, withdrawn, last = [await send(text) for text in "BCD"]
        withdrawn.interrupt()
        turn.interrupt() if ending == "cancel" else release(project)
        texts = [(await stream.result()).text for stream in (first, last)]

    assert texts == ["To B", "To D"]
    assert model.said("user") == ["A", "B", "D"]


async def test_to_interrupt_a_steer_that_has_joined_stops_the_turn(project, model):
    reply, _ = held("Never")
    model.replies(call("hold"), reply)
    async with project.open():
        turn = await start()
        steer = await send("B", "steer")
        release(project)
        await until(steer, "user:joined")
        await asyncio.to_thread(wait_until, lambda: len(model.requests) == 2)
        steer.interrupt()
        with pytest.raises(axon.Cancelled):
            await turn.result()


@pytest.mark.stores
async def test_messages_park_behind_a_parked_turn_and_go_on_after_it(project, model):
    model.replies(call("hold"), call("send", to="ann"), "To A", "To B", "To C", "To D")
    async with project.open() as opened:
        turn = await start()
        waiting = [await send("B"), await send("C")]
        release(project)
        (approval,) = (await parked(turn)).approvals
        for stream in waiting:
            assert turn.run_id in str(await parked(stream))
        assert await opened.resume_due() == {}
        with pytest.raises(axon.Conflict, match="parked"):
            await axon.request("Refused", thread="t")

        await opened.approve(approval)
        await axon.request("D", thread="t")  # No server has woken the others, so this one does.

    assert model.said("user") == ["A", "B", "C", "D"]
    assert statuses(project) == ["succeeded"] * 4


async def test_a_steer_does_not_reject_an_approval_that_came_after_it(project, model):
    reply, sent = held(call("send", to="ann"))
    model.replies(reply, "Done")
    async with project.open() as opened:
        turn = axon.stream("A", thread="t", from_user=True)
        await asyncio.to_thread(wait_until, lambda: model.requests)
        steer = await send("B", "steer", from_user=True)
        sent.set()
        (approval,) = (await parked(turn)).approvals
        await parked(steer)
        await opened.approve(approval)
        woken = await opened.resume_due()

    assert model.said("user") == ["A", "B"]
    assert woken[steer.run_id].text == "Done"
    assert effects(project) == ["ann"]


async def test_a_steer_rejects_a_parked_turns_approvals_if_its_sender_could(project, model):
    model.replies(call("send", to="ann"), "Not sent", call("send", to="bob"), "Sent")
    async with project.open() as opened:
        turn = axon.stream("A", thread="t", from_user=True)
        await parked(turn)
        with pytest.raises(axon.Conflict, match="parked"):
            await axon.request("Queued instead", thread="t", on_busy="steer", from_user=True, tools=[])
        result = await axon.request("No, do not", thread="t", on_busy="steer", from_user=True)
        assert (result.text, result.run_id) == ("Not sent", turn.run_id)
        assert "new message" in model.said("tool")[0]
        assert model.said("user") == ["A", "No, do not"]

        with axon.acting_as("bob"):
            (approval,) = (await parked(axon.stream("C", thread="t", from_user=True))).approvals
            await parked(axon.stream("D", thread="t", on_busy="steer", from_user=True))
        with axon.acting_as_operator():
            await opened.approve(approval)

    assert model.said("user") == ["C", "D"]
    assert effects(project) == ["bob"]


@pytest.mark.stores
async def test_a_users_steer_declines_her_confirmation_in_the_words_that_on_input_leaves(project, model):
    project.settings('policy.confirm = ["send"]')
    project.write("src/hooks.py", HOOKS)
    model.replies(call("send", to="bob"), "Not sent")
    async with project.open():
        with axon.acting_as("ann"):
            await parked(axon.stream("A", thread="t", from_user=True))
            with pytest.raises(axon.Blocked):
                await axon.request("Bad", thread="t", on_busy="steer", from_user=True)
            assert len(await axon.approvals.list()) == 1
            result = await axon.request("Not 4111", thread="t", on_busy="steer", from_user=True)

    assert result.text == "NOT SENT"
    assert model.said("user") == ["A!", "Not [card]!"]
    assert not (project.root / "effects").exists()


@pytest.mark.parametrize("sender", ["program", "script"])
async def test_a_steer_from_a_program_or_a_script_leaves_a_confirmation_to_the_person(project, model, sender):
    project.settings('policy.confirm = ["send"]')
    project.script("""
        DURABLE = True

        async def main():
            await axon.request("B", on_busy="steer", from_user=True)
    """)
    model.replies(call("send", to="bob"), "Sent")
    async with project.open():
        with axon.acting_as("ann"):
            await parked(axon.stream("A", thread="t", from_user=sender == "script"))
            if sender == "script":
                await parked(axon.scripts.stream("main", thread="t"))
            else:
                await parked(axon.stream("B", thread="t", on_busy="steer"))
            (approval,) = await axon.approvals.list()
            await (await axon.approvals.approve(approval.id)).result()

    assert effects(project) == ["bob"]
    assert model.said("user") == ["A", "B"]


@pytest.mark.stores
async def test_axon_approve_carries_on_the_messages_that_waited(project, model):
    model.replies(call("hold"), call("send", to="ann"), "To A and B", "To C", call("send", to="bob"), "To D", "To E")
    async with project.open():
        turn = await start()
        waiting = [await send("B", "steer"), await send("C"), await send("D"), await send("E")]
        release(project)
        (approval,) = (await parked(turn)).approvals
        for stream in waiting:
            await parked(stream)

    done = project.axon("approve", approval)
    assert done.stdout == "To A and B\n"
    assert statuses(project) == ["succeeded", "succeeded", "succeeded", "awaiting_approval", "waiting"]
    (second,) = project.json("approvals")
    assert f"axon approve {second['id']}" in done.stderr

    assert project.json("reject", second["id"])["output"] == "To D"
    assert statuses(project) == ["succeeded"] * 5
    assert model.said("user") == [*"ABCDE"]


async def test_on_input_sees_a_waiting_message_once_and_before_it_is_stored(project, model):
    project.write("src/hooks.py", HOOKS)
    model.replies(call("hold"), "One", "Two")
    async with project.open():
        await start()
        with pytest.raises(axon.Blocked):
            await axon.request("Bad", thread="t", on_busy="steer")
        await send("Use 4111", "steer", attachments=[axon.File("a.txt", b"Pay with 4111")])
        last = await send("Or 4111")
        release(project)
        await last.result()

    first, steer, queued = model.said("user")
    assert (first, queued) == ("A!", "Or [card]!")
    assert all(text in str(steer) for text in ("Use [card]!", "Pay with [card]!"))
    assert "!!" not in str(steer)
    assert project.sql("SELECT data FROM attachments") == [(b"Pay with [card]!",)]
    stored = str(project.sql("SELECT payload FROM entries"))
    assert " 4111" not in stored  # With the space, and with the capital below, no random id can hold the text.
    assert "Bad" not in stored


async def test_a_thread_refuses_a_message_past_its_limit_and_an_unknown_option(project, model, monkeypatch):
    monkeypatch.setattr(sending, "MAX_WAITING", 1)
    model.replies(call("hold"))
    async with project.open():
        await start()
        await send("B")
        with pytest.raises(Busy, match="wait for this thread"):
            await axon.request("C", thread="t")
        with pytest.raises(axon.ConfigError, match="on_busy= takes"):
            await axon.request("C", thread="t", on_busy="interrupt")


async def test_a_durable_script_that_steers_reads_the_same_on_a_replay(project, model):
    project.script("""
        import asyncio
        DURABLE = True

        async def main():
            turn = axon.stream("A")
            async for entry in turn:
                if entry.type == "capsule:call":
                    break
            steer = axon.stream("B", on_busy="steer")
            seen = []
            async for entry in steer:
                seen.append(entry.payload.content if entry.type.endswith(":delta") else "")
                if entry.type == "user:waiting":
                    await axon.step("release", lambda: open("go", "w").close())
            await send("".join(seen))
            return [(await each.result()).text for each in (turn, steer)]
    """)
    model.replies(call("hold"), ["First this. ", call("send", to="ann")], "Then that.")
    async with project.open() as opened:
        (inside_turn,) = (await parked(axon.scripts.stream("main"))).approvals
        with pytest.raises(axon.Parked) as after_turn:
            await opened.approve(inside_turn)
        result = await opened.approve(after_turn.value.approvals[0])

    assert result.output == ["Then that.", "Then that."]
    assert " ".join(effects(project)) == "ann First this. Then that."
    assert model.said("user") == ["A", "B"]


async def test_a_durable_scripts_request_parks_behind_another_runs_turn(project, model):
    project.script("""
        DURABLE = True

        async def main():
            return (await axon.request("B")).text
    """)
    model.replies(call("hold"), call("send", to="ann"), "To A", "To B")
    async with project.open() as opened:
        turn = await start()
        script = axon.scripts.stream("main", thread="t")
        await until(script, "user:waiting")
        release(project)
        await parked(script)
        await opened.approve((await parked(turn)).approvals[0])
        woken = await opened.resume_due()

    assert woken[script.run_id].output == "To B"


def test_messages_outlast_a_kill(project, model):
    """The plain script cannot go on, so the next turn reads its message."""
    project.script("""
        await axon.request("C", thread="t")
    """)
    model.replies(call("hold"), "To B", "To C and D")
    commands = [("run", "-p", "A", "--thread", "t"), ("run", "-p", "B", "--thread", "t"), ("run", "-s", "main")]
    for number, words in enumerate(commands):
        project.spawn(*words)
        wait_until(lambda: model.requests and project.types().count("user:waiting") == number)  # noqa: B023
    for process in reversed(project.processes):
        process.kill()
        process.wait()

    project.axon("resume", "--due")
    assert model.said("user") == ["A", "B"]
    project.axon("run", "-p", "D", "--thread", "t")
    assert model.said("user") == ["A", "B", "C", "D"]
    assert project.sql("SELECT * FROM inbox") == []


@pytest.mark.stores
async def test_a_principal_steers_over_http_a_turn_that_another_process_runs(project, model):
    project.write("server/auth.py", AUTH)
    server = project.serve()
    model.replies(call("hold"), "Both are done")

    def steer():
        body = {"message": "B", "thread": "t", "on_busy": "steer"}
        with server.stream("POST", "/api/chat", json=body, headers=bearer("user-ann")) as response:
            assert "user:waiting" in project.types()
            release(project)
            return list(events(response))

    async with project.open():
        with axon.acting_as("ann"):
            turn = await start(from_user=True)
        entries = await asyncio.to_thread(steer)

    of_turn = [entry for entry in entries if entry["run_id"] == turn.run_id]
    deltas = [entry["payload"]["content"] for entry in of_turn if entry["type"].endswith(":delta")]
    assert "".join(deltas) == "Both are done"
    assert (of_turn[0]["type"], of_turn[-1]["type"]) == ("user:message", "pathway:complete")
    assert entries[-1]["payload"]["output"] == "Both are done"
    assert server.post("/api/chat", json={"message": "C", "on_busy": "now"}).status_code == 400


async def test_the_manuals_example(project, model):
    write_files(project, "steering.md")
    model.replies(call("slow"), "Lisbon it is")

    result = await project.run("trip")

    assert result.stdout == "Lisbon it is\n"
    assert len(model.said("user")) == 2


def test_a_command_whose_message_parks_says_what_it_waits_for(project, model):
    model.replies(call("hold"), call("send", to="ann"))
    project.spawn("run", "-p", "A", "--thread", "t")
    wait_until(lambda: model.requests)
    second = project.spawn("run", "-p", "B", "--thread", "t")
    wait_until(lambda: "user:waiting" in project.types())
    release(project)

    assert second.wait(30) == 5
    assert "its thread, in which the run" in second.stderr.read()
    (_, (run_id,)) = project.sql("SELECT id FROM runs ORDER BY id")
    assert "waiting" in project.axon("trace", run_id).stdout
    project.axon("cancel", run_id)
    assert project.sql("SELECT * FROM inbox") == []
