"""A stored value comes back from the log's JSON equal and of the same types, or is refused with a clear phrase."""

import asyncio
import enum
import random
import socket
import sys
import threading
import time as clock
from abc import ABC
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePath
from types import ModuleType, SimpleNamespace
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest

import axon
from axon.core.entries import Answer, ExactValue
from axon.core.json import to_json
from axon.runs.durable.values.exact import Unstorable, annotation_problem, load_value, store_value

T = TypeVar("T")


class Color(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Name(str):
    pass


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass(frozen=True, slots=True)
class Box(Generic[T]):
    item: T


@dataclass
class Doubled:
    n: int
    later: int = field(init=False, repr=False, compare=False)

    def __post_init__(self):
        self.n *= 2

    @cached_property
    def lock(self):
        return threading.Lock()


class DoubledStruct(msgspec.Struct, frozen=True, rename="upper"):
    n: Any

    def __post_init__(self):
        msgspec.structs.force_setattr(self, "n", [self.n])


class Verdict(pydantic.BaseModel, extra="allow"):
    is_fraud: bool = pydantic.Field(False, alias="isFraud")
    n: int = 1
    key: pydantic.SecretStr | None = None
    url: pydantic.HttpUrl | None = None
    at: datetime | None = None
    _note: Any = None

    @pydantic.field_validator("n")
    @classmethod
    def double(cls, n):
        return n * 2


class Page(pydantic.BaseModel, Generic[T]):
    item: T


class Client:
    pass


def stored(value, **options):
    return msgspec.json.decode(to_json(store_value(value, **options)), type=tuple[Any, ExactValue])


def round_trip(value, **options):
    return load_value(*stored(value, **options), **options)


def script(source, name="job-run"):
    module = ModuleType(name)
    exec(source, vars(module))
    return vars(module)


LEAVES = [
    *(None, True, 0, -(2**63), 2**64, 1.0, -0.0, 1e22, float("inf"), float("nan"), 1 + 2j, Fraction(1, 3)),
    *(
        "",
        "é\0",
        "a\udcffb",
        "\ud83d\ude00",
        "list",
        b"\xff\0",
        "é".encode(),
        Name("n"),
        Color.RED,
        Access(3),
        Access(0),
    ),
    *(Decimal("1.10"), UUID(int=5), Path("a/b"), range(1, 9, 2), date(2027, 3, 1), timedelta(-1, 2, 3)),
    datetime(2027, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
    datetime(2027, 1, 1, tzinfo=UTC),
    time(1, 2, 3, 4, timezone(timedelta(hours=2), "X")),
]
OTHERS = [
    bytearray(b"x"),
    clock.gmtime(0),
    Counter("aab"),
    defaultdict(list, a=[1]),
    deque([1], 3),
    SimpleNamespace(a=(1,)),
    Box(1),
    Doubled(2),
    DoubledStruct(2),
    Verdict(isFraud=True, n=2, key="k", url="https://example.com/a", at="2027-01-01T00:00:00+02:00", more=(1,)),
    Page[list[int] | None](item=[1]),
    Page[Literal["a"]](item="a"),
    Page[Any](item=(1,)),
    pydantic.RootModel[list[int]]([1]),
    Answer(selected="yes"),
    axon.Result("text", Point(1), axon.Usage(1, 2), "run", "thread"),
]


@pytest.mark.parametrize("value", LEAVES + OTHERS, ids=ascii)
def test_a_value_comes_back_the_same(value):
    again = round_trip(value)
    assert type(again) is type(value)
    assert repr(again) == repr(value)
    assert again == value or value != value


def generate(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(LEAVES + OTHERS)
    items = [generate(rng, depth - 1) for _ in range(rng.randrange(1, 4))]
    keyed = dict(zip(rng.sample(LEAVES, len(items)), items, strict=True))
    named = dict(zip("abc", items, strict=False))
    return rng.choice(
        [items, tuple(items), keyed, named, OrderedDict(keyed), Point(items), Box(items), Page(item=items)]
    )


@pytest.mark.parametrize("seed", range(5))
def test_generated_values_come_back_the_same(seed):
    rng = random.Random(seed)
    for _ in range(60):
        value = generate(rng, 4)
        assert repr(round_trip(value)) == repr(value)


def test_plain_json_needs_no_form_and_is_copied():
    value = {"a": [1, 2.5, None, "é"]}
    data, exact = store_value(value)
    value["a"].clear()
    load_value(data, exact)["a"].clear()
    assert (data, exact) == ({"a": [1, 2.5, None, "é"]}, ExactValue())


def test_a_number_too_long_to_print_comes_back():
    assert round_trip(10**5000) == 10**5000


@pytest.mark.parametrize("kind", [set, frozenset])
def test_a_set_keeps_the_stored_order(kind):
    again = load_value(None, ExactValue(form=[kind.__name__, 3, 1, 2]))
    assert isinstance(again, kind)
    assert again == {1, 2, 3}
    assert list(round_trip(again)) == [3, 1, 2]
    assert repr(again) == repr(kind({1, 2, 3})).replace("1, 2, 3", "3, 1, 2")


def test_a_loaded_set_can_be_changed():
    again = load_value(None, ExactValue(form=["set", 3, 1, 2]))
    again.add(0)
    again.remove(1)
    assert again.pop() == 3
    assert list(again) == [2, 0]


def test_a_model_keeps_its_private_attributes_and_what_was_set():
    verdict = Verdict(isFraud=True)
    verdict._note = (1,)
    again = round_trip(verdict)
    assert again._note == (1,)
    assert again.model_dump(exclude_unset=True) == {"is_fraud": True}


def test_a_cached_property_that_cannot_be_stored_is_left_out():
    value = Doubled(1)
    assert value.lock is not round_trip(value).lock


def test_text_stays_text_so_that_secrets_are_masked():
    secret = "sk-é123"
    value = {(secret,): [secret.encode(), Name(secret), f"\udcff{secret}", np.array([secret]), pl.Series([secret])]}
    assert to_json(store_value(value)[1]).decode().count(secret) == 6


@pytest.mark.parametrize(
    "value",
    [
        np.arange(6, dtype="f4").reshape(2, 3).T,
        np.array([(1, "a")], dtype=[("n", "i2"), ("s", "U3")]),
        np.array([[1], "a", None], dtype=object),
        np.array([], dtype="M8[ns]"),
        np.float64(1.5),
        np.str_("a"),
        np.bool_(True),
        pd.NA,
        pd.NaT,
        pd.Timestamp("2027-01-01 00:00:00.000000001", tz="Europe/Berlin"),
        pd.Series([1, 2], pd.date_range("2027", periods=2), name="n"),
        pd.DataFrame(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arrays_and_their_scalars_come_back(value):
    again = round_trip(value)
    assert type(again) is type(value)
    assert repr(again) == repr(value)


def test_a_pandas_table_keeps_its_types_and_labels():
    frame = pd.DataFrame(
        {
            "text": ["a", None],
            "count": pd.array([1, None], "Int64"),
            "objects": pd.Series(["a", "b"], dtype=object),
            "kind": pd.Categorical(["x", "y"], ordered=True),
            "bin": pd.cut([1, 5], 2),
            "at": pd.date_range("2027", periods=2, tz="Europe/Berlin"),
            "month": pd.period_range("2027-01", periods=2, freq="M"),
        }
    )
    frame.index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1)], names=["k", None])
    pd.testing.assert_frame_equal(round_trip(frame), frame)


def test_a_polars_table_keeps_its_types():
    frame = pl.DataFrame(
        [
            pl.Series("n", [1, None], pl.Int8),
            pl.Series("at", [1, 2]).cast(pl.Datetime("ns", "Europe/Berlin")),
            pl.Series("day", [date(2027, 1, 1), None]),
            pl.Series("kind", ["a", "b"], pl.Enum(["b", "a"])),
            pl.Series("nested", [{"a": [1]}, None]),
        ]
    )
    again = round_trip(frame)
    assert again.schema == frame.schema
    assert again.equals(frame)


def test_a_problem_names_the_field_and_its_type():
    with pytest.raises(Unstorable, match=r"`\['rows'\]\[0\].item` is of the type `.*Client`"):
        round_trip({"rows": [Box(Client())]})


def test_a_cycle_is_a_problem():
    value = []
    value.append(value)
    assert "contains itself" in stored(value)[1].problem


def test_deep_nesting_is_a_problem():
    value = []
    for _ in range(5000):
        value = [value]
    assert "levels deep" in stored(value)[1].problem


def test_a_class_that_is_local_to_a_finished_function_is_a_problem():
    def step():
        @dataclass
        class Row:
            n: int

        return Row(1)

    assert "top level" in stored(step())[1].problem


def test_a_class_that_is_local_to_a_waiting_task_is_found():
    async def child(value):
        return round_trip(value)

    async def main():
        @dataclass
        class Row:
            n: int

        assert await asyncio.gather(child(Row(1))) == [Row(1)]

    asyncio.run(main())


ROW = "import msgspec\nclass Row(msgspec.Struct):\n    n: int\n"


def test_a_value_gets_the_class_of_the_run_that_loads_it():
    first, second = script(ROW), script(ROW + "    note: str = 'new'", "job-run-2")
    again = load_value(*stored(first["Row"](1), namespace=first), namespace=second)
    assert again == second["Row"](1, "new")


@pytest.mark.parametrize(
    ("edited", "phrase"),
    [
        (ROW + "    m: int", "new field `m`"),
        (ROW.replace("n:", "m:"), "stored field `n`"),
        ("", "import it at the top"),
    ],
)
def test_a_class_that_no_longer_fits_is_an_error(edited, phrase):
    first = script(ROW)
    with pytest.raises(Unstorable, match=phrase):
        load_value(*stored(first["Row"](1), namespace=first), namespace=script(edited))


def test_loading_imports_nothing_that_the_log_names():
    with pytest.raises(Unstorable, match="not loaded"):
        load_value(None, ExactValue(form=["record", "this:Row", {}, {}, None]))
    assert "this" not in sys.modules


class Shape(ABC):  # noqa: B024
    pass


class Sized(Protocol):
    size: int


class Movie(TypedDict):
    title: str


@dataclass
class Connection:
    peer: socket.socket


@pytest.mark.parametrize(
    "hint",
    [
        *(Any, object, None, T, "Later", Shape, Sized, Movie, Verdict, PurePath, Path, Color, Literal[1], bytes, bool),
        *(Sequence[int], Iterator[int], tuple[int, ...], dict[str, Any], Client | None, Box[int], pd.DataFrame),
    ],
    ids=str,
)
def test_an_annotation_that_may_be_storable_has_no_problem(hint):
    assert annotation_problem(hint) is None


@pytest.mark.parametrize(("hint", "phrase"), [(Client, "Client"), (list[Client], "Client"), (Connection, "`peer`")])
def test_an_annotation_that_cannot_be_stored_is_named(hint, phrase):
    assert phrase in annotation_problem(hint)
