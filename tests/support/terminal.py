"""A command in a real pseudo-terminal."""

import os
import shlex
import time

import pexpect
import pyte

from tests.support.paths import AXON


class Terminal:
    """What a person would see: the output is played on an emulated screen."""

    def __init__(self, project, line):
        environment = os.environ | {"TERM": "xterm-256color"}
        for name in ("NO_COLOR", "COLUMNS", "LINES"):
            environment.pop(name, None)
        line = line.replace("axon", shlex.quote(AXON), 1)
        self.child = pexpect.spawn("bash", ["-c", line], cwd=project.root, env=environment, dimensions=(24, 80))
        self.screen = pyte.HistoryScreen(80, 24, history=5000)
        self.raw = b""
        self.screen.write_process_input = self.child.send
        self.stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        above = ("".join(line[x].data for x in range(80)) for line in self.screen.history.top)
        return "\n".join(line.rstrip() for line in (*above, *self.screen.display)).rstrip()

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.text
            try:
                data = self.child.read_nonblocking(1 << 16, 0.05)
            except pexpect.TIMEOUT:
                continue
            except pexpect.EOF:
                assert condition() or not self.child.isalive() or self.child.wait() is not None, self.text
                assert condition(), self.text
                return
            self.raw += data
            self.stream.feed(data)

    def see(self, text):
        self.until(lambda: text in self.text)

    def answer(self, prompt, keys):
        self.until(lambda: self.text.endswith(prompt))
        before = self.text
        self.child.send(keys)
        self.until(lambda: self.text != before)

    def say(self, keys):
        self.answer("\n>", keys)

    def ends(self):
        self.until(lambda: self.child.flag_eof)
        self.child.wait()
        return self.child.exitstatus
