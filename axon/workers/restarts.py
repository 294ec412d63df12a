"""Resumes the durable scripts that a server or a worker was running when it ended."""

from contextvars import Context

from msgspec.structs import replace

from axon.runs.host import Host
from axon.runtime.open_project import OpenProject
from axon.runtime.resume import ResumeOptions
from axon.runtime.unattended.restart import UNATTENDED, must_wait, restart
from axon.store import interruptions, queries


class Restarter:
    """Finds and resumes the interrupted runs that are any server's or worker's to carry on.

    An attended run gets `host`, through which its caller answers. With none, it is left for a server.
    """

    def __init__(self, project: OpenProject, host: Host | None) -> None:
        self._host = host
        self._project = project
        # The crashes of each interrupted run, by its id and closing time. None is for one that is left alone.
        self._crashes: dict[tuple[str, int], int | None] = {}

    def find(self) -> list[tuple[int, str]]:
        """The crashes and the id of each run to resume. Those least likely to crash the process come first."""
        known = self._crashes
        self._crashes = {
            key: known[key] if key in known else self._read_crashes(key[0])
            for key in interruptions.interrupted_scripts(self._project.log)
        }
        return sorted((crashes, id) for (id, _), crashes in self._crashes.items() if crashes is not None)

    def resume(self, root_id: str, crashes: int) -> None:
        """Resumes a run, unless it must wait for its turn or another process has got to it first."""
        project = self._project
        if must_wait(project, crashes):
            return
        release = project.log.locks.attempt(root_id)
        if release is None:
            return
        is_still_due = False
        try:
            is_still_due = queries.run(project.log, root_id).status == "interrupted" and self._was_served(root_id)
        finally:
            if not is_still_due:
                release()
        if is_still_due:
            host = self._host if queries.launch(project.log, root_id).attended else None
            Context().run(restart, project, root_id, release, ResumeOptions(context=replace(UNATTENDED, host=host)))

    def _read_crashes(self, root_id: str) -> int | None:
        return interruptions.crashes(self._project.log, root_id) if self._was_served(root_id) else None

    def _was_served(self, root_id: str) -> bool:
        log = self._project.log
        start = interruptions.latest_start(log, root_id)
        launch = start.launch if start else None
        if not (launch and launch.served) or (launch.attended and not self._host):
            return False
        return interruptions.is_outstanding(log, root_id)
