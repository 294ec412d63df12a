"""Sub-agents, which a model hands tasks to with `call_agent`."""

import threading

import pytest

import axon
from tests.support.approvals import TOOLS, effects, park
from tests.support.entries import payloads
from tests.support.processes import wait_until
from tests.support.provider import call, error


def hand(agent="worker", task="Work", **more):
    return call("call_agent", agent=agent, task=task, **more)


@pytest.fixture(autouse=True)
def team(project):
    project.tool(TOOLS)
    project.write("effects", "")
    project.settings("""
        sub_agents = ["worker"]
        tools = []
        """)
    project.write(
        "src/agents/worker.toml",
        """
        description = "Works."
        model = "chat/w"
        system_prompt = "W"
        tools = ["*"]
        """,
    )


async def test_a_sub_agent_has_its_own_settings_and_is_seen_live(project, model):
    model.replies(hand(context="Facts"), "From the worker.", "Done.")
    async with project.open():
        stream = axon.stream("Go")
        entries = [entry async for entry in stream]
        result = await stream.result()
    assert "- worker: Works." in model.offered["call_agent"]["description"]
    assert [sent["content"] for sent in model.requests[1]["messages"]] == ["W", "Work\n\nContext:\nFacts"]
    assert [sent["model"] for sent in model.requests] == ["m", "w", "m"]
    assert model.said("tool") == ["From the worker."]
    live = "".join(delta.content for delta in payloads(entries, "axon:agent:message:delta"))
    assert (live, result.text, result.usage.tokens) == ("From the worker.Done.", "Done.", 45)


async def test_an_empty_reply_from_a_sub_agent_is_asked_for_again(project, model):
    model.replies(hand(), "", "From the worker.", "Done.")
    await project.request()
    assert model.said("tool") == ["From the worker."]


async def test_a_sub_agent_that_never_answers_is_a_failed_call(project, model):
    model.replies(hand(), "", " ", "\n", "Done.")
    await project.request()
    assert model.said("tool") == ["Error: The agent 'worker' failed: chat/w failed 3 times: its reply was empty"]


async def test_a_sub_agent_that_is_cut_off_by_its_own_budget_fails_alone(project, model):
    project.write("src/agents/worker.toml", "budget.max_tokens = 500")
    model.replies(hand(), "word " * 2000, "Done.")
    assert (await project.request()).text == "Done."
    assert "budget is spent" in model.said("tool")[0]


async def test_the_callers_max_depth_holds_for_its_sub_agents(project, model):
    project.settings("""
        sub_agents = ["worker"]
        sub_agents_config.max_depth = 2
        tools = []
        """)
    project.write(
        "src/agents/worker.toml",
        """
        sub_agents = ["worker"]
        sub_agents_config.max_depth = 5
        """,
    )
    model.replies(hand(), hand(), hand(), "3", "2", "1")
    assert (await project.request()).text == "1"
    assert ["tools" in sent for sent in model.requests[:3]] == [True, True, False]
    assert "not offered" in model.said("tool", 3)[0]


@pytest.mark.parametrize("parallel", [True, False])
async def test_results_keep_their_order(project, model, parallel):
    project.settings(f"""
        sub_agents = ["worker"]
        sub_agents_config.parallel = {str(parallel).lower()}
    """)
    second = threading.Event()

    def work(body):
        if body["messages"][-1]["content"] == "b":
            second.set()
            return "b"
        return f"a {second.wait(10 if parallel else 0.2)}"

    model.replies([hand(task="a"), hand(task="b")], work, work, "Done.")
    await project.request()
    assert model.said("tool") == [f"a {parallel}", "b"]


async def test_a_failure_or_a_timeout_goes_back_to_the_caller(project, model):
    project.settings("""
        sub_agents = ["worker"]
        sub_agents_config.timeout = 1
        """)
    model.replies(hand("nobody"), hand(), error(400, "bad"), hand(), call("hold"), "Done.")
    assert (await project.request()).text == "Done."
    wrong, failed, late = model.said("tool")
    assert "'nobody'" in wrong
    assert "'worker' failed" in failed
    assert "1 seconds" in late


