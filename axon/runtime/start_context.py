"""Who starts a root run, and how."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from axon.core.entries import LaunchOptions
from axon.core.ids import OPERATOR
from axon.runs.host import Host
from axon.runs.run import Run
from axon.runtime.privacy import Sender
from axon.store.log import Thread


class StartContext(Struct, frozen=True, kw_only=True):
    """What Axon's own code passes to start or resume a root run."""

    launch: LaunchOptions | None = None  # By default the project's. A resume has those of its first start.
    thread: Thread | None = None  # For a run that names none. By default the identity's.
    host: Host | None = None  # By default the project's.
    echo: Callable[[str], object] | None = None  # Gets what its scripts print.
    on_start: Callable[[Run], object] | None = None  # By default the identity's.
    stays: bool = False  # It sits out its waits in this process, and does not park.
    unlimited: bool = False  # It does not count against a server's `max_runs`.


DEFAULT_CONTEXT = StartContext()


class Identity(Struct, frozen=True, kw_only=True):
    """On whose behalf an author's code acts outside any run, as in a route. It can pass no `StartContext`."""

    principal: str = OPERATOR
    context: dict[str, Any] = {}  # Its runs read it as `axon.context`.
    thread: Thread | None = None  # Shared by the runs that name none. With none, each gets a new one.
    sender: Sender | None = None  # The HTTP request, which knows what the principal wrote.
    visit: str | None = None  # The anonymous HTTP request that its thread names are limited to.
    on_start: Callable[[Run], object] | None = None
    is_named: bool = False  # By `acting_as` or its like, and not by a server.


UNNAMED = Identity()  # Of code that nobody has given one. To learn who may act, ask `runtime/caller.py`.
current_identity: ContextVar[Identity] = ContextVar("axon.identity", default=UNNAMED)
