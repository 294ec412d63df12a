"""What log format 1 took for a secret. Its runs need this to resume: their marks and digests were made by it."""

import re
from collections.abc import Iterable, Iterator, Mapping

from axon.core.secrets.forms import json_escaped

_NAME = r"(keys?|token|secrets?|passwords?|passwd)(?![a-z])"
_PLACEHOLDER = (
    r"ollama|lm-?studio|anything|whatever|placeholder|(sk-)?(not?|dummy)[-_ ](key|needed|required|used)([-_ ]\w+)?"
)


def labelled(
    environment: Mapping[str, str], dotenv: Mapping[str, str], declared: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """Each secret under the label of its mark. Where two labels have one value, the first was used."""
    values: dict[str, str] = {}
    for name, value in _candidates(environment, dotenv, declared):
        if len(value) < 6 or re.fullmatch(_PLACEHOLDER, value.lower()):
            continue
        label = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        for form in dict.fromkeys([value, json_escaped(value), repr(value)[1:-1]]):
            while values.setdefault(label, form) != form:
                label += ".2"
    return values


def _candidates(
    environment: Mapping[str, str], dotenv: Mapping[str, str], declared: Iterable[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """The names and values that counted as secrets, in the order in which they were labelled."""
    for name, value in dotenv.items():
        if re.search(_NAME, name.lower()):
            yield name, environment.get(name, value)
            yield name, value
    url = environment.get("AXON_DATABASE_URL", "").strip()
    if found := re.search(r"://[^/:]*:(.+)@|password=([^&\s]+)", url):
        yield "AXON_DATABASE_URL", url
        password = found[1] or found[2]
        if password not in ("postgres", "password"):
            yield "AXON_DATABASE_PASSWORD", password
    for name, value in environment.items():
        if name.endswith(("_API_KEY", "_AUTH_TOKEN", "_SECRET_ACCESS_KEY")):
            yield name, value.strip()
    yield from declared
