"""Scripts: their two forms, arguments, nesting and endings."""

import asyncio
import gzip
from textwrap import dedent

import pytest

import axon
from tests.support.provider import STALL, sse

TYPED = '''
    """Do typed things."""
    from __future__ import annotations
    import enum
    from pathlib import Path
    from typing import Literal

    class Level(enum.IntEnum):
        LOW = 1

    Mode = Literal["fast", "slow"]
    print("the body ran")
    LIMIT = int(Path("limit").read_text())

    async def main(issue_id: str, n: int = LIMIT, dry_run: bool = False, color: bool = True, tag: list[str] = [],
                   mode: Mode = "fast", level: Level | None = None, out: Path = Path("data"), extra: dict = {}):
        """
        Args:
            issue_id: The issue to close.
        """
        return [issue_id, n, dry_run, color, tag, mode, level and level.name, out, extra]
'''


@pytest.fixture
def typed(project):
    project.script(TYPED)
    project.write("limit", "7")
    return project


def test_flags_are_typed(typed, tmp_path):
    assert typed.json("run", "-s", "main", "--issue-id", "007")["output"] == [
        *("007", 7, False, True, [], "fast", None, "data", {})
    ]
    flags = "--issue_id=a=b --n -1 --dry-run --no-color --tag x --tag=y --mode slow --level 1 --out o".split()  # noqa: SIM905
    report = typed.json("run", "-s", "main", *flags, "--extra", '{"k": 1}', "-C", typed.root, cwd=tmp_path)
    assert report["output"] == [
        "a=b",
        -1,
        True,
        False,
        ["x", "y"],
        "slow",
        "LOW",
        str(tmp_path.resolve() / "o"),
        {"k": 1},
    ]


def test_help_never_runs_the_body(typed):
    (typed.root / "limit").unlink()
    done = typed.axon("run", "-s", "main", "--help")
    assert "the body ran" not in done.stdout + done.stderr
    for words in (
        "Do typed things.",
        "--issue-id TEXT",
        "The issue to close.",
        "default: LIMIT",
        "{fast,slow}",
        "--no-color",
    ):
        assert words in done.stdout


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "Missing argument --issue-id. See `axon run -s main --help`."),
        ("--issue-id a --n x", "--n cannot be 'x'"),
        ("--issue-id a --n 1.5", "--n cannot be 1.5"),
        ("--isue-id a", "Did you mean '--issue-id'"),
        ("--issue-id a --jsno", "Did you mean '--json"),
        ("--issue-id --n 1", "--issue-id needs a value"),
        ("--issue-id a --issue-id b", "given twice"),
        ("--issue-id a stray", "Unexpected 'stray'"),
        ("--issue-id a --extra {", "takes JSON"),
        ("--issue-id a -p hi", "takes no AGENT, -p"),
        ("-- --issue-id a --json", "Unknown flag --json"),
    ],
)
def test_bad_flags_are_refused_before_the_body_runs(typed, flags, said):
    done = typed.axon("run", "-s", "main", *flags.split(), code=2)
    assert said in done.stderr
    assert "the body ran" not in done.stdout


def test_a_flag_that_the_script_declares_is_the_scripts(project):
    project.script(
        "async def main(model: str, json: bool = False): return (await axon.request(f'{model} {json}')).text"
    )
    assert project.axon("run", "--model", "mock", "-s", "main", "--model", "T", "--json").stdout == "T True\n"


@pytest.mark.parametrize(
    "definition",
    [
        """
        from dataclasses import dataclass, field

        @dataclass
        class Args:
            n: int
            tags: list[str] = field(default_factory=list)
        """,
        """
        import msgspec

        class Args(msgspec.Struct):
            n: int
            tags: list[str] = []
        """,
        """
        from pydantic import BaseModel, Field

        class Args(BaseModel):
            n: int = Field(gt=0)
            tags: list[str] = []
        """,
        """
        from typing import NotRequired, TypedDict

        class Args(TypedDict):
            n: int
            tags: NotRequired[list[str]]
        """,
        "from ._args import Args",
    ],
    ids=["dataclass", "msgspec", "pydantic", "TypedDict", "imported"],
)
def test_define_args_takes_any_kind_of_class(project, definition):
    project.script(
        """
        from typing import NamedTuple
        class Args(NamedTuple):
            n: int
            tags: list[str] = []
        """,
        "_args",
    )
    use = """
        args = define_args(Args)
        n = args["n"] if isinstance(args, dict) else args.n
        print(n + 1)
    """
    project.script(dedent(definition) + dedent(use))
    assert project.axon("run", "-s", "main", "--n=1").stdout == "2\n"
    assert "--n INT [--tags TEXT]" in project.axon("run", "-s", "main", "-h").stdout


