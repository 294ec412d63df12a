"""A tool and its contract."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeVar, get_args, overload

from msgspec import Meta, Struct

from axon.contracts import intercept
from axon.contracts.parameters import Parameters
from axon.contracts.parse import parse
from axon.contracts.returns import Returns
from axon.core.errors import ConfigError, suggest
from axon.core.tracebacks import shorten

if TYPE_CHECKING:
    from axon.policy.rules import PolicyVerdict

Effect = Literal["none", "read-local", "write-local", "read-external", "write-external", "undeclared"]
Lifecycle = Literal["draft", "reviewed", "active"]
Access = Literal["read", "write", "edit", "list", "command", "python", "url"]
EFFECTS: tuple[str, ...] = get_args(Effect)
F = TypeVar("F", bound=Callable[..., Any])


class Contract(Struct, frozen=True):
    effect: Effect = "undeclared"
    idempotent: bool | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    requires: tuple[str, ...] | None = None
    lifecycle: Lifecycle = "active"
    access: dict[str, Access] = {}

    @property
    def repeatable(self) -> bool:
        return not self.writes if self.idempotent is None else self.idempotent

    @property
    def writes(self) -> bool:
        return self.effect not in ("none", "read-local", "read-external")


class Assessment(NamedTuple):
    """The effect of one call of a tool whose effect varies, and why."""

    effect: Effect
    reason: str = ""
    verdict: "PolicyVerdict | None" = None
    arguments: dict[str, Any] | None = None  # If the tool has converted them, by a schema that only it knows.


DECLARED: dict[tuple[str, str], Contract] = {}  # By module and qualified name.


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    effect: Effect = ...,
    idempotent: bool = ...,
    timeout: float = ...,
    requires: Sequence[str] = ...,
    lifecycle: Lifecycle = ...,
    access: Mapping[str, Access] = ...,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **terms: Any) -> Any:
    """Declares what a tool does."""
    contract = parse(terms, Contract, lambda _: "@axon.tool")

    def declare(function: Any) -> Any:
        if not callable(function):
            raise ConfigError(f"@axon.tool takes keywords only, as in @axon.tool(effect={function!r}).")
        if inspect.isclass(function):
            raise ConfigError("@axon.tool goes on a function. Put it on each of the class's methods.")
        if isinstance(function, staticmethod | classmethod):
            return type(function)(declare(function.__func__))
        for name in contract.access.keys() - (known := inspect.signature(function).parameters).keys():
            raise ConfigError(f"@axon.tool: access names {name!r}, which is not a parameter. {suggest(name, known)}")
        DECLARED[function.__module__, getattr(function, "__qualname__", "")] = contract
        if inspect.iscoroutinefunction(function) or contract.effect.startswith("write") or contract.access:
            function = intercept.fit(function)
        getattr(function, "__func__", function).__axon_contract__ = contract
        return function

    return declare if function is None else declare(function)


class Tool(Struct, eq=False, dict=True):
    """`id` is `FILE.NAME`, and `name` is how a script spells it. `body` differs from `function` in a fake."""

    id: str
    name: str
    function: Callable[..., Any]
    body: Callable[..., Any]
    contract: Contract
    aliases: tuple[str, ...] = ()
    reentrant: bool = False  # Its body only waits for a run, which a later process can find and carry on.
    module: str = ""
    written_at: str = ""  # If that is not where its function is.
    facts: dict[str, Any] = {}  # More for the catalog to show.

    @cached_property
    def names(self) -> tuple[str, ...]:
        """All that a rule may call it. An object's name stands for each of its methods."""
        return tuple({self.id, self.name, self.name.partition(".")[0], *self.aliases})

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.body) or inspect.isasyncgenfunction(self.body)

    @cached_property
    def parameters(self) -> Parameters:
        try:
            return Parameters(self.function)
        except ConfigError as error:
            raise ConfigError(f"{self.place}: in tool {self.id}, {error}.") from None

    @cached_property
    def assess(self) -> Callable[[Any, dict[str, Any]], Awaitable[Assessment]] | None:
        return getattr(self.function, "__axon_assess__", None)

    @cached_property
    def preview(self) -> Callable[..., str | None] | None:
        return getattr(self.function, "__axon_preview__", None)

    @cached_property
    def returns(self) -> Returns:
        return Returns(self.function)

    @property
    def place(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return self.written_at or (f"{shorten(code.co_filename)}:{code.co_firstlineno}" if code else self.id)
