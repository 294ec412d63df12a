"""Stored approvals: parking, deciding and going on."""

import getpass
import time

import pytest

import axon
from tests.support.approvals import TOOLS, effects, park
from tests.support.entries import kinds
from tests.support.processes import wait_until
from tests.support.provider import call
from tests.support.server import AUTH, bearer

pytestmark = pytest.mark.stores


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)
    project.write("effects", "")


def test_a_turn_parks_and_goes_on_in_another_process(project, model):
    model.replies([call("send", to="ann"), call("slow")], "Sent.")
    done = project.axon("run", "-p", "Go", "--thread", "t", code=5)
    (approval,) = project.json("approvals")
    assert f"axon approve {approval['id']}" in done.stderr
    assert 'kit.send {"to":"ann"}' in done.stderr
    assert effects(project) == ["slow"]
    assert approval["id"] in project.axon("run", "-p", "More", "--thread", "t", code=1).stderr
    assert project.axon("approve", approval["id"], "--reason", "fine").stdout == "Sent.\n"
    assert effects(project) == ["slow", "ann"]
    assert model.said("tool") == ["ann", "slow"]
    assert model.said("user") == ["Go"]
    (decided,) = project.json("approvals", "--all")
    assert decided["status"] == "approved"
    assert decided["decided_by"] == getpass.getuser()
    assert decided["reason"] == "fine"
    assert "already approved" in project.axon("reject", approval["id"], code=1).stderr
    assert "no approval 'ap_1'" in project.axon("approve", "ap_1", code=2).stderr


def test_a_rejection_is_a_denial(project, model):
    model.replies(call("send", to="ann"), "I may not.")
    (id,) = park(project, "run")
    assert project.axon("reject", id, "--reason", "too rude", "--by", "kim").stdout == "I may not.\n"
    assert model.said("tool") == ["Error: kit.send is denied by a rejection from kim: too rude"]
    (id,) = park(project)
    assert project.json("reject", id)["status"] == "rejected"
    assert effects(project) == []


def test_two_gated_calls_and_only_the_second_is_answered(project, model):
    model.replies([call("send", to="ann"), call("slow"), call("send", to="bob")], "Done.")
    first, second = park(project, "run")
    assert park(project, "approve", second) == [first]
    assert effects(project) == ["slow", "bob"]
    report = project.json("approve", first)
    assert report["output"] == "Done."
    assert report["tool_calls"] == 3
    assert effects(project) == ["slow", "bob", "ann"]


def test_consent_covers_one_call_with_those_arguments(project, model):
    model.replies(call("send", to="a"), call("send", to="b"), call("send", to="b"))
    (id,) = park(project, "run")
    (id,) = park(project, "approve", id)
    assert effects(project) == ["a"]
    park(project, "approve", id)
    assert effects(project) == ["a", "b"]


def test_twenty_approvers_at_once_run_the_call_once(project):
    (id,) = park(project)
    approvers = [project.spawn("approve", id) for _ in range(20)]
    outcomes = sorted(
        (process.wait(), process.stdout.read(), "already approved" in process.stderr.read()) for process in approvers
    )
    assert outcomes == [(0, "ann\n", False)] + [(1, "", True)] * 19
    assert effects(project) == ["ann"]


def test_policy_is_checked_again(project):
    (id,) = park(project)
    project.settings('policy.deny = ["send"]')
    assert "deny 'send'" in project.axon("approve", id, code=1).stderr
    assert effects(project) == []


async def test_an_embedding_program_approves_and_the_requests_options_still_hold(project, model):
    model.replies(call("send", to="ann"), call("slow"), "Done.")
    with pytest.raises(axon.ApprovalRequired) as parked:
        await project.request(policy={"deny": ["slow"]}, model="claude/m")
    async with project.open() as opened:
        assert (await opened.approve(*parked.value.approvals)).text == "Done."
    assert effects(project) == ["ann"]
    assert model.paths == ["/v1/messages"] * 3


def test_a_decision_reaches_a_run_that_is_still_going(project):
    project.script("""
        import asyncio
        DURABLE = True
        async def main(): return await asyncio.gather(send('ann'), hold())
    """)
    owner = project.spawn("run", "-s", "main")
    (approval,) = wait_until(lambda: project.json("approvals"))
    approver = project.spawn("approve", approval["id"])
    wait_until(lambda: effects(project))
    project.write("go", "")
    assert owner.communicate()[0] == approver.communicate()[0] == '["ann",null]\n'
    assert owner.returncode == 0
    assert approver.returncode == 0
    assert effects(project) == ["ann"]


