"""Agents' memories, when the log is in Postgres. Each is one text, by the name that its file would have."""

from axon.store.log import Log


def names(log: Log) -> list[str]:
    return [name for (name,) in log.query("SELECT name FROM memories")]


def read(log: Log, name: str) -> str | None:
    rows = log.query("SELECT text FROM memories WHERE name = ?", name)
    return str(rows[0][0]) if rows else None


def create(log: Log, name: str, text: str) -> None:
    """Creates a memory. One that is there already stays as it is."""
    log.write("INSERT INTO memories VALUES (?, ?) ON CONFLICT DO NOTHING", name, text)


def append(log: Log, name: str, text: str) -> None:
    log.write("UPDATE memories SET text = text || ? WHERE name = ?", text, name)


def write(log: Log, name: str, text: str) -> None:
    log.write("UPDATE memories SET text = ? WHERE name = ?", text, name)


def remove(log: Log, name: str) -> None:
    log.write("DELETE FROM memories WHERE name = ?", name)
