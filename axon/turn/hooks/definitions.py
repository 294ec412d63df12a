"""The hooks that `src/hooks.py` may define, and the reading of them from that file."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from axon.catalog.imports import Globals, load_module
from axon.core.errors import ConfigError

HOOKS_FILE = "src/hooks.py"
# Each hook's name, and the parameters that it is given by position.
HOOKS: dict[str, tuple[str, ...]] = {
    "on_input": ("text",),
    "on_result": ("call", "result"),
    "on_output": ("text",),
    "around_model": ("request", "call_next"),
}
AGENT = "agent"  # Any hook may also declare this parameter, to get the agent's name.


class Hook(NamedTuple):
    """One of the project's hooks."""

    name: str
    function: Callable[..., Any]
    takes_agent: bool


def read_hooks(path: Path, injected: Globals) -> dict[str, Hook]:
    """The hooks that a file defines, by name. Raises `ConfigError` if it cannot load, or one cannot be called."""
    names = load_module(path, injected)
    return {name: _checked(name, names[name]) for name in HOOKS if name in names}


def _checked(name: str, function: Any) -> Hook:
    parameters = HOOKS[name]
    remedy = f"Define it as {name}({', '.join(parameters)}), and add `{AGENT}` at the end if it needs that."
    if not callable(function):
        raise ConfigError(f"{HOOKS_FILE}: {name} is not a function. {remedy}")
    try:
        signature = inspect.signature(function)
        takes_agent = AGENT in signature.parameters
        signature.bind(*parameters, **({AGENT: ""} if takes_agent else {}))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{HOOKS_FILE}: {name} has the wrong parameters: {error}. {remedy}") from None
    return Hook(name, function, takes_agent)
