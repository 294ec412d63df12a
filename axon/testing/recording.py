"""Records a real model's replies once, and gives them again with no key and no network."""

import json
from collections.abc import Callable
from difflib import unified_diff
from pathlib import Path

import msgspec
from msgspec import Struct

from axon.catalog.files import read_text
from axon.core.errors import ProviderError, clip
from axon.core.json import map_text, to_jsonable
from axon.engines.base import Engine, Listener, ModelRequest, ModelResponse, recover
from axon.testing.model import Request, ScriptedModel

ROOT = "<project>"
AGAIN = "To record it: pytest --axon-record"


class Exchange(Struct):
    """A recorded request, as lines of text, and its reply."""

    request: list[str]
    reply: ModelResponse

    def __repr__(self) -> str:
        return f"the recorded reply to {self.request[-1]!r}. {AGAIN}"


class Recording(ScriptedModel):
    """A model that gives recorded replies, or with `live`, collects a real model's.

    A reply is found by its request, so requests may come in any order. `scrub` rewrites what varies in one.
    """

    def __init__(self, path: Path, root: Path, *, live: bool) -> None:
        super().__init__()
        self.path = path
        self.live = live
        self.scrub: Callable[[str], str] = str
        self._root = str(root)
        self._recorded: list[Exchange] = []
        if not live and path.exists():
            self.queue.extend(msgspec.json.decode(read_text(path), type=list[Exchange]))

    def add(self, request: Request, response: ModelResponse, redact: Callable[[str], str]) -> None:
        """Records a real model's response, without secrets or the project's path."""
        stored = _rewrite(response, lambda text: redact(text).replace(self._root, ROOT))
        self._recorded.append(Exchange(self._key(request), stored))

    def verify(self) -> None:
        """Checks that every reply was used, and saves a live recording. Only a test that has passed gets this far."""
        __tracebackhide__ = True
        super().verify()
        if self.live:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps(to_jsonable(self._recorded), indent=2, ensure_ascii=False) + "\n", "utf-8")

    def _key(self, request: Request) -> list[str]:
        return [self.scrub(line.replace(self._root, ROOT)) for line in request.lines]

    async def _respond(self, request: Request) -> ModelResponse:
        key = self._key(request)
        if not self.queue:
            self.refuse(f"{self.path} holds no reply for {clip(key[-1])!r}. {AGAIN}")
        exchange = next((each for each in self.queue if each.request == key), None)
        if exchange is None:
            diff = _diff(self.queue[0].request, key)
            self.refuse(f"The request is not one of those in {self.path}. {AGAIN}\n{clip(diff, 4000)}")
        self.queue.remove(exchange)
        return _rewrite(exchange.reply, lambda text: text.replace(ROOT, self._root))


class Recorder:
    """An engine that passes requests to a real one, and adds its responses to a recording."""

    def __init__(self, engine: Engine, recording: Recording, redact: Callable[[str], str]) -> None:
        self._engine = engine
        self._recording = recording
        self._redact = redact

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        noted = self._recording.note(request)
        response = await self._engine.stream(request, listener)
        self._recording.add(noted, response, self._redact)
        return response

    async def recover(self, request: ModelRequest, error: ProviderError) -> bool:
        return await recover(self._engine, request, error)


def _rewrite(response: ModelResponse, rewrite: Callable[[str], str]) -> ModelResponse:
    """A copy of a response, with every text in it rewritten."""
    return msgspec.convert(map_text(to_jsonable(response), rewrite), ModelResponse)


def _diff(recorded: list[str], now: list[str]) -> str:
    # A message may hold several lines, and the diff should show only those that differ.
    before = "\n".join(recorded).split("\n")
    after = "\n".join(now).split("\n")
    return "\n".join(unified_diff(before, after, "recorded", "now", lineterm="", n=1))
