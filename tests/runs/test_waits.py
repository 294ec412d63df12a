"""Timers, events and questions, through `axon.Project`."""

import asyncio
import json

import pytest

import axon
from tests.support.approvals import TOOLS, effects

pytestmark = pytest.mark.stores

RECEIVE = """
    DURABLE = True

    async def main(name: str = "reply"):
        return await axon.receive(name)
"""
TOLD = ["Go?", ["yes", "no"]]
RACE = """
    import asyncio
    DURABLE = True

    async def main():
        tasks = {"event": asyncio.create_task(axon.receive("reply")), "timer": asyncio.create_task(axon.sleep("2d"))}
        done, pending = await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return [name for name, task in tasks.items() if task in done]
"""


async def park(name="main", **args):
    with pytest.raises(axon.Parked) as raised:
        await axon.scripts.request(name, args)
    return raised.value


async def outputs(opened):
    """What each run that is due comes to."""
    return [getattr(outcome, "output", outcome) for outcome in (await opened.resume_due()).values()]


def event_states(project):
    return [status for (status,) in project.sql("SELECT status FROM events ORDER BY position")]


async def test_a_long_sleep_parks_the_run_until_it_is_due(project, advance):
    project.script("""
        DURABLE = True

        async def main():
            await axon.sleep("3d")
            return "awake"
    """)
    async with project.open() as opened:
        parked = await park()
        assert [wait.kind for wait in parked.waits] == ["timer"]
        assert project.sql("SELECT status FROM runs") == [("waiting",)]
        advance("71h")
        assert await outputs(opened) == []
        advance("1h")
        assert await outputs(opened) == ["awake"]


async def test_a_short_sleep_stays_in_the_process_and_is_never_early(project):
    project.script("""
        import time
        DURABLE = True

        async def main():
            began = time.time()
            await axon.sleep(0.05)
            return time.time() - began
    """)
    assert (await project.run()).output >= 0.05


async def test_a_sleep_keeps_its_deadline_through_a_cancel(project, advance):
    project.script("DURABLE = True\nawait axon.sleep('3d')")
    async with project.open() as opened:
        parked = await park()
        await opened.supervisor.cancel(parked.run_id, "ann")
        advance("1d")
        with pytest.raises(axon.Parked) as again:
            await opened.resume(parked.run_id)
    assert again.value.waits[0].due_ms == parked.waits[0].due_ms


async def test_an_event_is_taken_whether_it_comes_before_or_after_the_wait(project):
    project.script(RECEIVE)
    async with project.open() as opened:
        await axon.send("reply", "early")
        assert (await axon.scripts.request("main")).output == "early"
        await park()
        assert (await opened.send("reply", "late")).output == "late"
    assert event_states(project) == ["taken", "taken"]


async def test_the_run_that_has_waited_longest_takes_the_oldest_event(project):
    project.script(RECEIVE)
    async with project.open() as opened:
        first, second, _ = [(await park()).run_id for _ in range(3)]
        await axon.send("reply", 1)
        await axon.send("reply", 2)
        results = await opened.resume_due()
    assert {id: result.output for id, result in results.items()} == {first: 1, second: 2}


async def test_a_key_counts_for_30_days_and_so_does_an_event(project, advance):
    project.script(RECEIVE)
    async with project.open() as opened:
        await axon.send("reply", "first", key="k")
        await axon.scripts.request("main")
        advance("29d")
        await axon.send("reply", "repeat", key="k")
        await axon.send("other", "old")
        await park()
        advance("1d")
        assert (await opened.send("reply", "again", key="k")).output == "again"
        advance("29d")
        with pytest.raises(axon.Parked):
            await axon.scripts.request("main", {"name": "other"})


async def test_a_replay_never_sends_again(project, advance):
    project.script("DURABLE = True\nawait axon.send('ping', 1)\nawait axon.sleep('1d')")
    async with project.open() as opened:
        await park()
        advance("1d")
        await opened.resume_due()
    assert project.sql("SELECT name, sender FROM events") == [("ping", "operator")]


