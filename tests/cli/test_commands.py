"""`axon run` and `axon call`: finding the project, piped input, the forms of output, and what start-up imports."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.paths import AXON
from tests.support.provider import call, delta, error, sse


def on_terminal(project, *words):
    """Runs a command in a pseudo-terminal, and returns all that it wrote there."""
    ours, theirs = pty.openpty()
    process = project.spawn(*words, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    assert process.wait() == 0
    return shown.decode()


def imports(project, *words):
    """Runs a command, and returns the top-level packages that it imported."""
    stderr = project.axon(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return set(re.findall(r"\| +(\w+)", stderr))


def test_commands_import_only_what_they_use(project, model):
    heavy = {"aiohttp", "jinja2", "yaml", "litellm", "pydantic", "xllamacpp", "dotenv"}
    assert imports(project, "--help").isdisjoint({*heavy, "pycurl", "asyncio", "msgspec", "sqlite3", "http"})
    project.tool()
    project.write("src/boot.md", "Plain.")
    assert imports(project, "call", "add", "--a=1", "--b=2").isdisjoint({*heavy, "pycurl"})
    model.replies("ok")
    assert imports(project, "run", "-p", "Go") & {*heavy, "pycurl"} == {"pycurl"}


def test_cron_gets_only_what_was_asked_for(project, model):
    project.settings(model="openai/gpt-5")
    project.write(".env", f"OPENAI_API_KEY=from-dotenv\nOPENAI_BASE_URL={model.url}")
    project.tool("def noisy(): print('debugging')")
    project.script("await noisy()\nprint((await axon.request(open('data/q.md').read())).text, end='')")
    project.write("data/q.md", "Go")
    model.replies(error(500), "ok", "blåbær ✓")
    for expected in ("ok", "blåbær ✓"):
        command = ["env", "-i", AXON, "run", "-C", project.root, "-s", "main"]
        done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        assert (done.returncode, done.stdout.decode(), done.stderr) == (0, expected, b"")


def test_the_project_is_found_by_flag_variable_or_folder(project, tmp_path):
    project.script("async def main(): return axon.root")
    expected = f"{project.root}\n"
    assert project.axon("run", "-s", "main", cwd=project.root / "src").stdout == expected
    assert project.axon("-C", "agent", "run", "-smain", cwd=tmp_path).stdout == expected
    environment = os.environ | {"AXON_PROJECT": str(project.root)}
    assert project.axon("run", "--script=main", cwd=tmp_path, env=environment).stdout == expected
    assert "No axon.toml" in project.axon("run", "-s", "main", cwd=tmp_path, code=2).stderr
    assert "not a project" in project.axon("run", "-C", "nowhere", code=2).stderr


def test_a_turn_needs_no_project_and_loads_nothing_from_the_folder(project, tmp_path):
    (tmp_path / "src/tools").mkdir(parents=True)
    (tmp_path / "src/tools/x.py").write_text("raise SystemError")
    assert project.axon("run", "-p", "Hi", "--model", "mock", cwd=tmp_path).stdout == "Hi\n"
    assert (tmp_path / "state/axon/axon.db").exists()


@pytest.mark.parametrize(
    ("words", "piped", "message"),
    [
        ([], "piped\n", "piped"),
        ([], "\ufeffblå", "blå"),
        (["-p", "Review:"], "piped", "Review:\n\npiped"),
        (["-p", "Review:", "--no-stdin"], "piped", "Review:"),
        ([], "", "Follow your instructions."),
    ],
)
def test_piped_input_follows_the_prompt(project, words, piped, message):
    assert project.axon("run", "--model", "mock", *words, input=piped).stdout == f"{message}\n"


def test_a_silent_pipe_is_an_error_unless_told_to_wait(project):
    waiting = project.spawn("run", "--model=mock", "-p", "Hi", "--stdin", stdin=subprocess.PIPE)
    hasty = project.spawn("run", "--model=mock", "-p", "Hi", stdin=subprocess.PIPE)
    assert hasty.wait(30) == 2
    assert re.search("--stdin.*--no-stdin", hasty.stderr.read())
    assert waiting.communicate("late")[0] == "Hi\n\nlate\n"


def test_bad_piped_input_is_refused(project):
    assert "not UTF-8" in project.axon("run", input="a\0b", code=2).stderr
    assert "10 MiB" in project.axon("run", input="a" * (11 << 20), code=2).stderr


def test_a_script_reads_its_own_input_and_its_result_follows_its_prints(project):
    project.script("""
        import sys
        async def main():
            print(sys.stdin.read())
            return {'a': [1]}
    """)
    assert project.axon("run", "-s", "main", input="mine").stdout == 'mine\n{"a":[1]}\n'


def test_json_is_one_object_whatever_else_is_printed(project, model):
    project.tool()
    project.script("""
        import os
        async def main():
            print("said")
            os.system("echo from a child")
            return (await axon.request("Go")).text
    """)
    model.replies(error(500), call("add", a=1, b=2), "I cannot go on.")
    report = project.json("run", "-s", "main")
    assert report.pop("run_id")
    assert report.pop("thread_id")
    assert report.pop("duration_ms") > 0
    assert report == {
        "status": "succeeded",
        "output": "I cannot go on.",
        "content": "I cannot go on.",
        "stdout": "said\n",
        "error": None,
        "approvals": [],
        "model": "chat/m",
        "input_tokens": 20,
        "output_tokens": 10,
        "reasoning_tokens": 0,
        "cost_usd": None,
        "tool_calls": 1,
        "tool_call_details": [{"name": "add", "input": {"a": 1, "b": 2}, "output": "3", "is_error": False}],
        "refused": True,
        "retry_attempts": 1,
    }


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("run -s main", 1, "ValueError: boom (at src/scripts/main.py:1)"),
        ("run -s mian", 2, "Did you mean 'main'"),
        ("run -s main --what", 2, "Unknown flag --what"),
        ("run --what", 2, "--what"),
        ("run nobody", 2, "No agent"),
        ("call", 2, "Name a tool"),
    ],
)
def test_json_reports_a_failure_too(project, words, code, said):
    project.script("raise ValueError('boom')")
    report = project.json(*words.split(), code=code)
    assert report["status"] == "failed"
    assert said in report["error"]


def test_a_truncated_reply_is_printed_and_is_not_a_success(project, model):
    model.always = sse(delta(content="half"), delta("length"))
    done = project.axon("run", code=3)
    assert done.stdout == "half\n"
    assert "max_tokens" in done.stderr
    assert project.json("run", code=3)["output"] == "half"


def test_jsonl_is_the_entries(project):
    project.script("""
        print('hi')
        await axon.request('a b')
    """)
    stdout = project.axon("run", "-s", "main", "--jsonl", "--model", "mock").stdout
    entries = [json.loads(line) for line in stdout.splitlines()]
    assert all(list(entry) == ["id", "type", "thread_id", "run_id", "time", "payload"] for entry in entries)
    assert [entry["type"] for entry in entries if not entry["type"].endswith(":delta")] == project.types()
    assert [entry["payload"]["content"] for entry in entries if entry["type"].endswith(":delta")] == ["a ", "b"]


def test_verbose_goes_to_standard_error(project, model):
    project.tool()
    model.replies(call("add", a=1, b=2), "3")
    done = project.axon("run", "-v")
    assert done.stdout == "3\n"
    assert 'call add {"a":1,"b":2}' in done.stderr
    assert "20 tokens in" in done.stderr


def test_call_takes_a_tools_arguments_as_flags(project):
    project.tool()
    assert project.axon("call", "add", "--a", "1", "--b=2").stdout == "3\n"
    assert project.json("call", "kit.add", "--a", "1", "--b=2")["output"] == 3
    assert "Add two numbers." in project.axon("call", "add", "--help").stdout
    assert "Missing argument --b" in project.axon("call", "add", "--a", "1", code=2).stderr


def test_a_terminal_shows_progress_and_no_model_can_drive_it(project, model):
    project.tool("""
        import time
        def nap(): time.sleep(0.5)
    """)
    project.script("print('\\x1b[1mbold\\x1b[0m', (await axon.request('Go')).text)")
    hostile = "a\x1b]52;c;x\x07b\x1b[2J"
    model.replies(call("nap"), sse(delta(content=hostile), 0.4, delta("stop")), hostile)
    shown = on_terminal(project, "run", "-p", "Go")
    assert "calling nap" in shown
    assert "\x1b]" not in shown
    assert "\x1b[2J" not in shown
    assert shown.endswith("\r\x1b[Ka\\x1b]52;c;x\\x07b\\x1b[2J\r\n")
    assert on_terminal(project, "run", "-s", "main").endswith("\x1b[1mbold\x1b[0m a\\x1b]52;c;x\\x07b\\x1b[2J\r\n")


def test_a_closed_pipe_ends_the_run_quietly(project):
    project.script("""
        import asyncio
        while True:
            print('y' * 1000)
            await asyncio.sleep(0)
    """)
    process = project.spawn("run", "-s", "main")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(20), process.stderr.read()) == (141, "")


def test_python_dash_m_is_the_same_command():
    assert subprocess.check_output([sys.executable, "-m", "axon", "--version"]).startswith(b"axon ")
