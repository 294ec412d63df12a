"""`[[schedules]]`: when each is due, that it fires once, and the mistakes that are refused."""

import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from axon.workers import schedules
from tests.support.processes import wait_until

NOTE = "async def main(word: str = 'x', more: list[int] = []): print(word, *more, file=open('ledger', 'a'))"


def table(cron, more="", script="main"):
    return f'[[schedules]]\nscript = "{script}"\ncron = "{cron}"\n{more}\n'


@pytest.mark.stores
def test_a_tick_fires_once_and_never_over_the_last_run(project, store):
    project.settings(
        "server.drain_seconds = 0\n"
        + table("*/2 * * * * *", "args.word = 'tick'")
        + table("* * * * * *", script="slow")
    )
    project.script(NOTE)
    project.script(
        """
        import asyncio
        await asyncio.sleep(600)
        """,
        "slow",
    )
    project.serve()
    project.serve()
    if store == "postgres":
        project.worker()
        project.worker()

    def runs(name):
        return project.sql("SELECT status, started_ms FROM runs WHERE name = ? ORDER BY id", name)

    wait_until(lambda: len(runs("slow")) >= 5 and [status for status, _ in runs("main")].count("succeeded") >= 3)
    started = [ms for _, ms in runs("main")]
    assert len(started) <= (started[-1] - started[0]) // 2000 + 2
    assert [status for status, _ in runs("slow")[:4]] == ["running", *["cancelled"] * 3]
    assert "has not ended" in str(project.sql("SELECT payload FROM entries WHERE type = 'pathway:abort'"))
    assert [row["last"]["name"] for row in project.json("schedule")] == ["main", "slow"]


@pytest.mark.parametrize(("catch_up", "fired"), [("1h", ["succeeded"]), ("1m", [])])
def test_the_latest_missed_tick_runs_once_if_it_is_recent(project, catch_up, fired):
    minutes = ",".join(str((datetime.now(UTC).minute - back) % 60) for back in (5, 10))
    project.settings(table(f"{minutes} * * * *", f'catch_up = "{catch_up}"') + table("* * * * * *", script="beat"))
    project.script(NOTE)
    project.script("pass", "beat")
    server = project.serve()
    wait_until(lambda: len(project.sql("SELECT ms FROM ticks")) == 2)
    server.close()
    project.sql("UPDATE ticks SET ms = 0")
    project.sql("DELETE FROM runs")
    project.serve()
    wait_until(lambda: len(project.sql("SELECT id FROM runs WHERE name = 'beat'")) >= 2)
    assert [status for (status,) in project.sql("SELECT status FROM runs WHERE name = 'main'")] == fired


def test_an_edit_of_the_schedules_fires_nothing_again(project):
    recent = f"{(datetime.now(UTC).minute - 5) % 60} * * * *"
    project.script(NOTE)
    project.script("pass", "beat")

    def serve(text):
        project.settings(text + table("* * * * * *", script="beat"))
        with closing(project.serve()):
            beats = len(project.sql("SELECT id FROM runs WHERE name = 'beat'"))
            wait_until(lambda: len(project.sql("SELECT id FROM runs WHERE name = 'beat'")) > beats)
        return len(project.sql("SELECT id FROM runs WHERE name = 'main'"))

    both = table("@yearly", "args.word = 'a'") + table(recent)
    assert serve(both) == 0
    project.sql("UPDATE ticks SET ms = ms - 7200000 WHERE times NOT LIKE '0 0 1 1 *%'")
    assert serve(both) == serve(table(recent, "name = 'new'")) == serve(table(f"{recent},0")) == 1


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "2027-03-28", ["03:00+0200"]),
        ("30 2 * * *", "2027-10-31", ["02:30+0200"]),
        ("0 30 2 * * *", "2027-03-28", ["03:00+0200"]),
        ("0 30 2 * * *", "2027-10-31", ["02:30+0200"]),
        ("0 * * * *", "2027-03-28", ["01:00+0100", "03:00+0200", "04:00+0200", "05:00+0200", "06:00+0200"]),
        ("0 * * * *", "2027-10-31", ["02:00+0200", "02:00+0100", "03:00+0100", "04:00+0100", "05:00+0100"]),
    ],
)
async def test_daylight_saving(project, cron, day, expected):
    project.settings(table(cron, 'timezone = "Europe/Oslo"'))
    project.script(NOTE)
    async with project.open() as opened:
        (schedule,) = schedules.read(opened)
    start = datetime.fromisoformat(f"{day}T00:00Z") - timedelta(minutes=1)
    done = round(start.timestamp() * 1000)
    fired = []
    for now in range(done, done + 5 * 3_600_000, 60_000):
        if tick := schedule.due(done, now):
            done = tick
            fired.append(f"{datetime.fromtimestamp(now / 1000, schedule.zone):%H:%M%z}")
    assert fired == expected


def test_the_crontab_lines_work(project):
    project.settings(table("@daily", "timezone = 'Asia/Tokyo'\nargs = { word = \"it's 5%\", more = [1, 2] }"))
    project.script(NOTE)
    assert project.json("schedule")[0]["next"].endswith("T00:00:00+09:00")
    *_, zone, line = project.axon("schedule", "--crontab").stdout.splitlines()
    assert zone == "CRON_TZ=Asia/Tokyo"
    assert line.startswith("0 0 * * * cd ")
    subprocess.run(line[10:].replace(r"\%", "%"), shell=True, check=True, cwd="/")
    assert (project.root / "ledger").read_text() == "it's 5% 1 2\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (table("0 25 * * *"), "bad hour"),
        (table("@daily", 'timezone = "Europe/Olso"'), "Did you mean 'Europe/Oslo'?"),
        (table("@daily", script="mian"), "Did you mean 'main'?"),
        (table("@daily", 'thread = ""'), "cannot name a thread"),
        (table("@daily", "args.wrod = 1"), "unknown argument 'wrod'"),
    ],
)
def test_a_mistake_keeps_the_server_from_starting(project, text, said):
    project.settings(table("@daily") + text)
    project.script(NOTE)
    complaint = project.axon("serve", "--port", "0", code=2).stderr
    assert said in complaint
    assert "axon.toml:6" in complaint
    assert said in project.axon("doctor", code=1).stdout
