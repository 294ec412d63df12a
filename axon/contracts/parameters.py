"""The named arguments of a tool or a script: their types, defaults and documentation."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter as Declared
from typing import Annotated, Any, NamedTuple, NotRequired, Required, get_type_hints, is_typeddict

from msgspec import Struct

from axon.contracts.validator import Schema, ValidationError, Validator, validator_for
from axon.core.errors import ConfigError, clip, suggest
from axon.core.json import to_jsonable
from axon.core.tables import is_instance

REQUIRED = Declared.empty
OWNERS_DEFAULT = object()  # A default that only the function or class itself can make.


class Parameter(Struct, frozen=True):
    """One named argument. Its `default` is a value, `REQUIRED` or `OWNERS_DEFAULT`."""

    name: str
    shape: Validator
    default: Any
    make_default: Callable[[], object] | None = None

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


class Docs(NamedTuple):
    """A docstring, split into its prose and what it says of each argument."""

    description: str
    arguments: dict[str, str]


class Parameters:
    """The parameters of a function, or the fields of a dataclass, TypedDict, Struct or model, which is their owner."""

    def __init__(self, owner: Any = None) -> None:
        self._docstring = ""
        if owner:
            self._docstring = inspect.getdoc(owner) or ""
        self._signature = _signature(owner)
        self._given_schema: Schema | None = None
        self._docs: Docs | None = None
        self.named: dict[str, Parameter] = {}
        self._kwargs: Parameter | None = None  # It takes every other name.

        declared = self._signature.parameters.values()
        self._all_by_keyword = all(each.kind not in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in declared)
        hints = _hints(owner, declared) if declared else {}
        for each in declared:
            if each.kind is each.VAR_KEYWORD:
                self._kwargs = _parameter(each, hints)
            else:
                self.named[each.name] = _parameter(each, hints)

    def describe(self, doc: str, schema: Schema) -> None:
        """Takes the documentation and the schema from another program, such as an MCP server, which checks them.

        It is for a function of `**arguments`, before its `schema` is first read.
        """
        self._given_schema = {"type": "object", "properties": {}} | schema
        self._docs = Docs(doc, {})
        for name, written in schema.get("properties", {}).items():
            field = written if isinstance(written, dict) else {}  # JSON Schema also allows `true` here.
            default = REQUIRED if name in schema.get("required", ()) else OWNERS_DEFAULT
            self.named[name] = Parameter(name, Validator(Any, field), default)
            self._docs.arguments[name] = str(field.get("description", ""))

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
        values = self._convert(given, label)
        self._add_defaults(values, label)
        return values

    def _convert(self, given: Mapping[str, object], label: Callable[[str], str]) -> dict[str, Any]:
        values = {}
        for name, value in given.items():
            parameter = self.named.get(name, self._kwargs)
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
        return values

    def _add_defaults(self, values: dict[str, Any], label: Callable[[str], str]) -> None:
        for name, parameter in self.named.items():
            if name in values:
                continue
            if parameter.required:
                missing = [each.name for each in self.named.values() if each.required and each.name not in values]
                raise ValidationError(f"missing argument {', '.join(map(label, missing))}")
            if parameter.make_default:
                values[name] = parameter.make_default()
            elif parameter.default is not OWNERS_DEFAULT:
                values[name] = parameter.default

    def spread(self, values: dict[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Validated values as the positional and keyword arguments of a call."""
        if self._all_by_keyword:
            return (), values
        bound = self._signature.bind_partial()
        bound.arguments.update({name: values[name] for name in self.named})
        others = {name: values[name] for name in values.keys() - self.named.keys()}
        return bound.args, bound.kwargs | others

    @property
    def docs(self) -> Docs:
        if self._docs is None:
            self._docs = _parse_docstring(self._docstring, self.named)
        return self._docs

    @cached_property
    def schema(self) -> Schema:
        """The JSON Schema of an object that holds the arguments. An optional one with no JSON form is left out."""
        if self._given_schema is not None:
            return self._given_schema
        properties = {}
        for name, parameter in self.named.items():
            try:
                properties[name] = self._schema_of(parameter)
            except ConfigError:
                if parameter.required:
                    raise
        schema: Schema = {"type": "object", "properties": properties}
        if required := [name for name, parameter in self.named.items() if parameter.required]:
            schema["required"] = required
        return schema

    def _schema_of(self, parameter: Parameter) -> Schema:
        try:
            schema = dict(parameter.shape.schema)
        except ConfigError as error:
            raise ConfigError(f"argument {parameter.name!r}: {error}") from None
        if description := self.docs.arguments.get(parameter.name):
            schema["description"] = description
        default = parameter.default
        if default is not REQUIRED and default is not OWNERS_DEFAULT and default is not None:
            schema["default"] = to_jsonable(default)
        return schema


