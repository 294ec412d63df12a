"""Axon's handler for python-frontmatter. Importing YAML is slow, so this loads only for a file that has a header."""

import re
from typing import Any

import yaml
from frontmatter.default_handlers import YAMLHandler

# Only what is written back the same is a number or a truth value. YAML would make 750 of 12:30, and False of no.
_SCALARS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "null|~|",
    "int": "0|-?[1-9][0-9]{0,99}",
    "float": r"-?(0|[1-9][0-9]{0,7})\.([0-9]{0,6}[1-9]|0)",
}


class InvalidYaml(Exception):
    """A header that cannot be read. `line` counts from 0, at the header's first line."""

    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason)
        self.line = line


class _Loader(yaml.SafeLoader):
    """A loader that keeps values as they were typed, and refuses aliases and repeated keys."""

    yaml_implicit_resolvers: Any = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{kind}", re.compile(f"({pattern})$")) for kind, pattern in _SCALARS.items()]
    }

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # A few lines of aliases can stand for gigabytes.
            event: Any = self.peek_event()  # type: ignore[no-untyped-call]
            raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=event.start_mark)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                name = str(key.value)
                if name in seen:
                    raise yaml.MarkedYAMLError(problem=f"{name[:80]!r} is there twice", problem_mark=key.start_mark)
                seen.add(name)
        return super().construct_mapping(node, deep)


class Handler(YAMLHandler):
    """Splits a file at two lines of exactly `---`, and reads the header with our loader."""

    # The library's own boundary also takes longer rules and the blank lines below, which would shift line numbers.
    FM_BOUNDARY = re.compile(r"^---[^\S\n]*(?:\n|\Z)", re.MULTILINE)

    def load(self, fm: str, **kwargs: object) -> Any:
        try:
            return super().load(fm, Loader=_Loader)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            reason = getattr(error, "problem", None) or str(error).partition("\n")[0]
            mark = getattr(error, "problem_mark", None)
            raise InvalidYaml(reason, mark.line if mark else 0) from None
