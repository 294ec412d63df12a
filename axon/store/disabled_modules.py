"""Which modules the operator has disabled, for every process."""

from axon.core.ids import now_ms
from axon.store.log import Log


def disabled(log: Log) -> frozenset[str]:
    return frozenset(name for (name,) in log.query("SELECT module FROM disabled"))


def switch(log: Log, module: str, on: bool, by: str) -> None:
    """Enables or disables a module. `by` is who did it."""
    if on:
        log.write("DELETE FROM disabled WHERE module = ?", module)
    else:
        log.write("INSERT INTO disabled VALUES (?, ?, ?) ON CONFLICT DO NOTHING", module, by, now_ms())
