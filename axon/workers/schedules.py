"""`[[schedules]]`: when each is due, and firing it once however many processes look."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from hashlib import sha256
from zoneinfo import ZoneInfo, available_timezones

from msgspec.structs import replace

from axon.core.entries import LaunchOptions, Tick
from axon.core.errors import AlreadyRunning, AxonError, ConfigError, clip, suggest
from axon.core.ids import now_ms
from axon.core.json import canonical
from axon.core.settings import Budget, Schedule, read_duration
from axon.core.states import NON_TERMINAL
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.runtime.api.principal import act_as, named_or_operator
from axon.runtime.open_project import OpenProject
from axon.runtime.start_script import prepare_script
from axon.runtime.unattended.restart import UNATTENDED
from axon.store import interruptions, queries
from axon.store.log import check_thread_name
from axon.store.scheduling import ticks

Submit = Callable[[RunSpec, LaunchOptions], object]
LATE_MS = 10_000  # A tick is never missed for so little, even with no catching up.
_LOOK_BACK_MS = 3 * 3_600_000  # A search for ticks starts this much earlier, to be clear of a change of the clocks.
_NEVER_MS = 1 << 62
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def read(project: OpenProject) -> list["CronJob"]:
    """The project's schedules. Raises `ConfigError` for one that could never fire."""
    jobs = []
    for number, settings in enumerate(project.settings.schedules, 1):
        try:
            jobs.append(CronJob(project, settings))
        except ConfigError as error:
            place = project.where(("schedules",) * number)  # The key is repeated to find its nth occurrence.
            message = str(error)
            raise ConfigError(f"{place}: in this schedule, {message[0].lower()}{message[1:]}") from None
    return jobs


def _read_timezone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        raise ConfigError(f"There is no timezone {clip(name, 60)!r}. {hint}") from None


def _read_cron(text: str, zone: tzinfo) -> str:
    """A cron expression that has been checked, with a nickname spelt out and single spaces between its fields."""
    from cronsim import CronSim, CronSimError

    fields = _NICKNAMES.get(text.strip(), text).split()
    cron = " ".join(fields)
    try:
        next(CronSim(cron, datetime.now(zone)))
    except (CronSimError, StopIteration) as error:
        reason = str(error).lower() or "it never comes"
        raise ConfigError(
            f"Cron cannot be {clip(text, 80)!r}: {reason}. "
            'Write minute, hour, day, month and weekday, as in "0 7 * * 1-5".'
        ) from None
    return cron


