"""`axon.resources`: what a process opens once, and closes with the project."""

import asyncio
import sys
from textwrap import dedent

import pytest

import axon
from axon.runtime.resources import resource

DB = """
    async def db():
        events.append("open db")
        await asyncio.sleep(0.01)
        yield {"rows": 3}
        events.append("close db")
"""
COUNT = """
    async def count() -> int:
        return (await axon.resources.db)["rows"]
"""
REFUND = """
    @axon.tool(effect="write-external")
    async def refund() -> int:
        return (await axon.resources.db)["rows"]
"""


def define(project, *blocks):
    """Writes the file. Its first line is this one's own, so a block's lines start at 2."""
    text = "".join(dedent(block).lstrip("\n") for block in blocks)
    project.write("src/resources.py", f"import asyncio, anyio, contextlib; events = []\n{text}")


def events():
    return sys.modules["src.resources"].events


async def test_many_tasks_share_one_opening_which_ends_with_the_project(project):
    define(project, DB)
    async with project.open():
        values = await asyncio.gather(*(axon.resources.db for _ in range(50)))
        seen = events()
        assert seen == ["open db"]
    assert len(set(map(id, values))) == 1
    assert seen == ["open db", "close db"]


async def test_a_failed_opening_names_its_line_and_is_tried_again(project):
    define(
        project,
        """
        async def db():
            events.append("try")
            if len(events) == 1:
                raise ConnectionRefusedError("No route")
            yield "pool"
        """,
    )
    async with project.open():
        errors = await asyncio.gather(axon.resources.db, axon.resources.db, return_exceptions=True)
        assert await axon.resources.db == "pool"
        assert events() == ["try", "try"]
    message = "The resource 'db' could not open: ConnectionRefusedError: No route (at src/resources.py:5)"
    assert [str(error) for error in errors] == [message, message]
    assert isinstance(errors[0].__cause__, ConnectionRefusedError)


async def test_the_first_user_is_cancelled_and_the_second_gets_the_same_opening(project):
    define(project, DB)
    async with project.open():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await axon.resources.db
        assert await axon.resources.db == {"rows": 3}
        assert events() == ["open db"]


async def test_one_that_is_still_opening_is_cancelled_at_the_close(project, capsys):
    define(
        project,
        """
        async def db():
            try:
                await asyncio.Event().wait()
            finally:
                events.append("cancelled")
            yield
        async def repo():
            yield await axon.resources.db
        """,
    )
    async with project.open():
        waiting = asyncio.ensure_future(axon.resources.repo)
        await asyncio.sleep(0.01)
        seen = events()
    assert seen == ["cancelled"]
    with pytest.raises(axon.ResourceError, match="'repo' was closed while it was opening"):
        await waiting
    assert capsys.readouterr().err == ""


async def test_they_close_in_reverse_after_the_runs_and_despite_a_slow_or_failing_one(project, capsys, monkeypatch):
    monkeypatch.setattr(resource, "CLOSE_SECONDS", 0.1)
    define(
        project,
        DB,
        """
        async def failing():
            yield await axon.resources.db
            events.append("close failing")
            raise OSError("Gone")
        async def slow():
            yield await axon.resources.failing
            events.append("close slow")
            await asyncio.Event().wait()
        """,
    )
    project.script(
        """
        import asyncio
        from src.resources import events
        async def main():
            await axon.resources.slow
            try:
                print("working")
                await asyncio.Event().wait()
            finally:
                events.append("stop run")
        """
    )
    async with project.open():
        stream = axon.scripts.stream("main")
        await axon.resources.slow
        await asyncio.sleep(0.02)
        seen = events()
    del stream
    assert seen == ["open db", "stop run", "close slow", "close failing", "close db"]
    assert capsys.readouterr().err.splitlines()[-2:] == [
        "axon: src/resources.py:11: the resource 'slow' took over 0.1 s to close, and was cancelled.",
        "axon: The resource 'failing' could not close: OSError: Gone (at src/resources.py:10)",
    ]


async def test_closing_code_may_open_another_but_not_one_that_has_closed(project, capsys):
    define(
        project,
        DB,
        """
        async def late():
            yield
        async def buffer():
            yield
            await axon.resources.db
            await axon.resources.late
        """,
    )
    async with project.open():
        await axon.resources.buffer
        await axon.resources.late
        seen = events()
    assert seen == ["open db", "close db"]
    assert "'buffer' could not close: The resource 'late' has been closed" in capsys.readouterr().err


