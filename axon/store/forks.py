"""Forks: a new thread, with its own copy of another's conversation.

A fork is a finished run of the kind `fork`. Below it is a finished run for each turn that was copied, which has only
what a model or a reader needs of that turn. So nothing in a fork can be resumed, decided or charged for.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import groupby, takewhile
from typing import cast

from msgspec.structs import replace

from axon.core import entries
from axon.core.entries import Complete, Entry, Forked, LaunchOptions, Payload, Start, Stored, Usage
from axon.core.errors import AxonError
from axon.core.ids import new_id, sequence
from axon.store.log import Log, Thread

_MESSAGES = (entries.UserMessage, entries.AgentMessage, entries.Reply)
_CALL_EVENTS = (entries.Call, entries.CallStart, entries.CallResult, entries.Denied, entries.ApprovalRequested)
_CONTEXT = (entries.Instructions, entries.AgentsMd, entries.FileVersion, entries.Compacted, entries.Withheld)
_COPIED = (*_MESSAGES, entries.Thinking, *_CALL_EVENTS, *_CONTEXT)
_DOT = "~"  # A copy's id ends with its original's, with this in place of each dot.


def original_id(entry_id: str) -> str:
    """The id that an entry was first stored under, however many forks ago."""
    last = entry_id.rpartition(".")[2]
    return last.replace(_DOT, ".") if _DOT in last else entry_id


def write_fork(
    log: Log,
    thread: Thread,
    origin: Forked,
    before_seq: int,
    is_visible: Callable[[str], bool],
    launch: LaunchOptions | None = None,
) -> None:
    """Stores a fork in one transaction. The copy of a run that is not visible to its principal is concealed.

    With a `launch`, it is an eval's, and all of it is concealed.
    """
    agents = dict(log.query("SELECT id, name FROM runs WHERE thread_id = ? AND kind = 'turn'", origin.source))
    earlier = takewhile(lambda entry: entry.time.seq < before_seq, log.read_thread(origin.source, 0))
    of_turns = [entry for entry in earlier if entry.run_id in agents]
    last_words = {entry.run_id: entry.payload for entry in of_turns if isinstance(entry.payload, Start | entries.End)}
    turns = _turns([entry for entry in of_turns if isinstance(entry.payload, _COPIED)])
    # All is read before anything is queued, so that an error leaves no part of a fork.
    visible_runs = {turn[0].run_id for turn in turns if is_visible(turn[0].run_id)}

    copy = _Copy(log, thread)
    root = copy.open(new_id("run"), Start("fork", origin.source, None, launch=launch, concealed=launch is not None))
    copy.add(root, origin)
    for turn in turns:
        run_id = turn[0].run_id
        run = copy.open(root.new_id(), Start("turn", agents[run_id], root.id, concealed=run_id not in visible_runs))
        for entry in turn:
            copy.add_copy(run, entry)
        copy.add(run, _ending_like(last_words.get(run_id)))
    copy.add(root, _ending_like(None))
    log.flush()
    if root.failure:
        raise root.failure


def _ending_like(original: Payload | None) -> Stored:
    """The entry that closes a copied turn. It tells how the original ended, and leaves nothing to resume."""
    if isinstance(original, entries.Error):
        return entries.Error(Usage(), 0, original.error, original.error_type, error_code=original.error_code)
    if isinstance(original, entries.Abort | entries.Paused):
        return entries.Abort(Usage(), 0, "It had not finished in the thread that this was copied from.")
    return Complete(Usage(), duration_ms=0, output=None)


def _turns(copied: list[Entry]) -> list[list[Entry]]:
    """The entries by turn. The turn that the fork comes before has only its instructions so far, and is left out."""
    turns = [list(turn) for _, turn in groupby(_without_settled_approvals(copied), lambda entry: entry.run_id)]
    if turns and not any(isinstance(entry.payload, _MESSAGES) for entry in turns[-1]):
        turns.pop()
    return turns


def _without_settled_approvals(copied: list[Entry]) -> Iterator[Entry]:
    """A request for approval stays only where it is the last word on its call, to tell the model that it never ran."""
    last_of_call = {entry.payload.call_id: entry for entry in copied if isinstance(entry.payload, _CALL_EVENTS)}
    for entry in copied:
        if not isinstance(entry.payload, entries.ApprovalRequested) or last_of_call[entry.payload.call_id] is entry:
            yield entry


class _ForkedRun:
    """The `Writer` of one of a fork's runs."""

    is_resumed = False

    def __init__(self, id: str, thread: Thread) -> None:
        self.id = id
        self.thread = thread
        self.failure: AxonError | None = None
        self._ids = sequence(id, first=True)

    def new_id(self) -> str:
        return next(self._ids)

    def on_stored(self, entry: Entry, position: int, size: int) -> None:
        pass

    def on_store_error(self, error: AxonError) -> None:
        self.failure = error


class _Copy:
    """Queues the entries of a new thread, and knows which `seq` each copied entry has there."""

    def __init__(self, log: Log, thread: Thread) -> None:
        self._log = log
        self._thread = thread
        self._length = 0
        self._old_seqs = [0]
        self._new_seqs = [0]

    def open(self, run_id: str, start: Start) -> _ForkedRun:
        run = _ForkedRun(run_id, self._thread)
        self.add(run, replace(start, principal=self._thread.principal))
        return run

    def add(self, run: _ForkedRun, payload: Stored) -> None:
        self._log.append(run, run.new_id(), payload)
        self._length += 1

    def add_copy(self, run: _ForkedRun, entry: Entry) -> None:
        id = f"{run.id}.{original_id(entry.id).replace('.', _DOT)}"
        self._log.append(run, id, cast(Stored, self._copied(entry.payload)), entry.time.ms)
        self._length += 1
        self._old_seqs.append(entry.time.seq)
        self._new_seqs.append(self._length)

    def _copied(self, payload: Payload) -> Payload:
        """The payload with no cost, no approval to decide, and the fork's numbers for the entries that it names."""
        if isinstance(payload, entries.UserMessage):  # It is built anew, so that no field ties it to another run.
            return entries.UserMessage(
                content=payload.content,
                attachments=payload.attachments,
                schema=payload.schema,
                from_user=payload.from_user,
                files_from_user=payload.files_from_user,
                repair=payload.repair,
                client_id=payload.client_id,
            )
        if isinstance(payload, entries.Reply):
            return replace(payload, usage=Usage())
        if isinstance(payload, entries.Compacted):
            return replace(payload, usage=Usage(), through_seq=self._new_seq(payload.through_seq))
        if isinstance(payload, entries.ApprovalRequested):
            return replace(payload, approval_id=None, expires_ms=None)
        if isinstance(payload, entries.Withheld):
            lists = {name: getattr(payload, name) for name in ("files", "results", "messages")}
            return replace(payload, **{name: tuple(map(self._new_seq, seqs)) for name, seqs in lists.items()})
        return payload

    def _new_seq(self, old_seq: int) -> int:
        """The `seq` of the copy of that entry or, if it has none, of the last copy before it."""
        return self._new_seqs[bisect_right(self._old_seqs, old_seq) - 1]
