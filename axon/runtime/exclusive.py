"""Exclusive runs: of those that share a lock's name, one goes on at a time. A parked run counts as going on."""

from collections.abc import Awaitable, Callable

from axon.core.entries import LaunchOptions
from axon.core.errors import AlreadyRunning
from axon.runs.run import Run
from axon.runs.spec import RunSpec
from axon.store import queries
from axon.store.log import Log
from axon.store.waiting import waits

# Applies a parked run's expiry, if that is due, and lets the run act on the decisions that it has.
Settle = Callable[[str], Awaitable[None]]


def lock_names(spec: RunSpec, principal: str, launch: LaunchOptions | None) -> tuple[str, ...]:
    """The locks that a run needs. Only a root run has a `launch`. An eval keeps out of real runs' way."""
    if launch and launch.evaluation:
        return ()
    names = []
    if launch and launch.lock:
        names.append(f"only {launch.lock}")
    elif launch and launch.exclusive:
        names.append(f"only {spec.kind} {spec.name}")
    if spec.exclusive:
        names.append(f"exclusive {spec.name!r} for {principal!r}")
    return tuple(names)


def check_free(log: Log, run_id: str, spec: RunSpec, launch: LaunchOptions) -> None:
    """Raises, before a resume writes anything, if another run has one of its locks.

    A run that is parked itself is not held up by other parked runs, or none of them could ever go on.
    """
    is_parked = waits.any_open(log, run_id)
    for name in spec.locks:
        release = log.locks.attempt(name)
        if release:
            release()
        if release is None or (not is_parked and waits.roots_holding(log, name)):
            subject = launch.lock or spec.name
            raise AlreadyRunning(f"Another run of {subject!r} is going on. When it has ended: axon resume {run_id}")


async def take_locks(run: Run, settle: Settle) -> None:
    """Takes the run's locks until it has ended. A new run that cannot have one is skipped."""
    for name in run.spec.locks:
        if run.is_resumed:
            _hold(run, await run.log.locks.acquire(name))
            continue
        for root_id in _parked_holders(run, name):
            await settle(root_id)
        _skip_if_parked(run, name)  # Before the lock is taken too, or this run could stand in the way of an approval.
        release = run.log.locks.attempt(name)
        if release is None:
            raise AlreadyRunning(f"Skipped: {_subject(run)!r} is already running.")
        _hold(run, release)
        _skip_if_parked(run, name)


def _hold(run: Run, release: Callable[[], object]) -> None:
    """Keeps a lock until the run has ended and any sync function of its own has returned."""
    run.done.add_done_callback(lambda _: run.tree.services.sync_calls.when_idle(run.id, release))


def _parked_holders(run: Run, name: str) -> list[str]:
    holders = set(waits.roots_holding(run.log, name))
    if run.spec.exclusive:  # One that parked before its script was made EXCLUSIVE counts too.
        holders.update(queries.roots_parked_in(run.log, run.name, run.thread.principal))
    return sorted(holders - {run.root.id})


def _skip_if_parked(run: Run, name: str) -> None:
    holders = _parked_holders(run, name)
    if holders:
        root_id = holders[0]
        waited_for = waits.describe_tree(run.log, root_id, reader=run.thread.principal) or "`axon resume`"
        raise AlreadyRunning(
            f"Skipped: {_subject(run)!r} is already running, in {root_id}, which waits for {waited_for}. "
            f"To end it: axon cancel {root_id}"
        )


def _subject(run: Run) -> str:
    """What messages call the lock."""
    if run is run.root and run.tree.launch.lock:
        return run.tree.launch.lock
    return run.name
