"""`[[schedules]]`: when each is due, and firing it once however many processes look."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from axon.core.entries import LaunchOptions, Tick
from axon.core.errors import AlreadyRunning, AxonError, ConfigError, clip, suggest
from axon.core.ids import now_ms
from axon.core.json import canonical
from axon.core.settings import Budget, Schedule, read_duration
from axon.core.states import NON_TERMINAL
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runtime.approvals import UNATTENDED
from axon.runtime.open_project import OpenProject
from axon.runtime.start_script import prepare_script
from axon.store import queries, ticks
from axon.store.log import check_thread_name

Submit = Callable[[RunSpec, LaunchOptions], object]
LATE_MS = 10_000  # A tick is never missed for so little, even with no catching up.
_NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}
_NICKNAMES |= {"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *"}


def read(project: OpenProject) -> list["CronJob"]:
    """Raises for one that could never fire."""
    found: list[CronJob] = []
    for number, each in enumerate(project.settings.schedules, 1):
        try:
            found.append(CronJob(project, each))
        except ConfigError as error:
            place = project.where(("schedules",) * number)
            raise ConfigError(f"{place}: in this schedule, {str(error)[0].lower()}{str(error)[1:]}") from None
    return found


class CronJob:
    def __init__(self, project: OpenProject, settings: Schedule) -> None:
        from cronsim import CronSim, CronSimError

        self._project, self.name, self.settings = project, settings.name or settings.script, settings
        self.cron = " ".join(_NICKNAMES.get(settings.cron.strip(), settings.cron).split())
        try:
            self.zone = UTC if settings.timezone == "UTC" else ZoneInfo(settings.timezone)
        except (KeyError, ValueError, OSError):
            from zoneinfo import available_timezones

            hint = suggest(settings.timezone, available_timezones())
            raise ConfigError(f"There is no timezone {clip(settings.timezone, 60)!r}. {hint}") from None
        try:
            next(CronSim(self.cron, datetime.now(self.zone)))
        except (CronSimError, StopIteration) as error:
            raise ConfigError(
                f"Cron cannot be {clip(settings.cron, 80)!r}: {str(error).lower() or 'it never comes'}. "
                'Write minute, hour, day, month and weekday, as in "0 7 * * 1-5".'
            ) from None
        if not settings.script:
            raise ConfigError("There is no `script`. Name one.")
        self._plan = partial(prepare_script, project, settings.script, settings.args, settings.thread)
        self._plan()
        if settings.thread is not None:
            check_thread_name(settings.thread)
        self.work = sha256(canonical([settings.script, settings.args, settings.thread]).encode()).hexdigest()[:16]
        self._tick = partial(Tick, self.work, f"{self.cron} {settings.timezone}")
        self._next = 0

    def ticks(self, after_ms: int) -> Iterator[int]:
        """The seconds are added here: given six fields, cronsim takes no care over daylight saving."""
        from cronsim import CronSim

        start = datetime.fromtimestamp(after_ms // 1000 - 60, self.zone)
        seconds = sorted(CronSim(self.cron, start).seconds)
        minutes = (round(time.timestamp()) for time in CronSim(" ".join(self.cron.split()[-5:]), start))
        return (ms for minute in minutes for second in seconds if (ms := (minute + second) * 1000) > after_ms)

    def last_runs(self) -> list[queries.RunRow]:
        """The last of each schedule that does this work or once did, the newest first."""
        return queries.last_scheduled_runs(self._project.log, self.work)

    def fire(self, submit: Submit | None, lag_ms: int = 0) -> None:
        """Of the ticks that are due, only the latest is, and only if it is no older than `catch_up`."""
        log, now = self._project.log, now_ms() - lag_ms
        if now < self._next:
            return
        with log.locks.blocking(f"schedule {self.work}"):
            tick = self._tick(now)
            done = ticks.last_done_ms(log, tick)
            if done is None:
                ticks.note(log.database.execute, tick, None)
            elif (ms := self.due(done, now)) is not None:
                self._start(self._tick(ms), submit)
                log.flush()
                return  # The next look finds out whether that was stored.
        self._next = next(self.ticks(now), 1 << 62)

    def due(self, done_ms: int, now: int) -> int | None:
        oldest, latest = now - max(round(read_duration(self.settings.catch_up) * 1000), LATE_MS), None
        for tick in self.ticks(max(done_ms, oldest - 3 * 3_600_000)):
            if tick > now:
                break
            latest = tick if tick >= oldest else None
        return latest

    def _start(self, tick: Tick, submit: Submit | None) -> None:
        """The tick is stored in one transaction with its run's first entry."""
        project, runs = self._project, self._project.supervisor
        launch = replace(
            project.launch, schedule=self.name, tick=tick, limits=Budget(max_seconds=self.settings.timeout)
        )
        for last in self.last_runs():
            if runs.status(last.id) in NON_TERMINAL:
                ticks.note(project.log.database.execute, tick, None)
                said = f"Skipped: the last run of the schedule {self.name!r}, {last.id}, has not ended."
                return self._record(replace(launch, tick=None), AlreadyRunning(said))
        try:
            spec = self._plan()
        except AxonError as error:  # The script has been broken since, which is a failed run like any other.
            return self._record(launch, error)
        (submit or self._start_here)(spec, launch)
        return None

    def _record(self, launch: LaunchOptions, reason: AxonError) -> None:
        async def nothing(run: Run) -> None:
            pass

        spec = RunSpec(kind="script", name=self.settings.script, body=nothing, args=self.settings.args, resumable=False)
        self._start_here(spec, launch).stop(reason)

    def _start_here(self, spec: RunSpec, launch: LaunchOptions) -> Run:
        return self._project.start(spec, replace(UNATTENDED, launch=launch))
