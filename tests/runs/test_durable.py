"""Durable scripts, and what a resume keeps."""

import os
import signal

import pytest

from tests.support.approvals import TOOLS, effects, park
from tests.support.processes import wait_until
from tests.support.provider import call, error

NAPS = """
    import asyncio, os
    async def _nap():
        with open("effects", "a") as file:
            file.write("nap ")
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
        return "rested"
    async def risky(): return await _nap()
    @axon.tool(effect="write-local", idempotent=True)
    async def harmless(): return await _nap()
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)
    project.tool(NAPS, "naps")
    project.write("effects", "")


def interrupt(project, *words, number=signal.SIGKILL):
    process = project.spawn(*words)
    wait_until(lambda: "nap" in effects(project))
    process.send_signal(number)
    process.wait()
    project.write("go", "")
    return project.json("runs")[0]


def test_nothing_finished_is_repeated_and_it_looks_the_same(project, model):
    project.write(
        "src/kinds.py",
        "from dataclasses import dataclass\nfrom datetime import date\n@dataclass\nclass Day:\n    on: date",
    )
    project.tool(
        "from src.kinds import *\ndef typed() -> Day: return Day(date(2027, 1, 1))\n"
        "def untyped(): return (1, date.min)",
        "days",
    )
    project.prompt("{{ slow() }}")
    project.script("from src.kinds import Day\nasync def main() -> Day: print('inner'); return await typed()", "inner")
    project.script("""
        import random
        from src.kinds import Day
        DURABLE = True

        class Mine(Exception):
            def __init__(self, code):
                super().__init__(f"code {code}")
                self.code = code
        def mine(): raise Mine(7)

        seen = [await typed(), await untyped(), await axon.step("luck", random.random), await axon.prompt("p")]
        result = await axon.request("When?", output=Day)
        seen += [result.output, result.text, result.usage, len(result.entries), result.run_id]
        seen += [(await axon.scripts.request("inner")).output, await axon.ui.ask("Go?", ["y"])]
        for failing in (lambda: axon.step("a", mine), lambda: axon.step("b", open, "none"), lambda: send(1)):
            try:
                await failing()
            except (Mine, FileNotFoundError, axon.ToolError) as error:
                seen.append((type(error).__name__, str(error), vars(error)))
        print("whole", end="\\nhalf")
        with open("seen", "a") as file:
            file.write(f"{seen}\\n")
        await send("ann")
        print(" done")
    """)
    model.replies('{"on": "2027-02-03"}')
    (id,) = park(project, "run", "-s", "main")
    assert project.axon("approve", id).stdout == " done\n"
    first, second = (project.root / "seen").read_text().splitlines()
    assert first == second
    assert first.startswith("[Day(on=datetime.date(2027, 1, 1)), (1, datetime.date(1, 1, 1)), 0.")
    assert effects(project) == ["slow", "ann"]


def test_a_resume_keeps_the_arguments_input_workdir_and_model(project, tmp_path):
    project.script("""
        import sys
        from pathlib import Path
        DURABLE = True
        async def main(file: Path):
            for line in sys.stdin:
                await send(line.strip())
            return [file, axon.workdir, (await axon.request("echo")).text]
    """)
    flags = ["--file", "x", "--workdir", ".", "--model", "mock", "-C", project.root]
    (id,) = park(project, "run", "-s", "main", *flags, cwd=tmp_path, input="ann\nbob\n")
    (id,) = park(project, "approve", id, input="eve\n")
    assert project.json("approve", id)["output"] == [str(tmp_path.resolve() / "x"), str(tmp_path.resolve()), "echo"]
    assert effects(project) == ["ann", "bob"]


def test_an_edited_script_goes_on_if_it_asks_for_the_same(project):
    project.script("DURABLE = True\nawait send('ann')")
    (id,) = park(project, "run", "-s", "main")
    project.script("DURABLE = True\nawait send('ann')\nprint('new')")
    assert project.axon("approve", id).stdout == "new\n"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            "await slow()\nawait send(who)",
            'At src/scripts/main.py:5 it asks for\n  call kit.send {"to":"eve"}\nwhere before',
        ),
        ("if who == 'ann': await send(who)", "ended without asking again"),
        (
            "await asyncio.gather(slow(), *[send(who)] * (who == 'ann') if who == 'ann' else ())",
            "asking again|no longer",
        ),
        ("if who == 'ann': await asyncio.gather(send(who))\nawait slow()", "no longer asks for"),
    ],
)
def test_another_path_stops_before_any_new_effect(project, body, said):
    project.script(f"import asyncio\nDURABLE = True\nwho = open('who').read()\n{body}")
    project.write("who", "ann")
    (id,) = park(project, "run", "-s", "main")
    before = effects(project)
    project.write("who", "eve")
    stderr = project.axon("approve", id, code=1).stderr
    assert any(words in stderr for words in said.split("|")) and effects(project) == before
    project.write("who", "ann")
    project.axon("resume", project.json("runs")[0]["id"])
    assert effects(project).count("ann") == 1


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, "interrupted"), (signal.SIGINT, "cancelled")])
def test_a_cut_call_runs_again_only_if_it_is_idempotent(project, number, status):
    project.script("DURABLE = True\nasync def main(): return await harmless()")
    run = interrupt(project, "run", "-s", "main", number=number)
    assert run["status"] == status
    assert project.axon("resume", run["id"]).stdout == "rested\n" and effects(project) == ["nap", "nap"]
    assert "its own end" in project.axon("resume", run["id"], code=1).stderr


@pytest.mark.parametrize(
    "body",
    [
        "await risky()",
        "await axon.request('Go')",
        "await axon.scripts.request('plain')",
        "await axon.step('s', lambda: risky())",
    ],
)
def test_anything_else_that_was_cut_asks(project, model, body):
    project.script(f"DURABLE = True\n{body}")
    project.script("await risky()", "plain")
    if "Go" in body:
        model.replies(call("risky"), "Done.")
    (id,) = park(project, "resume", interrupt(project, "run", "-s", "main")["id"])
    assert "may already have taken effect" in project.axon("approvals").stdout and effects(project) == ["nap"]
    project.axon("approve", id)
    assert effects(project) == ["nap", "nap"]


def test_a_plain_script_is_not_resumed_nor_is_a_live_run(project):
    project.script("await risky()")
    process = project.spawn("run", "-s", "main")
    wait_until(lambda: effects(project))
    run = project.json("runs")[0]["id"]
    assert "is going on" in project.axon("resume", run, code=1).stderr
    assert project.json("cancel", run)["status"] == "cancelled" and process.wait() == 130
    assert "DURABLE" in project.axon("resume", run, code=1).stderr


def test_a_replay_gets_true_secrets_and_the_log_and_the_model_never_do(project, model):
    project.write(".env", "DB_PASSWORD='hunter\"2'\nMAX_TOKENS=123456\nSORT_KEY=script")
    project.tool("import os\ndef read(): return [os.environ['DB_PASSWORD'], '[secret:DB_PASSWORD]', '123456']", "env")
    project.script(
        "DURABLE = True\nvalues = await read()\nawait axon.request(values[0])\n"
        "await send(values[0])\nopen('got', 'w').write(str(values))"
    )
    model.replies("ok")
    (id,) = park(project, "run", "-s", "main")
    project.axon("approve", id)
    assert (project.root / "got").read_text() == str(['hunter"2', "[secret:DB_PASSWORD]", "123456"])
    assert effects(project) == ['hunter"2'] and model.said("user") == ["[secret:DB_PASSWORD]"]
    assert "hunter" not in str(project.sql("SELECT * FROM entries"))
    project.axon("verify")


def test_an_approved_call_gets_the_arguments_that_were_shown(project):
    project.tool(
        "@axon.tool(effect='write-external')\ndef mail(to: list[str]): open('effects', 'a').write(' '.join(to) + ' ')",
        "post",
    )
    project.script("""
        import asyncio
        DURABLE = True
        to = ["ann"]
        task = asyncio.create_task(mail(to))
        await slow()
        to.append("everyone")
        await task
    """)
    project.axon("approve", *park(project, "run", "-s", "main"))
    assert effects(project) == ["slow", "ann"]


def test_timeouts_waits_failures_and_prints_come_out_the_same(project):
    project.script("""
        import asyncio, os, subprocess
        DURABLE = True
        if not os.path.exists("seen"):
            print("only the first time")
        seen = []
        try:
            async with asyncio.timeout(1.6):
                while True:
                    seen.append(await slow())
        except TimeoutError:
            pass
        tasks = {asyncio.create_task(slow()) for _ in range(3)}
        seen.append(len((await asyncio.wait(tasks, timeout=0.01))[1]))
        await asyncio.wait(tasks)
        try:
            await axon.step("fail", subprocess.run, "echo bad; exit 3", shell=True, check=True, capture_output=True)
        except subprocess.CalledProcessError as error:
            seen.append((error.returncode, error.stdout))
        with open("seen", "a") as file:
            file.write(f"{seen}\\n")
        print("receipt", await send("ann"))
    """)
    assert project.axon("approve", *park(project, "run", "-s", "main")).stdout == "receipt ann\n"
    first, second = (project.root / "seen").read_text().splitlines()
    assert first == second and first.endswith("3, (3, b'bad\\n')]")


def test_a_parked_turn_gets_its_thread_back_before_a_queued_one(project, model):
    project.script("DURABLE = True\nawait axon.request('first')", "child")
    project.script("""
        import asyncio
        DURABLE = True
        async def other():
            await slow()
            await axon.request("second")
        await asyncio.gather(axon.scripts.request("child"), other())
    """)
    model.replies(call("send", to="ann"), "Sent.", "Noted.")
    project.axon("approve", *park(project, "run", "-s", "main"))
    assert (model.said("user"), model.said("tool")) == (["first", "second"], ["ann"])


def test_a_poller_does_not_keep_a_run_from_parking_and_many_are_approved_at_once(project):
    project.script("""
        import asyncio
        DURABLE = True
        async def beat():
            while True:
                await axon.step("pause", asyncio.sleep, 0.2)
        beating = asyncio.create_task(beat())
        await asyncio.gather(*(send(str(n)) for n in range(30)))
    """)
    project.axon("approve", *park(project, "run", "-s", "main"))
    assert len(effects(project)) == 30


def test_a_run_goes_on_once_its_budget_or_its_provider_is_put_right(project, model):
    project.script("DURABLE = True\nawait slow()\nawait axon.request('a')\nprint((await axon.request('b')).text)")
    model.replies("a", error(401), "b")
    assert "axon resume" in project.axon("run", "-s", "main", "--max-tokens", "10", code=4).stderr
    run = project.json("runs")[0]["id"]
    project.axon("resume", run, "--max-tokens", "100", code=3)
    assert project.axon("resume", run).stdout == "b\n" and effects(project) == ["slow"]
    project.axon("verify")


async def test_no_part_of_a_secret_is_left_in_a_shortened_error(project, model):
    project.write(".env", f"GH_TOKEN=ghp_{'s3cret' * 6}")
    project.tool("import os\ndef leak() -> str: return {'padding': 'x' * 40, 'token': os.environ['GH_TOKEN']}", "env")
    model.replies(call("leak"), "ok")
    await project.request()
    assert "not its return type" in model.said("tool")[0] and "s3c" not in model.said("tool")[0]


def test_a_finished_write_is_on_record_before_the_script_goes_on(project):
    project.tool("async def write(): print('once', file=open('ledger', 'a'))")
    project.script("import os\nDURABLE = True\nawait write()\nif 'DIE' in os.environ: os._exit(9)")
    project.axon("run", "-s", "main", code=9, env=os.environ | {"DIE": "1"})
    project.axon("resume", project.json("runs")[0]["id"])
    assert (project.root / "ledger").read_text() == "once\n"


def test_another_objects_stdin_does_not_make_it_wait_for_a_pipe(project):
    project.script("import sys, types\nDURABLE = True\nprint(types.SimpleNamespace(stdin=1).stdin)")
    assert project.spawn("run", "-s", "main", stdin=-1).stdout.readline() == "1\n"


def test_a_timeout_that_comes_during_a_replay_prints_nothing_again(project):
    project.tool(
        "import asyncio\nasync def quick(): pass\n@axon.tool(effect='none')\nasync def slow(): await asyncio.sleep(9)"
    )
    project.script("""
        import asyncio, contextlib, os
        DURABLE = True
        async def impatient():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(slow(), 9 if "DIE" in os.environ else 0.01)
        task = asyncio.create_task(impatient())
        await asyncio.sleep(0.1)
        print("once")
        await quick()
        if "DIE" in os.environ:
            os._exit(9)
        await task
    """)
    assert project.axon("run", "-s", "main", code=9, env=os.environ | {"DIE": "1"}).stdout == "once\n"
    assert project.axon("resume", project.json("runs")[0]["id"]).stdout == ""