async def test_a_mapping_is_validated_too(typed):
    typed.script("print('ran')", "bare")
    assert (await typed.run(issue_id="a", n="2")).output[:2] == ["a", 2]
    with pytest.raises(axon.ConfigError, match=r"script 'main': 'n' cannot be 'x'"):
        await typed.run(issue_id="a", n="x")
    with pytest.raises(axon.ConfigError, match="unknown argument 'n'"):
        await typed.run("bare", n=1)


@pytest.mark.parametrize(
    "source",
    [
        "def main(): print('once')",
        """
        async def main():
            print("once")

        await main()
        """,
        """
        import asyncio

        async def main():
            print("once")

        if __name__ == "__main__":
            asyncio.run(main())
        """,
        "\ufeffprint('once')\r\n",
    ],
)
async def test_a_script_runs_once(project, source):
    project.script(source)
    assert (await project.run()).stdout == "once\n"


async def test_scripts_in_folders_import_their_neighbours(project):
    project.script("def parse(): return 'near'", "daily jobs/_dates")
    project.write("src/lib.py", "x = 'far'")
    project.script(
        """
        from ._dates import parse
        from src.lib import x
        print(parse(), x)
        """,
        "daily jobs/report",
    )
    assert (await project.run("daily jobs/report")).stdout == "near far\n"
    for name in ("daily jobs/_dates", "../lib", "daily jobs/reprot", "x" * 5000):
        with pytest.raises(axon.ConfigError, match=r"No script .* in src/scripts\. .*daily jobs/report"):
            await project.run(name)


async def test_concurrent_runs_share_no_state(project):
    project.script("""
        import asyncio
        async def main(n: int):
            global mine
            mine = n
            for _ in range(3):
                await asyncio.sleep(0)
                print(mine, end="")
    """)
    async with project.open():
        results = await asyncio.gather(*(axon.scripts.request("main", {"n": n}) for n in range(5)))
    assert [result.stdout for result in results] == [str(n) * 3 for n in range(5)]


def test_a_traceback_shows_only_the_authors_code(project):
    project.script(
        """
        def inner():
            return 1 / 0
        async def main():
            inner()
        """,
        "inner",
    )
    project.script("await axon.scripts.request('inner')")
    stderr = project.axon("run", "-s", "main", code=1).stderr
    assert 'inner.py", line 2' in stderr
    assert 'main.py", line 1' in stderr
    assert "asyncio" not in stderr
    assert stderr.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("x = (\n", "src/scripts/main.py:1: SyntaxError"),
        ("\nimport no_such_library", "src/scripts/main.py:2: ModuleNotFoundError"),
        ("if __name__ == '__main__':\n    print(1)", "main.py:1: a script is never '__main__'"),
        ("\nawait axon.prompt('gone')", "No prompt 'gone' in src/prompts. There are none.\n  at src/scripts/main.py:2"),
        ("async def main(x: 'Gone'): ...", "'Gone' is not defined"),
    ],
)
def test_an_authors_mistake_is_one_message(project, source, said):
    project.script(source.encode())
    stderr = project.axon("run", "-s", "main", code=2).stderr
    assert said in stderr
    assert "Traceback" not in stderr


