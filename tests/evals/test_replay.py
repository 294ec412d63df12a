"""`axon eval --replay`: real past runs, run again with no effect."""

import asyncio
import re
import threading

import pytest

import axon
from axon.testing import Client, call
from tests.support.evals import MAIL, lines
from tests.support.manual import write_files
from tests.support.paths import REPOSITORY
from tests.support.provider import Response, chat_response, error
from tests.support.server import AUTH, bearer

SETTINGS = """
    tools = ["send_email", "look_up"]
    [policy]
    allow = ["send_email"]
    [prices]
    "chat/m" = { input = 1000.0, output = 2000.0 }
    "chat/new" = { input = 250.0, output = 500.0 }
"""
ASKS = "DURABLE = True\nasync def main(text: str):\n    return (await axon.request(text)).text"


@pytest.fixture(autouse=True)
def mail(project):
    project.tool(MAIL)
    project.settings(SETTINGS)


def last(body, role="user"):
    return next((each["content"] for each in reversed(body["messages"]) if each["role"] == role), None)


async def record(project, texts):
    """Runs the script `main` for real on each text, and returns the ids of the runs."""
    async with project.open():
        return [(await axon.scripts.request("main", {"text": text})).run_id for text in texts]


@pytest.mark.stores
async def test_fifty_runs_that_sent_mail_are_replayed_on_another_model_and_send_none(project, model):
    def reply(body):
        number = int(last(body))
        differs = body["model"] == "new" and number % 10 == 0
        if receipt := last(body, "tool"):
            return f"{'Mailed' if differs else 'Sent'} {receipt}"
        return call("send_email", to=f"user{number}", body="Hey" if differs else "Hello")

    model.always = reply
    project.script(ASKS)
    ids = await record(project, map(str, range(50)))
    sent = lines(project, "sent.txt")

    report = project.json("eval", "--replay", "main", "--model", "chat/new")

    assert len(sent) == 50
    assert lines(project, "sent.txt") == sent
    assert [body["model"] for body in model.requests] == ["m"] * 100 + ["new"] * 100
    assert [each["original_id"] for each in report["results"]] == ids
    assert (report["changed"], report["failed"]) == (ids[::10], [])
    tenth = report["results"][10]
    assert (tenth["before"]["output"], tenth["after"]["output"]) == ('Sent {"number":11}', 'Mailed {"number":11}')
    assert tenth["calls"] == [
        {
            "name": "kit.send_email",
            "args": {"to": "user10", "body": "Hey"},
            "handling": "substituted",
            "recorded_args": {"to": "user10", "body": "Hello"},
        }
    ]
    assert [report["cost"][when]["cost_usd"] for when in ("before", "after")] == pytest.approx([2, 0.5])
    assert report["cost_usd"] == pytest.approx(0.5)
    assert {run["id"] for run in project.json("runs", "--limit", 200)} == {*ids}
    assert [run["id"] for run in project.json("runs", "--evals")] == [report["run_id"]]
    project.axon("verify")


async def test_the_manuals_example_prints_what_the_manual_shows(project, model):
    (project.root / "src/tools/kit.py").unlink()
    project.settings(SETTINGS.replace('tools = ["send_email", "look_up"]', ""))
    write_files(project, "evals-replay.md")
    answers = {("m", "bo"): "Refunds take 5 days.", ("new", "bo"): "Refunds take a week."}
    model.always = lambda body: answers.get((body["model"], last(body)), "Yes.")
    async with project.open():
        for name in ("old", "al", "bo", "cy"):
            await axon.scripts.request("answer", {"customer": f"{name}@example.com", "question": name})

    shown = project.axon("eval", "--replay", "answer", "--last", 3, "--model", "chat/new").stdout

    for number, id in enumerate(re.findall(r"run_\w+", shown), 1):
        shown = shown.replace(id, f"run_{number}")
    assert f"```text\n{shown}```" in (REPOSITORY / "docs/evals-replay.md").read_text()
    assert len(lines(project, "outbox.txt")) == 4


@pytest.mark.stores
async def test_a_turn_is_replayed_as_its_principal_on_its_history_and_is_erased_with_it(project, model):
    project.settings(f"{SETTINGS}\n    [memory]\n    enabled = true")
    model.always = "Noted"
    async with project.open():
        for name in ("bob", "ann"):
            with axon.acting_as(name, context={"tenant": "acme"}):
                await axon.request(f"{name} is first", thread="chat", from_user=True)
                await axon.request(f"{name} is second", thread="chat", from_user=True)

    def reply(body):
        if last(body).startswith("<text-"):
            return '{"reason": "Fine.", "passed": true}'
        is_anns_second = last(body) == "ann is second" and not last(body, "tool")
        return call("look_up", order="A1") if is_anns_second else f"Heard that {last(body)}"

    model.always = reply
    report = project.json("eval", "--replay", "default", "--judge", "It is kind.")

    (request, _) = [body for body in model.requests[4:] if last(body) == "ann is second"]
    assert [each["content"] for each in request["messages"][-3:]] == ["ann is first", "Noted", "ann is second"]
    assert "**Task:** ann is second" not in request["messages"][0]["content"]
    assert lines(project, "looked.txt") == ["A1 for ann of acme"]
    assert [each["handling"] for each in report["results"][3]["calls"]] == ["ran"]
    async with project.open():
        with axon.acting_as("bob"):
            assert len(await axon.threads.list()) == 1
            assert len(await axon.threads.messages("chat")) == 4
            await axon.threads.delete("chat")
    assert project.sql("SELECT count(*) FROM entries WHERE payload LIKE '%bob is%'") == [(0,)]
    assert project.sql("SELECT count(*) FROM entries WHERE payload LIKE '%Heard that ann is%'") != [(0,)]
    project.axon("erase", "--principal", "ann")
    assert project.sql("SELECT id FROM runs") == [(report["run_id"],)]
    assert project.sql("SELECT count(*) FROM entries WHERE payload LIKE '%ann is%'") == [(0,)]
    project.axon("verify")


