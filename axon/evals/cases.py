"""An eval's cases: reading them from a file or a list, and giving each its identity."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from axon.core.errors import ConfigError, clip
from axon.core.json import canonical
from axon.core.media import decode_text
from axon.core.tracebacks import shorten

LARGEST_FILE = 100 << 20
TABLE_ENDINGS = (".csv", ".tsv")
LINES_ENDINGS = (".jsonl", ".ndjson")
_KEY_DIGITS = 20
_SAVE_AS_UTF8 = 'Save it as UTF-8, which a spreadsheet calls "CSV UTF-8".'
_EXAMPLE = '{"input": "Hello"}'

Placed = tuple[str, object]  # Where a case was written, and what was written there.


class Case(Struct, frozen=True):
    """One case. `id` is for people. `key` is a digest of its fields, by which two evals know it for the same case."""

    id: str
    key: str
    fields: dict[str, Any]


def read_case_file(path: Path) -> list[Case]:
    """The cases of a JSON Lines or CSV file. One that has no `id` goes by its number."""
    ending = path.suffix.lower()
    if ending not in (*TABLE_ENDINGS, *LINES_ENDINGS):
        raise ConfigError(f"{shorten(path)} is not a case file. Save it as .jsonl or, from a spreadsheet, as .csv.")
    text = read_case_text(path)
    if ending in LINES_ENDINGS:
        return identify(_json_lines(text, shorten(path)))
    from axon.evals.tables import read_table

    return identify(read_table(text, shorten(path)).cases())


def read_case_text(path: Path) -> str:
    try:
        size = path.stat().st_size
        if size > LARGEST_FILE:
            raise ConfigError(
                f"{shorten(path)} has {size:,} bytes, and the limit is {LARGEST_FILE >> 20} MiB. Split it."
            )
        text = decode_text(path.read_bytes())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{shorten(path)}:{line}: this is not UTF-8 text. {_SAVE_AS_UTF8}") from None
    except OSError as error:
        raise ConfigError(f"Cannot read the cases in {shorten(path)}: {error.strerror}.") from None
    if "\0" in text:
        raise ConfigError(f"{shorten(path)} holds NUL bytes, as UTF-16 with no mark does. {_SAVE_AS_UTF8}")
    return text


def _json_lines(text: str, name: str) -> Iterator[Placed]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            yield f"{name}:{number}", msgspec.json.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ConfigError(
                f"{name}:{number}: {clip(line.strip(), 60)!r} cannot be read ({error}). "
                f"Write one whole JSON object on each line, such as {_EXAMPLE}."
            ) from None


def identify(written: Iterable[Placed]) -> list[Case]:
    """Gives each case its id and its key. It raises for one that is no dict, and for two with the same id."""
    cases = []
    places: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for number, (place, fields) in enumerate(written, 1):
        if not isinstance(fields, Mapping):
            raise ConfigError(f"{place}: {clip(repr(fields), 60)} is not a case. Write one like {_EXAMPLE}.")
        id = _own_id(fields, place) or f"#{number}"
        if id in places:
            raise ConfigError(f"{place}: the id {clip(id, 60)!r} is also at {places[id]}. Give each case its own.")
        places[id] = place
        digest = sha256(canonical(fields).encode(errors="replace")).hexdigest()[:_KEY_DIGITS]
        copies[digest] += 1
        cases.append(Case(id, f"{digest}-{copies[digest]}", dict(fields)))
    return cases


def is_id_field(name: object) -> bool:
    """A spreadsheet's column may be called `ID`."""
    return isinstance(name, str) and name.lower() == "id"


def _own_id(fields: Mapping[Any, Any], place: str) -> str | None:
    id = next((value for name, value in fields.items() if is_id_field(name)), None)
    if isinstance(id, Mapping | list | tuple):
        raise ConfigError(f"{place}: {clip(repr(id), 60)} cannot be an id. Use text or a number.")
    return None if id is None else str(id).strip()
