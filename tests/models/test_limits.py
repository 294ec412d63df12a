"""Batches of requests against each kind of rate limit, on a virtual clock."""

import heapq
import random
from collections import deque
from dataclasses import dataclass
from itertools import count
from math import ceil, inf

import pytest

from axon.models.limits import LONGEST_HOLD, PATIENCE, LearnedLimit, ProviderLimit, Refusals
from axon.models.retry import MAX_FREE_REFUSALS

REQUESTS = 2000
REFUSAL_SECONDS = 0.03


@dataclass
class AtOnce:
    """A provider that works on so many requests at once. Like the others, `take` gives the wait that it asks for."""

    most: int
    ends: tuple = ()

    def take(self, now, seconds):
        self.ends = [end for end in self.ends if end > now]
        if len(self.ends) >= self.most:
            return 1
        self.ends.append(now + seconds)
        return 0

    def least_seconds(self, work):
        return work / self.most


@dataclass
class Bucket:
    """A provider whose allowance refills steadily. With `by_tokens`, a request costs more the longer it takes."""

    per_second: float
    size: float
    by_tokens: bool = False
    spent: float = 0
    at: float = 0

    def take(self, now, seconds):
        self.spent = max(0, self.spent - (now - self.at) * self.per_second)
        self.at = now
        cost = seconds if self.by_tokens else 1
        if self.spent + cost > self.size:
            return (self.spent + cost - self.size) / self.per_second
        self.spent += cost
        return 0

    def least_seconds(self, work):
        return ((work if self.by_tokens else REQUESTS) - self.size) / self.per_second


@dataclass
class Window:
    """A provider whose count of requests starts again with each period."""

    most: int
    period: float
    number: int = 0
    taken: int = 0

    def take(self, now, seconds):
        if now // self.period > self.number:
            self.number = now // self.period
            self.taken = 0
        self.taken += 1
        return 0 if self.taken <= self.most else self.period - now % self.period

    def least_seconds(self, work):
        return (ceil(REQUESTS / self.most) - 1) * self.period


@dataclass
class Flaky:
    """A provider that refuses a share of requests, whatever their pace."""

    share: float
    dice: random.Random

    def take(self, now, seconds):
        return 1 if self.dice.random() < self.share else 0


@dataclass
class Outcome:
    seconds: float = 0
    work: float = 0  # The sum of the replies' times.
    refusals: int = 0  # Of requests that were paced. Those of the first rush cannot be helped.
    retries_used: int = 0  # Refusals that came when nothing had got through for too long.
    most_refusals: int = 0  # Of one request that had a reply in the end.


@dataclass
class Request:
    is_doomed: bool
    refusals: Refusals
    times_refused: int = 0


def simulate(provider, reply_seconds, *, retry_after=False, seed=0, workers=REQUESTS, doomed_every=None):
    """Sends the requests, `workers` at once, and each again until it has a reply or is doomed and singled out."""
    dice = random.Random(seed)
    learned = LearnedLimit()
    shared = ProviderLimit()
    outcome = Outcome()
    unsent = deque(Request(bool(doomed_every) and n % doomed_every == 0, Refusals()) for n in range(REQUESTS))
    waiting = deque()
    endings = []
    order = count()
    now = 0
    while unsent or waiting or endings:
        while unsent and len(waiting) + len(endings) < workers:
            waiting.append(unsent.popleft())
        due = max(now, learned.next_start(), shared.next_start()) if waiting else inf
        if not endings or due < endings[0][0]:
            now = due
            request = waiting.popleft()
            seconds = reply_seconds * dice.uniform(0.5, 1.5)
            wait = 1 if request.is_doomed else provider.take(now, seconds)
            end = now + (REFUSAL_SECONDS if wait else seconds)
            heapq.heappush(endings, (end, next(order), learned.start(now), wait, request))
            continue
        now, _, ticket, wait, request = heapq.heappop(endings)
        if ticket is None:  # It has waited alone.
            waiting.append(request)
            continue
        if not wait:
            learned.served(ticket, request.refusals, now)
            outcome.work += now - ticket.started_at
            outcome.seconds = now
            outcome.most_refusals = max(outcome.most_refusals, request.times_refused)
            continue
        asked = ceil(wait) if retry_after else None
        learned.refused(ticket, request.refusals, now, retry_after=asked, others_wait=bool(waiting))
        request.times_refused += 1
        if request.is_doomed and request.times_refused > MAX_FREE_REFUSALS:
            continue
        if not request.refusals.is_singled_out:
            shared.hold(now + (asked or 0))
            waiting.append(request)
        elif not request.is_doomed:
            delay = asked or min(0.25 * 2**request.times_refused, LONGEST_HOLD)
            heapq.heappush(endings, (now + delay, next(order), None, 0, request))
        if ticket.started_at:
            outcome.refusals += 1
            outcome.retries_used += not learned.in_flight and not learned.has_recent_reply(now)
    return outcome


