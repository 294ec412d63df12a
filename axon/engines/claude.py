"""What a Claude model's name says about it. That holds at any gateway, and for models newer than the price table."""

import re
from typing import NamedTuple

from axon.core.errors import ConfigError, suggest

# The version comes after the family (`claude-opus-5-5`), or in old names before it. A date is not part of it.
_VERSION = r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d\d?))?(?!\d)"
_NEWEST = r"claude-[a-z]+-(?:latest|preview)\b"

MAX_DEFAULT_TOKENS = 32_000
# Asks a model that thinks anyway to show a summary. Without it, Claude 5 sends its thinking as empty blocks.
SUMMARIZED_THINKING = {"type": "adaptive", "display": "summarized"}
# The tokens of thinking that each effort stands for, on a model that has no setting for effort.
_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 24_000, "max": 32_000}
_SMALLEST_BUDGET = 1024


class Claude(NamedTuple):
    """A Claude model. Its version is None if its name has none, as with a gateway's alias."""

    version: tuple[int, int] | None

    @property
    def thinks_by_default(self) -> bool:
        return self.is_at_least(5)

    @property
    def has_native_output(self) -> bool:
        """Whether it can be held to a JSON Schema."""
        return self.is_at_least(4, 5)

    def is_at_least(self, major: int, minor: int = 0) -> bool:
        return self.version is not None and self.version >= (major, minor)


def identify(model: str) -> Claude | None:
    """The Claude in a name such as `claude-opus-5-5` or `us.anthropic.claude-sonnet-4-6`. None for another maker's."""
    if "claude-" not in model:
        return None
    if found := re.search(_VERSION, model):
        return Claude((int(found[1]), int(found[2] or 0)))
    return Claude((5, 0) if re.search(_NEWEST, model) else None)


def thinks_with_budget(model: str) -> bool:
    """Whether a model thinks, but has no setting for effort. Opus 4.5 was the first to have one."""
    claude = identify(model)
    if claude is None or re.search(r"opus-4[-.]5", model):
        return False
    return claude.is_at_least(3, 7) and not claude.is_at_least(4, 6)


def thinking_budget(effort: str, max_tokens: int) -> int:
    """The tokens to think for, which leave half of `max_tokens` for the answer. 0 means no thinking."""
    if effort not in _BUDGETS:
        raise ConfigError(f"params.reasoning_effort is {effort!r}, which is not an effort. {suggest(effort, _BUDGETS)}")
    budget = min(_BUDGETS[effort], max_tokens // 2)
    return budget if budget >= _SMALLEST_BUDGET else 0


def default_max_tokens(model: str, longest_reply: int | None) -> int:
    """The cap on a reply, thinking included, for a provider that needs one."""
    if longest_reply:
        return min(longest_reply, MAX_DEFAULT_TOKENS)
    claude = identify(model)
    if claude and (claude.version is None or claude.is_at_least(4)):
        return MAX_DEFAULT_TOKENS
    return 8192
