"""`axon.threads`: listing, forks, versions and `history=`."""

import httpx
import pytest

import axon
from axon.core.errors import NotFound
from axon.testing import Client
from tests.support import manual
from tests.support.approvals import SEND
from tests.support.provider import call
from tests.support.server import AUTH, bearer, route

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)


async def say(text, thread="chat", **options):
    return await axon.request(text, thread=thread, from_user=True, **options)


async def texts(thread):
    return [message.text for message in await axon.threads.messages(thread)]


async def titles(**options):
    return [thread.title for thread in await axon.threads.list(**options)]


@pytest.mark.stores
async def test_a_chat_is_edited_forked_moved_and_deleted(project, model):
    model.always = lambda body: "Yes."
    picture = project.write("cat.png", PNG)
    async with project.open():
        with axon.acting_as("ann"):
            await say("One", attachments=[picture])
            await say("Elsewhere", "other")
            await say("Two")
            assert await titles() == ["One", "Elsewhere"]
            (latest,) = await axon.threads.list(limit=1)
            assert await titles(cursor=latest.cursor) == ["Elsewhere"]
            one, reply, two, _ = await axon.threads.messages("chat")
            assert (one.role, one.attachments[0].name, reply.role) == ("user", "cat.png", "assistant")
            with pytest.raises(axon.ConfigError, match="not a user's message"):
                await axon.threads.fork("chat", before=reply.id)

            await axon.threads.fork("chat", before=two.id, version=True)
            await say("Second")
            assert model.said("user")[1:] == ["Second"]
            assert await texts(latest.id) == ["One", "Yes.", "Two", "Yes."]
            copy = (await axon.threads.messages("chat"))[0]
            assert (copy.original_id, copy.ms, copy.attachments) == (one.id, one.ms, one.attachments)

            plain = await axon.threads.fork("chat")
            await axon.threads.rename(plain.id, "Kept 👩‍🔬")
            third = await axon.threads.fork("chat", before=one.id, version=True)
            await say("Anew")
            assert model.said("user") == ["Anew"]
            assert (third.version, third.chat_id, third.name) == (3, latest.id, "chat")
            assert await titles() == ["One", "Kept 👩‍🔬", "Elsewhere"]
            await axon.threads.rename(latest.id, "Cats")
    exported = project.axon("export", third.id).stdout

    async with project.open():
        with axon.acting_as("ann"):
            await axon.threads.delete(third.id)
            assert await titles() == ["Kept 👩‍🔬", "Elsewhere"]
            assert await texts(plain.id) == ["One", "Yes.", "Second", "Yes."]
            with pytest.raises(NotFound):
                await say("Hello?", latest.id)
    project.axon("import", input=exported)
    async with project.open():
        with axon.acting_as("ann"):
            assert await titles() == ["Cats", "Kept 👩‍🔬", "Elsewhere"]
            assert await texts("chat") == ["Anew", "Yes."]
            assert len(await axon.threads.versions("chat")) == 3
    project.axon("verify")


async def test_a_fork_has_no_cost_and_no_approval_and_hides_what_was_hidden(project, model):
    project.tool(SEND)
    model.replies("Hidden reply.", call("send", to="bob"), "Fine.")
    async with project.open() as opened:
        with axon.acting_as("ann"):
            await axon.request("Hidden prompt", thread="chat")
            with pytest.raises(axon.Parked) as parked:
                await say("Send it")
            fork = await axon.threads.fork("chat")
            assert await texts(fork.id) == ["Send it"]
            await say("Never mind", fork.id)
        with axon.acting_as_operator():
            assert "Hidden reply." in await texts(fork.id)
        copied = [entry for entry in opened.log.read_thread(fork.id, 0) if entry.time.seq <= fork.seq]
    assert model.said("tool") == ["Error: Not run: it needs approval."]
    assert sum(entry.payload.usage.tokens for entry in copied if hasattr(entry.payload, "usage")) == 0
    assert [id for (id,) in project.sql("SELECT id FROM waits")] == list(parked.value.approvals)
    assert "fork" in project.axon("trace", copied[0].run_id).stdout


async def test_a_fork_at_any_message_sends_the_model_what_the_original_did(project, model):
    project.settings("context_window = 1000")
    model.always = lambda body: "word " * 100
    sent = []
    async with project.open():
        for number in range(12):
            await say(f"Question {number}")
            sent.append(model.requests[-1]["messages"])
        assert "thread:compacted" in project.types()
        questions = [message for message in await axon.threads.messages("chat") if message.role == "user"]
        copy = await axon.threads.fork("chat")
        for question, expected in zip(questions, sent, strict=True):
            fork = await axon.threads.fork(copy.id, before=question.id)
            await say(question.text, fork.id)
            assert model.requests[-1]["messages"] == expected


async def test_a_durable_script_forks_and_deletes_once_and_reads_the_same_again(project, model):
    project.tool(SEND)
    project.script("""
        DURABLE = True

        async def main():
            listed = await axon.threads.list()
            messages = await axon.threads.messages("chat")
            fork = await axon.threads.fork("chat")
            await axon.threads.delete("chat")
            await axon.request("More", thread=fork.id)
            try:
                await axon.threads.delete(fork.id)
            except axon.Conflict:
                await send("ann")
            return [listed[-1].title, messages[0].text, messages[0].attachments == ()]
    """)
    model.replies("Yes.", "More.")
    async with project.open() as opened:
        await say("One")
        with pytest.raises(axon.Parked) as parked:
            await axon.scripts.request("main")
        assert (await opened.approve(parked.value.approvals[0])).output == ["One", "One", True]
    assert project.sql("SELECT count(*) FROM runs WHERE kind = 'fork'") == [(1,)]


async def test_forking_a_steered_turn_copies_its_messages_and_none_that_waits(project, model):
    project.tool(SEND)
    model.replies(call("send", to="bob"), "Stopped.", call("send", to="eve"), "Apart.")
    async with project.open():
        with pytest.raises(axon.Parked):
            await say("Send it")
        await say("No, do not", on_busy="steer")
        with pytest.raises(axon.Parked):
            await say("Send another")
        fork = await axon.threads.fork("chat")
        await axon.threads.delete("chat")
        await say("Go on", fork.id)
    assert model.said("user") == ["Send it", "No, do not", "Send another", "Go on"]
    assert project.sql("SELECT id FROM inbox") == []
    project.axon("verify")


async def test_regenerating_cancels_the_discarded_replys_approval_and_keeps_the_files(project, model):
    manual.write_files(project, "threads.md")
    project.tool(SEND)
    model.replies(call("send", to="ann"), "I will not.")
    async with project.open() as opened, Client(opened) as client:
        with pytest.raises(axon.Parked):
            await say("", attachments=[axon.File("a.csv", b"zebra")])
        await client.post("/api/regenerate", json={"thread": "chat"})

        assert await axon.approvals.list() == []
    assert "zebra" in str(model.said("user"))


async def test_history_starts_a_thread(project, model):
    manual.write_files(project, "threads.md")
    model.always = lambda body: "Ann."
    greeting = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    project.script(f"""
        async def main():
            await axon.request("Before")
            await axon.request("Apart", history={greeting})
    """)
    async with project.open():
        await axon.scripts.request("main")
        assert model.said("user") == ["Hi", "Apart"]
        await axon.scripts.request("carry_on")
        assert await texts("ann") == ["I am Ann.", "Hello, Ann.", "Who am I?", "Ann."]
        with pytest.raises(axon.Conflict, match="has begun"):
            await say("Again", "ann", history=greeting)
        mistakes = {
            "takes a list": "Hi",
            "system=": [{"role": "system", "content": "Be brief"}],
            r"history\[0\] has the content": [{"role": "user"}],
            "Move it into the prompt": greeting[:1],
        }
        for remedy, history in mistakes.items():
            with pytest.raises(axon.ConfigError, match=remedy):
                await axon.request("Go", history=history)


async def test_over_http_a_principal_has_its_own_threads_and_no_others(project, model):
    manual.write_files(project, "threads.md")
    project.write("server/auth.py", AUTH)
    route(project, "open", "return await axon.threads.list()", "@define_event_handler(auth=False)")
    model.replies("First.", "Second.")
    async with project.open() as opened:
        transport = httpx.ASGITransport(opened.asgi())
        ann, bob = (
            httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=bearer(f"user-{name}"))
            for name in ("ann", "bob")
        )
        await ann.post("/api/chat", json={"message": "Hi", "thread": "a/b"})
        assert "Second." in (await ann.post("/api/regenerate", json={"thread": "a/b"})).text
        assert model.said("assistant") == []
        (chat,) = (await ann.get("/_axon/threads")).json()["items"]
        path = f"/_axon/threads/{chat['id']}"
        assert (await ann.get(path)).json()["versions"] == [chat["chat_id"], chat["id"]]

        refused = [
            await bob.get(path),
            await bob.patch(path, json={"title": "Mine"}),
            await bob.post(f"{path}/fork"),
            await bob.delete(path),
            await bob.post("/api/chat", json={"message": "Hi", "thread": chat["id"]}),
            await ann.post(f"{path}/fork", json={"before": "nothing"}),
        ]
        assert {response.json()["error_code"] for response in refused} == {"not_found"}
        assert (await bob.get("/api/open")).status_code == 403
        for title in ("", "two\nlines", "x" * 257, 7):
            assert (await ann.patch(path, json={"title": title})).status_code == 400

        assert (await ann.patch(path, json={"title": "Greetings"})).json()["title"] == "Greetings"
        assert (await ann.post("/_axon/threads/a/b/fork", json={"version": True})).json()["title"] == "Greetings"
        assert (await ann.delete("/_axon/threads/a/b")).json() == {"deleted": chat["chat_id"]}
    assert project.types() == []
