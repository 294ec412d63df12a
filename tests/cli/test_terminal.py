"""`-i` and `axon chat`, in a real pseudo-terminal."""

import termios
import threading

import pytest

from axon.testing import call
from tests.support.approvals import SEND
from tests.support.provider import STALL, delta, sse
from tests.support.terminal import Terminal

ASK_THEN_SEND = """
    print("chose", (await axon.ui.ask("Which way?", ["left", "right"])).selected)
    print(await send("ann"))
"""


@pytest.fixture
def terminal(project):
    project.tool(SEND)
    opened = []

    def open_terminal(line):
        opened.append(Terminal(project, line))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.child.close(force=True)


def test_i_asks_on_the_terminal(project, terminal):
    project.script(ASK_THEN_SEND)
    screen = terminal("axon run -s main -i")
    screen.answer("Choose 1 to 2:", "7\r")
    screen.answer("7\nChoose 1 to 2:", "2\r")
    screen.answer("a reason)", "y\r")
    assert screen.ends() == 0
    assert "  1. left\n  2. right" in screen.text
    assert "chose right\nkit.send needs approval" in screen.text
    assert screen.text.endswith("sent to ann")


def test_piped_input_is_the_message_and_never_an_answer(project, model, terminal):
    model.replies(call("send", to="\x1b[2Jbob\u202e"), "I did not.")
    screen = terminal("printf 'y\\ny\\n' | axon run -i > out.txt")
    screen.answer("a reason)", "n wrong person\r")
    assert screen.ends() == 0
    assert 'to: "\\u001b[2Jbob\\u202e"' in screen.text
    assert model.said("user") == ["y\ny"]
    assert "wrong person" in model.said("tool")[0]
    assert (project.root / "out.txt").read_text() == "I did not.\n"


def test_with_no_terminal_the_answers_may_be_piped(project):
    project.tool(SEND)
    project.script(ASK_THEN_SEND)
    done = project.axon("run", "-i", "-s", "main", input="1\ny\n", start_new_session=True)
    assert done.stdout == "chose left\nsent to ann\n"
    assert "Which way?" in done.stderr
    assert "chose None" in project.axon("run", "-i", "-s", "main", input="", start_new_session=True, code=5).stdout
    assert "needs a terminal" in project.axon("run", "-i", input="y\n", start_new_session=True, code=2).stderr


def test_ctrl_c_at_a_question_leaves_nothing_waiting(project, terminal):
    project.script("await send('ann')")
    screen = terminal("exec axon run -s main -i")
    screen.answer("a reason)", "\x03")
    assert screen.ends() == 130
    assert project.json("approvals") == []


def test_chat_streams_markdown_and_shows_calls(project, model, terminal):
    project.tool(name="sums")
    go = threading.Event()
    lines = "".join(f"{number}. item\n" for number in range(1, 41))
    first = "# Plan\n\nIt is **bold**, `code` and <b>List<int></b>.\n\n" + lines
    evil = "\n\x1b]0;title\x07\x1b[2J&#27;[3J [x](http://a.example/\x1b[4J) end"
    usage = {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 7}}
    reply = sse(delta(content=first), go, delta(content=evil), delta("stop"), usage, "[DONE]")
    model.replies(call("add", a=1, b=2), reply)
    screen = terminal("axon chat")
    screen.say("Add\\\rthese\x1b\rtwo\r")
    screen.see("40. item")
    assert "✓ add a=1 b=2\n  3\n" in screen.text
    assert "It is bold, code and <b>List<int></b>." in screen.text
    go.set()
    screen.say("/cost\r")
    screen.see("This thread: 40 tokens in, 12 out")
    assert [screen.text.count(text) for text in ("Plan", " 7 item", "40 item", "\\x1b[2J")] == [1, 1, 1, 1]
    assert not any(code in screen.raw for code in (b"\x1b]0", b"\x1b[2J", b"\x1b[3J", b"\x1b[4J", b"\x07"))
    assert model.said("user") == ["Add\nthese\ntwo"]
    screen.say("\x04")
    assert screen.ends() == 0
    assert "To go on: axon chat --thread th_" in screen.text


