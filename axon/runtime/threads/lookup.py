"""Finds a thread for someone, by its id or by their name for it."""

from axon.core.errors import NotFound
from axon.core.ids import ANONYMOUS, OPERATOR
from axon.runtime import privacy
from axon.store import queries
from axon.store.log import Log, check_thread_name, unknown_thread
from axon.store.queries import ThreadRow
from axon.views.threads import Viewer, sees_thread


def find_own(log: Log, principal: str, name: str, visit: str | None = None) -> ThreadRow:
    """Another principal's thread is as unknown as one that never was, except to the operator.

    `visit` is the anonymous HTTP request that names are limited to.
    """
    check_thread_name(name)
    log.flush()
    id_or_name = privacy.visitor_thread(log, visit, name).id if visit and principal == ANONYMOUS else name
    try:
        return queries.find_thread(log, id_or_name, principal, None if principal == OPERATOR else principal)
    except NotFound:
        raise unknown_thread(name) from None


def find_visible(log: Log, viewer: Viewer, name: str, visit: str | None = None) -> ThreadRow:
    """As `find_own`, but a thread that has only concealed runs is unknown too."""
    row = find_own(log, viewer.principal, name, visit)
    if not sees_thread(log, viewer, row.id):
        hidden = f"All of the thread {name!r} is hidden from {viewer.principal!r}."
        raise NotFound(f"{hidden} Send their own words with from_user=True.")
    return row
