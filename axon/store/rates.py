"""Call rates that hold across processes."""

from axon.core.ids import now_ms
from axon.store.log import Log


def take(log: Log, key: str, count: int, seconds: int) -> float:
    """Counts one call and returns 0, or returns the seconds until there is room. The last `count` calls are kept."""
    with log.transaction(f"rate {key}"):
        now = now_ms()
        ((last,),) = log.query("SELECT coalesce(max(n), 0) FROM rates WHERE key = ?", key)
        oldest = last - count + 1  # The number of the call that must have left the window.
        rows = log.query("SELECT ms FROM rates WHERE key = ? AND n = ?", key, oldest)
        if rows:
            wait_seconds = (rows[0][0] - now) / 1000 + seconds
            if wait_seconds > 0:
                return float(max(wait_seconds, 1))
        log.write("INSERT INTO rates VALUES (?, ?, ?)", key, last + 1, now)
        log.write("DELETE FROM rates WHERE key = ? AND n <= ?", key, oldest)
    return 0
