"""The manual's recipes, from their own pages, with a scripted model."""

import csv
import hmac
import json
import socketserver
import subprocess
import threading
from email import message_from_bytes, policy

import pytest

import axon
from tests.support.manual import write_files
from tests.support.processes import wait_until
from tests.support.provider import call, error
from tests.support.sandbox import sandboxed


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mail.append(message_from_bytes(data, policy=policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@pytest.fixture
def mail(project):
    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        server.mail = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.write(".env", f"SMTP_HOST=127.0.0.1:{server.server_address[1]}")
        yield server.mail
        server.shutdown()


def commit(repository, message):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], [*who, "commit", "-q", "--allow-empty", "-m", message]):
        subprocess.run(["git", *words], cwd=repository, check=True)


def test_the_digest_is_sent_once_it_is_approved(project, model, mail, tmp_path):
    write_files(project, "recipe-digest.md")
    (repository := tmp_path / "repository").mkdir()
    commit(repository, "Speed up the export")
    words = "run", "-s", "digest", "--repository", repository, "--to", "team@example.com"
    model.replies("The export is faster.", "Nobody wants this one.")
    assert "The export is faster." in project.axon(*words, code=5).stderr
    (first,) = project.json("approvals")
    assert "Speed up the export" in model.said("user")[0]
    assert [(sent["To"], first["id"] in sent.get_content()) for sent in mail] == [("editor@example.com", True)]
    commit(repository, "Break the import")
    project.axon("approve", first["id"])
    assert mail[1]["To"] == "team@example.com"
    assert mail[1].get_content().strip() == "The export is faster."
    (second,) = project.json(*words, code=5)["approvals"]
    assert "Break the import" in model.said("user")[0]
    assert "Speed up" not in model.said("user")[0]
    project.axon("reject", second, "--reason", "Too thin.")
    assert project.axon(*words).stdout == ""
    assert len(mail) == 3
    assert project.json("schedule")[0]["script"] == "digest"


def test_a_reply_that_is_posted_twice_confirms_one_order(project, mail, monkeypatch):
    write_files(project, "recipe-reminder.md")
    monkeypatch.setenv("WEBHOOK_SECRET", "a-test-secret")
    project.axon("run", "-s", "confirm", "--order", "1042", "--to", "ann@example.com", code=5)
    server = project.serve()
    body = json.dumps({"message_id": "m1", "order": "1042", "text": "Yes."}).encode()

    def post(secret):
        headers = {"Authorization": "", "X-Signature": hmac.new(secret, body, "sha256").hexdigest()}
        return server.post("/api/replies", content=body, headers=headers).status_code

    assert [post(b"a guess"), post(b"a-test-secret"), post(b"a-test-secret")] == [401, 200, 200]
    wait_until(lambda: project.sql("SELECT status FROM runs") == [("succeeded",)])
    assert project.sql("SELECT name, status FROM events") == [("reply/1042", "taken")]
    assert [sent["Subject"] for sent in mail] == ["Order 1042"]


