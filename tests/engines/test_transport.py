"""The HTTP client under the engines: connections, certificates, proxies, limits and cancellation."""

import asyncio
import gzip
import select
import socket
import subprocess
import threading
from contextvars import ContextVar
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

import axon
from axon.engines.assembler import Assembler
from axon.engines.base import Listener, ModelResponse
from axon.engines.transport.http import Http
from tests.support.entries import payloads
from tests.support.ports import free_port
from tests.support.provider import STALL, Response, delta, error, frame, sse
from tests.support.tls import NGINX, Nginx


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def nginx(request, project, model, tmp_path, monkeypatch):
    """The project's model, behind a trusted nginx. It speaks HTTP/2 unless the parameter is False."""
    if not NGINX:
        pytest.skip("nginx is not installed")
    server = Nginx(tmp_path, model.url, http2=getattr(request, "param", True))
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    model.url = server.url
    project.settings()
    yield server
    server.close()


@pytest.fixture
async def http(model):
    model.strict = False
    client = Http()
    yield client
    await client.close()


def connections(model):
    return [headers["X-Line"] for headers in model.headers]


def retries(result):
    return payloads(result.entries, "engine:retry")


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def request_together(model, count):
    """The replies to requests of which none gets even its headers until all have arrived."""
    everyone = threading.Barrier(count, timeout=20)

    def reply(_):
        everyone.wait()
        return "ok"

    model.always = reply
    return [result.text for result in await asyncio.gather(*(axon.request("Go", thread=f"t{n}") for n in range(count)))]


# Connections


async def test_requests_at_once_share_http2_connections(project, model, nginx):
    async with project.open():
        assert await request_together(model, 150) == ["ok"] * 150
    assert {headers["X-Protocol"] for headers in model.headers} == {"HTTP/2.0"}
    assert len(set(connections(model))) == 2  # One carries 100 streams.


@pytest.mark.parametrize("nginx", [False], indirect=True)
async def test_an_http1_server_gets_all_requests_at_once_over_tls(project, model, nginx):
    async with project.open():
        assert await request_together(model, 20) == ["ok"] * 20
    assert {headers["X-Protocol"] for headers in model.headers} == {"HTTP/1.1"}


async def test_a_plain_server_gets_all_requests_at_once_and_its_connections_are_kept(project, model):
    async with project.open():
        await request_together(model, 20)
        assert await request_together(model, 20) == ["ok"] * 20
    assert len(model.peers) == 20


async def test_a_reload_in_mid_stream_loses_nothing(project, model, nginx):
    reloaded = threading.Event()
    model.replies(sse(delta(content="a,"), reloaded, delta("stop", content="b"), "[DONE]"), "During.", "After.")
    async with project.open():
        first = asyncio.ensure_future(axon.request("Go", thread="first"))
        await until(lambda: model.requests)
        await asyncio.to_thread(nginx.reload)
        during = await axon.request("Go")
        reloaded.set()
        results = [await first, during, await axon.request("Go")]
    assert [result.text for result in results] == ["a,b", "During.", "After."]
    assert [retries(result) for result in results] == [[], [], []]
    assert len(set(connections(model))) == 2


async def test_a_stalled_connection_is_left_for_good(project, model, nginx):
    project.settings(retry="idle_timeout_ms = 1100")
    model.replies(sse(delta(content="half"), STALL), "whole", "next")
    async with project.open():
        assert (await axon.request("Go")).text == "whole"
        await axon.request("Go")
    stalled, retried, later = connections(model)
    assert stalled != retried == later


async def test_cancelling_a_stream_leaves_the_others_on_its_connection(project, model, nginx):
    cancelled = threading.Event()
    model.replies(sse(delta(content="a,"), cancelled, delta("stop", content="b"), "[DONE]"), sse(STALL), "Later.")
    async with project.open():
        kept = asyncio.ensure_future(axon.request("Go", thread="kept"))
        await until(lambda: model.requests)
        dropped = asyncio.ensure_future(axon.request("Go", thread="dropped"))
        await until(lambda: len(model.requests) == 2)
        dropped.cancel()
        await asyncio.wait([dropped])
        await axon.request("Go")
        cancelled.set()
        assert (await kept).text == "a,b"
    assert connections(model)[0] == connections(model)[1]


