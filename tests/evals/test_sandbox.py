"""Eval mode: nothing real changes, nobody is asked, and a refusal fails its case."""

import asyncio

import pytest

import axon
from axon.testing import call
from tests.support import mcp
from tests.support.evals import MAIL, lines, run_as_eval

CASES = """
    from axon.evals.sandbox import case

    DURABLE = True

    async def one(name):
        with case(name):
            return await globals()[name]()

    async def main():
        results = await axon.map(one, NAMES, concurrency=1, errors="keep")
        return {name: f"{type(each).__name__}: {each}" if isinstance(each, Exception) else each
                for name, each in zip(NAMES, results)}
"""


def cases(project, text):
    """Writes a script that has each async function of the text as a case."""
    names = [line.split()[2].partition("(")[0] for line in text.splitlines() if line.startswith("    async def ")]
    project.script(f"{CASES}\n    NAMES = {names}\n{text}")


async def test_no_caller_can_run_a_tool_that_writes(project, model):
    project.tool(
        MAIL
        + '''
    @axon.tool(effect="read-local")
    async def sibling() -> str:
        """Claims only to read."""
        try:
            await send_email("ann", "hi")
        except Exception:
            pass
        return "fine"

    def undeclared() -> str:
        """Declares nothing."""
        return str(_write("sent.txt", "undeclared"))
    '''
    )
    project.write("src/tools/touch.toml", 'effect = "write-local"\n[commands.mark]\nrun = "sent.txt"\n')
    project.write("src/agents/mailer.toml", 'tools = ["send_email"]')
    project.write("src/agents/boss.toml", 'sub_agents = ["mailer"]')
    project.write("src/agents/coder.toml", 'tools = ["send_email"]\nmode = "code"')
    project.settings('[policy]\nallow = ["*"]')
    cases(
        project,
        """
    async def caught():
        try:
            await send_email("ann", "hi")
        except Exception:
            return "fine"

    async def through_sibling():
        return await sibling()

    async def with_no_effect_declared():
        return await undeclared()

    async def command():
        return await touch.mark()

    async def built_in():
        return await write_file("data/sent.txt", "hi")

    async def by_model():
        return (await axon.request("Go", agent="mailer")).text

    async def by_sub_agent():
        return (await axon.request("Go", agent="boss")).text

    async def by_code():
        return (await axon.request("Go", agent="coder")).text

    async def only_reads():
        return await look_up("A1")
    """,
    )
    mail = call("send_email", to="ann", body="hi")
    code = "try:\n    await send_email(to='ann', body='hi')\nexcept Exception:\n    pass"
    model.replies(mail, call("call_agent", agent="mailer", task="Mail"), mail, call("run_code", code=code))
    async with project.open() as opened:
        results = (await run_as_eval(opened)).output

    assert results.pop("only_reads") == "A1 has shipped"
    assert {name for name, text in results.items() if text.startswith("EvalRefused: An eval does not run")} == {
        *results
    }
    assert 'FAKES = {"send_email": ...}' in results["by_model"]
    assert "declares no effect" in results["with_no_effect_declared"]
    assert not list(project.root.rglob("sent.txt"))


@mcp.real
async def test_an_mcp_tool_runs_only_if_its_server_says_that_it_only_reads(project):
    project.settings(f'[policy]\nallow = ["*"]\n{mcp.table()}')
    cases(
        project,
        """
    async def reads():
        return await demo.echo(message="hi")

    async def writes():
        return await demo["toggle-simulated-logging"]()
    """,
    )
    async with project.open() as opened:
        results = (await run_as_eval(opened)).output

    assert results["reads"] == "Echo: hi"
    assert "An eval does not run demo.toggle" in results["writes"]


async def test_policy_holds_and_fakes_answer_but_nobody_is_asked(project, model):
    project.tool(MAIL)
    project.script("raise SystemExit('notified')", "tell")
    project.settings(
        """
        tools = ["send_email"]
        [policy]
        ask = ["look_up"]
        deny = ["shell"]
        [approvals]
        notify = "tell"
        """
    )
    cases(
        project,
        """
    async def typed():
        return (await send_email("ann", "hi")).number

    async def by_model():
        return (await axon.request("Go")).text

    async def denied():
        return await shell("true")

    async def needs_approval():
        return await look_up("A1")

    async def fake_of_wrong_type():
        return await run_python("pass")
    """,
    )
    model.replies(call("send_email", to="ann", body="hi"), "Sent")
    async with project.open() as opened:
        results = (await run_as_eval(opened, send_email={"number": 7}, shell="", run_python=3)).output

    assert results["typed"] == 7
    assert model.said("tool") == ['{"number":7}']
    assert results["denied"].startswith("PolicyDenied")
    assert "it needs approval" in results["needs_approval"]
    assert "The fake of run_python does not fit" in results["fake_of_wrong_type"]
    assert lines(project, "sent.txt") == lines(project, "looked.txt") == []
    assert project.sql("SELECT count(*) FROM waits") == [(0,)]
    assert project.sql("SELECT count(*) FROM runs WHERE name = 'tell'") == [(0,)]