async def test_steps_events_and_answers_come_from_the_log_and_a_new_step_fails(project):
    script = """
        import asyncio

        DURABLE = True

        def note(text):
            with open(axon.root / "notes.txt", "a") as file:
                file.write(text + "\\n")
            return (text, 1)

        async def main():
            noted = await axon.step("note", note, "one")
            event = await axon.receive("go")
            await axon.send("done")
            answer = await axon.ui.ask("Sure?", ["yes", "no"], park=True)
            await axon.sleep(0.01)
            await asyncio.sleep(0.02)
            print(noted, event, answer.selected, await axon.prompt("p"), (await send_email("ann", "hi")).number)
    """
    project.script(script)
    project.prompt("old")
    async with project.open():
        await axon.send("go", 7)
        with pytest.raises(axon.Parked) as parked:
            await axon.scripts.request("main")
    project.axon("answer", parked.value.waits[0].id, "no")
    project.prompt("new")
    project.script(script.replace("0.01", '"3d"').replace("0.02", "3600"))

    (result,) = project.json("eval", "--replay", "main")["results"]
    project.script(script.replace('"one"', '"two"'))
    failure = project.axon("eval", "--replay", "main", code=1).stdout

    assert result["before"]["printed"] == "('one', 1) 7 no old 1\n"
    assert result["after"]["printed"] == "('one', 1) 7 no new 1\n"
    assert "A replay runs no step" in failure
    assert (lines(project, "notes.txt"), lines(project, "sent.txt")) == (["one"], ["ann: hi"])
    assert project.sql("SELECT count(*) FROM events WHERE name = 'done'") == [(1,)]


async def test_a_write_that_is_new_fails_its_replay_and_one_that_is_dropped_is_reported(project, model):
    project.script(ASKS)
    mail = call("send_email", to="ann", body="hi")
    model.replies(mail, "Done", "Done")
    dropped, added = await record(project, ["drop", "add"])
    model.always = lambda body: mail if last(body) == "add" else "Done"

    report = project.json("eval", "--replay", "main", code=1)

    assert (report["changed"], report["failed"]) == ([], [added])
    assert [(each["original_id"], each["calls"][0]["handling"]) for each in report["results"]] == [
        (dropped, "omitted"),
        (added, "refused"),
    ]
    assert report["cost"]["n"] == 1
    assert lines(project, "sent.txt") == ["ann: hi"]


async def test_a_script_that_is_not_durable_needs_run_code_even_below_a_durable_one(project):
    project.script("DURABLE = True\nasync def main():\n    await axon.scripts.request('plain')")
    project.script("print(open(axon.root / 'ran.txt', 'a', buffering=1).write('ran\\n'), '\\x1b[2J')", "plain")
    project.axon("run", "-s", "main")

    assert "pass --run-code" in project.axon("eval", "--replay", "plain", code=2).stderr
    assert "pass --run-code" in project.axon("eval", "--replay", "main", code=1).stdout
    assert lines(project, "ran.txt") == ["ran"]
    assert "1 the same" in project.axon("eval", "--replay", "plain", "--run-code").stdout
    assert lines(project, "ran.txt") == ["ran", "ran"]


async def test_the_judge_compares_old_and_new_outputs(project, model):
    project.script(ASKS)
    model.always = lambda body: f"rude {last(body)}"
    ids = await record(project, [*"012345", "same", "odd"])

    def reply(body):
        text = last(body)
        if body["model"] == "new":
            return "rude same" if text == "same" else f"kind {text}"
        if "kind odd" in str(body):
            return "No idea"
        return f'{{"reason": "So it is.", "passed": {str("kind" in text).lower()}}}'

    model.always = reply
    shown = project.axon("eval", "--replay", "main", "--model", "chat/new", "--judge", "It is polite.").stdout

    assert "Judge: 0 of 7 passed before, 6 now" in shown
    assert "p = 0.031. It is better." in shown
    assert "Models: chat/m before, chat/new now" in shown
    assert "the judge gave no verdict: 1\n  The judge's first error: " in shown
    assert re.findall(r"(run_\w+), replayed as \w+: fixed", shown) == ids[:6]
    assert sum("rude same" in last(body) for body in model.requests) == 1