async def test_an_event_that_does_not_fit_is_set_aside_and_the_run_goes_on_waiting(project, advance):
    project.script("""
        from dataclasses import dataclass
        from decimal import Decimal
        DURABLE = True

        @dataclass
        class Reply:
            amount: Decimal

            def __post_init__(self):
                1 / self.amount

        async def main():
            reply = await axon.receive("reply", Reply)
            await axon.sleep("1d")
            return repr(reply)
    """)
    async with project.open() as opened:
        await park()
        for data in ({"amuont": 1}, {"amount": "0"}):
            with pytest.raises(axon.ConfigError, match="was set aside: "):
                await opened.send("reply", data)
        with pytest.raises(axon.Parked):
            await opened.send("reply", {"amount": "1.50"})
        advance("1d")
        assert await outputs(opened) == ["Reply(amount=Decimal('1.50'))"]
    assert event_states(project) == ["set_aside", "set_aside", "taken"]
    assert "amount" in project.sql("SELECT reason FROM events ORDER BY position")[0][0]


@pytest.mark.parametrize(("sent_after", "expected"), [("2d", "yes"), ("4d", "too late")])
async def test_a_run_that_wakes_late_goes_by_when_the_event_came(project, advance, sent_after, expected):
    project.script("""
        DURABLE = True

        async def main():
            try:
                return await axon.receive("reply", deadline="3d")
            except axon.DeadlinePassed:
                return "too late"
    """)
    async with project.open() as opened:
        await park()
        advance(sent_after)
        await axon.send("reply", "yes")
        advance("5d")
        assert await outputs(opened) == [expected]


@pytest.mark.parametrize(("sent_after", "winner", "state"), [("1d", "event", "taken"), ("3d", "timer", "stored")])
async def test_the_loser_of_a_race_takes_no_event(project, advance, sent_after, winner, state):
    project.script(RACE)
    async with project.open() as opened:
        await park()
        advance(sent_after)
        await axon.send("reply")
        advance("5d")
        assert await outputs(opened) == [[winner]]
    assert event_states(project) == [state]
    assert project.sql("SELECT count(*) FROM waits WHERE open = 1") == [(0,)]


async def test_a_late_run_gets_all_the_events_that_came_before_its_timer(project, advance):
    project.tool(TOOLS)
    project.write("effects", "")
    project.script("""
        import asyncio
        DURABLE = True

        async def collect(votes):
            while True:
                votes.append(await axon.receive("vote"))
                await slow()

        async def main():
            votes = []
            collecting = asyncio.create_task(collect(votes))
            await axon.sleep("60h")
            collecting.cancel()
            return votes
    """)
    async with project.open() as opened:
        await park()
        for day in (1, 2, 3):
            advance("1d")
            await axon.send("vote", day)
        assert await outputs(opened) == [[1, 2]]


async def test_an_event_that_a_cancelled_run_held_goes_to_the_next(project):
    project.script(RECEIVE)
    async with project.open() as opened:
        first = await park()
        await park()
        await axon.send("reply", "hello")
        await opened.supervisor.cancel(first.run_id, "ann")
        assert await outputs(opened) == ["hello"]


async def test_a_run_does_not_park_while_other_work_or_its_own_timeout_goes_on(project):
    project.script("""
        import asyncio
        DURABLE = True

        async def main():
            try:
                async with asyncio.timeout(0.2):
                    await axon.receive("reply")
            except TimeoutError:
                return "timed out"
    """)
    assert (await project.run()).output == "timed out"


async def test_an_approval_that_came_after_a_timer_loses_to_it(project, advance):
    project.tool(TOOLS)
    project.write("effects", "")
    project.script("""
        import asyncio
        DURABLE = True
        sending = asyncio.create_task(send("ann"))
        await asyncio.wait([sending, asyncio.create_task(axon.sleep("1d"))], return_when=asyncio.FIRST_COMPLETED)
        sending.cancel()
    """)
    async with project.open() as opened:
        parked = await park()
        advance("2d")
        await opened.approve(*parked.approvals)
    assert effects(project) == []


async def test_a_plain_script_waits_in_its_process(project):
    project.script(RECEIVE.replace("DURABLE = True", ""))
    async with project.open():
        receiving = asyncio.create_task(axon.scripts.request("main"))
        await asyncio.sleep(0.1)
        await axon.send("reply", {"n": 1})
        assert (await receiving).output == {"n": 1}


