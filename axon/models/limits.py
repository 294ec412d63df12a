"""Decides when a model request may start. Nothing here waits or reads a clock: the time is an argument."""

from collections import deque
from math import ceil, inf

from msgspec import Struct

from axon.core.settings import read_rate

CUT = 0.8  # What is left of a learned limit after a burst of refusals.
GROWTH = 0.0005  # A limit grows by this share in a round, times the square of the rounds since the last cut.
HEADROOM = 1.2  # Starts are spread a little closer than the limit needs, as replies differ in length.
PATIENCE = 90  # Seconds for which a reply shows that requests get through. It outlasts a minute's spent quota.
SHORTEST_HOLD = 0.01  # Seconds.
LONGEST_HOLD = 15
SINGLED_OUT = 2  # A request that is refused again after being overtaken this often is refused for its own sake.
TIMER_SLACK = 0.005  # Seconds. A start that is this late does not put back the next.


class ProviderLimit:
    """What binds all of a provider's models: its `max_concurrency` and `rate` settings, and its `Retry-After`."""

    def __init__(self, max_concurrency: int | None = None, rate: str | None = None) -> None:
        self._max_concurrency = max_concurrency or inf
        count, self._period = read_rate(rate) if rate else (0, 0)
        self._starts: deque[float] = deque(maxlen=count)
        self._in_flight = 0
        self._held_until = -inf

    def next_start(self) -> float:
        """The earliest time for another request. It is infinite if one must end first."""
        if self._in_flight >= self._max_concurrency:
            return inf
        if self._starts and len(self._starts) == self._starts.maxlen:
            return max(self._held_until, self._starts[0] + self._period)
        return self._held_until

    def start(self, now: float) -> None:
        self._in_flight += 1
        self._starts.append(now)

    def end(self) -> None:
        self._in_flight -= 1

    def hold(self, until: float) -> None:
        self._held_until = max(self._held_until, until)


class Ticket(Struct, frozen=True):
    """What a `LearnedLimit` knew when a request started."""

    started_at: float
    burst: int  # How many bursts of refusals there had been.
    used_limit: bool  # Whether much of the limit was in use, so that a reply is a reason to raise it.


class Refusals(Struct):
    """What a `LearnedLimit` notes of one request's refusals, over all its attempts."""

    last_at: float = inf
    overtaken: int = 0  # How often later requests had replies between two of them.
    generation: int = -1  # Of the limit that they count towards.
    share_left: float = 1  # What they have left of that limit.

    @property
    def is_singled_out(self) -> bool:
        """Whether they seem to be about the request itself, and so say nothing of the pace."""
        return self.overtaken >= SINGLED_OUT