def test_the_batch_outlasts_its_cost_cap_and_a_failed_row(project, model):
    write_files(project, "recipe-batch.md")
    settings = project.root / "axon.toml"
    settings.write_text(settings.read_text() + '[prices]\n"chat/m" = { input = 100, output = 100 }\n')
    tickets = ["Ok", "=1+1", "Broken", "3-4", "Café", "Late"]
    project.write("data/tickets.csv", "id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(tickets)))
    failing = {"Broken"}

    def echo(body):
        text = body["messages"][-1]["content"].split("\n")[2]
        return error(400, "Refused") if text in failing else json.dumps({"topic": "other", "summary": text})

    def column(name):
        with (project.root / "data/triaged.csv").open(encoding="utf-8-sig", newline="") as file:
            return [row[name] for row in csv.DictReader(file)]

    model.always = echo
    files = "--source", "data/tickets.csv", "--target", "data/triaged.csv"
    run_id = project.json("run", "-s", "triage", *files, "--max-cost", "0.003", code=4)["run_id"]
    assert 0 < len(model.requests) < len(tickets)
    assert project.axon("resume", run_id, "--max-cost", "10").stdout == "5 done, 1 failed.\n"
    assert "Refused" in column("error")[2]

    failing.clear()
    asked_before = len(model.requests)
    assert project.axon("resume", run_id, "--retry-failed").stdout == "6 done, 0 failed.\n"
    assert len(model.requests) == asked_before + 1
    assert column("summary") == ["Ok", "'=1+1", "Broken", "'3-4", "Café", "Late"]


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8", ","), ("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")]
)
async def test_the_batch_reads_csv_as_spreadsheets_save_it(project, encoding, delimiter):
    write_files(project, "recipe-batch.md")
    text = 'ID|Text \r\n7|"Café, ""late""\r\nagain"\r\n|\r\n\r\n'.replace("|", delimiter)
    path = project.write("data/tickets.csv", text.encode(encoding))
    async with project.open():
        rows = await axon.tools.sheets.read_sheet(path, ["id", "text"])
    assert rows == [{"id": "7", "text": 'Café, "late"\r\nagain'}]


@pytest.mark.parametrize(("text", "said"), [("id,body\n", "no column 'text'"), ("id,text\n1,a,b\n", "csv:2 has too")])
async def test_the_batch_refuses_a_file_that_it_would_misread(project, text, said):
    write_files(project, "recipe-batch.md")
    project.write("data/tickets.csv", text)
    with pytest.raises(axon.ToolError, match=said):
        await project.run("triage", source="data/tickets.csv", target="data/triaged.csv")


def test_the_reviewer_reads_a_pipe_and_sets_the_exit_code(project, model, tmp_path):
    write_files(project, "recipe-review.md")
    repository = project.write(tmp_path / "repository/stats.py", "def mean(v): return sum(v) / len(v)\n").parent
    finding = {"file": "stats.py", "line": 1, "blocking": True, "text": "It fails on an empty list."}
    read = call("read_file", path="stats.py")
    model.replies("Looks risky.", read, json.dumps({"findings": [finding]}), '{"findings": []}')
    here = {"cwd": repository, "input": "+def mean(v)"}
    assert project.axon("run", "-C", project.root, "reviewer", **here).stdout == "Looks risky.\n"
    words = "run", "-C", project.root, "-s", "review"
    assert project.axon(*words, code=1, **here).stdout == "stats.py:1: error: It fails on an empty list.\n"
    assert "+def mean(v)" in model.said("user")[0]
    assert "sum(v)" in model.said("tool")[0]
    assert project.axon(*words, **here).stdout == project.axon(*words, input="").stdout == ""


@sandboxed
def test_the_recipe_fixes_a_failing_test(project, model, tmp_path):
    write_files(project, "recipe-fix-a-test.md")
    repository = tmp_path / "repository"
    code = project.write(repository / "stats.py", "def mean(values):\n    return sum(values) / (len(values) + 1)\n")
    project.write(
        repository / "test_stats.py",
        """
        from stats import mean
        def test_mean():
            assert mean([2, 4]) == 3
    """,
    )
    model.replies(
        call("search_files", query="def mean"),
        call("read_file", path="stats.py", line_numbers=True),
        call("edit_file", path="stats.py", old_string="(len(values) + 1)", new_string="len(values)"),
        call("shell", command="python -m pytest -q"),
        "mean divided by one too many.",
    )
    done = project.axon("run", "-C", project.root, "-s", "fix", "--workdir", ".", cwd=repository)
    assert done.stdout == "mean divided by one too many.\n"
    assert code.read_text().endswith("/ len(values)\n")
    assert "assert 2.0 == 3" in model.said("user")[0]
    assert "1 passed" in model.said("tool")[-1]
