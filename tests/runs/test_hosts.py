"""The host protocol, with the kit's scripted host."""

import asyncio

import pytest

import axon
from axon.testing import ScriptedHost, ScriptedModel, approve, call, reject
from tests.support.approvals import SEND
from tests.support.entries import payloads


@pytest.fixture
def project(project):
    project.tool(SEND)
    return project


@pytest.fixture
def host():
    host = ScriptedHost()
    yield host
    host.verify()


class Absent:
    """Somebody who is there, and never answers."""

    def __init__(self):
        self.asked = asyncio.Queue()

    async def ask(self, id, question):
        await asyncio.Event().wait()

    async def decide(self, approval, can_park):
        self.asked.put_nowait(approval)
        await asyncio.Event().wait()


async def test_a_plain_script_is_asked_and_goes_on(project, host):
    project.script(
        """
        answers = [await axon.ui.ask("Which?", ["a", "b"]) for _ in range(3)]
        print([(answer.selected, "timeout" in answer, "unavailable" in answer) for answer in answers])
        print(await send("ann"))
        try:
            await send("bob")
        except axon.Rejected as error:
            print(error)
        """
    )
    host.answers("b", TimeoutError, None, approve(), reject("Not him."))
    async with project.open(host=host):
        result = await axon.scripts.request("main")
    assert result.stdout.splitlines() == [
        "[('b', False, False), (None, True, False), (None, False, True)]",
        "sent to ann",
        "kit.send is denied by a rejection from test: Not him.",
    ]
    assert [(each.approved, each.by) for each in payloads(result.entries, "capsule:decision")] == [
        (True, "test"),
        (False, "test"),
    ]
    project.axon("verify")


async def test_when_nobody_is_there_after_all_it_is_as_with_no_host(project, host):
    project.script("await send('ann')")
    host.answers(None, None)
    async with project.open(host=host) as opened:
        with pytest.raises(axon.ApprovalRequired) as stopped:
            await axon.scripts.request("main")
        with pytest.raises(axon.ApprovalRequired) as parked:
            await axon.tools.kit.send("bob")
        assert stopped.value.approvals == []
        assert [each["id"] for each in project.json("approvals")] == parked.value.approvals
        assert (await opened.approve(*parked.value.approvals)).output == "sent to bob"


async def test_another_process_may_decide_first(project):
    project.script("print(await send('ann'), await axon.ui.ask('Now?', ['yes'], timeout=0.05))")
    async with project.open(host=(host := Absent())):
        stream = axon.scripts.stream("main")
        approver = project.spawn("approve", (await host.asked.get()).id)
        result = await stream.result()
    assert "sent to ann" in result.stdout and "timeout=True" in result.stdout and approver.wait() == 0
    assert len(payloads(result.entries, "capsule:decision")) == 1


async def test_a_resume_keeps_answers_and_questions_that_were_given_up(project, host):
    project.script(
        """
        import asyncio
        DURABLE = True
        async def main():
            try:
                first = (await asyncio.wait_for(axon.ui.ask("Slow?", ["x"]), 0.05)).selected
            except TimeoutError:
                first = "gave up"
            return [first, await send((await axon.ui.ask("Who?", ["ann", "bob"])).selected)]
        """
    )

    class Slow(ScriptedHost):
        async def ask(self, id, question):
            return await (asyncio.Event().wait() if question.message == "Slow?" else super().ask(id, question))

    (slow := Slow()).answers("bob", None)
    async with project.open(host=slow):
        with pytest.raises(axon.ApprovalRequired) as parked:
            await axon.scripts.request("main")
    assert project.json("approve", *parked.value.approvals)["output"] == ["gave up", "sent to bob"]


async def test_an_edit_comes_with_its_diff_and_no_secret(project, host):
    project.settings('tools = ["edit_file", "write_file", "patch_file"]\npolicy.ask = ["effect:write-local"]')
    project.write(".env", "API_TOKEN=hunter2hunter2")
    project.write("data/a.txt", "one hunter2hunter2\ntwo\n")
    (model := ScriptedModel()).replies(
        call("edit_file", path="data/a.txt", old_string="two", new_string="2"),
        call("patch_file", path="data/a.txt", from_line=3, to_line=2, content="three"),
        call("write_file", path="data/b.txt", content="new\n"),
        call("edit_file", path="data/a.txt", old_string="absent", new_string=""),
        "Done.",
    )
    host.answers(*[reject()] * 4)
    async with project.open(host=host, model=model):
        await axon.request("Edit")
    assert [each.diff and each.diff.split("\n")[3:] for each in host.asked] == [
        [" one [secret:API_TOKEN]", "-two", "+2"],
        [" one [secret:API_TOKEN]", " two", "+three"],
        ["+new"],
        None,
    ]


def test_an_edit_that_is_no_longer_the_one_shown_does_not_run(project):
    project.settings('policy.ask = ["write_file"]')
    path = project.write("data/a.txt", "a\n")
    (approval,) = project.json("call", "write_file", "--path", "data/a.txt", "--content", "a\nb\n", code=5)["approvals"]
    path.write_text("newer\n")
    assert "no longer the edit" in project.axon("approve", approval, code=1).stderr and path.read_text() == "newer\n"
