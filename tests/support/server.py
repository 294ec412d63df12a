"""A real server with its client, and the files that it loads."""

import json
import re

import httpx

from tests.support.processes import wait_until


class Server(httpx.Client):
    """A real `axon serve`, and a client of it that has the operator's token."""

    def __init__(self, project, command, words, options):
        self.log = project.root.parent / f"server-{len(project.servers)}.log"
        with self.log.open("w") as log:
            self.process = project.spawn(command, "--port", "0", *words, stdout=log, stderr=log, **options)
        wait_until(lambda: "bearer token" in self.said or self.process.poll() is not None)
        assert self.process.poll() is None, self.said
        self.url = re.search(r"http://\S+", self.said)[0]
        file = project.root / ".agent/token"
        self.token = file.read_text() if file.exists() else options["env"]["AXON_TOKEN"]
        super().__init__(base_url=self.url, headers=bearer(self.token), timeout=30, trust_env=False, verify=False)

    @property
    def said(self):
        return self.log.read_text()

    def close(self):
        super().close()
        self.process.terminate()
        self.process.wait(30)

    def entries(self, path, body=None, **options):
        with self.stream("GET" if body is None else "POST", path, json=body, **options) as response:
            assert response.status_code == 200, response.read()
            return list(events(response))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def events(response):
    """The entries of an SSE response. Stored ones, and only those, must have an id line."""
    id = None
    for line in response.iter_lines():
        assert not line.startswith("event:")
        if line.startswith("id: "):
            id = line[4:]
        elif line.startswith("data: "):
            entry = json.loads(line[6:])
            assert id == (None if entry["type"].endswith((":delta", ":closed")) else entry["id"])
            id = None
            yield entry


AUTH = """
    def authenticate(request):
        name = request.cookies.get("user") or request.headers.get("authorization", "").removeprefix("Bearer ")
        return name.removeprefix("user-") if name.startswith("user-") else None
"""


def route(project, name, body, decorator="@define_event_handler", head=""):
    """Writes a route of the project, with `body` as the body of its handler."""
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    project.write(f"server/api/{name}.py", f"{head}\n{decorator}\nasync def handler(event):\n{lines}")