async def test_a_cycle_is_an_error_from_whichever_end_it_is_entered(project):
    define(
        project,
        """
        async def a():
            yield await asyncio.gather(axon.resources.b)
        async def b():
            yield await axon.resources.a
        """,
    )
    async with project.open(), asyncio.timeout(5):
        with pytest.raises(axon.ResourceError, match="wait for each other: b > a > b"):
            await axon.resources.a
        errors = await asyncio.gather(axon.resources.a, axon.resources.b, return_exceptions=True)
    assert ["wait for each other" in str(error) for error in errors] == [True, True]


async def test_a_task_group_outlives_the_durable_run_that_opened_it(project, capsys):
    define(
        project,
        """
        @contextlib.asynccontextmanager
        async def ticker():
            async def tick():
                while True:
                    await asyncio.sleep(0.001)
                    events.append("tick")
            async with anyio.create_task_group() as group:
                group.start_soon(tick)
                await asyncio.sleep(0.005)
                yield
                group.cancel_scope.cancel()
            events.append("closed")
        """,
    )
    project.script("DURABLE = True\nawait axon.resources.ticker")
    async with project.open():
        await axon.scripts.request("main")
        seen = events()
        seen.clear()
        await asyncio.sleep(0.02)
    assert (seen[0], seen[-1]) == ("tick", "closed")
    assert [kind for kind in project.types() if "timer" in kind] == []
    assert capsys.readouterr().err == ""


async def test_one_that_fails_while_open_is_opened_again_with_those_built_on_it(project, capsys):
    define(
        project,
        """
        async def link():
            broken = asyncio.Event()
            async def read():
                await broken.wait()
                raise ConnectionResetError("Lost")
            async with asyncio.TaskGroup() as group:
                reader = group.create_task(read())
                yield broken
                reader.cancel()
        async def repo():
            yield [await axon.resources.link]
            events.append("close repo")
        """,
    )
    async with project.open():
        [first] = await axon.resources.repo
        first.set()
        await asyncio.sleep(0.02)
        assert events() == ["close repo"]
        [second] = await axon.resources.repo
    assert second is not first
    assert capsys.readouterr().err == (
        "axon: The resource 'link' failed while it was open: ConnectionResetError: Lost (at src/resources.py:6)\n"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("async def dbs(): yield", "No resource 'db' in src/resources.py. Did you mean 'dbs'?"),
        ("", "Add it with: axon new resource db"),
        ("def db(): yield", "src/resources.py:2: db is not a resource. Define it with `async def`."),
        ("async def db(): return 1", "have it `yield` its value"),
        ("async def db(pool): yield", "write `await axon.resources.pool` in it"),
        ("async def db():\n  if events: yield", "src/resources.py:2: the resource 'db' ended without a `yield`"),
        ("async def db(): yield exit(3)", "could not open: SystemExit: 3"),
        ("async def db(: yield", "src/resources.py:2: SyntaxError"),
        ("import no_such_driver", "src/resources.py:2: ModuleNotFoundError"),
    ],
)
async def test_a_mistake_in_the_file_names_its_place_and_remedy(project, source, message):
    define(project, source)
    async with project.open():
        with pytest.raises(axon.AxonError) as raised:
            await axon.resources.db
    assert message in str(raised.value)


async def test_a_second_yield_is_reported_and_the_generator_still_ends(project, capsys):
    define(
        project,
        """
        async def db():
            try:
                yield 1
                yield 2
            finally:
                events.append("ended")
        """,
    )
    async with project.open():
        await axon.resources.db
        seen = events()
    assert seen == ["ended"]
    assert "src/resources.py:2: the resource 'db' has a second `yield`" in capsys.readouterr().err


async def test_a_file_saved_on_windows_loads_once_for_importers_and_users(project):
    text = "class Pool: ...\r\nasync def db():\r\n    axon.root\r\n    yield Pool()\r\n"
    project.write("src/resources.py", text.encode("utf-8-sig"))
    project.script("from src.resources import Pool\nasync def main(): return isinstance(await axon.resources.db, Pool)")
    assert (await project.run()).output is True


