"""Wraps a command in the system's sandbox: bubblewrap on Linux, Seatbelt on macOS."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

from axon.core.settings import Policy
from axon.policy.files import FilePolicy, SystemPaths, Workspace, inside
from axon.policy.rules import Layer
from axon.policy.sandbox import mounts, seccomp
from axon.policy.sandbox.mounts import Level, Mount, Unenforceable, level_at

_INHERITED_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME")
_ENDING_SECONDS = 5
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = (
    "AppArmor restricts user namespaces on this machine, as Ubuntu does from 23.10 on. To exempt bubblewrap, run "
    "`sudo apt install apparmor-profiles && "
    "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo systemctl reload apparmor`"
)


class Missing(Unenforceable):
    """This machine has no sandbox that works."""


def environment(shown: list[Mount] | None, temporary: str = "/tmp") -> dict[str, str]:
    """All of a command's environment variables. `shown` is the sandbox's mounts, or None with no sandbox."""
    variables = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    if shown is None:
        variables["HOME"] = os.path.expanduser("~")
    else:
        variables["HOME"] = temporary
        variables["TMPDIR"] = temporary
        folders = _sandbox_path(folders, shown)
    return variables | {"PATH": os.pathsep.join(folders), "TERM": "dumb", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


def _sandbox_path(folders: list[str], shown: list[Mount]) -> list[str]:
    """The folders of the PATH that the sandbox shows, with Axon's Python ahead of the system's."""
    levels = {mount.path: mount.level for mount in shown}
    visible = [folder for folder in folders if os.path.isabs(folder) and level_at(levels, folder) != Level.HIDDEN]
    system = (index for index, folder in enumerate(visible) if inside(folder, "/usr") or folder == "/bin")
    visible.insert(next(system, len(visible)), os.path.dirname(sys.executable))
    return visible


class Launch:
    """How to start one command in the sandbox. Close it when the command has ended.

    Attributes:
        words: The command line.
        environment: The environment variables.
        descriptors: The open files that the process must inherit.
    """

    def __init__(self, command: list[str], shown: list[Mount], cwd: str, *, network: bool) -> None:
        self._cleanup = ExitStack()
        self._info: int | None = None  # The pipe on which bubblewrap reports the sandbox's first process.
        self.descriptors: tuple[int, ...] = ()
        if sys.platform == "darwin":
            self._use_seatbelt(command, shown, network=network)
        else:
            self._use_bubblewrap(command, shown, cwd, network=network)

    def _use_seatbelt(self, command: list[str], shown: list[Mount], *, network: bool) -> None:
        folder = tempfile.TemporaryDirectory(prefix="axon-", ignore_cleanup_errors=True)
        temporary = os.path.realpath(self._cleanup.enter_context(folder))
        profile = seatbelt_profile(shown, temporary, network=network)
        self.words = ["/usr/bin/sandbox-exec", "-p", profile, *command]
        self.environment = environment(shown, temporary)

    def _use_bubblewrap(self, command: list[str], shown: list[Mount], cwd: str, *, network: bool) -> None:
        filter_reader, filter_writer = self._pipe()
        os.write(filter_writer, seccomp.no_user_namespaces())
        os.close(filter_writer)
        self._info, info_writer = self._pipe()
        self._cleanup.callback(os.close, info_writer)
        os.set_blocking(self._info, False)
        self.descriptors = (filter_reader, info_writer)
        program = shutil.which("bwrap") or "bwrap"
        pipes = ["--seccomp", str(filter_reader), "--info-fd", str(info_writer)]
        self.words = [program, *pipes, *_bubblewrap_options(shown, cwd, network=network), "--", *command]
        self.environment = environment(shown)

    def _pipe(self) -> tuple[int, int]:
        """A pipe whose reading end is closed with this launch."""
        reader, writer = os.pipe()
        self._cleanup.callback(os.close, reader)
        return reader, writer

    def wait_until_empty(self) -> bool:
        """Blocks until the sandbox's last process is gone, which is a little after bubblewrap. False if one stays."""
        if self._info is None:
            return True
        try:
            first_process = json.loads(os.read(self._info, 1 << 16))["child-pid"]
        except (BlockingIOError, ValueError):  # Bubblewrap ended before it let the command start.
            return True
        deadline = time.monotonic() + _ENDING_SECONDS
        while _is_alive(first_process):  # The kernel lets it end only after all the others.
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True

    def close(self) -> None:
        self._cleanup.close()


