"""The guard against a second write: after a rewind, a new call may be an earlier one over again."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from axon.runs.durable.records import OperationRecord, SavedRun, item_label

Guarded = tuple[OperationRecord, OperationRecord]  # A released record, and a call that it is or that is part of it.


class WriteGuard:
    """Finds the released calls that may have taken effect, and that nothing has asked for again.

    Those of another item of a batch do not count, as long as that item is still in the batch to ask for them.
    """

    def __init__(self, saved: SavedRun) -> None:
        self._saved = saved
        self._items: set[str] = set()  # The labels of those that this replay's batches have.
        self._calls: list[Guarded] = []
        # By the call's name, and then by the outermost item that it belongs to, if any. The earliest is last.
        self._index: dict[str, dict[str, list[Guarded]]] | None = None

    def watch(self, calls: Iterable[Guarded]) -> None:
        """Sets the calls to guard, the earliest first."""
        self._calls = list(calls)
        self._index = None

    def expect_items(self, labels: list[str]) -> None:
        self._items.update(labels)
        if labels and "/" not in labels[0]:
            self._index = None

    def unmatched_call(self, name: str, item: str) -> OperationRecord | None:
        """One that a new call of that name might repeat. `item` is the label of the item that makes it, if any."""
        if self._index is None:
            self._index = self._build_index()
        by_item = self._index.get(name, {})
        own = _with_outer_items(item)
        for group in ("", own[0]) if item else list(by_item):
            calls = by_item.get(group, [])
            while calls and calls[-1][0].id not in self._saved.released:
                calls.pop()
            if not calls:
                by_item.pop(group, None)
            for owner, call in reversed(calls):
                if owner.id in self._saved.released and not (item and self._is_of_another_item(owner, own)):
                    return call
        return None

    def _is_of_another_item(self, record: OperationRecord, own: list[str]) -> bool:
        return any(label in self._items and label not in own for label in _with_outer_items(_label_of(record)))

    def _build_index(self) -> dict[str, dict[str, list[Guarded]]]:
        index: dict[str, dict[str, list[Guarded]]] = defaultdict(lambda: defaultdict(list))
        for owner, call in reversed(self._calls):
            outermost = _label_of(owner).partition("/")[0]
            index[call.name][outermost if outermost in self._items else ""].append((owner, call))
        return index


def _label_of(record: OperationRecord) -> str:
    assert record.key
    return item_label(record.key)


def _with_outer_items(label: str) -> list[str]:
    """For "a/b", which is the item b of a batch within the item a: "a" and "a/b"."""
    return list(accumulate(label.split("/"), lambda outer, inner: f"{outer}/{inner}"))
