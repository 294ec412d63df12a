"""The kit's fakes of resources."""

import pytest

import axon
from axon.testing import ProjectCopy


@pytest.fixture
def copy(project, tmp_path):
    project.write(
        "src/resources.py",
        """
        async def db():
            raise AssertionError("The real one was opened.")
            yield
        async def orders():
            yield f"orders in {await axon.resources.db}"
        """,
    )
    return ProjectCopy(project.root, tmp_path / "copy")


async def test_a_fake_from_a_fixture_reaches_the_resources_that_use_it(copy):
    copy.fake_resource("db", "memory")
    async with copy:
        assert await axon.resources.orders == "orders in memory"


async def test_a_fake_may_fail_to_open_and_then_be_replaced_until_it_is_open(copy):
    async with copy:
        copy.fake_resource("db", OSError("Down"))
        with pytest.raises(axon.ResourceError, match="'db' could not open: OSError: Down"):
            await axon.resources.orders
        copy.fake_resource("db", len)
        assert await axon.resources.db is len
        with pytest.raises(axon.ConfigError, match="open already"):
            copy.fake_resource("db", "late")


async def test_a_failure_as_a_fake_closes_fails_the_test(copy):
    async def db():
        yield "memory"
        raise AssertionError("A transaction is still open.")

    copy.fake_resource("db", db)
    async with copy:
        await axon.resources.db
    with pytest.raises(AssertionError, match="A transaction is still open"):
        copy.verify()


async def test_a_misspelt_fake_is_refused(copy):
    async with copy:
        with pytest.raises(axon.ConfigError, match="Did you mean 'orders'"):
            copy.fake_resource("order", [])


def test_an_async_function_that_does_not_yield_is_refused(copy):
    async def db():
        return "memory"

    with pytest.raises(axon.ConfigError, match="Have it `yield` its value"):
        copy.fake_resource("db", db)
