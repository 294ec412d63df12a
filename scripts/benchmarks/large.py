"""Every command and route that reads the log, on a small one and on one of a million entries."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from statistics import median
from urllib.request import Request, urlopen

import serving

FILL = """
import asyncio, sys, axon

async def talk(number):
    for _ in range(10):
        await axon.request("Hello there", thread=f"t{number}")

async def fill(threads):
    async with axon.Project():
        for start in range(0, threads, 200):
            await asyncio.gather(*map(talk, range(start, min(start + 200, threads))))

asyncio.run(fill(int(sys.argv[1])))
"""
COMMANDS = [
    *("run -p Hi", "run -p Hi --thread t1", "call add --a 1 --b 2", "runs", "runs --status failed", "runs --thread t1"),
    *("trace RUN", "approvals", "approvals --all", "resume --due", "schedule", "list", "inspect add", "explain add"),
    *("doctor", "agents", "guide", "prepare", "export t1", "prune --older-than 30d", "prune --older-than 0s --dry-run"),
    *("send paid 1", "events", "runs --evals", "eval --replay default --last 5", "erase --principal nobody --dry-run"),
]
WHOLE = ["verify", "export"]
ROUTES = [
    *("/health", "/v1/models", "/_axon/catalog", "/_axon/openapi.json", "/_axon/runs", "/_axon/runs?status=failed"),
    *("/_axon/runs?principal=nobody", "/_axon/runs/RUN", "/_axon/runs/RUN/entries", "/_axon/runs/RUN/trace"),
    *("/_axon/threads", "/_axon/threads/t1", "/_axon/approvals", "/_axon/threads?nested=false", "/_axon/questions"),
    *("/_axon/events", "/_axon/evals", "/_axon/overview", "/_axon/runs?search=absent", "/api/chat/t1/messages"),
]
POSTS = {
    "/api/chat": {"message": "Hi", "thread": "t1"},
    "/_axon/runs": {"tool": "add", "args": {"a": 1, "b": 2}},
    "/v1/chat/completions": {"model": "default", "messages": [{"role": "user", "content": "Hi"}]},
}


def took(rounds, attempt, *args, **options):
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        attempt(*args, **options)
        times.append((time.perf_counter() - began) * 1000)
    return median(times)


def fetch(url, body=None, method=None):
    data = body and json.dumps(body).encode()
    with urlopen(Request(url, data, {"Authorization": "Bearer bench"}, method=method)) as response:
        response.read()


def time_all(axon, root, environment):
    with closing(sqlite3.connect(root / ".agent/axon.db")) as db:
        ((count, run_id),) = db.execute("SELECT count(*), max(root_id) FROM entries")
    found = {}
    for words in (*COMMANDS, *WHOLE):
        command = [axon, "-C", root, *words.replace("RUN", run_id).split()]
        quiet = dict.fromkeys(["stdin", "stdout"], subprocess.DEVNULL)
        found[f"axon {words}"] = took(1 if words in WHOLE else 5, subprocess.run, command, check=True, **quiet)
    with serving.started([axon, "serve", "-C", root, "--port=0"], environment) as (url, _):
        found |= {f"GET {path}": took(9, fetch, url + path.replace("RUN", run_id)) for path in ROUTES}
        found |= {f"POST {path}": took(9, fetch, url + path, body) for path, body in POSTS.items()}
    return count, found


def filled(axon, project, name, threads):
    """A copy of the project, whose log has so many threads. Each has ten turns of five entries."""
    root = shutil.copytree(project, project.with_name(name), ignore=shutil.ignore_patterns(".agent"))
    (root / "axon.toml").write_text('model = "mock"')
    (root / "src/boot.md").unlink()
    subprocess.run([axon.with_name("python"), "-c", FILL, str(threads)], cwd=root, check=True)
    return root


def measure(axon, project, environment):
    sides = [time_all(axon, filled(axon, project, f"log-{threads}", threads), environment) for threads in (2, 20_000)]
    (few, small), (many, large) = sides
    print(f"\n| Wall time, ms | {few:,} entries | {many:,} entries |\n|---|---|---|")
    for name in small:
        print(f"| `{name}` | {small[name]:,.1f} | {large[name]:,.1f} |", flush=True)
