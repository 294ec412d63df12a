"""`axon new`, `promote`, `demote` and `prepare`."""

import ast
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from axon.devtools import scaffolds
from tests.support.paths import PROGRAMS
from tests.support.processes import wait_until

pyright = pytest.mark.skipif(not (PROGRAMS / "pyright").exists(), reason="npm is not installed, so Pyright is not")


def type_errors(root):
    command = [PROGRAMS / "pyright", "--outputjson", "--pythonpath", sys.executable]
    report = json.loads(subprocess.run(command, cwd=root, capture_output=True).stdout)
    assert report["summary"]["filesAnalyzed"] > 3
    return [(Path(d["file"]).name, d["range"]["start"]["line"] + 1) for d in report["generalDiagnostics"]]


def ruff(root, *words):
    done = subprocess.run([Path(sys.executable).with_name("ruff"), *words], cwd=root, capture_output=True, text=True)
    return done.stdout if done.returncode else ""


@pytest.fixture
def fresh(project):
    (project.root / "axon.toml").unlink()
    project.axon("init", "--model", "mock")
    return project


def test_everything_that_new_writes_works(fresh):
    for words in ("tool count", "tool git --commands", "script ops/nightly", "prompt greet", "module forge", "agent a"):
        for line in fresh.axon("new", *words.split()).stdout.splitlines():
            if line.startswith(("Try it: ", "When it is ready: ")):
                fresh.axon(*line.partition(": axon ")[2].split())
        assert "there already" in fresh.axon("new", *words.split(), code=2).stderr
    fresh.axon("new", "resource", "db")
    fresh.axon("new", "hook", "around_model")
    fresh.axon("new", "route", "users/[id].get")
    assert fresh.serve().get("/api/users/7").json()["path"] == {"id": "7"}
    assert fresh.axon("call", "forge.echo", "--text", "hi").stdout == "hi\n"
    assert fresh.axon("doctor").stdout.endswith("No faults, no warnings.\n")
    assert ruff(fresh.root, "check") + ruff(fresh.root, "format", "--check") == ""


def test_new_refuses_a_name_that_is_malformed_or_taken(project):
    project.tool()
    for kind, name in [("tool", "a-b"), ("tool", "class"), ("script", "../x"), ("route", "/x"), ("module", "_x")]:
        assert "cannot name" in project.axon("new", kind, name, code=2).stderr
    assert "is taken" in project.axon("new", "tool", "add", code=2).stderr


@pyright
def test_pyright_knows_the_globals(fresh):
    assert type_errors(fresh.root) == []
    fresh.tool(
        """
        from dataclasses import dataclass
        from pathlib import Path
        from typing import Annotated, Literal
        @dataclass
        class Card:
            title: str
        class Kanban:
            def list(self, state: Literal["open", "done"] = "open", *tags: str) -> list[Card]:
                '''Say "so" \\\\ "'''
                return []
            async def follow(self, path: Path, *, limit: Annotated[int, "x"] | None = None):
                yield path
        kanban = Kanban()
        """,
        "kanban",
    )
    fresh.write(
        "src/tools/git.toml",
        """
        [commands.log]
        output = 'text'
        args.count = { default = 1 }
        """,
    )
    fresh.write("modules/forge/src/tools/pulls.py", "def merge(number: int) -> bool: return True")
    fresh.script(
        """
        async def main() -> None:
            (await kanban.list("done", "a", "b"))[0].title.upper()
            await kanban.follow("a.txt", limit=await add(1, 2))
            (await git.log(count=2)).splitlines(await forge.merge(1))
            await add("1", 2)
            await kanban.list("closed")
            (await kanban.list())[0].name
            await git.log(cuont=2)
            add(1, 2) + 1
            (await axon.request("Hi")).txet
            await forge.merge("1")
            await axon.request("Hi", system=1)
            await axon.request("Hi", tools=[1])
            await axon.request("Hi", params={"temprature": 0})
            axon.stream("Hi", budget={"max_tokens": "9"})
            await axon.request("Hi", tools=[add, kanban, kanban.list, "git.*"], system="Be brief.")
            axon.stream("Hi", tools=[], params={"temperature": 0}, budget={"max_seconds": 9})
        """
    )
    fresh.script(
        """
        from dataclasses import dataclass
        from typing import assert_type
        @dataclass
        class Reply:
            text: str
        async def double(n: int) -> float:
            return n * 2.0
        async def main() -> None:
            assert_type(await axon.receive("x", Reply, deadline="3d"), Reply)
            assert_type(await axon.map(double, [1]), list[float])
            assert_type(await axon.map(double, [1], errors="keep"), list[float | Exception])
            await axon.send("x", Reply("yes"), key="1")
            await axon.sleep("1d")
            await axon.ui.ask("Who?", output=Reply, park=True)
        """,
        "waits",
    )
    fresh.write(
        "src/resources.py",
        """
        import sqlite3
        from collections.abc import AsyncIterator
        from contextlib import asynccontextmanager
        async def db():
            yield sqlite3.connect(axon.root / "shop.db")
        async def cursor():
            yield (await axon.resources.db).cursor()
        @asynccontextmanager
        async def names() -> AsyncIterator[list[str]]:
            yield []
        """,
    )
    fresh.script(
        """
        import sqlite3
        from typing import assert_type
        async def main() -> None:
            assert_type(await axon.resources.db, sqlite3.Connection)
            assert_type(await axon.resources.cursor, sqlite3.Cursor)
            assert_type(await axon.resources.names, list[str])
            await axon.resources.bd
            axon.resources.db.cursor()
        """,
        "shop",
    )
    fresh.write("src/hooks.py", "\n".join(scaffolds.HOOKS.values()))
    assert "out of date" in fresh.axon("doctor").stdout
    fresh.axon("prepare")
    wrong_lines = {("main.py", line) for line in range(5, 16)} | {("shop.py", 7), ("shop.py", 8)}
    assert set(type_errors(fresh.root)) == wrong_lines


