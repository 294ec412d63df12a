"""Random scripts give one result as plain scripts, as durable ones, and as durable ones that are stopped and resumed.

AXON_DIFFERENTIAL_SCRIPTS says how many scripts to try, and AXON_DIFFERENTIAL_SEED is the seed of the first.
"""

import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import count

import pytest

from tests.support.differential import driver, library
from tests.support.differential.generator import Program
from tests.support.folder import Folder
from tests.support.provider import chat_response, error

pytestmark = pytest.mark.sqlite

SCRIPTS = int(os.environ.get("AXON_DIFFERENTIAL_SCRIPTS", 25))
SEED = int(os.environ.get("AXON_DIFFERENTIAL_SEED", 0))
GROUP = 25  # How many scripts share each process.
HAZARDS = ["SIGKILL", "SIGKILL", "SIGTERM", "budget", "outage"]
SIGNALLED = {-signal.SIGKILL: "SIGKILL", driver.TERMINATED: "SIGTERM"}


class Trial:
    """One of the three ways to run a group of scripts, in a project of its own."""

    def __init__(self, root, model, programs, *, durable, allow):
        self.folder = Folder(root, model)
        self.programs = programs
        self.durable = durable
        self.allow = allow
        self.signals = set()
        self.replies = count()
        for name, text in library.FILES.items():
            self.folder.write(name, text)

    def run(self, *, edition=0, hazard=None, moment=0, attempts=1):
        """Carries each unfinished script on in one new process, which has its own hash seed and edition of the code."""
        budget = "budget.max_tokens = 25" if hazard == "budget" else ""
        self.folder.settings(f"tools = []\npolicy.allow = {self.allow}\n{budget}", retry="max_retries = 0")
        for program in self.programs:
            for name, text in program.files(durable=self.durable, edition=edition).items():
                self.folder.write(name, text)
        served = count()
        self.folder.model.always = lambda body: (
            error(503) if hazard == "outage" and next(served) >= moment // 10 else self.reply(body)
        )
        stops = self.book("stops")
        over = {name for name in stops if stops[name][-1][0] in ("end", "divergence", "crash")}
        plan = {"scripts": [each.name for each in self.programs if each.name not in over], "attempts": attempts}
        variables = {
            "PYTHONHASHSEED": str(edition + 1),
            "PYTHONDONTWRITEBYTECODE": "1",
            "FUSE": f"{hazard}:{moment}" if hazard in SIGNALLED.values() else "",
        }
        done = subprocess.run(
            [sys.executable, "-P", driver.__file__, json.dumps(plan)],
            cwd=self.folder.root,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        if done.returncode:
            assert SIGNALLED.get(done.returncode, "a crash") == hazard, done.stderr
            self.signals.add(hazard)

    def reply(self, body):
        """Says JSON back as it is. Other prompts come back slowly, after a word that no other reply has."""
        prompt = body["messages"][-1]["content"]
        if prompt.startswith("{"):
            return prompt.splitlines()[0]
        response = chat_response([f"reply-{next(self.replies)} {prompt}"], serial=0)
        response.parts = [part for frame in response.parts for part in (frame, 0.002)]
        return response

    def book(self, name):
        """The values that were noted in a book, by label."""
        values = defaultdict(list)
        for label, value in driver.read_book(self.folder.root, name):
            values[label].append(value)
        return values

    def noted_by(self, program, name):
        return {label: values for label, values in self.book(name).items() if label.startswith(f"{program.name}_")}

    def last_stop(self, program):
        return self.book("stops")[program.name][-1]


def check_agreement(program, plain, trial):
    """Fails unless a trial did what the plain run did, or stopped with a divergence that the script has earned."""
    effects = Counter({label: len(times) for label, times in trial.noted_by(program, "effects").items()})
    expected_effects = Counter(list(plain.noted_by(program, "effects")))
    assert effects <= expected_effects, f"effects were repeated or new: {effects - expected_effects}"
    for label, values in trial.noted_by(program, "witnessed").items():
        assert len(set(values)) == 1, f"a replay saw something else in part_{label}: {values}"
    stop, detail = trial.last_stop(program)
    if stop == "divergence" and program.may_diverge:
        return
    assert stop == "end", f"its last stop was {stop}: {detail}"
    assert effects == expected_effects, f"effects are missing: {expected_effects - effects}"
    expected = plain.book("results")[program.name]
    results = trial.book("results")[program.name]
    assert set(results) == set(expected), f"it gave\n{results}\nin place of\n{expected}"


def report(program, way, trial, fault):
    stops = [stop for stop, _ in trial.book("stops")[program.name]]
    files = "\n".join(f"# {name}\n{text}" for name, text in program.files(durable=trial.durable).items())
    return f"Seed {program.seed}, {way}, after {stops}, in {trial.folder.root}: {fault}\n\n{files}"


@pytest.mark.parametrize("seed", range(SEED, SEED + SCRIPTS, GROUP))
def test_plain_durable_and_resumed_runs_agree(tmp_path, model, seed):
    programs = [Program(each) for each in range(seed, seed + GROUP)]
    plain = Trial(tmp_path / "plain", model, programs, durable=False, allow=["pay", "sign"])
    straight = Trial(tmp_path / "straight", model, programs, durable=True, allow=["pay", "sign"])
    stopped = Trial(tmp_path / "stopped", model, programs, durable=True, allow=["pay"])
    chance = random.Random(seed)

    plain.run()
    straight.run(edition=1, attempts=30)
    # The first signal comes early, while there is sure to be work to interrupt.
    hazards = [chance.choice(["SIGKILL", "SIGTERM"]), *chance.sample(HAZARDS, len(HAZARDS)), "SIGKILL", None]
    for edition, hazard in enumerate(hazards, start=2):
        stopped.run(edition=edition, hazard=hazard, moment=chance.randint(10, 70))
    stopped.run(edition=len(hazards) + 2, attempts=30)

    faults = []
    for program in programs:
        for way, trial in {"plain": plain, "durable": straight, "stopped and resumed": stopped}.items():
            try:
                check_agreement(program, plain, trial)
            except AssertionError as fault:
                faults.append(report(program, way, trial, fault))
                break
    if faults:
        heading = f"{len(faults)} scripts disagree. To run their group again, set AXON_DIFFERENTIAL_SEED={seed}."
        pytest.fail("\n\n".join([heading, *faults]), pytrace=False)
    finished = [program for program in programs if stopped.last_stop(program)[0] == "end"]
    assert len(finished) > GROUP * 0.6
    left_open = "SELECT w.id FROM waits w JOIN runs r ON r.id = w.root_id WHERE open = 1 AND r.status = 'succeeded'"
    assert stopped.folder.sql(left_open) == []
    stops = Counter(stop for noted in stopped.book("stops").values() for stop, _ in noted)
    assert stops["park"]
    assert stops["wait"]
    assert stops["budget"] or stops["outage"]  # Either may come after the last request.
    assert stopped.signals
    print(f"\nSeed {seed}: {len(finished)} of {GROUP} agree, after {dict(stops)} and {sorted(stopped.signals)}.")