async def test_a_nested_script_parks_its_parent(project):
    project.script(RECEIVE, name="child")
    project.script("DURABLE = True\nprint((await axon.scripts.request('child')).output)")
    async with project.open() as opened:
        await park()
        assert project.sql("SELECT DISTINCT status FROM runs") == [("waiting",)]
        assert (await opened.send("reply", "hello")).stdout == "hello\n"


async def test_a_wait_that_forced_code_no_longer_asks_for_is_closed(project, advance):
    project.script(RECEIVE)
    async with project.open():
        parked = await park()
    project.script(RECEIVE.replace("receive(name)", "receive('other')"))
    async with project.open() as opened:
        with pytest.raises(axon.Parked):
            await opened.resume(parked.run_id, force=True)
        assert await opened.send("reply") is None
        assert (await opened.send("other", 2)).output == 2


async def test_a_secret_in_an_event_is_masked_in_the_store_and_whole_in_the_script(project):
    project.write(".env", "SHOP_API_KEY=sk-0123456789abcdefghij")
    project.script("import os\nDURABLE = True\nprint(await axon.receive('reply') == os.environ['SHOP_API_KEY'])")
    async with project.open():
        await axon.send("reply", "sk-0123456789abcdefghij")
        assert "sk-0123" not in str(project.sql("SELECT payload FROM events"))
        assert (await axon.scripts.request("main")).stdout == "True\n"


async def test_a_stored_question_takes_a_form_and_refuses_what_does_not_fit(project, advance):
    project.script("""
        from dataclasses import dataclass
        from datetime import date
        DURABLE = True

        @dataclass
        class Visit:
            day: date

            def __post_init__(self):
                if self.day.year < 2000:
                    raise ValueError("that is long ago")

        async def main():
            answer = await axon.ui.ask("When?", output=Visit, park=True)
            await axon.sleep("1d")
            return repr(answer.selected)
    """)
    async with project.open() as opened:
        (question,) = (await park()).waits
        with pytest.raises(axon.ConfigError, match="day"):
            await opened.answer(question.id, {})
        with pytest.raises(axon.Parked, match="that is long ago"):
            await opened.answer(question.id, {"day": "1990-01-01"})
        with pytest.raises(axon.Parked, match="a timer"):
            await opened.answer(question.id, {"day": "2030-01-01"})
        with pytest.raises(axon.Conflict):
            await opened.answer(question.id, {"day": "2031-01-01"})
        advance("1d")
        assert await outputs(opened) == ["Visit(day=datetime.date(2030, 1, 1))"]


async def test_a_stored_question_is_announced_once_and_times_out(project, advance):
    project.settings("[questions]\nnotify = 'tell'")
    project.script("def main(message: str, options: list[str]):\n    return [message, options]", name="tell")
    project.script("""
        DURABLE = True

        async def main():
            return "timeout" in await axon.ui.ask("Go?", ["yes", "no"], "1d", park=True)
    """)
    async with project.open() as opened:
        parked = await park()
        with pytest.raises(axon.Parked):
            await opened.resume(parked.run_id)
        advance("1d")
        assert await outputs(opened) == [True]
    completions = project.sql("SELECT payload FROM entries WHERE type = 'pathway:complete' ORDER BY position")
    assert [json.loads(payload)["output"] for (payload,) in completions] in ([TOLD, True], [True, TOLD])


@pytest.mark.sqlite
async def test_a_question_in_a_run_that_cannot_park_is_unavailable(project):
    project.script("print('unavailable' in await axon.ui.ask('Name?', output=str, park=True))")
    assert (await project.run()).stdout == "True\n"


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("sleep('3 fortnights')", "cannot be '3 fortnights'"),
        ("sleep(float('nan'))", "cannot be nan"),
        ("sleep()", "either a duration or a time"),
        ("sleep(until=datetime(2030, 1, 1))", "no time zone"),
        ("receive('')", "cannot name an event"),
        ("receive('reply', '3d')", "deadline='3d'"),
        ("send('reply', 'x' * 300_000)", "262,144"),
        ("send('reply', key=7)", "key"),
        ("ui.ask('Name?', ['a'], output=str)", "a list of options"),
    ],
)
async def test_a_mistaken_call_names_the_remedy(project, call, message):
    project.script(f"from datetime import datetime\nawait axon.{call}")
    with pytest.raises(axon.ConfigError, match=message):
        await project.run()