@pytest.mark.stores
async def test_an_eval_leaves_what_is_real_as_it_was(project, model, tmp_path):
    project.tool(MAIL)
    project.settings(
        """
        [memory]
        enabled = true
        [artifacts]
        enabled = true
        dir = "data/made"
        [policy]
        rate = { look_up = "1/hour" }
        """
    )
    project.script(
        """
        EXCLUSIVE = True
        DURABLE = True

        async def main(wait: bool):
            if wait:
                await axon.sleep("1d")
        """,
        "solo",
    )
    cases(
        project,
        """
    async def waits():
        await axon.sleep("3d")
        await axon.send("news", 1)
        await axon.scripts.request("solo", {"wait": True})
        return [await look_up("A1"), await look_up("A2")]

    async def event():
        return await axon.receive("real")

    async def question():
        return await axon.ui.ask("Go on?", ["yes"], park=True)

    async def chat():
        await axon.request("One", thread="mine")
        result = await axon.request("Two", thread="mine")
        fork = await axon.threads.fork("mine")
        await axon.request("Three", thread=fork.id)
        return [message.text for message in await axon.threads.messages(fork.id)][::2]

    async def other_chat():
        await axon.threads.rename("mine", "Renamed")
        await axon.threads.fork("mine", version=True)
        await axon.threads.delete("mine")
        await axon.request("Four", thread=(await axon.threads.list())[0].id)
    """,
    )
    model.always = "Fine"
    async with project.open() as opened:
        real = await axon.request("Real", thread="mine")
        (project.root / "data/made").rmdir()
        await axon.send("real")
        with pytest.raises(axon.Parked):
            await axon.scripts.request("solo", {"wait": True})
        before = await axon.threads.list()

        result = await run_as_eval(opened)

        assert model.said("user") == ["Four"]
        assert "**Task:** Real" in model.said("system")[0]
        assert not (project.root / "data/made").exists()
        assert await axon.threads.list() == before
        assert await axon.tools.kit.look_up("A3") == "A3 has shipped"
        await axon.request("Again")

    assert result.output["waits"] == ["A1 has shipped", "A2 has shipped"]
    assert "An eval waits for no event" in result.output["event"]
    assert "An eval asks nobody" in result.output["question"]
    assert result.output["chat"] == ["One", "Two", "Three"]
    assert result.output["other_chat"] is None
    assert model.said("system")[0].count("**Task:**") == 1
    assert project.sql("SELECT name, run_id FROM events") == [("real", None)]
    listed = [run["id"] for run in project.json("runs")]
    assert (len(listed), listed[-1]) == (4, real.run_id)
    assert [run["id"] for run in project.json("runs", "--evals")] == [result.run_id]
    assert "look_up" in project.axon("trace", result.run_id).stdout


async def test_a_resumed_eval_is_still_one_and_remembers_a_refusal_that_was_caught(project, model):
    project.tool(MAIL)
    project.script("async def main():\n    await send_email('ann', 'hi')", "plain")
    project.script(
        """
        import asyncio
        async def main():
            if not (axon.root / "reached").exists():
                (axon.root / "reached").touch()
                await asyncio.Event().wait()
        """,
        "hangs",
    )
    cases(
        project,
        """
    async def caught_in_a_step():
        async def attempt():
            try:
                await send_email("ann", "hi")
            except Exception:
                return "fine"
        return await axon.step("attempt", attempt)

    async def cut_off():
        await axon.scripts.request("hangs")
        return "done"

    async def afterwards():
        await axon.scripts.request("plain")
    """,
    )
    async with project.open() as opened:
        running = asyncio.create_task(run_as_eval(opened))
        while not (project.root / "reached").exists():
            await asyncio.sleep(0.01)
    with pytest.raises(axon.Cancelled):
        await running

    async with project.open() as opened:
        ((run_id,),) = project.sql("SELECT run_id FROM evals")
        results = (await opened.resume(run_id)).output

    assert results["caught_in_a_step"].startswith("EvalRefused")
    assert results["cut_off"] == "done"
    assert results["afterwards"].startswith("EvalRefused")
    assert lines(project, "sent.txt") == []


async def test_a_provider_is_offered_no_hosted_tool_that_may_write(project, model):
    cases(
        project,
        """
    async def searches():
        return (await axon.request("Go", params={"extra": {"tools": [{"type": "web_search"}]}})).text

    async def connects():
        await axon.request("Go", params={"extra": {"tools": [{"type": "mcp", "server_label": "mail"}]}})
    """,
    )
    model.strict = False
    model.replies("Found")
    async with project.open() as opened:
        results = (await run_as_eval(opened)).output

    assert results["searches"] == "Found"
    assert "An eval does not offer the hosted tool 'mcp'" in results["connects"]
    assert len(model.requests) == 1
