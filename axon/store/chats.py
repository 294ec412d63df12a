"""Chats: a thread together with its later versions. They share a title, and go by the first one's id."""

from axon.core.errors import InputError, clip
from axon.store.log import Log

LONGEST_TITLE = 256


def versions(log: Log, chat_id: str) -> list[str]:
    """The ids of a chat's threads, the oldest first."""
    later = log.query("SELECT thread_id FROM versions WHERE chat_id = ? ORDER BY number, thread_id", chat_id)
    return [chat_id, *(id for (id,) in later)]


def lock_name(chat_id: str) -> str:
    """The lock of whoever forks or deletes a chat, so that no version is added to one that has gone."""
    return f"chat {chat_id}"


def check_title(title: object) -> None:
    if title is None:
        return
    if not isinstance(title, str) or not title.strip() or len(title) > LONGEST_TITLE or not _is_one_line(title):
        problem = f"cannot be a title. Use one line of 1 to {LONGEST_TITLE} characters."
        raise InputError(f"{clip(repr(title), 60)} {problem}", public=f"That {problem}")


def _is_one_line(text: str) -> bool:
    """Unlike `str.isprintable`, it allows the joiners and spaces of emoji and of other scripts."""
    from unicodedata import category

    return not any(category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text)


def rename(log: Log, chat_id: str, title: str | None) -> None:
    with log.transaction(chat_id):
        log.write("DELETE FROM titles WHERE chat_id = ?", chat_id)
        if title is not None:
            log.write("INSERT INTO titles SELECT id, ? FROM threads WHERE id = ?", log.secrets.redact(title), chat_id)


def title(log: Log, chat_id: str) -> str | None:
    """The title that a chat was given, if any."""
    rows = log.query("SELECT title FROM titles WHERE chat_id = ?", chat_id)
    return str(rows[0][0]) if rows else None


def import_title(log: Log, chat_id: str, title: str, *, is_newer: bool) -> None:
    """Stores an export's title. One that the log has already gives way only to that of a longer history."""
    action = "UPDATE SET title = ?2" if is_newer else "NOTHING"
    log.write(f"INSERT INTO titles VALUES (?1, ?2) ON CONFLICT (chat_id) DO {action}", chat_id, title)
