"""`breakpoint()`, in a real pseudo-terminal and without one."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.provider import call
from tests.support.server import bearer, route
from tests.support.terminal import Terminal

KIT = """
    import asyncio

    @axon.tool(effect="none", timeout=0.5)
    def double(n: int) -> int:
        result = n * 2
        breakpoint()
        return result

    async def triple(n: int) -> int:
        result = n * 3
        breakpoint()
        await asyncio.sleep(0.01)
        return result
"""
PROMPT = "(Pdb)"


@pytest.fixture
def terminal(project, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    project.tool(KIT)
    opened = []

    def open_terminal(line):
        opened.append(Terminal(project, line))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.child.close(force=True)


def test_a_sync_tool_stops_and_its_timeout_waits(project, model, terminal):
    model.replies(call("double", n=21), "Done.")
    screen = terminal("axon run -p Go")
    screen.answer(PROMPT, "print('it is', result)\r")
    screen.see("it is 42")
    screen.answer(PROMPT, "import time; time.sleep(0.6); result = 7\r")
    screen.answer(PROMPT, "c\r")
    assert screen.ends() == 0
    assert "-> " in screen.text
    assert model.said("tool") == ["7"]
    assert "capsule:stdout" not in project.types()


def test_an_async_tool_steps_over_an_await_while_the_streams_are_pipes(project, terminal):
    project.script("""
        DURABLE = True
        async def main():
            return await triple(int(input()))
    """)
    screen = terminal("echo 5 | axon run -s main > out 2> errors")
    while "-> return result" not in screen.text:
        screen.answer(PROMPT, "n\r")
        screen.until(lambda: screen.text.endswith(PROMPT))
    screen.answer(PROMPT, "p result + 100\r")
    screen.see("115")
    screen.answer(PROMPT, "c\r")
    assert screen.ends() == 0
    assert (project.root / "out").read_text() == "15\n"
    assert (project.root / "errors").read_text() == ""


@pytest.mark.parametrize(("tool", "keys"), [("double", "q\r"), ("triple", "\x03")])
def test_quitting_cancels_the_run(project, model, terminal, tool, keys):
    model.replies(call(tool, n=1))
    screen = terminal("axon run -p Go")
    screen.answer(PROMPT, keys)
    assert screen.ends() != 0
    assert "Stopped from the debugger." in screen.text
    assert "Traceback" not in screen.text
    assert project.sql("SELECT status FROM runs") == [("cancelled",)]


def test_calls_that_stop_together_take_turns_in_a_chat(project, model, terminal):
    model.replies([call("double", n=1), call("triple", n=1), call("double", n=2)], "All done.")
    screen = terminal("axon chat")
    screen.say("Go\r")
    for stops in (1, 2, 3):
        screen.until(lambda stops=stops: screen.text.count(PROMPT) == stops)
        screen.answer(PROMPT, "c\r")
    screen.see("All done.")
    assert model.said("tool") == ["2", "3", "4"]


def serving(project, screen):
    """A function that posts to the project's route, once the server in the terminal is up."""
    screen.see("bearer token")
    url = re.search(r"http://[\d.:]+", screen.raw.decode())[0]
    headers = bearer((project.root / ".agent/token").read_text())
    return lambda: httpx.post(f"{url}/api/go", headers=headers, timeout=30, trust_env=False).json()


def test_the_dev_server_stops_and_an_edit_restarts_it_from_the_prompt(project, terminal):
    route(project, "go", "return await axon.tools.kit.double(4)")
    screen = terminal("axon dev --port 0")
    post = serving(project, screen)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(post)
        screen.answer(PROMPT, "c\r")
        assert answer.result() == 8
        pool.submit(post)
        screen.until(lambda: screen.text.count(PROMPT) == 2)
        project.tool("def double(n: int): return n")
        screen.until(lambda: screen.text.count("Serving") == 2)
    screen.child.sendintr()
    assert screen.ends() == 0


def test_a_real_server_never_stops_even_on_a_terminal(project, terminal):
    route(project, "go", "return [await axon.tools.kit.triple(n) for n in (1, 2)]")
    screen = terminal("axon serve --port 0")
    assert serving(project, screen)() == [3, 6]
    screen.child.sendintr()
    screen.ends()
    assert screen.text.count("Skipped the breakpoint() at src/tools/kit.py:11") == 1


def test_with_no_terminal_the_run_goes_on(project, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    project.tool(KIT)
    project.script("print(await double(1), await triple(1))")
    done = project.axon("run", "-s", "main", start_new_session=True)
    assert done.stdout == "2 3\n"
    assert "Skipped the breakpoint() at src/tools/kit.py:6" in done.stderr

    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    assert project.axon("run", "-s", "main", start_new_session=True).stderr == ""
