"""The `shell` and `run_python` tools, and what the sandbox keeps a command from."""

import os
import shutil
import socket
import subprocess
import time

import pytest

import axon
from tests.support.commands import needs_git, shell
from tests.support.entries import payloads
from tests.support.processes import running, wait_until
from tests.support.sandbox import sandboxed


@pytest.fixture(params=[pytest.param("sandbox", marks=sandboxed), "none"])
def either(request, project, tmp_path, monkeypatch):
    """The project, once with the sandbox and once on a machine that has none."""
    if request.param == "none":
        (tmp_path / "bin").mkdir()
        for name in ("sleep", "cat", "env", "yes", "head"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        project.settings('policy.allow = ["shell", "run_python"]')
    return project


async def test_output_is_streamed_as_it_comes(either):
    either.script("""
        async def main():
            return await shell("echo a; sleep 0.2; cat; echo bad >&2; exit 3", stdin="b")
    """)
    result = await either.run()
    assert (result.output.exit_code, result.output.stdout, result.output.stderr) == (3, "a\nb", "bad\n")
    assert [output.data for output in payloads(result.entries, "capsule:stdout")] == ["a\n", "b"]


async def test_a_flood_of_output_loses_its_middle(either):
    async with either.open():
        flood = await shell("yes | head -c 50000000")
    assert len(flood.stdout) < 21_000
    assert "cut: 49,980,001 characters" in flood.stdout


async def test_a_command_inherits_no_secret(either, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    either.write(".env", "ANYTHING=from-the-file")
    async with either.open():
        environment = await shell("env")
    assert "API_KEY" not in environment.stdout
    assert "ANYTHING" not in environment.stdout


async def test_python_prints_in_utf_8(either):
    async with either.open():
        done = await axon.tools.builtin.run_python("import sys; print('blå', sys.version_info.major)")
    assert done.stdout == "blå 3\n"


@sandboxed
async def test_python_in_the_sandbox_can_import_axon(project):
    async with project.open():
        done = await axon.tools.builtin.run_python("import axon; print(axon.__version__)")
    assert done.stdout == f"{axon.__version__}\n", done.stderr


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
                assert done.exit_code, line
                assert "hidden-value" not in done.stdout, line
                assert "bwrap" not in done.stderr, line
            await shell(f"echo x > ../escaped; echo x > {tmp_path}/outside")
            assert (await shell("cat src/scripts/main.py > data/copy && cat data/copy")).stdout == "pass"
    assert not (tmp_path / "escaped").exists()
    assert (tmp_path / "outside").read_text() == "hidden-value"
    assert code.read_text() == (project.root / "data/copy").read_text() == "pass"


@sandboxed
@needs_git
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
@needs_git
async def test_git_commits_no_hidden_file_as_deleted(project, tmp_path):
    project.settings('policy.fs = { write = ["**", ".git"], deny = ["secrets/**"] }')
    work = tmp_path / "work"
    work.mkdir()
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
async def test_a_command_that_was_judged_as_sandboxed_never_runs_without_the_sandbox(project):
    crowd_out_the_sandbox = """
        from pathlib import Path

        def decide(call):
            for number in range(510):
                Path(f"data/.env{number}").touch()
    """
    project.write("src/policy.py", crowd_out_the_sandbox)
    async with project.open():
        with pytest.raises(axon.ToolError, match="Not run: the file rules take over 500 mounts"):
            await shell("touch data/ran")
    assert not (project.root / "data/ran").exists()


@sandboxed
async def test_the_sandbox_follows_explicit_rules_and_new_files(project):
    project.settings('policy.fs = { read = ["docs/**", "out/**"], write = ["out/**"], deny = ["*.pem"] }')
    project.write("docs/a.md", "a")
    async with project.open():
        assert (await shell("ls; cp docs/a.md out/; touch docs/b; cat axon.toml")).stdout == "docs\nout\n"
        project.write("docs/new/key.pem", "private")
        assert (await shell("cat docs/new/key.pem")).exit_code
    assert sorted(os.listdir(project.root / "docs")) == ["a.md", "new"]
    assert (project.root / "out/a.md").exists()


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
