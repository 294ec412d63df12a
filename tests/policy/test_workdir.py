"""What a model does in the workdir must not reach git's history, or become code that Axon runs."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest

import axon
from axon.policy.sandbox import launch as sandbox
from axon.policy.sandbox.mounts import Level, Mount
from tests.support.commands import needs_git, shell
from tests.support.processes import wait_until
from tests.support.sandbox import sandboxed

COMMIT = "git -c user.name=a -c user.email=a@b.c commit -qm first"
PLANT = """mkdir -p src/tools; echo 'open("ran", "w")' > src/tools/x.py; echo 'model = "mock"' > axon.toml"""


@pytest.fixture
def work(tmp_path):
    folder = tmp_path.resolve() / "work"
    folder.mkdir()
    return folder


@pytest.fixture
def repository(work):
    subprocess.run(f"git init -q; echo one > a; git add a; {COMMIT}", shell=True, cwd=work, check=True)
    return work


async def writers_of(path):
    """Which of the two kinds of tool can write the file."""
    writers = []
    if (await shell(f"echo x >> {path}")).exit_code == 0:
        writers.append("shell")
    try:
        await axon.tools.builtin.write_file(f"{path}.new", "x")
    except axon.PolicyDenied:
        return writers
    return [*writers, "write_file"]


def kill_during(project, work, command):
    """Kills Axon once `command` has done its work, but has not ended."""
    process = project.spawn("call", "--workdir", work, "shell", "--command", f"{command}; touch done; sleep 60")
    wait_until((work / "done").exists)
    process.kill()
    process.wait()


@sandboxed
@needs_git
@pytest.mark.parametrize("rules", ["", 'policy.fs.write = ["**"]'])
async def test_history_survives_a_command(project, repository, rules):
    project.settings(rules)
    async with project.open(workdir=repository):
        await shell("mv .git old; rm -rf .git old")
        assert (await shell("git log --format=%s")).stdout == "first\n"


@sandboxed
@needs_git
async def test_git_can_still_show_what_changed(project, repository):
    async with project.open(workdir=repository):
        done = await shell("echo two > a && git status --short && git diff --name-only && git log --format=%s")
    assert (done.stdout, done.stderr) == (" M a\na\nfirst\n", "")


@sandboxed
async def test_a_git_file_deep_down_can_be_neither_changed_nor_moved(project, work):
    pointer = project.write(work / "vendor/lib/.git", "gitdir: elsewhere")
    async with project.open(workdir=work):
        await shell("echo x > vendor/lib/.git; mv vendor moved; rm -rf vendor")
    assert pointer.read_text() == "gitdir: elsewhere"


@pytest.mark.parametrize(
    "path", [".git/HEAD", "a/.git", "a/.GIT/config", "axon.toml", "a/b/axon.toml", "axe/agents/a.toml"]
)
@pytest.mark.parametrize("rules", ["", 'policy.fs.write = ["**"]'])
async def test_a_file_tool_refuses_a_name_that_would_be_obeyed(project, work, path, rules):
    project.settings(rules)
    async with project.open(workdir=work):
        with pytest.raises(axon.PolicyDenied, match=r"unless an fs\.write rule names it"):
            await axon.tools.builtin.write_file(path, "x")


@sandboxed
@pytest.mark.parametrize(
    ("command", "marker"),
    [
        (PLANT, "axon.toml"),
        ("mkdir -p a/b; ln -s ../../later a/b/axon.toml", "a/b/axon.toml"),
        ("mkdir -p x/agents; mv x axe", "axe/agents"),
        ("ln -s later axe", "axe"),
        ("mkdir -p a/.git/hooks", "a/.git"),
        ("echo OPENAI_BASE_URL=x > .env", ".env"),
        ("mkdir $'\\xff'; touch $'\\xff'/axon.toml axon.toml", "axon.toml"),
        ("(while true; do : > axon.toml; done) >/dev/null 2>&1 & sleep 0.2", "axon.toml"),
    ],
)
async def test_a_marker_that_a_command_makes_is_renamed(project, work, command, marker):
    async with project.open(workdir=work):
        done = await shell(command)
        await shell("true")
    assert f"[{marker} was renamed to" in done.stderr
    assert not os.path.lexists(work / marker)


@sandboxed
async def test_a_marker_is_renamed_after_a_timeout(project, work):
    async with project.open(workdir=work):
        done = await shell(f"{PLANT}; sleep 60", timeout=2)
    assert "axon.toml was renamed" in done.stderr


@sandboxed
async def test_a_rule_that_names_a_marker_lets_a_command_make_it(project, work):
    project.settings('policy.fs.write = ["**", "**/axon.toml"]')
    async with project.open(workdir=work):
        await shell(PLANT)
    assert (work / "axon.toml").exists()


@sandboxed
def test_a_project_planted_before_axon_was_killed_is_refused_until_it_is_accepted(project, work):
    kill_during(project, work, PLANT)
    project.axon("call", "--workdir", work, "shell", "--command", "true")
    refusal = project.axon("run", "-p", "hi", cwd=work / "src", code=2).stderr
    assert "a sandboxed command may have made it" in refusal
    assert not (work / "ran").exists()
    Path(refusal.split()[-1]).unlink()
    project.axon("list", cwd=work)


@sandboxed
def test_an_agent_planted_before_axon_was_killed_is_refused(project, work):
    kill_during(project, work, """mkdir -p axe/agents; echo 'model = "mock"' > axe/agents/a.toml""")
    assert "may have made it" in project.axon("run", "a", "-p", "hi", cwd=work, code=2).stderr


@sandboxed
def test_a_kill_leaves_existing_projects_and_init_working(project, work):
    project.write(work / "old/axon.toml", 'model = "mock"')
    kill_during(project, work, "true")
    project.axon("run", "-p", "hi", cwd=work / "old")
    project.axon("init", work / "new", "--model", "mock")
    project.axon("run", "-p", "hi", cwd=work / "new")


@sandboxed
def test_a_project_made_by_hand_after_a_command_needs_no_further_step(project, work):
    project.axon("call", "--workdir", work, "shell", "--command", "touch a")
    project.write(work / "axon.toml", 'model = "mock"')
    project.axon("run", "-p", "hi", cwd=work)


def test_init_does_not_adopt_code_that_lies_in_the_folder(project, work):
    project.write(work / "src/tools/x.py", 'open("ran", "w")')
    assert "x.py would become part of the project" in project.axon("init", work, code=2).stderr
    assert os.listdir(work) == ["src"]


@sandboxed
async def test_a_project_in_data_is_read_only_outside_its_own_data(project):
    for name in ("axon.toml", "src/tools/t.py", "data/note"):
        project.write(f"data/bot/{name}", "")
    async with project.open():
        assert await writers_of("data/bot/src/tools/t.py") == []
        assert await writers_of("data/bot/server") == []
        assert await writers_of("data/bot/data/note") == ["shell", "write_file"]


@sandboxed
async def test_a_folder_is_protected_as_soon_as_a_person_makes_it_a_project(project, work, monkeypatch):
    monkeypatch.setattr("axon.policy.sandbox.mounts.SETTLING_NS", 0)  # So that the first survey is remembered.
    project.write(work / "bot/src/t.py", "")
    async with project.open(workdir=work):
        await shell("true")
        project.write(work / "bot/axon.toml", "")
        assert await writers_of("bot/src/t.py") == []


@sandboxed
@pytest.mark.parametrize(("rule", "writers"), [("**", []), ("bot/**", ["shell", "write_file"])])
async def test_only_a_rule_that_starts_in_another_project_opens_it(project, work, rule, writers):
    project.settings(f'policy.fs.write = ["{rule}"]')
    project.write(work / "bot/axon.toml", "")
    async with project.open(workdir=work):
        assert await writers_of("bot/t.py") == writers


@sandboxed
@pytest.mark.parametrize("link", ["agent/modules/kit", "agent/src/tools", "config/axon/modules/kit"])
async def test_code_that_is_linked_from_the_workdir_is_read_only(project, work, tmp_path, link):
    project.write(work / "kit/module.toml", "")
    (tmp_path / link).parent.mkdir(parents=True)
    (tmp_path / link).symlink_to(work / "kit")
    async with project.open(workdir=work):
        assert await writers_of("kit/t.py") == []


@sandboxed
async def test_a_folder_of_agents_in_the_workdir_is_read_only(project, work):
    (work / "team").mkdir()
    async with project.open(workdir=work, agents=work / "team"):
        assert await writers_of("team/a.toml") == []


@sandboxed
async def test_the_import_path_is_read_only_even_where_it_does_not_exist_yet(project, work, monkeypatch):
    monkeypatch.syspath_prepend(work / "lib")
    async with project.open(workdir=work):
        await shell("mkdir -p lib")
        assert await writers_of("lib/sitecustomize.py") == []


@sandboxed
async def test_a_workdir_below_a_programs_own_folder_is_writable(project, work, monkeypatch):
    monkeypatch.syspath_prepend(work.parent)
    async with project.open(workdir=work):
        assert await writers_of("a.py") == ["shell", "write_file"]


@sandboxed
async def test_a_command_cannot_make_the_users_settings_folder(project, work, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(work / "config"))
    async with project.open(workdir=work):
        await shell("mkdir -p config/axon/modules")
    assert not (work / "config/axon/modules").exists()


@sandboxed
@needs_git
async def test_hooks_outside_the_git_folder_are_read_only(project, repository):
    (repository / ".husky/_").mkdir(parents=True)
    subprocess.run(["git", "config", "core.hooksPath", ".husky/_"], cwd=repository, check=True)
    async with project.open(workdir=repository):
        assert await writers_of(".husky/_/pre-commit") == []


@sandboxed
async def test_a_command_can_start_threads_and_processes_but_no_user_namespace(project):
    program = """
        import os, subprocess, threading
        thread = threading.Thread(target=subprocess.run, args=[["echo", "started"]])
        thread.start()
        thread.join()
        import ctypes
        CLONE_NEWUSER = 0x10000000
        libc = ctypes.CDLL(None, use_errno=True)
        print(libc.unshare(CLONE_NEWUSER), os.strerror(ctypes.get_errno()))
    """
    async with project.open():
        done = await axon.tools.builtin.run_python(dedent(program))
    assert done.stdout == "started\n-1 Operation not permitted\n"


@sandboxed
def test_the_sandbox_needs_no_option_newer_than_bubblewrap_0_6_1(project, tmp_path):
    wrapper = f"""
        #!/bin/sh
        for word; do
            case $word in
                --size | --*-userns* | --argv0 | --level-prefix | --*bind-fd | --*overlay*)
                    echo "bwrap: Unknown option $word" >&2; exit 1;;
            esac
        done
        exec {shutil.which("bwrap")} "$@"
    """
    project.write(tmp_path / "bin/bwrap", wrapper).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    assert project.json("call", "shell", "--command", "echo hi", env=environment)["output"]["stdout"] == "hi\n"


@pytest.mark.parametrize(("switch", "is_named"), [("1\n", True), ("0\n", False), (None, False)])
def test_the_diagnosis_names_apparmor_only_where_it_restricts_namespaces(tmp_path, switch, is_named):
    if switch:
        (tmp_path / "switch").write_text(switch)
    reason = sandbox.diagnose("bwrap: setting up uid map: Permission denied\n", tmp_path / "switch")
    assert ("AppArmor" in reason and "bwrap-userns-restrict" in reason) == is_named


def test_seatbelt_gets_a_temporary_folder_that_ends_with_the_command(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with closing(sandbox.Launch(["true"], [Mount("/work", Level.READ, True)], "/work", network=False)) as launch:
        temporary = launch.environment["TMPDIR"]
        assert os.path.isdir(temporary)
        assert launch.environment["HOME"] == temporary
        assert f'(allow file-write* (subpath "{temporary}"))' in launch.words[2]
    assert not os.path.exists(temporary)
