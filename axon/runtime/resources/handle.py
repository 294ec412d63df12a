"""`axon.resources`."""

from collections.abc import Generator
from typing import Any, NoReturn

from axon.core.errors import ConfigError
from axon.runs.scope import current_scope
from axon.runtime.open_project import current_project
from axon.runtime.resources.registry import registry_of


class UnawaitedResource:
    """What `axon.resources.NAME` is. Awaiting it gives the value, and any other use says so."""

    __slots__ = ("__name",)

    def __init__(self, name: str) -> None:
        self.__name = name

    def __await__(self) -> Generator[Any, None, Any]:
        return _get(self.__name).__await__()

    def __repr__(self) -> str:
        return f"<axon.resources.{self.__name}, not awaited>"

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):  # asyncio and inspect probe for such names.
            raise AttributeError(attribute)
        self.__refuse()

    def __refuse(self, *_args: object, **_kwargs: object) -> NoReturn:
        name = self.__name
        raise ConfigError(
            f"axon.resources.{name} must be awaited first: write `{name} = await axon.resources.{name}`, "
            "in a function that is defined with `async def`."
        )

    __call__ = __getitem__ = __setitem__ = __iter__ = __enter__ = __exit__ = __aenter__ = __aexit__ = __refuse


class Resources:
    """The resources of `src/resources.py`, by name. `await axon.resources.db` opens that one at its first use."""

    __slots__ = ()  # A value that was assigned here would outlive its project.

    def __getattr__(self, name: str) -> UnawaitedResource:
        if name.startswith("_"):
            raise AttributeError(f"axon.resources has no {name!r}: a resource's name cannot start with _.")
        return UnawaitedResource(name)


resources = Resources()


async def _get(name: str) -> Any:
    project = current_project()
    project.check_loop()
    value = await registry_of(project).get(name)
    scope = current_scope.get()
    if scope and scope.replay:  # Each process has its own, so it cannot tell one step from another.
        scope.replay.step_inputs.leave_out(value)
    return value
