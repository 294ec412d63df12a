"""The typed arguments of a command tool, and the words of a command line that their values become."""

import re
from collections.abc import Mapping
from inspect import Parameter
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from axon.contracts.tool import Access
from axon.contracts.validator import ValidationError, Validator
from axon.core.errors import ConfigError, ToolError, clip

_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool, "path": Path}


class Argument(Struct, frozen=True):
    """One argument of a command, as its TOML table describes it."""

    type: Literal["string", "integer", "number", "boolean", "path"] | None = None
    description: str = ""
    default: Any = None
    required: bool | None = None
    flag: str | None = None
    positional: bool = False
    stdin: bool = False
    repeated: bool = False
    choices: tuple[str | int, ...] = ()
    pattern: str | None = None
    min: int | float | None = None
    max: int | float | None = None
    access: Access | None = None

    def with_defaults(self, key: str, place: str) -> "Argument":
        """A copy with all that the file left out filled in. Raises `ConfigError` for what makes no sense."""
        repeated = self.repeated or isinstance(self.default, list)
        required = self.required
        if required is None:
            required = (self.positional or self.stdin) and self.default is None and not repeated
        dashes = "--" if len(key) > 1 else "-"
        filled = replace(
            self,
            type=self.type or self._guess_type(),
            repeated=repeated,
            required=required,
            flag=self.flag or dashes + key.replace("_", "-"),
        )
        problem = self._find_contradiction(key, filled)
        if not problem:
            try:
                return replace(filled, default=filled._converted_default())
            except ValidationError as error:
                problem = f"its default does not fit: {error}"
            except (re.error, ValueError, TypeError) as error:
                problem = (
                    f"`pattern` is a regular expression for a string, and `min` and `max` are for numbers: {error}"
                )
        raise ConfigError(f"{place}: argument {key!r}: {problem}.")

    def _guess_type(self) -> Any:
        """The name of the type that its default or its choices have."""
        defaults = self.default if isinstance(self.default, list) else [self.default]
        for sample in [*defaults, *self.choices]:
            for name, kind in _TYPES.items():
                if type(sample) is kind:
                    return name
        return "string"

    def _find_contradiction(self, key: str, filled: "Argument") -> str | None:
        if not re.fullmatch(r"[^\W\d][\w-]*", key):
            return "its name must start with a letter. Put the program's spelling in `flag`"
        if [self.positional, self.stdin, bool(self.flag)].count(True) > 1:
            return "keep one of `flag`, `positional` and `stdin`"
        if filled.type == "boolean" and (self.positional or self.stdin or filled.repeated):
            return "a boolean is a flag that is there or not, so it cannot be positional or repeated"
        if self.stdin and (filled.type != "string" or filled.repeated):
            return "`stdin` takes one string"
        if filled.required and self.default is not None:
            return "it cannot be required, and have a default too"
        return None

    def _converted_default(self) -> Any:
        validator = Validator(self._annotation())  # Even with no default, this checks the constraints.
        return None if self.default is None else validator.convert(self.default)

    def parameter(self, name: str) -> Parameter:
        """The argument as a parameter of a Python function."""
        default = Parameter.empty if self.required else self._value_if_omitted()
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=self._annotation())

    def _value_if_omitted(self) -> Any:
        return False if self.default is None and self.type == "boolean" else self.default

    def _annotation(self) -> Any:
        kind = Literal[self.choices] if self.choices else _TYPES[str(self.type)]
        if (self.pattern, self.min, self.max) != (None, None, None):
            suitable_types = ("string",) if self.pattern else ("integer", "number")
            if self.choices or self.type not in suitable_types:
                raise TypeError("they do not go with this type, or with `choices`")
            limits: Any = {"pattern": self.pattern, "ge": self.min, "le": self.max}
            kind = Annotated[kind, Meta(**limits)]
        if self.repeated:
            kind = Annotated[list[kind], Meta(min_length=1)] if self.required else list[kind]  # type: ignore[valid-type]
        if self._value_if_omitted() is None and not self.required:
            kind = kind | None
        if self.description:
            kind = Annotated[kind, Meta(description=self.description)]
        return kind


def to_words(
    tool: str,
    arguments: Mapping[str, Argument],
    values: Mapping[str, Any],
    *,
    add_separator: bool = False,
    follows_separator: bool = False,
) -> list[str]:
    """The words for a call's values: flags, and then positionals.

    Args:
        add_separator: Put `--` between the two.
        follows_separator: The command's own words already have a `--`.
    """
    flags: list[str] = []
    positionals: list[str] = []
    omitted = None  # The first positional that was left out, whose place a later one would take.
    for name, argument in arguments.items():
        given = _given_values(tool, name, argument, values[name])
        if argument.positional:
            if given and omitted:
                raise ToolError(f"Bad call to {tool}: {name!r} would be taken for {omitted!r}. Give that one too.")
            if not given and not argument.repeated:
                omitted = omitted or name
            words = [str(value) for value in given]
            if not (add_separator or follows_separator):
                _refuse_options(tool, name, words)
            positionals += words
        elif not argument.stdin:
            for value in given:
                flags += _flag_words(str(argument.flag), value)
    if add_separator and positionals:
        return [*flags, "--", *positionals]
    return [*flags, *positionals]


def _given_values(tool: str, name: str, argument: Argument, value: Any) -> list[object]:
    """The values of one argument that go on the command line. None and False leave it out."""
    values = value if argument.repeated else [value]
    given: list[object] = []
    for each in values or ():
        if each is None or each is False:
            continue
        if "\0" in str(each) or (isinstance(each, float) and not isfinite(each)):
            raise ToolError(
                f"Bad call to {tool}: {name!r} cannot be {clip(repr(each), 80)}, which no program can take."
            )
        given.append(str(each).removesuffix(".0") if isinstance(each, float) else each)
    return given


def _refuse_options(tool: str, name: str, words: list[str]) -> None:
    for word in words:
        if word.startswith("-"):
            raise ToolError(
                f"Bad call to {tool}: {name!r} cannot be {clip(word, 80)!r}, as the program would take "
                "it for an option. If the program knows `--`, set separator = true for this command."
            )


def _flag_words(flag: str, value: object) -> list[str]:
    """A flag and its value. One that starts with `-` shares the flag's word, so it cannot be read as an option."""
    if value is True:
        return [flag]
    text = str(value)
    if flag.endswith("="):
        return [flag + text]
    if not text.startswith("-"):
        return [flag, text]
    is_short_flag = re.fullmatch(r"-[^-]", flag)
    return [flag + text] if is_short_flag else [f"{flag}={text}"]