def evaluate(function: Any, written: dict[str, Any]) -> dict[str, Any]:
    """The types that some of a function's annotations stand for, looked up in its globals."""
    function = getattr(function, "func", function)  # It may be a `partial`.
    names = getattr(inspect.unwrap(function), "__globals__", {})
    holder = type("Hints", (), {"__annotations__": written})
    return get_type_hints(holder, names, {}, include_extras=True)


def _parse_docstring(docstring: str, names: Iterable[str]) -> Docs:
    """Reads a docstring in any of the common styles. The parser is only imported if an argument may be described."""
    if "\n" not in docstring or not any(name in docstring for name in names):
        return Docs(docstring, {})
    from docstring_parser import DocstringStyle, parse

    # Left to itself, the parser tries every style, which is slow.
    is_google = re.search(r"^Args:\n +\w+:[^\n]*(\n +\w+:[^\n]*)*\Z", docstring, re.MULTILINE)
    style = DocstringStyle.GOOGLE if is_google else DocstringStyle.AUTO
    parsed = parse(f"\n{docstring}", style)  # Without the line break, a heading on the first line loses its block.
    if not parsed.params:
        return Docs(docstring, {})
    prose = [parsed.short_description, parsed.long_description]
    if parsed.returns and parsed.returns.description:
        prose.append(f"Returns: {parsed.returns.description}")
    arguments = {param.arg_name: param.description for param in parsed.params if param.description}
    return Docs("\n\n".join(filter(None, prose)), arguments)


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
    """The arguments' types. The return type is left out, as it may name what only a type checker imports."""
    try:
        if hasattr(owner, "model_fields"):
            fields = owner.model_fields
            return {field.alias or name: Annotated[field.annotation, field] for name, field in fields.items()}
        if is_typeddict(owner):
            hints = get_type_hints(owner, include_extras=True)
            return {key: _without_required(hint) for key, hint in hints.items()}
        if isinstance(owner, type):
            return get_type_hints(owner, include_extras=True)
        written = {each.name: each.annotation for each in declared if each.annotation is not each.empty}
        return evaluate(owner, written)
    except NameError as error:
        raise ConfigError(f"an annotation cannot be read: {error}. Import that name at run time") from None


def _without_required(hint: Any) -> Any:
    """The type inside a TypedDict's `Required[...]` or `NotRequired[...]`."""
    return hint.__args__[0] if getattr(hint, "__origin__", None) in (Required, NotRequired) else hint


def _parameter(declared: Declared, hints: Mapping[str, Any]) -> Parameter:
    kind = hints.get(declared.name, Any)
    default = declared.default
    if declared.kind is declared.VAR_POSITIONAL:
        kind = list[kind]  # type: ignore[valid-type]
        default = ()
    elif is_instance(default, "pydantic.fields", "FieldInfo"):
        return _from_pydantic_field(declared.name, kind, default)
    elif repr(default) == "<factory>":  # This is how dataclasses, msgspec and pydantic all show a default_factory.
        default = OWNERS_DEFAULT
    elif kind is Any and isinstance(default, bool):
        kind = bool
    return Parameter(declared.name, validator_for(kind), default)


def _from_pydantic_field(name: str, kind: Any, field: Any) -> Parameter:
    """A parameter that is written as `count: int = Field(5, gt=0)`."""
    if field.is_required():
        default: Any = REQUIRED
    elif field.default_factory:
        default = OWNERS_DEFAULT
    else:
        default = field.default
    return Parameter(name, Validator(Annotated[kind, field]), default, make_default=field.default_factory)