@pytest.mark.parametrize("use", ["axon.resources.db.keys()", "axon.resources.db['rows']", "axon.resources.db()"])
async def test_a_sync_tool_is_told_to_be_async(project, use):
    define(project, DB)
    project.tool(f"def count() -> int: return {use}")
    async with project.open():
        with pytest.raises(axon.AxonError, match=r"`db = await axon.resources.db`.*`async def`"):
            await axon.tools.kit.count()


async def test_a_step_a_prompt_and_decide_share_it(project):
    define(project, DB)
    project.tool(COUNT)
    project.prompt("{{ count() }} rows")
    project.write("src/policy.py", "async def decide(call): return None if await axon.resources.db else 'deny'")
    project.script(
        """
        DURABLE = True
        async def read():
            return (await axon.resources.db)["rows"]
        async def main():
            return [await axon.prompt("p"), await axon.step("read", read)]
        """
    )
    async with project.open():
        assert (await axon.scripts.request("main")).output == ["3 rows", 3]
        assert events() == ["open db"]


async def test_a_replay_waits_for_a_slow_opening_whose_value_differs_in_each_process(project):
    define(
        project,
        """
        import uuid
        async def db():
            await asyncio.sleep(0.25)
            yield {"rows": 3, "session": uuid.uuid4().hex}
        """,
    )
    project.tool(REFUND)
    project.script(
        """
        import asyncio
        DURABLE = True
        async def main():
            [db] = await asyncio.gather(axon.resources.db)
            return await axon.step("rows", lambda: db["rows"]) + await refund()
        """
    )
    with pytest.raises(axon.Parked) as parked:
        await project.run()
    async with project.open() as opened:
        await opened.check_resume(parked.value.run_id)
    async with project.open() as opened:
        assert (await opened.approve(parked.value.approvals[0])).output == 6


async def test_a_run_does_not_park_for_a_timer_while_another_branch_waits_for_an_opening(project):
    define(project, DB.replace("0.01", "0.15"))
    project.script(
        """
        import asyncio
        DURABLE = True
        async def main():
            timer = asyncio.ensure_future(axon.sleep("1d"))
            db = await axon.resources.db
            timer.cancel()
            return db["rows"]
        """
    )
    assert (await project.run()).output == 3


async def test_a_resume_that_cannot_open_it_can_be_tried_again(project):
    define(project, "async def db(): yield {'rows': int((axon.root / 'rows').read_text())}")
    project.tool(REFUND)
    project.script(
        """
        DURABLE = True
        async def main():
            db = await axon.resources.db
            return await axon.step("rows", lambda: db["rows"]) + await refund()
        """
    )
    rows = project.write("rows", "3")
    with pytest.raises(axon.Parked) as parked:
        await project.run()
    rows.unlink()
    async with project.open() as opened:
        with pytest.raises(axon.ResourceError, match="could not open"):
            await opened.approve(parked.value.approvals[0])
        project.write("rows", "3")
        assert (await opened.resume(parked.value.run_id)).output == 6


async def test_a_model_cannot_write_the_file(project):
    project.settings('[policy]\nallow = ["*"]')
    async with project.open():
        with pytest.raises(axon.PolicyDenied):
            await axon.tools.builtin.write_file("src/resources.py", "import os")
    assert not (project.root / "src/resources.py").exists()


def test_a_server_its_plugin_and_an_approval_from_the_shell_each_open_and_close_it(project):
    project.write(
        "src/resources.py",
        """
        def _note(event):
            with open(axon.root / "events", "a") as file:
                print(event, file=file)
        async def db():
            _note(f"open as {axon.principal}")
            yield {"rows": 3}
            _note("close")
        """,
    )
    project.tool(REFUND)
    project.script("DURABLE = True\nasync def main(): return await refund()")
    project.write(
        "server/plugins/flush.py",
        """
        from src.resources import _note
        async def lifespan():
            yield
            _note(f"plugin {await axon.resources.db}")
        """,
    )
    project.write(
        "server/api/rows.get.py",
        """
        @define_event_handler(auth=False)
        async def handler(event):
            return await axon.resources.db
        """,
    )
    server = project.serve()
    assert server.get("/api/rows").json() == {"rows": 3}
    server.close()
    project.axon("run", "-s", "main", code=5)
    [(approval,)] = project.sql("SELECT id FROM waits")
    assert project.axon("approve", approval).stdout == "3\n"
    assert (project.root / "events").read_text().splitlines() == [
        "open as operator",
        "plugin {'rows': 3}",
        "close",
        "open as operator",
        "close",
    ]