async def test_cancelling_a_stream_that_is_flowing_keeps_its_connection(project, model, nginx):
    model.replies(sse(*[delta(content="a"), 0.01] * 2000), "Later.")
    async with project.open():
        dropped = asyncio.ensure_future(axon.request("Go", thread="dropped"))
        await until(lambda: model.requests)
        dropped.cancel()
        await asyncio.wait([dropped])
        await axon.request("Go")
    assert len(set(connections(model))) == 1


async def test_a_large_request_and_an_errors_headers_cross_http2(project, model, nginx):
    model.replies(error(429, headers={"Retry-After-Ms": "20"}), "ok")
    result = await project.request("x" * 2_000_000)
    assert [notice.delay_ms for notice in retries(result)] == [20]
    assert len(model.said("user")[0]) == 2_000_000


async def test_requests_that_wait_for_a_handshake_fail_with_it(http):
    url = f"https://127.0.0.1:{free_port()}"
    failures = await asyncio.gather(*(http.post_json(url, {}, b"{}") for _ in range(3)), return_exceptions=True)
    assert [failure.transient for failure in failures] == [True] * 3


async def test_a_durable_script_records_none_of_the_clients_timers(project, model, nginx):
    project.script("""
        import asyncio

        DURABLE = True

        async def main():
            await asyncio.gather(*(axon.request("Go", thread=name) for name in "ab"))
            await asyncio.sleep(0.01)
    """)
    model.always = sse(delta(content="a"), 0.3, delta("stop"), "[DONE]", STALL)
    await project.run()
    assert len([kind for kind in project.types() if "timer" in kind]) == 1


# Certificates


async def test_a_missing_file_of_certificates_is_named(project, nginx, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(project.root / "gone.pem"))
    with pytest.raises(axon.ProviderError, match=r"gone\.pem', which is not a file"):
        await project.request()


