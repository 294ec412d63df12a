"""`axon eval NAME`: scores, comparisons, the options for CI, and resuming."""

import csv
import json
import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from axon.testing import call
from tests.support.evals import MAIL, lines
from tests.support.manual import write_files
from tests.support.paths import REPOSITORY
from tests.support.processes import wait_until
from tests.support.provider import STALL, Response, error
from tests.support.server import AUTH, bearer

ECHO = """
    async def run(case):
        return (await axon.request(case["input"])).text

    def score_correct(case, output) -> bool:
        return output == case["input"]
"""


def write_eval(project, count, code=ECHO):
    cases = (json.dumps({"id": f"c{number}", "input": str(number)}) for number in range(count))
    project.write("evals/e.jsonl", "\n".join(cases))
    project.write("evals/e.py", f'    CASES = "e.jsonl"\n{code}')


def asked(body):
    return body["messages"][-1]["content"]


def wrong_on(**numbers_by_model):
    """A reply that repeats the number it is asked, unless that is one of its model's."""
    return lambda body: "?" if int(asked(body)) in numbers_by_model.get(body["model"], ()) else asked(body)


def test_each_kind_of_score_and_of_failure_is_counted(project, model):
    project.settings('[eval]\njudge_model = "chat/referee"\n[prices]\n"chat/m" = { input = 1000, output = 1000 }')
    project.write("evals/_shared.py", "def score_length(output):\n    return len(output)")
    scorers = """
    from ._shared import score_length

    def score_once(result):
        return result.usage.tokens == 15 and [entry.type for entry in result.entries].count("engine:reply") == 1

    async def score_polite(_, output):
        return await axon.judge("It is polite.", output)

    def score_buggy(output):
        return "fine" if output == "0" else 1 / int(output) > 0
    """
    write_eval(project, 4, ECHO + scorers)

    def reply(body):
        if body["model"] == "referee":
            return "Hmm." if ">\n1\n<" in body["messages"][1]["content"] else '{"reason": "", "passed": true}'
        return {"2": "222", "3": error(400, "No such thing")}.get(asked(body), asked(body))

    model.always = reply
    report = project.json("eval", "e")

    (result,) = report["results"]
    counts = {name: (score["mean"], score["n"], score["unscored"]) for name, score in result["scores"].items()}
    assert counts == {
        "correct": (0.5, 4, 0),
        "length": (1.25, 4, 0),
        "once": (0.75, 4, 0),
        "polite": (pytest.approx(2 / 3), 3, 1),
        "buggy": (0.5, 4, 0),
    }
    assert (result["failed"], result["tokens"], result["cost_usd"]) == (1, 45, pytest.approx(0.045))
    first, *_, last = report["attempts"]
    assert "score_buggy gave 'fine'" in first["problems"]["buggy"]
    assert "No such thing" in last["error"]
    assert "No such thing" in project.axon("trace", last["run_id"]).stdout
    assert project.json("runs") == []


def test_two_models_are_compared_on_the_same_cases(project, model):
    write_eval(project, 20)
    model.always = wrong_on(old=range(10), new=[0, 19])
    report = project.json("eval", "e", "--model", "chat/old", "--model", "chat/new")

    assert [(each["model"], each["scores"]["correct"]["mean"]) for each in report["results"]] == [
        ("chat/old", 0.5),
        ("chat/new", 0.9),
    ]
    comparison = report["comparison"]["correct"]
    assert (comparison["fixed"], comparison["broken"]) == ([f"c{number}" for number in range(1, 10)], ["c19"])
    assert (comparison["difference"], comparison["p"], comparison["verdict"]) == (0.4, 22 / 1024, "better")
    assert "Pass --model chat/old or" in project.axon("eval", "e", "--against", report["run_id"], code=2).stderr


def test_a_model_under_test_reaches_scripts_and_agents_but_not_the_judge(project, model):
    project.script("async def main():\n    return (await axon.request('Go', agent='helper')).text")
    project.write("src/agents/helper.toml", "")
    code = """
    async def run(case):
        return (await axon.scripts.request("main")).output

    async def score_polite(output):
        return await axon.judge("It is polite.", output)
    """
    write_eval(project, 1, code)
    model.always = '{"reason": "", "passed": true}'
    project.axon("eval", "e", "--model", "chat/a", "--model", "chat/b", "--repeat", 2)

    assert Counter(body["model"] for body in model.requests) == {"a": 2, "b": 2, "m": 4}


