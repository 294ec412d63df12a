"""Runs that lose their process, or whose code changes while they are parked, and what goes on with nobody asking."""

import signal
import time

import pytest

from tests.support.processes import wait_until

pytestmark = pytest.mark.stores

TOOLS = """
    import asyncio, os

    @axon.tool(effect="write-local")
    def note(text: str):
        with open("ledger", "a") as file:
            print(text, file=file)

    @axon.tool(effect="read-local")
    async def hold(name: str = "go"):
        open("held", "w").close()
        while not os.path.exists(name):
            await asyncio.sleep(0.02)

    @axon.tool(effect="write-external")
    def send(text: str):
        pass
"""
JOB = """
    DURABLE = True

    async def main(word: str = "one") -> str:
        await note(word)
        await hold()
        await note("end")
        return word
"""
DIVERGING_JOB = JOB.replace("note(word)", "note('other')")
POISON = """
    import os
    DURABLE = True

    await hold("crash")
    await axon.step("crash", os._exit, 9)
"""
PARKS = """
    DURABLE = True
    await send("news")
"""
EVERY_SECOND = """
    server.drain_seconds = 0
    [[schedules]]
    script = "main"
    cron = "* * * * * *"
"""


@pytest.fixture
def project(project):
    project.settings("server.drain_seconds = 0")
    project.tool(TOOLS)
    project.script(JOB)
    project.write("ledger", "")
    return project


def ledger(project):
    return (project.root / "ledger").read_text().split()


def status(project, run_id):
    return project.sql("SELECT status FROM runs WHERE id = ?", run_id)[0][0]


def reaches(project, run_id, wanted):
    wait_until(lambda: status(project, run_id) == wanted, 60)


def post(server, **body):
    return server.post("/_axon/runs", json={**body, "wait": False}).json()["run_id"]


