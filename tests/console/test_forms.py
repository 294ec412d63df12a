"""The form that runs a tool."""

import json

from playwright.sync_api import expect

from tests.support.console import button

SHIP = """
    from dataclasses import asdict, dataclass

    @dataclass
    class Place:
        street: str
        floor: int

    @dataclass
    class Address(Place):
        forward: Place | None = None

    @axon.tool(effect="none")
    def ship(to: Address, express: bool, note: str, weights: list[float], label: str = "parcel"):
        return [asdict(to), express, note, weights, label]
"""


def test_nested_values_empty_strings_and_mistakes_at_their_fields(project, visit):
    project.tool(SHIP, "post")
    page = visit(place="catalog")
    page.get_by_role("link", name="post.ship").click()
    page.get_by_label("street").fill("Elm")
    page.get_by_label("floor").fill("1.5")
    button(page, "Run tool").click()
    expect(page.get_by_label("floor")).to_have_accessible_description("Give a whole number.")
    expect(page.get_by_label("floor")).to_be_focused()
    expect(page.get_by_label("express")).to_have_accessible_description("Choose a value.")
    assert project.json("runs") == []

    page.get_by_label("floor").fill("2")
    page.get_by_label("forward").check()
    page.get_by_label("floor").last.fill("3")
    page.get_by_label("express").select_option("false")
    for weight in ("9", "0.5"):
        button(page, "Add to weights").click()
        page.keyboard.type(weight)
    button(page, "Remove this item").first.click()
    page.get_by_label("Send an empty string").check()
    button(page, "Run tool").click()

    address = {"street": "Elm", "floor": 2, "forward": {"street": "", "floor": 3}}
    assert json.loads(page.locator(".result pre").inner_text()) == [address, False, "", [0.5], ""]
