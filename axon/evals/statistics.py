"""Intervals and paired tests, at the 95% level. The unit is always the case: its repeats are averaged first."""

import math
from collections.abc import Iterable, Sequence
from itertools import compress, product
from random import Random
from statistics import NormalDist, fmean, stdev

from msgspec import Struct

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_SEED = 0
_MOST_RESAMPLES = 10_000
_FEWEST_RESAMPLES = 1000
_DRAWS = 2_000_000  # Larger samples get fewer resamples, so that a comparison stays quick.
_ROUNDING = 1e-12  # Sums of floats that are this close, relative to their size, count as equal.


class Estimate(Struct, frozen=True):
    """A mean with its interval. One number by itself gives no interval."""

    mean: float
    low: float | None
    high: float | None


class Difference(Struct, frozen=True):
    """The mean change from one set of scores to another on the same cases, with its interval and two-sided p-value."""

    difference: float
    low: float | None
    high: float | None
    p: float

    @property
    def could_be_chance(self) -> bool:
        return self.p >= ALPHA


def wilson(successes: float, n: int) -> Estimate:
    """A proportion with its Wilson score interval. A case that passed some of its repeats is a part of a success."""
    share = successes / n
    weight = Z * Z / n
    centre = (share + weight / 2) / (1 + weight)
    margin = Z * math.sqrt(share * (1 - share) / n + weight / (4 * n)) / (1 + weight)
    low = 0.0 if share == 0 else centre - margin
    high = 1.0 if share == 1 else centre + margin
    return Estimate(share, low, high)


def t_interval(values: Sequence[float]) -> Estimate:
    """The mean of some numbers, with Student's t interval."""
    mean = fmean(values)
    n = len(values)
    if n < 2:
        return Estimate(mean, None, None)
    margin = _t_critical(n - 1) * stdev(values) / math.sqrt(n)
    return Estimate(mean, mean - margin, mean + margin)


def mcnemar(fixed: int, broken: int, n: int) -> Difference:
    """Compares pass or fail on `n` cases: McNemar's exact test, and Bonett and Price's interval."""
    gained = (fixed + 1) / (n + 2)
    lost = (broken + 1) / (n + 2)
    centre = gained - lost
    margin = Z * math.sqrt((gained + lost - centre**2) / (n + 2))
    return Difference(
        (fixed - broken) / n, max(centre - margin, -1), min(centre + margin, 1), _sign_test(fixed, broken)
    )


def paired_bootstrap(changes: Sequence[float]) -> Difference:
    """Compares numbers, given each case's change. Both the interval and the p-value come from seeded resampling.

    The interval is a percentile bootstrap. The p-value comes from flipping signs, since a bootstrap's own is far too
    small where few cases have changed.
    """
    ordered = sorted(changes)  # The result must not depend on the order of the cases.
    n = len(ordered)
    if n < 2:
        return Difference(ordered[0], None, None, 1.0)
    random = Random(_SEED)
    resamples = min(max(_DRAWS // n, _FEWEST_RESAMPLES), _MOST_RESAMPLES)
    means = sorted(sum(random.choices(ordered, k=n)) / n for _ in range(resamples))
    low = percentile(means, ALPHA / 2)
    high = percentile(means, 1 - ALPHA / 2)
    return Difference(fmean(ordered), low, high, _sign_flip_test(ordered, resamples, random))


def percentile(ordered: Sequence[float], share: float) -> float:
    """The value that `share` of some sorted values lie below, with linear interpolation."""
    position = share * (len(ordered) - 1)
    below = ordered[math.floor(position)]
    above = ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def _sign_test(ups: int, downs: int) -> float:
    """The chance that a fair coin gives a split at least this uneven."""
    tosses = ups + downs
    ways = tail = 1
    for heads in range(min(ups, downs)):
        ways = ways * (tosses - heads) // (heads + 1)
        tail += ways
    return min(2 * tail / (1 << tosses), 1.0)


def _sign_flip_test(changes: Sequence[float], resamples: int, random: Random) -> float:
    """The chance of a total at least this far from 0, if each change was as likely to have the other sign."""
    moved = [change for change in changes if change]
    total = sum(moved)
    threshold = abs(total) - _ROUNDING * sum(map(abs, moved))

    def count_extreme(patterns: Iterable[Iterable[int]]) -> int:
        return sum(abs(total - 2 * sum(compress(moved, flips))) >= threshold for flips in patterns)

    patterns = 1 << len(moved)
    if patterns <= resamples:
        return count_extreme(product((0, 1), repeat=len(moved))) / patterns
    drawn = (random.choices((0, 1), k=len(moved)) for _ in range(resamples))
    return (count_extreme(drawn) + 1) / (resamples + 1)


def _t_critical(freedom: int) -> float:
    """The t that 95% of Student's distribution lies within, by bisection on the angle atan(t / √freedom)."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        if _t_within(angle, freedom) < 1 - ALPHA:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _t_within(angle: float, freedom: int) -> float:
    """The share of Student's distribution within ±t, by its finite series in the cosine of that angle."""
    cosine = math.cos(angle)
    is_odd = freedom % 2
    term = cosine if is_odd else 1.0
    series = 0.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if is_odd else series
