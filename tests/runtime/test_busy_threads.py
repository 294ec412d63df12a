"""Forking, deleting and erasing a thread that has steers, waiting messages, attachments and partial replies."""

import asyncio

import pytest

import axon
from tests.support.approvals import TOOLS
from tests.support.provider import STALL, call, delta, sse

pytestmark = pytest.mark.stores
FIGURES = axon.File("figures.csv", b"n\nzebra-figures\n")


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)


async def send(prompt, until, **options):
    """The stream of a user's message, once it has given an entry of that type."""
    stream = axon.stream(prompt, thread="t", from_user=True, **options)
    async for entry in stream:
        if entry.type == until:
            return stream
    raise AssertionError(f"no {until}")


async def stop_reply(prompt):
    stream = await send(prompt, "axon:agent:message:delta")
    stream.interrupt()
    with pytest.raises(axon.Cancelled):
        await stream.result()
    return stream.run_id


async def read(thread):
    messages = await axon.threads.messages(thread)
    return [(each.text, tuple(file.name for file in each.attachments), each.partial) for each in messages]


@pytest.mark.parametrize(("removal", "state"), [("delete", "running"), ("delete", "parked"), ("erase", "running")])
async def test_waiting_messages_and_their_files_go_with_their_thread(project, model, removal, state):
    model.replies(call("hold"), *([call("send", to="bob")] if state == "parked" else []))
    async with project.open():
        with axon.acting_as("ann"):
            streams = [
                await send("zebra one", "capsule:call"),
                await send("zebra two", "user:waiting", on_busy="steer", attachments=[FIGURES]),
                await send("zebra three", "user:waiting", attachments=[axon.File("b.txt", b"zebra-notes")]),
            ]
            if state == "parked":
                project.write("go", "")
                await asyncio.gather(*(stream.result() for stream in streams), return_exceptions=True)
            if removal == "delete":
                await axon.threads.delete("t")
            else:
                await asyncio.to_thread(project.axon, "erase", "--principal", "ann")
            for stream in streams:
                with pytest.raises(axon.Parked if state == "parked" else axon.Cancelled):
                    await stream.result()

            for table in ("entries", "inbox", "waits", "attachments", "attachment_refs"):
                assert project.sql(f"SELECT * FROM {table}") == []
            assert not any(b"zebra" in file.read_bytes() for file in project.root.glob(".agent/axon.db*"))
            model.replies("Hello")
            await axon.request("Anew", thread="t")

    assert model.said("user") == ["Anew"]


async def test_a_fork_keeps_a_partial_reply_a_steer_and_its_file_when_the_original_has_gone(project, model):
    model.replies(sse(delta(content="Once upon"), STALL), call("hold"), "To B and C", "To D", "To E")
    async with project.open():
        with axon.acting_as("ann"):
            await stop_reply("A")
            await send("B", "capsule:call")
            steer = await send("C", "user:waiting", on_busy="steer", attachments=[FIGURES])
            while_waiting = await axon.threads.fork("t")
            project.write("go", "")
            await steer.result()
            whole = await axon.threads.fork("t")
            before_steer = await axon.threads.fork("t", before=(await axon.threads.messages("t"))[3].id)
            await axon.threads.delete("t")

            start = [("A", (), False), ("Once upon", (), True), ("B", (), False)]
            assert await read(while_waiting.id) == await read(before_steer.id) == start
            assert await read(whole.id) == [*start, ("C", ("figures.csv",), False), ("To B and C", (), False)]
            await axon.request("D", thread=whole.id)
            assert model.requests[-1]["messages"][:-2] == model.requests[-2]["messages"]
            assert "zebra-figures" in str(model.said("user"))
            await axon.request("E", thread=before_steer.id)
            assert model.said("user") == ["A", "B", "E"]
            await axon.threads.delete(whole.id)

    assert project.sql("SELECT * FROM attachments") == []
    project.axon("verify")


async def test_a_partial_reply_that_a_resume_has_replaced_is_not_among_the_messages(project, model):
    model.replies(sse(delta(content="Once upon"), STALL), "The whole story")
    async with project.open() as opened:
        await opened.resume(await stop_reply("A"))
        fork = await axon.threads.fork("t")

        assert await read("t") == await read(fork.id) == [("A", (), False), ("The whole story", (), False)]


@pytest.mark.parametrize("by", ["name", "id"])
async def test_a_message_on_its_way_to_a_deleted_version_does_not_bring_that_back(project, model, by):
    model.replies("Hello")
    async with project.open():
        with axon.acting_as("ann"):
            await axon.request("A", thread="t", from_user=True)
            version = await axon.threads.fork("t", version=True)
            late = axon.stream("B", thread="t" if by == "name" else version.id)
            project.axon("erase", "--principal", "ann")  # It blocks the loop, so the message is not stored yet.
            with pytest.raises(axon.AxonError, match="has been deleted"):
                await late.result()

    assert project.sql("SELECT * FROM threads") == []
