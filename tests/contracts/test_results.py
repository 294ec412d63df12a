"""What a model, the log and a script get of a tool's result."""

import json
from textwrap import dedent

import pandas as pd
import pytest

from axon.core.json import canonical
from tests.support.entries import payloads
from tests.support.provider import call

TOOL = """
    import collections, dataclasses, datetime, itertools, sqlite3
    import msgspec, numpy as np, pandas as pd, polars as pl, pyarrow as pa, pydantic

    Point = collections.namedtuple("Point", "x y")
    sales = pd.DataFrame({"city": ["Oslo", "Bergen", "Oslo"], "year": [1, 1, 2], "sold": [1, 5, 2]})

    @dataclasses.dataclass
    class Box:
        inside: object

    class Tagged(msgspec.Struct, tag=True, rename="camel"):
        top_score: float

    class Anything(pydantic.BaseModel):
        item: object

    class Shortened:
        def __str__(self):
            return "[1, 2, ..., 99]"

    def _query(sql):
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        return database.execute(sql).fetchall()

    def get():
        return VALUE
"""


def table(columns, *rows):
    return {"columns": columns, "rows": list(rows)}


def returning(project, expression):
    project.tool(dedent(TOOL).replace("VALUE", expression))


RESULTS = {
    "Anything(item={frozenset([1]): 2})": {"item": {"[1]": 2}},
    "sales[:1]": table(["city", "year", "sold"], ["Oslo", 1, 1]),
    "sales[2:][['sold']]": table(["index", "sold"], [2, 2]),
    "sales[:0]": table(["city", "year", "sold"]),
    "sales.groupby('city').sold.sum()": table(["city", "sold"], ["Bergen", 5], ["Oslo", 3]),
    "sales.set_index(['city', 'year'])[:1]": table(["city", "year", "sold"], ["Oslo", 1, 1]),
    "sales.groupby('city').agg({'sold': ['min']})[:1]": table(["city", ["sold", "min"]], ["Bergen", 5]),
    "pd.DataFrame([[1, 2], [3, 4]], ['r', 'r'], ['c', 'c'])": table(["index", "c", "c"], ["r", 1, 2], ["r", 3, 4]),
    "pd.DataFrame({'at': pd.to_datetime(['2024-01-02', None]), 'n': [np.nan, np.inf]})": table(
        ["at", "n"], ["2024-01-02T00:00:00", None], [None, "Infinity"]
    ),
    "pd.Series([0, 0, 1]).value_counts()": table(["index", "count"], [0, 2], [1, 1]),
    "pd.Series([5, 6]).groupby([0, 1]).sum()": table(["index", "value"], [0, 5], [1, 6]),
    "sales[['sold']].rename_axis('row')[:1]": table(["row", "sold"], [0, 1]),
    "pd.crosstab(sales.city, sales.year)[:1]": table(["city", 1, 2], ["Bergen", 1, 0]) | {"column_axis": "year"},
    "sales[:1].pivot(index='city', columns='year')": (
        table(["city", ["sold", 1]], ["Oslo", 1]) | {"column_axis": [None, "year"]}
    ),
    "[pd.Series([1, 2]), pd.NaT, pd.NA]": [[1, 2], None, None],
    "pl.DataFrame({'a': [1, None], 'b': [0.5, float('nan')]})": table(["a", "b"], [1, 0.5], [None, "NaN"]),
    "pa.table([[1], ['x']], names=['a', 'a'])": table(["a", "a"], [1, "x"]),
    "[pa.chunked_array([[1], [2]]), pa.scalar(3), pl.Series([4])]": [[1, 2], 3, [4]],
    "np.array([(1, 2.5)], dtype=[('id', 'i4'), ('kg', 'f4')])": table(["id", "kg"], [1, 2.5]),
    "np.array([(1,)], dtype=[('id', 'i4')])[0]": {"id": 1},
    "np.array([[1, np.nan]])": [[1, "NaN"]],
    "np.array(['2024-01-02'], 'datetime64[ns]')": ["2024-01-02T00:00:00.000000000"],
    "[np.timedelta64(5, 'ns')]": ["5 nanoseconds"],
    "_query('SELECT 1 AS id, 2 AS id, 3 AS n')": [{"id": 1, "id (2)": 2, "n": 3}],
    "Box(Point(1, 2))": {"inside": {"x": 1, "y": 2}},
    "Tagged(float('-inf'))": {"type": "Tagged", "topScore": "-Infinity"},
    "{1: 'a', '1': 'b', '1 (2)': 'c', (1, 2): 'd', None: 'e'}": {
        "1": "a",
        "1 (3)": "b",
        "1 (2)": "c",
        "[1,2]": "d",
        "null": "e",
    },
    "{'squares': (n * n for n in range(3))}": {"squares": [0, 1, 4]},
    "[(1 // n for n in (1, 0))]": [
        [1, "[... cut: the next value raised ZeroDivisionError('integer division or modulo by zero') ...]"]
    ],
    "[Shortened()]": ["[1, 2, ..., 99] [... only the text of this Shortened is shown, which may leave parts out ...]"],
    "(datetime.date(2024, 1, 2), b'hi', {3})": ["2024-01-02", "aGk=", [3]],
}


@pytest.mark.parametrize("expression", RESULTS)
async def test_a_model_gets_every_part_of_a_result(project, model, expression):
    returning(project, expression)
    model.replies(call("get"), "Done.")
    await project.request()
    assert json.loads(model.said("tool")[0]) == RESULTS[expression]


async def test_an_endless_iterator_is_cut_with_a_note(project, model):
    returning(project, "[itertools.count()]")
    model.replies(call("get"), "Done.")
    [result] = payloads((await project.request()).entries, "capsule:result")
    assert result.data[0][-2:] == [99_999, "[... cut after 100,000 values ...]"]


async def test_logging_a_result_does_not_use_up_a_scripts_generator(project):
    returning(project, "{'squares': (n * n for n in range(3))}")
    project.script("""
        async def main():
            return list((await get())["squares"])
    """)
    assert (await project.run()).output == [0, 1, 4]


def test_code_gets_the_same_value_before_and_after_a_resume(project, model):
    project.settings('mode = "code"\npolicy.ask = ["send"]')
    project.tool("""
        from typing import NamedTuple

        class Point(NamedTuple):
            x: float

        def get() -> Point:
            return Point(float("inf"))

        def send(value: dict):
            return value
    """)
    model.replies(call("run_code", code="await send(await get())"), "Done.")
    project.axon("run", "-p", "Go", code=5)
    [(approval,)] = project.sql("SELECT id FROM waits")
    project.axon("approve", approval)
    assert model.said("tool") == ['{"x":"Infinity"}']


async def test_a_durable_script_gets_the_values_themselves(project):
    returning(project, "Point(1, float('nan')), sales.groupby('city').sum(), sales.groupby('city').sold.sum()")
    project.script("""
        DURABLE = True

        async def main():
            return await get()
    """)
    point, frame, series = (await project.run()).output
    assert repr(point) == "Point(x=1, y=nan)"
    assert frame.reset_index().to_dict("list") == {"city": ["Bergen", "Oslo"], "year": [1, 3], "sold": [5, 3]}
    assert series.to_dict() == {"Bergen": 5, "Oslo": 3}


async def test_a_step_keeps_a_tables_labels(project):
    project.script("""
        import pandas as pd

        DURABLE = True

        async def main():
            return await axon.step("load", lambda: pd.DataFrame({"n": [1]}, index=["Oslo"]))
    """)
    assert (await project.run()).output.to_dict() == {"n": {"Oslo": 1}}


def test_a_table_keeps_its_labels_on_the_command_line(project):
    returning(project, "sales.groupby('city').sold.sum()")
    assert json.loads(project.axon("call", "get").stdout) == {"Bergen": 5, "Oslo": 3}


async def test_a_series_still_stands_in_for_a_declared_list(project):
    project.tool("""
        import pandas as pd

        def get() -> list[int]:
            return pd.Series([1, 2], ["a", "b"])
    """)
    project.script("""
        DURABLE = True

        async def main():
            return await get()
    """)
    assert list((await project.run()).output) == [1, 2]


def test_the_text_that_a_replay_digests_is_as_released():
    frame = pd.DataFrame({"n": [1]}, index=["label"])
    assert canonical([frame, frame.n, float("inf")]) == '[{"n":[1]},[1],null]'
    assert canonical({1: frame, "b": 2}) == '{"1":{"n":[1]},"b":2}'
