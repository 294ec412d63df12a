"""Command tools, on real programs."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import axon
from axon.toolbox.commands.arguments import Argument, to_words
from tests.support.processes import running, wait_until
from tests.support.provider import call

ARGV = "import json, sys; print(json.dumps(sys.argv[1:]))"


def commands(project, text, code=ARGV, name="kit"):
    """Writes a file of commands, whose program is the Python `code`."""
    project.write("bin/program.py", code)
    return project.write(
        f"src/tools/{name}.toml",
        f"program = {json.dumps([sys.executable, str(project.root / 'bin/program.py')])}\n{text}",
    )


SHOW = """
effect = "read-local"
[commands.show-all]
description = "Show things."
examples = [{ revision = "HEAD" }]
[commands.show-all.args]
revision = { positional = true, description = "Which." }
paths = { positional = true, repeated = true }
max-count = { default = 10, min = 1 }
author = {}
grep = { repeated = true, flag = "-e" }
color = { choices = ["never", "always"], flag = "--color=" }
dry_run = { type = "boolean" }
from = { type = "number" }
"""


async def test_arguments_become_words(project):
    commands(project, SHOW)
    async with project.open():
        show = axon.tools.kit.show_all
        assert await show("HEAD") == ["show-all", "--max-count", "10", "HEAD"]
        assert await show(
            "a b", ["x", "$(id); *"], 3, author="Åse", grep=["p", "q"], color="never", dry_run=True, from_=1.5
        ) == [
            *("show-all", "--max-count", "3", "--author", "Åse", "-e", "p", "-e", "q", "--color=never", "--dry-run"),
            *("--from", "1.5", "a b", "x", "$(id); *"),
        ]


async def test_a_value_that_starts_with_a_dash_shares_its_flags_word(project):
    commands(project, SHOW)
    async with project.open():
        show = axon.tools.kit.show_all
        assert (await show("r", author="--exec=x", grep=["-v"], from_=-2))[3:6] == [
            "--author=--exec=x",
            "-e-v",
            "--from=-2",
        ]


async def test_a_bad_argument_is_refused(project):
    commands(project, SHOW)
    async with project.open():
        show = axon.tools.kit.show_all
        for bad, said in [
            ({"revision": "--output=x"}, "take it for an option"),
            ({"revision": "r", "paths": ["a", "-b"]}, "take it for an option"),
            ({"revision": "r", "max_count": 0}, ">= 1"),
            ({"revision": "r", "color": "blue"}, "'color' cannot be 'blue'"),
            ({"revision": "a\0b"}, "no program can take"),
            ({}, "missing argument 'revision'"),
        ]:
            with pytest.raises(axon.ToolError, match=said):
                await show(**bad)


def test_the_shell_and_the_model_get_the_same_contract(project, model):
    commands(project, SHOW)
    done = project.axon("call", "kit.show_all", "--revision", "r", "--grep", "a", "--grep", "b", "--max-count=2")
    assert json.loads(done.stdout) == ["show-all", "--max-count", "2", "-e", "a", "-e", "b", "r"]
    model.replies(call("kit__show_all", revision="r", author=None), "Done.")
    project.axon("run")
    offer = model.offered["kit__show_all"]
    assert (offer["description"], offer["parameters"]["required"]) == ("Show things.", ["revision"])
    assert offer["parameters"]["properties"]["revision"] == {"type": "string", "description": "Which."}
    assert model.said("tool") == ['["show-all","--max-count","10","r"]']


async def test_positionals_keep_their_place(project):
    commands(
        project,
        """
        [commands.find]
        separator = true
        args.a = { positional = true, required = false }
        args.b = { positional = true, required = false }
        """,
    )
    async with project.open():
        assert await axon.tools.kit.find("-x", "y") == ["find", "--", "-x", "y"]
        with pytest.raises(axon.ToolError, match="'b' would be taken for 'a'"):
            await axon.tools.kit.find(b="y")


@given(st.text("-=a ", max_size=5), st.sampled_from(["-m", "--message", "-message", "--message="]))
def test_no_value_becomes_an_option(value, flag):
    words = to_words("t", {"m": Argument(flag=flag)}, {"m": value})
    assert words[0].startswith(flag)
    assert "".join(words).endswith(value)
    assert not any(word.startswith("-") for word in words[1:])


@pytest.mark.parametrize(
    ("printed", "mode", "expected"),
    [
        ('{"a": [1]}\n', "auto", {"a": [1]}),
        ("1234567\n", "auto", "1234567"),
        ("[main] done\n\n", "auto", "[main] done\n"),
        ("1.10", "json", 1.1),
        ("[1]", "text", "[1]"),
        ("x" * 100_000, "auto", "x" * 100_000),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_output(project, printed, mode, expected):
    code = "import sys; sys.stdout.write(sys.stdin.read())"
    commands(project, f'[commands.cat]\noutput = "{mode}"\nargs.text = {{ stdin = true }}', code)
    async with project.open():
        assert await axon.tools.kit.cat(printed) == expected


async def test_failures_say_what_happened(project):
    code = """
        import subprocess, sys
        what = sys.argv[1]
        while what == "flood": print("x" * 9999)
        if what == "hang": subprocess.run(["sleep", "7771"])
        print("so far"); print("it broke", file=sys.stderr); sys.exit(what != "json")
    """
    tables = """\
        [commands.fail]
        [commands.flood]
        [commands.grep]
        exit_codes = [0, 1]
        [commands.json]
        output = "json"
        [commands.hang]
        timeout = 1
        [commands.gone]
        program = "no-such-program"
    """
    commands(project, tables, code)
    async with project.open():
        kit = axon.tools.kit
        assert await kit.grep() == "so far"
        for tool, said in [
            (kit.fail, "status 1.\nso far\nit broke"),
            (kit.flood, "over 10 MiB"),
            (kit.json, "is not JSON: 'so far"),
            (kit.hang, "timeout of 1 s"),
            (kit.gone, r"src/tools/kit.toml:10: .* 'no-such-program' is installed"),
        ]:
            with pytest.raises(axon.ToolError, match=said):
                await tool()
    wait_until(lambda: not running("7771"))


def test_a_command_gets_only_the_secrets_that_it_names(project, tmp_path):
    project.write(".env", "OPENAI_API_KEY=sk-provider\nGH_TOKEN=gh-secret\nCOPY=x-sk-provider\nCOLOR=blue")
    code = "import os; print(os.getcwd(), *map(os.environ.get, ['OPENAI_API_KEY', 'GH_TOKEN', 'COPY', 'COLOR']))"
    tables = """
        [commands.a]
        [commands.b]
        cwd = "bin"
        env = { GH_TOKEN = "${GH_TOKEN}" }
    """
    commands(project, tables, code)
    assert project.axon("call", "kit.a", "--workdir", tmp_path).stdout == f"{tmp_path} None None None blue\n"
    assert project.axon("call", "kit.b").stdout == f"{project.root}/bin None gh-secret None blue\n"
    assert "gh-secret" not in str(project.sql("SELECT payload FROM entries"))


def test_paths_effects_and_lifecycles_pass_the_gate(project):
    commands(
        project,
        """
        [commands.read]
        effect = "read-local"
        args.file = { type = "path", positional = true }
        [commands.push]
        effect = "write-external"
        [commands.new]
        lifecycle = "draft"
        """,
    )
    assert json.loads(project.axon("call", "kit.read", "--file=-rf").stdout)[1] == f"{project.root}/-rf"
    assert "out of reach" in project.axon("call", "kit.read", "--file", ".env", code=1).stderr
    (approval,) = project.json("call", "kit.push", code=5)["approvals"]
    assert project.json("approve", approval)["output"] == ["push"]
    assert "it is draft" in project.axon("call", "kit.new", code=1).stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[commands.a]\nrun = "log | head"', "kit.toml:3: '|' would mean something only to a shell"),
        ('[commands.a]\nefect = "none"', "kit.toml:3: unknown key 'commands.a.efect'. Did you mean 'effect'?"),
        ('[commands.a.args]\nn = { type = "integer", default = "x" }', "kit.toml:3: argument 'n': its default"),
        ('[commands.a.args]\nn = { pattern = "(" }', "`pattern` is a regular expression"),
        ("[commands.a.args]\nn = { min = 1 }", "`min` and `max` are for numbers"),
        ('[commands.a.args]\nn = { flag = "-n", positional = true }', "keep one of"),
        ('[commands.a.args]\n"--n" = {}', "must start with a letter"),
        ("[commands.a]\nexamples = [{ x = 1 }]", "this example does not fit"),
        ("[commands.a-b]\n[commands.a_b]", "are both kit.a_b"),
    ],
)
def test_a_mistake_in_the_file_is_placed(project, text, said):
    commands(project, text)
    assert said in project.axon("call", "kit.a", code=2).stderr
