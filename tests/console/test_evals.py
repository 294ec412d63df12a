"""The console's view of evals."""

import re

from playwright.sync_api import expect

EVAL = """
    CASES = [{"id": word, "word": word} for word in ("red", "green", "blue")]

    async def run(case):
        return (await axon.request(case["word"])).text

    def score_correct(case, output):
        return output == case["word"]
"""


def test_scores_are_plotted_and_changed_cases_stand_side_by_side(project, model, visit):
    project.write("evals/echo.py", EVAL)
    model.always = "red"
    before = project.json("eval", "echo")["run_id"]
    model.always = "blue"
    project.axon("eval", "echo", "--against", before)
    page = visit(place="evals")
    points = page.locator(".plot a")
    expect(points).to_have_count(2)
    expect(points.last).to_have_attribute("aria-label", re.compile(r"0\.333 \(0\.061 to 0\.792\)"))

    points.last.locator("circle").click()
    expect(page.locator(".table").first).to_contain_text("could be chance")
    expect(page.locator(".card h2 + p")).to_have_text(["correct is broken", "correct is fixed"])
    expect(page.locator(".card").first.locator(".side pre")).to_have_text(["red", "blue"])
