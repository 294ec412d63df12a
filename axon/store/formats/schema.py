"""The log's format, and its tables. All SQL in the store is written as SQLite reads it."""

from axon.core.errors import StoreError
from axon.core.states import PARKED

FORMAT = 2

TABLES_ADDED_IN_2 = f"""
CREATE TABLE waits (
    id TEXT PRIMARY KEY, kind TEXT NOT NULL, position INTEGER NOT NULL, run_id TEXT NOT NULL, root_id TEXT NOT NULL,
    call_id TEXT NOT NULL, due_ms INTEGER, status TEXT NOT NULL, open INTEGER NOT NULL, resolution INTEGER,
    durable INTEGER NOT NULL, name TEXT NOT NULL, accepts TEXT NOT NULL DEFAULT ''
) WITHOUT ROWID;
CREATE INDEX waits_by_call ON waits (run_id, call_id);
CREATE INDEX waits_open ON waits (root_id) WHERE open = 1;
CREATE INDEX waits_by_status ON waits (kind, status, id);
CREATE INDEX waits_due ON waits (due_ms) WHERE status = 'pending';
CREATE INDEX waits_for_events ON waits (name, position) WHERE kind = 'event' AND status = 'pending';
CREATE TABLE inbox (
    id TEXT PRIMARY KEY, run_id TEXT NOT NULL, root_id TEXT NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL,
    ms INTEGER NOT NULL, thread_id TEXT, position INTEGER, durable INTEGER
) WITHOUT ROWID;
CREATE INDEX inbox_by_root ON inbox (root_id);
CREATE INDEX inbox_by_thread ON inbox (thread_id, position) WHERE thread_id IS NOT NULL;
CREATE TABLE events (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL, name TEXT NOT NULL, key TEXT, sender TEXT NOT NULL,
    ms INTEGER NOT NULL, payload TEXT NOT NULL, hidden TEXT NOT NULL, status TEXT NOT NULL, run_id TEXT, wait_id TEXT,
    reason TEXT, digest TEXT NOT NULL DEFAULT '', refused_by TEXT NOT NULL DEFAULT ''
);
CREATE UNIQUE INDEX events_by_id ON events (id);
CREATE UNIQUE INDEX events_by_key ON events (name, key) WHERE key IS NOT NULL;
CREATE INDEX events_by_status ON events (status, ms);
CREATE INDEX events_free ON events (name, position) WHERE wait_id IS NULL;
CREATE INDEX events_reserved ON events (run_id, wait_id) WHERE status = 'reserved';
CREATE INDEX events_on_standby ON events (name, wait_id) WHERE status = 'standby';
CREATE TABLE progress (run_id TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE lock_holders (name TEXT, run_id TEXT, PRIMARY KEY (name, run_id)) WITHOUT ROWID;
CREATE INDEX lock_holders_by_run ON lock_holders (run_id);
CREATE INDEX runs_interrupted ON runs (kind) WHERE status = 'interrupted' AND parent_id IS NULL;
CREATE INDEX runs_parked ON runs (name, principal) WHERE kind = 'script' AND status IN {PARKED};
CREATE TABLE attachments (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE attachment_refs (thread_id TEXT, digest TEXT, PRIMARY KEY (thread_id, digest)) WITHOUT ROWID;
CREATE INDEX attachment_refs_by_digest ON attachment_refs (digest);
CREATE INDEX threads_by_activity ON threads (updated_ms, id);
CREATE INDEX threads_of_principal ON threads (principal, updated_ms, id);
CREATE TABLE versions (thread_id TEXT PRIMARY KEY, chat_id TEXT NOT NULL, number INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX versions_by_chat ON versions (chat_id, number, thread_id);
CREATE TABLE titles (chat_id TEXT PRIMARY KEY, title TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE derived_runs (run_id TEXT PRIMARY KEY, source_id TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX derived_runs_by_source ON derived_runs (source_id);
CREATE TABLE evals (run_id TEXT PRIMARY KEY, part_of TEXT) WITHOUT ROWID;
CREATE TABLE probes (padding TEXT NOT NULL);
"""
# `entries` is the truth. `threads`, `runs`, `waits`, `progress`, `lock_holders`, `requests`, `ticks`, `versions`,
# `derived_runs` and `evals` index it, in the same transaction. `events` and `inbox` hold what has yet to reach a run.
TABLES = f"""
CREATE TABLE threads (
    id TEXT PRIMARY KEY, name TEXT, principal TEXT NOT NULL,
    created_ms INTEGER NOT NULL, updated_ms INTEGER NOT NULL, seq INTEGER NOT NULL, hash BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, thread_id TEXT NOT NULL, parent_id TEXT, principal TEXT NOT NULL,
    kind TEXT NOT NULL, name TEXT NOT NULL, status TEXT NOT NULL, started_ms INTEGER NOT NULL, ended_ms INTEGER,
    root_id TEXT NOT NULL, requeues INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE entries (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL, type TEXT NOT NULL,
    thread_id TEXT NOT NULL, run_id TEXT NOT NULL, root_id TEXT NOT NULL,
    ms INTEGER NOT NULL, seq INTEGER NOT NULL, payload TEXT NOT NULL, hidden TEXT NOT NULL, hash BLOB NOT NULL,
    format INTEGER NOT NULL DEFAULT 1
);
CREATE UNIQUE INDEX entries_by_thread ON entries (thread_id, seq);
CREATE INDEX entries_by_root ON entries (root_id);
CREATE INDEX runs_by_principal ON runs (principal, id) WHERE parent_id IS NULL;
CREATE INDEX runs_by_thread ON runs (thread_id, id);
CREATE INDEX runs_unfinished ON runs (status, thread_id) WHERE ended_ms IS NULL;
CREATE TABLE rates (key TEXT, n INTEGER, ms INTEGER NOT NULL, PRIMARY KEY (key, n)) WITHOUT ROWID;
CREATE TABLE requests (key TEXT PRIMARY KEY, digest TEXT NOT NULL, run_id TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX requests_by_run ON requests (run_id);
CREATE TABLE disabled (module TEXT PRIMARY KEY, disabled_by TEXT NOT NULL, ms INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE ticks (work TEXT, times TEXT, ms INTEGER NOT NULL, run_id TEXT, PRIMARY KEY (work, times)) WITHOUT ROWID;
{TABLES_ADDED_IN_2}"""


def check_format(name: str, version: int) -> None:
    """Raises if the log or export called `name` is of a format that is newer than this Axon."""
    if version > FORMAT:
        raise StoreError(f"{name} has log format {version}, and this Axon reads up to {FORMAT}. Upgrade Axon.")