async def test_an_unknown_certificate_is_explained_and_not_retried(project, nginx, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(axon.ProviderError, match=rf"(?s)failed: the certificate of {nginx.url} .*SSL_CERT_FILE"):
        await project.request()


async def test_a_trusted_certificate_for_another_host_is_refused(project, model, nginx):
    model.url = nginx.url.replace("127.0.0.1", "localhost")
    project.settings()
    with pytest.raises(axon.ProviderError, match="cannot be verified"):
        await project.request()


async def test_a_folder_of_certificates_is_trusted(project, model, nginx, tmp_path, monkeypatch):
    folder = tmp_path / "blå"
    folder.mkdir()
    (folder / "ours.pem").write_bytes(nginx.certificate.read_bytes())
    subprocess.run(["openssl", "rehash", folder], check=True)
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv("SSL_CERT_DIR", str(folder))
    model.replies("ok")
    assert (await project.request()).text == "ok"


# Proxies. The far server is a loopback address that is not exempt, and on which nothing listens.


@pytest.mark.parametrize("name", ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"])
async def test_a_proxy_needs_no_scheme(http, model, monkeypatch, name):
    monkeypatch.setenv(name, model.url.removeprefix("http://"))
    url = f"http://127.0.0.2:{model.server_port}/far"
    model.replies("ok")
    await http.post_json(url, {}, b"{}")
    assert model.paths == [url]


@pytest.mark.parametrize("exempt", ["127.0.0.2", "a.example, 127.0.0.2:{port}", "127.0.0.0/8", "a.example,*"])
async def test_no_proxy_exempts_a_server(http, model, monkeypatch, exempt):
    monkeypatch.setenv("http_proxy", model.url)
    monkeypatch.setenv("NO_PROXY", exempt.format(port=model.server_port))
    with pytest.raises(axon.ProviderError, match="no reply"):
        await http.post_json(f"http://127.0.0.2:{model.server_port}", {}, b"{}")
    assert model.paths == []


async def test_no_proxy_for_another_port_exempts_nothing(http, model, monkeypatch):
    monkeypatch.setenv("http_proxy", model.url)
    monkeypatch.setenv("no_proxy", "127.0.0.2:1")
    model.replies("ok")
    await http.post_json(f"http://127.0.0.2:{model.server_port}", {}, b"{}")
    assert len(model.paths) == 1


async def test_loopback_needs_no_exemption(http, model, monkeypatch):
    monkeypatch.setenv("all_proxy", model.url)
    model.replies("ok")
    await http.post_json(f"{model.url}/near", {}, b"{}")
    assert model.paths == ["/near"]


class Tunnel(StreamRequestHandler):
    """A proxy that connects every client to one port."""

    def handle(self):
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(("127.0.0.1", self.server.target)) as far:
            self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            other = {far: self.request, self.request: far}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                other[source].sendall(data)


async def test_https_is_tunnelled_and_the_status_is_the_servers(http, model, nginx, monkeypatch):
    model.replies(error(401))
    with ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.target = nginx.port
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.server_address[1]}")
        with pytest.raises(axon.ProviderError, match="HTTP 401"):
            await http.post_json(f"https://127.0.0.2:{nginx.port}", {}, b"{}")
        await http.close()


# Requests and bodies


class Lines:
    def feed(self, data):
        return data.split()


class Words(Assembler):
    """Reads a word from each line, up to a full stop."""

    framer = Lines

    def __init__(self, listener):
        super().__init__(listener)
        self.words = []

    def feed(self, data):
        self.words.append(data.decode())
        self.listener.text(data.decode())
        self.complete = self.ended = data == b"."

    def _build(self):
        return ModelResponse(text=" ".join(self.words))


async def test_an_assembler_chooses_its_framer(http, model):
    model.replies(Response([b"one\ntwo\n", b".\n"]))
    assert (await http.stream(model.url, {}, b"{}", Words(Listener()))).text == "one two ."


async def test_each_listener_has_its_own_requests_context(http, model, nginx):
    asker = ContextVar("asker")
    model.always = Response([b"one\n", 0.01, b".\n"])

    async def ask(name):
        heard = set()
        listener = Listener()
        listener.text = lambda _: heard.add(asker.get())
        asker.set(name)
        await http.stream(model.url, {}, b"{}", Words(listener))
        return heard

    assert await asyncio.gather(ask("ann"), ask("bob")) == [{"ann"}, {"bob"}]


async def test_what_a_listener_raises_reaches_the_caller_at_once(http, model):
    class Failing(Listener):
        def text(self, piece):
            raise LookupError(piece)

    model.replies(Response([b"one\n", STALL]))
    with pytest.raises(LookupError, match="one"):
        await asyncio.wait_for(http.stream(model.url, {}, b"{}", Words(Failing())), 20)


async def test_a_small_request_gets_its_whole_body(http, model):
    model.replies(Response([b'{"a":', b"1}"]))
    assert await http.post_json(model.url, {"X-Empty": ""}, b"{}") == b'{"a":1}'
    assert (model.headers[0]["Content-Type"], model.headers[0]["X-Empty"]) == ("application/json", "")


@pytest.mark.parametrize("headers", [{"X-Key": "hush\r\nX-More: 1"}, {"X-Key": "hush\0"}, {"X-More: 1\nX-Key": "hush"}])
async def test_a_header_cannot_start_another(http, model, headers):
    with pytest.raises(axon.ProviderError, match="X-Key") as caught:
        await http.post_json(model.url, headers, b"{}")
    assert "hush" not in str(caught.value)
    assert not caught.value.transient


async def test_only_http_is_spoken(http, tmp_path):
    with pytest.raises(axon.ProviderError, match="must start with http"):
        await http.post_json(tmp_path.as_uri(), {}, b"{}")


async def test_a_body_is_limited_by_its_decompressed_size(http, model):
    model.replies(Response([gzip.compress(b" " * (17 << 20), 1)], headers={"Content-Encoding": "gzip"}))
    with pytest.raises(axon.ProviderError, match="over 16 MiB"):
        await http.post_json(model.url, {}, b"{}")


async def test_an_endless_error_is_cut(project, model):
    model.replies(Response([b"no " * 100_000, STALL], status=400))
    with pytest.raises(axon.ProviderError, match="HTTP 400: no no"):
        await project.request()


async def test_a_stream_that_comes_compressed_is_read(project, model):
    body = gzip.compress(frame(delta("stop", content="ok")) + frame("[DONE]"))
    model.replies(Response([body], headers={"Content-Encoding": "gzip"}))
    assert (await project.request()).text == "ok"