async def test_a_sub_agent_spends_its_callers_budget(project, model):
    project.settings("""
        sub_agents = ["worker"]
        budget.max_tokens = 25
        """)
    model.replies(hand(), call("slow"))
    with pytest.raises(axon.BudgetExceeded):
        await project.request()
    assert effects(project) == []


async def test_a_sub_agent_can_only_narrow(project, model, tmp_path):
    project.write(tmp_path / "elsewhere/a", "private")
    project.write(
        "src/agents/boss.toml",
        """
        sub_agents = ["worker"]
        policy.deny = ["slow"]
        allowed_hosts = ["a.test"]
        """,
    )
    project.write(
        "src/agents/worker.toml",
        f"""
        workdir = "{tmp_path}/elsewhere"
        tools = ["*", "read_file", "url_fetch"]
        allowed_hosts = ["localhost"]
        policy = {{ allow = ["*"], fs.read = ["/"] }}
        files = ["a"]
    """,
    )
    attempts = [call("slow"), call("read_file", path="a"), call("url_fetch", url="http://localhost:9/")]
    model.replies(hand(), attempts, "No.", "Done.")
    await project.request(agent="boss")
    assert ["is denied by" in said for said in model.said("tool", 2)] == [True] * 3
    assert "agent 'boss'" in model.said("tool", 2)[2]
    assert "private" not in str(model.requests)


async def test_a_sub_agents_missing_key_is_found_before_any_request(project):
    project.write("src/agents/worker.toml", 'model = "openai/gpt-4o"')
    with pytest.raises(axon.ConfigError, match=r"worker\.toml:1: .*OPENAI_API_KEY"):
        await project.request()


@pytest.mark.parametrize("mode", ["tools", "code"])
@pytest.mark.parametrize("words", [("run",), ("run", "-s", "main")])
def test_an_approval_inside_parks_the_whole_run(project, model, mode, words):
    project.settings(f"""
        sub_agents = ["middle"]
        mode = "{mode}"
    """)
    project.write(
        "src/agents/middle.toml",
        """
        sub_agents = ["worker"]
        sub_agents_config.parallel = false
        """,
    )
    project.script("""
        DURABLE = True
        async def main(): return (await axon.request('Go')).text
        """)
    first = hand("middle") if mode == "tools" else call("run_code", code="await call_agent('middle', 'Work')")
    model.replies(first, [hand(), hand()], call("slow"), "First.", call("send", to="ann"))
    (approval,) = park(project, *words)
    model.replies(call("send", to="bob"))
    (approval,) = park(project, "approve", approval)
    model.replies("Second.", "Both.", "Done.")
    report = project.json("reject", approval)
    assert (report["output"], report["input_tokens"], effects(project)) == ("Done.", 90, ["slow", "ann"])
    assert model.said("tool", -2) == ["First.", "Second."]
    assert model.said("tool") == ["Both."]
    project.axon("verify")


def test_under_a_plain_script_an_approval_stops_the_run(project, model):
    project.script("await axon.request('Go')")
    model.replies(hand(), call("send", to="ann"))
    assert "DURABLE" in project.axon("run", "-s", "main", code=5).stderr
    assert effects(project) == []


def test_a_killed_sub_agent_goes_on_from_where_it_was(project, model):
    project.tool(TOOLS.replace("async def hold", '@axon.tool(effect="none")\n    async def hold'))
    model.replies(hand(), call("slow"), call("hold"))
    process = project.spawn("run")
    wait_until(lambda: len(model.requests) == 3 and project.types().count("capsule:call") == 3)
    process.kill()
    process.wait()
    project.write("go", "")
    model.replies("Worked.", "Done.")
    assert project.axon("resume", project.json("runs")[0]["id"].partition(".")[0]).stdout == "Done.\n"
    assert effects(project) == ["slow"]
    assert model.said("tool") == ["Worked."]
