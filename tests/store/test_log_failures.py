"""A log that cannot be written, that is deleted, that is cut short, or that lies behind a pool."""

import os
import resource
import shutil
import subprocess

import pytest

from tests.support import postgres
from tests.support.entries import kinds
from tests.support.paths import AXON
from tests.support.processes import wait_until

WEBHOOK = """
    @define_event_handler
    async def handler(event):
        axon.stream("Handle this.")
        return {"accepted": True}
"""
ROUTES = {
    "/api/chat": {"message": "Hi"},
    "/api/hook": {},
    "/_axon/runs": {"prompt": "Hi", "wait": False},
    "/v1/chat/completions": {"model": "default", "messages": [{"role": "user", "content": "Hi"}], "stream": True},
}


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # With a full disk, Python would leave half of a .pyc.
    project.settings(model="mock")
    project.write("server/api/hook.py", WEBHOOK)
    project.script("""
        import asyncio
        from pathlib import Path

        DURABLE = True
        await axon.request("First")
        while not Path("go").exists():
            await asyncio.sleep(0.01)
        await note()
    """)
    project.tool("""
        @axon.tool(effect="write-local")
        def note() -> None:
            with open("notes", "a") as file:
                print("note", file=file)
    """)
    return project.serve()


def limit_files(server, size):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def statuses(server):
    return {path: server.post(path, json=body).status_code for path, body in ROUTES.items()}


def test_a_full_disk_gives_503_and_a_failing_health_until_there_is_room(server):
    limit_files(server, 4096)
    assert statuses(server) == dict.fromkeys(ROUTES, 503)
    assert server.get("/health").status_code == 503
    limit_files(server, resource.RLIM_INFINITY)
    wait_until(lambda: server.get("/health").status_code == 200)
    assert kinds(server.entries("/api/chat", {"message": "Hi"}))[-1] == "pathway:complete"


def test_a_stream_whose_run_is_lost_gets_a_closing_entry(project, server):
    headers = {"Accept": "text/event-stream"}
    with server.stream("POST", "/_axon/runs", json={"script": "main"}, headers=headers) as response:
        lines = response.iter_lines()
        assert any("pathway:complete" in line for line in lines)
        limit_files(server, 4096)
        project.write("go", "")
        assert '"stream:closed"' in [line for line in lines if line][-1]
    assert not (project.root / "notes").exists()


@pytest.mark.parametrize("name", ["", "axon.db", "axon.db-wal", "axon.db-shm", "locks"])
def test_no_turn_is_acknowledged_once_a_file_of_the_log_is_gone(project, server, name):
    server.entries("/api/chat", {"message": "Before"})
    path = project.root / ".agent" / name
    path.unlink() if name else shutil.rmtree(path)
    assert statuses(server) == dict.fromkeys(ROUTES, 503)
    assert server.get("/health").status_code == 503
    assert "deleted, moved or replaced" in server.said
    if name not in ("", "axon.db"):
        assert "Before" in project.axon("export").stdout


def test_health_notices_a_deleted_log_with_no_request(project, server):
    shutil.rmtree(project.root / ".agent")
    assert server.get("/health").status_code == 503


def test_a_run_whose_lock_was_deleted_has_one_owner(project, server):
    run_id = server.post("/_axon/runs", json={"script": "main", "wait": False}).json()["run_id"]
    wait_until(lambda: "pathway:complete" in project.types())
    (project.root / ".agent/locks").unlink()
    second = project.spawn("resume", run_id)
    wait_until(lambda: "pathway:abort" in project.types())
    project.write("go", "")
    assert second.wait(30) == 0
    server.close()
    assert (project.root / "notes").read_text() == "note\n"
    project.axon("verify")
    assert project.json("runs")[0]["status"] == "succeeded"
    assert project.types().count("capsule:call") == 1


@pytest.mark.parametrize("size", [0, 1, 100, 5000])
def test_a_database_that_was_cut_short_fails_and_is_left_alone(project, size):
    project.axon("run", "-p", "Hi", "--model", "mock")
    os.truncate(path := project.root / ".agent/axon.db", size)
    assert "backup" in project.axon("verify", code=1).stderr
    assert "backup" in project.axon("run", "-p", "Hi", "--model", "mock", code=1).stderr
    assert path.stat().st_size == size


@pytest.mark.stores
def test_verify_fails_where_there_is_no_log_and_makes_none(project):
    for _ in range(2):
        assert "There is no log" in project.axon("verify", code=1).stderr


@pytest.mark.parametrize("words", [[], [".agent"], [".agent/axon.db"]])
def test_verify_checks_a_read_only_backup(project, words):
    if not shutil.which("bwrap"):
        pytest.skip("BUBBLEWRAP IS NOT INSTALLED, so no read-only folder can be made")
    project.axon("run", "-p", "Hi", "--model", "mock")
    read_only = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", project.root, project.root, "--chdir", project.root]
    done = subprocess.run([*read_only, AXON, "verify", *words], capture_output=True, text=True)
    assert "1 threads, 5 entries: every chain holds" in done.stdout, done.stderr


def test_verify_reads_the_wal_of_a_backup_and_leaves_its_files_alone(project, server, tmp_path):
    server.entries("/api/chat", {"message": "Hi"})
    backup = shutil.copytree(project.root / ".agent", tmp_path / "backup")
    before = {path.name: path.read_bytes() for path in backup.iterdir()}
    assert "5 entries" in project.axon("verify", backup, cwd=tmp_path).stdout
    assert {path.name: path.read_bytes() for path in backup.iterdir()} == before


@pytest.fixture
def pooler(store):
    if not postgres.PGBOUNCER:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PGBOUNCER IS NOT INSTALLED, so it is not tested")
    return lambda mode: postgres.pooled(os.environ["AXON_DATABASE_URL"], mode)


@pytest.mark.postgres
def test_a_command_a_server_and_a_worker_work_through_pgbouncer(project, pooler):
    project.settings(model="mock")
    with pooler("session") as url:
        env = os.environ | {"AXON_DATABASE_URL": url, "AXON_TOKEN": "t" * 32}
        assert project.axon("run", "-p", "Direct", env=env).stdout == "Direct\n"
        worker = project.worker(env=env)
        server = project.serve(env=env)
        answer = server.post("/_axon/runs", json={"prompt": "Queued", "queue": True, "wait": True}).json()
        assert answer["status"] == "succeeded"
        assert answer["output"] == "Queued"
        worker.terminate()
        assert worker.wait(30) == 0
        project.axon("verify", env=env)


@pytest.mark.postgres
def test_a_pool_in_transaction_mode_is_refused(project, pooler):
    with pooler("transaction") as url:
        said = project.axon("runs", env=os.environ | {"AXON_DATABASE_URL": url}, code=2).stderr
    assert "session mode" in said
