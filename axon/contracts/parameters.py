"""The named arguments of a tool or a script: their types, defaults and documentation."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter as Declared
from typing import Annotated, Any, NotRequired, Required, get_type_hints, is_typeddict

from msgspec import Struct

from axon.contracts.validator import Schema, ValidationError, Validator
from axon.core.errors import ConfigError, clip, suggest
from axon.core.json import to_jsonable

REQUIRED = Declared.empty
OWNERS_DEFAULT = object()  # A default that only the function or class itself can make.


class Parameter(Struct, frozen=True):
    name: str
    shape: Validator
    default: Any
    make_default: Callable[[], object] | None = None

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


class Parameters:
    """Read from a function's signature, or from the fields of a dataclass, TypedDict, Struct or model."""

    def __init__(self, owner: Any = None) -> None:
        self._doc = (inspect.getdoc(owner) if owner else None) or ""
        self._signature = _signature(owner)
        declared = self._signature.parameters.values()
        self._by_keyword = all(p.kind not in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in declared)
        self._rest = next((p for p in declared if p.kind is p.VAR_KEYWORD), None)
        hints = _hints(owner, declared) if declared else {}
        self.named = {p.name: _parameter(p, hints) for p in declared if p is not self._rest}
        self._other = _parameter(self._rest, hints) if self._rest else None

    def describe(self, doc: str, schema: Schema) -> None:
        """For a function of `**arguments` whose arguments another program has described, and which checks them."""
        vars(self).update(docs=(doc, {}), schema={"type": "object", "properties": {}} | schema)
        for name, field in self.schema["properties"].items():
            vars(shape := Validator(Any))["schema"] = field = field if isinstance(field, dict) else {}
            self.named[name] = Parameter(
                name, shape, REQUIRED if name in schema.get("required", ()) else OWNERS_DEFAULT
            )
            self.docs[1][name] = str(field.get("description", ""))

    def name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """The arguments of a Python call, all by name."""
        try:
            given = dict(self._signature.bind_partial(*args).arguments) if args else {}
        except TypeError as error:
            raise ValidationError(str(error)) from None
        if twice := given.keys() & kwargs.keys():
            raise ValidationError(f"argument {twice.pop()!r} is given twice")
        return {**given, **kwargs}

    def validate(self, given: Mapping[str, object], label: Callable[[str], str] = repr) -> dict[str, Any]:
        """`given` converted, with the defaults added. `label` spells an argument's name in an error."""
        values = {}
        for name, value in given.items():
            parameter = self.named.get(name, self._other)
            if parameter is None:
                remedy = suggest(str(name), self.named) if self.named else "It takes none."
                raise ValidationError(f"unknown argument {label(name)}. {remedy}")
            try:
                parameter.shape.forbid_unknown_fields(value)
                values[name] = parameter.shape.convert(value)
            except ValidationError as error:
                # Models write null for an argument that they mean to leave out.
                if value is not None or parameter.required:
                    raise ValidationError(f"{label(name)} cannot be {clip(repr(value), 80)}: {error}") from None
        for name, parameter in self.named.items():
            if name in values:
                continue
            if parameter.required:
                missing = [p.name for p in self.named.values() if p.required and p.name not in values]
                raise ValidationError(f"missing argument {', '.join(map(label, missing))}")
            if parameter.make_default:
                values[name] = parameter.make_default()
            elif parameter.default is not OWNERS_DEFAULT:
                values[name] = parameter.default
        return values

    def spread(self, values: dict[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Validated values as the positional and keyword arguments of a call."""
        if self._by_keyword:
            return (), values
        bound = self._signature.bind_partial()
        bound.arguments.update({name: values[name] for name in self.named})
        return bound.args, bound.kwargs | {name: values[name] for name in values.keys() - self.named.keys()}

    @cached_property
    def docs(self) -> tuple[str, dict[str, str]]:
        """The docstring's prose, and what it says of each argument, in any of the common styles."""
        if "\n" not in self._doc or not any(name in self._doc for name in self.named):
            return self._doc, {}
        from docstring_parser import DocstringStyle, parse

        # Left to itself, it tries every style. Without the line break, a heading on the first line loses its block.
        is_google = re.search(r"^Args:\n +\w+:[^\n]*(\n +\w+:[^\n]*)*\Z", self._doc, re.MULTILINE)
        parsed = parse(f"\n{self._doc}", DocstringStyle.GOOGLE if is_google else DocstringStyle.AUTO)
        if not parsed.params:
            return self._doc, {}
        prose = [parsed.short_description, parsed.long_description]
        if parsed.returns and parsed.returns.description:
            prose.append(f"Returns: {parsed.returns.description}")
        notes = {note.arg_name: note.description for note in parsed.params if note.description}
        return "\n\n".join(filter(None, prose)), notes

    @cached_property
    def schema(self) -> Schema:
        properties = {}
        for name, parameter in self.named.items():
            try:
                schema = properties[name] = dict(parameter.shape.schema)
            except ConfigError as error:
                raise ConfigError(f"argument {name!r}: {error}") from None
            if note := self.docs[1].get(name):
                schema["description"] = note
            if not any(parameter.default is mark for mark in (REQUIRED, OWNERS_DEFAULT, None)):
                schema["default"] = to_jsonable(parameter.default)
        required = [name for name, parameter in self.named.items() if parameter.required]
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def evaluate(function: Any, written: dict[str, Any]) -> dict[str, Any]:
    names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    return get_type_hints(type("Hints", (), {"__annotations__": written}), names, {}, include_extras=True)


def _signature(owner: Any) -> inspect.Signature:
    if owner is None:
        return inspect.Signature()
    if not is_typeddict(owner):
        return inspect.signature(owner)
    defaults = dict.fromkeys(owner.__optional_keys__, OWNERS_DEFAULT)
    return inspect.Signature(
        [Declared(key, Declared.KEYWORD_ONLY, default=defaults.get(key, REQUIRED)) for key in _hints(owner)]
    )


def _hints(owner: Any, declared: Iterable[Declared] = ()) -> dict[str, Any]:
    """The arguments' annotations, evaluated. The return type may name what only a type checker imports."""
    try:
        if hasattr(owner, "model_fields"):
            return {f.alias or name: Annotated[f.annotation, f] for name, f in owner.model_fields.items()}
        if is_typeddict(owner):
            marked = get_type_hints(owner, include_extras=True)
            return {key: _unmark(hint) for key, hint in marked.items()}
        if isinstance(owner, type):
            return get_type_hints(owner, include_extras=True)
        return evaluate(owner, {p.name: p.annotation for p in declared if p.annotation is not p.empty})
    except NameError as error:
        raise ConfigError(f"an annotation cannot be read: {error}. Import that name at run time") from None


def _unmark(hint: Any) -> Any:
    return hint.__args__[0] if getattr(hint, "__origin__", None) in (Required, NotRequired) else hint


_COMMON: dict[str, Validator] = {}


def _shape(kind: Any) -> Validator:
    """One that is made of Python's own types, such as `list[str] | None`, is built once."""
    if "." in (text := repr(kind)):
        return Validator(kind)
    return _COMMON.get(text) or _COMMON.setdefault(text, Validator(kind))


def _parameter(declared: Declared, hints: Mapping[str, Any]) -> Parameter:
    kind, default = hints.get(declared.name, Any), declared.default
    make_default = None
    if declared.kind is declared.VAR_POSITIONAL:
        kind, default = list[kind], ()  # type: ignore[valid-type]
    elif type(default).__name__ == "FieldInfo":  # count: int = Field(5, gt=0)
        kind, make_default = Annotated[kind, default], default.default_factory
        default = REQUIRED if default.is_required() else OWNERS_DEFAULT if make_default else default.default
    elif repr(default) == "<factory>":  # How dataclasses, msgspec and pydantic all show a default_factory.
        default = OWNERS_DEFAULT
    elif kind is Any and isinstance(default, bool):
        kind = bool
    return Parameter(declared.name, _shape(kind), default, make_default)
