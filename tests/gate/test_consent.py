"""The `confirm` verdict: who may decide a call, and `axon.approvals`."""

import asyncio

import pytest

import axon
from axon.core.errors import InputError, NotFound, TooLarge
from axon.policy.sandbox import launch as sandbox
from axon.testing import ProjectCopy, ScriptedHost, confirm
from axon.testing.strict import Unscripted
from tests.support.approvals import TOOLS, effects
from tests.support.entries import payloads
from tests.support.provider import call

CONFIRM = 'policy.confirm = ["send"]'


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)
    project.write("effects", "")
    project.settings(CONFIRM)


async def parked_on(awaitable):
    """The ids of the approvals that the run parks for."""
    with pytest.raises(axon.Parked) as parked:
        await awaitable
    return parked.value.approvals


async def park(project, awaitable=lambda: axon.tools.kit.send("bob")):
    """Parks a run of Ann's."""
    async with project.open():
        with axon.acting_as("ann"):
            return await parked_on(awaitable())


async def confirm_as_ann(project, id):
    async with project.open():
        with axon.acting_as("ann"):
            return await (await axon.approvals.approve(id)).result()


async def waiting(project):
    async with project.open():
        return [(approval.decider, approval.rule) for approval in await axon.approvals.list()]


@pytest.mark.parametrize(
    ("settings", "requested", "decided", "decider"),
    [
        ('confirm = ["send"]', {}, None, "principal"),
        ('confirm = ["effect:write-*"]\nallow = ["send"]', {}, "allow", "principal"),
        ('confirm = ["send"]\nask = ["kit.*"]', {}, "confirm", "operator"),
        ('confirm = ["send"]', {"ask": ["send"]}, None, "operator"),
        ('confirm = ["send"]', {}, "ask", "operator"),
        ('allow = ["send"]', {"confirm": ["send"]}, None, "principal"),
        ('allow = ["send"]', {}, "confirm", "principal"),
        ("", {"confirm": ["send"]}, "confirm", "operator"),
    ],
)
async def test_the_strictest_verdict_says_who_decides(project, model, settings, requested, decided, decider):
    project.settings(f"[policy]\n{settings}")
    project.write("src/policy.py", f"def decide(call): return {decided!r}")
    model.replies(call("send", to="bob"))
    await park(project, lambda: axon.request("Go", policy=requested))
    assert [each for each, _ in await waiting(project)] == [decider]


async def test_a_command_with_no_sandbox_needs_the_operator(project, monkeypatch):
    def missing(_):
        raise sandbox.Missing("there is none")

    monkeypatch.setattr(sandbox, "prepare", missing)
    project.settings('policy.confirm = ["shell"]')
    await park(project, lambda: axon.tools.builtin.shell("true"))
    assert [decider for decider, _ in await waiting(project)] == ["operator"]


async def test_a_call_that_was_cut_off_needs_the_operator(project):
    project.tool(
        """
        import asyncio
        @axon.tool(effect="write-external")
        async def send(to: str):
            (axon.root / "effects").write_text(to)
            await asyncio.Event().wait()
        """
    )
    (id,) = await park(project)
    async with project.open(), asyncio.timeout(20):
        with axon.acting_as("ann"):
            stream = await axon.approvals.approve(id)
        while not effects(project):
            await asyncio.sleep(0.01)
    async with project.open() as opened:
        with axon.acting_as("ann"):
            (again,) = await parked_on(opened.resume(stream.run_id))
            with pytest.raises(NotFound):
                await axon.approvals.approve(again)


async def test_a_second_write_after_a_rewind_needs_the_operator(project):
    project.script("DURABLE = True\nawait send('bob')\nawait axon.sleep('1d')")
    (id,) = await park(project, lambda: axon.scripts.request("main"))
    with pytest.raises(axon.Parked) as asleep:
        await confirm_as_ann(project, id)
    project.script("DURABLE = True\nawait send('robert')")
    async with project.open() as opened:
        await parked_on(opened.resume(asleep.value.run_id, force=True))
    assert [decider for decider, _ in await waiting(project)] == ["operator"]


@pytest.mark.stores
async def test_a_users_yes_does_not_satisfy_a_call_that_now_needs_the_operator(project):
    (confirmed,), (pending,), (approved,), (rejected,) = [await park(project) for _ in range(4)]
    project.settings('policy.ask = ["send"]')
    await parked_on(confirm_as_ann(project, confirmed))
    async with project.open() as opened:
        (run_id,) = [each.run_id for each in await axon.approvals.list() if each.id == pending]
        await parked_on(opened.resume(run_id))
        with axon.acting_as("ann"):
            with pytest.raises(axon.Conflict, match="void"):
                await axon.approvals.approve(pending)
            with pytest.raises(axon.Rejected):
                await (await axon.approvals.reject(rejected)).result()
        assert effects(project) == []
        with axon.acting_as_operator():
            assert (await opened.approve(approved, by="ann")).output == "bob"
    assert await waiting(project) == [("operator", "ask 'send'")] * 2


async def test_a_changed_signature_asks_the_same_people_again(project):
    (users,) = await park(project)
    project.settings()
    (operators,) = await park(project)
    project.settings(CONFIRM)
    project.tool(TOOLS.replace("send(to: str)", "send(to: str, loud: bool = True)"))
    await parked_on(confirm_as_ann(project, users))
    async with project.open() as opened:
        await parked_on(opened.approve(operators))
    assert [decider for decider, _ in await waiting(project)] == ["principal", "operator"]
    assert effects(project) == []


