"""A thread as a model reads it: a view of its entries."""

from collections import OrderedDict
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from axon.core.entries import Compacted, Entry, Instructions, UserMessage
from axon.core.json import as_text
from axon.core.media import as_attachment
from axon.core.messages import Assistant, Message, ToolResult, ToolResults, User
from axon.runs.call_state import UNKNOWN_OUTCOME
from axon.store.log import Log
from axon.turn.context.toolset import MOST_OFFERED, SEARCH

LONGEST_RESULT = 50_000  # Characters of one tool result that a model gets.
KEPT_THREADS = 32
BYTES_A_TOKEN = 3  # Fewer than most text has, to be safe.
IMAGE_WEIGHT = 1600 * BYTES_A_TOKEN


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        # For each message: about how many bytes it has, and the entry that opens its group. A group is never parted.
        self.weights: list[int] = []
        self.seqs: list[int] = []
        self.size = 0
        self.instructions = Instructions("", "")
        self.encoding_cache: dict[object, Any] = {}
        self.last: Entry | None = None
        self.last_run = ""
        self.request: UserMessage | None = None
        self.request_seq = 0
        self.summary, self.through_seq = "", 0
        self.carried = 0  # How many of the first messages a compaction has put there.
        self.found: tuple[str, ...] = ()  # The tools that the model has searched for.
        # The text of each AGENTS.md: as it was last put in the thread, and as the model's messages have it.
        self.guidance_sent: dict[str, str] = {}
        self.guidance_seen: dict[str, str] = {}
        self._guidance_seqs: dict[str, int] = {}
        self._counted = 0, 0  # The provider's last count of tokens, and the size then.
        self._notes: list[User] = []  # They wait, since nothing may come between calls and their results.
        self._text, self._text_seq = "", 0
        self._outcomes: dict[str, ToolResult] = {}
        self._awaited: dict[str, str] = {}

    def tokens(self, beside: int) -> int:
        """An estimate for the next request. `beside` is the bytes that it has besides the messages."""
        counted, size = self._counted
        return max(counted and counted + (self.size - size) // BYTES_A_TOKEN, (self.size + beside) // 4)

    def groups(self) -> list[range]:
        """The messages that a compaction could give up, by their positions."""
        starts = [
            at for at in range(self.carried, len(self.seqs)) if at == self.carried or self.seqs[at] != self.seqs[at - 1]
        ]
        return [range(*pair) for pair in pairwise([*starts, len(self.seqs)])]

    def add(self, entry: Entry) -> None:
        self.last = entry
        if entry.type == "engine:reply":
            reply = entry.payload
            weight = _bytes(self._text) + sum(len(as_text(call.args)) + 50 for call in reply.calls)
            message = Assistant(self._text, reply.calls, reply.model, reply.extra)
            self._push(message, weight, self._text_seq or entry.time.seq)
            self._counted = reply.usage.input_tokens, self.size - weight
            self._text, self._text_seq, self._awaited = "", 0, {call.call_id: call.name for call in reply.calls}
            self._outcomes = {call.call_id: _failed(call.call_id, "Not run.") for call in reply.calls}
        elif (call_id := getattr(entry.payload, "call_id", None)) in self._awaited:
            self._follow_call(call_id, entry)
        elif entry.type == "axon:agent:message":
            self._text, self._text_seq = entry.payload.content, entry.time.seq
        elif entry.type == "user:message":
            self._close_calls()  # Whatever a stopped turn left open will not be resumed now.
            said = entry.payload
            if not (entry.run_id == self.last_run and self.request and self.request.schema):  # Not a repair.
                self.request, self.request_seq = said, entry.time.seq
            self.last_run, self._text_seq = entry.run_id, 0
            self._push_user(User(said.content, said.attachments, said.schema), entry.time.seq)
        elif entry.type == "thread:instructions":
            self.instructions = entry.payload
        elif entry.type == "thread:guidance":
            path, content = entry.payload.path, entry.payload.content
            self.guidance_sent[path], self._guidance_seqs[path] = content, entry.time.seq
            self._notes.append(User(_guidance(path, content)))
        elif entry.type == "thread:compacted":
            self._compact(entry.payload)
            self.last_run = entry.run_id

    def _push(self, message: Message, weight: int, seq: int) -> None:
        self.messages.append(message)
        self.weights.append(weight)
        self.seqs.append(seq)
        self.size += weight

    def _push_outcomes(self, outcomes: list[ToolResult], seq: int) -> None:
        self._push(ToolResults(tuple(outcomes)), sum(_bytes(outcome.text) + 50 for outcome in outcomes), seq)

    def _push_user(self, user: User, seq: int) -> None:
        files = sum(len(f.data) // 10 if f.media_type == "application/pdf" else IMAGE_WEIGHT for f in user.attachments)
        self._push(user, _bytes(user.text) + files, seq)

    def _compact(self, compacted: Compacted) -> None:
        through, request = compacted.through_seq, compacted.request
        kept = [each for each in zip(self.messages, self.weights, self.seqs, strict=True) if each[2] > through]
        self.messages, self.weights, self.seqs, self.size, self.encoding_cache, self._counted = (
            [],
            [],
            [],
            0,
            {},
            (0, 0),
        )
        self.summary, self.instructions, self.found = compacted.summary, compacted.instructions, compacted.tools
        self.through_seq = through
        if self.summary:
            self._push_user(User(f"A summary stands for the start of this conversation:\n\n{self.summary}"), 0)
        if request:
            self.request = request
            self._push_user(User(request.content, request.attachments, request.schema), 0)
        self.carried = len(self.messages)
        for message, weight, seq in kept:
            if isinstance(message, ToolResults) and (most := compacted.longest_result):
                texts = (cut(each.text, most * len(each.text) // max(_bytes(each.text), 1)) for each in message.items)
                self._push_outcomes([replace(o, text=text) for o, text in zip(message.items, texts, strict=True)], seq)
            else:
                self._push(message, weight, seq)
        for path in [path for path, seq in self._guidance_seqs.items() if seq <= through]:  # It is shown again.
            for known in (self.guidance_sent, self.guidance_seen, self._guidance_seqs):
                known.pop(path, None)

    def _follow_call(self, call_id: str, entry: Entry) -> None:
        """Keeps what the model would be told of the call if its turn ended here."""
        final = False
        if entry.type == "capsule:result":
            result, final = entry.payload, not entry.payload.cut
            outcome = self._succeeded(call_id, result.data) if result.ok else _failed(call_id, result.error)
        elif entry.type == "capsule:denied":
            denial, final = entry.payload, True
            outcome = _failed(call_id, f"{denial.tool} is denied by {denial.layer}: {denial.rule}")
        elif entry.type == "capsule:escalating" and not entry.payload.repeat:
            outcome = _failed(call_id, "Not run: it needs approval.")
        elif entry.type in ("capsule:call", "capsule:start"):
            outcome = _failed(call_id, UNKNOWN_OUTCOME)
        else:
            return
        self._outcomes[call_id] = outcome
        if final:
            del self._awaited[call_id]
            if not self._awaited:
                self._close_calls()

    def _succeeded(self, call_id: str, data: Any) -> ToolResult:
        if self._awaited[call_id] == SEARCH and isinstance(data, dict):
            self.found = (*(name for name in self.found if name not in data), *data)[-MOST_OFFERED:]
        shown = [self._set_aside(item) for item in data] if isinstance(data, list) else self._set_aside(data)
        return ToolResult(call_id, True, cut(as_text(shown)))

    def _set_aside(self, data: Any) -> Any:
        """An image or a PDF goes to the model in a message of its own."""
        if file := as_attachment(data):
            self._notes.append(User(f"This is {file.name}, from the call above.", (file,)))
            return f"{file.name} follows."
        return data

    def _close_calls(self) -> None:
        group = self.seqs[-1] if self.seqs else 0
        if self._outcomes:
            self._push_outcomes(list(self._outcomes.values()), group)
        self._outcomes, self._awaited = {}, {}
        if self._notes:
            for note in self._notes:
                self._push_user(note, group)
            self._notes, self.guidance_seen = [], dict(self.guidance_sent)


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _guidance(path: str, content: str) -> str:
    if not content:
        return f"The instructions in {path} no longer apply."
    scope = "They apply to its folder and all below it, beat those further up, and grant no permission."
    return f"Instructions from {path}. {scope}\n\n{content}"


def _failed(call_id: str, reason: str | None) -> ToolResult:
    return ToolResult(call_id, False, cut(f"Error: {reason}"))


def cut(text: str, most: int = LONGEST_RESULT) -> str:
    if len(text) <= most:
        return text
    tail = most // 5
    note = f"[... cut: {len(text) - most:,} of {len(text):,} characters are left out here ...]"
    return f"{text[: most - tail]}\n{note}\n{text[-tail:]}"


class Histories:
    """Keeps the latest threads, so that a turn reads only what is new since the last."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, History] = OrderedDict()

    def load(self, log: Log, thread_id: str) -> History:
        """The caller holds the thread's lock."""
        history = self._recent.pop(thread_id, History())
        entries = log.read_thread(thread_id, history.last.time.seq - 1) if history.last else iter(())
        if not history.last or getattr(next(entries, None), "id", None) != history.last.id:  # It may have been pruned.
            compacted = log.last_of(thread_id, "thread:compacted")
            since = compacted.payload.through_seq if compacted and compacted.type == "thread:compacted" else 0
            history, entries = History(), log.read_thread(thread_id, since)
        for entry in entries:
            history.add(entry)
        self._recent[thread_id] = history
        if len(self._recent) > KEPT_THREADS:
            self._recent.popitem(last=False)
        return history
