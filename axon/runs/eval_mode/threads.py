"""The threads of an eval. No name or id leads it to a real one."""

from hashlib import sha256

from axon.core.json import to_json
from axon.runs.eval_mode.case import Case, current_case
from axon.store import evals
from axon.store.log import THREAD_ID, Log, Thread, check_thread_name


def private_thread(log: Log, root_id: str, principal: str, name: str) -> Thread:
    """The thread that a name or an id stands for in the present case.

    It starts empty or, in a replay, as the real one then was. The id of a thread that an eval has made is its own.
    """
    check_thread_name(name)
    case = current_case.get() or Case("")
    if case.recording and (copy := case.recording.threads.get(name)):
        return Thread(copy.id, principal)
    if THREAD_ID.fullmatch(name) and evals.has_thread(log, name, principal):
        return Thread(name, principal)
    return Thread(f"th_{sha256(to_json([root_id, case.key, name])).hexdigest()[:32]}", principal)