class LearnedLimit:
    """How many requests one model takes at once, as learned from its refusals (HTTP 429).

    There is no limit until the first refusal. Starts are then spread evenly over the time that a reply takes, so the
    one number also sets a rate, and finds a limit on requests or tokens. At 0.1, requests start ten replies' time
    apart. A round is as many replies as the limit.
    """

    def __init__(self) -> None:
        self.limit = inf
        self.in_flight = 0
        self._reply_seconds = 0.0  # A moving average.
        self._last_start = -inf
        self._served_at = -inf
        self._refused_at = -inf
        self._clean_rounds = 0.0
        self._burst = 0
        self._bursts_in_a_row = 0  # With no request getting through between them.
        self._taken = inf  # How many of the requests that the last burst met have not been refused.
        self._held_until = -inf
        self._longest_retry_after = 0.0
        self._newest_served_start = -inf
        self._recovered_at = -inf  # When a request that had been refused last had a reply.
        self._generation = 0  # How often the limit has been lifted.
        self._refused_requests = 0  # Those whose refusals the limit rests on.

    def next_start(self) -> float:
        """The earliest time for another request. It is infinite if one must end first."""
        if self.limit == inf:
            return -inf
        if self.in_flight >= ceil(self.limit):
            return inf
        if self._bursts_in_a_row:
            return max(self._held_until, self._last_start + min(self._spacing, self._reply_seconds))
        return self._last_start + self._spacing

    def is_getting_through(self, now: float) -> bool:
        """Whether requests are being paced, and one has lately had a reply."""
        return self.limit < inf and self.has_recent_reply(now)

    def has_recent_reply(self, now: float) -> bool:
        return now - self._served_at < PATIENCE

    def forget_if_stale(self, now: float) -> None:
        """Lifts a limit that has met no refusal for a while. It is for when no request is waiting."""
        if now - self._refused_at > PATIENCE:
            self._lift()

    def start(self, now: float) -> Ticket:
        self.in_flight += 1
        due = self._last_start + self._spacing
        self._last_start = due if 0 <= now - due < TIMER_SLACK else now
        return Ticket(now, self._burst, used_limit=self.in_flight >= self.limit / 2)

    def served(self, ticket: Ticket, refusals: Refusals, now: float) -> None:
        """Ends a request that had a reply."""
        self.in_flight -= 1
        self._served_at = now
        self._newest_served_start = max(self._newest_served_start, ticket.started_at)
        if refusals.last_at < inf:
            self._recovered_at = now
        seconds = now - ticket.started_at
        self._reply_seconds += (seconds - self._reply_seconds) * (0.1 if self._reply_seconds else 1)
        if ticket.burst > self._burst - self._bursts_in_a_row:  # It started after the row began, and so ends it.
            self._bursts_in_a_row = 0
        if ticket.burst == self._burst and ticket.used_limit:
            self._grow()

    def failed(self) -> None:
        """Ends a request in a way that says nothing of the limit, such as a 5xx or a cancellation."""
        self.in_flight -= 1

    def refused(
        self, ticket: Ticket, refusals: Refusals, now: float, *, retry_after: float | None, others_wait: bool
    ) -> None:
        """Ends a request that was refused, and adds that to its `refusals`."""
        if self._recovered_at >= refusals.last_at:  # Waiting has helped another, so the limit is real.
            refusals.overtaken = 0
        elif self._newest_served_start >= refusals.last_at:
            refusals.overtaken += 1
        refusals.last_at = now
        if refusals.is_singled_out:
            self.in_flight -= 1
            self._take_back(refusals)
            return
        self._refused_at = now
        if self.limit == inf and (others_wait or self.in_flight > 1):
            self.limit = self.in_flight
            self._taken = self.in_flight
        self.in_flight -= 1
        if not self.in_flight and not self.is_getting_through(now):
            self._lift()  # No pace would help. Let each request use up its retries, and not wait in line to do so.
            return
        limit_before = self.limit
        if ticket.burst == self._burst:
            self._begin_burst(now, retry_after)
        else:
            self._lower_to_those_taken()
        self._attribute(refusals, share_left=self.limit / limit_before)

    def _attribute(self, refusals: Refusals, share_left: float) -> None:
        """Notes what a request's refusal has done to the limit, in case it must be taken back."""
        if refusals.generation != self._generation:
            refusals.generation = self._generation
            refusals.share_left = 1
            self._refused_requests += 1
        refusals.share_left *= share_left

    def _take_back(self, refusals: Refusals) -> None:
        """Undoes what a request's refusals did to the limit, and lifts it if it rests on no others."""
        if refusals.generation != self._generation:
            return
        refusals.generation = -1
        self.limit /= refusals.share_left
        self._refused_requests -= 1
        if not self._refused_requests:
            self._lift()

    @property
    def _spacing(self) -> float:
        return self._reply_seconds / self.limit / HEADROOM

    def _grow(self) -> None:
        """Raises the limit, slowly at first. The longer no refusal comes, the further off the real limit must be."""
        share_of_round = 1 / max(self.limit, 1)
        self._clean_rounds += share_of_round
        self.limit *= 1 + min(GROWTH * self._clean_rounds**2, 1) * share_of_round

    def _begin_burst(self, now: float, retry_after: float | None) -> None:
        self._burst += 1
        self._bursts_in_a_row += 1
        self._longest_retry_after = max(self._longest_retry_after, retry_after or 0)
        self._taken = self.limit - 1
        if self._should_cut(retry_after):
            self.limit *= CUT
            self._clean_rounds = 0
        if not retry_after:
            first_hold = max(SHORTEST_HOLD, self._spacing / 50)
            self._held_until = now + min(first_hold * 4 ** min(self._bursts_in_a_row - 1, 32), LONGEST_HOLD)

    def _should_cut(self, retry_after: float | None) -> bool:
        """Whether a burst lowers the limit.

        Only one of a row does, since a spent quota refuses at any pace. Going below one request at a time takes more
        evidence, or a provider that refuses at random would bring all to a halt.
        """
        if self.limit > 1:
            return self._bursts_in_a_row == 1
        if retry_after:
            return self._spacing < self._reply_seconds + self._longest_retry_after
        return self._bursts_in_a_row == 2

    def _lower_to_those_taken(self) -> None:
        """Counts one more refusal in a burst. The limit is at most the number of requests that were not refused."""
        self._taken -= 1
        self.limit = min(self.limit, max(self._taken, 1))

    def _lift(self) -> None:
        self.limit = inf
        self._bursts_in_a_row = 0
        self._generation += 1
        self._refused_requests = 0
