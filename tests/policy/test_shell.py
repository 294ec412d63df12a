"""Commands, the sandbox and the process rules."""

import os
import shutil
import socket
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import axon
from axon.core.settings import Policy, Processes
from axon.policy import process as commands
from axon.policy.rules import Layer
from tests.support.entries import payloads
from tests.support.processes import running, wait_until
from tests.support.sandbox import sandboxed


async def shell(command, **options):
    return await axon.tools.builtin.shell(command, **options)


@pytest.fixture(params=[pytest.param("sandbox", marks=sandboxed), "none"])
def either(request, project, tmp_path, monkeypatch):
    if request.param == "none":
        (tmp_path / "bin").mkdir()
        for name in ("sleep", "cat", "env", "yes", "head"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        project.settings('policy.allow = ["shell", "run_python"]')
    return project


async def test_output_is_streamed_capped_and_free_of_secrets(either, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    either.write(".env", "ANYTHING=from-the-file")
    either.script("async def main(): return await shell('echo a; sleep 0.2; cat; echo bad >&2; exit 3', stdin='b')")
    async with either.open():
        result = await axon.scripts.request("main")
        flood, environment = await shell("yes | head -c 50000000"), await shell("env")
        python = await axon.tools.builtin.run_python("import sys; print('blå', sys.version_info.major)")
    assert (result.output.exit_code, result.output.stdout, result.output.stderr) == (3, "a\nb", "bad\n")
    assert [output.data for output in payloads(result.entries, "capsule:stdout")] == ["a\n", "b"]
    assert len(flood.stdout) < 21_000 and "cut: 49,980,000 characters" in flood.stdout
    assert "API_KEY" not in environment.stdout and "ANYTHING" not in environment.stdout
    assert python.stdout == "blå 3\n"


@pytest.mark.parametrize(("ending", "code"), [("& wait", None), ("& echo started", 0)])
async def test_nothing_outlives_a_command(either, ending, code):
    marker = f"600.{time.time_ns()}"
    async with either.open():
        assert (await shell(f"sleep {marker} {ending}", timeout=0.5)).exit_code == code
    wait_until(lambda: not running(marker))


@sandboxed
async def test_what_the_sandbox_keeps_a_command_from_by_default(project, tmp_path):
    project.write(".env", "SECRET=hidden-value")
    project.write("data/deep/.env.local", "hidden-value")
    code = project.script("pass")
    (tmp_path / "outside").write_text("hidden-value")
    (project.root / "data/link").symlink_to(tmp_path / "outside")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        async with project.open():
            unix.bind("data/socket")
            unix.listen()
            for line in (
                "cat .env",
                "cat data/deep/.env.local",
                "ln .env data/copy",
                "mv data/deep data/moved",
                "umount .env",
                "ls .agent",
                "cat .agent/axon.db",
                "cat data/link",
                f"cat {tmp_path}/outside",
                "cat /etc/shadow",
                "echo x >> src/scripts/main.py",
                "rm axon.toml",
                "touch src/policy.py",
                "touch /usr/x",
                "touch /x",
                f"echo hi > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}",
                "python -c \"import socket; socket.socket(socket.AF_UNIX).connect('data/socket')\"",
            ):
                done = await shell(line)
                assert done.exit_code and "hidden-value" not in done.stdout and "bwrap" not in done.stderr, line
            await shell(f"echo x > ../escaped; echo x > {tmp_path}/outside")
            assert (await shell("cat src/scripts/main.py > data/copy && cat data/copy")).stdout == "pass"
    assert not (tmp_path / "escaped").exists() and (tmp_path / "outside").read_text() == "hidden-value"
    assert code.read_text() == (project.root / "data/copy").read_text() == "pass"


@sandboxed
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_a_rule_that_names_git_allows_commits_but_no_hooks_or_settings(project, tmp_path):
    project.settings('policy.fs.write = ["**", ".git"]')
    subprocess.run(["git", "init", "-q", "--template=", tmp_path / "work"], check=True)
    async with project.open(workdir=tmp_path / "work"):
        assert (
            await shell("touch a && git add a && git -c user.name=a -c user.email=a@b.c commit -qm a")
        ).exit_code == 0
        for line in (
            "touch .git/hooks/pre-commit",
            "git config core.pager x",
            "mv .git old",
            f"cat {project.root}/axon.toml",
        ):
            assert (await shell(line)).exit_code, line


@sandboxed
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_git_commits_no_hidden_file_as_deleted(project, tmp_path):
    project.settings('policy.fs = { write = ["**", ".git"], deny = ["secrets/**"] }')
    (work := tmp_path / "work").mkdir()
    commit = "git -c user.name=a -c user.email=a@b.c commit -qam a"
    first = f"git init -q; mkdir secrets; touch a secrets/k; echo A= > .env.example; git add -A; {commit}"
    subprocess.run(first, shell=True, cwd=work, check=True)
    async with project.open(workdir=work):
        done = await shell(f"echo b > a; git diff --stat && {commit}; git show --name-status --format=")
        assert done.stdout.endswith("\nM\ta\n"), done
        assert "was renamed" in (await shell("echo ../x > .git/commondir")).stderr
    assert not (work / ".git/commondir").exists()


@sandboxed
def test_a_command_cannot_crowd_out_the_sandbox(project):
    project.settings('policy.allow = ["shell"]')
    project.axon("call", "shell", "--command", "cd data; for i in $(seq 510); do touch .env$i; done")
    assert "no sandbox" in project.axon("call", "shell", "--command", "cat axon.toml", code=5).stderr


@sandboxed
async def test_the_sandbox_follows_explicit_rules_and_new_files(project):
    project.settings('policy.fs = { read = ["docs/**", "out/**"], write = ["out/**"], deny = ["*.pem"] }')
    project.write("docs/a.md", "a")
    async with project.open():
        assert (await shell("ls; cp docs/a.md out/; touch docs/b; cat axon.toml")).stdout == "docs\nout\n"
        project.write("docs/new/key.pem", "private")
        assert (await shell("cat docs/new/key.pem")).exit_code
    assert sorted(os.listdir(project.root / "docs")) == ["a.md", "new"] and (project.root / "out/a.md").exists()


@sandboxed
@pytest.mark.parametrize(
    ("settings", "flags", "said"),
    [
        ("", ["--network"], "it would have the network"),
        ('policy = { allow = ["shell"], network.allow = ["example.com"] }', ["--network"], "cannot hold a command"),
        ('policy.fs = { read = ["docs"], write = ["out/**"] }', [], "out is writable but not readable"),
        ('policy.fs.read = ["/"]', [], "the whole machine"),
    ],
)
def test_what_the_sandbox_cannot_enforce_asks(project, settings, flags, said):
    project.settings(settings)
    assert said in project.axon("call", "shell", "--command", "echo hi", *flags, code=5).stderr
    assert project.sql("SELECT payload ->> 'effect' FROM entries WHERE type = 'capsule:call'") == [("write-external",)]
    assert project.json("approve", project.json("approvals")[0]["id"])["output"]["stdout"] == "hi\n"


def test_with_no_sandbox_a_command_asks(project):
    done = project.axon("call", "shell", "--command", "echo hi", code=5, env=os.environ | {"PATH": "/nowhere"})
    assert "bubblewrap is not installed" in done.stderr


def verdict(line, **rules):
    objection = commands.judge([Layer("axon.toml", Policy(process=Processes(**rules)))], line)
    return objection.action if objection else "allow"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cd x && cd 'y z'; git status | echo \"a && b\" 2>&1 >/dev/null # touch", "allow"),
        ("cd", "allow"),
        ("git status --short", "deny"),
        ("cd x && touch y", "deny"),
        ("cd x\ntouch y", "deny"),
        ("cd x & (touch y)", "deny"),
        ("cd $(touch y)", "deny"),
        ('cd "`touch y`"', "deny"),
        ("cd <(touch y)", "deny"),
        ("./cd x", "deny"),
        ("echo x > ../y", "ask"),
        ("> y", "ask"),
        ("echo x >&y", "ask"),
        ("cd $(echo x)", "ask"),
        ("echo $HOME", "ask"),
        ("PATH=. git status", "ask"),
        ("export PATH=.; git status", "ask"),
        ("echo 'open", "ask"),
        ("cd() { echo; }", "ask"),
        ("git status >/dev/null --short", "ask"),
    ],
)
def test_every_command_of_a_line_must_be_allowed(line, expected):
    assert verdict(line, allow=("cd *", "echo *", "git status")) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status && ls *.py", "allow"),
        ("ls; /usr/bin/git 'push'", "deny"),
        ('g\\it pu"sh" origin', "deny"),
        ("git -C x push", "ask"),
        ("git pus{h,}", "ask"),
        ("sh -c 'git push'", "ask"),
        ("echo push | xargs git", "ask"),
        ("$GIT push", "ask"),
    ],
)
def test_a_denied_command_cannot_be_disguised(line, expected):
    assert verdict(line, deny=("git push *",)) == expected


PIECES = [
    "echo",
    "echo",
    "BAD",
    " ",
    " ",
    " ",
    ";",
    "&",
    "|",
    "\n",
    "'",
    '"',
    "\\",
    "#",
    "`",
    "$(",
    "(",
    ")",
    "{",
    "}",
    "<<<",
    "$",
    "!",
]


@given(st.lists(st.sampled_from(PIECES), max_size=9))
def test_bash_runs_nothing_else_in_a_line_that_is_allowed(pieces):
    line = "echo " + "".join(pieces)
    if verdict(line, allow=("echo *",)) == "allow":
        ran = subprocess.run(["/bin/bash", "-c", line], env={"PATH": "/nowhere"}, capture_output=True, text=True)
        assert "not found" not in ran.stderr and "No such file" not in ran.stderr


async def test_process_rules_bind_the_tools(project):
    project.settings('policy.process.allow = ["cd *"]')
    async with project.open():
        for attempt in (shell("cd data && touch y"), axon.tools.builtin.run_python("print()")):
            with pytest.raises(axon.PolicyDenied, match=r"is not in process\.allow"):
                await attempt
