"""A sync function cannot be stopped. The process waits for one that writes, and its run says that it still works."""

import signal

import pytest

from tests.support.processes import wait_until

TOOLS = """
    import time
    from pathlib import Path

    def _hold():
        Path("began").touch()
        while not Path("go").exists():
            time.sleep(0.01)

    @axon.tool(effect="write-local")
    def save() -> None:
        with open("db", "w") as file:
            print("first half", file=file, flush=True)
            _hold()
            print("second half", file=file)

    @axon.tool(effect="read-local")
    def look() -> None:
        _hold()

    def fail() -> None:
        while not Path("began").exists():
            time.sleep(0.01)
        raise ValueError("no")
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)


def wait_for_start(project):
    wait_until((project.root / "began").exists)


def let_it_finish(project, process):
    """Returns the exit code."""
    assert any("Waiting up to" in line for line in process.stderr)
    project.write("go", "")
    return process.wait(30)


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("await asyncio.gather(save(), fail())", 1),
        ("await asyncio.wait([asyncio.create_task(save())], timeout=0.5)", 0),
    ],
)
def test_a_script_that_ends_first_leaves_no_torn_write(project, script, code):
    project.script(f"import asyncio\n{script}")
    assert let_it_finish(project, project.spawn("run", "-s", "main")) == code
    assert (project.root / "db").read_text() == "first half\nsecond half\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "interrupted")])
def test_a_signal_leaves_no_torn_write(project, number, status):
    process = project.spawn("call", "save")
    wait_for_start(project)
    process.send_signal(number)
    assert let_it_finish(project, process) == 128 + number
    assert (project.root / "db").read_text() == "first half\nsecond half\n"
    assert project.json("runs")[0]["status"] == status


def test_a_tool_that_only_reads_does_not_hold_up_the_exit(project):
    process = project.spawn("call", "look")
    wait_for_start(project)
    process.send_signal(signal.SIGINT)
    assert "Waiting" not in process.communicate(timeout=10)[1]


def test_the_wait_is_bounded_and_the_run_is_then_not_called_cancelled(project):
    project.script("""
        from axon.runs import sync_calls

        sync_calls.EXIT_SECONDS = 0.2
        await save()
    """)
    process = project.spawn("run", "-s", "main")
    wait_for_start(project)
    process.send_signal(signal.SIGINT)
    assert "kit.save did not finish in time" in process.communicate(timeout=10)[1]
    assert project.json("runs")[0]["status"] == "interrupted"


@pytest.mark.parametrize("body", [{"tool": "look"}, {"script": "main"}, {"script": "outer"}])
def test_a_run_is_not_cancelled_until_its_sync_code_has_stopped(project, body):
    project.script("""
        from src.tools.kit import _hold

        def main():
            _hold()
    """)
    project.script('await axon.scripts.request("main")', "outer")
    server = project.serve()
    run_id = server.post("/_axon/runs", json=body | {"wait": False}).json()["run_id"]
    wait_for_start(project)
    cancel = project.spawn("cancel", run_id)
    with pytest.raises(AssertionError, match="never happened"):
        wait_until(lambda: set(project.sql("SELECT status FROM runs")) != {("running",)}, seconds=2)
    project.write("go", "")
    assert "is cancelled" in cancel.communicate()[0]
    assert set(project.sql("SELECT status FROM runs")) == {("cancelled",)}


def test_a_server_waits_for_a_write_as_it_stops(project):
    project.settings("server.drain_seconds = 0")
    server = project.serve()
    server.post("/_axon/runs", json={"tool": "save", "wait": False})
    wait_for_start(project)
    server.process.terminate()
    wait_until(lambda: "Waiting up to" in server.said)
    project.write("go", "")
    assert server.process.wait(30) == 0
    assert (project.root / "db").read_text() == "first half\nsecond half\n"