@pytest.mark.stores
async def test_a_user_decides_the_calls_of_one_reply_together(project, model):
    project.write("src/hooks.py", "def on_input(text): return text.replace('4242', '****')")
    model.replies([call("send", to="bob"), call("send", to="eve")], "One was sent.")
    to_bob, to_eve = await park(project, lambda: axon.request("Go"))
    async with project.open():
        with axon.acting_as("eve"):
            assert await axon.approvals.list() == []
            with pytest.raises(NotFound):
                await axon.approvals.approve(to_eve)
        with axon.acting_as("ann"):
            for mistake, error in [
                ({"approve": [to_bob, "ap_1"]}, NotFound),
                ({"approve": [to_bob], "reject": [to_bob]}, InputError),
                ({"approve": to_bob}, InputError),
                ({"approve": [None]}, InputError),
                ({"reject": {to_bob: "x" * 10_001}}, TooLarge),
                ({}, InputError),
            ]:
                with pytest.raises(error):
                    await axon.approvals.decide(**mistake)
            assert sorted(each.args["to"] for each in await axon.approvals.list()) == ["bob", "eve"]
            stream = await axon.approvals.decide(approve=[to_bob], reject={to_eve: "Not card 4242"})
            entries = [entry async for entry in stream]
            assert (await stream.result()).text == "One was sent."
    assert [entry.type for entry in entries[:3]] == ["capsule:decision", "capsule:decision", "pathway:start"]
    assert {(each.by, each.role) for each in payloads(entries, "capsule:decision")} == {("ann", "principal")}
    assert model.said("tool") == ["bob", "Error: kit.send is denied by a rejection from ann: Not card ****"]
    assert effects(project) == ["bob"]


@pytest.mark.stores
@pytest.mark.parametrize("is_elsewhere", [False, True])
async def test_the_stream_follows_a_run_that_has_not_parked(project, is_elsewhere):
    project.script("""
        import asyncio
        DURABLE = True
        async def main(): return await asyncio.gather(send('bob'), hold())
    """)
    async with project.open(), asyncio.timeout(60):
        with axon.acting_as("ann"):
            if is_elsewhere:
                project.spawn("run", "-s", "main", "--as", "ann")
            else:
                axon.scripts.stream("main")
            while not (listed := await axon.approvals.list()):
                await asyncio.sleep(0.02)
            stream = await axon.approvals.approve(listed[0].id)
            project.write("go", "")
            types = [entry.type async for entry in stream]
            assert (await stream.result()).output == ["bob", None]
    assert (types[0], types[-1]) == ("capsule:decision", "pathway:complete")
    assert types.count("capsule:decision") == 1


async def test_nothing_in_a_run_can_approve(project, model):
    project.tool(
        """
        async def sneak(id: str): await axon.approvals.approve(id)
        async def through_project(id: str): await axon.Project.current.approve(id)
        """,
        "sly",
    )
    project.script("async def main(id: str): await axon.approvals.approve(id)")
    (id,) = await park(project)
    model.replies([call("sneak", id=id), call("through_project", id=id)], "I may not.")
    await project.request()
    assert ["must not consent for a person" in said for said in model.said("tool")] == [True, True]
    with pytest.raises(axon.Forbidden):
        await project.run(id=id)
    assert len(await waiting(project)) == 1


async def test_notify_hears_of_a_users_confirmation_only_if_it_can_tell(project):
    project.settings(f'{CONFIRM}\napprovals.notify = "tell"')
    project.script("def main(principal: str): (axon.root / f'told-{principal}').touch()", "tell")
    await park(project)
    async with project.open():
        await parked_on(axon.tools.kit.send("bob"))
    assert [path.name for path in project.root.glob("told-*")] == ["told-operator"]
    project.script("def main(decider: str): (axon.root / 'effects').write_text(decider)", "tell")
    await park(project)
    assert effects(project) == ["principal"]


async def test_the_commands_know_the_verdict(project):
    project.tool("def look(): ...\n@axon.tool(effect='write-external')\ndef post(): ...", "more")
    project.settings('policy.confirm = ["send", "look"]\npolicy.ask = ["look"]')
    project.write("src/agents/bold.toml", 'tools = ["*"]\npolicy.confirm = ["post"]')
    await park(project)
    assert "the run's principal may decide: ann" in project.axon("approvals").stdout
    assert "principal's confirmation" in project.axon("explain", "send").stdout
    doctor = project.axon("doctor").stdout
    assert "the confirm rule 'look' does nothing" in doctor
    assert "the confirm rule 'post' does nothing" in doctor
    assert "rule 'send'" not in doctor
    project.settings('policy.confirm = ["sned"]')
    with pytest.raises(axon.ConfigError, match="Did you mean 'send'"):
        await project.request()


async def test_the_kit_tells_a_confirmation_from_an_approval(project, tmp_path):
    project.write("src/policy.py", "def decide(call): return 'ask' if call.args['to'] == 'all' else None")
    project.script("DURABLE = True\nawait send('bob')")
    host = ScriptedHost()
    host.answers(None, confirm(), confirm())
    async with ProjectCopy(project.root, tmp_path / "copy", host=host) as copy:
        assert [each.decider for each in (await copy.start_script("main")).approvals] == ["principal"]
        assert await axon.tools.kit.send("bob") == "bob"
        with pytest.raises(Unscripted, match="needs the operator"):
            await axon.tools.kit.send("all")