LIMITS = {
    "1 at once": (lambda: AtOnce(1), 2),
    "8 at once": (lambda: AtOnce(8), 2),
    "8 quick ones at once": (lambda: AtOnce(8), 0.2),
    "100 at once": (lambda: AtOnce(100), 5),
    "10 a second": (lambda: Window(10, 1), 0.2),
    "10 slow ones a second": (lambda: Bucket(10, 10), 5),
    "5 a second, with no burst": (lambda: Bucket(5, 1), 1),
    "500 a minute, refilled": (lambda: Bucket(500 / 60, 500), 2),
    "300 in each minute": (lambda: Window(300, 60), 2),
    "15 in each minute": (lambda: Window(15, 60), 1),
    "3 a minute, with no burst": (lambda: Bucket(3 / 60, 1), 0.5),
    "tokens a minute": (lambda: Bucket(4, 240, by_tokens=True), 3),
}


@pytest.mark.parametrize("retry_after", [False, True])
@pytest.mark.parametrize("name", LIMITS)
def test_a_batch_goes_near_the_allowed_pace_with_few_refusals(name, retry_after):
    make_provider, reply_seconds = LIMITS[name]
    provider = make_provider()
    outcome = simulate(provider, reply_seconds, retry_after=retry_after)
    assert outcome.retries_used == 0
    assert outcome.most_refusals < MAX_FREE_REFUSALS
    assert outcome.refusals < max(REQUESTS * 0.15, outcome.seconds / 6)  # A spent quota has to be probed now and then.
    assert provider.least_seconds(outcome.work) / outcome.seconds > 0.6


@pytest.mark.parametrize(("doomed_every", "slowdown"), [(REQUESTS, 1.1), (40, 2)])
def test_requests_that_are_always_refused_do_not_drag_down_a_pool_of_others(doomed_every, slowdown):
    outcome = simulate(AtOnce(REQUESTS), 2, workers=10, doomed_every=doomed_every)
    assert outcome.seconds < slowdown * outcome.work / 10


def test_a_provider_that_never_refuses_gets_every_request_at_once():
    assert simulate(AtOnce(REQUESTS), 2).seconds <= 3


@pytest.mark.parametrize("retry_after", [False, True])
def test_refusals_at_random_do_not_bring_a_batch_to_a_halt(retry_after):
    outcome = simulate(Flaky(0.2, random.Random(0)), 2, retry_after=retry_after)
    assert outcome.seconds < outcome.work / 10


def limited_at_time_zero():
    learned = LearnedLimit()
    first, second = learned.start(0), learned.start(0)
    learned.refused(second, Refusals(), 0, retry_after=None, others_wait=False)
    learned.served(first, Refusals(), 1)
    return learned


def test_a_provider_that_stops_answering_is_not_waited_for_without_end():
    learned = limited_at_time_zero()
    now = 1
    probes = 0
    while learned.is_getting_through(now):
        now = max(now, learned.next_start())
        learned.refused(learned.start(now), Refusals(), now, retry_after=None, others_wait=True)
        probes += 1
    assert probes < 20
    assert learned.next_start() <= now < PATIENCE + LONGEST_HOLD


def test_a_limit_is_forgotten_after_a_quiet_while():
    learned = limited_at_time_zero()
    learned.forget_if_stale(PATIENCE - 1)
    assert learned.limit < 2
    learned.forget_if_stale(PATIENCE + 1)
    assert learned.limit == inf


def test_a_rate_allows_its_count_in_any_period():
    limit = ProviderLimit(rate="2/minute")
    starts = []
    for wanted in (0, 10, 11, 12, 200):
        starts.append(max(wanted, limit.next_start()))
        limit.start(starts[-1])
    assert starts == [0, 10, 60, 70, 200]
