"""Shorter forms of a trace: only its failures, and with its large batches summed up."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from axon.core.entries import Usage
from axon.core.states import NON_TERMINAL
from axon.views.span import Span

MAX_CHILDREN = 20  # A run with a batch is summed up once it has more spans than this.
MAX_NAMES = 5  # Of one kind of span. With more, as when each item names its step, the kind gets one line.
_NO_FAILURES = ("succeeded", "cancelled", *NON_TERMINAL)


def only_failures(span: Span) -> Span:
    """The span with only those below it that have failed, or that lead to one which has."""
    children = [kept for kept in map(only_failures, span.children) if has_failure(kept)]
    return replace(span, children=children)


def has_failure(span: Span) -> bool:
    return span.status not in _NO_FAILURES or any(map(has_failure, span.children))


def summed_up(span: Span, max_items: int | None) -> Span:
    """The span with one line for each group of like spans beside a large batch, and only its first failed items."""
    children = span.children
    if span.kind == "batch":
        return _with_first_items(span, max_items)
    if not any(child.kind == "batch" for child in children) or _size(span) <= MAX_CHILDREN:
        return replace(span, children=[summed_up(child, max_items) for child in children])
    groups = _groups(children)
    return replace(span, children=[summed_up(_sum(group) if group[1:] else group[0], max_items) for group in groups])


def _size(span: Span) -> int:
    return sum(1 + _size(child) for child in span.children)


def _with_first_items(batch: Span, max_items: int | None) -> Span:
    items = batch.children
    if max_items is None or len(items) <= max_items:
        return batch
    rest = Span(kind="and", name=f"{len(items) - max_items:,} more", id=batch.id, started_ms=batch.started_ms)
    rest.status = "failed"
    rest.note = "see --failed"
    return replace(batch, children=[*items[:max_items], rest])


def _groups(spans: list[Span]) -> list[list[Span]]:
    """The spans by kind and name, in the order in which each group began."""
    name_counts = Counter(kind for kind, _ in {(span.kind, span.name) for span in spans})
    groups: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in spans:
        groups[span.kind, span.name if name_counts[span.kind] <= MAX_NAMES else ""].append(span)
    return list(groups.values())


def _sum(group: list[Span]) -> Span:
    """One span that stands for several. It has their mean duration, their total usage, and any failed items."""
    first = group[0]
    name = first.name if all(span.name == first.name for span in group) else "of several names"
    durations = [span.duration_ms for span in group if span.duration_ms is not None]
    statuses = Counter(span.status for span in group)
    note = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    return Span(
        kind=first.kind,
        name=f"{name} ({len(group):,} times)",
        id=first.id,
        started_ms=first.started_ms,
        status="succeeded",
        duration_ms=sum(durations) // len(durations) if durations else None,
        usage=sum((span.usage for span in group if span.usage), Usage()),
        note=f"{note} (mean time)" if durations else note,
        children=[item for span in group if span.kind == "batch" for item in span.children],
    )
