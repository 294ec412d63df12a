"""`EXCLUSIVE`, `--exclusive` and `--lock`: one run at a time, and a parked run counts."""

import time

import pytest

from tests.support.processes import wait_until
from tests.support.server import bearer

pytestmark = pytest.mark.stores

SEND = """
    @axon.tool(effect="write-external")
    def send(text: str) -> str:
        with open("sent", "a") as file:
            print(text, file=file)
        return "sent"
"""
ANNOUNCE = """
    DURABLE = True
    EXCLUSIVE = {exclusive}

    async def main() -> str:
        return await send(axon.principal)
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(SEND)


def sent(project):
    path = project.root / "sent"
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize("flags", [[], ["--exclusive"], ["--lock", "news"]])
def test_a_parked_run_keeps_the_next_from_starting(project, flags):
    project.script(ANNOUNCE.format(exclusive=not flags))
    parked = project.json("run", "-s", "main", *flags, code=5)
    skipped = project.json("run", "-s", "main", *flags, code=6)
    assert parked["run_id"] in skipped["error"]
    assert "own end" in project.axon("resume", skipped["run_id"], code=1).stderr
    project.axon("approve", *parked["approvals"])
    assert sent(project) == ["operator"]
    project.axon("run", "-s", "main", *flags, code=5)
    project.axon("verify")


def test_a_run_that_parked_before_its_script_was_exclusive_counts(project):
    project.script(ANNOUNCE.format(exclusive=False))
    project.axon("run", "-s", "main", code=5)
    project.script(ANNOUNCE.format(exclusive=True))
    project.axon("run", "-s", "main", code=6)


def test_a_stopped_run_is_not_resumed_beside_a_parked_one(project):
    project.script(ANNOUNCE.format(exclusive=True))
    first = project.json("run", "-s", "main", code=5)["run_id"]
    project.axon("cancel", first)
    project.axon("run", "-s", "main", code=5)
    assert "is going on" in project.axon("resume", first, code=6).stderr


def test_a_cancelled_run_is_in_nobodys_way(project):
    project.script(ANNOUNCE.format(exclusive=True))
    project.axon("cancel", project.json("run", "-s", "main", code=5)["run_id"])
    project.axon("run", "-s", "main", code=5)


def test_an_expiry_that_is_due_is_applied_first(project):
    project.settings('approvals.expires = "0.2s"')
    project.script(ANNOUNCE.format(exclusive=True))
    project.axon("run", "-s", "main", code=5)
    time.sleep(0.2)
    project.settings()
    project.axon("run", "-s", "main", code=5)
    assert [run["status"] for run in project.json("runs")] == ["awaiting_approval", "rejected"]


def test_a_running_script_keeps_out_a_nested_start_too(project):
    project.script("""
        import asyncio
        from pathlib import Path

        EXCLUSIVE = True
        Path("began").touch()
        await asyncio.sleep(60)
    """)
    project.script('await axon.scripts.request("main")', "outer")
    project.spawn("run", "-s", "main")
    wait_until((project.root / "began").exists)
    assert "already running" in project.axon("run", "-s", "outer", code=6).stderr


def test_a_script_parked_below_another_counts(project):
    project.script(ANNOUNCE.format(exclusive=True))
    project.script(
        """
        DURABLE = True
        await axon.scripts.request("main")
        """,
        "outer",
    )
    parked = project.json("run", "-s", "outer", code=5)
    project.axon("run", "-s", "main", code=6)
    project.axon("approve", *parked["approvals"])
    assert sent(project) == ["operator"]


def test_each_principal_has_a_lock_of_its_own(project):
    project.script(ANNOUNCE.format(exclusive=True))
    project.write("server/auth.py", """
        def authenticate(request):
            return request.headers["authorization"].removeprefix("Bearer ")
    """)  # fmt: skip
    project.write("server/api/announce.py", """
        @define_event_handler
        async def handler(event):
            return send_stream(event, axon.scripts.stream("main"))
    """)  # fmt: skip
    server = project.serve()
    endings = [server.entries("/api/announce", headers=bearer(name))[-1]["type"] for name in ("ann", "bob", "ann")]
    assert endings == ["pathway:paused", "pathway:paused", "pathway:abort"]


@pytest.mark.sqlite
def test_the_starters_digest_publishes_once_however_often_cron_starts_it(project, tmp_path):
    project.axon("init", starter := tmp_path / "starter", "--model", "mock")
    for code in (5, 6, 6):
        project.axon("run", "-s", "digest", cwd=starter, code=code)
    (approval,) = project.json("approvals", cwd=starter)
    project.axon("approve", approval["id"], cwd=starter)
    project.axon("run", "-s", "digest", cwd=starter)
    assert (starter / "data/digest.md").read_text().count("backups.md") == 1
