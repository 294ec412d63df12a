"""Reading, checking and pruning the log."""

import re
import resource

import pytest

import axon
from tests.support.approvals import TOOLS, effects, park
from tests.support.provider import call

pytestmark = pytest.mark.stores


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)
    project.write("effects", "")


@pytest.mark.parametrize(
    ("statements", "said"),
    [
        (["UPDATE entries SET payload = replace(payload, 'Hi', 'Ho') WHERE seq = 2"], "entry 2 .* altered"),
        (["UPDATE entries SET ms = ms + 1 WHERE seq = 3"], "entry 3 .* altered"),
        (["UPDATE entries SET payload = x'ff' WHERE seq = 3"], "entry 3 .* altered"),
        (["DELETE FROM entries WHERE seq = 3"], "entry 3 was removed"),
        (["DELETE FROM entries WHERE seq = 5"], "4 of 5 entries"),
        (["DELETE FROM entries"], "0 of 5 entries"),
        (["DELETE FROM entries", "DELETE FROM threads"], "removed"),
        (["UPDATE entries SET position = 99 WHERE seq = 2"], "reordered"),
        (
            [
                "UPDATE entries SET seq = 55 - seq WHERE seq IN (2, 3)",
                "UPDATE entries SET seq = seq - 50 WHERE seq > 9",
            ],
            "entry 2",
        ),
    ],
)
def test_verify_finds_tampering(project, statements, said):
    project.axon("run", "-p", "Hi", "--model", "mock", "--thread", "chat")
    ((head,),) = project.sql("SELECT lower(hex(hash)) FROM entries WHERE seq = 5")
    assert re.search(f"5 +{head} +chat", project.axon("verify").stdout)
    for statement in statements:
        project.sql(statement)
    assert re.search(f"FAULT .*{said}", project.axon("verify", code=1).stdout)


def test_runs_and_trace(project, model):
    project.settings('prices."chat/m" = { input = 100, output = 200 }')
    project.tool("async def consult(): return (await axon.request('Inner')).text", "ask")
    project.script("""
        DURABLE = True
        await axon.step('luck', int)
        await axon.request('Go')
        await send('ann')
    """)
    model.replies(call("consult"), "in", "out")
    project.axon("approve", *park(project, "run", "-s", "main"), "--by", "kim")
    project.write("src/tools/broken.py", "(")
    project.settings('policy.deny = ["typo"]')
    (run,) = project.json("runs", "--status", "succeeded")
    assert re.search(rf"{run['id']} .* succeeded +script main +operator", project.axon("runs").stdout)
    lines = [re.sub(r" +[\d,]+ ms *", " | ", line) for line in project.axon("trace", run["id"]).stdout.splitlines()]
    one = "10 tokens in, 5 out, $0.0020"
    assert lines == [
        "script main | 30 tokens in, 15 out, $0.0060",
        "├─ step luck | ",
        '├─ turn default {"message":"Go"} | 30 tokens in, 15 out, $0.0060',
        f"│  ├─ model chat/m | {one}",
        "│  ├─ call ask.consult | ",
        f'│  │  └─ turn default {{"message":"Inner"}} | {one}',
        f"│  │     └─ model chat/m | {one}",
        f"│  └─ model chat/m | {one}",
        '└─ call kit.send {"to":"ann"} | approved by kim',
    ]
    assert project.json("trace", run["id"])["children"][1]["usage"]["input_tokens"] == 30


def test_prune_removes_only_whole_finished_threads(project):
    project.settings(model="mock")
    project.script("""
        DURABLE = True
        await axon.request('a', fresh=True)
        await send('ann')
    """)
    project.axon("run", "-p", "Hi", "--thread", "old")
    (id,) = park(project, "run", "-s", "main")
    assert project.json("prune", "--older-than", "1h")["threads"] == []
    assert "Would remove 1 " in project.axon("prune", "--older-than", "0s", "--dry-run").stdout
    assert len(project.json("prune", "--older-than", "0s")["threads"]) == 1
    assert len(project.json("verify")["threads"]) == 2
    project.axon("approve", id)
    project.axon("prune", "--older-than", "0s")
    assert [project.sql(f"SELECT * FROM {table}") for table in ("entries", "runs", "threads", "waits")] == [[]] * 4
    assert "like 30d" in project.axon("prune", "--older-than", "30", code=2).stderr


async def test_a_process_forgets_a_thread_that_was_pruned_under_it(project, model):
    model.always = "ok"
    async with project.open():
        await axon.request("old", thread="t")
        project.axon("prune", "--older-than", "0s")
        await axon.request("new", thread="t")
    assert model.said("user") == ["new"]


@pytest.mark.sqlite
def test_a_full_disk_is_a_clear_error_and_no_effect_runs_unrecorded(project):
    project.settings('policy.allow = ["send"]')
    project.script("""
        DURABLE = True
        for n in range(300):
            try:
                await send(str(n))
            except Exception:
                pass
    """)

    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    assert "Check that the disk has room" in project.axon("run", "-s", "main", code=1, preexec_fn=fill_up).stderr
    recorded = [to for (to,) in project.sql("SELECT payload ->> '$.args.to' FROM entries WHERE type = 'capsule:call'")]
    assert 0 < len(effects(project)) < 300
    assert effects(project) == recorded
    project.axon("verify")
    project.spawn("resume", project.json("runs")[0]["id"]).communicate()
    for doubtful in project.json("approvals"):  # If it was a result that found no room.
        project.axon("reject", doubtful["id"])
    assert effects(project) == [str(n) for n in range(300)]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE waits SET status = 'approved'",
        "UPDATE runs SET name = 'other'",
        "UPDATE threads SET principal = 'x'",
    ],
)
def test_an_edited_index_gives_no_consent_and_is_found(project, statement):
    park(project)
    project.sql(statement)
    project.spawn("resume", "--due").wait()
    assert "FAULT" in project.axon("verify", code=1).stdout
    assert effects(project) == []


def test_threads_that_share_a_run_are_pruned_together(project):
    project.settings(model="mock")
    project.script("await axon.request('a', fresh=True)")
    project.axon("run", "-s", "main", "--thread", "daily")
    project.sql("UPDATE threads SET updated_ms = 0 WHERE name IS NULL")
    assert project.json("prune", "--older-than", "1h")["threads"] == []
    project.sql("UPDATE threads SET updated_ms = 0")
    assert len(project.json("prune", "--older-than", "1h")["threads"]) == 2
