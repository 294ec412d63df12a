"""The queue, its workers, and servers that share a Postgres database."""

import os
import shutil
import signal
import threading

import pytest

from axon.testing import call
from tests.support.approvals import SEND
from tests.support.entries import kinds, texts
from tests.support.processes import wait_until
from tests.support.provider import delta, sse
from tests.support.server import events

pytestmark = pytest.mark.postgres

TOOLS = """
    import asyncio, os
    @axon.tool(effect="write-local")
    def note(text: str):
        with open("ledger", "a") as file:
            print(text, file=file)
    @axon.tool(effect="read-local")
    async def hold(name: str = "go"):
        open(f"held-{os.getpid()}", "w").close()
        while not os.path.exists(name):
            await asyncio.sleep(0.02)
"""
STEPS = """
    DURABLE = True
    await note("one")
    await hold()
    await note("two")
"""


@pytest.fixture
def project(project):
    project.tool(TOOLS)
    project.write("ledger", "")
    return project


def queue(project, *words, **options):
    return project.axon("run", "--queue", *words, **options).stdout.strip()


def reaches(project, run_id, status, seconds=30):
    wait_until(lambda: project.sql("SELECT status FROM runs WHERE id = ?", run_id) == [(status,)], seconds)


def holds(project, worker):
    wait_until((project.root / f"held-{worker.pid}").exists)


def ledger(project):
    return (project.root / "ledger").read_text().split()


def test_each_kind_of_run_is_queued_and_a_thread_keeps_its_order(project, model):
    project.write(".env", "MY_TOKEN=real-secret")
    project.script("""
        import sys
        async def main(word: str): await note(word + sys.stdin.read())
    """)
    model.always = lambda body: body["messages"][-1]["content"].upper()
    ids = [queue(project, "-p", f"m{number}", "--thread", "t") for number in range(4)]
    ids += [queue(project, "-s", "main", "--word", "real-secret", input="!")]
    ids += [project.json("call", "note", "--text", "called", "--queue")["run_id"]]
    cancelled = queue(project, "-s", "main", "--word", "never", input="")
    project.axon("cancel", cancelled)
    assert {run["status"] for run in project.json("runs")} == {"queued", "cancelled"}
    project.worker()
    project.worker()
    for id in ids:
        reaches(project, id, "succeeded")
    assert model.said("user") == ["m0", "m1", "m2", "m3"]
    assert sorted(ledger(project)) == ["called", "real-secret!"]
    assert "real-secret" not in str(project.sql("SELECT payload FROM entries"))
    project.axon("verify")


@pytest.mark.sqlite
def test_the_queue_says_that_it_needs_postgres(project, monkeypatch):
    monkeypatch.delenv("AXON_DATABASE_URL", raising=False)
    for words in (["worker"], ["run", "--queue"]):
        assert "AXON_DATABASE_URL" in project.axon(*words, code=2).stderr


@pytest.mark.sqlite
def test_an_error_about_the_database_url_never_shows_its_password(project, monkeypatch):
    monkeypatch.setenv("AXON_DATABASE_URL", "postgresql://me:hunter2hunter2@127.0.0.1:1/none")
    said = project.axon("runs", code=1).stderr
    assert "'none' at 127.0.0.1" in said
    assert "hunter2" not in said
    for password in ("p@hunter2", "p/hunter2", "12/hunter2"):
        monkeypatch.setenv("AXON_DATABASE_URL", f"postgresql://me:{password}@127.0.0.1:1/none?hostaddr=127.0.0.1")
        said = project.axon("runs", code=2).stderr
        assert "%40" in said
        assert "hunter2" not in said


def test_a_dead_workers_runs_are_taken_over_or_marked(project, tmp_path):
    project.script(STEPS)
    project.script(
        """
        await hold()
        await note('plain')
        """,
        "plain",
    )
    first = project.worker()
    durable = queue(project, "-s", "main")
    plain = queue(project, "-s", "plain")
    wait_until(lambda: project.types().count("capsule:call") == 3)
    first.kill()
    elsewhere = shutil.copytree(project.root, tmp_path / "another machine")
    shutil.rmtree(project.root / "src")
    (elsewhere / "go").touch()
    project.worker("-C", elsewhere)
    reaches(project, durable, "succeeded")
    reaches(project, plain, "interrupted")
    assert (elsewhere / "ledger").read_text().split() == ["one", "two"]


