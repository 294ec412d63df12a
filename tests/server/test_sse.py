"""Streams that are left, rejoined, proxied, read slowly and shut down."""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.entries import kinds, texts
from tests.support.paths import REPOSITORY
from tests.support.processes import wait_until
from tests.support.provider import STALL, call, delta, sse
from tests.support.server import bearer, events, route

GO = {"message": "Go"}


def until(entries, kind):
    seen = []
    for entry in entries:
        seen.append(entry)
        if entry["type"] == kind:
            return seen
    raise AssertionError(f"no {kind} in {kinds(seen)}")


def stored(entries):
    return [entry for entry in entries if not entry["type"].endswith(":delta")]


def test_a_run_outlives_its_connection_and_is_rejoined_at_any_entry(project, model):
    project.tool("async def consult(): return (await axon.request('Inner')).text")
    left = threading.Event()
    model.replies(call("consult"), sse(delta(content="in"), left, delta("stop", content="ner")), "outer")
    server = project.serve()
    with server.stream("POST", "/api/chat", json=GO) as response:
        before = stored(until(events(response), "axon:agent:message:delta"))
    assert response.headers["x-axon-run"] == before[0]["run_id"]
    with server.stream("POST", "/api/chat", json=GO, headers={"Last-Event-ID": before[-1]["id"]}) as response:
        left.set()
        after = list(events(response))
    whole = server.entries(f"/_axon/runs/{before[0]['run_id']}/entries")
    assert before + stored(after) == whole
    assert texts(whole) == ["inner", "outer"]
    assert texts(after, "axon:agent:message:delta") == ["outer"]
    for at, entry in enumerate(whole[:-1], 1):
        assert server.entries("/api/chat", GO, headers={"Last-Event-ID": entry["id"]}) == whole[at:]
    for last, status in ((whole[-1]["id"], 204), ("nonsense", 404), (f"{whole[0]['run_id']}.999", 404)):
        assert server.post("/api/chat", json=GO, headers={"Last-Event-ID": last}).status_code == status
    assert len(server.get("/_axon/runs").json()["items"]) == 1


def test_send_stream_takes_any_iterable_of_entries(project):
    project.settings(model="mock")
    project.write(
        "server/api/filtered.py",
        """
        async def only_messages(fail):
            async for entry in axon.stream("a b"):
                if entry.type == "axon:agent:message":
                    yield entry
            if fail:
                raise ValueError("private")

        @define_event_handler
        async def handler(event):
            return send_stream(event, only_messages("fail" in event.query_params))
        """,
    )
    server = project.serve()
    with server.stream("GET", "/api/filtered") as response:
        (entry,) = events(response)
    assert entry["payload"]["content"] == "a b"
    assert response.headers["x-axon-run"] == entry["run_id"]
    failed = server.entries("/api/filtered?fail")
    assert kinds(failed)[-1] == "stream:closed"
    assert "private" not in str(failed)
    assert "private" in server.said


def test_a_silent_stream_is_pinged_and_never_compressed(project, model):
    project.settings("server.ping_seconds = 0.05")
    model.replies(sse(0.5, delta("stop", content="ok")))
    response = project.serve().post("/api/chat", json=GO, headers={"Accept-Encoding": "gzip"})
    assert "\n: ping" in response.text
    assert "content-encoding" not in response.headers
    assert response.headers["x-accel-buffering"] == "no"
    assert "no-transform" in response.headers["cache-control"]


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads a process's memory from /proc")
def test_a_slow_reader_neither_stalls_the_run_nor_fills_memory(project):
    project.script(
        """
        import asyncio

        for n in range(1500):
            print(n, "x" * 100_000)
            await asyncio.sleep(0)
        """,
    )
    route(project, "flood", "return send_stream(event, axon.scripts.stream('main'))")
    server = project.serve()
    with server.stream("GET", "/api/flood") as response:
        wait_until(lambda: server.get("/_axon/runs?status=succeeded").json()["items"])
        numbers = [e["payload"]["data"].split()[::2] for e in events(response) if e["type"] == "script:stdout"]
    assert [int(n) for some in numbers for n in some] == list(range(1500))
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
    assert int(peak[1]) < 100_000, "kB, for 150 MB of entries"


def test_sigterm_drains_and_then_closes_every_stream_with_an_entry(project, model):
    project.settings("server.drain_seconds = 1")
    project.write(
        "server/api/idle.py",
        """
        import asyncio

        async def never():
            yield await asyncio.sleep(99)

        @define_event_handler
        async def handler(event):
            return send_stream(event, never())
        """,
    )
    signalled = threading.Event()
    # A letter at the end would be held back whenever the server's random token starts with it.
    model.replies(sse(delta(content="a,"), signalled, 0.2, delta("stop")), sse(delta(content="b,"), STALL))
    server = project.serve()
    with server.stream("GET", "/api/idle") as idle, server.stream("POST", "/api/chat", json=GO) as short:
        finishes = events(short)
        until(finishes, "axon:agent:message:delta")
        with server.stream("POST", "/api/chat", json=GO) as long:
            stalls = events(long)
            until(stalls, "axon:agent:message:delta")
            server.process.terminate()
            signalled.set()
            endings = [kinds(entries)[-1] for entries in (finishes, stalls, events(idle))]
    assert endings == ["pathway:complete", "pathway:abort", "stream:closed"]
    assert server.process.wait(10) == 0
    assert len(server.said.splitlines()) == 3
    assert sorted(project.sql("SELECT status FROM runs")) == [("interrupted",), ("succeeded",)]