def test_the_table_draws_intervals_and_says_what_could_be_chance(project, model):
    write_eval(project, 10)
    model.always = wrong_on(m=[1, 2])
    before = project.json("eval", "e")["run_id"]
    rows = (project.root / "evals/e.jsonl").read_text().splitlines()
    project.write("evals/e.jsonl", "\n".join(reversed(rows)).replace('"9"', '"99"'))
    model.always = lambda body: "\x1b[2Jno" if asked(body) == "2" else asked(body)
    printed = project.axon("eval", "e", "--against", before).stdout

    assert "correct  chat/m before  0.800  0.490 to 0.943  ··········━━━━━━●━━━·  10" in printed
    assert re.search(r"correct: \+0.111 \(.*\), p = 1. The difference could be chance.", printed)
    assert "That is on the 9 cases with the same fields" in printed
    assert "Fixed (1): c1\n" in printed
    assert re.search(r"c2  run_\S+\n    correct false: \\x1b\[2Jno", printed)


def test_repeats_do_not_pass_for_more_cases(project, model):
    write_eval(project, 3)
    model.always = wrong_on(a=range(3))
    report = project.json("eval", "e", "--model", "chat/a", "--model", "chat/b", "--repeat", 8)

    assert len(model.requests) == 48
    assert report["results"][1]["scores"]["correct"]["n"] == 3
    assert report["comparison"]["correct"]["p"] == 0.25


def test_a_mean_below_its_minimum_fails_the_command_and_the_junit_report(project, model):
    write_eval(project, 10)
    model.always = lambda body: {"1": "<a>\x00\uffff", "2": error(400)}.get(asked(body), asked(body))
    project.axon("eval", "e", "--min", "correct=0.8")
    done = project.axon("eval", "e", "--min", "correct=0.9", "--junit", "out/report.xml", code=1)

    assert "correct has a mean of 0.8 on chat/m, and its minimum is 0.9." in done.stderr
    (suite,) = ElementTree.parse(project.root / "out/report.xml").getroot()
    assert {test.get("name"): test[0].tag for test in suite if len(test)} == {
        "c1": "failure",
        "c2": "error",
        "--min correct=0.9": "failure",
    }
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["11", "2", "1"]


def test_a_minimum_is_not_met_by_the_few_cases_that_a_judge_has_scored(project, model):
    scorers = """
    async def score_polite(output):
        return await axon.judge("It is polite.", output)

    def score_rare(output):
        return True if output == "0" else None
    """
    write_eval(project, 10, ECHO + scorers)

    def reply(body):
        if asked(body).isdigit():
            return asked(body)
        return '{"reason": "", "passed": true}' if ">\n0\n<" in asked(body) else error(400)

    model.always = reply
    report = project.json("eval", "e", "--min", "polite=0.9", "--min", "rare=1", code=1)

    assert report["below_minimum"] == [
        {"model": "chat/m", "score": "polite", "mean": 0.1, "minimum": 0.9, "unjudged": 9}
    ]


def test_failing_never_beats_a_negative_score(project, model):
    write_eval(project, 8, ECHO + "\n    def score_penalty():\n        return -3")
    model.always = lambda body: asked(body) if body["model"] == "a" else error(400)
    report = project.json("eval", "e", "--model", "chat/a", "--model", "chat/b", "--min", "penalty=-10", code=1)

    assert [each["scores"]["penalty"]["mean"] for each in report["results"]] == [-3, -6]
    assert report["comparison"]["penalty"]["verdict"] == "worse"
    assert [each["model"] for each in report["below_minimum"]] == ["chat/b"]


def test_an_outage_fails_its_cases_but_decides_no_comparison(project, model):
    write_eval(project, 12)
    model.always = lambda body: error(503) if body["model"] == "b" and int(asked(body)) > 1 else asked(body)
    printed = project.axon("eval", "e", "--model", "chat/a", "--model", "chat/b").stdout

    assert "chat/b: the provider was unavailable for 10 attempts." in printed
    assert "No case has changed.\n    That is on the 2 cases" in printed


def test_the_report_names_the_models_that_answered(project, model):
    write_eval(project, 1, ECHO.replace('case["input"])', 'case["input"], model="chat/pinned")'))
    model.always = asked

    assert project.json("eval", "e")["results"][0]["model"] == "chat/pinned"
    assert "chat/a: the replies came from chat/pinned." in project.axon("eval", "e", "--model", "chat/a").stdout


