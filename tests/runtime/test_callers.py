"""`axon.acting_as` and `axon.context`."""

import asyncio
import json
from uuid import UUID

import pytest

import axon
from axon.core.errors import Busy, NotFound
from axon.testing import call
from axon.testing.project import ProjectCopy

ACME = {"tenant": "acme", "roles": ["buyer"]}
TOOLS = """
    def whoami() -> str:
        return f"{axon.principal} of {axon.context.get('tenant')}"

    @axon.tool(effect="write-external")
    def refund() -> str:
        return f"{axon.principal} of {axon.context['tenant']}"
"""
REFUNDS = """
    DURABLE = True

    async def main():
        return await refund()
"""


async def parked(name="main", principal="ann", context=ACME):
    with axon.acting_as(principal, context), pytest.raises(axon.Parked) as raised:
        await axon.scripts.request(name)
    return raised.value


async def test_200_concurrent_callers_never_see_one_anothers_name_context_or_threads(project):
    project.tool(TOOLS)
    project.settings('tools = ["whoami"]')

    class Engine:
        """Calls the tool, and then says all that is in the thread."""

        async def stream(self, request, listener):
            await asyncio.sleep(0)
            if isinstance(request.messages[-1], axon.User):
                return axon.ModelResponse(calls=(axon.RawCall("whoami", "{}"),))
            said = [each.text for each in request.messages if isinstance(each, axon.User)]
            return axon.ModelResponse(text=json.dumps([*said, request.messages[-1].items[0].text]))

    async def converse(number):
        with axon.acting_as(f"user{number}", context={"tenant": number}):
            await axon.request(f"first {number}", thread="chat")
            return json.loads((await axon.request(f"second {number}", thread="chat")).text)

    async with project.open(model=Engine()):
        seen = await asyncio.gather(*map(converse, range(200)))
    assert seen == [[f"first {n}", f"second {n}", f"user{n} of {n}"] for n in range(200)]


async def test_the_context_reaches_nested_scripts_prompts_and_decide(project):
    project.tool(TOOLS)
    project.prompt("{{ axon.principal }} at {{ axon.context.tenant }}")
    project.write("src/policy.py", "def decide(call):\n    return None if axon.context['tenant'] == 'acme' else 'deny'")
    project.script("async def main():\n    return [await axon.tools.kit.whoami(), await axon.prompt('p')]", "inner")
    project.script("async def main():\n    return (await axon.scripts.request('inner')).output")
    with axon.acting_as(axon.Principal("ann", ACME)):
        assert (await project.run()).output == ["ann of acme", "ann at acme"]
    with axon.acting_as("bob", {"tenant": "globex"}), pytest.raises(axon.PolicyDenied):
        await project.run()


async def test_a_sub_agents_tool_has_the_context_and_no_model_is_sent_it(project, model):
    project.tool("def check() -> bool:\n    return axon.context['tenant'] == 'acme'")
    project.write("src/agents/helper.toml", 'tools = ["check"]')
    project.settings('sub_agents = ["helper"]')
    model.replies(call("call_agent", agent="helper", task="Check"), call("check"), "Checked", "Done")
    with axon.acting_as("ann", ACME):
        await project.request()
    assert model.requests[2]["messages"][-1]["content"] == "true"
    assert "acme" not in json.dumps(model.requests)


async def test_a_boot_prompt_follows_a_change_of_context_in_its_thread(project, model):
    project.write("src/boot.md", "You serve {{ axon.context.tenant }}.")
    model.replies("One", "Two")
    for tenant in ("acme", "globex"):
        with axon.acting_as("ann", {"tenant": tenant}):
            await project.request(thread="chat")
    assert model.requests[1]["messages"][0]["content"] == "You serve globex."


async def test_nothing_changes_a_runs_context(project):
    project.script("""
        DURABLE = True

        async def main():
            axon.context["roles"].append("admin")
            try:
                axon.context["tenant"] = "globex"
            except TypeError:
                return await axon.step("read", lambda: axon.context)
    """)
    given = {"tenant": "acme", "roles": ["buyer"]}
    with axon.acting_as("ann", given):
        given["roles"].append("owner")
        assert (await project.run()).output == ACME


@pytest.mark.parametrize(
    ("name", "context", "message"),
    [
        ("operator", None, "reserved"),
        ("anonymous", None, "reserved"),
        (None, None, "name cannot be None"),
        ("", None, "name cannot be ''"),
        ("ann", ["acme"], "is a JSON object"),
        ("ann", {"ids": [UUID(int=1)]}, r"context\['ids'\]\[0\] is UUID"),
        ("ann", {"score": float("nan")}, "not JSON"),
        ("ann", {1: "a"}, "has the key 1"),
        ("ann", {"notes": "x" * 20_000}, "the limit is 16,384"),
    ],
)
def test_a_bad_name_or_context_is_refused(name, context, message):
    with pytest.raises(axon.ConfigError, match=message), axon.acting_as(name, context):
        pass


async def test_a_run_cannot_act_as_another(project):
    project.script("with axon.acting_as('bob'):\n    pass")
    with axon.acting_as("ann"), pytest.raises(axon.ConfigError, match="a run keeps the principal"):
        await project.run()


async def test_a_thread_cannot_name_the_principal_of_a_task(project):
    async with project.open():
        with pytest.raises(axon.ConfigError, match="async def"):
            await asyncio.to_thread(axon.acting_as("ann").__enter__)