def test_a_run_of_another_process_is_followed_and_cancelled(project, model):
    model.replies(sse(STALL))
    server = project.serve()
    process = project.spawn("run", "-p", "Go")
    wait_until(lambda: model.requests)
    run = f"/_axon/runs/{server.get('/_axon/runs').json()['items'][0]['id']}"
    with server.stream("GET", f"{run}/entries") as response:
        assert server.post(f"{run}/cancel").json()["status"] == "cancelled"
        assert kinds(events(response)) == ["pathway:start", "user:message", "engine:lost", "pathway:abort"]
    assert process.wait(10) == 130
    assert server.post(f"{run}/cancel").json()["error_code"] == "conflict"


def test_a_rejoin_after_a_crash_ends_with_an_entry(project, model):
    project.tool(
        """
        import time

        def nap():
            time.sleep(60)
        """,
    )
    model.replies(call("nap"))
    first, second = project.serve(), project.serve()
    with first.stream("POST", "/api/chat", json=GO) as response:
        last = until(events(response), "capsule:call")[-1]
    first.process.kill()
    result, end = second.entries("/api/chat", GO, headers={"Last-Event-ID": last["id"]})
    assert "outcome unknown" in result["payload"]["error"]
    assert end["payload"]["interrupted"]


NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
@pytest.mark.parametrize("documented", [False, True])
def test_a_stream_is_live_through_nginx(project, model, tmp_path, documented):
    seen = threading.Event()
    model.replies(sse(delta(content="a,"), seen, delta("stop", content="b")))
    server = project.serve()
    location = "location / { proxy_pass http://127.0.0.1:3141; }"
    if documented:
        location = re.search(r"```nginx\n(.*?)```", (REPOSITORY / "docs/deploy.md").read_text(), re.DOTALL)[1]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folders = "".join(f"{name}_temp_path {tmp_path};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; gzip on; {folders}"
        f"server {{ listen 127.0.0.1:{port}; {location.replace('http://127.0.0.1:3141', server.url)} }} }}"
    )
    nginx = subprocess.Popen([NGINX, "-c", tmp_path / "nginx.conf", "-e", tmp_path / "error.log"])
    project.processes.append(nginx)

    def up():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    wait_until(up)
    with httpx.stream("POST", f"http://127.0.0.1:{port}/api/chat", json=GO, headers=bearer(server.token)) as response:
        entries = events(response)
        until(entries, "axon:agent:message:delta")  # The model holds the rest until this is here.
        seen.set()
        assert texts(entries) == ["a,b"]


def test_code_that_ignores_the_stop_cannot_keep_the_server(project):
    project.settings("server.drain_seconds = 0")
    project.script(
        """
        import asyncio, time

        while True:
            try:
                await asyncio.to_thread(time.sleep, 99)
            except BaseException:
                pass
        """,
    )
    route(project, "stubborn", "return axon.scripts.stream('main')")
    server = project.serve()
    with server.stream("GET", "/api/stubborn") as response:
        entries = events(response)
        until(entries, "pathway:start")
        server.process.terminate()
        assert kinds(entries) == ["stream:closed"]
    assert server.process.wait(15) == 0


def test_a_generator_that_chains_runs_goes_on_without_its_client(project, model):
    project.write(
        "server/api/both.py",
        """
        async def both():
            for text in "ab":
                async for entry in axon.stream(text):
                    yield entry

        @define_event_handler
        async def handler(event):
            return send_stream(event, both())
        """,
    )
    model.replies(sse(delta(content="a"), 0.5, delta("stop")), "b")
    with project.serve().stream("GET", "/api/both") as response:
        until(events(response), "axon:agent:message:delta")
    wait_until(lambda: project.types().count("pathway:complete") == 2)


def test_a_client_that_takes_no_bytes_is_dropped(project):
    project.settings("server.ping_seconds = 0.05")
    project.script(
        """
        from axon.server.http import sse

        sse.SEND_SECONDS = 0.05
        for _ in range(300):
            print("x" * 100_000)
        """,
    )
    route(project, "flood", "return send_stream(event, axon.scripts.stream('main'))")
    server = project.serve()
    with server.stream("GET", "/api/flood") as response:
        wait_until(lambda: server.get("/_axon/runs?status=succeeded").json()["items"])
        time.sleep(0.5)
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
            list(events(response))
