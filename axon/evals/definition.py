"""An eval's file, `evals/NAME.py`: its cases, its `run`, its scorers and its fakes."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct

from axon.catalog.files import FileIndex, read_text
from axon.catalog.imports import load_module
from axon.core.errors import ConfigError, clip
from axon.core.json import to_jsonable
from axon.core.tracebacks import shorten
from axon.evals.cases import Case, identify, read_case_file
from axon.runtime.open_project import OpenProject

_SCORER_PREFIX = "score_"
_SCORER_ARGUMENTS = ("case", "output", "result")


class Scorer(Struct, frozen=True):
    """A `score_NAME` function. `arguments` says, for each of its parameters, which argument that takes."""

    function: Callable[..., Any]
    arguments: dict[str, str]

    @property
    def needs_result(self) -> bool:
        return "result" in self.arguments.values()

    def call(self, offered: Mapping[str, object]) -> Any:
        return self.function(**{parameter: offered[name] for parameter, name in self.arguments.items()})


def eval_files(project: OpenProject) -> FileIndex:
    return FileIndex(project.root / "evals", ".py", "eval", hidden=(".", "_"))


class Definition:
    """An eval's file, loaded. Each part is checked when it is first used."""

    def __init__(self, project: OpenProject, name: str) -> None:
        self.name = name.removeprefix("evals/").removesuffix(".py")
        self.path = eval_files(project).find(self.name)
        self._folder = project.root / "evals"
        self._place = shorten(self.path)
        self._names = load_module(self.path, project.globals)

    @cached_property
    def digest(self) -> str:
        """It changes with the code of the file or of a helper, and with any case."""
        helpers = sorted(self._folder.rglob("_*.py"))
        parts = [*map(read_text, (self.path, *helpers)), *(f"{case.id} {case.key}" for case in self.cases)]
        return sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:16]

    @property
    def case_file(self) -> Path | None:
        """None means that the cases are in the code."""
        given = self._names.get("CASES")
        return self.path.parent / given if isinstance(given, str | os.PathLike) else None

    @cached_property
    def cases(self) -> list[Case]:
        given = self._names.get("CASES")
        if self.case_file:
            cases = read_case_file(self.case_file)
        elif isinstance(given, list | tuple):
            cases = identify((f"{self._place}: CASES[{index}]", case) for index, case in enumerate(given))
        else:
            found = "it has no CASES" if given is None else f"CASES is a {type(given).__name__}"
            raise ConfigError(f'{self._place}: {found}. Write CASES = "{self.path.stem}.jsonl", or a list of dicts.')
        if not cases:
            raise ConfigError(f"{shorten(self.case_file or self.path)} has no cases. Add at least one.")
        return cases

    @cached_property
    def run(self) -> Callable[[dict[str, Any]], Any]:
        function: Any = self._names.get("run")
        try:
            inspect.signature(function).bind({})
        except (TypeError, ValueError):
            raise ConfigError(f"{self._place} needs `async def run(case)`, which returns a case's output.") from None
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            raise ConfigError(f"{self._place}: run cannot yield. Return the case's output.")
        return function  # type: ignore[no-any-return]

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        """By the name of their score, in the file's order."""
        scorers = {
            name.removeprefix(_SCORER_PREFIX): self._read_scorer(name, value)
            for name, value in self._names.items()
            if name.startswith(_SCORER_PREFIX) and callable(value)
        }
        if not scorers:
            raise ConfigError(
                f"{self._place} has no scorer. Add one, such as `def score_correct(case, output) -> bool`."
            )
        return scorers

    @property
    def uses_judge(self) -> bool:
        """Whether a scorer's own code names `axon.judge`."""
        codes = (getattr(scorer.function, "__code__", None) for scorer in self.scorers.values())
        return any(code and {"axon", "judge"} <= set(code.co_names) for code in codes)

    def _read_scorer(self, name: str, function: Callable[..., Any]) -> Scorer:
        parameters = inspect.signature(function).parameters.values()
        wanted = [each for each in parameters if each.name in _SCORER_ARGUMENTS or _is_required(each)]
        for parameter in wanted:
            if _argument_for(parameter.name) not in _SCORER_ARGUMENTS or parameter.kind is parameter.POSITIONAL_ONLY:
                raise ConfigError(
                    f"{self._place}: {name} takes {parameter.name!r}, which no scorer is given by that name. "
                    f"Write it as {name}(case, output), with result as well if it needs the entries or the usage."
                )
        return Scorer(function, {each.name: _argument_for(each.name) for each in wanted})

    @cached_property
    def fakes(self) -> dict[str, Any]:
        given = self._names.get("FAKES", {})
        if not isinstance(given, Mapping) or not _are_fakes(given.items()):
            raise ConfigError(
                f"{self._place}: FAKES cannot be {clip(repr(given), 80)}. "
                'Give each tool\'s name and its result, which is no function: FAKES = {"send_email": "sent"}.'
            )
        return {name: to_jsonable(result) for name, result in given.items()}


def _argument_for(parameter: str) -> str:
    """An unused parameter may be written `_output`, and an unused case `_`."""
    return parameter.lstrip("_") or "case"


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _are_fakes(pairs: Iterable[tuple[object, object]]) -> bool:
    return all(isinstance(name, str) and not callable(result) for name, result in pairs)
