"""What models cost, from the table that ships with litellm, which is read without importing it."""

from functools import cache
from importlib.util import find_spec
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, NamedTuple

from axon.core import settings
from axon.core.entries import Usage
from axon.core.errors import ConfigError
from axon.core.json import to_json
from axon.engines.claude import identify

# A model's row in the price table: its rates and its limits.
ModelInfo = dict[str, Any]

_LONGEST_ROW = 1 << 16
_INPUT = "input_cost_per_token"
_OUTPUT = "output_cost_per_token"
_CACHE_READ = "cache_read_input_token_cost"
_CACHE_WRITE = "cache_creation_input_token_cost"
_REASONING = "output_cost_per_reasoning_token"
# What the table's keys end in, for the service tiers that it does not call by the provider's name.
_TIER_SUFFIXES = {"fast": "_priority", "batch": "_batches"}
# What every model from Claude 5 on has in common. Its price is never guessed.
_UNLISTED_CLAUDE: ModelInfo = {
    "litellm_provider": "anthropic",
    "max_input_tokens": 1_000_000,
    "max_output_tokens": 128_000,
    "supports_output_config": True,
    "supports_reasoning": True,
    "supports_sampling_params": False,
}


@cache
def lookup(*names: str) -> ModelInfo:
    """The table's row for the first of `names` that it has. With none, the row has no price, and may be empty."""
    spec = find_spec("litellm")
    assert spec and spec.origin
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as table:
        for name in names:
            row = _read_row(table, name)
            if isinstance(row, dict) and "alias_of" in row:
                row = _read_row(table, row["alias_of"])
            if isinstance(row, dict):
                return row
    claude = identify(names[0])
    return _UNLISTED_CLAUDE if claude and claude.is_at_least(5) else {}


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


class _Rates(NamedTuple):
    """Dollars for each kind of token."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    reasoning: float

    def cost(self, usage: Usage) -> float:
        # The input includes the cached tokens, and the output the reasoning, so those add only a difference in rate.
        return float(
            usage.input_tokens * self.input
            + usage.cache_read_tokens * (self.cache_read - self.input)
            + usage.cache_write_tokens * (self.cache_write - self.input)
            + usage.output_tokens * self.output
            + usage.reasoning_tokens * (self.reasoning - self.output)
        )


_RATE_KEYS = (_INPUT, _OUTPUT, _CACHE_READ, _CACHE_WRITE, _REASONING)  # In the order of `_Rates`.


class _Band(NamedTuple):
    """The rates of a request with more than `above` input tokens. Their keys in `row` end in `suffix`."""

    above: float
    row: ModelInfo
    suffix: str = ""

    def standard_rates(self) -> _Rates:
        """A rate that the band lacks is the row's plain one, or else the band's own for input or output."""
        input_rate = self._rate(_INPUT, 0)
        output_rate = self._rate(_OUTPUT, 0)
        return _Rates(
            input=input_rate,
            output=output_rate,
            cache_read=self._rate(_CACHE_READ, input_rate),
            cache_write=self._rate(_CACHE_WRITE, input_rate),
            reasoning=self._rate(_REASONING, output_rate),
        )

    def rates(self, service_tier: str | None) -> _Rates:
        """A rate that the row lacks for a service tier is the standard one, scaled as the tier scales input."""
        standard = self.standard_rates()
        if service_tier is None:
            return standard
        tier_suffix = _TIER_SUFFIXES.get(service_tier, f"_{service_tier}")
        scale = self.row.get("provider_specific_entry", {}).get(service_tier, 1)
        if self.row[_INPUT] and _INPUT + tier_suffix in self.row:
            scale = self.row[_INPUT + tier_suffix] / self.row[_INPUT]
        rates = _Rates._make(
            self.row.get(key + self.suffix + tier_suffix, rate * scale)
            for key, rate in zip(_RATE_KEYS, standard, strict=True)
        )
        return rates._replace(reasoning=rates.output) if standard.reasoning == standard.output else rates

    def _rate(self, key: str, default: float) -> float:
        rate: Any = self.row.get(key + self.suffix, self.row.get(key, default))
        return float(rate)


class Price:
    """What a model charges. That may depend on the length of the input, and on the service tier."""

    def __init__(self, info: ModelInfo) -> None:
        self._bands = sorted(_read_bands(info), key=lambda band: band.above, reverse=True)
        self._rates: dict[tuple[float, str | None], _Rates] = {}  # By band and service tier, as they are needed.
        self.known = bool(self._bands)

    def of(self, usage: Usage, service_tier: str | None = None) -> float | None:
        """The cost of `usage` in dollars, or None if the price is unknown."""
        for band in self._bands:
            if usage.input_tokens > band.above:
                key = (band.above, service_tier)
                if key not in self._rates:
                    self._rates[key] = band.rates(service_tier)
                return self._rates[key].cost(usage)
        return None

    def overridden(self, name: str, price: settings.Price) -> "Price":
        """The price that `[prices]` gives the model `name`. A cache rate that it leaves out follows its input rate."""
        if price.input is None or price.output is None:
            raise ConfigError(f"The price of {name} needs both `input` and `output`, under [prices].")
        read_share, write_share = self._cache_shares(name)
        per_million = {
            _INPUT: price.input,
            _OUTPUT: price.output,
            _CACHE_READ: price.input * read_share if price.cache_read is None else price.cache_read,
            _CACHE_WRITE: price.input * write_share if price.cache_write is None else price.cache_write,
        }
        return Price({key: dollars / 1e6 for key, dollars in per_million.items()})

    def _cache_shares(self, name: str) -> tuple[float, float]:
        """What reading and writing the cache cost, as multiples of the input rate."""
        if self._bands and (listed := self._bands[-1].standard_rates()).input:
            return listed.cache_read / listed.input, listed.cache_write / listed.input
        return (0.1, 1.25) if identify(name) else (1, 1)


def _read_bands(info: ModelInfo) -> list[_Band]:
    """The table writes bands in two ways: as a list of ranges, or as keys such as `..._above_200k_tokens`."""
    if ranges := [row for row in info.get("tiered_pricing", ()) if _INPUT in row and _OUTPUT in row]:
        return [_Band(row["range"][0] or -1, info | row) for row in ranges]
    if _INPUT not in info or _OUTPUT not in info:
        return []
    bands = [_Band(-1, info)]
    for key in info:
        thousands = key.removeprefix(f"{_INPUT}_above_").removesuffix("k_tokens")
        if thousands.isdigit():
            bands.append(_Band(int(thousands) * 1000, info, key.removeprefix(_INPUT)))
    return bands


FREE: ModelInfo = {_INPUT: 0, _OUTPUT: 0}