def test_a_frozen_worker_wakes_and_can_write_nothing(project):
    project.script(STEPS)
    frozen = project.worker()
    run_id = queue(project, "-s", "main")
    holds(project, frozen)
    frozen.send_signal(signal.SIGSTOP)
    other = project.worker()
    holds(project, other)
    project.write("go", "")
    reaches(project, run_id, "succeeded")
    before = project.types()
    other.kill()
    frozen.send_signal(signal.SIGCONT)
    assert any("was interrupted" in line and "hold on its runs" in line for line in frozen.stderr)
    assert project.types() == before
    assert ledger(project) == ["one", "two"]
    reaches(project, queue(project, "-s", "main"), "succeeded")


def test_sigterm_drains_and_hands_back_the_rest(project):
    project.settings("worker.drain_seconds = 2")
    project.script(STEPS)
    project.script("await hold('soon')", "short")
    worker = project.worker()
    long = queue(project, "-s", "main")
    short = queue(project, "-s", "short")
    reaches(project, short, "running")
    worker.terminate()
    project.write("soon", "")
    assert worker.wait(20) == 0
    assert worker.stderr.read() == ""
    assert [run["status"] for run in project.json("runs")] == ["succeeded", "queued"]
    project.script(STEPS + "    # Edited.")
    project.write("go", "")
    project.worker()
    reaches(project, long, "succeeded")
    assert ledger(project) == ["one", "two"]


def test_a_thread_keeps_its_order_through_a_drain_and_a_park(project):
    project.settings("worker.drain_seconds = 2")
    project.tool(SEND, "mail")
    project.script(STEPS + "    await send('ann')")
    project.script("await note('next')", "next")
    worker = project.worker()
    first, second = (queue(project, "-s", name, "--thread", "t") for name in ("main", "next"))
    holds(project, worker)
    other = project.worker()
    worker.terminate()
    holds(project, other)
    project.write("go", "")
    reaches(project, first, "awaiting_approval")
    reaches(project, project.json("call", "note", "--text", "aside", "--queue")["run_id"], "succeeded")
    project.axon("approve", project.json("approvals")[0]["id"])
    reaches(project, second, "succeeded")
    assert ledger(project) == ["one", "two", "aside", "next"]


def test_a_cancel_outlasts_the_worker_that_never_saw_it(project):
    project.script(STEPS)
    frozen = project.worker()
    run_id = queue(project, "-s", "main")
    holds(project, frozen)
    frozen.send_signal(signal.SIGSTOP)
    asking = project.spawn("cancel", run_id)
    wait_until(lambda: project.sql("SELECT 1 FROM inbox"))
    asking.kill()
    frozen.kill()
    project.write("go", "")
    project.worker()
    reaches(project, run_id, "cancelled")
    assert ledger(project) == ["one"]
    assert project.sql("SELECT 1 FROM inbox") == []


def test_any_server_streams_approves_and_cancels(project, model):
    project.tool(SEND, "mail")
    one = project.serve()
    two = project.serve()
    begin = threading.Event()
    go = threading.Event()
    long = "é" * 5000
    model.replies(sse(begin, delta(content="Hel"), go, delta(content=long), delta("stop"), "[DONE]"))
    run_id = one.post("/_axon/runs", json={"prompt": "Hi", "wait": False}).json()["run_id"]
    with two.stream("GET", f"/_axon/runs/{run_id}/entries") as response:
        begin.set()
        seen = []
        for entry in events(response):
            seen.append(entry)
            if entry["type"].endswith(":delta"):
                go.set()
    assert "".join(texts(seen, "axon:agent:message:delta")) == f"Hel{long}" == texts(seen)[0]
    assert kinds(seen)[-3:] == ["axon:agent:message", "engine:reply", "pathway:complete"]

    project.worker()
    model.replies(call("send", to="ann"), "Sent.")
    parked = one.post("/_axon/runs", json={"prompt": "Send", "queue": True, "wait": True}).json()
    assert two.post(f"/_axon/approvals/{parked['approvals'][0]}/approve").json()["output"] == "Sent."

    asked = {"json": {"tool": "hold", "queue": True}, "headers": {"Idempotency-Key": "k"}}
    first = one.post("/_axon/runs", **asked)
    again = two.post("/_axon/runs", **asked)
    assert first.status_code == 202
    assert first.json()["run_id"] == again.json()["run_id"]
    reaches(project, first.json()["run_id"], "running")
    assert two.post(f"/_axon/runs/{first.json()['run_id']}/cancel").json()["status"] == "cancelled"


