"""The history: a thread as a model reads it, folded from the thread's entries."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import (
    AgentMessage,
    AgentsMd,
    AttachmentRef,
    Call,
    CallResult,
    Compacted,
    Denied,
    Entry,
    Error,
    Instructions,
    Reply,
    UserMessage,
    Withheld,
)
from axon.core.json import as_text
from axon.core.media import as_attachment
from axon.core.messages import Assistant, Message, ToolResult, ToolResults, User, as_user
from axon.runs.call_state import UNKNOWN_OUTCOME, CallEvent, CallState
from axon.store.log import Log
from axon.turn.context.sizes import BYTES_PER_TOKEN, message_size, text_size, truncate
from axon.turn.context.toolset import FIND_TOOLS, MAX_OFFERED
from axon.turn.context.withholding import after_compaction, withhold

MAX_RESULT_CHARACTERS = 50_000  # Of one tool result, as a model gets it.
MAX_CACHED_THREADS = 32
PARTIAL_NOTE = "[This reply was interrupted here.]"

_CallPayload = Call | CallEvent


class _OpenCall(Struct):
    """A call of the last reply that has no final outcome yet."""

    name: str
    state: CallState


class _Partial(Struct, frozen=True):
    """A reply that was stopped or broken off."""

    text: str
    seq: int


class History:
    """The messages for a thread's next model request.

    They come in groups, which a compaction never parts: a user message, or a reply with its results and notes.
    """

    def __init__(self, read_attachment: Callable[[AttachmentRef], bytes]) -> None:
        self._read_attachment = read_attachment
        self.instructions = Instructions("", "")
        self.found_tools: tuple[str, ...] = ()  # Those that the model has searched for.
        self.last_entry: Entry | None = None
        self.last_run_id = ""  # Of the turn that last added a user message, or compacted.
        self.request: UserMessage | None = None  # The latest prompt, which a compaction keeps word for word.
        self.request_seq = 0
        self.is_failing = False  # A provider's error or refusal has ended a run here, and no reply has come since.
        self.accepted_seq = 0  # The group of the last reply that was no refusal. The provider took all before it.
        self.withheld: dict[int, Withheld] = {}  # What models have refused, by the seq of the entry that says so.
        self._reader = ""  # The model that `messages` is for.
        self._clear_messages()

        # The latest compaction
        self.compactions = 0
        self.summary = ""
        self.through_seq = 0
        self.carried = 0  # How many of the first messages it has put there.

        # The text of each AGENTS.md by its path: as it was last put in the thread, and as the messages have it.
        self.agents_md_sent: dict[str, str] = {}
        self.agents_md_seen: dict[str, str] = {}
        self._agents_md_seqs: dict[str, int] = {}

        # What is not yet in the messages
        self._reply_text = ""
        self._reply_text_seq = 0
        # It waits for the user's next message. A resume asks for the reply again, and the new one takes its place.
        self._partial: _Partial | None = None
        self._open_calls: dict[str, _OpenCall] = {}
        self._results: dict[str, ToolResult] = {}  # What the model would be told of each call if its turn ended now.
        self._notes: list[User] = []  # They wait, since nothing may come between calls and their results.

    def _clear_messages(self) -> None:
        self.messages: list[Message] = []
        self._originals: list[Message] = []  # The same, with nothing withheld.
        self.sizes: list[int] = []  # For each message, about how many bytes it has.
        self.seqs: list[int] = []  # For each message, the entry that opens its group.
        self.size = 0
        self.encoding_cache: dict[object, Any] = {}
        self._counted_tokens = 0  # The provider's count for the last request.
        self._counted_size = 0  # The size of the messages in that request.

    # Reading it

    def read_as(self, model: str) -> None:
        """Makes `messages` those for a model: notes stand for what it has refused, and for nothing else."""
        if model != self._reader:
            self._reader = model
            self._apply_withheld()

    def tokens(self, overhead: int) -> int:
        """An estimate for the next request. `overhead` is the bytes that it has besides the messages."""
        from_size = (self.size + overhead) // 4
        if not self._counted_tokens:
            return from_size
        from_count = self._counted_tokens + (self.size - self._counted_size) // BYTES_PER_TOKEN
        return max(from_count, from_size)

    def groups(self) -> list[range]:
        """The groups that a compaction could give up, as ranges of `messages`."""
        seqs = self.seqs
        indexes = range(self.carried, len(seqs))
        starts = [index for index in indexes if index == self.carried or seqs[index] != seqs[index - 1]]
        return [range(start, stop) for start, stop in pairwise([*starts, len(seqs)])]

    def size_of(self, group: range) -> int:
        return sum(self.sizes[group.start : group.stop])

    def seq_before(self, index: int) -> int:
        """The last entry that comes before a message's group. Past the last message, it is the last entry of all."""
        if index < len(self.seqs):
            return self.seqs[index] - 1
        assert self.last_entry
        return self.last_entry.time.seq

    # Folding entries into it

    def add(self, entry: Entry) -> None:
        self.last_entry = entry
        payload = entry.payload
        if isinstance(payload, AgentMessage) and payload.partial:
            self._partial = _Partial(payload.content, entry.time.seq)
        elif isinstance(payload, AgentMessage):
            self._reply_text = payload.content
            self._reply_text_seq = entry.time.seq
        elif isinstance(payload, Reply):
            self._add_reply(payload, entry.time.seq)
        elif isinstance(payload, _CallPayload):
            self._follow_call(payload)
        elif isinstance(payload, UserMessage):
            self._add_user_message(payload, entry.time.seq)
            self.last_run_id = entry.run_id
        elif isinstance(payload, Instructions):
            self.instructions = payload
        elif isinstance(payload, AgentsMd):
            self._add_agents_md(payload, entry.time.seq)
        elif isinstance(payload, Compacted):
            self._apply_compaction(payload)
            self.last_run_id = entry.run_id
        elif isinstance(payload, Withheld):
            self.withheld[entry.time.seq] = payload
            self._apply_withheld()
        elif isinstance(payload, Error) and payload.error_code in ("provider", "context_overflow"):
            self.is_failing = True

    def _append(self, message: Message, seq: int) -> None:
        size = message_size(message)
        self.messages.append(message)
        self._originals.append(message)
        self.sizes.append(size)
        self.seqs.append(seq)
        self.size += size

    def _add_user_message(self, message: UserMessage, seq: int) -> None:
        self._add_partial()
        self._close_calls()  # Whatever a stopped turn left open will not be resumed now.
        if not message.repair:
            self.request = message
            self.request_seq = seq
            self.carried = 1 if self.summary else 0  # A prompt that was kept word for word can now be given up.
        self._reply_text_seq = 0
        self._append(as_user(message, self._read_attachment), seq)

    def _add_partial(self) -> None:
        """Adds it as plain text, and as no model's own: it has neither calls nor signed reasoning."""
        if self._partial:
            text = f"{self._partial.text.rstrip()}\n\n{PARTIAL_NOTE}"
            self._append(Assistant(text, calls=(), model=""), self._partial.seq)
            self._partial = None

    def _add_reply(self, reply: Reply, seq: int) -> None:
        self._partial = None
        self.read_as(reply.model)  # The count is of what that model was sent.
        self._counted_tokens = reply.usage.input_tokens
        self._counted_size = self.size
        self._append(Assistant(self._reply_text, reply.calls, reply.model, reply.extra), self._reply_text_seq or seq)
        self.is_failing = reply.stop == "refused" and not reply.calls
        if reply.stop != "refused":
            self.accepted_seq = self.seqs[-1]
        self._reply_text = ""
        self._reply_text_seq = 0
        self._open_calls = {call.call_id: _OpenCall(call.name, CallState()) for call in reply.calls}
        self._results = {call.call_id: _error_result(call.call_id, "Not run.") for call in reply.calls}

    def _add_agents_md(self, file: AgentsMd, seq: int) -> None:
        self.agents_md_sent[file.path] = file.content
        self._agents_md_seqs[file.path] = seq
        self._notes.append(User(_agents_md_note(file)))

    def _apply_withheld(self) -> None:
        if not self.withheld:
            return
        self.messages = self._originals.copy()
        for seq, withheld in self.withheld.items():
            if withheld.model == self._reader:
                end = bisect_left(self.seqs, seq)
                self.messages[:end] = withhold(self.messages[:end], self.seqs[:end], withheld)
        self.sizes = [message_size(message) for message in self.messages]
        self.size = sum(self.sizes)

    # Calls

    def _follow_call(self, event: _CallPayload) -> None:
        call_id = event.call_id
        call = self._open_calls.get(call_id)
        if call is None:  # The model's code or a template made it, and the model is not told of those.
            return
        if not isinstance(event, Call):
            call.state.apply(event)
        closing = call.state.closing
        if isinstance(closing, CallResult) and closing.ok:
            self._results[call_id] = self._accept_result(call.name, closing)
        else:
            self._results[call_id] = _error_result(call_id, _why_no_result(call.state))
        if call.state.is_final:
            del self._open_calls[call_id]
            if not self._open_calls:
                self._close_calls()

    def _accept_result(self, tool_name: str, result: CallResult) -> ToolResult:
        """A successful result as the model reads it. The tools and files that it brings are noted."""
        data = result.data
        if tool_name == FIND_TOOLS and isinstance(data, dict):
            earlier = [name for name in self.found_tools if name not in data]
            self.found_tools = (*earlier, *data)[-MAX_OFFERED:]
        shown = [self._detach_file(item) for item in data] if isinstance(data, list) else self._detach_file(data)
        return ToolResult(result.call_id, ok=True, text=truncate(as_text(shown), MAX_RESULT_CHARACTERS))

    def _detach_file(self, data: Any) -> Any:
        """Moves an image or a PDF to a message of its own, and leaves any other data as it is."""
        file = as_attachment(data)
        if not file:
            return data
        self._notes.append(User(f"This is {file.name}, from the call above.", (file,)))
        return f"{file.name} follows."

    def _close_calls(self) -> None:
        """Adds the last reply's results to its group, and then the notes that were waiting for them."""
        group_seq = self.seqs[-1] if self.seqs else 0
        if self._results:
            self._append(ToolResults(tuple(self._results.values())), group_seq)
        self._results = {}
        self._open_calls = {}
        if self._notes:
            for note in self._notes:
                self._append(note, group_seq)
            self._notes = []
            self.agents_md_seen = dict(self.agents_md_sent)

    # Compaction

    def _apply_compaction(self, compacted: Compacted) -> None:
        through_seq = compacted.through_seq
        kept = [(message, seq) for message, seq in zip(self._originals, self.seqs, strict=True) if seq > through_seq]
        self._clear_messages()
        if self._partial and self._partial.seq <= through_seq:  # A history that is loaded anew would not read it.
            self._partial = None
        self.compactions += 1
        self.summary = compacted.summary
        self.through_seq = through_seq
        self.instructions = compacted.instructions
        self.found_tools = compacted.tools
        if self.summary:
            self._append(User(f"A summary stands for the start of this conversation:\n\n{self.summary}"), seq=0)
        if compacted.request:
            self.request = compacted.request
            self._append(as_user(compacted.request, self._read_attachment), seq=0)
        self.carried = len(self.messages)
        for message, seq in kept:
            if isinstance(message, ToolResults) and compacted.longest_result:
                message = _truncate_results(message, compacted.longest_result)
            self._append(message, seq)
        self._forget_agents_md(through_seq)
        self.withheld = {seq: after_compaction(old) for seq, old in self.withheld.items() if seq > through_seq}
        self._apply_withheld()

    def _forget_agents_md(self, through_seq: int) -> None:
        """Has each AGENTS.md that went into a summary shown again, when it next applies."""
        for path, seq in list(self._agents_md_seqs.items()):
            if seq <= through_seq:
                del self._agents_md_seqs[path]
                del self.agents_md_sent[path]
                self.agents_md_seen.pop(path, None)


