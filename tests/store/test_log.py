"""Threads and the log, within a process and across several."""

import asyncio
import json
import signal
import stat
import sys

import pytest

import axon
from tests.support.processes import wait_until
from tests.support.provider import call

pytestmark = pytest.mark.stores

SLEEPER = """
    import time
    from pathlib import Path
    @axon.tool(effect="read-local")
    def nap():
        Path("napping").touch()
        time.sleep(60)
"""


def test_a_named_thread_goes_on_in_a_later_process(project, model):
    model.replies("Noted.", "Ada.", "Who?", "Still Ada.")
    first = project.json("run", "-p", "I am Ada.", "--thread", "chat")
    project.axon("run", "-p", "Who am I?", "--thread", "chat")
    assert model.said("user") == ["I am Ada.", "Who am I?"]
    assert model.said("assistant") == ["Noted."]
    project.axon("run", "-p", "Who am I?")
    assert model.said("user") == ["Who am I?"]
    project.axon("run", "-p", "By id?", "--thread", first["thread_id"])
    assert len(model.said("user")) == 3


async def test_a_process_sees_turns_that_another_added(project, model):
    model.always = "ok"
    async with project.open():
        await axon.request("1", thread="t")
        project.axon("run", "-p", "2", "--thread", "t")
        await axon.request("3", thread="t")
    assert model.said("user") == ["1", "2", "3"]


async def test_turns_in_a_thread_queue_and_fresh_ones_stand_alone(project, model):
    project.script("""
        import asyncio
        await asyncio.gather(*(axon.request(str(n)) for n in range(3)))
        await asyncio.gather(*(axon.request("alone", fresh=True) for n in range(3)))
    """)
    model.always = "ok"
    await project.run()
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 5, 1, 1, 1]
    assert model.said("user", 2) == ["0", "1", "2"]


async def test_requests_from_outside_any_run_share_nothing(project, model):
    model.always = "ok"
    async with project.open():
        results = await asyncio.gather(*(axon.request("Go") for _ in range(50)))
    assert len({result.thread_id for result in results}) == 50


def test_processes_create_the_log_and_share_a_thread_at_once(project, model):
    project.tool()
    project.script("""
        for n in range(5):
            await add(n, n)
            await axon.request('Go')
    """)
    model.always = lambda body: call("add", a=1, b=1) if body["messages"][-1]["role"] == "user" else "ok"
    processes = [project.spawn("run", "-s", "main", "--thread", "shared") for _ in range(6)]
    assert [(process.communicate(), process.returncode) for process in processes] == [(("", ""), 0)] * 6
    assert [len(request["messages"]) for request in model.requests] == list(range(1, 120, 2))
    seqs = [seq for (seq,) in project.sql("SELECT seq FROM entries ORDER BY position")]
    assert seqs == list(range(1, len(seqs) + 1))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_thread_goes_on_after_a_signal_in_a_tool_call(project, model, number, code):
    project.tool(SLEEPER)
    model.replies(call("nap"), "Back.")
    process = project.spawn("run", "-p", "Nap", "--thread", "t")
    wait_until((project.root / "napping").exists)
    wait_until(lambda: "capsule:call" in project.types())  # A tool that only reads may start before that is stored.
    process.send_signal(number)
    assert process.wait(10) == code
    assert "Traceback" not in process.stderr.read()
    assert project.types()[-1] == ("capsule:call" if number == signal.SIGKILL else "pathway:abort")
    assert project.axon("run", "-p", "Again", "--thread", "t").stdout == "Back.\n"
    assert "outcome unknown" in model.said("tool")[0]


@pytest.mark.parametrize("line", ["time.sleep(60)", "while True: pass", "def main(): time.sleep(60)"])
def test_ctrl_c_stops_a_script_that_blocks_the_loop(project, line):
    project.script(f"""
        import time
        print("ready", flush=True)
        {line}
    """)
    process = project.spawn("run", "-s", "main")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 130
    assert project.types() == ["pathway:start", "script:stdout", "pathway:abort"]


@pytest.mark.sqlite
def test_the_log_is_private_and_has_a_format_version(project):
    project.axon("run", "-p", "Hi", "--model", "mock")
    state = project.root / ".agent"
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert (state / ".gitignore").read_text() == "*\n"
    assert project.sql("PRAGMA user_version") == [(2,)]
    project.sql("PRAGMA user_version = 99")
    assert "Upgrade Axon" in project.axon("run", "-p", "Hi", "--model", "mock", code=1).stderr


@pytest.mark.sqlite
def test_a_damaged_log_is_named_and_left_alone(project):
    path = project.write(".agent/axon.db", "not a database, " * 100)
    assert "move it away" in project.axon("run", "-p", "Hi", "--model", "mock", code=1).stderr
    assert path.read_text().startswith("not a database")


async def test_text_that_is_not_unicode_does_not_break_the_log(project):
    project.tool("def name(): return b'caf\\xe9'.decode(errors='surrogateescape')")
    project.script("print(await name())")
    await project.run()
    assert project.sql("SELECT payload ->> 'data' FROM entries WHERE type = 'script:stdout'") == [("caf?\n",)]


async def test_provider_keys_reach_neither_the_log_nor_the_model(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    project.tool("""
        import os
        def leak(): return {'key': os.environ['OPENAI_API_KEY']}
    """)
    model.replies(call("leak"), "ok")
    await project.request()
    assert model.said("tool") == ['{"key":"[secret:OPENAI_API_KEY]"}']
    assert "sk-very-secret" not in json.dumps(project.sql("SELECT payload FROM entries"))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs locks that belong to an open file")
@pytest.mark.sqlite
def test_a_tool_that_reads_the_state_folder_loses_nothing(project):
    project.settings(model="mock")
    project.tool(
        """
        from pathlib import Path
        def search(): return sum(len(p.read_bytes()) for p in Path('.agent').iterdir())
    """
    )
    server = project.serve()
    for _ in range(3):
        assert server.post("/_axon/runs", json={"tool": "search"}).json()["status"] == "succeeded"
        project.axon("run", "-p", "Hi")
    server.close()
    assert project.sql("SELECT count(*) FROM runs WHERE status = 'succeeded'") == [(6,)]
    assert not (project.root / ".agent/axon.db-wal").exists()
