"""An eval's report as JUnit XML: a suite for each model, with a test for each attempt and for each minimum."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from axon.cli.reports.evals.text import describe_attempt, describe_shortfall
from axon.core.terminal import one_line
from axon.evals.records import Attempt, Plan
from axon.evals.report import Report

_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(path: Path, plan: Plan, report: Report, attempts: Sequence[Attempt]) -> None:
    root = Element("testsuites", name=_clean(plan.name))
    for variant, result in enumerate(report.results):
        suite = SubElement(root, "testsuite", name=_clean(f"{plan.name} on {result.model}"))
        for attempt in attempts:
            if attempt.variant == variant:
                _add_attempt(suite, attempt, plan)
        shortfalls = {each.score: each for each in report.below_minimum if each.model == result.model}
        for name, minimum in plan.minimums.items():
            test = _add_test(suite, f"--min {name}={minimum:g}", seconds=0)
            if name in shortfalls:
                SubElement(test, "failure", message=_clean(describe_shortfall(shortfalls[name])))
    for element in (root, *root):
        element.attrib |= {name: str(len(list(element.iter(tag)))) for name, tag in _COUNTED.items()}
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_attempt(suite: Element, attempt: Attempt, plan: Plan) -> None:
    name = f"{attempt.id} [{attempt.repeat}]" if plan.repeat > 1 else attempt.id
    test = _add_test(suite, name, seconds=attempt.duration_ms / 1000)
    if tag := _outcome(attempt):
        outcome = SubElement(test, tag, message=_clean(" ".join(describe_attempt(attempt))))
        outcome.text = f"axon trace {attempt.run_id}"


def _outcome(attempt: Attempt) -> str | None:
    values = attempt.scores.values()
    if attempt.error:
        return "error"
    if any(value is False for value in values):
        return "failure"
    return "skipped" if all(value is None for value in values) else None


def _add_test(suite: Element, name: str, seconds: float) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=_clean(name), time=f"{seconds:.3f}")


def _clean(text: str) -> str:
    """Text without the characters that XML cannot hold."""
    return _NOT_IN_XML.sub("\ufffd", one_line(text))
