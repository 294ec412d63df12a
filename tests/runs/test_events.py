"""What an event may hold, and what becomes of one that does not fit or is put right."""

import dataclasses
import datetime
import decimal
import json
import shutil

import httpx
import msgspec
import pydantic
import pytest

import axon

TYPED = """
    DURABLE = True

    async def main(kind: str):
        return await axon.receive("reply", {"int": int, "str": str}[kind])
"""


@dataclasses.dataclass
class Line:
    price: object


class Tagged(msgspec.Struct, rename="camel", frozen=True):
    all_tags: object


class Order(pydantic.BaseModel):
    note: object = pydantic.Field(alias="Note")


async def park(kind):
    with pytest.raises(axon.Parked) as raised:
        await axon.scripts.request("main", {"kind": kind})
    return raised.value.run_id


def states(project):
    return [status for (status,) in project.sql("SELECT status FROM events ORDER BY position")]


async def test_data_is_sent_faithfully_or_refused_by_its_field(project):
    cycle = []
    cycle.append(cycle)
    refused = [
        ({"lines": [Line(object())]}, r"data\['lines'\]\[0\].price is of type object"),
        (Tagged({float("nan")}), "a member of data.all_tags is nan"),
        (Order(Note=float("inf")), r"data\['Note'\] is inf"),
        (Order(Note=pydantic.SecretStr("hidden")), "SecretStr"),
        ({1: "a", "1": "b"}, "two keys"),
        ({(1, 2): "a"}, r"the key \(1, 2\)"),
        (iter([1]), "list_iterator"),
        ("\ud800", "not valid Unicode"),
        (cycle, "holds itself"),
        (range(10**12), "262,144"),
    ]
    async with project.open():
        for data, message in refused:
            with pytest.raises(axon.ConfigError, match=message):
                await axon.send("reply", data)
        day = datetime.date(2030, 1, 2)
        await axon.send("reply", [Line(decimal.Decimal("1.50")), Tagged({"b", 10, "a", 9}), Order(Note={day: (1,)})])
        assert await axon.receive("reply") == [
            {"price": "1.50"},
            {"allTags": [9, 10, "a", "b"]},
            {"Note": {"2030-01-02": [1]}},
        ]


def test_a_set_is_sent_once_whatever_the_hash_seed(project, monkeypatch):
    project.script("DURABLE = True\nawait axon.send('tags', {'tags': set('abcdefgh')})\nawait axon.receive('go')")
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    project.axon("run", "-s", "main", code=5)
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    project.axon("send", "go")
    ((payload,),) = project.sql("SELECT payload FROM events WHERE name = 'tags'")
    assert json.loads(payload)["data"] == {"tags": list("abcdefgh")}


@pytest.mark.stores
@pytest.mark.parametrize("is_waiting", [False, True])
async def test_a_correction_takes_the_place_of_an_event_that_is_later_set_aside(project, is_waiting):
    project.script(TYPED)
    project.script("await axon.send('reply', 7, key='k')", name="correct")
    async with project.open() as opened:
        run_id = await park("int") if is_waiting else None
        for data in ("seven", "seven", "sevn", "sevn"):
            await axon.send("reply", data, key="k")
        await axon.scripts.request("correct")
        await axon.send("reply", 8, key="k")
        assert states(project)[1:] == ["standby"] * 3
        result = await (opened.resume(run_id) if run_id else axon.scripts.request("main", {"kind": "int"}))
        assert result.output == 7
        await axon.send("reply", 9, key="k")
    assert states(project) == ["set_aside", "set_aside", "taken"]


async def test_the_sender_of_a_correction_is_told_what_became_of_it(project):
    project.script(TYPED)
    async with project.open() as opened:
        await park("int")
        await axon.send("reply", "seven", key="k")
        assert (await opened.send("reply", 7, key="k")).output == 7
        await axon.send("reply", 1, key="other")
    assert "is on standby" in project.axon("send", "reply", "2", "--key", "other").stdout
    async with project.open():
        assert (await axon.scripts.request("main", {"kind": "int"})).output == 1
        await park("int")
        await axon.send("reply", 3, key="third")
    late = project.axon("send", "reply", "4", "--key", "third")
    assert late.stdout == "3\n"
    assert "is a duplicate" in late.stderr


async def test_a_standby_outlasts_an_export(project):
    project.script(TYPED)
    async with project.open():
        await axon.send("reply", "seven", key="k")
        await axon.send("reply", 7, key="k")
    project.write("log.jsonl", project.axon("export").stdout)
    shutil.rmtree(project.root / ".agent")
    project.axon("import", "log.jsonl")
    assert (await project.run(kind="int")).output == 7


@pytest.mark.stores
async def test_an_event_that_one_run_refuses_goes_to_a_run_whose_type_it_fits(project):
    project.script(TYPED)
    async with project.open() as opened:
        first, second, _ = await park("int"), await park("int"), await park("str")
        assert (await opened.send("reply", "seven", key="k")).output == "seven"
        starts = project.sql("SELECT run_id FROM entries WHERE type = 'pathway:start'")
        assert starts.count((second,)) == 1  # It has the first one's type, and so was not woken.
        assert await opened.send("reply", "seven", key="k") is None
        with pytest.raises(axon.ConfigError, match="set aside: Expected `int`"):
            await opened.send("reply", "eight")

        await opened.supervisor.cancel(second, "ann")
        third = await park("str")
        await axon.send("reply", "nine")  # Each is reserved for the run that it does not fit.
        await axon.send("reply", 9)
        results = await opened.resume_due()
        assert (results[first].output, results[third].output) == (9, "nine")
    assert states(project) == ["taken", "set_aside", "taken", "taken"]


async def test_the_command_carries_on_the_run_that_the_event_fits(project):
    project.script(TYPED)
    async with project.open():
        await park("int")
        await park("str")
    sent = project.axon("send", "reply", '"seven"')
    assert sent.stdout == "seven\n"
    assert "goes to the next" in sent.stderr


async def test_a_name_with_a_newline_is_a_bad_request(project, monkeypatch):
    monkeypatch.setenv("AXON_TOKEN", "t" * 40)
    async with project.open() as opened:
        transport = httpx.ASGITransport(opened.asgi())
        headers = {"Authorization": f"Bearer {'t' * 40}"}
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as client:
            for name in ("a%0Ab", "a%0A"):
                response = await client.post(f"/_axon/events/{name}", json={})
                assert response.status_code == 400
                assert "cannot name an event" in response.text


def test_a_passed_deadline_comes_with_no_hint_to_resume(project):
    project.script("DURABLE = True\nawait axon.receive('reply', deadline=0)")
    failed = project.axon("run", "-s", "main", code=1)
    assert "before the deadline" in failed.stderr
    assert "axon resume" not in failed.stderr


async def test_an_answer_shows_only_its_outcome(project):
    project.script("DURABLE = True\nprint([await axon.ui.ask('Go?', ['yes'], park=park) for park in (True, False)])")
    async with project.open() as opened:
        with pytest.raises(axon.Parked) as parked:
            await axon.scripts.request("main")
        result = await opened.answer(parked.value.waits[0].id, "yes")
    assert result.stdout == "[Answer(selected='yes'), Answer(unavailable=True)]\n"
