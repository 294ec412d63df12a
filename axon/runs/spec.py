"""What to run."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from axon.core.entries import ExactValue, LaunchOptions, OperationKey, RunKind, Start, UserMessage
from axon.core.json import to_jsonable
from axon.core.settings import Budget
from axon.policy.rules import Layer

if TYPE_CHECKING:
    from axon.runs.durable.codec import Codec
    from axon.runs.run import Run

S = TypeVar("S", bound=Start)


class RunSpec(Struct, kw_only=True):
    """A script, a turn or a single call that has been checked, and is ready to start."""

    kind: RunKind
    name: str
    body: Callable[["Run"], Awaitable[Any]]
    args: Any = None
    thread: str | None = None  # A thread's name or id.
    fresh: bool = False
    starts_thread: bool = False  # It brings its own history, so it does not join the thread of whoever starts it.
    layers: tuple[Layer, ...] = ()
    budget: Budget = Budget()
    model: str | None = None  # In an eval: it stands for the launch's model, in this run and all below it.
    tools: tuple[str, ...] | None = None  # A request's `tools=`, which holds for each turn below it too.
    resumable: bool = True
    source: str | None = None  # A digest of a durable script's code.
    exact: ExactValue | None = None  # Of a durable script's `args`.
    codec: "Codec | None" = None  # For its output, if a durable script started it.
    resumes: str | None = None  # The id of the stopped run that it carries on.
    message: UserMessage | None = None  # A turn's.
    screen: Callable[[], Awaitable[UserMessage]] | None = None  # Passes `message` through `on_input`, if there is one.
    is_screened: bool = False
    screen_answer: Callable[[str], Awaitable[str]] | None = None  # A sub-agent's: its caller's `on_result`.
    steers: bool = False  # A turn's message may join the turn that has its thread.
    exclusive: bool = False  # A script's EXCLUSIVE.
    locks: tuple[str, ...] = ()
    concealed: bool = False  # It is hidden from its principal.

    async def for_queue(self) -> "RunSpec":
        """The spec as it may be queued, which stores its message before it starts."""
        return replace(self, message=await self.screen(), is_screened=True) if self.screen else self

    def opening(
        self,
        entry_class: type[S],
        *,
        principal: str,
        launch: LaunchOptions | None = None,
        parent_run_id: str | None = None,
        within: str | None = None,
        operation: OperationKey | None = None,
    ) -> S:
        """The payload that opens its run. Only a root run has `launch`."""
        return entry_class(
            kind=self.kind,
            name=self.name,
            parent_run_id=parent_run_id,
            args=to_jsonable(self.args),
            within=within,
            operation=operation,
            resumable=self.resumable,
            source=self.source,
            budget=None if self.budget == Budget() else self.budget,
            launch=launch,
            principal=principal,
            locks=self.locks,
            concealed=self.concealed,
            exact=self.exact,
        )
