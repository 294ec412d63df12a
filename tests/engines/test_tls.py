"""HTTPS in a project's own code, beside Axon's."""

import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.tls import make_certificate


class Hello(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"hello")


@pytest.fixture
def secure_site(tmp_path):
    """The address of an HTTPS server on loopback, and the certificate to trust for it."""
    certificate, key = make_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/", certificate
        server.shutdown()


def test_a_sync_tool_passes_certificate_checks_beside_the_first_request(project, model, secure_site):
    url, certificate = secure_site
    project.tool(
        """
        import ssl
        from pathlib import Path
        from urllib.request import urlopen

        def poll(url: str) -> list[str]:
            answers = set()
            while not Path("answered").exists():
                with urlopen(url, context=ssl.create_default_context()) as response:
                    answers.add(response.read().decode())
                Path("polling").touch()
            return list(answers)
        """
    )
    project.script(
        f"""
        import asyncio
        from pathlib import Path

        polling = asyncio.ensure_future(poll({url!r}))
        while not (Path("polling").exists() or polling.done()):
            await asyncio.sleep(0.01)
        await axon.request("Go")
        Path("answered").touch()
        print(await polling)
        """
    )
    model.replies("Done.")
    trusting = os.environ | {"SSL_CERT_FILE": str(certificate), "no_proxy": "127.0.0.1"}
    assert project.axon("run", "-s", "main", env=trusting).stdout.endswith("['hello']\n")