def test_chat_interrupts_remembers_and_goes_on(project, model, terminal):
    model.replies(sse(delta(content="Half of"), STALL), "Whole.", "Again.")
    screen = terminal("exec axon chat --thread t")
    screen.say("First\r")
    screen.see("Half of")
    screen.child.send("\x03")
    screen.see("Interrupted.")
    screen.say("Second\r")
    screen.say("/exit\r")
    assert screen.ends() == 0
    assert termios.tcgetattr(screen.child.child_fd)[3] & termios.ECHO
    screen = terminal("axon chat --thread t")
    screen.see("> Second\n\nWhole.")
    screen.say("\x1b[A")
    screen.answer("> /exit", "\x1b[A")
    screen.answer("> Second", "\r")
    screen.see("Again.")
    assert model.said("user") == ["First", "Second", "Second"]


def test_chat_shows_a_diff_and_takes_up_a_parked_thread(project, model, terminal):
    project.settings("""
        tools = ["edit_file"]
        policy.ask = ["edit_file"]
    """)
    path = project.write("data/a.txt", "one\ntwo\n")
    model.replies(call("edit_file", path="data/a.txt", old_string="two", new_string="2"), "Edited.")
    project.axon("run", "-p", "Edit", "--thread", "t", code=5)
    screen = terminal("axon chat --thread t")
    screen.answer("all the arguments)", "a\r")
    question = "Approve? (y, n, or n and a reason; a shows all the arguments)"
    screen.answer(f'new_string: "2"\n  replace_all: false\n{question}', "y\r")
    screen.see("Edited.")
    assert "   one\n  -two\n  +2\n" in screen.text
    assert path.read_text() == "one\n2\n"


def test_chat_obeys_slash_commands(project, terminal):
    project.script("""
        async def main(n: int):
            print("chose", (await axon.ui.ask("Which way?", ["left", "right"])).selected)
            return n + 1
    """)
    screen = terminal("axon chat")
    for keys, shown in [
        ("/modle\r", "Did you mean '/model'?"),
        ("/model openai/gpt-5\r", "OPENAI_API_KEY"),
        ("/model mock\r", "The model is mock."),
        ("/etc/hosts is odd\r", "is odd\n\n/etc/hosts is odd"),
        ("/script main\r", "missing argument --n"),
        ("/script main --n 41\r", "Which way?"),
    ]:
        screen.say(keys)
        screen.see(shown)
    screen.answer("Choose 1 to 2:", "1\r")
    screen.see("chose left\n\n42")


def test_chat_steers_with_what_is_typed_during_a_turn(project, model, terminal):
    project.write(
        "src/hooks.py",
        """
        def on_input(text):
            if text == "Bad":
                raise axon.Blocked("Not that.")
        """,
    )
    first, second = threading.Event(), threading.Event()
    model.replies(
        sse(delta(content="Paris"), first, delta(content=" is fine."), delta("stop"), "[DONE]"),
        sse(delta(content="Lisbon"), second, delta(content=" it is."), delta("stop"), "[DONE]"),
    )
    screen = terminal("axon chat")
    screen.say("Plan a trip\r")
    screen.see("Paris")
    screen.child.send("Bad\r")
    screen.see("Not that.")
    screen.child.send("Oops\x15No, Rome\x17Lisboa\x7fn\x1b[D\x1b[200~\rby train\x1b[201~")
    screen.see("> No, Lisbon↵by train")
    screen.child.send("\r/cost\rAnd th")
    screen.see("Sent: No, Lisbon by train\n> And th")
    first.set()
    screen.see("Paris is fine.\n\n> No, Lisbon\nby train\n\nLisbon")
    second.set()

    screen.see("Lisbon it is.\n\n> /cost\n\nThis thread:")
    screen.answer("\n\n> And th", "\x15\x04")
    assert screen.ends() == 0
    assert "Sent:" not in screen.text
    assert model.said("user") == ["Plan a trip", "No, Lisbon\nby train"]
    assert project.types().count("user:joined") == 1
    assert termios.tcgetattr(screen.child.child_fd)[3] & termios.ICANON