def _is_alive(pid: int) -> bool:
    try:
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return state not in (b"Z", b"X")


def _bubblewrap_options(shown: list[Mount], cwd: str, *, network: bool) -> list[str]:
    """The options that build the sandbox. It uses only those that bubblewrap 0.6.1 has."""
    words = ["--unshare-all", "--unshare-user"]
    if network:
        words.append("--share-net")
    words += ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    words += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for mount in shown:
        words += _mount_options(mount, shown, cwd)
    words += ["--dir", cwd]
    hidden_folders = [mount.path for mount in shown if mount.is_folder and mount.level == Level.HIDDEN]
    for path in [*hidden_folders, "/"]:
        words += ["--remount-ro", path]
    return [*words, "--chdir", cwd]


def _mount_options(mount: Mount, shown: list[Mount], cwd: str) -> list[str]:
    path = mount.path
    if mount.level == Level.WRITE:
        return ["--bind", path, path]
    if mount.level == Level.READ:
        return ["--ro-bind", path, path]
    if not mount.is_folder:
        return ["--ro-bind", os.devnull, path]
    # If a name in a hidden folder could be looked up, git would take the file for deleted.
    holds_visible = any(other.level != Level.HIDDEN and inside(other.path, path) for other in shown)
    must_pass_through = holds_visible or inside(cwd, path)
    return ["--perms", "0111" if must_pass_through else "0000", "--tmpfs", path]


def seatbelt_profile(shown: list[Mount], temporary: str, *, network: bool) -> str:
    """The sandbox in Seatbelt's language. The last rule that matches wins, so the inner follow the outer."""
    rules = [
        "(version 1)",
        "(deny default)",
        "(allow process-fork process-exec sysctl-read file-read-metadata)",
        '(allow signal (target same-sandbox)) (allow file-read* (literal "/") (subpath "/dev"))',
        '(allow file-write-data (literal "/dev/null"))',
    ]
    if network:
        rules.append("(allow network* mach-lookup)")
    for mount in [*shown, Mount(temporary, Level.WRITE, is_folder=True)]:
        path = json.dumps(os.path.realpath(mount.path), ensure_ascii=False)
        read = "deny" if mount.level == Level.HIDDEN else "allow"
        write = "allow" if mount.level == Level.WRITE else "deny"
        rules.append(f"({read} file-read* (subpath {path}))")
        rules.append(f"({write} file-write* (subpath {path}))")
        rules.append(f"(deny file-write-unlink (literal {path}))")
    return "\n".join(rules)


def prepare(file_policy: FilePolicy) -> list[Mount]:
    """The mounts for a command. It blocks, and raises `Unenforceable` if a command could not be held to the rules."""
    if reason := fault():
        raise Missing(reason)
    return mounts.plan(file_policy)


def fault() -> str | None:
    """Why this machine has no sandbox, or None if it has one."""
    return _probe(os.environ.get("PATH"))


@cache
def _probe(path: str | None) -> str | None:
    """Tries the sandbox, once for each PATH. It counts only if it runs a command, and keeps a secret from it."""
    if sys.platform != "darwin" and not shutil.which("bwrap"):
        return "there is no sandbox, as bubblewrap is not installed"
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.path.realpath(scratch)
        for name in ("open", ".env"):
            Path(folder, name).write_text(name)
        paths = SystemPaths(project=None, private=(), home="/nowhere", command_records="/nowhere")
        shown = mounts.plan(FilePolicy(paths, Workspace(folder), [Layer("", Policy())]))
        try:
            with closing(Launch(["/bin/sh", "-c", "cat open .env"], shown, folder, network=False)) as launch:
                tried = subprocess.run(
                    launch.words,
                    cwd=folder,
                    env=launch.environment,
                    pass_fds=launch.descriptors,
                    capture_output=True,
                    text=True,
                    timeout=20,
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"the sandbox does not start ({error})"
    return None if tried.stdout == "open" else diagnose(tried.stderr)


def diagnose(complaint: str, apparmor_switch: Path = APPARMOR_SWITCH) -> str:
    """Why a sandbox that printed `complaint` does not work, with the remedy if it is known."""
    reason = f"the sandbox does not work here ({complaint.strip()[:200]})"
    with suppress(OSError):
        if apparmor_switch.read_text().strip() == "1":
            return f"{reason}. {_APPARMOR_REMEDY}"
    return reason
