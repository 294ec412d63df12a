"""Moves the clock that waits go by, in the tests' own process."""

import pytest

from axon.core.ids import Clock
from axon.core.settings import read_duration


@pytest.fixture
def advance(monkeypatch):
    """A function that takes a duration, such as "3d"."""
    return lambda duration: monkeypatch.setattr(Clock, "ahead_ms", Clock.ahead_ms + int(read_duration(duration) * 1000))