def test_no_case_or_scorer_spoils_another(project):
    code = """
    import sys

    async def run(case):
        return sys.exit(3) if case["input"] == "1" else [2, 1]

    def score_sorts(case, output):
        output.sort()
        return bool(case.pop("input"))

    def score_untouched(case, output):
        return output == [2, 1] and "input" in case
    """
    write_eval(project, 2, code)
    first, second = project.json("eval", "e")["attempts"]

    assert first["scores"] == {"sorts": True, "untouched": True}
    assert "run called sys.exit(3)" in second["error"]


def test_a_stopped_eval_leaves_no_old_report_and_notices_a_changed_helper(project, model):
    write_eval(project, 5)
    project.write("evals/_shared.py", "LIMIT = 1")
    old_report = project.write("report.xml", "<testsuites/>")
    model.always = asked
    run_id = project.json("eval", "e", "--max-tokens", 20, "--junit", "report.xml", code=4)["run_id"]
    project.write("evals/_shared.py", "LIMIT = 2")

    assert not old_report.exists()
    assert "have changed since this eval began" in project.axon("resume", run_id, code=1).stderr


def test_a_tool_that_writes_is_faked_or_fails_its_case(project, model):
    project.tool(MAIL)
    model.always = lambda body: "0" if body["messages"][-1]["role"] == "tool" else call("send_email", to="a", body="b")
    project.settings('[policy]\nallow = ["*"]')
    write_eval(project, 1)
    refused = project.json("eval", "e")["attempts"][0]
    write_eval(project, 1, ECHO + '\n    FAKES = {"send_email": {"number": 1}}')
    faked = project.json("eval", "e")["attempts"][0]

    assert "An eval does not run send_email" in refused["error"]
    assert faked["scores"] == {"correct": True}
    assert lines(project, "sent.txt") == []


@pytest.mark.parametrize(
    ("count", "code", "words", "message"),
    [
        (0, ECHO, [], "evals/e.jsonl has no cases"),
        (1, ECHO, ["--min", "corect=0.9"], "has no score 'corect'. Did you mean 'correct'?"),
        (1, ECHO, ["--min", "correct=90%"], "Give a score and a number"),
        (1, ECHO, ["--model", "chat/a", "--model", "nowhere"], "nowhere"),
        (1, ECHO, ["--model", "chat/a", "--max-cost", 1], "the price of chat/a is unknown"),
        (1, ECHO, ["--against", "run_x"], "There is no eval 'run_x'"),
        (1, ECHO, ["--junit", "axon.toml/x.xml"], "--junit cannot write"),
        (1, ECHO, ["--repeat", 10**9], "the limit is 1,000,000"),
        (1, ECHO, ["--last", 3], "--last goes only with --replay"),
        (1, ECHO.replace("def run", "def main"), [], "needs `async def run(case)`"),
        (1, ECHO.replace("score_", "check_"), [], "has no scorer"),
        (1, ECHO.replace("case, output", "case, reply"), [], "score_correct takes 'reply'"),
        (1, ECHO + '    CASES = [{"id": 1}, {"id": 1}]', [], "CASES[1]: the id '1' is also at"),
        (1, ECHO + '    FAKES = {"send": print}', [], "which is no function"),
        (1, ECHO + '    FAKES = {"read_fil": ""}', [], "names no tool 'read_fil'. Did you mean 'read_file'?"),
        (1, ECHO, ["--model", "chat/a", "--model", "zz/a"], "unknown provider 'zz'"),
        (1, ECHO + "    oops", [], "evals/e.py:8: NameError"),
    ],
)
def test_a_mistake_is_found_before_a_token_is_spent(project, model, count, code, words, message):
    write_eval(project, count, code)
    assert message in project.axon("eval", "e", *words, code=2).stderr
    assert model.requests == []


@pytest.mark.stores
def test_a_spent_budget_stops_the_eval_even_if_its_code_catches_that(project, model):
    code = """
    async def run(case):
        try:
            return (await axon.request(case["input"])).text
        except Exception:
            return "unknown"

    def score_correct(case, output):
        return output == case["input"]
    """
    write_eval(project, 10, code)
    model.always = asked
    stopped = project.axon("eval", "e", "--max-tokens", 50, "--min", "correct=2", code=4)
    run_id = re.search(r"axon resume (\S+)", stopped.stderr)[1]
    write_eval(project, 11, code)
    assert "have changed since this eval began" in project.axon("resume", run_id, code=1).stderr
    write_eval(project, 10, code)
    report = project.json("resume", run_id, "--max-tokens", 1000, code=1)

    assert report["results"][0]["scores"]["correct"]["mean"] == 1
    assert len(report["attempts"]) == 10
    assert len(model.requests) < 14


