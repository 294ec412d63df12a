"""A stored exception is caught by the same `except` clauses, and has the same attributes."""

import gzip
import json
import subprocess
import threading
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from urllib.error import URLError

import httpx
import msgspec
import pydantic
import pytest
from pydantic_core import PydanticCustomError

from axon.core.entries import ErrorInfo
from axon.core.errors import AxonError, BudgetExceeded, ConfigError, PolicyDenied, ProviderError, ToolError
from axon.core.json import to_json
from axon.runs.durable.stored_errors import dump_error, is_instance_of, load_error


class Slotted(Exception):
    __slots__ = ("amount",)

    def __init__(self, *, amount):
        super().__init__(f"short by {amount}")
        self.amount = amount


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Batch(ExceptionGroup):
    def __new__(cls, errors, size):
        self = super().__new__(cls, "batch", errors)
        self.size = size
        return self


class Row(pydantic.BaseModel):
    n: int = pydantic.Field(0, gt=-1)
    name: str = ""

    @pydantic.field_validator("name")
    @classmethod
    def check(cls, name):
        raise ValueError("bad name") if name == "a" else PydanticCustomError("mine", "no {name}", {"name": name})


def raised(function):
    try:
        function()
    except Exception as error:
        return error
    raise AssertionError("It did not raise.")


def round_trip(error, namespace=None):
    return load_error(msgspec.json.decode(to_json(dump_error(error)), type=ErrorInfo), namespace)


@pytest.mark.parametrize(
    ("error", "names"),
    [
        (KeyError((1, 2)), "args"),
        (FileNotFoundError(2, "No such file", Path("a"), None, "b"), "args errno strerror filename filename2"),
        (OSError("plain"), "args errno filename"),
        (subprocess.CalledProcessError(3, ["ls"], b"\xff", b"err"), "returncode cmd stdout stderr"),
        (raised(b"\xff".decode), "args object start end reason encoding"),
        (raised(lambda: json.loads("{")), "msg doc pos lineno"),
        (raised(lambda: compile("1 +", "f", "exec")), "msg lineno offset"),
        (raised(lambda: threading.missing), "name"),
        (URLError(ConnectionRefusedError(111, "refused")), "args reason"),
        (Slotted(amount=Decimal("1.10")), "amount"),
        (Frozen(3), "code"),
        (BudgetExceeded("$1", "max_cost", "so far"), "args text"),
        (PolicyDenied("rm", "project", "deny"), "tool layer rule"),
        (ProviderError("down", 503, transient=True), "status transient"),
        (Batch([KeyError("a"), ExceptionGroup("inner", [OSError(1, "x")])], 5), "size message exceptions"),
    ],
    ids=lambda part: type(part).__name__,
)
def test_an_exception_keeps_its_class_message_and_attributes(error, names):
    again = round_trip(error)
    assert type(again) is type(error)
    assert str(again) == str(error)
    for name in names.split():
        assert repr(getattr(again, name)) == repr(getattr(error, name))


@pytest.mark.parametrize("data", ['{"n": "x", "name": "a"}', '{"n": -5, "name": "b"}', "[]", "{"])
def test_a_validation_error_keeps_its_lines(data):
    error = raised(lambda: Row.model_validate_json(data))
    again = round_trip(round_trip(error))
    assert isinstance(again, pydantic.ValidationError)
    assert str(again) == str(error)
    assert repr(again.errors(include_url=False)) == repr(error.errors(include_url=False))


def test_a_validation_error_with_an_unstorable_input_is_still_caught():
    again = round_trip(raised(lambda: Row(n=threading.Lock())))
    assert isinstance(again, pydantic.ValidationError)
    with pytest.raises(ConfigError, match="inside the step"):
        again.errors()


def test_an_http_error_keeps_its_response_but_no_credentials():
    request = httpx.Request("GET", "http://127.0.0.1/a", headers={"Authorization": "Bearer token"})
    headers = {"Retry-After": "3", "Content-Encoding": "gzip"}
    response = httpx.Response(429, headers=headers, content=gzip.compress(b'{"a": 1}'), request=request)
    error = raised(response.raise_for_status)
    again = round_trip(error)
    assert type(again) is httpx.HTTPStatusError
    assert again.response.status_code == 429
    assert again.response.headers["retry-after"] == "3"
    assert again.response.json() == {"a": 1}
    assert again.request.url == request.url
    assert b"Bearer" not in to_json(dump_error(error))


def test_causes_and_notes_are_kept():
    error = ToolError("failed")
    error.__cause__ = Frozen(1)
    error.add_note("row 3")
    again = round_trip(error)
    assert again.__cause__ == Frozen(1)
    assert again.__notes__ == ["row 3"]


def test_reading_an_attribute_that_was_not_stored_says_what_to_do():
    error = Slotted(amount=threading.Lock())
    again = round_trip(round_trip(error))
    assert isinstance(again, Slotted)
    assert (type(again).__name__, str(again)) == ("Slotted", str(error))
    with pytest.raises(ConfigError, match=r"`amount`.*inside the step"):
        getattr(again, "amount", None)


def test_a_local_class_is_found():
    class Local(Exception):
        pass

    assert type(round_trip(Local())) is Local


def test_a_class_that_is_gone_is_caught_by_all_of_its_bases():
    earlier = {"__name__": "job-run"}
    exec("class Gone(KeyError, OSError): pass", earlier)
    again = round_trip(earlier["Gone"]("x"), {"__name__": "job-run-2"})
    assert isinstance(again, KeyError)
    assert isinstance(again, OSError)
    assert not isinstance(again, earlier["Gone"])
    assert type(again).__name__ == "Gone"


def test_an_exception_that_holds_itself_is_stored():
    error = ValueError("x")
    error.me = error
    assert isinstance(round_trip(error), ValueError)


def test_an_exception_of_format_1_loads():
    types = ("builtins:FileNotFoundError", "builtins:OSError", "builtins:Exception")
    error = load_error(ErrorInfo(types, "[Errno 2] gone: 'a'", [2, "gone", "a"], {"out": {"$bytes": "ÿ"}}, None, ()))
    assert (type(error), error.filename, error.out) == (FileNotFoundError, "a", b"\xff")


def test_a_stored_exception_tells_its_classes():
    info = dump_error(ToolError("failed"))
    assert is_instance_of(info, KeyError, AxonError)
    assert not is_instance_of(info, ConfigError)