def _agents_md_note(file: AgentsMd) -> str:
    if not file.content:
        return f"The instructions in {file.path} no longer apply."
    scope = "They apply to its folder and all below it, beat those further up, and grant no permission."
    return f"Instructions from {file.path}. {scope}\n\n{file.content}"


def _why_no_result(call: CallState) -> str | None:
    """What the model is told of a call that has not succeeded."""
    if call.status == "awaiting_approval" and not call.is_repeat:
        return "Not run: it needs approval."
    if call.status in ("running", "awaiting_approval"):
        return UNKNOWN_OUTCOME
    closing = call.closing
    assert closing
    if isinstance(closing, Denied):
        return f"{closing.tool} is denied by {closing.layer}: {closing.rule}"
    return closing.error


def _error_result(call_id: str, reason: str | None) -> ToolResult:
    return ToolResult(call_id, ok=False, text=truncate(f"Error: {reason}", MAX_RESULT_CHARACTERS))


def _truncate_results(results: ToolResults, max_bytes: int) -> ToolResults:
    truncated = []
    for result in results.items:
        max_characters = max_bytes * len(result.text) // max(text_size(result.text), 1)
        truncated.append(replace(result, text=truncate(result.text, max_characters)))
    return ToolResults(tuple(truncated))


class Histories:
    """A cache of the latest threads' histories, so that a turn reads only what is new since the last."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, History] = OrderedDict()

    def load(self, log: Log, thread_id: str) -> History:
        """The thread's history, up to date. The caller holds the thread's lock."""
        history = self._recent.pop(thread_id, History(log.read_attachment))
        entries = _entries_after(log, thread_id, history.last_entry)
        if entries is None:
            history = History(log.read_attachment)
            entries = _entries_since_compaction(log, thread_id)
        for entry in entries:
            history.add(entry)
        self._recent[thread_id] = history
        if len(self._recent) > MAX_CACHED_THREADS:
            self._recent.popitem(last=False)
        return history


def _entries_after(log: Log, thread_id: str, last: Entry | None) -> Iterator[Entry] | None:
    """The entries that follow `last`. None if there is no such entry to go on from, as after a prune."""
    if last is None:
        return None
    entries = log.read_thread(thread_id, last.time.seq - 1)
    first = next(entries, None)
    return entries if first and first.id == last.id else None


def _entries_since_compaction(log: Log, thread_id: str) -> Iterator[Entry]:
    """The entries that no summary stands for."""
    latest = log.last_of(thread_id, "thread:compacted")
    through_seq = latest.payload.through_seq if latest and latest.type == "thread:compacted" else 0
    return log.read_thread(thread_id, through_seq)
