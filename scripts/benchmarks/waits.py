"""A server and the commands with 100,000 parked runs, a backlog of due timers, and runs of many items or sleeps."""

import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from statistics import median

import large
import serving
import waits_log
from waits_in_process import cpu_seconds
from waits_log import postgres

from axon.core.ids import now_ms

HERE = Path(__file__).parent
PARKED = {"timer": 45_000, "event": 45_000, "approval": 10_000}
STORED_EVENTS = 99_900  # The limit leaves room for those that are timed.
BACKLOG = 10_000
MAX_RUNS = 100  # As in the project's axon.toml.
IDLE_SECONDS = 10
WAKES = 5
COMMANDS = ("runs", "runs --status waiting", "approvals", "resume --due")


class Site:
    """A copy of the project, with its log in one store."""

    def __init__(self, axon, root, store, environment):
        self.axon = axon
        self.root = root
        self.store = store
        self.environment = environment | store.environment

    def in_process(self, part):
        command = [self.axon.with_name("python"), HERE / "waits_in_process.py", part]
        return json.loads(subprocess.check_output(command, cwd=self.root, env=self.environment))

    def command(self, words):
        command = [self.axon, "-C", self.root, *words.split()]
        subprocess.run(command, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    def serve(self):
        return serving.started([self.axon, "serve", "-C", self.root, "--port=0"], self.environment)

    def value(self, query):
        (row,) = self.store.rows(query)
        return next(iter(row.values()))


def measure(axon, project, environment):
    measure_store("SQLite", lambda: new_site(axon, project.parent, environment))
    if not postgres.PROGRAMS:
        print("\nPostgres is not installed, so it is not timed.")
        return
    with postgres.Cluster(durable=True) as cluster:

        @contextmanager
        def postgres_site():
            with cluster.database() as url, new_site(axon, project.parent, environment, url) as site:
                yield site

        measure_store("Postgres", postgres_site)


@contextmanager
def new_site(axon, scratch, environment, url=None):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        root = shutil.copytree(HERE / "waits_project", Path(folder, "project"))
        yield Site(axon, root, waits_log.Postgres(url) if url else waits_log.Sqlite(root), environment)


def measure_store(title, open_site):
    with open_site() as site:
        measure_parked(title, site)
    with open_site() as site:
        print(f"\n| {title}: CPU µs for each item or sleep | Small | Medium | Large |\n|---|---|---|---|")
        for script, times in site.in_process("growth").items():
            cells = " | ".join(f"{micros:,.0f} of {count:,}" for count, micros in times)
            print(f"| {script} | {cells} |", flush=True)


def measure_parked(title, site):
    originals = site.in_process("originals")
    for run_id in originals.values():
        waits_log.copy_run(site.store, run_id, 1)
    site.command("verify")  # It accepts the copies.
    columns = {"6 parked": time_all(site, originals["timer"])}
    for kind, count in PARKED.items():
        waits_log.copy_run(site.store, originals[kind], count)
    waits_log.copy_event(site.store, "unwanted", STORED_EVENTS)
    many = f"{sum(PARKED.values()):,} parked"
    if isinstance(site.store, waits_log.Postgres):
        columns[f"{many}, before ANALYZE"] = time_all(site, originals["timer"])
        site.store.analyze()
    columns[many] = time_all(site, originals["timer"])
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name in columns[many]:
        cells = " | ".join(f"{column[name]:,.2f}" for column in columns.values())
        print(f"| {name} | {cells} |", flush=True)
    print(f"\n{drain_backlog(site, originals['timer'])} The load average was {os.getloadavg()[0]:.1f}.", flush=True)


def time_all(site, timer_id):
    with site.serve() as (url, pid):
        large.fetch(f"{url}/health")
        found = time_idle(site, pid)
        found["From a due timer to its run, worst ms"] = max(time_timers(site, timer_id))
        found["From an event to its run, worst ms"] = max(time_events(site))
    found |= {f"`axon {words}`, CPU ms": time_command(site, words) for words in COMMANDS}
    return found | {f"{name}, CPU ms": ms for name, ms in site.in_process("operations").items()}


def time_idle(site, pid):
    time.sleep(1)
    database_pids = site.store.process_ids()
    before = {each: cpu_seconds(each) for each in (pid, *database_pids)}
    time.sleep(IDLE_SECONDS)
    shares = {each: (cpu_seconds(each) - seconds) / IDLE_SECONDS * 100 for each, seconds in before.items()}
    found = {"Idle server, % of a core": shares.pop(pid)}
    if shares:
        found["Idle database, % of a core"] = sum(shares.values())
    return found | {"Idle server, MB": serving.megabytes(pid, "VmRSS")}


def time_timers(site, timer_id):
    """How late each of some timers was. Their times are spread over the server's cycle."""
    for number in range(WAKES):
        due_ms = now_ms() + 500 + number * 37
        wait = waits_log.copy_run(site.store, timer_id, 1, due_ms)
        yield woken_ms(site, wait["run_id"]) - due_ms


def time_events(site):
    """How long each of some events took from another process to the server's run."""
    for _ in range(WAKES):
        run_id, sent_ms = site.in_process("send")
        yield woken_ms(site, run_id) - sent_ms


def woken_ms(site, run_id):
    """When the run recorded the end of its wait. This returns once the run has ended."""
    deadline = time.monotonic() + 15
    while site.value(f"SELECT status FROM runs WHERE id = '{run_id}'") != "succeeded":
        assert time.monotonic() < deadline, f"{run_id} was not woken"
        time.sleep(0.1)
    return site.value(f"SELECT ms FROM entries WHERE root_id = '{run_id}' AND type = 'wait:end'")


def time_command(site, words):
    """The least CPU milliseconds of three, with the start of the process."""
    times = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        site.command(words)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append((after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000)
    return min(times)


def drain_backlog(site, timer_id):
    """Starts a server on a backlog of due timers, and asks it for a run of its own until they have all ended."""
    due_ms = now_ms()
    waits_log.copy_run(site.store, timer_id, BACKLOG, due_ms)
    start = site.value("SELECT max(position) FROM entries")
    answers = []
    with site.serve() as (url, pid):
        began = time.monotonic()
        before = serving.cpu_seconds(pid)
        while has_backlog(site, due_ms):
            answers.append(large.took(1, large.fetch, f"{url}/_axon/runs", {"script": "alone"}))
            time.sleep(0.25)
        seconds = time.monotonic() - began
        cpu_ms = (serving.cpu_seconds(pid) - before) / BACKLOG * 1000
        megabytes = serving.megabytes(pid, "VmHWM")
    rows = site.store.rows(f"SELECT type FROM entries WHERE position > {start} ORDER BY position")
    types = [row["type"] for row in rows]
    peak = max(accumulate((type == "pathway:start") - (type == "pathway:complete") for type in types))
    assert types.count("wait:end") == BACKLOG
    assert peak <= MAX_RUNS
    return (
        f"{BACKLOG:,} timers due at once ended in {seconds:.0f} s, with {cpu_ms:.1f} ms of the server's CPU each and "
        f"{megabytes:.0f} MB at the peak. At most {peak} runs went on at once, of {MAX_RUNS} allowed. Meanwhile "
        f"{len(answers)} requests for a run took {median(answers):.0f} ms at the median, "
        f"and {max(answers):.0f} ms at worst."
    )


def has_backlog(site, due_ms):
    """It looks in the order in which a timer moves on, so that it misses none."""
    stages = (
        f"waits WHERE status = 'pending' AND due_ms <= {due_ms} ORDER BY due_ms",
        "inbox",
        "runs WHERE ended_ms IS NULL AND status = 'running' ORDER BY thread_id",
    )
    return any(site.store.rows(f"SELECT 1 FROM {stage} LIMIT 1") for stage in stages)