async def test_a_principal_has_max_runs_each(project):
    project.settings("[server]\nmax_runs_each = 1")
    project.script("import asyncio\nawait asyncio.sleep(60)")
    async with project.open():
        with axon.acting_as("ann"):
            axon.scripts.stream("main")
            with pytest.raises(Busy):
                axon.scripts.stream("main")


@pytest.mark.stores
def test_a_run_from_the_shell_keeps_its_caller_through_an_approval_and_tells_the_notify_script(project):
    project.settings('[approvals]\nnotify = "tell"')
    project.tool(TOOLS)
    project.script(REFUNDS)
    project.script("def main(principal: str):\n    open('told', 'w').write(principal + axon.context['tenant'])", "tell")
    project.axon("run", "-s", "main", "--as", "ann", "--as-context", json.dumps(ACME), code=5)
    [(approval,)] = project.sql("SELECT id FROM waits")
    assert project.json("approve", approval)["output"] == "ann of acme"
    assert (project.root / "told").read_text() == "annacme"


async def test_a_principal_cannot_decide_its_own_approval(project):
    project.tool(TOOLS)
    project.script(REFUNDS)
    async with project.open() as opened:
        [approval] = (await parked()).approvals
        for decide in (opened.approve, opened.reject):
            with axon.acting_as("ann"), pytest.raises(axon.Forbidden):
                await decide(approval)
        with axon.acting_as_operator():
            assert (await opened.approve(approval)).output == "ann of acme"


async def test_a_principal_resumes_only_its_own_run_and_within_its_budget(project):
    project.script("""
        DURABLE = True

        async def main():
            await axon.step("read", (axon.root / "ready").read_text)
            return axon.context["tenant"]
    """)
    async with project.open() as opened:
        with axon.acting_as("ann", ACME), pytest.raises(FileNotFoundError):
            await axon.scripts.request("main")
        [(run_id,)] = project.sql("SELECT id FROM runs")
        project.write("ready", "")
        with axon.acting_as("bob"), pytest.raises(NotFound):
            await opened.resume(run_id)
        with axon.acting_as("ann", {"tenant": "globex"}):
            with pytest.raises(axon.Forbidden):
                await opened.resume(run_id, max_cost=100)
            assert (await opened.resume(run_id)).output == "acme"


async def test_a_principal_answers_only_its_own_question(project):
    project.script("""
        DURABLE = True

        async def main():
            answer = await axon.ui.ask("Phone?", output=str, park=True)
            return [answer.selected, axon.context["tenant"]]
    """)
    async with project.open() as opened:
        [question] = (await parked()).waits
        with axon.acting_as("bob"), pytest.raises(NotFound):
            await opened.answer(question.id, "1")
        with axon.acting_as("ann"):
            assert (await opened.answer(question.id, "2")).output == ["2", "acme"]


async def test_a_sender_gets_nothing_of_anothers_run(project):
    project.script("""
        DURABLE = True

        async def main():
            await axon.receive("go")
            return axon.context["tenant"]
    """)
    async with project.open() as opened:
        run_id = (await parked()).run_id
        with axon.acting_as("bob", {"tenant": "globex"}):
            assert await opened.send("go") is None
        with axon.acting_as_operator():
            assert (await opened.resume_due())[run_id].output == "acme"


async def test_an_interrupted_run_is_resumed_in_place_only_of_one_with_its_context(project):
    project.script("""
        import asyncio

        DURABLE = True
        EXCLUSIVE = True

        async def main():
            if not (axon.root / "ready").exists():
                await asyncio.Event().wait()
            return axon.context["tenant"]
    """)
    async with project.open():
        with axon.acting_as("ann", ACME):
            first = axon.scripts.stream("main")
            await anext(aiter(first))
    project.write("ready", "")
    with axon.acting_as("ann", {"tenant": "globex"}):
        assert (await project.run()).output == "globex"
    with axon.acting_as("ann", ACME):
        assert (await project.run()).run_id == first.run_id


@pytest.mark.postgres
def test_a_queued_run_keeps_its_caller(project):
    project.tool(TOOLS)
    project.script("print(await axon.tools.kit.whoami(), file=open('seen', 'w'), flush=True)")
    run_id = project.axon("run", "-s", "main", "--queue", "--as", "ann", "--as-context", json.dumps(ACME)).stdout
    project.axon("resume", run_id.strip())
    assert (project.root / "seen").read_text() == "ann of acme\n"


def test_a_schedules_line_for_cron_names_its_caller(project):
    project.settings('[[schedules]]\nscript = "main"\ncron = "@daily"\nprincipal = "ann"\ncontext.tenant = "acme"')
    project.script("pass")
    assert """--as=ann '--as-context={"tenant":"acme"}'""" in project.axon("schedule", "--crontab").stdout


async def test_the_test_kit_runs_a_script_as_a_principal(project, tmp_path):
    project.script("""
        DURABLE = True

        async def main():
            await axon.receive("go")
            return [axon.principal, axon.context["tenant"]]
    """)
    async with ProjectCopy(project.root, tmp_path / "copy") as copy:
        with axon.acting_as("ann", ACME):
            await copy.start_script("main")
        assert (await copy.send("go")).output == ["ann", "acme"]
