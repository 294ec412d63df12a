"""Short phrases for a length of time, and for how far a batch has got."""

from itertools import pairwise

from axon.core.entries import Progress

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def format_seconds(seconds: float) -> str:
    """A length of time in its two largest units, such as "3d 4h" or "45s"."""
    whole = round(seconds)
    for (unit, size), (smaller_unit, smaller_size) in pairwise(_UNITS):
        if whole >= size:
            return f"{whole // size}{unit} {whole % size // smaller_size}{smaller_unit}"
    return f"{whole}s"


def describe_counts(progress: Progress) -> str:
    """Such as "120/2,000 done, 3 failed"."""
    done = f"{progress.done:,}/{progress.total:,} done"
    return f"{done}, {progress.failed:,} failed" if progress.failed else done


def describe_progress(progress: Progress, *, is_running: bool) -> str:
    """A batch's counts and cost, and the time that is left if it is going on."""
    parts = [describe_counts(progress)]
    if progress.cost_usd:
        parts.append(f"${progress.cost_usd:,.2f}" if progress.cost_usd >= 1 else f"${progress.cost_usd:.4f}")
    if is_running and not progress.has_stopped and progress.seconds_left is not None:
        parts.append(f"{format_seconds(progress.seconds_left)} left")
    return ", ".join(parts)
