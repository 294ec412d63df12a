"""Every error that Axon raises on purpose, each with the exit code that it gives."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from axon.core.entries import WaitSummary

ErrorCode = Literal[
    "approval_required",
    "blocked",
    "budget_exceeded",
    "config",
    "conflict",
    "context_overflow",
    "denied",
    "diverged",
    "error",
    "incomplete_reply",
    "invalid_output",
    "provider",
    "rejected",
    "turn_limit",
]
# The faults of a model request that have a remedy of their own.
ProviderProblem = Literal[
    "empty_reply",
    "quota_spent",
    "stale_reasoning",
    "needs_responses",
    "refused_content",
    "refused_file",
    "refused_field",
    "over_rate_limit",  # This request alone is larger than the rate limit.
    "too_many_bytes",
    "blocked",  # By a gateway or a firewall, and not by the provider's API.
]


class AxonError(Exception):
    """The base of Axon's errors. Its message is written for the user, and needs no traceback."""

    exit_code = 1
    code: ErrorCode = "error"  # Stored in the log, where behaviour may depend on it.
    resumable = False  # Whether a run that ends with it can go on, once a key, a limit or a provider is put right.
    public: str | None = None  # What a principal is told, where the message holds the project's own business.

    def __init__(self, *args: object, public: str | None = None) -> None:
        super().__init__(*args)
        if public:
            self.public = public


class ConfigError(AxonError):
    """A mistake in the project, its settings or the way it was called."""

    exit_code = 2
    code: ErrorCode = "config"
    resumable = True
    has_place = False  # Its message starts with the exact place, so a caller is not to add one.


class InputError(ConfigError):
    """A value that the caller gave is wrong."""

    resumable = False


class TooLarge(InputError):
    """A value that the caller gave is over a limit of size."""


class NotFound(ConfigError):
    """A name or id is unknown."""


class Forbidden(AxonError):
    """The current principal has asked for what only the operator may do."""


class Conflict(AxonError):
    """What was asked does not fit the state that things are in."""

    code = "conflict"


class Busy(AxonError):
    """The server has all the runs that it takes."""


class ProviderError(AxonError):
    """The model gave no usable reply."""

    exit_code = 3
    code: ErrorCode = "provider"
    resumable = True
    model: str | None = None  # The model that was given up on.

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        transient: bool = False,
        retry_after: float | None = None,
        problem: ProviderProblem | None = None,
        fields: tuple[str, ...] = (),
    ) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        self.retry_after = retry_after
        self.problem = problem
        self.fields = fields  # The optional fields of a request that the provider's error names.


class ContextOverflow(ProviderError):
    """The thread no longer fits the model's context window."""

    code = "context_overflow"
    resumable = False


class IncompleteReply(ProviderError):
    """The token cap or the provider's filter ended the reply. `text` is the part that came."""

    code = "incomplete_reply"
    resumable = False

    def __init__(self, message: str, text: str, stop: str) -> None:
        super().__init__(message)
        self.text = text
        self.stop = stop

    @classmethod
    def refused(cls, model: str, text: str, reason: str | None) -> "IncompleteReply":
        """The error for a refusal. It quotes the provider's reason, or else the reply."""
        message = f"{model} refused, or its provider filtered the reply. {reason or clip(text)}"
        return cls(message.strip(), text, "refused")


class InvalidOutput(ProviderError):
    """The reply did not fit `output=`, even after repairs."""

    code = "invalid_output"
    resumable = False


class BudgetExceeded(AxonError):
    """A budget is spent: that of the run `run_id`. `text` is what the reply that passed it said."""

    exit_code = 4
    code = "budget_exceeded"
    resumable = True

    def __init__(self, used: str, key: str, text: str = "", run_id: str | None = None) -> None:
        super().__init__(f"The run's budget is spent: it has used {used}. Raise {key} if it needs more.")
        self.text = text
        self.run_id = run_id


