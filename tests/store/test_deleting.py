"""Deleting a thread, and erasing a principal."""

import asyncio
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import axon
from axon.core.entries import Streamed
from axon.core.errors import NotFound
from axon.runtime.threads import deleting
from axon.store import queries
from axon.store.detached_writer import DetachedWriter
from tests.support.approvals import SEND
from tests.support.paths import REPOSITORY
from tests.support.processes import wait_until
from tests.support.provider import STALL, call, delta, sse


def stored_bytes(project):
    """It reads them in another process, since closing a file here would drop this one's locks on it."""
    files = [path for path in (project.root / ".agent").rglob("*") if path.is_file()]
    return subprocess.check_output(["cat", "/dev/null", *files])


def names(project):
    return sorted(name or "" for (name,) in project.sql("SELECT name FROM threads"))


@pytest.mark.stores
async def test_deleting_stops_another_process_and_nothing_brings_the_thread_back(project, model):
    project.tool("async def helper(): return (await axon.request('sesame, from a tool')).text")
    model.replies(call("helper"), "Inner.", "Done.", sse(delta(content="So"), STALL), "Hello.")
    async with project.open() as opened:
        first = await axon.request("sesame " * 2000, thread="chat", attachments=[project.write("a.csv", "sesame,1")])
        late = DetachedWriter.of(opened.log, queries.run(opened.log, first.run_id))
        other = project.spawn("run", "-p", "sesame again", "--thread", "chat")
        await asyncio.to_thread(wait_until, lambda: len(model.requests) == 4)

        await axon.threads.delete("chat")
        assert "Cancelled" in other.communicate()[1]
        late.emit(Streamed(output=True))
        with pytest.raises(NotFound):
            late.flush()
        assert project.types() == []
        assert b"sesame" not in stored_bytes(project)

        await axon.request("Anyone there?", thread="chat")
        assert model.said("user") == ["Anyone there?"]
    project.axon("verify")


async def test_a_script_goes_with_the_only_chat_that_it_served_and_never_takes_another(project, model):
    project.script("""
        async def main(chats: list[str], scratch: bool = False):
            await axon.request("Aside", fresh=True)
            for chat in chats:
                await axon.request("Hello", thread=chat, from_user=True)
            if scratch:
                await axon.threads.delete(chats[0])
            return "done"
    """)
    model.always = lambda body: "Yes."
    async with project.open():
        with axon.acting_as("ann"):
            await axon.scripts.request("main", {"chats": ["a"]})
            await axon.threads.delete("a")
            assert names(project) == []

            result = await axon.scripts.request("main", {"chats": ["a", "b", "c"], "scratch": True})
            assert result.output == "done"
            await axon.threads.delete("b")
            assert names(project) == ["", "", "c"]
            await axon.threads.delete(result.thread_id)
            assert names(project) == ["c"]
            assert [message.text for message in await axon.threads.messages("c")] == ["Hello", "Yes."]
    project.axon("verify")


async def test_a_run_that_will_not_stop_keeps_its_thread_and_a_reader_is_reported(project, model, monkeypatch, capsys):
    monkeypatch.setattr(deleting, "STOP_SECONDS", 0)
    monkeypatch.setattr(deleting, "READER_SECONDS", 0)
    monkeypatch.setattr("axon.runtime.supervisor.CLEANUP_SECONDS", 0.05)
    project.tool("""
        import os, time

        @axon.tool(effect="write-local")
        def hold():
            open("held", "w").close()
            while not os.path.exists("go"):
                time.sleep(0.01)
    """)
    model.replies(call("hold"))
    async with project.open():
        turn = asyncio.create_task(axon.request("Go", thread="chat"))
        await asyncio.to_thread(wait_until, (project.root / "held").exists)
        with pytest.raises(axon.Conflict, match="has not stopped"):
            await axon.threads.delete("chat")
        project.write("go", "")
        await asyncio.gather(turn, return_exceptions=True)
        with closing(sqlite3.connect(project.root / ".agent/axon.db")) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM entries;")
            await axon.threads.delete("chat")
        assert "still hold what was removed" in capsys.readouterr().err
    assert project.types() == []


@pytest.mark.stores
async def test_erasing_leaves_nothing_of_one_principal_and_all_of_another(project, model, tmp_path):
    project.settings('approvals.notify = "tell"\nmemory.enabled = true\nartifacts.enabled = true')
    project.tool(SEND)
    project.script("async def main(args: dict): pass", name="tell")
    async with project.open():
        for name in ("annabel", "roberto"):
            model.replies("Noted.", call("send", to=name))
            with axon.acting_as(name):
                result = await axon.request(f"I am {name}", thread="chat")
                folder = tmp_path / "data/axon/artifacts" / result.thread_id
                folder.mkdir()
                (folder / "notes").write_text(name)
                await axon.threads.rename("chat", f"About {name}")
                with pytest.raises(NotFound, match="from_user=True"):
                    await axon.threads.messages("chat")
                await axon.send("news", name)
                with pytest.raises(axon.Parked):
                    await axon.request("Send it", thread="chat")

    counts = {"principal": "annabel", "threads": 2, "runs": 3, "artifact_folders": 1, "memories": 1, "events": 1}
    assert project.json("erase", "--principal", "annabel", "--dry-run") == counts | {"complete": True}
    assert "memories: 1" in project.axon("erase", "--principal", "annabel").stdout
    assert "nothing of" in project.axon("erase", "--principal", "annabel", "--dry-run").stdout
    left = project.axon("export").stdout.encode() + stored_bytes(project)
    assert b"annabel" not in left
    assert b"About roberto" in left
    assert [path.read_text() for path in tmp_path.glob("data/axon/artifacts/*/*")] == ["roberto"]
    assert project.sql("SELECT status FROM waits") == [("pending",)]
    project.axon("verify")


async def test_a_log_of_format_1_is_read_as_it_is_and_then_forked(project, model):
    formats = REPOSITORY / "tests/formats"
    shutil.copytree(formats / "project", project.root, dirs_exist_ok=True)
    project.write(".agent/axon.db", (formats / "1/axon.db").read_bytes())
    project.settings()
    model.replies("Again.")
    async with project.open() as opened:
        assert "Hello, wörld" in [thread.title for thread in await axon.threads.list()]
        assert not opened.log.is_migrated
        await axon.threads.fork("chat", version=True)
        await axon.request("More", thread="chat")
        assert model.said("user") == ["Hello, wörld", "More"]
        await axon.threads.delete("chat")
    assert "cannot be erased" in project.axon("erase", "--principal", "operator", code=2).stderr
    project.axon("verify")