def test_ctrl_c_in_chat_lets_a_steer_start_the_next_turn(project, model, terminal):
    model.replies(sse(delta(content="Half of"), STALL), sse(delta(content="Another"), STALL))
    screen = terminal("exec axon chat")
    screen.say("First\r")
    screen.see("Half of")
    screen.child.send("Second\rThird\r")
    screen.until(lambda: project.types().count("user:waiting") == 2)
    screen.child.send("\x03")
    screen.see("> Second\n\n> Third\n\nAnother")
    screen.child.send("\x03")
    screen.say("/exit\r")

    assert screen.ends() == 0
    assert screen.text.count("Interrupted.") == 2
    assert model.said("user") == ["First", "Second", "Third"]


def test_chat_retries_and_edits_the_last_message_in_new_versions(project, model, terminal):
    file = project.write("data/a.csv", "n\n4711\n")
    model.replies("Hello.", call("send", to="ann"), "Second try.", "Edited once.", "Edited twice.")
    project.axon("run", "-p", "Hi", "--thread", "t")
    project.axon("run", "-p", "Sum it", "--attach", file, "--thread", "t", code=5)
    screen = terminal("axon chat --thread t")
    screen.answer("a reason)", "\x04")
    screen.say("/retry\r")
    screen.see("Second try.")
    assert model.requests[2]["messages"] == model.requests[1]["messages"]
    assert project.json("approvals") == []
    screen.say("/edit Count it\r")
    screen.see("Edited once.")
    screen.say("/edit\r")
    screen.answer("\n> Count it", " twice\r")
    screen.see("Edited twice.")
    screen.say("/cost\r")
    screen.see("50 tokens in")
    screen.say("/new\r")
    screen.say("/retry\r")
    screen.see("This thread has no message yet.")

    first, last = model.said("user")
    assert (first, model.said("assistant")) == ("Hi", ["Hello."])
    assert "Count it twice" in str(last)
    assert "4711" in str(last)
    assert len(project.sql("SELECT id FROM threads WHERE name = 't'")) == 4


def test_chat_goes_on_after_its_thread_is_deleted(project, model, terminal):
    model.replies("First.", "Second.", "Anew.")
    project.axon("run", "-p", "Hi", "--thread", "t")
    screen = terminal("axon chat --thread t")
    screen.say("/retry\r")
    screen.see("Second.")
    project.serve().delete("/_axon/threads/t").raise_for_status()
    screen.say("Hello?\r")
    screen.see("Anew.")

    assert model.said("user") == ["Hello?"]


def test_chat_needs_a_terminal(project):
    assert "needs a terminal" in project.axon("chat", code=2).stderr


def test_i_asks_for_text_and_for_a_form_until_the_answers_fit(project, terminal):
    project.script("""
        from dataclasses import dataclass

        @dataclass
        class Booking:
            seats: int
            window: bool
            meal: str = "fish"

        print("got", (await axon.ui.ask("Your name?", output=str)).selected)
        print("got", (await axon.ui.ask("Book what?", output=Booking)).selected)
    """)
    screen = terminal("axon run -s main -i")
    screen.answer("Answer (text):", "007\r")
    screen.answer("seats (a whole number):", "two\r")
    screen.answer("'integer'.\n  seats (a whole number):", "2\r")
    screen.answer("window (y or n):", "y\r")
    screen.answer("meal (text; Enter for fish):", "\r")
    assert screen.ends() == 0
    assert "got 007" in screen.text
    assert screen.text.endswith("got Booking(seats=2, window=True, meal='fish')")


def test_the_status_line_shows_a_batch_and_then_a_wait_and_leaves_nothing_behind(project, terminal):
    project.script("""
        import asyncio, os

        async def check(n):
            while n == 3 and not os.path.exists("seen"):
                await asyncio.sleep(0.02)
            return 1 / n

        await axon.map(check, range(4), errors="keep")
        print(await axon.receive("go"))
    """)
    screen = terminal("axon run -s main --wait")
    screen.see(f"check {'█' * 15}{'░' * 5} 2/4 done, 1 failed, 0s left")
    project.write("seen", "")
    screen.see("waits for the event 'go'")
    assert "in another process" in project.axon("send", "go", '"gone"').stdout
    assert screen.ends() == 0
    assert screen.text == "gone"
