"""The options of a request that take some reading: `system`, `tools`, `params`, `budget` and `history`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypedDict

from msgspec.structs import replace

from axon.catalog.tools import Tools
from axon.contracts.parse import S, parse
from axon.core.entries import UserMessage
from axon.core.errors import ConfigError, InputError, clip
from axon.core.settings import Budget, Params
from axon.runtime.tool_proxy import ToolProxy, path_of


class ToolGroup:
    """For type checkers: a global that holds tools, such as `kanban`."""


ToolChoices = Collection[str | Callable[..., Any] | ToolGroup]
HistoryOption = Sequence[Mapping[str, Any]]
_EXAMPLE = '{"role": "user", "content": "Hello"}'


class ParamsOption(TypedDict, total=False):
    """`params=`: the keys of `[params]`."""

    temperature: float | None
    max_tokens: int
    reasoning_effort: str | None
    cache_enabled: bool
    extra: dict[str, Any]
    top_p: float | None
    stop: Sequence[str]


class BudgetOption(TypedDict, total=False):
    """`budget=`: the keys of `[budget]`."""

    max_tokens: int
    max_cost_usd: float
    max_seconds: float
    max_tool_calls: int


def read_system(given: object) -> str | None:
    if given is None or isinstance(given, str):
        return given
    remedy = "Add `await` before axon.prompt(...)." if hasattr(given, "__await__") else "Pass one string."
    raise ConfigError(f"system= takes text, and not {clip(repr(given), 80)}. {remedy}")


def read_tools(given: object, catalog: Tools) -> tuple[str, ...] | None:
    """`tools=` as rules. They are sorted, since their order means nothing."""
    if given is None:
        return None
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Collection):
        example = 'tools=["search", "kanban.*"], or tools=[] for none'
        raise ConfigError(f"tools= takes a list, and not {clip(repr(given), 80)}. Write it like {example}.")
    return tuple(sorted({_as_rule(choice, catalog) for choice in given}))


def _as_rule(choice: object, catalog: Tools) -> str:
    if isinstance(choice, str):
        return choice
    if isinstance(choice, ToolProxy):
        return path_of(choice)
    if callable(choice) and (tool := catalog.by_function(choice)):
        return tool.id
    raise ConfigError(
        f"tools= has {clip(repr(choice), 80)}, which is not a tool. "
        "Give a name, a glob or the global of a tool in src/tools, without calling it."
    )


def read_params(given: Mapping[str, Any] | None, own: Params) -> Params:
    """An agent's `own` params, with the keys that are given in place of its own. So it is within `extra` too."""
    if given is None:
        return own
    parsed = _parse_table("params", given, Params)
    changes = {key: getattr(parsed, key) for key in given}
    changes["extra"] = own.extra | parsed.extra
    return replace(own, **changes)


def read_budget(given: Mapping[str, Any] | None) -> Budget:
    """It refuses 0, which in a file is no limit: here it may be a sum that has run out."""
    if given is None:
        return Budget()
    budget = _parse_table("budget", given, Budget)
    for key in given:
        if not getattr(budget, key):
            for_no_calls = " For no calls, pass tools=[]." if key == "max_tool_calls" else ""
            raise ConfigError(f"budget=: {key} cannot be 0. Give more, or leave the key out.{for_no_calls}")
    return budget


def _parse_table(option: str, given: object, kind: type[S]) -> S:
    if not isinstance(given, Mapping):
        keys = ", ".join(kind.__struct_fields__)
        raise ConfigError(f"{option}= takes a dict, and not {clip(repr(given), 80)}. Its keys are {keys}.")
    return parse(given, kind, lambda _: f"{option}=")


def read_history(given: object) -> list[UserMessage | str]:
    """The messages as `TurnLoop.earlier` takes them. Those with no text are left out, as providers refuse them."""
    if not isinstance(given, list | tuple):
        raise InputError(f"history= takes a list of messages such as {_EXAMPLE}, and not {clip(repr(given), 80)}.")
    earlier: list[UserMessage | str] = []
    for index, message in enumerate(given):
        role, content = _read_message(message, f"history[{index}]")
        if content.strip():
            earlier.append(UserMessage(content) if role == "user" else content)
    if earlier and isinstance(earlier[-1], UserMessage):
        raise InputError("history= ends with a user's message, which has no reply. Move it into the prompt.")
    return earlier


def _read_message(message: object, place: str) -> tuple[str, str]:
    if not isinstance(message, Mapping):
        raise InputError(f"{place} is {clip(repr(message), 80)}. Write a message as {_EXAMPLE}.")
    role = message.get("role")
    if role not in ("user", "assistant"):
        remedy = " Pass instructions as system=." if role in ("system", "developer") else ""
        raise InputError(f'{place} has the role {clip(repr(role), 40)}. Use "user" or "assistant".{remedy}')
    content = message.get("content")
    if not isinstance(content, str):
        raise InputError(f"{place} has the content {clip(repr(content), 80)}. Give its text, as one string.")
    return role, content
