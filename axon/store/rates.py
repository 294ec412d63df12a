"""Call rates that hold across processes."""

from axon.core.ids import now_ms
from axon.store.log import Log


def take(log: Log, key: str, count: int, seconds: int) -> float:
    """Counts one call and returns 0, or returns the seconds until there is room. The last `count` calls are kept."""
    with log.transaction(f"rate {key}"):
        now = now_ms()
        ((last,),) = log.query("SELECT coalesce(max(n), 0) FROM rates WHERE key = ?", key)
        for (oldest,) in log.query("SELECT ms FROM rates WHERE key = ? AND n = ?", key, last - count + 1):
            if (wait := (oldest - now) / 1000 + seconds) > 0:
                return float(max(wait, 1))
        log.write("INSERT INTO rates VALUES (?, ?, ?)", key, last + 1, now)
        log.write("DELETE FROM rates WHERE key = ? AND n <= ?", key, last - count + 1)
    return 0
