"""The bytes of attachments in the log: stored once, verified, moved and pruned."""

import json
import os
import threading
from base64 import b64encode
from hashlib import sha256

import httpx
import pytest

import axon
from axon.core.entries import AttachmentRef, UserMessage
from axon.core.ids import new_id, now_ms
from axon.core.secrets.masking import Secrets
from axon.store import attachments, audit
from axon.store.backends.connect import connect
from axon.store.detached_writer import DetachedWriter
from axon.store.export import export, load
from axon.store.formats.rows import entry_hash
from axon.store.log import Log
from tests.support.processes import wait_until
from tests.support.server import bearer

pytestmark = pytest.mark.stores
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
TABLE = b"name,total\r\nAnn,12\r\n"


def stored(log):
    return sorted(data for (data,) in log.query("SELECT data FROM attachments"))


def faults(log):
    return [report.fault for report in audit.verify(log) if report.fault]


def prune_all(log):
    audit.prune(log, now_ms() + 1000, dry_run=False)


async def test_bytes_are_stored_once_and_go_with_their_last_thread(project, model):
    model.always = "Seen"
    async with project.open() as opened:
        log = opened.log
        first = await axon.request("Go", thread="a", attachments=[PNG, axon.File("a.csv", TABLE)])
        (message,) = [entry.payload for entry in first.entries if entry.type == "user:message"]
        await axon.request("Again", thread="a", attachments=[axon.File("again.csv", TABLE)])
        await axon.request("Go", thread="b", attachments=[message.attachments[1]])
        assert stored(log) == sorted([PNG, TABLE])

        lines = list(export(log, []))
        assert b"".join(lines).count(b64encode(TABLE)) == 1
        assert b64encode(PNG) not in b"".join(export(log, [log.thread("operator", "b").id]))

        log.write("UPDATE threads SET updated_ms = 0 WHERE name = 'a'")
        audit.prune(log, 1, dry_run=False)
        assert (stored(log), faults(log)) == ([TABLE], [])
        prune_all(log)
        assert stored(log) == []

        with pytest.raises(axon.ConfigError, match="is missing from it"):
            load(log, lines[:-1], "cut")
        with pytest.raises(axon.ConfigError, match="does not match its digest"):
            load(log, [line.replace(b64encode(TABLE), b64encode(b"other")) for line in lines], "changed")
        load(log, lines, "whole")
        assert (stored(log), faults(log)) == (sorted([PNG, TABLE]), [])

    await project.request(thread="a")
    assert b64encode(PNG).decode() in json.dumps(model.requests[-1])
    assert "Ann,12" in model.said("user")[1]


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("UPDATE attachments SET data = 'other'", "'a.csv' of run_"),
        ("DELETE FROM attachments", "was altered or removed"),
        ("DELETE FROM attachment_refs", "table of attachments disagrees"),
    ],
)
async def test_verify_finds_damage(project, model, damage, fault):
    model.replies("Seen")
    async with project.open() as opened:
        await axon.request("Go", attachments=[axon.File("a.csv", TABLE)])
        opened.log.write(damage)
        assert fault in faults(opened.log)[0]


@pytest.mark.postgres
def test_a_queued_message_shares_its_bytes(project, model):
    model.replies("Seen")
    run_id = project.axon("run", "-p", "Go", "--attach", project.write("a.csv", TABLE), "--queue").stdout.strip()
    (project.root / "a.csv").unlink()
    project.axon("resume", run_id)
    assert "Ann,12" in model.said("user")[0]
    assert project.sql("SELECT data FROM attachments") == [(TABLE,)]
    assert b64encode(TABLE).decode() not in str(project.sql("SELECT payload FROM entries"))


@pytest.mark.postgres
async def test_a_copy_keeps_the_bytes_that_another_process_is_removing(project):
    def open_log():
        return Log(connect(os.environ["AXON_DATABASE_URL"], project.root), Secrets())

    def write(name, file):
        writer = DetachedWriter(log, new_id("run"), log.thread("ann", name))
        writer.emit(UserMessage("Go", (file,)))
        return writer

    def remove_while_the_copy_commits():
        with other.transaction(attachments.LOCK):
            attachments.drop_references(other.database, original.thread.id)
            other.query("SELECT 1")
            is_removing.set()
            wait_until(lambda: other.query("SELECT 1 FROM pg_locks WHERE NOT granted"))

    log, other = open_log(), open_log()
    original = write("original", AttachmentRef("a.csv", "text/csv", inline=TABLE))
    original.flush()
    copy = write("copy", next(log.read_thread(original.thread.id, 0)).payload.attachments[0])
    is_removing = threading.Event()
    remover = threading.Thread(target=remove_while_the_copy_commits)
    remover.start()
    is_removing.wait(30)
    copy.flush()
    remover.join()
    assert stored(log) == [TABLE]
    log.close()
    other.close()


def format_1_export():
    """An export of one message, with its image inside as version 0.1.0 stored it."""
    file = {"name": "a.png", "media_type": "image/png", "data": b64encode(PNG).decode()}
    payload = {"content": "Look", "attachments": [file], "schema": None}
    ids = {"id": "run_1.1", "type": "user:message", "thread_id": "th_1", "run_id": "run_1"}
    hash = entry_hash(b"", *ids.values(), 1, 1, json.dumps(payload).encode(), "", 1).hex()
    thread = {"id": "th_1", "name": None, "principal": "operator", "created_ms": 1, "updated_ms": 1, "seq": 1}
    lines = [
        {"line": "export", "format": 1, "threads": 1},
        {"line": "thread", **thread, "hash": hash},
        {"line": "entry", **ids, "time": {"ms": 1, "seq": 1}, "payload": payload, "hidden": "", "hash": hash},
    ]
    return [json.dumps(line).encode() for line in lines]


async def test_an_attachment_of_format_1_is_read_listed_served_and_exported(project, model, monkeypatch):
    monkeypatch.setenv("AXON_TOKEN", "the-operators-token")
    model.replies("Seen")
    opened = project.open()
    transport = httpx.ASGITransport(opened.asgi())
    headers = bearer("the-operators-token")
    async with opened, httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as client:
        load(opened.log, format_1_export(), "old")
        await axon.request("And now?", thread="th_1")
        assert b64encode(PNG).decode() in json.dumps(model.requests[0])

        listed = (await client.get("/_axon/threads/th_1")).json()["entries"][0]["payload"]["attachments"]
        digest = sha256(PNG).hexdigest()
        assert listed == [{"name": "a.png", "media_type": "image/png", "size": len(PNG), "digest": digest}]
        assert (await client.get("/_axon/entries/run_1.1/attachments/0")).content == PNG
        assert b"".join(export(opened.log, [])).count(b64encode(PNG)) == 1
        assert faults(opened.log) == []
