"""A project on disk, and the commands that run in it."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from textwrap import dedent

import axon
from tests.support import postgres
from tests.support.paths import AXON
from tests.support.server import Server

ADD = '''
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b
'''


class Folder:
    """A project on disk, with the scripted provider as its model."""

    def __init__(self, root, model):
        self.root = root
        self.model = model
        self.processes = []
        self.servers = []
        self.settings()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    def settings(self, text="", model="chat/m", retry=""):
        self.write(
            "axon.toml",
            f'model = "{model}"\n{dedent(text).strip()}\n'
            f"[retry]\ninitial_delay_ms = 1\n{retry}\n"
            f'[providers.chat]\nbase_url = "{self.model.url}/v1"\n'
            f'[providers.claude]\nbase_url = "{self.model.url}"\napi = "messages"\n',
        )

    def script(self, text, name="main"):
        return self.write(f"src/scripts/{name}.py", text)

    def tool(self, text=ADD, name="kit"):
        return self.write(f"src/tools/{name}.py", text)

    def prompt(self, text, name="p"):
        return self.write(f"src/prompts/{name}.md", text)

    def open(self, **options):
        return axon.Project(self.root, **options)

    async def request(self, prompt="Go", **options):
        async with self.open():
            return await axon.request(prompt, **options)

    async def run(self, name="main", **args):
        async with self.open():
            return await axon.scripts.request(name, args)

    def axon(self, *words, code=0, **options):
        """Runs a command to its end, and checks its exit code and that it showed no traceback of ours."""
        options.setdefault("cwd", self.root)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([AXON, *map(str, words)], capture_output=True, encoding="utf-8", timeout=100, **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert not re.search(r'File ".*[/]axon/\w+/\w+\.py', done.stderr), done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.axon(*words, "--json", **options).stdout)

    def spawn(self, *words, **options):
        """Starts a command, which is killed at the end of the test if it is still there."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([AXON, *map(str, words)], cwd=self.root, text=True, **pipes | options)
        self.processes.append(process)
        return process

    def serve(self, command="serve", *words, **options):
        server = Server(self, command, words, options)
        self.servers.append(server)
        return server

    def worker(self, *words, **options):
        process = self.spawn("worker", *words, stdout=subprocess.DEVNULL, **options)
        assert process.stderr.readline().startswith("Working"), process.stderr.read()
        return process

    def sql(self, query, *values):
        """Runs a statement on the log, in whichever store it is."""
        if url := os.environ.get("AXON_DATABASE_URL"):
            return postgres.sql(url, query, values)
        with closing(sqlite3.connect(self.root / ".agent/axon.db", isolation_level=None)) as db:
            return db.execute(query, values).fetchall()

    def types(self):
        """The type of each entry in the log, in order."""
        return [kind for (kind,) in self.sql("SELECT type FROM entries ORDER BY position")]
