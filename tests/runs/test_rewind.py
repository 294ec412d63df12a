"""Resuming a durable script that has failed, or whose code has changed."""

import pytest

import axon
from axon.runs.stream import drain
from axon.runtime import resume
from axon.runtime.parked import rehearsal
from tests.support.approvals import TOOLS, effects, park
from tests.support.provider import error

WORK = """
    import asyncio, os

    def _note(word):
        with open("effects", "a") as file:
            file.write(f"{word} ")

    async def work(n: int) -> int:
        await asyncio.sleep(0.01 * (n % 3))
        if os.path.exists(f"broken-{n}"):
            raise ValueError(f"{n} is broken")
        _note(n)
        return n * n

    @axon.tool(effect="write-local", timeout=0.05)
    async def stuck():
        _note("stuck")
        await asyncio.sleep(9)
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)
    project.tool(WORK, "jobs")
    project.write("effects", "")


async def stopped(project, error_class):
    """Runs the script until it raises, and gives its id and the error."""
    async with project.open():
        stream = axon.scripts.stream("main")
        with pytest.raises(error_class) as raised:
            await stream.result()
    return stream.run_id, raised.value


async def resumed(project, run_id, **options):
    async with project.open() as opened:
        return await drain(resume.resume(opened, run_id, resume.ResumeOptions(**options)))


async def approved(project, parked, **options):
    async with project.open() as opened:
        return await opened.approve(parked.approvals[0], **options)


def mend(project, n):
    (project.root / f"broken-{n}").unlink()


async def test_a_pool_retries_what_failed_and_repeats_nothing_that_finished(project):
    project.tool(WORK.replace("    async def work", '    @axon.tool(effect="none")\n    async def work'), "jobs")
    project.script("""
        import asyncio
        DURABLE = True
        async def main():
            jobs, done = list(range(20)), {}
            async def worker():
                while jobs:
                    n = jobs.pop(0)
                    done[n] = await work(n)
            errors = await asyncio.gather(worker(), worker(), worker(), return_exceptions=True)
            if any(errors):
                raise min(filter(None, errors), key=str)
            return done
    """)
    project.write("broken-4", "")
    project.write("broken-7", "")
    run_id, _ = await stopped(project, axon.ToolError)
    mend(project, 4)
    with pytest.raises(axon.ToolError, match="7 is broken"):
        await resumed(project, run_id)
    mend(project, 7)
    assert (await resumed(project, run_id)).output == {n: n * n for n in range(20)}
    assert sorted(map(int, effects(project))) == list(range(20))


async def test_a_caught_failure_is_retried_only_when_asked(project):
    project.script("""
        DURABLE = True
        async def main():
            try:
                first = await work(2)
            except axon.ToolError:
                first = None
            return [first, await work(3)]
    """)
    project.write("broken-2", "")
    project.write("broken-3", "")
    run_id, _ = await stopped(project, axon.ToolError)
    mend(project, 2)
    mend(project, 3)
    assert (await resumed(project, run_id)).output == [None, 9]
    project.tool(WORK.replace("    async def work", '    @axon.tool(effect="none")\n    async def work'), "jobs")
    assert (await resumed(project, run_id, retry_failed=True)).output == [4, 9]
    assert effects(project) == ["3", "2"]


async def test_a_nested_script_keeps_its_finished_work(project):
    project.script("DURABLE = True\nasync def main(): return (await axon.scripts.request('inner')).output")
    project.script("DURABLE = True\nasync def main(): return await work(1), await work(2)", "inner")
    project.write("broken-2", "")
    run_id, _ = await stopped(project, axon.ToolError)
    mend(project, 2)
    assert (await resumed(project, run_id)).output == (1, 4)
    assert effects(project) == ["1", "2"]


def test_a_nested_scripts_own_class_comes_back_in_a_new_process(project):
    project.script("""
        DURABLE = True
        found = (await axon.scripts.request("inner")).output
        await send("ann")
        print(found)
    """)
    inner = """
        from dataclasses import dataclass
        @dataclass
        class Found:
            at: tuple
        def main():
            return Found((1, 2))
    """
    project.script(inner, "inner")
    assert project.axon("approve", *park(project, "run", "-s", "main")).stdout == "Found(at=(1, 2))\n"


async def test_requests_in_one_thread_go_on_after_an_outage(project, model):
    project.script("""
        import asyncio
        DURABLE = True
        async def main():
            results = await asyncio.gather(*(axon.request(word) for word in "abc"), return_exceptions=True)
            for result in results:
                if isinstance(result, Exception):
                    raise result
            return len(results)
    """)
    model.replies("first", error(401), error(401))
    run_id, _ = await stopped(project, axon.ProviderError)
    model.replies("second", "third")
    assert (await resumed(project, run_id)).output == 3


async def test_an_uncaught_timeout_is_tried_again(project):
    project.script("""
        import asyncio, os
        DURABLE = True
        async def main():
            async with asyncio.timeout(0.5):
                return await axon.step("wait", lambda: asyncio.sleep(0 if os.path.exists("quick") else 9, "in time"))
    """)
    run_id, _ = await stopped(project, TimeoutError)
    project.write("quick", "")
    assert (await resumed(project, run_id)).output == "in time"


async def test_a_write_that_timed_out_asks_before_it_is_retried(project):
    project.script("DURABLE = True\nawait stuck()")
    run_id, _ = await stopped(project, axon.ToolError)
    with pytest.raises(axon.ApprovalRequired, match="may already have taken effect"):
        await resumed(project, run_id)
    assert effects(project) == ["stuck"]


async def test_a_rejection_is_never_retried(project):
    project.script("DURABLE = True\nawait send('ann')")
    run_id, parked = await stopped(project, axon.ApprovalRequired)
    async with project.open() as opened:
        with pytest.raises(axon.Rejected):
            await opened.reject(parked.approvals[0])
    with pytest.raises(axon.Rejected):
        await resumed(project, run_id, retry_failed=True)


async def test_a_mistake_in_new_code_costs_no_decision(project):
    project.script("DURABLE = True\nawait work(1)\nawait send('ann')")
    run_id, parked = await stopped(project, axon.ApprovalRequired)
    project.script("DURABLE = True\nawait work(1)\nprnt()\nawait send('ann')")
    with pytest.raises(axon.AxonError, match="NameError"):
        await approved(project, parked)
    project.script("DURABLE = True\nawait work(1)\nawait send('ann')")
    await resumed(project, run_id)
    assert effects(project) == ["1", "ann"]


async def test_force_reuses_what_has_moved_and_a_later_replay_follows(project):
    project.script("DURABLE = True\nawait work(1)\nawait work(2)\nawait send('ann')")
    run_id, parked = await stopped(project, axon.ApprovalRequired)
    project.script("""
        DURABLE = True
        async def main():
            seen = [await axon.step("new", int), await work(2), await work(1), await send("ann")]
            return [*seen, await send("bob")]
    """)
    with pytest.raises(axon.AxonError, match="--force"):
        await approved(project, parked)
    with pytest.raises(axon.ApprovalRequired) as again:
        await resumed(project, run_id, force=True)
    assert (await approved(project, again.value)).output == [0, 4, 1, "ann", "bob"]
    assert effects(project) == ["1", "2", "ann", "bob"]


async def test_a_forced_write_asks_while_an_earlier_one_is_unmatched(project):
    project.script("DURABLE = True\nawait work(1)\nawait send('ann')")
    run_id, _ = await stopped(project, axon.ApprovalRequired)
    project.script("DURABLE = True\nawait work(5)")
    with pytest.raises(axon.ApprovalRequired) as asked:
        await resumed(project, run_id, force=True)
    assert '{"n":5}' in str(asked.value)
    assert '{"n":1}' in str(asked.value)
    assert [approval["tool"] for approval in project.json("approvals")] == ["jobs.work"]
    await approved(project, asked.value)
    assert effects(project) == ["1", "5"]


@pytest.mark.parametrize(("parameters", "asks_again"), [("amount: int = 5000", False), ("amount: str = 'all'", True)])
async def test_an_approval_fixes_the_defaults_or_is_asked_again(project, parameters, asks_again):
    tool = "@axon.tool(effect='write-external')\ndef pay({}): return amount"
    project.tool(tool.format("amount: int = 5"), "bank")
    project.script("DURABLE = True\nasync def main(): return await pay()")
    _, parked = await stopped(project, axon.ApprovalRequired)
    assert '{"amount":5}' in str(parked)
    project.tool(tool.format(parameters), "bank")
    if asks_again:
        with pytest.raises(axon.ApprovalRequired, match='"all"') as again:
            await approved(project, parked)
        parked = again.value
    assert (await approved(project, parked)).output == ("all" if asks_again else 5)


async def test_a_rehearsal_finds_a_nested_divergence_and_stores_nothing(project):
    project.script("DURABLE = True\nawait axon.scripts.request('inner')")
    project.script("DURABLE = True\nawait work(1)\nawait send('ann')", "inner")
    run_id, _ = await stopped(project, axon.ApprovalRequired)
    entries = project.sql("SELECT count(*) FROM entries")
    async with project.open() as opened:
        assert await rehearsal.check(opened, run_id) is None
    project.script("DURABLE = True\nawait work(2)\nawait send('ann')", "inner")
    async with project.open() as opened:
        assert "another path" in str(await rehearsal.check(opened, run_id))
    assert project.sql("SELECT count(*) FROM entries") == entries


async def test_a_step_may_fill_a_cache_but_not_read_another_value(project):
    project.script("""
        from pathlib import Path
        DURABLE = True
        cache = {}
        def look_up():
            return cache.setdefault(name, len(name))
        for name in Path("names").read_text().split():
            await axon.step("look up", look_up)
        await send("ann")
    """)
    project.write("names", "a bb")
    run_id, parked = await stopped(project, axon.ApprovalRequired)
    project.write("names", "bb a")
    with pytest.raises(axon.AxonError, match="another value of 'name'"):
        await approved(project, parked)
    project.write("names", "a bb")
    await resumed(project, run_id)
    assert effects(project) == ["ann"]


async def test_a_step_may_count_in_a_global_and_its_variables_may_be_renamed(project):
    script = """
        DURABLE = True
        count = 0
        def tally():
            global count
            count += 1
            return word
        for word in {}:
            await axon.step("tally", tally)
        await send("ann")
    """
    project.script(script.format("'ab'"))
    run_id, parked = await stopped(project, axon.ApprovalRequired)
    project.script(script.format("'ba'").replace("word", "letter"))
    with pytest.raises(axon.AxonError, match="another value of 'letter'"):
        await approved(project, parked)
    project.script(script.format("'ab'").replace("word", "letter"))
    await resumed(project, run_id)
    assert effects(project) == ["ann"]


async def test_a_value_that_cannot_be_stored_stops_the_run_with_its_call_done(project):
    project.tool("async def odd():\n    await work(9)\n    return {'handle': object()}", "odds")
    project.script("""
        DURABLE = True
        try:
            await odd()
        except Exception:
            await work(1)
    """)
    run_id, error = await stopped(project, axon.ConfigError)
    assert "handle" in str(error)
    await resumed(project, run_id, force=True)
    assert effects(project) == ["9"]


async def test_a_steps_changes_to_its_arguments_are_repeated(project):
    project.script("""
        import asyncio
        from dataclasses import dataclass
        DURABLE = True

        @dataclass
        class Totals:
            seen: set

        def enrich(row, *, totals):
            row["vat"] = (row["id"], 19)
            totals.seen.add(row["id"])

        async def main():
            rows = [{"id": 2}, {"id": 1}]
            first, totals = rows[0], Totals(set())
            await axon.step("sort", list.sort, rows, key=lambda row: row["id"])
            for row in rows:
                await axon.step("enrich", enrich, row, totals=totals)
            await asyncio.gather(*(axon.step("mark", dict.update, row, done=True) for row in rows))
            await send("ann")
            return rows, first is rows[1], totals.seen
    """)
    _, parked = await stopped(project, axon.ApprovalRequired)
    rows = [{"id": n, "vat": (n, 19), "done": True} for n in (1, 2)]
    assert (await approved(project, parked)).output == (rows, True, {1, 2})


@pytest.mark.parametrize("arguments", ["Vendor(name).balance", "Vendor.balance, Vendor(name)"])
async def test_steps_on_the_scripts_own_objects_never_swap_results(project, arguments):
    project.script(f"""
        from pathlib import Path
        DURABLE = True
        class Vendor:
            def __init__(self, name):
                self.name = name
            def balance(self):
                return self.name
        for name in Path("names").read_text().split():
            await axon.step("balance", {arguments})
        await send("ann")
    """)
    project.write("names", "a b")
    _, parked = await stopped(project, axon.ApprovalRequired)
    project.write("names", "b a")
    with pytest.raises(axon.AxonError, match="another value"):
        await approved(project, parked)


async def test_an_exception_that_holds_a_class_is_caught_as_in_a_plain_run(project):
    project.script("""
        from decimal import Decimal, InvalidOperation
        DURABLE = True
        async def main():
            try:
                await axon.step("parse", Decimal, "n/a")
            except InvalidOperation as error:
                return repr(error), error.args[0][0].__name__
    """)
    shown, signal = (await project.run()).output
    assert shown == "InvalidOperation([<class 'decimal.ConversionSyntax'>])"
    assert signal == "ConversionSyntax"
