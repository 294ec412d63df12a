"""A value's form: JSON that says what type each part has.

A scalar stands for itself, and an object for a dict with text keys. An array is a tag, followed by the parts of
what the tag names: `["tuple", 1, 2]`. Text always stays text, so that the log can mask the secrets in it.
"""

import math
import operator
import re
from collections.abc import Iterable
from enum import Enum, Flag
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from axon.runs.durable.values import records
from axon.runs.durable.values.classes import ClassFinder, class_name, display_name
from axon.runs.durable.values.problems import BadPart, Unstorable
from axon.runs.durable.values.sets import OrderedFrozenSet, OrderedSet
from axon.runs.durable.values.standard import CODEC_BY_TAG, codec_for

MAX_DEPTH = 100
COLLECTION_TAGS: dict[type, str] = {
    list: "list",
    tuple: "tuple",
    set: "set",
    OrderedSet: "set",
    frozenset: "frozenset",
    OrderedFrozenSet: "frozenset",
}
_COLLECTIONS = {"list": list, "tuple": tuple, "set": OrderedSet, "frozenset": OrderedFrozenSet}
_SURROGATE = re.compile("([\ud800-\udfff])")


def is_json_scalar(value: Any) -> bool:
    """Whether JSON holds this value exactly."""
    kind = type(value)
    if kind is str:
        return bool(value.isascii()) or not _SURROGATE.search(value)
    if kind is int:
        return bool(-(2**63) <= value < 2**63)
    if kind is float:
        return math.isfinite(value)
    return value is None or kind is bool


