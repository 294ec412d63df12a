"""Text that Axon shortens before `on_result` reads it. The hook knows only a whole card number or address."""

import json
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.support.provider import call

CARD = "7391 7391 7391 7391"
HOOKS = r"""
    import re

    def on_result(call, result):
        return re.sub(r"\d(?:[ -]?\d){15}|\b\w+@example\.org", "[hidden]", str(result))
"""


@pytest.fixture(autouse=True)
def hooks(project):
    project.write("src/hooks.py", HOOKS)


def across(index, value=CARD):
    """A line with the value's first ten characters before `index`."""
    return "x" * (index - 11) + f" {value} " + "y" * 500


async def results_of(project, model, *calls):
    """What the model reads of each call. No part of the value may be in it."""
    model.replies(*calls, "Done.")
    await project.request()
    results = model.said("tool")
    assert [result for result in results if "7391" in result] == []
    return results


@pytest.mark.parametrize("value", [CARD, CARD.replace(" ", ""), CARD.replace(" ", "-"), "ann7391@example.org"])
async def test_an_error_that_quotes_the_start_of_a_value(project, model, value):
    project.tool(f"def count() -> int:\n    return {across(79, value)!r}")
    [result] = await results_of(project, model, call("count"))
    assert "returned 'xxx" in result


async def test_both_ends_of_a_failed_commands_long_output(project, model):
    project.write("output", across(10_000) + across(10_000)[::-1].replace(CARD[::-1], CARD))
    program = json.dumps([sys.executable, "-c", "print(open('output').read(), end=''); exit(1)"])
    project.write("src/tools/kit.toml", f'program = {program}\neffect = "read-local"\n[commands.show]')
    [result] = await results_of(project, model, call("kit__show"))
    assert "are left out here" in result


async def test_a_files_long_line_and_a_searchs_excerpt(project, model):
    project.settings('tools = ["read_file", "search_files"]')
    project.write("data/long.txt", across(40_000))
    project.write("data/found.txt", f"{across(50)[:200]}needle{across(144)}")
    read, found = await results_of(
        project, model, call("read_file", path="data/long.txt"), call("search_files", query="needle", path="data")
    )
    assert "cut in mid-line" in read
    assert "needle" in found


async def test_what_code_prints(project, model):
    project.settings('mode = "code"')
    project.tool()
    code = "print('x' * 199_989, ' '.join([str(7390 + 1)] * 4))"
    [result] = await results_of(project, model, call("run_code", code=code))
    assert "it printed over" in result


async def test_a_page_in_pieces(project, model):
    project.settings('tools = ["url_fetch"]\npolicy.network.private = ["127.0.0.1"]')
    page = project.write("site/page.txt", across(40_000))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=page.parent)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        fetch = partial(call, "url_fetch", url=f"http://127.0.0.1:{site.server_port}/page.txt")
        try:
            first, second, guessed = await results_of(
                project, model, fetch(), fetch(offset=39_990), fetch(offset=40_000)
            )
        finally:
            site.shutdown()
    assert first.endswith("offset=39990 ...]")
    assert second.startswith("[hidden] y")
    assert guessed == second