@pytest.mark.parametrize(
    ("line", "code", "stderr"),
    [
        ("sys.exit()", 0, ""),
        ("sys.exit(7)", 7, ""),
        ("sys.exit('no luck')", 1, "no luck\n"),
        ("await asyncio.gather(leave(), asyncio.sleep(9))", 7, ""),
        ("async with asyncio.TaskGroup() as group: group.create_task(leave())", 7, ""),
        ("await axon.scripts.request('inner')", 7, ""),
    ],
)
def test_sys_exit_passes_through(project, line, code, stderr):
    project.script("raise SystemExit(7)", "inner")
    project.script(f"""
        import asyncio, sys

        async def leave():
            sys.exit(7)

        {line}
        print("too far")
    """)
    done = project.axon("run", "-s", "main", code=code)
    assert done.stdout == ""
    assert done.stderr == stderr
    assert project.types()[-1] == ("pathway:error" if code else "pathway:complete")


async def test_unfinished_children_are_cancelled(project, model):
    model.always = sse(STALL)
    project.tool("""
        import asyncio
        async def forever(): await asyncio.sleep(99)
    """)
    project.script("""
        import asyncio
        axon.stream("Go")
        task = asyncio.create_task(forever())
        await asyncio.sleep(0.05)
    """)
    result = await project.run()
    # The request's usage is recorded as lost only if it was sent before the script ended.
    kinds = [entry.type for entry in result.entries if entry.type != "engine:lost"]
    assert sorted(kinds[-3:-1]) == ["capsule:result", "pathway:abort"]
    assert kinds[-1] == "pathway:complete"


async def test_runs_nest_eight_deep(project):
    project.script("""
        print(end='.')
        await axon.scripts.request('main')
    """)
    with pytest.raises(axon.AxonError, match="nest 8 deep"):
        await project.run()
    assert project.types().count("pathway:start") == project.types().count("pathway:error") == 8


def test_files_left_open_keep_what_was_written(project):
    project.tool("""
        import gzip
        log = gzip.open('tool.gz', 'wt')
        def note(): log.write('noted')
    """)
    project.script(
        """
        import csv
        rows = csv.writer(open('rows.txt', 'w'))
        def add(): rows.writerow([1])
        add()
        await note()
    """
    )
    project.axon("run", "-s", "main")
    assert (project.root / "rows.txt").read_text() == "1\n"
    assert gzip.decompress((project.root / "tool.gz").read_bytes()) == b"noted"


def test_a_scripts_classes_can_be_pickled_for_its_next_run(project):
    project.script("""
        import pickle, pathlib
        class State: n = 0
        file = pathlib.Path("state")
        state = pickle.loads(file.read_bytes()) if file.exists() else State()
        state.n += 1
        file.write_bytes(pickle.dumps(state))
        print(state.n)
    """)
    assert [project.axon("run", "-s", "main").stdout for _ in range(2)] == ["1\n", "2\n"]


def test_untyped_flags_keep_what_was_typed(project):
    project.script("def main(a, b, c, version='1', n=0): return [a, b, c, version, n]")
    flags = ["--a", "1.10", "--b", "7", "--c", "-Check", "--version", "2", "--n", "3"]
    assert project.json("run", "-s", "main", *flags)["output"] == ["1.10", 7, "-Check", "2", 3]


def test_reading_the_arguments_runs_no_later_statement(project):
    project.script("""
        from dataclasses import dataclass
        from datetime import date
        @dataclass
        class Args:
            day: date
        date = define_args(Args).day
        print(date.year)
    """)
    assert project.axon("run", "-s", "main", "--day", "2027-01-01").stdout == "2027\n"


@pytest.mark.parametrize(
    ("source", "code", "said"),
    [
        ("def main(): return {'sum': add(1, 2)}", 2, "add(...) was never awaited"),
        ("async def main(): yield 1", 2, "main cannot yield"),
        ("from os import getcwd as main", 2, "an imported main is not run"),
        ("print(f'{add}')", 2, "'add' has no value here"),
        ("print(f'{kit}')", 1, "NameError"),
        ("import asyncio\nawait asyncio.to_thread(lambda: asyncio.run(add(1, 2)))", 2, "async def"),
    ],
)
def test_work_that_never_ran_is_not_a_success(project, source, code, said):
    project.tool()
    project.script(source)
    assert said in project.axon("run", "-s", "main", code=code).stderr


def test_a_number_may_be_typed_as_people_do(project):
    project.script("def main(low: float, high: float):\n    return [low, high]")
    assert project.json("run", "-s", "main", "--low", ".3", "--high", "+2.")["output"] == [0.3, 2.0]