class DeadlinePassed(AxonError):
    """What `axon.receive` or `axon.wait` waited for did not come in time."""


class TurnLimitError(AxonError):
    """The model was still calling tools after `max_turns` replies."""

    code = "turn_limit"
    resumable = True


class PolicyDenied(AxonError):
    """A rule denies a call."""

    code: ErrorCode = "denied"

    def __init__(self, tool: str, layer: str, rule: str) -> None:
        super().__init__(f"{tool} is denied by {layer}: {rule}")
        self.tool = tool
        self.layer = layer
        self.rule = rule


class Rejected(PolicyDenied):
    """A person said no, or nobody said yes in time."""

    code = "rejected"


class Blocked(AxonError):
    """A hook has refused a message or a result. Its message is the reason, which the caller is shown."""

    exit_code = 7
    code = "blocked"

    def __init__(self, reason: str = "This was blocked.") -> None:
        super().__init__(reason)


class EvalRefused(AxonError):
    """A case of an eval has asked for something that an eval may not do, such as a tool that writes."""


class HookError(AxonError):
    """A hook failed, or returned what it may not."""


class ToolError(AxonError):
    """A tool was called wrongly, or failed. `__cause__` is what it raised."""


class ApprovalRequired(AxonError):
    """A call needs a person's consent, so the run stopped. Only the run's starter sees this."""

    exit_code = 5
    code = "approval_required"

    def __init__(self, message: str, approvals: list[str] | None = None) -> None:
        super().__init__(message)
        self.approvals = approvals or []


class Parked(ApprovalRequired):
    """The run `run_id` has stopped, and goes on once one of its `waits` is resolved. Those include its `approvals`."""

    def __init__(
        self, message: str, approvals: list[str] | None = None, *, run_id: str = "", waits: "Iterable[WaitSummary]" = ()
    ) -> None:
        super().__init__(message, approvals)
        self.run_id = run_id
        self.waits = list(waits)


class Diverged(AxonError):
    """A resumed script asked for something other than before."""

    code = "diverged"


class Cancelled(AxonError):
    """The run was stopped before its end."""

    exit_code = 130
    by: str | None = None  # Who cancelled it from outside. It is None if the code that started it did.

    @classmethod
    def requested(cls, by: str) -> "Cancelled":
        error = cls(f"Cancelled by {by}.")
        error.by = by
        return error


class Interrupted(Cancelled):
    """The run was stopped because its process had to end."""


class AlreadyRunning(Cancelled):
    """The run was skipped, since another that it must not overlap is going on."""

    exit_code = 6


class ScriptExit(AxonError):
    """A script called `sys.exit` with something other than zero."""

    def __init__(self, script: str, code: object) -> None:
        self.silent = isinstance(code, int)
        super().__init__(f"Script {script!r} exited with status {code}." if self.silent else str(code))
        self.exit_code = code if isinstance(code, int) else 1


class ResourceError(AxonError):
    """A resource could not open, or failed later. `__cause__` is what its code raised."""

    resumable = True


class StoreError(AxonError):
    """The log cannot be read or written."""


def is_resumable(error: BaseException | None) -> bool:
    return isinstance(error, AxonError) and error.resumable


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known name, or else with all of them."""
    from difflib import get_close_matches

    names = sorted(set(known))
    if nearest := get_close_matches(name[:200], names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"


# The open project's, so that `clip` never leaves half of a secret, which nothing could recognise later.
redactors: list[Callable[[str], str]] = []


def clip(text: str, limit: int = 200) -> str:
    """The start of a text, for a message."""
    if len(text) <= limit:
        return text
    for redact in redactors:
        text = redact(text[: limit + 10_000])
    if len(text) <= limit:
        return text
    from axon.core.cuts import cut_after, cut_before

    end = cut_before(text, limit)
    if end < limit // 2:  # Too little would be left to tell what the text was.
        end = cut_after(text, limit)
    return text if end == len(text) else f"{text[:end]}..."
