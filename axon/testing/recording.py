"""Records a real model's replies once, and gives them again with no key and no network."""

import json
from collections.abc import Callable
from difflib import unified_diff
from pathlib import Path

import msgspec
from msgspec import Struct

from axon.catalog.files import read_text
from axon.core.errors import clip
from axon.core.json import map_text, to_jsonable
from axon.engines.base import Engine, Listener, ModelRequest, ModelResponse
from axon.testing.model import Request, ScriptedModel

ROOT = "<project>"
AGAIN = "To record it: pytest --axon-record"


class Exchange(Struct):
    request: list[str]
    reply: ModelResponse

    def __repr__(self) -> str:
        return f"the recorded reply to {self.request[-1]!r}. {AGAIN}"


class Recording(ScriptedModel):
    """A reply is found by its request, so requests may come in any order. `scrub` rewrites what varies in one."""

    def __init__(self, path: Path, root: Path, *, live: bool) -> None:
        super().__init__()
        self.path, self.live, self._root = path, live, str(root)
        self.scrub: Callable[[str], str] = str
        self._made: list[Exchange] = []
        if not live and path.exists():
            self.queue.extend(msgspec.json.decode(read_text(path), type=list[Exchange]))

    def around(self, engine: Engine, redact: Callable[[str], str]) -> Engine:
        recording = self

        class Recorder:
            async def stream(self, turn: ModelRequest, listener: Listener) -> ModelResponse:
                recording.requests.append(request := Request.of(turn))
                reply = await engine.stream(turn, listener)
                stored = map_text(to_jsonable(reply), lambda text: redact(text).replace(recording._root, ROOT))
                recording._made.append(Exchange(recording._key(request), msgspec.convert(stored, ModelResponse)))
                return reply

        return Recorder()

    def verify(self) -> None:
        """Only a test that has passed gets this far, so only its recording is saved."""
        __tracebackhide__ = True
        super().verify()
        if self.live:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps(to_jsonable(self._made), indent=2, ensure_ascii=False) + "\n", "utf-8")

    def _key(self, request: Request) -> list[str]:
        return [self.scrub(line.replace(self._root, ROOT)) for line in request.lines]

    async def _complete(self, request: Request) -> ModelResponse:
        key = self._key(request)
        if not self.queue:
            self.refuse(f"{self.path} holds no reply for {clip(key[-1])!r}. {AGAIN}")
        if not (exchange := next((each for each in self.queue if each.request == key), None)):
            before, now = ("\n".join(lines).split("\n") for lines in (self.queue[0].request, key))
            diff = "\n".join(unified_diff(before, now, "recorded", "now", lineterm="", n=1))
            self.refuse(f"The request is not one of those in {self.path}. {AGAIN}\n{clip(diff, 4000)}")
        self.queue.remove(exchange)
        return msgspec.convert(
            map_text(to_jsonable(exchange.reply), lambda text: text.replace(ROOT, self._root)), ModelResponse
        )
