"""Traces the exception that ends a durable script back to the outcome at which things went wrong."""

from collections.abc import Iterator

_Identity = tuple[int, int, type]
_ARGS = vars(BaseException)["args"]  # A subclass may have put anything in its place.


class Failures:
    """For each exception that the script has met, how many outcomes it had been given before that began."""

    def __init__(self) -> None:
        self._began: dict[_Identity, int] = {}

    def note_outcome(self, error: BaseException, order: int) -> None:
        """The error comes from the outcome with that number."""
        self._began[_identity(error)] = order

    def note_raised(self, error: BaseException, outcomes_given: int) -> None:
        """The error has ended one of the script's tasks."""
        self._began.setdefault(_identity(error), outcomes_given)

    def start_of(self, error: BaseException) -> int | None:
        """The earliest beginning of the error, its causes and its members."""
        known = (self._began.get(_identity(each)) for each in related_errors(error))
        return min((order for order in known if order is not None), default=None)


def _identity(error: BaseException) -> _Identity:
    """To hold the exception would keep all of its frames, and most exceptions take no weak reference."""
    return id(error), id(_ARGS.__get__(error)), type(error)


def related_errors(error: BaseException) -> Iterator[BaseException]:
    """The error, its causes, its contexts and its members."""
    seen = set()
    pending = [error]
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        yield each
        pending += [other for other in (each.__cause__, each.__context__) if other is not None]
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions
