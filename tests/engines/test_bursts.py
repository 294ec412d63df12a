"""Chunks that arrive in one read are handled together, and nobody can tell."""

import asyncio

import pytest

import axon
from tests.support.provider import Response, delta, frame, sse


def burst(*chunks):
    return Response([b"".join(map(frame, chunks))])


def words(*pieces):
    return burst(*(delta(content=piece) for piece in pieces), delta("stop"))


async def streamed(**options):
    """The kind and the text of each delta of a turn."""
    entries = [entry async for entry in axon.stream("Go", **options)]
    return [(entry.type.split(":")[2], entry.payload.content) for entry in entries if entry.type.endswith(":delta")]


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "Zq8mT3vXw1LpK7dRf5Hn")


async def test_each_chunk_is_a_delta_in_its_own_place(project, model):
    chunks = [delta(content="1"), delta(content="2"), delta(reasoning="3"), delta(content="4"), delta(content="5")]
    model.replies(burst(*chunks, delta("stop")))
    async with project.open():
        heard = await streamed()
    assert heard == [("message", "1"), ("message", "2"), ("thinking", "3"), ("message", "4"), ("message", "5")]


async def test_a_secret_across_two_bursts_is_masked(project, model):
    first = [delta(content="1 "), delta(content="Zq8mT3vXw1")]
    second = [delta(content="LpK7d"), delta(content="Rf5Hn"), delta(content=" 2"), delta("stop")]
    model.replies(words("1", "2"), Response([*burst(*first).parts, 0.05, *burst(*second).parts]))
    async with project.open():
        await streamed()
        heard = await streamed()
    assert "".join(text for _, text in heard) == "1 [secret:SHOP_TOKEN] 2"


def paced(pieces):
    return sse(*(part for piece in pieces for part in (0.001, delta(content=piece))), delta("stop"))


async def test_many_streams_at_once_each_get_all_of_their_chunks_in_order(project, model):
    pieces = [f"{number} " for number in range(40)]
    model.replies(*(paced(pieces) for _ in range(12)))
    async with project.open():
        heard = await asyncio.gather(*(streamed(fresh=True) for _ in range(12)))
    assert heard == [[("message", piece) for piece in pieces]] * 12