class CronJob:
    """One schedule: a script to run, and the times at which it is due. Each such time is a tick."""

    def __init__(self, project: OpenProject, settings: Schedule) -> None:
        self._project = project
        self.settings = settings
        self.name = settings.name or settings.script
        self.zone = _read_timezone(settings.timezone)
        self.cron = _read_cron(settings.cron, self.zone)
        if not settings.script:
            raise ConfigError("There is no `script`. Name one.")
        self._prepare()  # A missing script or a bad argument is reported now, and not at the first tick.
        if settings.thread is not None:
            check_thread_name(settings.thread)
        self._principal = named_or_operator(settings.principal, settings.context)
        caller = [settings.principal, settings.context] if settings.principal or settings.context else []
        job = canonical([settings.script, settings.args, settings.thread, *caller])
        self.work = sha256(job.encode()).hexdigest()[:16]  # A digest of what it runs, whatever its name and times.
        self._next_tick_ms = 0

    def ticks(self, after_ms: int) -> Iterator[int]:
        """The time of each tick after `after_ms`, in order."""
        from cronsim import CronSim

        start = datetime.fromtimestamp(after_ms // 1000 - 60, self.zone)
        # Given six fields, cronsim takes no care over daylight saving. So it gets five, and the seconds are added here.
        seconds = sorted(CronSim(self.cron, start).seconds)
        five_fields = " ".join(self.cron.split()[-5:])
        for minute in CronSim(five_fields, start):
            for second in seconds:
                tick_ms = (round(minute.timestamp()) + second) * 1000
                if tick_ms > after_ms:
                    yield tick_ms

    def last_runs(self) -> list[queries.RunRow]:
        """The last run of each schedule that does this job or once did, the newest first."""
        return queries.last_scheduled_runs(self._project.log, self.work)

    def fire(self, submit: Submit | None, lag_ms: int = 0) -> None:
        """Starts a run if a tick was due `lag_ms` ago, and no process has fired it. With `submit`, it is queued."""
        now = now_ms() - lag_ms
        if now < self._next_tick_ms:
            return
        log = self._project.log
        with log.locks.blocking(f"schedule {self.work}"):
            done_ms = ticks.last_done_ms(log, self._tick(now))
            if done_ms is None:  # A new schedule counts from now.
                ticks.note(log.database.execute, self._tick(now), None)
            elif (due_ms := self.due(done_ms, now)) is not None:
                with act_as(self._principal):
                    self._start(self._tick(due_ms), submit)
                log.flush()
                return  # The next call finds out whether that was stored.
        self._next_tick_ms = next(self.ticks(now), _NEVER_MS)

    def due(self, done_ms: int, now: int) -> int | None:
        """The tick to fire: the latest since `done_ms`, if it is no older than `catch_up`."""
        catch_up_ms = round(read_duration(self.settings.catch_up) * 1000)
        oldest_ms = now - max(catch_up_ms, LATE_MS)
        latest = None
        for tick_ms in self.ticks(max(done_ms, oldest_ms - _LOOK_BACK_MS)):
            if tick_ms > now:
                break
            latest = tick_ms if tick_ms >= oldest_ms else None
        return latest

    def _tick(self, ms: int) -> Tick:
        return Tick(self.work, f"{self.cron} {self.settings.timezone}", ms)

    def _prepare(self) -> RunSpec:
        return prepare_script(self._project, self.settings.script, self.settings.args, self.settings.thread)

    def _start(self, tick: Tick, submit: Submit | None) -> None:
        """Starts the run for a tick. The tick is stored in one transaction with the run's first entry."""
        project = self._project
        limits = Budget(max_seconds=self.settings.timeout)
        launch = replace(project.launch, schedule=self.name, tick=tick, limits=limits)
        unfinished_id = self._unfinished_run()
        if unfinished_id:
            message = f"Skipped: the last run of the schedule {self.name!r}, {unfinished_id}, has not ended."
            self._record_not_run(self._keeping_last_run(launch, tick), AlreadyRunning(message))
            return
        try:
            spec = self._prepare()
        except AxonError as error:  # The script has been broken since, which is a failed run like any other.
            if any(interruptions.is_outstanding(project.log, run.id) for run in self.last_runs()):
                launch = self._keeping_last_run(launch, tick)  # It is resumed once the script is mended.
            self._record_not_run(launch, error)
            return
        if submit:
            submit(spec, launch)
        else:
            self._start_here(spec, launch)

    def _unfinished_run(self) -> str | None:
        """The id of an earlier run of this job that has not ended."""
        for run in self.last_runs():
            if self._project.supervisor.status(run.id) in NON_TERMINAL:
                return run.id
        return None

    def _keeping_last_run(self, launch: LaunchOptions, tick: Tick) -> LaunchOptions:
        """Notes the tick as done, and gives the launch for a run that does not become the schedule's last."""
        ticks.note(self._project.log.database.execute, tick, None)
        return replace(launch, tick=None)

    def _record_not_run(self, launch: LaunchOptions, reason: AxonError) -> None:
        """Leaves a run in the log that does nothing but say why the script did not run."""

        async def nothing(run: Run) -> None:
            pass

        spec = RunSpec(kind="script", name=self.settings.script, body=nothing, args=self.settings.args, resumable=False)
        self._start_here(spec, launch).stop(reason)

    def _start_here(self, spec: RunSpec, launch: LaunchOptions) -> Run:
        return self._project.start(spec, replace(UNATTENDED, launch=launch))