def stop_when_held(project, process, number=signal.SIGKILL):
    """Ends the process once a run holds in it, and returns the id of the oldest root run."""
    held = project.root / "held"
    wait_until(held.exists)
    process.send_signal(number)
    process.wait(30)
    held.unlink()
    return project.sql("SELECT min(id) FROM runs")[0][0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restarted_server_resumes_its_durable_script_and_nothing_else(project, number):
    from_shell = stop_when_held(project, project.spawn("run", "-s", "main", "--word", "shell"))
    server = project.serve()
    durable = post(server, script="main")
    wait_until((project.root / "held").exists)
    call = post(server, tool="hold")
    stop_when_held(project, server.process, number)
    project.write("go", "")
    project.serve()
    reaches(project, durable, "succeeded")
    assert ledger(project) == ["shell", "one", "end"]
    assert status(project, from_shell) == "interrupted"
    assert status(project, call) == "interrupted"
    project.axon("verify")


def test_an_attended_run_can_still_ask_its_caller_after_a_restart(project):
    project.script("""
        DURABLE = True
        await hold()
        await note((await axon.ui.ask("Which?", options=["this", "that"])).selected)
    """)
    server = project.serve()
    run_id = post(server, script="main", attended=True)
    stop_when_held(project, server.process)
    project.write("go", "")
    project.serve()
    wait_until(lambda: "ui:ask" in project.types())
    assert project.sql("SELECT kind FROM waits WHERE run_id = ? AND open = 1", run_id) == [("question",)]


def test_a_run_that_keeps_killing_its_server_fails_alone(project, store):
    project.script(POISON, "poison")
    queue = store == "postgres"
    server = project.serve()
    process = project.worker() if queue else server.process
    poison = post(server, script="poison", queue=queue)
    innocent = post(server, script="main", queue=queue)
    wait_until(lambda: project.types().count("capsule:call") == 3)
    project.write("crash", "")
    crashes = 0
    while status(project, poison) != "failed":
        if process.poll() is not None:
            crashes += 1
            if crashes == 2:
                project.write("go", "")
            process = project.spawn("worker") if queue else project.spawn("serve", "--port", "0")
        time.sleep(0.05)
    reaches(project, innocent, "succeeded")
    assert crashes == 5
    assert "died 5 times" in last_error(project, poison)
    project.script(POISON.replace("os._exit, 9", "abs, 9"), "poison")
    project.axon("resume", poison, "--force")


def last_error(project, run_id):
    sql = "SELECT payload FROM entries WHERE run_id = ? AND type = 'pathway:error' ORDER BY position"
    return project.sql(sql, run_id)[-1][0]


@pytest.mark.parametrize("flags", [[], ["--lock", "news"]])
def test_an_exclusive_start_gets_the_interrupted_run_with_its_arguments(project, flags):
    project.script(JOB if flags else f"{JOB}\n    EXCLUSIVE = True")
    run_id = stop_when_held(project, project.spawn("run", "-s", "main", *flags))
    project.write("go", "")
    assert project.json("run", "-s", "main", "--word", "two", *flags)["run_id"] != run_id
    resumed = project.json("run", "-s", "main", *flags)
    assert resumed["run_id"] == run_id
    assert resumed["output"] == "one"
    assert ledger(project) == ["one", "two", "end", "end"]


def test_a_cancelled_run_is_not_resumed_in_place(project):
    run_id = stop_when_held(project, project.spawn("run", "-s", "main", "--exclusive"), signal.SIGINT)
    project.write("go", "")
    assert project.json("run", "-s", "main", "--exclusive")["run_id"] != run_id


def test_a_diverged_run_fails_each_exclusive_start_until_it_is_cancelled(project):
    run_id = stop_when_held(project, project.spawn("run", "-s", "main", "--exclusive"))
    project.write("go", "")
    project.script(DIVERGING_JOB)
    for _ in range(2):
        assert run_id in project.axon("run", "-s", "main", "--exclusive", code=1).stderr
    project.axon("cancel", run_id)
    project.axon("run", "-s", "main", "--exclusive")
    assert ledger(project) == ["one", "other", "end"]
    project.axon("verify")


@pytest.mark.postgres
def test_a_queued_exclusive_start_gets_the_interrupted_run(project):
    run_id = stop_when_held(project, project.spawn("run", "-s", "main", "--exclusive"))
    project.write("go", "")
    assert project.json("run", "-s", "main", "--exclusive", "--queue")["run_id"] == run_id
    project.worker()
    reaches(project, run_id, "succeeded")
    assert ledger(project) == ["one", "end"]


def test_a_schedule_starts_nothing_new_while_its_interrupted_run_diverges(project):
    project.settings(EVERY_SECOND)
    run_id = stop_when_held(project, project.serve().process)
    project.write("go", "")
    project.script(DIVERGING_JOB)
    server = project.serve()
    wait_until(lambda: server.said.count(f"({run_id}) failed") >= 2)
    assert ledger(project) == ["one"]
    project.script(JOB)
    reaches(project, run_id, "succeeded")
    assert ledger(project)[:2] == ["one", "end"]


@pytest.mark.parametrize(
    "edited",
    [None, "DURABLE = True\nawait send(", "await send('news')", "DURABLE = True\nawait note('other')"],
    ids=["gone", "broken", "plain", "diverging"],
)
def test_an_expiry_frees_the_lock_whatever_has_become_of_the_script(project, edited):
    project.settings('approvals.expires = "0.1s"')
    path = project.script(PARKS)
    project.script("await note('next')", "next")
    run_id = project.json("run", "-s", "main", "--lock", "news", code=5)["run_id"]
    if edited:
        project.script(edited)
    else:
        path.unlink()
    time.sleep(0.1)
    assert run_id in project.axon("run", "-s", "next", "--lock", "news").stderr
    assert status(project, run_id) == "failed"
    assert project.axon("run", "-s", "next", "--lock", "news").stderr == ""
    assert ledger(project) == ["next", "next"]


def test_a_schedule_goes_on_after_an_expiry_that_diverges(project):
    project.settings(f'approvals.expires = "1s"\n{EVERY_SECOND}')
    project.script(PARKS)
    project.serve()
    wait_until(lambda: "pathway:paused" in project.types())
    project.script("DURABLE = True\nawait note('new')")
    wait_until(lambda: ledger(project))
    assert project.sql("SELECT status FROM runs ORDER BY id")[0] == ("failed",)


def test_resume_due_fails_a_run_whose_script_is_gone_only_once(project):
    project.settings('approvals.expires = "0.1s"')
    path = project.script(PARKS)
    run_id = project.json("run", "-s", "main", code=5)["run_id"]
    path.unlink()
    time.sleep(0.1)
    assert run_id in project.axon("resume", "--due", code=1).stderr
    entries = project.types()
    assert "still cannot go on" in project.axon("resume", "--due", code=1).stderr
    assert project.types() == entries
    project.axon("cancel", run_id)
    project.axon("resume", "--due")
