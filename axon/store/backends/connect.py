"""Chooses the log's database, and opens it."""

import os
from contextlib import AbstractContextManager, closing
from pathlib import Path

from axon.core.errors import ConfigError, StoreError
from axon.store.backends import sqlite
from axon.store.backends.base import Database


def connect(url: str, folder: Path) -> Database:
    """Opens Postgres if there is a `url`, and otherwise SQLite in `folder`. A log that is not there is made."""
    return _postgres(url, create=True) if url else sqlite.Sqlite(folder)


def open_existing(url: str, path: Path, *, is_backup: bool) -> AbstractContextManager[Database]:
    """Opens a log that must be there already, and that may be read-only. `path` is a SQLite file, or its folder."""
    if url:
        return closing(_postgres(url, create=False))
    if path.is_dir() or not is_backup:
        path /= sqlite.FILE_NAME
    if not os.path.isfile(path):
        raise StoreError(f"There is no log at {path}. If it has been lost, restore a backup.")
    is_writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    if is_backup or not is_writable:
        return sqlite.open_copy(path)
    return closing(sqlite.Sqlite(path.parent))


def _postgres(url: str, *, create: bool) -> Database:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("AXON_DATABASE_URL must start with postgresql://. For SQLite, leave it unset.")
    try:
        from axon.store.backends.postgres import Postgres
    except ImportError:
        raise ConfigError(
            "AXON_DATABASE_URL is set, and psycopg is not installed. Install axon-runtime[postgres]."
        ) from None
    return Postgres(url, create=create)