class FormWriter:
    """Turns values into forms. It raises `BadPart` for one that could not be loaded again."""

    def __init__(self, classes: ClassFinder) -> None:
        self.classes = classes
        self._open: set[int] = set()  # The ids of the values that are being written.

    def write(self, value: Any, step: str = "") -> Any:
        """`step` leads to the value from the one that holds it, as `.name` does."""
        if is_json_scalar(value):
            return value
        try:
            if id(value) in self._open:
                raise BadPart("contains itself, so it cannot be stored")
            if len(self._open) >= MAX_DEPTH:
                raise BadPart(f"is nested more than {MAX_DEPTH} levels deep, so it cannot be stored")
            self._open.add(id(value))
            try:
                return self._write_tagged(value)
            finally:
                self._open.remove(id(value))
        except BadPart as bad:
            bad.path = step + bad.path
            raise

    def write_other(self, value: Any) -> Any:
        """The form of a value of no known kind."""
        raise BadPart(f"is of the type `{display_name(type(value))}`, which cannot be stored")

    def _write_tagged(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return self._write_dict(value)
        if kind in COLLECTION_TAGS:
            return [COLLECTION_TAGS[kind], *[self.write(item, f"[{index}]") for index, item in enumerate(value)]]
        if kind is str:
            pieces = _SURROGATE.split(value)
            return ["str", *[ord(piece) if index % 2 else piece for index, piece in enumerate(pieces)]]
        if kind is int:
            return ["int", hex(value)]  # Python limits the length of a decimal number.
        if kind is float:
            return ["float", repr(value)]
        if kind is bytes:
            return _write_bytes(value)
        if codec := codec_for(kind):
            return [codec.tag, *self._write_parts(codec.split(value))]
        if isinstance(value, Flag):
            return ["flag", self._write_class(kind), self.write(value.value)]
        if isinstance(value, Enum):
            return self._write_member(value)
        if layout := records.layout_of(kind):
            return self._write_record(value, layout)
        return self.write_other(value)

    def _write_dict(self, value: dict[Any, Any]) -> Any:
        if all(type(key) is str and is_json_scalar(key) for key in value):
            return {key: self.write(item, f"[{key!r}]") for key, item in value.items()}
        pairs = []
        for index, (key, item) in enumerate(value.items()):
            step = f"[{key!r}]" if is_json_scalar(key) else f".values()[{index}]"
            pairs.append([self.write(key, f".keys()[{index}]"), self.write(item, step)])
        return ["dict", *pairs]

    def _write_parts(self, parts: Iterable[Any]) -> list[Any]:
        return [self.write(part) for part in parts]

    def _write_member(self, member: Enum) -> Any:
        kind = type(member)
        if kind.__members__.get(member.name) is not member:
            raise BadPart(f"is not a declared member of `{display_name(kind)}`, so it cannot be stored")
        return ["enum", self._write_class(kind), member.name]

    def _write_record(self, value: Any, layout: records.Layout) -> Any:
        kind = type(value)
        state = records.take_apart(value, layout)
        fields = {
            name: ["absent"] if field is records.ABSENT else self.write(field, f".{name}")
            for name, field in state.fields.items()
        }
        attributes = {}
        for name, attribute in state.attributes.items():
            try:
                attributes[name] = self.write(attribute, f".{name}")
            except BadPart:
                if not records.is_cache(kind, name):
                    raise
        return ["record", self._write_class(kind), fields, attributes, self.write(state.content)]

    def _write_class(self, kind: Any) -> Any:
        """A class's name. A generic pydantic model is a class that is made on demand, so it is stored as a recipe."""
        generic = getattr(kind, "__pydantic_generic_metadata__", None)
        name = class_name(kind)
        if self.classes.find(name) is kind and not (generic and generic["origin"]):
            return name
        if generic and generic["origin"]:
            return self._write_generic(kind, generic["origin"], generic["args"])
        raise BadPart(
            f"is of the class `{display_name(kind)}`, which a replay could not find "
            "(define it at the top level of a file)"
        )

    def _write_generic(self, kind: type, origin: type, arguments: Iterable[Any]) -> Any:
        try:
            return ["generic", self._write_class(origin), *map(self._write_hint, arguments)]
        except BadPart:
            if self.classes.find(class_name(kind)) is kind:
                return class_name(kind)
            raise

    def _write_hint(self, hint: Any) -> Any:
        origin = get_origin(hint)
        if hint is None or hint is NoneType:
            return None
        if hint is ...:
            return ["..."]
        if origin is Literal:
            return ["literal", *self._write_parts(get_args(hint))]
        if origin in (Union, UnionType):
            return ["union", *map(self._write_hint, get_args(hint))]
        if not isinstance(origin or hint, type):
            raise BadPart(f"has the type argument `{hint}`, which cannot be stored")
        if origin:
            return ["generic", self._write_class(origin), *map(self._write_hint, get_args(hint))]
        return self._write_class(hint)


def _write_bytes(value: bytes) -> list[str]:
    try:
        return ["bytes", value.decode(), "utf-8"]
    except UnicodeDecodeError:
        return ["bytes", value.decode("latin-1"), "latin-1"]


class FormReader:
    """Turns forms into new values. It raises `Unstorable` if a class is gone or no longer fits."""

    def __init__(self, classes: ClassFinder) -> None:
        self.classes = classes

    def read(self, form: Any) -> Any:
        if isinstance(form, dict):
            return {key: self.read(item) for key, item in form.items()}
        if not isinstance(form, list):
            return form
        tag, *parts = form
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag]([self.read(part) for part in parts])
        if tag in CODEC_BY_TAG:
            return CODEC_BY_TAG[tag].build([self.read(part) for part in parts])
        match form:
            case ["dict", *pairs]:
                return {self.read(key): self.read(item) for key, item in pairs}
            case ["str", *pieces]:
                return "".join(piece if isinstance(piece, str) else chr(piece) for piece in pieces)
            case ["int", digits]:
                return int(digits, 16)
            case ["float", text]:
                return float(text)
            case ["bytes", text, "utf-8" | "latin-1" as encoding]:
                return text.encode(encoding)
            case ["absent"]:
                return records.ABSENT
            case ["flag", name, bits]:
                return self._read_enum(name)(self.read(bits))
            case ["enum", name, member]:
                return self._read_member(name, member)
            case ["record", name, fields, attributes, content]:
                state = records.State(self.read(fields), self.read(attributes), self.read(content))
                return records.put_together(self._read_hint(name), state)
        return self.read_other(form)

    def read_other(self, form: list[Any]) -> Any:
        """The value of a form with no known tag."""
        raise Unstorable(f"the value is stored as {form[0]!r}, which this version of Axon does not know")

    def _read_enum(self, name: str) -> type[Enum]:
        kind = self._read_class(name)
        if not issubclass(kind, Enum):
            raise Unstorable(f"the class `{display_name(kind)}` is no longer an enum")
        return kind

    def _read_member(self, name: str, member: str) -> Enum:
        kind = self._read_enum(name)
        if member not in kind.__members__:
            raise Unstorable(f"the enum `{display_name(kind)}` no longer has the member `{member}`")
        return kind.__members__[member]

    def _read_class(self, name: str) -> type:
        kind = self.classes.find(name)
        if kind is None:
            module, _, qualified_name = name.partition(":")
            raise Unstorable(
                f"the class `{qualified_name}` of `{module}` is not loaded "
                "(import it at the top of the script, or restore it if it was renamed or moved)"
            )
        return kind

    def _read_hint(self, form: Any) -> Any:
        match form:
            case None:
                return None
            case ["..."]:
                return ...
            case ["literal", *values]:
                return Literal[tuple(map(self.read, values))]
            case ["union", *members]:
                return reduce(operator.or_, map(self._read_hint, members))
            case ["generic", origin, *arguments]:
                generic: Any = self._read_class(origin)
                return generic[tuple(map(self._read_hint, arguments))]
        return self._read_class(form)