async def test_a_batch_that_is_out_of_budget_or_killed_resumes_with_the_rest(project, model):
    project.script(ASKS)
    model.always = "Old"
    ids = await record(project, "012345")
    model.always = "New"
    stopped = project.json("eval", "--replay", "main", "--concurrency", 1, "--max-tokens", 30, code=4)
    reached = threading.Event()

    def stall_at_four(body):
        if last(body) != "4" or reached.is_set():
            return "New"
        reached.set()
        return Response([model.closing, *chat_response(["Late"], 0).parts])

    model.always = stall_at_four
    process = project.spawn("resume", stopped["run_id"], "--max-tokens", 1000)
    assert await asyncio.to_thread(reached.wait, 30)
    process.kill()
    process.communicate()
    report = project.json("resume", stopped["run_id"])

    assert report["changed"] == ids
    assert [last(body) for body in model.requests[6:]] == [*"0123445"]
    assert report["input_tokens"] + report["output_tokens"] == 6 * 15


async def test_mistakes_are_found_before_any_token_is_spent(project, model):
    project.script(ASKS)
    project.script("DURABLE = True", "unused")
    model.replies("Fine")
    await record(project, ["one"])

    def refusal(*words):
        return project.axon("eval", "--replay", *words, code=2).stderr

    assert "Did you mean 'main'?" in refusal("mian")
    assert "no finished run of 'unused'" in refusal("unused")
    assert "the price of chat/free is unknown" in refusal("main", "--model", "chat/free", "--max-cost", 1)
    assert len(model.requests) == 1


async def test_sub_agents_code_mode_and_named_threads_replay_unchanged_with_no_effect(project, model):
    project.write("src/agents/boss.toml", 'sub_agents = ["coder"]')
    project.write("src/agents/coder.toml", 'tools = ["send_email"]\nmode = "code"')
    project.script(
        """
        DURABLE = True

        async def main(text: str):
            await axon.request(text, agent="boss", thread="desk")
            return (await axon.request("Count", agent="boss", thread="desk", output=list[int])).output
        """
    )

    def reply(body):
        final = body["messages"][-1]
        if final["role"] == "tool":
            return final["content"]
        if final["content"].startswith("Count"):
            return f"[{len(body['messages'])}]"
        if final["content"] == "Mail":
            return call("run_code", code="await send_email(to='ann', body='hi')")
        return call("call_agent", agent="coder", task="Mail")

    model.always = reply
    await record(project, ["one", "two"])
    real_entries = project.sql("SELECT seq FROM threads WHERE name = 'desk'")

    for name, count in (("main", 2), ("boss", 4), ("coder", 2)):
        results = project.json("eval", "--replay", name)["results"]
        assert [(each["status"], each["calls"]) for each in results] == [("same", [])] * count

    assert lines(project, "sent.txt") == ["ann: hi"] * 2
    assert project.sql("SELECT seq FROM threads WHERE name = 'desk'") == real_entries


async def test_only_the_operator_can_open_a_replay(project, model):
    project.write("server/auth.py", AUTH)
    model.always = "Fine"
    async with project.open():
        with axon.acting_as("ann"):
            real = await axon.request("Hello", thread="chat", from_user=True)
    replay_id = project.json("eval", "--replay", "default")["results"][0]["replay_id"]

    async with project.open() as opened, Client(opened) as operator, Client(opened, bearer("user-ann")) as ann:
        thread_id = (await operator.get(f"/_axon/runs/{replay_id}")).json()["thread_id"]
        for path in (f"runs/{replay_id}", f"runs/{replay_id}/entries", f"threads/{thread_id}"):
            assert (await ann.get(f"/_axon/{path}")).status_code == 404
        for client in (operator, ann):
            assert [each["id"] for each in (await client.get("/_axon/runs")).json()["items"]] == [real.run_id]
            assert [each["id"] for each in (await client.get("/_axon/threads")).json()["items"]] == [real.thread_id]


async def test_an_ordinary_run_imports_nothing_of_evals(project, model):
    project.settings("[memory]\nenabled = true")
    project.script(
        """
        import sys
        DURABLE = True
        await axon.sleep(0)
        await axon.send("news")
        await axon.ui.ask("Sure?", ["yes"])
        await axon.request("Go")
        print([name for name in sys.modules if name.startswith("axon.") and "eval" in name])
        """
    )
    model.replies("Fine")

    assert project.axon("run", "-s", "main").stdout == "[]\n"


async def test_an_original_that_met_an_outage_is_no_evidence_for_the_new_model(project, model):
    project.script(ASKS)
    model.always = error(503)
    for text in "0123456":
        with pytest.raises(axon.ProviderError):
            await record(project, [text])
    model.always = '{"reason": "", "passed": true}'

    assert project.json("eval", "--replay", "main", "--judge", "It is polite.")["judged"] is None
