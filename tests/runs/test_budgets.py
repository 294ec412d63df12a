"""Budgets, rates, tool contracts and overlapping jobs."""

import threading
import time

import pytest

import axon
from tests.support.approvals import TOOLS, effects, park
from tests.support.entries import payloads
from tests.support.processes import wait_until
from tests.support.provider import STALL, call, delta, sse

FAN_OUT = """
    import asyncio
    async def main():
        results = await asyncio.gather(*(axon.request("Go", fresh=True) for _ in range(40)), return_exceptions=True)
        return sum(isinstance(result, axon.BudgetExceeded) for result in results)
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)
    project.write("effects", "")


def test_a_spent_budget_prints_the_partial_answer_and_runs_no_call(project, model):
    project.settings("budget.max_tokens = 1000")
    model.always = ["So far.", call("slow")]
    done = project.axon("run", "--max-tokens", "20", code=4)
    assert done.stdout == "So far.\n" and "30 of 20 tokens" in done.stderr and effects(project) == ["slow"]
    report = project.json("run", "--max-tokens", "10", code=4)
    assert [report[f"budget_{key}"] for key in ("max_tokens", "used_tokens", "exceeded")] == [10, 15, True]


@pytest.mark.parametrize(
    "settings",
    [
        "budget.max_tokens = 100",
        "budget.max_tokens = 100\nparams.max_tokens = 5\ntools = []",
        'budget.max_cost_usd = 0.1\nprices."chat/m" = { input = 1000, output = 1000 }',
    ],
)
async def test_a_budget_holds_under_fan_out(project, model, settings):
    project.settings(settings)
    project.script(FAN_OUT)
    model.always = "ok"
    result = await project.run()
    assert (len(model.requests), result.usage.input_tokens, result.output) == (7, 70, 34)


async def test_requests_that_fit_the_budget_still_go_side_by_side(project, model):
    project.settings("budget.max_tokens = 100_000\nparams.max_tokens = 100")
    project.script(FAN_OUT)
    together = threading.Barrier(39)
    model.replies("the first goes alone")
    model.always = lambda _: str(together.wait(20))
    assert (await project.run()).output == 0


async def test_a_dollar_cap_needs_a_price_and_silence_on_usage_is_not_free(project, model):
    project.settings("budget.max_cost_usd = 1")
    with pytest.raises(axon.ConfigError, match=r"price of chat/m is unknown.*\n.*\[prices\]"):
        await project.request()
    project.settings("budget.max_tokens = 1000")
    model.replies(sse(delta("stop", content="word " * 1000)))
    with pytest.raises(axon.BudgetExceeded):
        await project.request()


async def test_tool_calls_are_counted_below_scripts_and_turns(project, model):
    project.settings("budget.max_tool_calls = 3")
    project.script("await slow()\nawait axon.request('Go')")
    model.replies([call("slow")] * 5)
    with pytest.raises(axon.BudgetExceeded, match="all 3 tool calls"):
        await project.run()
    assert effects(project) == ["slow"] * 3


async def test_an_agents_own_budget_holds_for_its_turn(project, model):
    project.write("src/agents/thrifty.toml", "budget.max_tokens = 10")
    project.script(
        "try:\n    await axon.request('a', agent='thrifty')\nexcept axon.BudgetExceeded:\n    await axon.request('b')"
    )
    model.replies("a", "b")
    assert (await project.run()).text == "b"


@pytest.mark.parametrize("line", ["await hold()", "import time; time.sleep(60)"])
def test_timeout(project, line):
    project.script(line)
    assert "all 0.3 seconds" in project.axon("run", "-s", "main", "--timeout", "0.3", code=4).stderr


def test_a_resume_keeps_the_spent_budget_but_not_the_time_parked(project, model):
    project.script("DURABLE = True\nawait axon.request('a')\nawait send('ann')\nawait axon.request('b')")
    model.replies("a", "b")
    (id,) = park(project, "run", "-s", "main", "--max-tokens", "20", "--timeout", "3")
    time.sleep(3)
    assert "30 of 20 tokens" in project.axon("approve", id, code=4).stderr


@pytest.mark.parametrize("budget", ["max_tokens = 20", "max_tool_calls = 1"])
def test_a_call_that_a_spent_budget_kept_back_is_made_on_resume(project, model, budget):
    project.settings(f'policy.allow = ["send"]\nbudget.{budget}')
    model.replies(call("send", to="ann"), call("send", to="bob"), "Sent.")
    run_id = project.json("run", "-p", "Go", code=4)["run_id"]
    assert effects(project) == ["ann"]

    project.settings('policy.allow = ["send"]')
    assert project.json("resume", run_id)["output"] == "Sent."
    assert effects(project) == ["ann", "bob"]
    assert model.said("tool") == ["ann", "bob"]


def test_a_sub_agent_that_spent_the_budget_goes_on_on_resume(project, model):
    project.settings('policy.allow = ["send"]')
    project.write("src/agents/boss.toml", 'sub_agents = ["mailer"]')
    project.write("src/agents/mailer.toml", 'tools = ["send"]')
    model.replies(call("call_agent", agent="mailer", task="Mail ann"), call("send", to="ann"), "Mailed.", "Done.")
    run_id = project.json("run", "boss", "-p", "Go", "--max-tokens", "20", code=4)["run_id"]

    assert project.json("resume", run_id, "--max-tokens", "9000")["output"] == "Done."
    assert effects(project) == ["ann"]
    assert model.said("tool") == ["Mailed."]


@pytest.mark.stores
def test_a_rate_holds_across_processes(project):
    project.settings('[policy]\nallow = ["send"]\nrate = { send = "3/hour" }')
    callers = [project.spawn("call", "send", "--to", "ann") for _ in range(8)]
    assert sorted(process.wait() for process in callers) == [0] * 3 + [1] * 5 and len(effects(project)) == 3
    assert "rate '3/hour', which has room again in" in project.axon("call", "send", "--to", "ann", code=1).stderr
    project.sql("UPDATE rates SET ms = ms - 3600000 WHERE n = 1")
    assert [project.spawn("call", "send", "--to", "ann").wait() for _ in range(2)] == [0, 1]


@pytest.mark.parametrize(("rate", "said"), [('send = "often"', 'like "10/hour"'), ('sned = "1/day"', "Did you mean")])
def test_a_bad_rate_is_named(project, rate, said):
    project.settings(f"policy.rate = {{ {rate} }}")
    assert said in project.axon("call", "slow", code=2).stderr


def test_an_exclusive_job_is_skipped_while_another_runs_and_the_skip_is_recorded(project):
    project.script("open('began', 'a').write('.')\nawait hold()")
    first = project.spawn("run", "-s", "main", "--exclusive")
    wait_until((project.root / "began").exists)
    assert "already running" in project.axon("run", "-s", "main", "--exclusive", code=6).stderr
    assert [run["status"] for run in project.json("runs")] == ["cancelled", "running"]
    first.kill()
    first.wait()
    project.write("go", "")
    project.axon("run", "-s", "main", "--exclusive")
    assert (project.root / "began").read_text() == ".."


@pytest.mark.parametrize(
    ("contract", "error", "attempts"),
    [
        ('effect="read-external"', "ConnectionError", 3),
        ('effect="write-local", idempotent=True', "RuntimeError", 3),
        ('effect="read-external"', "KeyError", 1),
        ('effect="read-external", idempotent=False', "ConnectionError", 1),
        ("", "ConnectionError", 1),
    ],
)
async def test_only_idempotent_tools_are_retried(project, contract, error, attempts):
    project.tool(
        f"tries = []\n@axon.tool({contract})\ndef flaky():\n tries.append(1)\n if len(tries) < 3: raise {error}", "f"
    )
    project.script("try:\n    await flaky()\nexcept axon.ToolError:\n    pass")
    entries = (await project.run()).entries
    (result,) = payloads(entries, "capsule:result")
    assert (result.attempts, result.ok, len(payloads(entries, "capsule:retry"))) == (
        attempts,
        attempts == 3,
        attempts - 1,
    )


@pytest.mark.parametrize(
    ("kind", "value", "fits"),
    [
        ("int", "'3'", False),
        ("list[int]", "[1, None]", False),
        ("str", "None", False),
        ("Row", "{'m': 1}", False),
        ("float", "3", True),
        ("Row | None", "Row(1)", True),
        ("'OnlyForTheTypeChecker'", "1", True),
        ("Iterator[int]", "iter([1])", True),
    ],
)
async def test_outputs_are_checked_against_the_return_type(project, kind, value, fits):
    head = "from collections.abc import Iterator\nfrom dataclasses import dataclass\n@dataclass\nclass Row:\n    n: int"
    project.tool(f"{head}\ndef make() -> {kind}: return {value}", "rows")
    project.script("try:\n    await make()\nexcept axon.ToolError as error:\n    print(error)")
    assert ("not its return type" in (await project.run()).stdout) != fits


async def test_requests_that_are_broken_off_are_charged(project, model):
    project.settings("budget.max_tokens = 1000")
    project.script(
        "import asyncio\nwhile True:\n try: await asyncio.wait_for(axon.request('Go'), 0.5)\n except TimeoutError: pass"
    )
    model.replies(sse(delta(content="word " * 1000), STALL))
    with pytest.raises(axon.BudgetExceeded):
        await project.run()


async def test_a_tool_that_has_acted_is_not_retried(project):
    project.tool(
        "@axon.tool(effect='read-external')\nasync def flaky():\n    await slow()\n    raise ConnectionError", "f"
    )
    project.script("await flaky()")
    with pytest.raises(axon.ToolError):
        await project.run()
    assert effects(project) == ["slow"]
