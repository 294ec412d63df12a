"""What a principal may see of a run. Most is decided as the run starts, and stored in its entries."""

import sys
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from typing import Protocol

from msgspec.structs import replace

from axon.core.entries import LaunchOptions
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.core.json import to_jsonable
from axon.runs.scope import Scope
from axon.runs.spec import RunSpec
from axon.store import queries
from axon.store.log import Log, Thread
from axon.store.waiting.approvals import Approval


class Sender(Protocol):
    """The HTTP request that a run is started for."""

    def wrote(self, text: str) -> bool:
        """Whether the text is one of the request's strings."""

    def named_thread(self, name: str) -> bool:
        """Whether the request gave the name as a thread's, and does not merely hold it somewhere."""


def strings_in(data: object) -> Iterator[str]:
    """Every string value in JSON data, at any depth."""
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value


def normalize(text: str) -> str:
    """The form in which texts are compared, so that a route may trim a message or change its line ends."""
    return " ".join(text.split())


def remember_own_words(launch: LaunchOptions, spec: RunSpec, sender: Sender | None) -> LaunchOptions:
    """Notes what of a script's arguments its principal wrote or gave as threads: a resume has no HTTP request."""
    if sender is None or spec.kind != "script":
        return launch
    strings = set(strings_in(to_jsonable(spec.args)))
    words = {_digest(text) for text in strings if sender.wrote(text)}
    threads = {_digest(text) for text in strings if sender.named_thread(text)}
    return replace(launch, own_words=tuple(sorted(words)), own_threads=tuple(sorted(threads)))


def is_own(text: str, launch: LaunchOptions, sender: Sender | None) -> bool:
    """Whether the principal wrote the text."""
    if launch.own_words and _digest(text) in launch.own_words:
        return True
    return sender is not None and sender.wrote(text)


def _is_own_thread(name: str, launch: LaunchOptions, sender: Sender | None) -> bool:
    """Whether the principal asked for the thread of that name."""
    if launch.own_threads and _digest(name) in launch.own_threads:
        return True
    return sender is not None and sender.named_thread(name)


def is_concealed(
    spec: RunSpec, thread: Thread, above: Scope | None, launch: LaunchOptions, sender: Sender | None
) -> bool:
    """Whether a run is the project's own business. All that is below such a run is hidden with it."""
    if spec.fresh:
        return True
    if above and (above.call_id or above.run.kind != "script"):  # A tool or an agent has started it.
        return True
    if spec.message is None or spec.message.from_user:
        return False
    # The reply to a prompt of the project's is meant for the principal, unless it is given in a side thread.
    if not _is_side_thread(spec, thread, above):
        return False
    return not _is_own_thread(spec.thread or thread.name or thread.id, launch, sender)


def _is_side_thread(spec: RunSpec, thread: Thread, above: Scope | None) -> bool:
    """Whether the run is in another thread than that of its route, or of the script that the route started."""
    if above:
        return thread.id != above.run.root.thread.id
    return spec.thread is not None


def approval_as_seen_by(principal: str, approval: Approval) -> Approval:
    """An approval, for one who may decide it. A user gets the call, and nothing of the project's rules or people."""
    if principal == OPERATOR:
        return approval
    shown = replace(approval, layer="", rule="", diff=None, script="")
    if approval.decided_as == "principal":
        return shown
    return replace(shown, decided_by=approval.decided_as, reason=None)


def visitor_thread(log: Log, visit: str, name: str) -> Thread:
    """The thread that a name means for one anonymous HTTP request.

    All such callers are one principal, so a name holds only within the request. The id of a thread that has no name
    cannot be guessed, so it holds for whoever was told it.
    """
    thread = log.thread(ANONYMOUS, name)
    row = queries.thread(log, thread.id)
    if row and row.name is None:
        return thread
    _explain_visitor_threads()
    digest = sha256(f"{visit} {name}".encode()).hexdigest()
    return Thread(f"th_{digest[:32]}", ANONYMOUS)


@cache
def _explain_visitor_threads() -> None:
    """Says once in a process why a webhook's thread starts empty each time."""
    sys.stderr.write(
        "axon: In a route with auth=False, a thread's name lasts for one request. If all of the route's callers "
        "may share its threads, use @define_event_handler(auth=False, shared_threads=True).\n"
    )


def _digest(text: str) -> str:
    return sha256(normalize(text).encode(errors="surrogatepass")).hexdigest()[:32]
