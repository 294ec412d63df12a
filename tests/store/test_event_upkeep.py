"""Waits and events in an export, an import, a prune and a verification."""

import json
import shutil
from contextlib import asynccontextmanager

import pytest

import axon
from axon.core.errors import InputError
from axon.core.ids import now_ms
from axon.store import audit, export
from axon.store.waiting.due import resolve_due
from tests.support.folder import Folder

pytestmark = pytest.mark.stores

RECEIVE = """
    DURABLE = True

    async def main(name: str = "reply"):
        return await axon.receive(name, int)
"""


@pytest.fixture(autouse=True)
def scripts(project):
    project.script(RECEIVE)
    project.script("DURABLE = True\nawait axon.sleep('1d')", name="nap")
    project.script("DURABLE = True\nprint((await axon.ui.ask('Who?', output=str, park=True)).selected)", name="ask")


@pytest.fixture
def elsewhere(project, tmp_path, monkeypatch):
    """Opens a copy of the project that has a log of its own, which is always in SQLite."""
    folder = Folder(tmp_path.resolve() / "elsewhere", project.model)
    shutil.copytree(project.root / "src", folder.root / "src")

    @asynccontextmanager
    async def open_elsewhere():
        with monkeypatch.context() as patch:
            patch.delenv("AXON_DATABASE_URL", raising=False)
            async with folder.open() as opened:
                yield opened

    return open_elsewhere


async def park(script="main", **args):
    with pytest.raises(axon.Parked) as raised:
        await axon.scripts.request(script, args)
    return raised.value


async def take(name="reply"):
    return (await axon.scripts.request("main", {"name": name})).output


def dump(opened, *run_ids):
    threads = [opened.log.query("SELECT thread_id FROM runs WHERE id = ?", id)[0][0] for id in run_ids]
    return list(export.export(opened.log, threads))


def load(opened, lines):
    return export.load(opened.log, lines, "the file")


def prune(opened, *, dry_run=False):
    return audit.prune(opened.log, now_ms() + 1, dry_run=dry_run)


def faults(opened):
    return [thread.fault for thread in audit.verify(opened.log) if thread.fault]


def events_in(lines):
    return [(line["name"], line["status"]) for line in map(json.loads, lines) if line["line"] == "event"]


async def results(opened):
    return {id: result.output for id, result in (await opened.resume_due()).items()}


@pytest.mark.parametrize("inwards", [False, True])
async def test_parked_runs_and_events_go_on_in_another_log(project, elsewhere, advance, inwards):
    source, target = (elsewhere, project.open) if inwards else (project.open, elsewhere)
    async with source() as opened:
        reserved, waiting, napping, asking = await park(), await park(), await park("nap"), await park("ask")
        await axon.send("reply", 1)
        await axon.send("spare", 2)
        await axon.send("used", 3, key="k")
        await take("used")
        advance("1d")
        resolve_due(opened.log)
        assert faults(opened) == []
        lines = dump(opened)
    async with target() as opened:
        assert load(opened, lines).events == 2
        assert load(opened, lines).events == 0
        assert faults(opened) == []
        assert await results(opened) == {reserved.run_id: 1, napping.run_id: None}
        assert (await opened.send("reply", 4)).run_id == waiting.run_id
        assert (await opened.answer(asking.waits[0].id, "Ann")).stdout == "Ann\n"
        assert await take("spare") == 2
        await axon.send("used", 5, key="k")
        await park(name="used")
        assert faults(opened) == []


async def test_an_export_of_a_thread_has_only_the_events_reserved_for_it(project, elsewhere):
    async with elsewhere() as opened:
        await park(name="other")
        moved = await park()
        for name in ("other", "reply", "spare"):
            await axon.send(name, 1)
        lines = dump(opened, moved.run_id)
    assert events_in(lines) == [("reply", "reserved")]
    async with project.open() as opened:
        await park()
        load(opened, lines)
        assert await results(opened) == {moved.run_id: 1}


@pytest.mark.parametrize("later", ["0s", "31d"])
async def test_an_old_export_does_not_bring_back_an_event_that_was_taken(project, advance, later):
    async with project.open() as opened:
        await park()
        await axon.send("reply", 1)
        await axon.send("reply", 2)
        lines = dump(opened)
        await opened.resume_due()
        await take()
        advance(later)
        resolve_due(opened.log)
        assert load(opened, lines).events == 0
        await park()


async def test_an_event_stays_taken_when_the_newer_export_is_imported_first(project, elsewhere):
    async with elsewhere() as opened:
        await axon.send("reply", 1, key="k")
        older = dump(opened)
        newer = dump(opened, (await axon.scripts.request("main")).run_id)
    async with project.open() as opened:
        load(opened, newer)
        load(opened, older)
        await axon.send("reply", 2, key="k")
        await park()


async def test_a_wait_goes_on_when_an_import_shows_that_its_event_was_taken(project, elsewhere):
    async with elsewhere() as opened:
        await axon.send("reply", 1)
        older = dump(opened)
        await take()
        prune(opened)
        newer = dump(opened)
    async with project.open() as opened:
        await park()
        load(opened, older)
        resolve_due(opened.log)
        load(opened, newer)
        assert await results(opened) == {}
        assert (await opened.send("reply", 2)).output == 2


async def test_a_reserved_event_outlasts_its_30_days_in_a_prune_and_an_export(project, elsewhere, advance):
    async with project.open() as opened:
        parked = await park()
        await axon.send("reply", 1)
        advance("40d")
        assert prune(opened) == audit.Pruned([], events=0, expired_events=0)
        lines = dump(opened)
    async with elsewhere() as opened:
        load(opened, lines)
        assert await results(opened) == {parked.run_id: 1}


async def test_an_export_whose_events_are_cut_off_or_changed_is_refused(project, elsewhere):
    async with elsewhere() as opened:
        await axon.send("reply", 1)
        await axon.send("reply", 2)
        *start, last = dump(opened)
    async with project.open() as opened:
        with pytest.raises(InputError, match="its end is missing"):
            load(opened, start)
        with pytest.raises(InputError, match=r"the file:3: .* changed"):
            load(opened, [*start, last.replace(b"reply", b"other", 1)])
    assert project.sql("SELECT id FROM events") == []


async def test_prune_keeps_every_run_that_waits(project):
    async with project.open() as opened:
        for script in ("main", "nap", "ask"):
            await park(script)
        assert prune(opened).threads == []


async def test_prune_removes_old_events_and_frees_no_key_early(project, advance):
    async with project.open() as opened:
        await axon.send("reply", 0)
        advance("30d")
        await axon.send("reply", 1)
        await axon.send("reply", 2, key="k")
        expected = audit.Pruned([], events=2, expired_events=1)
        assert prune(opened, dry_run=True) == expected
        assert prune(opened) == expected
        assert project.sql("SELECT key, payload FROM events") == [("k", "")]
        await park()
        assert await opened.send("reply", 3, key="k") is None
        advance("30d")
        assert (await opened.send("reply", 4, key="k")).output == 4


async def test_verify_passes_after_a_deadline_and_an_event_that_was_set_aside(project, advance):
    project.script(RECEIVE.replace("int)", "int, '1d')"))
    async with project.open() as opened:
        await park()
        with pytest.raises(axon.ConfigError, match="set aside"):
            await opened.send("reply", "no number")
        advance("1d")
        await opened.resume_due()
        assert faults(opened) == []
        assert events_in(dump(opened)) == [("reply", "set_aside")]
