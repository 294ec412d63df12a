"""What models cost, from the table that ships with litellm, which is read without importing it."""

import re
from functools import cache
from importlib.util import find_spec
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

from axon.core.entries import Usage
from axon.core.json import to_json

Facts = dict[str, Any]
_LONGEST_ROW = 1 << 16
_RATES = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)


@cache
def lookup(*names: str) -> Facts:
    """The table's row for the first of `names` that it has, or an empty one."""
    from json import JSONDecoder

    spec = find_spec("litellm")
    assert spec and spec.origin
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as table:
        for name in names:  # Only its row is parsed, which saves 5 ms.
            if (start := table.find(key := to_json(name) + b":")) >= 0:
                text = table[start + len(key) : start + _LONGEST_ROW].decode(errors="ignore").lstrip()
                if isinstance(row := JSONDecoder().raw_decode(text)[0], dict):
                    return row
    return {}


class Price:
    """Dollars for each kind of token. Some models charge more once the input passes a length."""

    def __init__(self, facts: Facts) -> None:
        self._tiers: list[tuple[int, list[Any]]] = []
        for key in facts if "output_cost_per_token" in facts else ():
            if key.startswith(_RATES[0]) and (tier := re.fullmatch(r"(_above_(\d+)k_tokens)?", key[len(_RATES[0]) :])):
                rates = [facts.get(rate + tier[0], facts.get(rate, facts[key])) for rate in _RATES]
                self._tiers.append((int(tier[2]) * 1000 if tier[2] else -1, rates))
        self._tiers.sort(reverse=True)
        self.known = bool(self._tiers)

    def of(self, usage: Usage) -> float | None:
        for above, (fresh, output, read, write) in self._tiers:
            if usage.input_tokens > above:
                cached = usage.cache_read_tokens * (read - fresh) + usage.cache_write_tokens * (write - fresh)
                return float(usage.input_tokens * fresh + cached + usage.output_tokens * output)
        return None


def stated(input: float, output: float) -> Facts:
    """From dollars for a million tokens."""
    return {_RATES[0]: input / 1e6, _RATES[1]: output / 1e6}


FREE: Facts = stated(0, 0)
