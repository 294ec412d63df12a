"""A tool and its contract."""

import inspect
import sys
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from types import ModuleType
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
READ_ONLY_EFFECTS = ("none", "read-local", "read-external")
Lifecycle = Literal["draft", "reviewed", "active"]
Access = Literal["read", "write", "edit", "list", "command", "python", "url"]
EFFECTS: tuple[str, ...] = get_args(Effect)
F = TypeVar("F", bound=Callable[..., Any])


class Contract(Struct, frozen=True):
    """What a tool declares about itself: the keywords of `@axon.tool`."""

    effect: Effect = "undeclared"
    idempotent: bool | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    requires: tuple[str, ...] | None = None
    lifecycle: Lifecycle = "active"
    access: dict[str, Access] = {}

    @property
    def repeatable(self) -> bool:
        """Whether a second call with the same arguments is harmless."""
        return not self.writes if self.idempotent is None else self.idempotent

    @property
    def writes(self) -> bool:
        """Whether the tool may change something. One that declares no effect may."""
        return self.effect not in READ_ONLY_EFFECTS


class Assessment(NamedTuple):
    """The effect of one call of a tool whose effect varies, and why."""

    effect: Effect
    reason: str = ""
    verdict: "PolicyVerdict | None" = None
    arguments: dict[str, Any] | None = None  # If the tool has converted them, by a schema that only it knows.
    unsandboxed: bool = False  # The call is a command that would run with no sandbox, and is judged as one.


Assessor = Callable[[Any, dict[str, Any]], Awaitable[Assessment]]  # Takes the run, and the call's arguments.
Preview = Callable[..., str | None]  # Takes the call's arguments, and describes the change for an approver.

_CONTRACTS_BY_ID: dict[int, Contract] = {}  # By the function's id, for as long as the function lives.
# By the function's module and qualified name. A file that is loaded again is a new module, and starts with none.
_CONTRACTS_BY_NAME: "weakref.WeakKeyDictionary[ModuleType, dict[str, Contract]]" = weakref.WeakKeyDictionary()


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
        return _declare(function, contract)

    return declare if function is None else declare(function)


def _declare(function: Any, contract: Contract) -> Any:
    if not callable(function):
        raise ConfigError(f"@axon.tool takes keywords only, as in @axon.tool(effect={function!r}).")
    if inspect.isclass(function):
        raise ConfigError("@axon.tool goes on a function. Put it on each of the class's methods.")
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_declare(function.__func__, contract))
    parameters = inspect.signature(function).parameters
    for name in contract.access:
        if name not in parameters:
            remedy = suggest(name, parameters)
            raise ConfigError(f"@axon.tool: access names {name!r}, which is not a parameter. {remedy}")
    if module := sys.modules.get(function.__module__):
        _CONTRACTS_BY_NAME.setdefault(module, {})[getattr(function, "__qualname__", "")] = contract
    if gates_every_call(function, contract):
        function = intercept.wrap(function)
    unbound = _unbound(function)
    _CONTRACTS_BY_ID[id(unbound)] = contract
    weakref.finalize(unbound, _CONTRACTS_BY_ID.pop, id(unbound), None)
    return function


def gates_every_call(function: Callable[..., Any], contract: Contract) -> bool:
    """Whether a direct call of a tool's function must pass the gate even when it is not awaited."""
    return inspect.iscoroutinefunction(function) or contract.effect.startswith("write") or bool(contract.access)


def declared_contract(function: Callable[..., Any]) -> Contract | None:
    """The contract that `@axon.tool` gave to a function or method, or to the one that it wraps."""
    declared = inspect.unwrap(function, stop=lambda layer: id(_unbound(layer)) in _CONTRACTS_BY_ID)
    return _CONTRACTS_BY_ID.get(id(_unbound(declared)))


def contract_declared_at(module: str, qualified_name: str) -> Contract | None:
    """The contract of the function that was defined under a name, even if a decorator has since hidden it."""
    loaded = sys.modules.get(module)
    return _CONTRACTS_BY_NAME.get(loaded, {}).get(qualified_name) if loaded else None


def _unbound(function: object) -> object:
    return function.__func__ if inspect.ismethod(function) else function


class Tool(Struct, eq=False, dict=True):
    """Something that a model or a script can call through the gate: a function, with its names and contract."""

    id: str  # `FILE.NAME`.
    name: str  # How a script spells it.
    function: Callable[..., Any]  # Gives the signature and the docstring.
    body: Callable[..., Any]  # What the gate runs: the function without its interceptor, or a fake.
    contract: Contract
    aliases: tuple[str, ...] = ()
    reentrant: bool = False  # Its body only waits for a run, which a later process can find and resume.
    is_part_of_agent: bool = False  # It gives what prompts and models make, so a replay always runs it anew.
    module: str = ""
    written_at: str = ""  # Its `file:line`, if that is not where its function is.
    facts: dict[str, Any] = {}  # More for the catalog to show.
    assess: Assessor | None = None  # Set if the effect depends on the call.
    preview: Preview | None = None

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
    def why_scripts_only(self) -> str | None:
        """Why no model can call it, if none can: it needs an argument that JSON cannot hold, such as a function."""
        parameters = self.parameters
        try:
            parameters.schema  # noqa: B018
        except ConfigError as error:
            return str(error)
        return None

    @cached_property
    def returns(self) -> Returns:
        return Returns(self.function)

    @property
    def place(self) -> str:
        """The tool's `file:line`, or else its id."""
        if self.written_at:
            return self.written_at
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return f"{shorten(code.co_filename)}:{code.co_firstlineno}" if code else self.id