def test_each_import_in_the_stub_exists(fresh):
    statements = ast.parse((fresh.root / "__builtins__.pyi").read_text()).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    assert imports
    for node in imports:
        assert hasattr(import_module(node.module), node.names[0].name)


def test_prepare_keeps_the_authors_ruff_settings(project):
    settings = project.write(
        "pyproject.toml",
        """
        [tool.ruff]
        # Ours.
        builtins = ["_"]

        [tool.other]
        a = 1
        """,
    )
    project.tool()
    project.script("print(await add(1, 2), _, axon, define_args)")
    assert project.json("prepare") == {"written": ["__builtins__.pyi", "pyproject.toml"]}
    assert project.json("prepare") == {"written": []}
    assert ruff(project.root, "check") == ""
    assert "# Ours." in settings.read_text()
    assert not (project.root / "ruff.toml").exists()
    project.tool("def sub(): ...")
    project.serve("dev")
    wait_until(lambda: "Undefined name `add`" in ruff(project.root, "check"))


def test_prepare_never_replaces_the_authors_own_stub(project):
    project.write("__builtins__.pyi", "mine: int")
    assert "not Axon's" in project.axon("prepare", code=2).stderr


@pytest.mark.parametrize("lint", ['lint.select = ["F"]', 'lint = { select = ["F"] }'])
def test_prepare_fits_any_layout_of_ruffs_settings(project, lint):
    text = f'[tool.ruff]\n{lint}\nline-length = 100\nbuiltins = [\n    "_",  # gettext\n]\n'
    settings = project.write("pyproject.toml", text)
    project.script("print(await count('a'), _)")
    project.axon("prepare")
    project.axon("new", "tool", "count")
    assert ruff(project.root, "check") == ""
    assert "# gettext" in settings.read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(): ...", '@axon.tool(lifecycle="reviewed")\ndef f(): ...'),
        ("@axon.tool  # é\ndef f(): ...", '@axon.tool(lifecycle="reviewed")  # é\ndef f(): ...'),
        (
            "@axon.tool(requires=['é'], lifecycle='active')\nasync def f(): ...",
            "@axon.tool(requires=['é'], lifecycle=\"reviewed\")\nasync def f(): ...",
        ),
        (
            "@axon.tool(\n    timeout=(3),  # Slow.\n)\ndef f(): ...",
            '@axon.tool(\n    lifecycle="reviewed",\n    timeout=(3),  # Slow.\n)\ndef f(): ...',
        ),
        (
            "class K:\n\t@staticmethod\n\tdef f(): ...\nkit = K()",
            'class K:\n\t@staticmethod\n\t@axon.tool(lifecycle="reviewed")\n\tdef f(): ...\nkit = K()',
        ),
    ],
)
def test_demote_changes_only_the_lifecycle_of_a_python_tool(project, before, after):
    def saved(text):
        return f"\ufeff# A note.\n{text}\n".replace("\n", "\r\n").encode()

    path = project.tool(saved(before))
    path.chmod(0o640)
    assert project.json("demote", "kit.f") == [{"tool": "kit.f", "from": "active", "to": "reviewed"}]
    assert path.read_bytes() == saved(after)
    assert path.stat().st_mode & 0o777 == 0o640
    assert project.json("inspect", "kit.f")["lifecycle"] == "reviewed"


def test_promote_walks_a_command_through_its_lifecycle(project):
    text = '# Ours.\nlifecycle = "draft"\n\n[commands.a]\nlifecycle  =  "{}"  # Why.\n\n[commands.a.args]\nn = {{}}\n'
    path = project.write("src/tools/echo.toml", text.format("draft") + "\n[commands.b-c]\n")
    for state in ("reviewed", "active", "active"):
        project.axon("promote", "echo.a")
        assert path.read_text().startswith(text.format(state))
    assert "axon demote echo.a --to draft" in project.axon("promote", "echo", "--to", "draft", code=2).stderr
    project.axon("promote", "echo", "--to", "active")
    assert project.axon("call", "echo.b_c").stdout == "b-c\n"


def test_demote_refuses_a_tool_that_it_cannot_edit(project):
    project.tool("""
        mark = axon.tool(effect='none')
        @mark
        def f(): ...
        __all__ = ['f']
    """)
    assert "yourself" in project.axon("demote", "f", code=2).stderr
    assert "deny it" in project.axon("demote", "shell", code=2).stderr
