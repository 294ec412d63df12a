"""A web site on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

PAGE = f"<script>{'x' * 100_000}</script><style>p{{}}</style><h1>Blå</h1><p>See <a href='/more'>more</a>.</p>"
FORM = '<meta charset="windows-1251"><body><form><h1>Привет</h1></form>'
POWERS = '<p>$19<sup class="cents">99</sup> H<sub>2</sub>O <code>10<sup>4</sup></code></p>'
BOMB = gzip.compress(b"a" * (6 << 20), 1)


class Site(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.seen.append(self.path)
        self.server.authorization = self.headers["Authorization"]
        status, headers, body = {
            "/page": (200, {"Content-Type": "text/html; charset=latin-1"}, PAGE.encode("latin-1")),
            "/long": (200, {"Content-Type": "text/plain"}, b"a" * 40_000 + b"end"),
            "/form": (200, {"Content-Type": "text/html"}, FORM.encode("cp1251")),
            "/powers": (200, {"Content-Type": "text/html"}, POWERS.encode()),
            "/quotes": (200, {"Content-Type": "text/plain; charset=iso-8859-1"}, "“café” €5".encode("cp1252")),
            "/export": (200, {"Content-Type": "text/csv; charset=utf-8"}, "å,b\n1,2".encode("utf-16")),
            "/binary": (200, {}, b"PK\x03\x04\x00\x00"),
            "/png": (200, {"Content-Type": "image/png"}, b"\x89PNG"),
            "/bomb": (200, {"Content-Type": "text/plain", "Content-Encoding": "gzip"}, BOMB),
            "/file": (302, {"Location": Path(__file__).as_uri()}, b""),
            "/bl%C3%A5%20b%C3%A6r": (200, {"Content-Type": 'Text/Plain; Charset="latin-1"'}, b"bl\xe5"),
            "/hop": (302, {"Location": "/page"}, b""),
            "/loop": (302, {"Location": "/loop"}, b""),
            "/away": (302, {"Location": f"http://localhost:{self.server.server_port}/page"}, b""),
            "/search": (
                200,
                {},
                json.dumps({"results": [{"title": "T", "url": "u", "content": "c", "score": 1}]}).encode(),
            ),
        }.get(self.path, (404, {}, b"gone"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.server.posted = (
            self.headers["Authorization"],
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
        )
        self.do_GET()


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.seen = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