def test_a_durable_script_cannot_catch_the_pause(project):
    project.script("""
        DURABLE = True
        print("before")
        try:
            await send("ann")
        except Exception:
            await slow()
        finally:
            print("leaving")
            await slow()
    """)
    (id,) = park(project, "run", "-s", "main")
    assert effects(project) == []
    assert project.axon("approve", id).stdout == "leaving\n"
    assert effects(project) == ["ann", "slow"]


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        ("await send('ann')", "set DURABLE = True in the script 'main'"),
        ("DURABLE = True\nawait axon.scripts.request('plain')", "in the script 'plain'"),
        ("DURABLE = True\nawait axon.step('s', lambda: send('ann'))", "not from inside a tool, a step"),
    ],
)
def test_nothing_is_stored_where_no_resume_could_find_its_way(project, script, remedy):
    project.script(script)
    project.script("await send('ann')", "plain")
    assert remedy in project.axon("run", "-s", "main", code=5).stderr
    assert project.json("approvals") == []
    assert effects(project) == []


def test_cancel_voids_the_approval_and_frees_the_thread(project, model):
    model.replies(call("send", to="ann"), "Fine.")
    (id,) = park(project, "run", "--thread", "t")
    assert project.json("cancel", project.json("runs")[0]["id"])["status"] == "cancelled"
    assert "void" in project.axon("approve", id, code=1).stderr
    project.axon("run", "--thread", "t")
    assert model.said("tool") == ["Error: Not run: it needs approval."]
    assert "gone on without it" in project.axon("resume", project.json("runs")[1]["id"], code=1).stderr


def test_notify_runs_once_the_approval_is_stored(project):
    project.settings('approvals.notify = "tell"')
    project.script(
        """
        import subprocess, sys
        async def main(approval_id: str, args: dict):
            print("not for the job's output")
            listed = subprocess.check_output([sys.executable, "-m", "axon", "approvals"], text=True)
            open("told", "w").write(f"{approval_id in listed} {args}")
        """,
        "tell",
    )
    assert project.axon("call", "send", "--to", "ann", code=5).stdout == ""
    assert (project.root / "told").read_text() == "True {'to': 'ann'}"
    project.script("await send('boss')", "tell")
    assert "The notify script failed" in project.axon("call", "send", "--to", "ann", code=5).stderr
    assert len(project.json("approvals")) == 2


def test_a_slow_notify_script_is_stopped_and_the_approval_stands(project):
    project.settings('approvals.notify = "tell"')
    project.script(
        """
        import asyncio
        await asyncio.sleep(600)
        """,
        "tell",
    )
    project.script(
        """
        DURABLE = True
        from axon.runtime.parked import notify
        notify.NOTIFY_SECONDS = 0.2
        await send('ann')
    """
    )
    said = project.axon("run", "-s", "main", code=5).stderr
    assert "stopped after 0.2 s" in said
    assert "--timeout" not in said
    assert len(project.json("approvals")) == 1


def test_an_approval_expires(project):
    project.settings('approvals.expires = "0.1s"')
    project.script("""
        DURABLE = True
        try:
            await send('ann')
        except axon.Rejected as error:
            print(error.rule)
    """)
    (id,) = park(project, "run", "-s", "main")
    time.sleep(0.1)
    assert "already rejected by expiry" in project.axon("approve", id, code=1).stderr
    assert project.axon("resume", "--due").stdout == "Nobody decided in time.\n"
    assert project.axon("resume", "--due").stdout == ""
    assert effects(project) == []
    park(project, "run", "-s", "main")
    server = project.serve()
    wait_until(lambda: len(server.get("/_axon/runs?status=succeeded").json()["items"]) == 2)


def test_approvals_over_http_outlive_a_restart_and_keep_the_principal(project, model):
    project.write("server/auth.py", AUTH)
    project.tool("def whose(): return axon.principal", "who")
    model.replies(call("send", to="ann"), call("whose"), "Done.")
    ann = bearer("user-ann")
    server = project.serve()
    paused = server.entries("/api/chat", {"message": "Go", "thread": "t"}, headers=ann)[-1]
    (id,) = paused["payload"]["approvals"]
    assert paused["type"] == "pathway:paused"
    assert "kit.send" not in str(paused)
    server.close()
    server = project.serve()
    conflict = server.post("/api/chat", json={"message": "More", "thread": "t"}, headers=ann)
    assert conflict.status_code == 409
    assert id in conflict.json()["error"]
    assert [item["args"] for item in server.get("/_axon/approvals").json()["items"]] == [{"to": "ann"}]
    assert server.post(f"/_axon/approvals/{id}/approve", headers=ann).status_code == 404
    assert server.post("/_axon/approvals/ap_1/approve").status_code == 404
    assert server.post(f"/_axon/approvals/{id}/approve", json={"by": "kim"}).json()["output"] == "Done."
    assert server.post(f"/_axon/approvals/{id}/reject").status_code == 409
    assert model.said("tool") == ["ann", "ann"]
    rest = server.entries("/api/chat", {}, headers=ann | {"Last-Event-ID": paused["id"]})
    assert kinds(rest) == ["pathway:start", "axon:agent:message", "pathway:complete"]
