"""A copy of a project, with state and data of its own."""

import os
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from axon.catalog.config import read_env
from axon.core.errors import ConfigError
from axon.core.to_thread import invoke
from axon.runtime.project import Project

if TYPE_CHECKING:
    from axon.testing.client import Client

LARGEST_COPY = 200 << 20


class ProjectCopy(Project):
    """It is copied into `folder`, so that a test changes nothing real.

    Args:
        env: The file that it gets as its `.env`.
        skip: Globs of the names to leave out, beside hidden folders, `node_modules` and virtual environments.
    """

    def __init__(
        self, path: Path, folder: Path, *, env: str = ".env.test", skip: tuple[str, ...] = (), **options: Any
    ) -> None:
        root, room = folder.resolve() / path.name, LARGEST_COPY

        def left_out(at: str, names: list[str]) -> list[str]:
            own = (".env*",) if at == str(path) else ()
            return [
                name
                for name in names
                if any(fnmatch(name, glob) for glob in (*own, *skip, "node_modules", "__pycache__"))
                or (name.startswith(".") and not os.path.isfile(f"{at}/{name}"))
                or os.path.exists(f"{at}/{name}/pyvenv.cfg")
                or root.is_relative_to(f"{at}/{name}")
            ]

        def copy(source: str, target: str) -> None:
            nonlocal room
            if (room := room - os.path.getsize(source)) < 0:
                raise ConfigError(
                    f"{path} holds over {LARGEST_COPY >> 20} MiB, which each test would copy. "
                    "Name what to leave out under `axon_skip` in pytest's settings."
                )
            if os.path.isfile(source):
                shutil.copy2(source, target)

        # Links are followed, or a test would write through them.
        shutil.copytree(path, root, ignore=left_out, copy_function=copy, ignore_dangling_symlinks=True)
        if (path / env).exists():
            (root / ".env").symlink_to(path / env)
        super().__init__(root, **options)
        self.faults: list[str] = []
        self._real_dotenv = read_env(path / ".env")

    def _load(self, cleanup: AsyncExitStack) -> None:
        super()._load(cleanup)
        self.secrets.scan(self._real_dotenv)  # A file may quote one of its secrets, and a recording must not.

    def verify(self) -> None:
        __tracebackhide__ = True
        if self.faults:
            raise AssertionError("\n".join(self.faults))

    def fake(self, tool: str, body: Callable[..., Any] | object = None) -> list[dict[str, Any]]:
        """Replaces a tool's body with a function, or a value. Its contract and the gate still hold.

        Returns:
            A list that gets the arguments of each call that is let through.
        """
        calls: list[dict[str, Any]] = []

        async def faked(*args: Any, **kwargs: Any) -> Any:
            calls.append(self.tools.find(tool).parameters.name(args, kwargs))
            if isinstance(body, BaseException) or (isinstance(body, type) and issubclass(body, BaseException)):
                raise body
            try:
                return await invoke(body, *args, **kwargs) if callable(body) else body
            except AssertionError as error:  # The model would be told of it, and the test would pass.
                self.faults.append(f"An assertion failed in the fake of {tool}: {error}")
                raise

        self._fakes = {**self._fakes, tool: faked}  # A fixture runs before the project opens.
        if Project.current is self:
            self.tools.find(tool).body = faked
        return calls

    def client(self, headers: dict[str, str] | None = None) -> "Client":
        from axon.testing.client import Client

        client = Client(self, headers)
        self._cleanup.push_async_callback(client.aclose)
        return client
