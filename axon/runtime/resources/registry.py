"""The resources that this process has open."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from axon.core.errors import ConfigError, ResourceError
from axon.core.terminal import escape_controls
from axon.runtime.open_project import OpenProject
from axon.runtime.resources import definitions
from axon.runtime.resources.definitions import Definitions, Opener
from axon.runtime.resources.resource import Resource, State, current_resource


class Registry:
    """Opens each of a project's resources at its first use, and closes them all in the reverse order."""

    def __init__(self, project: OpenProject) -> None:
        self.report: Callable[[ResourceError], object] = self._print
        self._project = project
        self._fakes: dict[str, Opener] = {}
        self._by_name: dict[str, Resource] = {}  # Those that a user may be given.
        self._to_close: list[Resource] = []  # In the order in which they finished opening.
        self._closed_for_good: set[str] = set()

    @cached_property
    def definitions(self) -> Definitions:
        return definitions.load(self._project)

    def fake(self, name: str, opener: Opener) -> None:
        self.definitions.find(name)
        if name in self._by_name:
            raise ConfigError(f"The resource {name!r} is open already. Fake it before its first use.")
        self._fakes[name] = opener

    async def get(self, name: str) -> Any:
        """A resource's value. It is opened first, if need be."""
        if name in self._closed_for_good:
            raise ResourceError(
                f"The resource {name!r} has been closed, as the project is closing. "
                "A resource that needs it until its own close must await it before its `yield`."
            )
        resource = self._by_name.get(name) or self._open(name)
        user = current_resource.get()
        if user and user.state is State.OPENING:
            if path := _path_of_waits(resource, user):
                cycle = " > ".join(each.name for each in (user, *path))
                raise ResourceError(f"Resources in {definitions.FILE} wait for each other: {cycle}. Remove one use.")
            user.uses.add(resource)
        return await resource.value()

    async def close(self) -> None:
        """Closes those that are still opening, and then the others, the last to have opened first."""
        while resources := [*self._to_close, *self._opening()]:
            resource = resources[-1]
            self._closed_for_good.add(resource.name)
            await resource.close()
            self._withdraw(resource)
            if resource in self._to_close:
                self._to_close.remove(resource)

    def _opening(self) -> list[Resource]:
        """Those that are opening, the first to have begun last: it may be waiting for the others."""
        return [resource for resource in reversed(self._by_name.values()) if resource.state is State.OPENING]

    def _open(self, name: str) -> Resource:
        opener = self._fakes.get(name) or self.definitions.find(name)
        resource = Resource(name, opener, on_open=self._to_close.append, on_end=self._withdraw, report=self.report)
        self._by_name[name] = resource
        return resource

    def _withdraw(self, resource: Resource) -> None:
        """Has the next use open a resource again, and with it those that were built on this one."""
        if self._by_name.get(resource.name) is resource:
            del self._by_name[resource.name]
        if resource.state is State.CLOSED and resource in self._to_close:
            self._to_close.remove(resource)
        if resource.has_opened:
            for user in list(self._by_name.values()):
                if resource in user.uses:
                    user.begin_close()
                    self._withdraw(user)

    def _print(self, error: ResourceError) -> None:
        print(self._project.secrets.redact(f"axon: {escape_controls(str(error))}"), file=sys.stderr)


def registry_of(project: OpenProject) -> Registry:
    """The project's registry, which is made at first use."""
    if project.resources is None:
        project.resources = Registry(project)
    return project.resources


def _path_of_waits(start: Resource, goal: Resource) -> list[Resource] | None:
    """The resources through which `start` waits for `goal`, with both of those, if it does."""
    if start is goal:
        return [goal]
    for used in start.uses if start.state is State.OPENING else ():
        if path := _path_of_waits(used, goal):
            return [start, *path]
    return None
