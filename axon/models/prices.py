"""What models cost, from the table that ships with litellm, which is read without importing it."""

import re
from functools import cache
from importlib.util import find_spec
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, NamedTuple

from axon.core.entries import Usage
from axon.core.json import to_json

# A model's row in the price table: its rates and its limits.
ModelInfo = dict[str, Any]

_LONGEST_ROW = 1 << 16
_INPUT = "input_cost_per_token"
_OUTPUT = "output_cost_per_token"
_CACHE_READ = "cache_read_input_token_cost"
_CACHE_WRITE = "cache_creation_input_token_cost"


@cache
def lookup(*names: str) -> ModelInfo:
    """The table's row for the first of `names` that it has, or an empty one."""
    spec = find_spec("litellm")
    assert spec and spec.origin
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as table:
        for name in names:
            row = _read_row(table, name)
            if isinstance(row, dict):
                return row
    return {}


def _read_row(table: mmap, name: str) -> object:
    """The JSON value after a key. Parsing only that, and not the whole table, saves 5 ms at each start."""
    from json import JSONDecoder

    key = to_json(name) + b":"
    start = table.find(key)
    if start < 0:
        return None
    text = table[start + len(key) : start + _LONGEST_ROW].decode(errors="ignore")
    row, _ = JSONDecoder().raw_decode(text.lstrip())
    return row


class _Tier(NamedTuple):
    """Dollars for each kind of token, in a request of more than `above` input tokens."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float


class Price:
    """What a model charges. Some models charge more once the input passes a length."""

    def __init__(self, info: ModelInfo) -> None:
        self._tiers = sorted(_read_tiers(info), reverse=True)
        self.known = bool(self._tiers)

    def of(self, usage: Usage) -> float | None:
        """The cost of `usage` in dollars, or None if the price is unknown."""
        for tier in self._tiers:
            if usage.input_tokens > tier.above:
                # The input tokens include the cached ones, so those add only the difference in their rate.
                cached = usage.cache_read_tokens * (tier.cache_read - tier.input)
                cached += usage.cache_write_tokens * (tier.cache_write - tier.input)
                return float(usage.input_tokens * tier.input + cached + usage.output_tokens * tier.output)
        return None


def _read_tiers(info: ModelInfo) -> list[_Tier]:
    """One tier for each input rate. A rate that a tier lacks is the base tier's, or else the tier's input rate."""
    if _OUTPUT not in info:
        return []
    tiers = []
    for key, input_rate in info.items():
        if not key.startswith(_INPUT):
            continue
        suffix = key.removeprefix(_INPUT)
        if not suffix:
            above = -1
        elif threshold := re.fullmatch(r"_above_(\d+)k_tokens", suffix):
            above = int(threshold[1]) * 1000
        else:
            continue
        rates: list[Any] = [
            info.get(rate + suffix, info.get(rate, input_rate)) for rate in (_OUTPUT, _CACHE_READ, _CACHE_WRITE)
        ]
        output, cache_read, cache_write = rates
        tiers.append(_Tier(above, input_rate, output, cache_read, cache_write))
    return tiers


def per_million(input: float, output: float) -> ModelInfo:
    """A row for prices that are given in dollars for a million tokens."""
    return {_INPUT: input / 1e6, _OUTPUT: output / 1e6}


FREE: ModelInfo = per_million(0, 0)
