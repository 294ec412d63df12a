"""The kit's clock, events and answers."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import axon
from axon.core.ids import Clock
from axon.testing import ProjectCopy, ScriptedHost, approve, timeline
from axon.testing.strict import Unscripted

THREE_STEPS = """
    DURABLE = {durable}

    async def main(length: str):
        for number in range(3):
            await axon.sleep(length)
            await note(number)
        return "done"
"""
FORM = """
    from dataclasses import dataclass
    DURABLE = True

    @dataclass
    class Contact:
        phone: str

    async def main():
        return (await axon.ui.ask("Who?", output=Contact, park=True)).selected.phone
"""


@pytest.fixture
def copy(project, tmp_path):
    """Makes the kit's `project`, of the files that have been written by then."""
    project.tool("def note(number: int) -> None: ...")
    return lambda **options: ProjectCopy(project.root, tmp_path / "copy", **options)


@pytest.mark.parametrize(
    ("durable", "unit", "status"), [(True, "d", "waiting"), (False, "d", "running"), (True, "s", "running")]
)
async def test_each_sleep_counts_from_the_wake_before_it(project, copy, durable, unit, status):
    project.script(THREE_STEPS.format(durable=durable))
    async with copy() as kit:
        notes = kit.fake("note")
        run = await kit.start_script("main", {"length": f"9{unit}"})
        assert run.status == status
        await kit.advance(f"18{unit}")
        assert len(notes) == 2
        await kit.advance(f"1{unit}")
        assert len(notes) == 2
        await kit.advance(f"8{unit}")
        assert run.output == "done"
    assert Clock.ahead_ms == 0


@pytest.mark.parametrize("durable", [True, False])
async def test_the_clock_moves_for_a_run_that_was_started_over_http(project, copy, durable):
    project.script(THREE_STEPS.format(durable=durable))
    async with copy() as kit:
        await kit.client().post("/_axon/runs", json={"script": "main", "args": {"length": "1d"}, "wait": False})
        await kit.advance("3d")
        assert [run.output for run in kit.runs] == ["done"]


async def test_the_clock_moves_for_a_request_that_the_test_awaits(project, copy):
    project.script(THREE_STEPS.format(durable=False))
    async with copy() as kit:
        request = asyncio.create_task(axon.scripts.request("main", {"length": "1h"}))
        await kit.advance(datetime.now(UTC) + timedelta(hours=4))
        assert (await request).output == "done"


async def test_the_clock_stands_while_a_tool_works_beside_a_wait(project, copy):
    project.script("""
        import asyncio

        async def work():
            await note(1)
            await axon.sleep("1h")
            await axon.send("ready", "in time")

        async def main():
            return (await asyncio.gather(axon.receive("ready", deadline="2h"), work()))[0]
    """)

    async def slow(number):
        await asyncio.sleep(0.05)

    async with copy() as kit:
        kit.fake("note", slow)
        run = await kit.start_script("main")
        await kit.advance("1d")
        assert run.output == "in time"


@pytest.mark.parametrize("durable", [True, False])
async def test_an_event_gives_a_result_only_if_its_run_ends(project, copy, durable):
    project.script(f"""
        DURABLE = {durable}
        async def main():
            return await axon.receive("n", int) + await axon.receive("n", int)
    """)
    async with copy() as kit:
        run = await kit.start_script("main")
        assert await kit.send("n", 2) is None
        with pytest.raises(AssertionError, match="It waits for the event 'n'"):
            run.output  # noqa: B018
        assert (await kit.send("n", 3)).output == 5


async def test_a_run_that_fails_on_the_way_fails_the_move(project, copy):
    project.script("DURABLE = True\nawait axon.receive('never', deadline='1d')")
    async with copy() as kit:
        run = await kit.start_script("main")
        with pytest.raises(axon.DeadlinePassed):
            await kit.advance("2d")
        await kit.advance("1d")
        assert run.status == "failed"


async def test_an_approval_expires_by_the_clock(project, copy):
    project.settings('[policy]\nask = ["note"]\n[approvals]\nexpires = "2d"')
    project.script("DURABLE = True\nawait note(1)")
    async with copy() as kit:
        run = await kit.start_script("main")
        assert run.status == "awaiting_approval"
        with pytest.raises(axon.Rejected):
            await kit.advance("2d")


async def test_a_stored_question_is_answered_through_its_run(project, copy):
    project.script(FORM)
    async with copy() as kit:
        run = await kit.start_script("main")
        assert [(wait.kind, wait.name) for wait in run.waits] == [("question", "Who?")]
        await run.answer({"phone": "555"})
        assert run.output == "555"
        with pytest.raises(AssertionError, match="0 open questions"):
            await run.answer("again")


async def test_the_host_fills_in_a_form(project, copy):
    project.script(FORM)
    host = ScriptedHost()
    host.answers({"phone": "555"})
    async with copy(host=host):
        assert (await axon.scripts.request("main")).output == "555"
    host.verify()


@pytest.mark.parametrize(("answer", "said"), [({"fone": "555"}, "does not answer 'Who"), (approve(), "cannot answer")])
async def test_an_answer_that_does_not_fit_the_form_fails_the_test(project, copy, answer, said):
    project.script(FORM)
    host = ScriptedHost()
    host.answers(answer)
    async with copy(host=host):
        with pytest.raises(Unscripted, match=said):
            await axon.scripts.request("main")


async def test_a_sleep_that_the_clock_cannot_move_is_explained(project, copy, monkeypatch):
    monkeypatch.setattr(timeline, "PATIENCE_SECONDS", 0.05)
    project.script("import asyncio\nawait asyncio.sleep(3600)")
    async with copy() as kit:
        with pytest.raises(AssertionError, match=r"the script 'main' has neither ended.*not asyncio\.sleep"):
            await kit.start_script("main")


@pytest.mark.parametrize(("time", "said"), [(-1, "only moves forward"), ("soon", "Give seconds")])
async def test_a_bad_time_is_refused(copy, time, said):
    async with copy() as kit:
        with pytest.raises(axon.ConfigError, match=said):
            await kit.advance(time)
