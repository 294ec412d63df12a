"""How a model's code spells tools: with dots, as scripts do. A tool's alias, such as `kanban__list`, works too."""

import builtins
from collections import Counter
from collections.abc import Iterator, Mapping
from keyword import iskeyword

from axon.contracts.tool import Tool


class Spellings:
    """The names that code may call the tools by, which are given by their aliases."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        dotted = {alias: _dotted_names(tool, tools) for alias, tool in tools.items()}
        uses = Counter(name for names in dotted.values() for name in names)
        self.namespaces = {prefix for name in uses for prefix in _prefixes(name)}
        self.aliases = {alias: alias for alias in tools}  # By each spelling.
        self.shown: dict[str, str] = {}  # By alias, the spelling that the model is told of.
        for alias, tool in tools.items():
            free = [name for name in dotted[alias] if uses[name] == 1 and name not in self.namespaces]
            self.aliases |= dict.fromkeys(free, alias)
            self.shown[alias] = free[0] if free and alias != tool.name else alias


def _dotted_names(tool: Tool, functions: Mapping[str, Tool]) -> list[str]:
    """Its name and its id, as far as Python can spell them, and no function has their first part."""
    names = []
    for written in dict.fromkeys((tool.name, tool.id)):
        name = written.replace("-", "_")
        head, *rest = parts = name.split(".")
        is_spellable = all(part.isidentifier() and not iskeyword(part) and part[0] != "_" for part in parts)
        if rest and is_spellable and head not in functions and not hasattr(builtins, head):
            names.append(name)
    return names


def _prefixes(name: str) -> Iterator[str]:
    while name := name.rpartition(".")[0]:
        yield name
