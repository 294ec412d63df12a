"""The typed arguments of a command tool, and the words of a command line that their values become."""

import re
from collections.abc import Iterator, Mapping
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

    def settled(self, key: str, place: str) -> "Argument":
        """With all that the file left out filled in. Raises for what makes no sense."""
        repeated = self.repeated or isinstance(self.default, list)
        samples = [*(self.default if isinstance(self.default, list) else [self.default]), *self.choices]
        guess: Any = next((name for sample in samples for name, kind in _TYPES.items() if type(sample) is kind), None)
        needed = (self.positional or self.stdin) and self.default is None and not repeated
        settled = replace(
            self,
            type=self.type or guess or "string",
            repeated=repeated,
            required=needed if self.required is None else self.required,
            flag=self.flag or f"{'--' if len(key) > 1 else '-'}{key.replace('_', '-')}",
        )
        fault = None
        if not re.fullmatch(r"[^\W\d][\w-]*", key):
            fault = "its name must start with a letter. Put the program's spelling in `flag`"
        elif self.positional + self.stdin + bool(self.flag) > 1:
            fault = "keep one of `flag`, `positional` and `stdin`"
        elif settled.type == "boolean" and (self.positional or self.stdin or repeated):
            fault = "a boolean is a flag that is there or not, so it cannot be positional or repeated"
        elif self.stdin and (settled.type != "string" or repeated):
            fault = "`stdin` takes one string"
        elif settled.required and self.default is not None:
            fault = "it cannot be required, and have a default too"
        try:
            shape = Validator(settled.parameter("checked").annotation)
            default = None if self.default is None else shape.convert(self.default)
        except ValidationError as error:
            fault = fault or f"its default does not fit: {error}"
        except (re.error, ValueError, TypeError) as error:
            fault = (
                fault or f"`pattern` is a regular expression for a string, and `min` and `max` are for numbers: {error}"
            )
        if fault:
            raise ConfigError(f"{place}: argument {key!r}: {fault}.")
        return replace(settled, default=default)

    def parameter(self, name: str) -> Parameter:
        kind = Literal[self.choices] if self.choices else _TYPES[str(self.type)]
        if (self.pattern, self.min, self.max) != (None, None, None):
            if self.choices or self.type not in (("string",) if self.pattern else ("integer", "number")):
                raise TypeError("they do not go with this type, or with `choices`")
            limits: Any = {"pattern": self.pattern, "ge": self.min, "le": self.max}
            kind = Annotated[kind, Meta(**limits)]
        if self.repeated:
            kind = Annotated[list[kind], Meta(min_length=1)] if self.required else list[kind]  # type: ignore[valid-type]
        default = False if self.default is None and self.type == "boolean" else self.default
        if default is None and not self.required:
            kind = kind | None
        if self.description:
            kind = Annotated[kind, Meta(description=self.description)]
        default = Parameter.empty if self.required else default
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind)


def to_words(
    tool: str, arguments: Mapping[str, Argument], values: Mapping[str, Any], separator: bool, separated: bool
) -> list[str]:
    """Flags, and then positionals. With `separator` a `--` goes between them, and with `separated` one has gone."""
    flags: list[str] = []
    positionals: list[str] = []
    skipped = None
    for name, argument in arguments.items():
        given = values[name] if argument.repeated else [values[name]]
        given = [_spelled(tool, name, value) for value in given or () if value is not None and value is not False]
        if argument.positional:
            if given and skipped:
                raise ToolError(f"Bad call to {tool}: {name!r} would be taken for {skipped!r}. Give that one too.")
            skipped = skipped or (None if given or argument.repeated else name)
            for text in map(str, given):
                if text.startswith("-") and not (separator or separated):
                    raise ToolError(
                        f"Bad call to {tool}: {name!r} cannot be {clip(text, 80)!r}, as the program would take "
                        "it for an option. If the program knows `--`, set separator = true for this command."
                    )
                positionals.append(text)
        elif not argument.stdin:
            flags += (word for value in given for word in _flagged(str(argument.flag), value))
    return [*flags, *["--"] * bool(separator and positionals), *positionals]


def _spelled(tool: str, name: str, value: object) -> object:
    if "\0" in str(value) or (isinstance(value, float) and not isfinite(value)):
        raise ToolError(f"Bad call to {tool}: {name!r} cannot be {clip(repr(value), 80)}, which no program can take.")
    return str(value).removesuffix(".0") if isinstance(value, float) else value


def _flagged(flag: str, value: object) -> Iterator[str]:
    """A value that starts with `-` shares its flag's word, so no program can read it as an option of its own."""
    if value is True:
        yield flag
    elif flag.endswith("=") or (str(value).startswith("-") and re.fullmatch(r"-[^-]", flag)):
        yield f"{flag}{value}"
    elif str(value).startswith("-"):
        yield f"{flag}={value}"
    else:
        yield from (flag, str(value))
