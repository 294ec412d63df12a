"""The ways to carry a run on: the commands, the control API and `Project`."""

import pytest

import axon
from tests.support.approvals import TOOLS, effects, park
from tests.support.server import AUTH, bearer

# Each of these kills its process once it has had its effect.
CUT_OFF = """
    import os, signal
    from dataclasses import dataclass

    @dataclass
    class Receipt:
        number: int

    def _pay_and_die():
        with open("effects", "a") as file:
            file.write("paid ")
        os.kill(os.getpid(), signal.SIGKILL)

    def pay() -> Receipt: _pay_and_die()
    def tip() -> None: _pay_and_die()
"""
CATCHES = """
    DURABLE = True
    async def main():
        try:
            return await axon.step("read", lambda: open("data.txt").read())
        except OSError:
            return "missing"
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.settings('[policy]\nallow = ["pay", "tip"]')
    project.tool(TOOLS)
    project.tool(CUT_OFF, "bank")


def cut_off(project, expression="(await pay()).number"):
    """Returns the approval that asks whether to repeat a call."""
    project.script(f"DURABLE = True\nasync def main(): return {expression}")
    project.axon("run", "-s", "main", code=-9)
    (id,) = park(project, "resume", project.json("runs")[0]["id"])
    return id


def test_a_call_that_is_marked_as_done_is_not_repeated(project):
    id = cut_off(project)
    assert f"axon approve {id} --done" in project.axon("approvals").stdout

    assert project.axon("approve", id, "--done", "--result", '{"number": 7}').stdout == "7\n"
    assert effects(project) == ["paid"]
    assert "marked as done" in project.axon("approvals", "--all").stdout


async def test_a_result_that_does_not_fit_stores_nothing(project):
    id = cut_off(project)
    assert "--result takes JSON" in project.axon("approve", id, "--done", "--result", "seven", code=2).stderr
    async with project.open() as opened:
        with pytest.raises(axon.AxonError, match="returns a value"):
            await opened.approve(id, done=True)
        with pytest.raises(axon.AxonError, match="cannot return"):
            await opened.approve(id, done=True, result={"number": "seven"})
        with pytest.raises(axon.AxonError, match="only for a call that is marked as done"):
            await opened.approve(id, result={"number": 7})

    assert "capsule:decision" not in project.types()


async def test_a_tool_that_returns_nothing_needs_no_result(project):
    id = cut_off(project, "[await tip()]")
    async with project.open() as opened:
        assert (await opened.approve(id, done=True)).output == [None]


def test_a_plain_script_that_was_cut_off_needs_a_result_of_its_own_type(project):
    project.script("async def main() -> int: return (await pay()).number", "plain")
    id = cut_off(project, "(await axon.scripts.request('plain')).output")

    assert "cannot return" in project.axon("approve", id, "--done", "--result", "[]", code=2).stderr
    assert project.axon("approve", id, "--done", "--result", "7").stdout == "7\n"


def test_a_call_that_has_not_run_cannot_be_marked_as_done(project):
    (id,) = park(project)

    assert "has not run" in project.axon("approve", id, "--done", "--result", '"x"', code=2).stderr


def test_a_call_is_marked_as_done_over_http(project):
    id = cut_off(project)
    server = project.serve()
    path = f"/_axon/approvals/{id}"
    assert server.get("/_axon/approvals").json()["items"][0]["repeat"]
    assert server.post(f"{path}/approve", json={"done": True}).status_code == 400
    assert server.post(f"{path}/reject", json={"done": True}).status_code == 400

    assert server.post(f"{path}/approve", json={"done": True, "result": {"number": 7}}).json()["output"] == 7


def test_a_failed_script_says_how_to_resume_it(project):
    project.script("DURABLE = True\nprint(typo)")

    said = project.axon("run", "-s", "main", code=1).stderr

    assert f"reusing the finished work: axon resume {project.json('runs')[0]['id']}" in said


def test_retry_failed_retries_what_the_script_caught(project):
    project.script(CATCHES)
    run_id = project.json("run", "-s", "main")["run_id"]
    project.write("data.txt", "found")

    assert project.axon("resume", run_id, "--retry-failed").stdout == "found\n"


def test_check_names_the_runs_that_would_stop_and_writes_nothing(project):
    for name in ("kept", "edited"):
        project.script("DURABLE = True\nawait send('ann')", name)
        park(project, "run", "-s", name)
    project.script("# A comment.\nDURABLE = True\nawait send('ann')", "kept")
    project.script("DURABLE = True\nawait send('bob')", "edited")
    entries = project.types()

    kept, edited = project.json("resume", "--check", code=1)

    assert (kept["ok"], edited["ok"]) == (True, False)
    assert "bob" in edited["error"]
    assert "would go on" in project.axon("resume", "--check", kept["run_id"]).stdout
    assert project.types() == entries


def test_check_sees_a_run_whose_process_was_killed(project):
    project.script("DURABLE = True\nawait pay()")
    project.axon("run", "-s", "main", code=-9)
    entries = project.types()

    assert [run["ok"] for run in project.json("resume", "--check")] == [True]
    assert project.types() == entries


def test_resume_explains_options_that_do_not_go_together(project):
    assert "Name a RUN" in project.axon("resume", code=2).stderr
    assert "does not go with --force" in project.axon("resume", "--check", "--force", code=2).stderr


def test_max_cost_needs_a_price(project):
    assert "price of chat/m is unknown" in project.axon("run", "-p", "Go", "--max-cost", "1", code=2).stderr


def test_max_cost_stops_a_script_and_a_larger_one_finishes_it(project, model):
    project.settings('[prices]\n"chat/m" = { input = 1000000.0, output = 1000000.0 }')
    project.script("DURABLE = True\nfor word in 'ab':\n    print((await axon.request(word)).text)")
    model.replies("one", "two")
    run_id = project.json("run", "-s", "main", "--max-cost", "0.5", code=4)["run_id"]

    assert project.json("resume", run_id, "--max-cost", "1000000")["stdout"] == "one\ntwo\n"


def test_the_operator_resumes_a_run_over_http(project):
    project.write("server/auth.py", AUTH)
    project.script(CATCHES)
    server = project.serve()
    run_id = server.post("/_axon/runs", json={"script": "main"}).json()["run_id"]
    path = f"/_axon/runs/{run_id}/resume"
    project.write("data.txt", "found")
    assert server.post(path, json={}, headers=bearer("user-ann")).status_code == 403
    assert server.post(path, json={"max_cost": -1}).status_code == 400
    assert server.post(path, json={"check": True}).status_code == 409
    assert server.post(path, json={}).status_code == 409
    assert server.post("/_axon/runs/run_none/resume", json={}).status_code == 404
    assert "/_axon/runs/{id}/resume" in server.get("/_axon/openapi.json").json()["paths"]

    assert server.post(path, json={"retry_failed": True}).json()["output"] == "found"


def test_a_resume_over_http_need_not_be_waited_for(project):
    project.script("DURABLE = True\nprint(typo)")
    server = project.serve()
    run_id = server.post("/_axon/runs", json={"script": "main"}).json()["run_id"]
    project.script("DURABLE = True\nawait hold()")

    response = server.post(f"/_axon/runs/{run_id}/resume", json={"wait": False})

    assert (response.status_code, response.json()["status"]) == (202, "running")
    project.write("go", "")
