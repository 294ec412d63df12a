"""The log in Postgres.

One connection holds a process's locks and makes its writes, so a process that has lost the one cannot do the other.
The server ends a connection that has been silent for a while, which is how a frozen process loses its runs.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import generators
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import ExecStatus

from axon.core.errors import ConfigError, StoreError
from axon.store.backends.base import BUSY_SECONDS, ENTRY_COLUMNS, Attempt, Migration
from axon.store.backends.locks import Locks, lock_key
from axon.store.backends.postgres_dialect import bind, quote, quote_bytes
from axon.store.formats import format1
from axon.store.formats.schema import FORMAT, TABLES, check_format

SCHEMA = "axon"
SILENCE_SECONDS = 15
PING_SECONDS = 2
RETRY_SECONDS = 0.5
# A transaction takes one lock for each of its keys. The server has room for only so many, so keys share them.
_LOCK_BUCKETS = 1024
# Settings are sent as statements, since a pooler refuses them as options of the connection. These are for the
# queue's connections too, where a frozen worker would otherwise keep a job's row locked.
SHARED_SETTINGS = f"SET search_path = {SCHEMA}; SET idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s'"
_SESSION = (
    f"{SHARED_SETTINGS}; SET idle_session_timeout = '{SILENCE_SECONDS}s';"
    f"SET tcp_user_timeout = '{SILENCE_SECONDS}s'; SET lock_timeout = '{BUSY_SECONDS}s'; SET jit = off"
)
_OWN_TABLES = f"""
CREATE TABLE memories (name TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE format (version INTEGER NOT NULL);
INSERT INTO format VALUES ({FORMAT});
"""


def _insert_entries(rows: Sequence[Sequence[Any]]) -> str:
    """The statement that inserts those entries and returns their positions. Every step makes one, so it is direct."""
    values = [
        f"({quote(id)},{quote(type)},{quote(thread)},{quote(run)},{quote(root)},{ms:d},{seq:d},"
        f"{quote(payload)},{quote(hidden)},{quote_bytes(hash)},{format:d})"
        for id, type, thread, run, root, ms, seq, payload, hidden, hash, format in rows
    ]
    return f"INSERT INTO entries ({ENTRY_COLUMNS}) VALUES {','.join(values)} RETURNING position"


@lru_cache(256)
def _lock_statements(keys: frozenset[str]) -> tuple[str, ...]:
    """The statements that lock those keys until the transaction ends. One order for all rules out a deadlock."""
    buckets = sorted({lock_key(key) % _LOCK_BUCKETS for key in keys})
    if not buckets:
        return ()
    return (f"SELECT count(pg_advisory_xact_lock(0, bucket)) FROM unnest(ARRAY{buckets}) bucket",)


def _read_url(url: str) -> dict[str, Any]:
    """The connection parameters in a URL.

    An error never quotes it. The library's message would show the password, and so would ours, if an `@` or a `/`
    put part of it in a name.
    """
    with suppress(psycopg.Error):
        given = conninfo_to_dict(url)
        if not any("@" in str(given.get(part)) for part in ("host", "port", "dbname")):
            return given
    raise ConfigError(
        "AXON_DATABASE_URL cannot be read. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
        "with any odd character in the password as %XX: %40 for @, and %2F for /."
    )


class _Duplicate(StoreError):
    """A row broke a unique index."""


class Postgres:
    """A `Database` in Postgres. It is its own `LockBackend`, with advisory locks."""

    def __init__(self, url: str, *, create: bool) -> None:
        given = _read_url(url)
        defaults: dict[str, Any] = {
            "connect_timeout": 5,
            "tcp_user_timeout": SILENCE_SECONDS * 1000,
            "keepalives_idle": 5,
        }
        self._application_name = given.get("application_name", "axon")
        required = {"application_name": self._application_name, "client_encoding": "UTF8"}
        self.conninfo = make_conninfo(**defaults | given | required)
        self.format = FORMAT
        self.name = f"in the database {given.get('dbname', '')!r} at {given.get('host') or 'the local socket'}"
        self.on_lost: Callable[[StoreError], object] = lambda error: None
        self.locks = Locks(self)
        self._connection: psycopg.Connection[Any] | None = None
        self._held: set[int] = set()
        self._unsent: list[str] | None = None  # Inside a transaction, what can wait for the next round trip.
        self._failure: StoreError | None = None  # Why there is no connection.
        self._next_connect = 0.0
        self._closed = threading.Event()
        self._pid = os.getpid()
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._ping, daemon=True).start()

    def _prepare(self, create: bool) -> None:
        """Checks that the database can hold the log, and makes the tables if they are missing."""
        self._refuse_transaction_pool()
        ((encoding, exists),) = self.query("SELECT current_setting('server_encoding'), to_regclass('format')::text", ())
        if encoding != "UTF8":
            raise StoreError(f"The log {self.name} would be stored as {encoding}. Make it with ENCODING 'UTF8'.")
        if not exists:
            if not create:
                raise StoreError(f"There is no log {self.name}. If it has been lost, restore a backup.")
            self._create_tables()
        self._read_format()

    def _create_tables(self) -> None:
        with self.locks.blocking("open"):
            ((exists, schema),) = self.query("SELECT to_regclass('format')::text, current_schema()", ())
            if not exists:
                create_schema = "" if schema else f"CREATE SCHEMA {SCHEMA};"
                self.query(create_schema + TABLES + _OWN_TABLES, ())

    def _read_format(self) -> None:
        ((self.format,),) = self._send(["SELECT version FROM format"])
        check_format(f"The log {self.name}", self.format)

    def _refuse_transaction_pool(self) -> None:
        """Raises for a pool in transaction mode, which lends this process's session and its locks to other clients."""
        ((session,),) = self.query("SELECT pg_backend_pid()", ())
        if session == self.connection.info.backend_pid:  # There is no pooler.
            return
        try:
            with psycopg.connect(self.conninfo, autocommit=True) as other:
                is_lent = other.execute("SELECT pg_backend_pid()").fetchone() == (session,)
        except psycopg.Error as error:
            raise self._explain(error, "Give the pool room for more connections.") from None
        if is_lent:
            raise ConfigError(
                "AXON_DATABASE_URL leads to a pool in transaction mode, where two processes could own one run. "
                "Use a pool in session mode, or connect to Postgres itself."
            )

    def check_attached(self) -> None:
        """Does nothing: a write fails by itself once the connection that holds the locks has ended."""

    @contextmanager
    def migrating(self) -> Iterator[Attempt]:
        """Renames the connection meanwhile, since a migration knows other processes by their connections' name."""
        self._send(["SET application_name = 'axon, migrating'"])
        self.format = FORMAT  # So that no query is rewritten for tables that may be gone by now.
        try:
            yield self._try_migration
        finally:
            self._send([bind("SET application_name = ?", (self._application_name,))])
            self._read_format()

    def _try_migration(self, change_tables: Migration) -> bool:
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name IN ('axon', ?)"
        with self.transaction(["migration"]):
            # A process that connects from here on reads the format only after the commit.
            self.query("LOCK TABLE format", ())
            if self.query("SELECT version FROM format", ())[0][0] >= FORMAT:
                return True
            if self.query(others, (self._application_name,)):
                return False
            change_tables(self.query)
            self.execute("UPDATE format SET version = ?", (FORMAT,))
        return True

    def _ping(self) -> None:
        """Keeps the session from timing out. It runs in a thread, so code that only blocks the loop keeps its runs."""
        while not self._closed.wait(PING_SECONDS):
            connection = self._connection
            if connection is not None:
                with suppress(psycopg.Error):
                    connection.execute("SELECT", prepare=False)

    def close(self) -> None:
        self._closed.set()
        if self._connection and self._pid == os.getpid():
            with self._connection.lock:
                self._connection.close()

    @property
    def connection(self) -> psycopg.Connection[Any]:
        return self._connection or self._connect()

    def _connect(self) -> psycopg.Connection[Any]:
        if time.monotonic() < self._next_connect:  # Each try blocks the event loop.
            raise StoreError(str(self._failure))
        try:
            connection = psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None)
            connection.execute(_SESSION)
        except psycopg.Error as error:
            remedy = "Check AXON_DATABASE_URL, and that the server is up and is version 14 or later."
            failure = self._explain(error, remedy)
            self._delay_reconnect(failure)
            raise failure from None
        self._connection = connection
        self._loader = Transformer(connection)
        return connection

    def _delay_reconnect(self, failure: StoreError) -> None:
        """Makes every use of the database fail in this way for a moment."""
        self._failure = failure
        self._next_connect = time.monotonic() + RETRY_SECONDS

    def query(self, sql: str, values: Sequence[object]) -> list[Any]:
        present = format1.read_as_present(sql, SCHEMA) if self.format == 1 else sql
        statements = [*self._take_unsent(), bind(present, values)]
        # A connection that has gone stale is replaced unnoticed, if nothing depended on it.
        is_mid_transaction = self._unsent is not None and statements[0] != "BEGIN"
        may_retry = sql.startswith("SELECT") and not self._held and not is_mid_transaction
        try:
            return self._send(statements)
        except StoreError:
            if not may_retry or self._connection:
                raise
        return self._send(statements)

    def _take_unsent(self) -> list[str]:
        if not self._unsent:
            return []
        unsent = self._unsent
        self._unsent = []
        return unsent

    def _send(self, statements: list[str]) -> list[Any]:
        """Sends statements in one round trip, and returns the rows of the last."""
        connection = self.connection
        try:
            return self._exchange(connection, ";\n".join(statements).encode(errors="replace"))
        except psycopg.Error as error:
            if not connection.closed:
                raise self._explain(error, "The server's log may say more.") from None
            failure = self._explain(error, "The connection has ended, and with it this process's hold on its runs.")
        self._drop_connection(failure)
        raise failure

    def _exchange(self, connection: psycopg.Connection[Any], sql: bytes) -> list[Any]:
        """Does what a cursor would. A cursor's bookkeeping costs as much again as the exchange itself."""
        with connection.lock:
            connection.pgconn.send_query(sql)
            results = connection.wait(generators.execute(connection.pgconn))
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        last = results[-1]
        if not last.ntuples:
            return []
        self._loader.set_pgresult(last)
        return self._loader.load_rows(0, last.ntuples, tuple)

    def _drop_connection(self, failure: StoreError) -> None:
        """Forgets a connection that has ended, and the locks that ended with it."""
        had_locks = bool(self._held)
        self._held = set()
        self._connection = None
        if had_locks:
            self._delay_reconnect(failure)  # Whoever is in the midst of using a lock must find out.
            self.on_lost(failure)

    def run_script(self, sql: str) -> None:
        """Executes SQL that is written for Postgres, with no translation."""
        self._send([sql])

    def execute(self, sql: str, values: Sequence[object]) -> None:
        if self._unsent is None:
            self.query(sql, values)
        else:
            self._unsent.append(bind(sql, values))

    def add_entries(self, rows: Sequence[Sequence[object]]) -> Sequence[int]:
        inserted = self._send([*self._take_unsent(), _insert_entries(rows)])
        return [position for (position,) in sorted(inserted)]

    def try_entries(self, rows: Sequence[Sequence[object]], keys: Iterable[str]) -> Sequence[int] | None:
        try:
            inserted = self._send([*_lock_statements(frozenset(keys)), _insert_entries(rows)])
        except _Duplicate:
            return None
        return [position for (position,) in sorted(inserted)]

    @contextmanager
    def transaction(self, keys: Iterable[str] | None) -> Iterator[None]:
        if keys is None:
            self._unsent = ["BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"]
        else:
            self._unsent = ["BEGIN", *_lock_statements(frozenset(keys))]
        try:
            yield
            self.query("COMMIT", ())
        except BaseException:
            with suppress(StoreError):
                if self._connection:
                    self._send(["ROLLBACK"])
            raise
        finally:
            self._unsent = None

    def sync(self) -> None:
        """Does nothing: the server syncs at each commit."""

    def try_drop_old_pages(self) -> bool:
        """Does nothing: the server's vacuum does that in its own time."""
        return True

    def rewrite(self) -> None:
        """Does nothing: VACUUM FULL would stop every machine's readers too, so it is left to the operator."""

    def take(self, key: int, wait: bool) -> bool:
        if wait:
            self.query("SELECT pg_advisory_lock(?::bigint)", (key,))
        else:
            ((is_taken,),) = self.query("SELECT pg_try_advisory_lock(?::bigint)", (key,))
            if not is_taken:
                return False
        self._held.add(key)
        return True

    def release(self, key: int) -> None:
        if key in self._held and not self._closed.is_set():
            with suppress(StoreError):
                self.query("SELECT pg_advisory_unlock(?::bigint)", (key,))
            self._held.discard(key)

    def taken(self) -> set[int]:
        sql = (
            "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1"
            " AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )
        return {key for (key,) in self.query(sql, ())}

    def _explain(self, error: psycopg.Error, remedy: str) -> StoreError:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        kind = _Duplicate if isinstance(error, psycopg.errors.UniqueViolation) else StoreError
        return kind(f"Cannot use the log {self.name}: {reason}. {remedy}")
