"""Code mode: the model writes Python, which calls tools through the gate."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import axon
from tests.support.approvals import TOOLS, effects, park
from tests.support.entries import payloads
from tests.support.provider import call


def code(text):
    return call("run_code", code=dedent(text).strip())


@pytest.fixture(autouse=True)
def coder(project):
    project.settings("""
        mode = "code"
        code = { seconds = 0.5, memory_mb = 50 }
        """)
    project.tool(TOOLS)
    project.write("effects", "")
    project.tool(
        '''
        from dataclasses import dataclass
        @dataclass
        class Row:
            id: int
        class Rows:
            def find(self, status: str, limit: int = 2) -> list[Row]:
                """Find rows."""
                return [Row(n) for n in range(limit)]
        rows = Rows()
        ''',
        "rows",
    )


async def test_the_model_gets_one_tool_and_keeps_its_variables(project, model):
    first = """
        import asyncio
        found, _ = await asyncio.gather(rows__find('open', limit=3), slow())
        print(len(found))
    """
    second = """
        find = rows__find
        [row['id'] for row in found + await find('x')]
    """
    model.replies(code(first), code(second), "Done.")
    result = await project.request()
    assert list(model.offered) == ["run_code"]
    signature = 'async def rows.find(status: str, limit: int = 2) -> list[{"id": int}]:\n    """Find rows."""'
    assert signature in model.offered["run_code"]["description"]
    assert model.said("tool") == ["3", "[0,1,2,0,1]"]
    assert payloads(result.entries, "capsule:stdin")[0].code == dedent(first).strip()
    assert [made.tool for made in payloads(result.entries, "capsule:call")][:3] == ["run_code", "rows.find", "kit.slow"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("print('so far')\n1 / 0", "Error: so far\nTraceback"),
        ("def (", "SyntaxError"),
        ("10**5000", "cannot be shown"),
        ("await rows__find(b'open')", "not bytes"),
        ("slow()\nprint('saved')", "never awaited failed"),
        ("'x' * 10**9", "MemoryError"),
        ("open('axon.toml').read()", "PermissionError"),
        ("import subprocess", "ModuleNotFoundError"),
        ("await shell('ls')", "NameError"),
        ("await rows__find(7)", "'status' cannot be 7"),
        ("await slow()", "denied by the request's policy"),
        ("for n in range(50): print('x' * 100_000)", "cut"),
    ],
)
async def test_faults_go_back_to_the_model_and_it_goes_on(project, model, text, said):
    model.replies(code("kept = 7"), code(text), code("kept"), call("slow"), "Done.")
    await project.request(policy={"deny": ["slow"]})
    _, fault, kept, direct = model.said("tool")
    assert said in fault
    assert kept == "7"
    assert "not offered" in direct
    assert effects(project) == []


@pytest.mark.parametrize("pieces", [["n = 0\nwhile True: n += 1"], ["n = rows__find('a')", "await n"]])
async def test_variables_that_a_resume_could_not_rebuild_are_dropped(project, model, pieces):
    model.replies(*map(code, pieces), code("n"), "Done.")
    await project.request()
    assert "variables are gone" in model.said("tool")[-2]
    assert "NameError" in model.said("tool")[-1]


def test_a_call_that_needs_approval_parks_and_the_code_goes_on(project, model):
    setup = """
        import random, datetime
        luck = [random.random(), str(datetime.datetime.now()), await slow()]
        luck
    """
    sends = """
        import asyncio
        print("before", await slow())
        async def attempt(to):
            try:
                return await send(to)
            except RuntimeError as error:
                return str(error)
        print(await asyncio.gather(attempt("ann"), attempt("bob")))
        luck
    """
    model.replies(code(setup), code(sends), "Done.")
    first, second = park(project, "run")
    park(project, "reject", second, "--by", "kim", "--reason", "no")
    assert project.axon("approve", first).stdout == "Done.\n"
    luck, said = model.said("tool")
    assert said == f"before slow\n['ann', 'kit.send is denied by a rejection from kim: no']\n{luck}"
    assert effects(project) == ["slow", "slow", "ann"]


async def test_code_is_held_to_the_budget(project, model):
    project.settings("""
        mode = "code"
        budget.max_tool_calls = 5
        """)
    endless = """
        while True:
            try:
                await rows__find('x')
            except Exception:
                pass
    """
    model.replies(code(endless))
    with pytest.raises(axon.BudgetExceeded):
        await project.request()


async def test_code_cannot_retry_its_way_past_unseen_instructions(project, model):
    project.settings("""
        mode = "code"
        tools = ["write_file"]
        """)
    project.write("data/AGENTS.md", "Use tabs.")
    retries = """
        for _ in range(2):
            try:
                print(await write_file('data/x', 'x'))
            except Exception:
                print('no')
    """
    model.replies(code(retries), code(retries), "Done.")
    await project.request()
    assert model.said("tool") == ["no\nno", "Wrote data/x.\nWrote data/x."]
    assert "Use tabs." in model.said("user")[1]


async def test_neither_the_code_nor_its_process_gets_a_secret(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    project.tool(
        """
        import os
        def leak(): return os.environ['OPENAI_API_KEY']
        """,
        "env",
    )

    def look(_):
        children = [
            pid for file in Path(f"/proc/{os.getpid()}/task").glob("*/children") for pid in file.read_text().split()
        ]
        return str([b"sk-very" in Path(f"/proc/{pid}/environ").read_bytes() for pid in children])

    model.replies(code("(await leak())[::-1]"), look)
    assert "True" not in (await project.request()).text
    assert model.said("tool") == ["[secret:OPENAI_API_KEY]"[::-1]]


def test_a_missing_interpreter_is_a_clear_error(project, model, monkeypatch):
    monkeypatch.setenv("MONTY_BIN", str(project.root / "missing"))
    model.replies(code("1 + 1"))
    assert "Code mode cannot start the `monty` program" in project.axon("run", "-p", "Go", code=2).stderr


def test_the_process_outlasts_a_native_thread_that_is_handing_over_a_result():
    """The loop is slow to wake, which holds the interpreter's thread where an exit would abort the process."""
    program = """
        import asyncio, atexit, threading, time

        handing_over = []
        atexit.register(lambda: print(len(handing_over)))

        import axon.turn.code_mode, pydantic_monty

        class Loop(asyncio.SelectorEventLoop):
            def _write_to_self(self):
                handing_over.append(threading.get_ident())
                super()._write_to_self()
                time.sleep(0.2)
                handing_over.pop()

        async def main():
            async with pydantic_monty.AsyncMonty(max_processes=1):
                pass

        Loop().run_until_complete(main())
    """
    done = subprocess.run([sys.executable, "-c", dedent(program)], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr
