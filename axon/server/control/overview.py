"""The endpoint that sums up runs by day."""

import asyncio
from bisect import bisect_right
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from msgspec import Struct
from starlette.requests import Request

from axon.core.entries import End
from axon.core.errors import InputError, clip
from axon.runs.durable.recovery import recover
from axon.runtime.open_project import current_project
from axon.server.control.query import read_number
from axon.server.http.endpoint import Endpoint
from axon.store import endings

_RUNS_BETWEEN_PAUSES = 200


class Day(Struct):
    """The runs that began on one day, without evals. `cost_usd` leaves out the `unpriced` runs."""

    date: date
    since_ms: int
    until_ms: int
    runs: int = 0
    failed: int = 0
    tokens: int = 0
    cost_usd: float = 0
    unpriced: int = 0

    def add(self, status: str, end: End | None) -> None:
        self.runs += 1
        self.failed += status == "failed"
        if end:
            self.tokens += end.usage.tokens
            self.cost_usd += end.usage.cost_usd or 0
            self.unpriced += end.usage.cost_usd is None


async def get_overview(request: Request) -> object:
    """Count the runs, the failures and the cost of each of the last days, the oldest first."""
    log = current_project().log
    recover(log)
    days = _last_days(read_number(request, "days", default=14, minimum=1, maximum=366), _read_zone(request))
    starts = [day.since_ms for day in days]
    for count, (started_ms, status, end) in enumerate(endings.since(log, starts[0]), start=1):
        days[bisect_right(starts, started_ms) - 1].add(status, end)
        if count % _RUNS_BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)  # A busy fortnight must not hold up other requests.
    return days


def _read_zone(request: Request) -> tzinfo:
    name = request.query_params.get("timezone")
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise InputError(f"`timezone` cannot be {clip(name or '', 60)!r}. Name one such as Europe/Oslo.") from None


def _last_days(count: int, zone: tzinfo) -> list[Day]:
    def midnight_ms(day: date) -> int:
        return round(datetime.combine(day, time(), zone).timestamp() * 1000)

    today = datetime.now(zone).date()
    dates = [today - timedelta(days=ago) for ago in reversed(range(count))]
    return [Day(each, midnight_ms(each), midnight_ms(each + timedelta(days=1))) for each in dates]


ENDPOINTS = [
    Endpoint("GET", "/_axon/overview", get_overview, "operator", returns=list[Day], query=("days", "timezone")),
]
