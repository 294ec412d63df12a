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
    """A project that is copied into `folder`, so that a test changes nothing real.

    Args:
        env: The file that it gets as its `.env`.
        skip: Globs of the names to leave out, beside hidden folders, `node_modules` and virtual environments.
    """

    def __init__(
        self, path: Path, folder: Path, *, env: str = ".env.test", skip: tuple[str, ...] = (), **options: Any
    ) -> None:
        root = folder.resolve() / path.name
        _copy_project(path, root, skip)
        if (path / env).exists():
            (root / ".env").symlink_to(path / env)
        super().__init__(root, **options)
        self.faults: list[str] = []
        self._real_dotenv = read_env(path / ".env")

    def _load(self, cleanup: AsyncExitStack) -> None:
        super()._load(cleanup)
        self.secrets.scan(self._real_dotenv)  # A file may quote one of its secrets, and a recording must not.

    def verify(self) -> None:
        """Raises `AssertionError` if an assertion failed in a fake."""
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
        """An HTTP client for the project's routes, as the operator or with `headers`."""
        from axon.testing.client import Client

        client = Client(self, headers)
        self._cleanup.push_async_callback(client.aclose)
        return client


def _copy_project(source: Path, target: Path, skip: tuple[str, ...]) -> None:
    globs = (*skip, "node_modules", "__pycache__")
    copied_bytes = 0

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_out(Path(folder, name))]

    def is_left_out(path: Path) -> bool:
        is_dotenv = path.parent == source and path.name.startswith(".env")
        is_hidden_folder = path.name.startswith(".") and not os.path.isfile(path)
        is_virtual_environment = os.path.exists(path / "pyvenv.cfg")
        is_skipped = any(fnmatch(path.name, glob) for glob in globs)
        holds_the_copy = target.is_relative_to(path)
        return is_dotenv or is_hidden_folder or is_virtual_environment or is_skipped or holds_the_copy

    def copy_file(file: str, destination: str) -> None:
        nonlocal copied_bytes
        copied_bytes += os.path.getsize(file)
        if copied_bytes > LARGEST_COPY:
            raise ConfigError(
                f"{source} holds over {LARGEST_COPY >> 20} MiB, which each test would copy. "
                "Name what to leave out under `axon_skip` in pytest's settings."
            )
        if os.path.isfile(file):
            shutil.copy2(file, destination)

    # Links are followed, or a test would write through them.
    shutil.copytree(source, target, ignore=left_out, copy_function=copy_file, ignore_dangling_symlinks=True)
