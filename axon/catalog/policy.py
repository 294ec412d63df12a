"""Loads `src/policy.py`, and checks written rules against the tools that exist."""

from collections.abc import Callable, Iterable
from pathlib import Path

from axon.catalog.config import Where
from axon.catalog.imports import Globals, load_module
from axon.catalog.tools import Tools
from axon.contracts.tool import EFFECTS
from axon.core.errors import ConfigError, suggest
from axon.core.settings import Policy
from axon.gate.judge import Hook
from axon.policy.rules import effects
from axon.toolbox.mcp.server import concerns


def check(policy: Policy, tools: Tools, where: Where, servers: Callable[[], Iterable[str]]) -> None:
    """A typo in `deny` or `ask` would let through the very call that the rule was meant to stop.

    A rule about one of the MCP `servers` is checked when that has said what it has.
    """
    for key in ("deny", "ask", "allow", "only", "rate"):
        for rule in getattr(policy, key) or ():
            if rule.startswith("effect:"):
                remedy = "" if effects(rule) else suggest(rule, [f"effect:{effect}" for effect in EFFECTS])
            elif key in ("deny", "ask", "rate") and rule != "*" and not tools.can_match(rule):
                remedy = "" if any(concerns(rule, name) for name in servers()) else tools.suggest(rule)
            else:
                continue
            if remedy:
                raise ConfigError(f"{where(('policy', key))}: the {key} rule {rule!r} matches no tool. {remedy}")


def load_hook(root: Path, injected: Globals) -> Hook | None:
    path = root / "src" / "policy.py"
    if not path.exists() and not path.is_symlink():
        for near in path.parent.glob("[Pp][Oo][Ll][Ii][Cc][Yy].[Pp][Yy]"):
            raise ConfigError(f"src/{near.name} would not be read, so its rules would not hold. Name it policy.py.")
        return None
    hook: Hook | None = load_module(path, injected).get("decide")
    if not callable(hook):
        raise ConfigError("src/policy.py has no function `decide`. Define decide(call), or remove the file.")
    return hook
