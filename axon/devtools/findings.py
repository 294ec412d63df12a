"""What `axon doctor` reports."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from axon.core.errors import ConfigError

Level = Literal["fault", "warning", "ok"]  # The most serious is first.


class Finding(Struct, frozen=True):
    """One result of a check. A fault would make something fail, and a warning is probably a mistake."""

    level: Level
    subject: str
    message: str


class Diagnosis(Struct):
    """All the findings. It is `ok` if none is a fault. `roots` names the folders and the log that are in use."""

    ok: bool
    findings: list[Finding]
    roots: dict[str, str]


def attempt(subject: str, check: Callable[[], object], level: Level = "fault") -> list[Finding]:
    """Runs a check, and returns its error as a finding, or nothing if it passes."""
    try:
        check()
    except ConfigError as error:
        return [Finding(level, subject, str(error))]
    return []
