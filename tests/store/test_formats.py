"""Every log format that has been released still opens, whole, and its stopped runs go on."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import psycopg
import pytest

import axon
from axon.store.backends.connect import connect
from axon.store.formats.schema import FORMAT
from axon.store.migration import migrate
from tests.support.server import bearer

pytestmark = pytest.mark.stores
FORMATS = Path(__file__).parents[1] / "formats"


def install(project, store, folder, *, exported=False):
    shutil.copytree(FORMATS / "project", project.root, dirs_exist_ok=True)
    project.write(".env", "DEMO_TOKEN=not-a-real-token")
    if exported:
        project.axon("import", folder / "export.jsonl")
    elif store == "sqlite":
        project.write(".agent/axon.db", (folder / "axon.db").read_bytes())
    else:
        with psycopg.connect(os.environ["AXON_DATABASE_URL"]) as connection:
            connection.execute((folder / "postgres.sql").read_bytes())


def stored_format(project, store):
    return project.sql("PRAGMA user_version" if store == "sqlite" else "SELECT version FROM format")[0][0]


def heads(project):
    return {thread["thread_id"]: thread["head"] for thread in project.json("verify")["threads"]}


class StoppedRuns:
    """The runs of `formats/1/stopped`, each known by the name of its thread."""

    def __init__(self, project):
        self.project = project

    def id(self, thread):
        sql = "SELECT r.id FROM runs r JOIN threads t ON t.id = r.thread_id WHERE t.name = ? AND parent_id IS NULL"
        return self.project.sql(sql, thread)[0][0]

    def approval(self, thread):
        (found,) = [each for each in self.project.json("approvals") if each["run_id"].startswith(self.id(thread))]
        return found

    def approve(self, thread):
        return self.project.axon("approve", self.approval(thread)["id"]).stdout

    @property
    def ledger(self):
        path = self.project.root / "ledger"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def stopped(project, store):
    install(project, store, FORMATS / "1/stopped")
    project.settings()
    return StoppedRuns(project)


@pytest.mark.parametrize("exported", [False, True])
def test_an_old_log_opens_and_goes_on(project, store, exported):
    install(project, store, FORMATS / "1", exported=exported)
    assert sum(thread["entries"] for thread in project.json("verify")["threads"]) == 39
    runs = project.json("runs")
    assert [run["status"] for run in runs] == ["awaiting_approval", "rejected", "succeeded", "succeeded"]
    assert "kit.note" in project.axon("trace", runs[1]["id"]).stdout
    assert project.axon("approve", project.json("approvals")[0]["id"]).stdout == "sent Say parked, parked, 16\n"
    assert not (project.root / "ledger").exists()
    project.model.replies("Again.")
    project.settings()
    project.axon("run", "-p", "More", "--thread", "chat")
    assert project.model.said("user") == ["Hello, wörld", "More"]
    project.axon("verify")


@pytest.mark.parametrize("exported", [False, True])
async def test_a_log_of_format_2_opens_and_its_waits_end(project, store, exported):
    install(project, store, FORMATS / "2", exported=exported)
    project.axon("verify")
    stopped = StoppedRuns(project)
    waiting = {each["run_id"]: each["id"] for each in project.json("approvals")}
    so_far = "19.00 by 2027, ValueError('Row 2 is empty')"

    assert project.axon("approve", waiting[stopped.id("approval")]).stdout == "sent Say parked, parked, 16\n"
    assert project.axon("answer", waiting[stopped.id("question")], "pro").stdout == f"{so_far}, pro\n"
    assert project.axon("send", "paid", 3).stdout == f"{so_far}, 3\n"
    assert stopped.ledger == []
    assert [run["waits"][0]["kind"] for run in project.json("runs", "--status", "waiting")] == ["timer"]
    assert project.axon("run", "-s", "chase", "--wait", "early").stdout == f"{so_far}, 7\n"
    (earlier,) = project.json("runs", "--evals")
    assert project.json("eval", "echo", "--against", earlier["id"])["comparison"]["agrees"]["n"] == 2

    async with project.open():
        with axon.acting_as("ann"):
            assert "Sales" in [thread.title for thread in await axon.threads.list()]
            first, _, edited, _ = await axon.threads.messages("edited")

            assert edited.text == "Second wording"
            assert axon.read_attachment(first.attachments[0]) == b"month,total\nMay,120\n"
    project.axon("verify")


@pytest.mark.parametrize("thread", ["killed", "terminated", "outage"])
def test_a_call_that_was_cut_off_asks_before_it_runs_again(project, stopped, thread):
    if thread == "outage":
        project.model.replies("Thanks.")
    assert "may already have taken effect" in project.axon("resume", stopped.id(thread), code=5).stderr
    assert stopped.ledger == []
    assert stopped.approve(thread) == f"charged {thread}\n"
    assert stopped.ledger == [f"charged {thread}"]


def test_a_cut_off_call_that_was_asked_about_goes_on(stopped):
    assert stopped.approve("asked-again") == "charged asked\n"


def test_a_parked_turn_goes_on(project, stopped):
    project.model.replies("Sent.")
    assert "model chat/m" in project.axon("trace", stopped.id("parked-turn")).stdout
    assert stopped.approve("parked-turn") == "Sent.\n"
    assert project.model.said("tool") == ["sent hello"]


def test_code_whose_interpreter_was_reset_is_not_run_again(project, stopped):
    project.model.replies("Done.")
    stopped.approve("code")
    assert project.model.said("tool")[-1] == "sent gone"


def test_a_rejection_is_raised_as_one_again(stopped):
    assert stopped.approve("rejection") == "sent second, after 'No'\n"


def test_a_cancelled_run_asks_anew_when_it_is_resumed(project, stopped):
    project.axon("resume", stopped.id("cancelled"), code=5)
    assert stopped.approve("cancelled") == "sent first\n"


def test_a_child_that_was_cancelled_from_outside_stays_so(stopped):
    assert stopped.approve("child-cancelled") == "sent Cancelled by ann.\n"
    assert stopped.ledger == []


def test_a_run_that_parked_with_a_lock_still_has_it(project, stopped):
    said = project.axon("run", "-s", "bill", "--who", "new", "--lock", "mail", code=6).stderr
    assert stopped.id("rejection") in said


def test_the_export_of_stopped_runs_imports_and_asks_too(project, store):
    install(project, store, FORMATS / "1/stopped", exported=True)
    stopped = StoppedRuns(project)
    project.axon("resume", stopped.id("terminated"), code=5)
    assert stopped.ledger == []
    project.axon("verify")


def test_reading_leaves_an_old_log_as_it_is_and_a_write_migrates_it(project, store, stopped):
    before = heads(project)
    count = len(project.types())
    for command in (["runs"], ["approvals"], ["trace", stopped.id("killed")], ["export"], ["doctor"], ["list"]):
        project.spawn(*command).communicate()
    project.axon("prune", "--older-than", "1s", "--dry-run")
    assert stored_format(project, store) == 1
    assert len(project.types()) == count
    project.axon("call", "note", "--text", "new")
    assert stored_format(project, store) == FORMAT
    assert before.items() < heads(project).items()


def approve_as_format_1_did(project, approval):
    """Stores a decision and goes no further, like an older process that died before it could resume the run."""
    run_id = approval["run_id"]
    ((thread_id, last_seq, last_hash),) = project.sql(
        "SELECT thread_id, seq, hash FROM entries WHERE run_id = ? ORDER BY seq DESC LIMIT 1", run_id
    )
    ((position, ms),) = project.sql("SELECT max(position) + 1, max(ms) FROM entries")
    id = f"{run_id}.0a0a0a0a-1"
    seq = last_seq + 1
    decision = {"approval_id": approval["id"], "call_id": approval["call_id"], "approved": True, "by": "ann"}
    payload = json.dumps(decision | {"reason": None})
    header = f"{id}\ncapsule:decision\n{thread_id}\n{run_id}\n{ms}\n{seq}\n\n"
    hash = sha256(last_hash + header.encode() + payload.encode()).digest()
    row = (position, id, thread_id, run_id, run_id, ms, seq, payload, hash)
    project.sql("INSERT INTO entries VALUES (?, ?, 'capsule:decision', ?, ?, ?, ?, ?, ?, '', ?)", *row)
    project.sql("UPDATE threads SET seq = ?, hash = ? WHERE id = ?", seq, hash, thread_id)
    decide = "UPDATE approvals SET status = 'approved', decided_by = 'ann', decision = ? WHERE id = ?"
    project.sql(decide, position, approval["id"])
    if "AXON_DATABASE_URL" in os.environ:
        project.sql("SELECT setval(pg_get_serial_sequence('entries', 'position'), ?)", position)


def inbox(project):
    return project.sql("SELECT id, run_id, root_id, kind, value FROM inbox")


def test_a_pending_cancel_migrates_into_the_inbox(project, stopped):
    run_id = stopped.id("killed")
    project.sql("INSERT INTO cancels VALUES (?, ?)", run_id, "Cancelled by Dr. Zoë.")

    with closing(connect(os.environ.get("AXON_DATABASE_URL", ""), project.root / ".agent")) as database:
        migrate(database)  # A command would go on to close the dead run, which spends the cancel.

    assert inbox(project) == [(run_id, run_id, run_id, "cancel", "Dr. Zoë")]
    project.axon("verify")


def test_a_decision_that_was_not_acted_on_migrates_into_the_inbox(project, stopped):
    approval = stopped.approval("asked-again")
    run_id = approval["run_id"]
    approve_as_format_1_did(project, approval)
    project.axon("verify")

    project.axon("call", "note", "--text", "migrated")
    assert inbox(project) == [(approval["id"], run_id, run_id, "decision", "")]

    assert project.axon("resume", run_id).stdout == "charged asked\n"
    assert stopped.ledger.count("charged asked") == 1
    assert inbox(project) == []
    project.axon("verify")


def test_a_thread_of_both_formats_exports_and_imports(project, stopped, tmp_path, monkeypatch):
    stopped.approve("rejection")
    before = heads(project)
    exported = project.axon("export").stdout
    monkeypatch.delenv("AXON_DATABASE_URL", raising=False)
    shutil.rmtree(project.root / ".agent", ignore_errors=True)
    project.axon("import", input=exported)
    assert heads(project) == before


def test_no_migration_while_an_older_process_has_the_log_open(project, store, stopped):
    if store == "sqlite":
        older = sqlite3.connect(project.root / ".agent/axon.db")
    else:
        older = psycopg.connect(os.environ["AXON_DATABASE_URL"], application_name="axon", autocommit=True)
    with closing(older):
        older.execute(f"SELECT 1 FROM {'main' if store == 'sqlite' else 'axon'}.runs").fetchall()
        assert "Stop every older Axon" in project.axon("call", "note", "--text", "new", code=1).stderr
        assert len(project.json("runs")) == 9
    assert stored_format(project, store) == 1
    assert stopped.ledger == []
    project.axon("call", "note", "--text", "new")


def test_processes_that_start_together_migrate_once(project, stopped):
    processes = [project.spawn("call", "note", "--text", number) for number in range(4)]
    assert [process.communicate() for process in processes] == [(f"{number}\n", "") for number in range(4)]
    project.axon("verify")


def test_a_migrated_log_has_the_tables_of_a_new_one(project, store, stopped):
    def tables():
        if store == "sqlite":
            found = project.sql("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
            return {name: re.sub(r'[\s"]', "", sql) for name, sql in found}
        columns = "SELECT table_name, column_name, data_type, is_nullable, collation_name, ordinal_position"
        indexes = "SELECT tablename, split_part(indexdef, ' USING ', 2) FROM pg_indexes WHERE schemaname = 'axon'"
        return {
            *project.sql(f"{columns} FROM information_schema.columns WHERE table_schema = 'axon'"),
            *project.sql(indexes),
        }

    project.axon("call", "note", "--text", "migrated")
    migrated = tables()
    if store == "sqlite":
        shutil.rmtree(project.root / ".agent")
    else:
        project.sql("DROP SCHEMA axon CASCADE")
    project.axon("call", "note", "--text", "new")
    assert migrated == tables()


def test_an_entry_of_an_unknown_type_asks_for_an_upgrade(project):
    run_id = project.json("run", "-p", "Hi", "--model", "mock")["run_id"]
    project.sql("UPDATE entries SET type = 'script:hologram' WHERE seq = 2")
    assert "Upgrade Axon" in project.axon("trace", run_id, code=1).stderr


def test_an_exception_of_the_authors_own_decides_nothing_by_its_name(project):
    project.script("""
        DURABLE = True

        class Rejected(Exception):
            pass

        raise Rejected("by me")
    """)
    assert project.json("run", "-s", "main", code=1)["status"] == "failed"


def test_a_principal_still_reads_an_old_chat_but_not_the_prompts_of_a_script(project, store):
    install(project, store, FORMATS / "1")
    project.sql("UPDATE threads SET principal = 'ann'")
    project.sql("UPDATE runs SET principal = 'ann'")
    project.write("server/auth.py", "def authenticate(request): return 'ann'")
    server = project.serve()
    server.headers.update(bearer("ann"))
    threads = server.get("/_axon/threads").json()["items"]
    seen = "".join(server.get(f"/_axon/threads/{thread['id']}").text for thread in threads)
    assert seen.count("Hello, wörld") >= 2
    assert "Say parked" not in seen
