"""Waits and batches from the shell: `send`, `answer`, `--wait`, `resume --due`, and the commands that show them."""

import json
import signal
from itertools import accumulate

import pytest

import axon
from axon.core.ids import Clock
from tests.support.approvals import SEND
from tests.support.processes import wait_until

HOUR_MS = 3_600_000
RECEIVES = """
    DURABLE = True
    async def main():
        return await axon.receive("count", int, deadline="3d")
"""
ASKS = """
    DURABLE = True
    async def main():
        return (await axon.ui.ask("How \\x1b[2Jmany?", output=int, park=True)).selected + 1
"""


async def park(project, *arguments):
    """Parks a run of the script `main` for each set of arguments, and returns their ids."""
    ids = []
    async with project.open():
        for args in arguments or [{}]:
            with pytest.raises(axon.Parked) as parked:
                await axon.scripts.request("main", args)
            ids.append(parked.value.run_id)
    return ids


async def test_an_event_that_does_not_fit_is_set_aside_and_the_next_carries_the_run_on(project):
    project.script(RECEIVES)
    (run_id,) = await park(project)
    assert "waits for the event 'count', until 20" in project.axon("runs").stdout
    assert project.json("resume", "--check")[0]["run_id"] == run_id

    refused = project.axon("send", "count", "--key", "k", '"many"', code=2)
    assert "was set aside: Expected `int`" in refused.stderr
    assert "\n  Expected `int`" in project.axon("events").stdout

    taken = project.json("send", "count", "-", "--key", "k", "--by", "ann", input="\ufeff7\r\n")
    assert (taken["output"], taken["event"]["status"]) == (7, "taken")
    _, wait, set_aside = project.axon("trace", run_id).stdout.splitlines()
    assert wait.endswith("from ann: 7")
    assert "set_aside: Expected `int`" in set_aside


def test_send_says_when_an_event_is_only_stored_or_a_duplicate(project):
    assert "No run waits for it yet" in project.axon("send", "count", "--key", "k").stdout
    assert "is a duplicate" in project.axon("send", "count", "--key", "k").stdout


async def test_a_question_is_listed_beside_approvals_and_answered(project):
    project.script(ASKS)
    await park(project)
    (listed,) = project.json("approvals")
    assert (listed["kind"], listed["tool"]) == ("question", "ui.ask")
    assert "How \\x1b[2Jmany?" in project.axon("approvals").stdout
    assert "is not of type 'integer'" in project.axon("answer", listed["id"], "few", code=2).stderr
    assert project.axon("answer", listed["id"], "41").stdout == "42\n"


def test_approve_does_not_wait_for_a_run_that_stays_in_another_process(project):
    project.tool(SEND)
    project.script("""
        DURABLE = True
        await send("ann")
        await axon.sleep("3d")
    """)
    project.axon("runs")
    staying = project.spawn("run", "-s", "main", "--wait")
    wait_until(lambda: project.json("approvals"))
    ((id,),) = project.sql("SELECT id FROM waits")
    assert "goes on in another process" in project.axon("approve", id).stdout
    wait_until(lambda: "wait:start" in project.types())
    assert staying.poll() is None


async def test_resume_due_wakes_some_at_a_time_and_then_those_that_they_woke(project, monkeypatch):
    project.settings("worker.concurrency = 3")
    project.script("""
        import asyncio
        DURABLE = True
        async def main(n: int):
            await (axon.sleep("1h") if n else axon.receive("last"))
            await asyncio.sleep(0.05)
            if n == 7:
                await axon.send("last")
            return n
    """)
    monkeypatch.setattr(Clock, "ahead_ms", -2 * HOUR_MS)
    await park(project, *({"n": n} for n in range(8)))
    assert project.axon("approvals").stdout.endswith("7 runs are due to go on. Run `axon resume --due`.\n")
    ((parked_at,),) = project.sql("SELECT max(position) FROM entries")

    lines = project.axon("resume", "--due", "--json").stdout.splitlines()
    assert sorted(json.loads(line)["output"] for line in lines) == list(range(8))
    changes = [{"pathway:start": 1, "pathway:complete": -1}.get(kind, 0) for kind in project.types()[parked_at:]]
    assert max(accumulate(changes)) == 3


async def test_a_signal_stops_the_due_runs_that_have_begun_and_leaves_the_rest_parked(project, monkeypatch):
    project.settings("worker.concurrency = 2")
    project.script("""
        import asyncio
        DURABLE = True
        await axon.sleep("1h")
        await asyncio.Event().wait()
    """)
    monkeypatch.setattr(Clock, "ahead_ms", -2 * HOUR_MS)
    await park(project, {}, {}, {})
    process = project.spawn("resume", "--due")
    wait_until(lambda: project.types().count("wait:end") == 2)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 143
    assert sorted(project.sql("SELECT status FROM runs")) == [("interrupted",), ("interrupted",), ("waiting",)]


async def test_trace_sums_up_a_large_batch_and_can_show_only_its_failures(project):
    project.script("""
        async def check(n):
            await axon.step(f"read {n}", lambda: n)
            if n % 20 == 0:
                raise ValueError(f"bad \\x1b[2J{n}")

        await axon.map(check, range(200), errors="keep")
    """)
    await project.run()
    (run,) = project.json("runs")
    assert (run["progress"]["done"], run["progress"]["failed"]) == (190, 10)

    summary = project.axon("trace", run["id"]).stdout
    assert len(summary.splitlines()) == 9
    assert "step of several names (200 times)" in summary
    failures = project.axon("trace", run["id"], "--failed").stdout
    assert failures.count("ValueError: bad \\x1b[2J") == 10
    assert "step" not in failures