def test_a_late_delta_does_not_repeat_a_message_for_one_who_rejoins(project, model):
    project.script("""
        import asyncio
        from axon.runtime.open_project import current_project
        from axon.store.backends import postgres_notify

        postgres_notify.BATCH_SECONDS = 600
        sender = current_project().supervisor.pubsub
        sender.send()
        await axon.request("Hi")
        await hold()
        sender.send()
        await asyncio.sleep(0.2)
    """)
    model.replies("Once.")
    server = project.serve()
    worker = project.worker()
    run_id = queue(project, "-s", "main")
    holds(project, worker)
    ((last,),) = project.sql("SELECT id FROM entries WHERE type = 'axon:agent:message'")
    with server.stream("GET", f"/_axon/runs/{run_id}/entries", headers={"Last-Event-ID": last}) as response:
        project.write("go", "")
        seen = kinds(list(events(response)))
    assert seen[-1] == "pathway:complete"
    assert "axon:agent:message:delta" not in seen


async def test_memory_moves_with_the_log_and_is_shared(project, model):
    project.settings("""
        memory.enabled = true
        memory.last_n = 2
    """)
    old = project.write(".agent/memory/default.md", "## 2026-01-01T00:00:00Z\n**Task:** old\n**Result:** kept")
    model.replies("First.", "Second.", "A report.")
    await project.request("One")
    old.unlink()
    project.axon("run", "-p", "Two")
    assert "kept" in model.said("system")[0]
    assert "First." in model.said("system")[0]
    assert project.json("gc", "default")[0]["removed"] == 1
    assert not old.exists()


def test_threads_move_between_the_stores_with_their_chains(project, model):
    on_sqlite = {"env": {name: value for name, value in os.environ.items() if name != "AXON_DATABASE_URL"}}
    project.tool(SEND, "mail")
    project.write(".env", "MY_TOKEN=real-secret")
    project.script(r"""
        DURABLE = True
        await axon.request("Hi\0é", fresh=True)
        print(await send("real-secret"))
    """)
    model.replies("Hello.", "Other.")
    (approval,) = project.json("run", "-s", "main", "--thread", "t", code=5, **on_sqlite)["approvals"]
    project.axon("run", "--thread", "other", **on_sqlite)
    exported = project.axon("export", "t", **on_sqlite).stdout
    for bad, said in [
        (exported.replace("Hello.", "Hullo."), "hash chain"),
        (exported[: exported.rindex('{"line')], "end"),
    ]:
        assert said in project.axon("import", input=bad, code=2).stderr
        assert project.types() == []
    assert project.json("import", input=exported.replace("\n", "\r\n"))["threads"] == 2
    assert project.json("import", input=exported) == {"threads": 0, "entries": 0, "events": 0}
    assert project.axon("approve", approval).stdout == "sent to real-secret\n"
    project.axon("import", project.write("back.jsonl", project.axon("export").stdout), **on_sqlite)
    heads = [{each["head"] for each in project.json("verify", **where)["threads"]} for where in ({}, on_sqlite)]
    assert heads[0] < heads[1]
    assert project.json("approvals", **on_sqlite) == []
    for where in ({}, on_sqlite):
        project.axon("run", "--thread", "t", "--model", "mock", **where)
    assert "another history" in project.axon("import", input=project.axon("export").stdout, code=2, **on_sqlite).stderr