def test_2000_cases_resume_after_a_kill(project, model):
    write_eval(project, 2000)
    answer = wrong_on(m=range(0, 2000, 4))
    model.always = lambda body: answer(body) if int(asked(body)) < 1200 else Response([STALL])
    process = project.spawn("eval", "e")
    wait_until(lambda: len(model.requests) == 1220)
    process.kill()
    process.wait()
    model.always = answer
    report = project.json("resume", project.json("runs", "--evals")[0]["id"])

    score = report["results"][0]["scores"]["correct"]
    assert (score["mean"], score["n"], len(report["attempts"])) == (0.75, 2000, 2000)
    repeated = [int(text) for text, count in Counter(map(asked, model.requests)).items() if count > 1]
    assert sorted(repeated) == list(range(1200, 1220))


def test_a_real_run_becomes_a_case(project, model):
    write_eval(project, 1)
    model.always = asked
    run_id = project.json("run", "-p", "=1+1")["run_id"]
    project.axon("eval", "e", "--add", run_id)
    assert "already" in project.axon("eval", "e", "--add", run_id, code=2).stderr
    table = project.write("evals/e.csv", "input;output;topic\r\na;a;x".encode("utf-16"))
    project.write("evals/sheet.py", f'    CASES = "e.csv"\n{ECHO}')
    said = project.axon("eval", "sheet", "--add", run_id).stdout

    assert project.json("eval", "e")["attempts"][1]["case"] == {"id": run_id, "input": "=1+1", "output": "=1+1"}
    assert "Fill in what the other cases have too: topic." in said
    assert list(csv.reader(table.read_text("utf-16").splitlines(), delimiter=";"))[2] == ["'=1+1", "'=1+1", ""]
    assert project.json("eval", "sheet")["attempts"][1]["case"]["input"] == "=1+1"


def test_a_new_eval_runs_as_it_is_written(project, model):
    model.always = "It is Paris."
    project.axon("new", "eval", "geo/capitals")
    assert project.json("eval", "geo/capitals")["results"][0]["scores"]["correct"]["mean"] == 0.5


@pytest.mark.stores
def test_the_operator_reads_past_evals_over_http(project, model):
    project.write("server/auth.py", AUTH)
    write_eval(project, 4)
    model.always = wrong_on(m=[3])
    finished = project.json("eval", "e")
    stopped = project.json("eval", "e", "--max-tokens", 35, "--concurrency", 1, code=4)["run_id"]
    server = project.serve()

    newest, oldest = server.get("/_axon/evals").json()["items"]
    assert (newest["run_id"], newest["status"], newest["report"]) == (stopped, "failed", None)
    assert oldest["report"]["results"] == finished["results"]
    assert server.get("/_axon/evals?name=other").json()["items"] == []
    path = f"/_axon/evals/{finished['run_id']}"
    page = server.get(f"{path}?limit=3").json()["attempts"]
    rest = server.get(f"{path}?cursor={page['next_cursor']}").json()["attempts"]
    assert [each["output"] for each in page["items"] + rest["items"]] == ["0", "1", "2", "?"]
    assert server.get(f"/_axon/evals/{stopped}").json()["report"]["results"][0]["scores"]["correct"]["n"] == 2
    assert server.get("/_axon/evals/run_x").status_code == 404
    assert {server.get(each, headers=bearer("user-ann")).status_code for each in (path, "/_axon/evals")} == {403}


def test_the_recipe_compares_two_prompts(project, model):
    write_files(project, "recipe-evals.md")
    page = (REPOSITORY / "docs/recipe-evals.md").read_text()
    table = project.write("evals/triage.csv", re.search(r"(?s)```csv\n(.*?)```", page)[1])
    queues = dict(csv.reader(table.read_text().splitlines()[1:]))
    model.always = "It is billing."
    before = project.json("eval", "triage")["run_id"]
    model.always = lambda body: next(queue for ticket, queue in queues.items() if ticket in asked(body))
    comparison = project.json("eval", "triage", "--against", before)["comparison"]

    assert {name: len(each["fixed"]) for name, each in comparison.items()} == {"correct": 20, "one_word": 30}


def test_the_templates_eval_runs(project, model):
    project.axon("init", project.root / "new", "--model", "mock")
    model.always = lambda body: "It is 5,555." if body["messages"][-1]["role"] == "tool" else call("add", a=1, b=2)
    (project.root / "new/axon.toml").write_text((project.root / "axon.toml").read_text())
    scores = project.json("eval", "sums", "-C", "new")["results"][0]["scores"]

    assert (scores["correct"]["mean"], scores["used_tool"]["mean"]) == (0.2, 1)
