"""`axon.wait`, and proposed calls."""

import asyncio

import pytest

import axon
from axon.testing import call
from tests.support.entries import payloads
from tests.support.processes import wait_until

CI = """
    from dataclasses import dataclass
    from pathlib import Path
    @dataclass
    class Checks:
        state: str
    polls = []
    @axon.tool(effect="read-external")
    def checks(sha: str) -> Checks:
        polls.append(sha)
        if sha == "bad":
            raise ValueError("no such commit")
        return Checks("done" if len(polls) > 2 else "pending")
    @axon.tool(effect="read-local")
    def exists(name: str) -> bool:
        return Path(name).exists()
    @axon.tool(effect="write-local")
    def push() -> dict:
        return {"sha": "abc", "next": [axon.propose(checks, sha="abc")]}
"""


@pytest.fixture
def project(project):
    project.tool(CI, "ci")
    return project


async def test_a_proposed_call_runs_only_when_asked(project):
    project.script(
        """
        async def main():
            (proposed,) = (await push())["next"]
            return await axon.wait(proposed, until=lambda found: found.state == "done", every=0.01)
        """
    )
    result = await project.run()
    assert result.output.state == "done"
    assert [made.tool for made in payloads(result.entries, "capsule:call")] == ["ci.push", *["ci.checks"] * 3]


async def test_a_model_reads_a_proposed_call_and_nothing_runs_it(project, model):
    model.replies(call("push"), "Pushed.")
    assert len(payloads((await project.request()).entries, "capsule:call")) == 1
    assert '"next":[{"tool":"ci.checks","args":{"sha":"abc"}}]' in model.said("tool")[0]


ci = axon.tools.ci
ENDINGS = {
    "deadline": (
        lambda: axon.wait("exists", {"name": "no"}, every=0.01, deadline=0.05),
        axon.DeadlinePassed,
        "result: false",
    ),
    "tool fails": (lambda: axon.wait(ci.checks, {"sha": "bad"}), axon.ToolError, "no such commit"),
    "no until": (lambda: axon.wait(lambda: ci.checks("a")), axon.ConfigError, "neither True nor False"),
    "slow call": (lambda: axon.wait(lambda: asyncio.sleep(60), deadline=0.1), axon.DeadlinePassed, "had not ended"),
    "tool writes": (lambda: axon.wait(ci.push), axon.PolicyDenied, "read-only"),
    "function writes": (lambda: axon.wait(lambda: ci.push()), axon.PolicyDenied, "read-only"),
    "tool was called": (lambda: axon.wait(ci.exists("a")), axon.ConfigError, "not its result"),
    "bad duration": (lambda: axon.wait("exists", every="soon"), axon.ConfigError, "every cannot be 'soon'"),
    "cancelled": (lambda: asyncio.wait_for(axon.wait("exists", {"name": "no"}, every="1h"), 0.1), TimeoutError, None),
}


@pytest.mark.parametrize(("wait", "error", "said"), ENDINGS.values(), ids=ENDINGS)
async def test_a_wait_that_is_not_satisfied_raises(project, wait, error, said):
    async with project.open():
        with pytest.raises(error, match=said):
            await wait()


async def test_a_proposed_call_is_checked_at_once(project):
    async with project.open():
        with pytest.raises(axon.ToolError, match="unknown argument 'shah'"):
            axon.propose("checks", shah="a")


def test_a_durable_wait_goes_on_after_a_crash_and_is_not_repeated(project):
    project.settings('policy.ask = ["push"]')
    project.script("""
        DURABLE = True
        print(await axon.wait(exists, {"name": "flag"}, every=0.05))
        await push()
    """)
    process = project.spawn("run", "-s", "main")
    wait_until(lambda: project.json("runs"))
    wait_until(lambda: "capsule:result" in project.types())
    process.kill()
    process.wait()
    flag = project.write("flag", "")
    report = project.json("resume", project.json("runs")[0]["id"], code=5)
    flag.unlink()
    assert project.json("approve", *report["approvals"])["stdout"] == "True\n"
