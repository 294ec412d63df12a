"""Random scripts whose result, in a plain run, depends on neither timing nor the hash seed.

A script is a tree of parts, each an async function. No part relies on a margin of time: a timeout either cannot
expire or cannot be met. What is down to chance, such as who won a race, stays out of the result and goes to `witness`.
"""

import random
import re
from itertools import count
from textwrap import dedent, indent

from tests.support.differential.driver import DAY
from tests.support.differential.values import FAILURES, random_value

IMPORTS = "from src.lib.shapes import *\nfrom src.lib.world import describe, note, now_ms, tick, witness\n"
NEVER = 36_000  # Seconds.
LONG = 30  # Long enough to park for. The driver moves the clock past it.
JITTERS = [0.5, 1, 1.5]


class Program:
    """The script for one seed, with its own tools and nested scripts."""

    def __init__(self, seed):
        self.seed = seed
        self.name = f"s{seed}"
        self.may_diverge = False  # Whether the order of what it asks depends on the hash seed.
        self._chance = random.Random(seed)
        self._numbers = count()
        self._tools = []
        self._nested = {}
        self._functions = []
        parts = [self._part(depth=2) for _ in range(3)]
        if self._chance.random() < 0.1:
            parts.insert(0, self._define(self._loop_over_a_set))
        self._main = f"""
            async def main():
                the_result = describe([{", ".join(f"await {part}()" for part in parts)}])
                await sign("{self.name}_end")
                note("results", "{self.name}", the_result)
        """

    def files(self, *, durable, edition=0):
        """The source of each file. Editions differ in their text, and not in what they ask."""
        header = IMPORTS + ("DURABLE = True\n" if durable else "")
        scripts = {self.name: [*self._functions, self._main]} | self._nested
        files = {
            f"src/scripts/{name}.py": header + _edit(list(map(dedent, functions)), edition)
            for name, functions in scripts.items()
        }
        if self._tools:
            files[f"src/tools/{self.name}.py"] = IMPORTS + "".join(self._tools)
        return files

    def _part(self, depth):
        """Defines a random part, and returns its function's name."""
        if depth and self._chance.random() < 0.5:
            branches = [self._in_turn, self._gather, self._task_group, self._bounded, self._pool, self._in_time]
            branches.append(self._map)
            branch = self._chance.choice(branches)
            parts = ", ".join(self._part(depth - 1) for _ in range(self._chance.randint(2, 3)))
            return self._define(branch, f"[{parts}]")
        leaves = [
            *[self._value] * 4,
            *[self._exception] * 2,
            self._model_output,
            self._order_of_a_set,
            self._unique_values,
            self._steps_in_a_loop,
            self._request,
            self._stream,
            self._effect,
            self._effect,
            self._timeout,
            self._timeout,
            self._race,
            self._poll,
            self._failures_gathered,
            self._failure_ends_a_fan_out,
            self._sleep,
            self._own_events,
            self._outside_event,
            self._deadline,
            self._event_loses_a_race,
            self._event_wins_a_race,
            self._question,
            self._map_with_failures,
        ]
        return self._define(self._chance.choice(leaves))

    def _define(self, write_body, *args):
        label = f"{self.name}_{next(self._numbers)}"
        body = dedent(write_body(label, *args)).strip()
        self._functions.append(f"\nasync def part_{label}():\n{indent(body, '    ')}\n")
        return f"part_{label}"

    def _moment(self):
        return self._chance.choice([0, 0.001, 0.004, 0.015, 0.04])

    def _tool(self, label, source, returns=""):
        """Defines a tool that evaluates `source`, and returns a call of it."""
        kind = self._chance.choice(["def", "async def"])
        self._tools.append(
            f'\n@axon.tool(effect="none")\n{kind} make_{label}(){returns}:\n    tick()\n    return {source}\n'
        )
        return f"await make_{label}()"

    def _script(self, label, source, returns=""):
        """Defines a nested script that evaluates `source`, and returns a call of it."""
        self._nested[label] = [f'\nasync def main(){returns}:\n    await slow("{label}", 0)\n    return {source}\n']
        return f'(await axon.scripts.request("{label}")).output'

    # Values and exceptions.

    def _value(self, label):
        value = random_value(self._chance)
        returns = self._chance.choice(["", f" -> {value.annotation}"])
        origin = self._chance.choice([self._tool, self._script, None, None])
        if origin:
            return f"return {origin(label, value.source, returns)}"
        return f"""
            def compute(){returns}:
                return {value.source}
            return await axon.step("{label}", compute)
        """

    def _exception(self, label):
        failure = self._chance.choice(FAILURES)
        if self._chance.random() < 0.3:
            return f"""
                try:
                    {self._tool(label, failure.source)}
                except axon.ToolError as the_failure:
                    error = the_failure.__cause__
                    return isinstance(error, {failure.caught_by}), {failure.reading}
            """
        call = f'await axon.step("{label}", lambda: {failure.source})'
        if self._chance.random() < 0.3:
            call = self._script(label, failure.source)
        return f"""
            try:
                {call}
            except {failure.caught_by} as error:
                return {failure.reading}
        """

    def _model_output(self, label):
        reply = f'{{"isFraud": true, "cents": {self._chance.randrange(99)}}}'
        return f"return (await axon.request({reply!r}, output=Verdict, fresh=True)).output"

    def _order_of_a_set(self, label):
        return f"""
            the_set = await axon.step("{label}", lambda: set("abcdefgh"))
            await witness("{label}", list(the_set))
            return the_set
        """

    def _unique_values(self, label):
        return f"""
            the_values = await asyncio.gather(draw(), axon.step("id", uuid.uuid4), draw(), axon.step("id", uuid.uuid4))
            await witness("{label}", the_values)
            return len(set(the_values))
        """

    def _steps_in_a_loop(self, label, order="sorted"):
        return f"""
            the_bank = dict(ann=1, bob=20, cy=300, di=4000)
            the_owed = dict()
            for the_name in {order}(the_bank):
                the_owed[the_name] = await axon.step("{label}", lambda: the_bank[the_name])
            return sorted(the_owed.items())
        """

    def _loop_over_a_set(self, label):
        self.may_diverge = True
        return self._steps_in_a_loop(label, order="set")

    # Requests and effects. A reply is a word that is new each time, and then the prompt.

    def _request(self, label):
        return f"""
            the_reply = await axon.request("about {label}", fresh={self._chance.random() < 0.5})
            await witness("{label}", the_reply.text)
            return the_reply.text.split()[1:]
        """

    def _stream(self, label):
        wanted = self._chance.randint(2, 7)
        leave = self._chance.choice(["pass", "the_stream.interrupt()", "await the_stream.result()"])
        return f"""
            the_text = ""
            the_stream = axon.stream("one two three four {label}", fresh=True)
            async for the_entry in the_stream:
                if the_entry.type == "axon:agent:message:delta":
                    the_text += the_entry.payload.content
                    if len(the_text.split()) >= {wanted}:
                        {leave}
                        break
            await witness("{label}", the_text)
            return the_text.split()[1:{wanted}]
        """

    def _effect(self, label):
        return f"""
            await {self._chance.choice(["pay", "pay", "sign"])}("{label}")
        """

    # Timers.

    def _timeout(self, label):
        work = self._chance.choice(
            [
                [f'await slow("{label}", {NEVER})'],
                [f"await asyncio.sleep({NEVER})"],
                [f'await axon.step("{label}", asyncio.sleep, {NEVER})'],
                # Only their sum is too long. What a stop leaves of a timeout is an estimate, so the margin is wide.
                [f'await slow("{label}", 0.45)', "await asyncio.sleep(0.45)"],
                ["await asyncio.sleep(0.45)", "await asyncio.sleep(0.45)"],
            ]
        )
        limited = self._chance.choice(
            ["async with asyncio.timeout(0.5): await work()", "await asyncio.wait_for(work(), 0.5)"]
        )
        return f"""
            async def work():
                {"; ".join(work)}
            try:
                {limited}
            except TimeoutError:
                return "timed out"
            return "in time"
        """

    def _race(self, label):
        return f"""
            the_runners = [
                slow("{label} a", {self._moment()}),
                asyncio.sleep({self._moment()} * JITTER, "b"),
                slow("{label} c", {self._moment()}),
                asyncio.sleep({self._moment()} * JITTER, "d"),
            ]
            the_tasks = [asyncio.ensure_future(the_runner) for the_runner in the_runners]
            the_order = [await the_next for the_next in asyncio.as_completed(the_tasks, timeout={NEVER})]
            await witness("{label}", the_order)
            return sorted(the_order)
        """

    def _poll(self, label):
        return f"""
            the_task = asyncio.ensure_future(slow("{label}", {self._moment()}))
            the_polls = 0
            while not the_task.done():
                await asyncio.wait([the_task], timeout=0.01 * JITTER)
                the_polls += 1
            await witness("{label}", the_polls)
            return the_task.result()
        """

    # Waits. The driver sends the events and answers the questions whose names start with "outside".

    def _duration(self):
        return self._chance.choice([self._moment(), LONG])

    def _sleep(self, label):
        seconds = self._duration()
        return f"""
            the_start = await axon.step("start", now_ms)
            await axon.sleep({seconds} * JITTER)
            return await axon.step("end", now_ms) - the_start >= {seconds * 1000} * {min(JITTERS)}
        """

    def _nothing_is_left(self, label):
        return f"""
            try:
                return "one too many", await axon.receive("{label}", deadline={self._moment()})
            except axon.DeadlinePassed:
                return the_taken
        """

    def _own_events(self, label):
        return f"""
            async def produce():
                for number in (1, "no number", 2, 2):
                    await axon.send("{label}", number, key=str(number))
                    await axon.sleep({self._moment()})
            async def consume():
                return [await axon.receive("{label}", int), await axon.receive("{label}", Decimal, {NEVER})]
            _, the_taken = await asyncio.gather(produce(), consume())
            {self._nothing_is_left(label)}
        """

    def _outside_event(self, label):
        return f'return await axon.receive("outside {label}", date, {self._chance.choice([None, NEVER])})'

    def _deadline(self, label):
        return f"""
            try:
                return await axon.receive("{label}", deadline={self._duration()})
            except axon.DeadlinePassed:
                return "too late"
        """

    def _event_loses_a_race(self, label):
        return f"""
            the_loser = asyncio.create_task(axon.receive("{label}"))
            the_winner = asyncio.create_task(axon.sleep({self._duration()}))
            await asyncio.wait([the_loser, the_winner], return_when=asyncio.FIRST_COMPLETED)
            the_loser.cancel()
            await axon.send("{label}", "for the next")
            the_taken = await axon.receive("{label}")
            {self._nothing_is_left(label)}
        """

    def _event_wins_a_race(self, label):
        loser = self._chance.choice([f"axon.sleep({NEVER})", f'axon.receive("{label}")'])
        return f"""
            async with asyncio.TaskGroup() as the_group:
                the_loser = the_group.create_task({loser})
                the_taken = await axon.receive("outside {label}", date)
                the_loser.cancel()
            return the_taken, the_loser.cancelled()
        """

    def _question(self, label):
        """A plain script has nobody to ask, so it is given what a durable one must get."""
        arguments, expected = self._chance.choice(
            [
                (f'"outside {label}", output=date', f'date.fromisoformat("{DAY}")'),
                (f'"outside {label}", ["soon", "{DAY}"]', f'"{DAY}"'),
                (f'"{label}", ["yes"], {self._duration()}', "None"),
            ]
        )
        return f"""
            the_answer = await axon.ui.ask({arguments}, park=True)
            return the_answer.selected if "DURABLE" in globals() else {expected}
        """

    # Failures in bounded fan-outs.

    def _map_with_failures(self, label):
        bad = self._chance.sample(range(5), 2)
        errors = self._chance.choice(["keep", "raise"])
        return f"""
            async def work(number):
                await axon.sleep({self._moment()} * (number % 2))
                return await check(f"{label} {{number}}", number not in {bad}, {self._moment() / 2})
            try:
                the_outcomes = await axon.map(work, range(5), {self._chance.randint(1, 3)}, errors="{errors}")
            except axon.ToolError as the_failure:
                await witness("{label}", the_failure.__cause__)
                return "failed"
            return [repr(getattr(the_outcome, "__cause__", the_outcome)) for the_outcome in the_outcomes]
        """

    def _checks(self, label, bad):
        """Defines `the_checks`: six calls behind a semaphore, of which those numbered in `bad` fail."""
        return f"""
            the_slots = asyncio.Semaphore({self._chance.randint(1, 3)})
            async def limited(number, seconds):
                async with the_slots:
                    return await check(f"{label} {{number}}", number not in {bad}, seconds)
            the_checks = [limited(*the_job) for the_job in enumerate({[self._moment() / 2 for _ in range(6)]})]
        """

    def _failures_gathered(self, label):
        return f"""{self._checks(label, bad=self._chance.sample(range(6), 2))}
            the_outcomes = await asyncio.gather(*the_checks, return_exceptions=True)
            return [repr(getattr(the_outcome, "__cause__", the_outcome)) for the_outcome in the_outcomes]
        """

    def _failure_ends_a_fan_out(self, label):
        return f"""{self._checks(label, bad=[self._chance.randrange(6)])}
            try:
                async with asyncio.TaskGroup() as the_group:
                    the_tasks = [the_group.create_task(the_check) for the_check in the_checks]
            except* axon.ToolError as the_failures:
                the_causes = [repr(the_failure.__cause__) for the_failure in the_failures.exceptions]
            await witness("{label}", [the_task.cancelled() for the_task in the_tasks])
            return the_causes
        """

    # Branches. `parts` is the source of a list of other parts.

    def _in_turn(self, label, parts):
        return f"""
            await asyncio.sleep({self._moment()} * JITTER)
            return [await the_part() for the_part in {parts}]
        """

    def _gather(self, label, parts):
        return f"return await asyncio.gather(*(the_part() for the_part in {parts}))"

    def _task_group(self, label, parts):
        return f"""
            async with asyncio.TaskGroup() as the_group:
                the_tasks = [the_group.create_task(the_part()) for the_part in {parts}]
            return [the_task.result() for the_task in the_tasks]
        """

    def _bounded(self, label, parts):
        return f"""
            the_slots = asyncio.Semaphore(2)
            async def limited(part):
                async with the_slots:
                    await axon.request("before {label}", fresh=True)
                    return await part()
            return await asyncio.gather(*map(limited, {parts}))
        """

    def _pool(self, label, parts):
        return f"""
            the_jobs = enumerate({parts})
            the_done = []
            async def worker(pause):
                for number, part in the_jobs:
                    the_done.append((number, pause, await part()))
                    await asyncio.sleep(pause * JITTER)
            await asyncio.gather(worker(0.002), worker({self._moment()}))
            await witness("{label}", [the_job[:2] for the_job in the_done])
            return [the_job[2] for the_job in sorted(the_done)]
        """

    def _map(self, label, parts):
        return f"""
            the_parts = {parts}
            async def work(number):
                return await the_parts[number]()
            return await axon.map(work, range(len(the_parts)), concurrency=2)
        """

    def _in_time(self, label, parts):
        return f"""
            async with asyncio.timeout({NEVER} * JITTER):
                return [await the_part() for the_part in {parts}]
        """


def _edit(functions, edition):
    """Joins functions into one edition: their order, comments, local names and the length of timers vary."""
    chance = random.Random(edition)
    chance.shuffle(functions)
    source = "".join(f"\n# Edition {edition}." * chance.randrange(3) + function for function in functions)
    source = re.sub(r"\bthe_", chance.choice(["the_", "my_", "our_"]), source)
    return f"JITTER = {chance.choice(JITTERS)}\n{source}"
