"""A closed project holds none of its log's files."""

import pytest

import axon


@pytest.mark.sqlite
async def test_the_connection_is_really_closed_when_the_project_is(project, model):
    """One that lingered would have lost its locks, and would give this process a stale view of the WAL."""
    model.replies("Hello")
    async with project.open() as opened:
        database = opened.log.database  # It is kept, as a stream that outlives the project keeps it.
        await axon.request("Hi")
        row = database.query("SELECT * FROM entries LIMIT 1", ())[0]
        assert database.try_entries([row[1:]], []) is None

    assert list(project.root.glob(".agent/axon.db-*")) == []
