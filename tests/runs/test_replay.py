"""Random durable scripts, stopped at random points, must come out as if they had never stopped."""

import asyncio
import builtins
import os
import random
from collections import Counter
from itertools import count

import pytest

import axon

TOOLS = """
    import asyncio, builtins

    async def _act(kind, label, previous):
        await builtins.world.pause()
        builtins.world.effects.append((kind, label))
        await builtins.world.pause()
        if kind == "fail":
            raise ValueError(label)
        return f"{kind}:{label}:{hash(previous) % 997}"

    async def work(label: str, previous: int) -> str: return await _act("work", label, previous)
    async def fail(label: str, previous: int) -> str: return await _act("fail", label, previous)
    @axon.tool(effect="write-external")
    async def gated(label: str, previous: int) -> str: return await _act("gated", label, previous)
    @axon.tool(effect="read-local")
    async def forever(label: str): await asyncio.sleep(99)
    async def same() -> int:
        await builtins.world.pause()
        return builtins.world.draw()
"""

SCRIPT = """
    import asyncio, builtins, zlib
    DURABLE = True

    async def run(node, previous, order):
        kind, label, *parts = node
        size = zlib.crc32(str(previous).encode())
        if kind in ("work", "gated"):
            value = await axon.tools.kit[kind](label, size)
        elif kind == "fail":
            try:
                await fail(label, size)
            except axon.ToolError as error:
                value = repr(error.__cause__)
        elif kind == "same":  # Equal arguments, different results: only its place tells these apart.
            drawn = await same()
            builtins.world.got.setdefault(label, set()).add(drawn)
            value = label
        elif kind == "step":
            value = await axon.step(label, str, size)
        elif kind == "ask":
            value = (await axon.request(f"{label} {size}", fresh=True)).text
        elif kind == "stream":
            entries = axon.stream(f"{label} {size}")
            value = "".join([e.payload.content async for e in entries if e.type.endswith(":delta")][-2:])[-5:]
        elif kind == "timeout":
            try:
                await asyncio.wait_for(forever(label), 0.01)
            except TimeoutError:
                value = "late"
        elif kind == "nested":
            value = (await axon.scripts.request("main", {"tree": parts[0], "previous": size})).output
        elif kind == "sequence":
            value = [previous := await run(part, previous, order) for part in parts]
        elif kind == "gather":
            value = await asyncio.gather(*(run(part, size, order) for part in parts))
        elif kind == "completed":
            value = sorted([str(await each) for each in asyncio.as_completed([run(p, size, order) for p in parts])])
        elif kind == "wait":
            tasks = [asyncio.create_task(run(part, size, order)) for part in parts]
            pending = set(tasks)
            while pending:
                done, pending = await asyncio.wait(pending, timeout=0.005, return_when=asyncio.FIRST_COMPLETED)
                order += [tasks.index(task) for task in done]
            value = [task.result() for task in tasks]
        elif kind == "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(run(part, size, order)) for part in parts]
            value = [task.result() for task in tasks]
        elif kind == "semaphore":
            slots = asyncio.Semaphore(2)
            async def limited(part):
                async with slots:
                    return await run(part, size, order)
            value = await asyncio.gather(*map(limited, parts))
        elif kind == "pool":
            queue, value = asyncio.Queue(), [None] * len(parts)
            for job in enumerate(parts):
                queue.put_nowait(job)
            async def worker():
                while True:
                    at, part = await queue.get()
                    value[at] = await run(part, size, order)
                    queue.task_done()
            workers = [asyncio.create_task(worker()) for _ in range(2)]
            await queue.join()
            for task in workers:
                task.cancel()
        order.append(label)
        print(label)
        return value

    async def main(tree: list, previous: int = 0):
        order = []
        value = await run(tree, previous, order)
        await axon.step("order", str, order)
        return value
"""
LEAVES = ["work", "work", "gated", "fail", "same", "step", "ask", "stream", "timeout"]
BRANCHES = ["sequence", "gather", "completed", "wait", "group", "semaphore", "pool", "pool", "nested"]


def grow(chance, labels, depth):
    label = f"n{next(labels)}"
    if depth == 0 or (depth < 3 and chance.random() < 0.3):
        return [chance.choice(LEAVES), label]
    kind = chance.choice(BRANCHES)
    return [
        kind,
        label,
        *(grow(chance, labels, depth - 1) for _ in range(1 if kind == "nested" else chance.randint(2, 4))),
    ]


class World:
    """What the tools act on. They take a random time, and may pull the plug."""

    def __init__(self, chance, hazard):
        self.chance, self.hazard = chance, hazard
        self.effects, self.got, self.draw = [], {}, count().__next__
        self.plug = asyncio.Event()

    async def pause(self):
        if self.chance.random() < self.hazard:
            self.plug.set()
        for _ in range(self.chance.choice([0, 0, 1, 3, 9, 30])):
            await asyncio.sleep(0)


async def to_the_end(project, tree, world):
    """Each attempt has a project of its own, so nothing but the log is carried over."""
    run_id = pending = None
    for _ in range(400):
        world.plug.clear()
        async with project.open(model="mock") as opened:
            if pending:
                attempt = opened.approve(world.chance.choice(pending)[0])
            else:
                attempt = opened.resume(run_id) if run_id else axon.scripts.request("main", {"tree": tree})
            going, pulled = asyncio.ensure_future(attempt), asyncio.ensure_future(world.plug.wait())
            done, _ = await asyncio.wait([going, pulled], timeout=10, return_when=asyncio.FIRST_COMPLETED)
            assert done, f"it hangs, after {project.types()[-5:]}"
            pulled.cancel()
        try:
            return await going
        except (axon.Cancelled, axon.ApprovalRequired):
            pass
        ((run_id,),) = project.sql("SELECT max(id) FROM runs WHERE parent_id IS NULL")
        pending = project.sql("SELECT id FROM waits WHERE status = 'pending'")
    raise AssertionError("it never came to an end")


@pytest.mark.parametrize("seed", range(int(os.environ.get("AXON_REPLAY_SEEDS", 40))))
async def test_a_broken_run_equals_an_unbroken_one(project, monkeypatch, seed):
    chance = random.Random(seed)
    tree = grow(chance, count(), 3)
    project.tool(TOOLS)
    project.script(SCRIPT)
    project.settings('policy.allow = ["gated"]')
    monkeypatch.setattr(builtins, "world", calm := World(chance, 0), raising=False)
    unbroken = await to_the_end(project, tree, calm)

    project.settings()
    builtins.world = rough = World(chance, 0.08)
    broken = await to_the_end(project, tree, rough)
    assert broken.output == unbroken.output
    assert sorted(broken.stdout.split()) == sorted(unbroken.stdout.split())
    assert all(len(values) == 1 for values in rough.got.values())
    # An effect is repeated only where its outcome was unknown, and the test approved the repeat.
    asked = [e.payload for e in broken.entries if e.type == "capsule:escalating" and "cut short" in e.payload.rule]
    repeats = Counter(label for _, label in rough.effects) - Counter(label for _, label in calm.effects)
    assert set(rough.effects) == set(calm.effects) and repeats <= Counter(ask.args.get("label") for ask in asked)
    assert sum(e.type == "engine:reply" for e in broken.entries) == sum(
        e.type == "engine:reply" for e in unbroken.entries
    )
