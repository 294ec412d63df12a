"""Fills a log with parked runs and stored events, by copying real ones under new ids and with valid hashes."""

import os
import sqlite3
import sys
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from axon.core.ids import new_id
from axon.store.formats.rows import EMPTY_HEAD, entry_hash

sys.path.append(str(Path(__file__).parents[2]))
from tests.support import postgres


class Sqlite:
    """The log of the project at `root`, in its file."""

    def __init__(self, root):
        self._path = root / ".agent/axon.db"
        self.environment = {}

    @contextmanager
    def _connect(self):
        with closing(sqlite3.connect(self._path, timeout=30)) as db, db:
            yield db

    def rows(self, query):
        with self._connect() as db:
            return _as_dicts(db.execute(query))

    def insert(self, tables):
        with self._connect() as db:
            db.execute("PRAGMA cache_size = -500000")
            for table, rows in tables.items():
                marks = ",".join("?" * len(rows[0]))
                db.executemany(f"INSERT INTO {table} VALUES ({marks})", (tuple(row.values()) for row in rows))

    def process_ids(self):
        return []


class Postgres:
    """The log in the database at `url`. Its tables have statistics only once `analyze` has been called."""

    def __init__(self, url):
        self._url = url
        self.environment = {"AXON_DATABASE_URL": url}
        postgres.sql(url, "ALTER SYSTEM SET autovacuum = off")
        postgres.sql(url, "SELECT pg_reload_conf()")

    def _connect(self):
        return psycopg.connect(self._url, options="-c search_path=axon")

    def rows(self, query):
        with self._connect() as db:
            return _as_dicts(db.execute(query))

    def insert(self, tables):
        with self._connect() as db:
            for table, rows in tables.items():
                with db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(tuple(row.values()))
            for table in tables.keys() & {"entries", "events"}:
                db.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'position'), max(position)) FROM {table}")
        postgres.sql(self._url, "CHECKPOINT")  # Otherwise the server would write all this out while it is being timed.

    def analyze(self):
        postgres.sql(self._url, "VACUUM ANALYZE")
        postgres.sql(self._url, "CHECKPOINT")

    def process_ids(self):
        """The processes of the database server, but for the one that answers this."""
        query = "SELECT pid FROM pg_stat_activity WHERE pid != pg_backend_pid()"
        return [row["pid"] for row in self.rows(query) if os.path.exists(f"/proc/{row['pid']}")]


def _as_dicts(cursor):
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor]


def copy_run(store, run_id, count, due_ms=None):
    """Adds copies of a parked run that has one wait, and gives the last one's wait.

    `due_ms` moves the deadline. A copy that waits for an event gets a name of its own, so it only fills the log:
    a replay would notice the change.
    """
    entries = store.rows(f"SELECT * FROM entries WHERE root_id = '{run_id}' ORDER BY position")
    (run,) = store.rows(f"SELECT * FROM runs WHERE id = '{run_id}'")
    (wait,) = store.rows(f"SELECT * FROM waits WHERE run_id = '{run_id}'")
    (thread,) = store.rows(f"SELECT * FROM threads WHERE id = '{run['thread_id']}'")
    position = _last_position(store, "entries")
    tables = defaultdict(list)
    for _ in range(count):
        names = {run_id: new_id("run"), thread["id"]: new_id("th")}
        if wait["kind"] == "approval":
            names[wait["id"]] = new_id(wait["id"].partition("_")[0])
        if wait["kind"] == "event":
            names[wait["name"]] = new_id("reply")
        if due_ms:
            names[str(wait["due_ms"])] = str(due_ms)
        _, hash = EMPTY_HEAD
        for original in entries:
            position += 1
            entry = _renamed(original, names)
            hash = _hash_of(entry, previous=hash)
            tables["entries"].append(entry | {"position": position, "hash": hash})
            if original["position"] == wait["position"]:
                changes = {"position": position, "due_ms": due_ms or wait["due_ms"]}
                tables["waits"].append(_renamed(wait, names) | changes)
        tables["runs"].append(_renamed(run, names))
        tables["threads"].append(_renamed(thread, names) | {"hash": hash})
    store.insert(tables)
    return tables["waits"][-1]


def copy_event(store, name, count):
    """Adds copies of a stored event, each under a name of its own.

    They come after a gap, as in a log that has had many events, so a sender has to count them against the limit.
    """
    (event,) = store.rows(f"SELECT * FROM events WHERE name = '{name}'")
    first = _last_position(store, "events") + count
    copies = [
        _renamed(event, {event["id"]: new_id("ev"), name: f"{name}/{position}"}) | {"position": position}
        for position in range(first, first + count)
    ]
    store.insert({"events": copies})


def _last_position(store, table):
    return store.rows(f"SELECT max(position) AS last FROM {table}")[0]["last"]


def _renamed(row, names):
    renamed = {}
    for column, value in row.items():
        if isinstance(value, str):
            for old, new in names.items():
                value = value.replace(old, new)
        renamed[column] = value
    return renamed


def _hash_of(entry, previous):
    header = [entry[column] for column in ("id", "type", "thread_id", "run_id", "ms", "seq")]
    return entry_hash(previous, *header, entry["payload"].encode(), entry["hidden"], entry["format"])
