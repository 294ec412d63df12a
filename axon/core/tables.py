"""Reads the tables of pandas, polars, pyarrow and NumPy. A library is only looked at once a project has imported it."""

import sys
from typing import Any, NamedTuple


class Column(NamedTuple):
    """A column of a table. Its name may be any value, and need not be unique."""

    name: Any
    values: list[Any]


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` for the classes of a module that may not be imported, or even installed."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def columns_of(value: Any) -> list[Column] | None:
    """A table's columns, its row labels first. None if the value is not a table."""
    if is_instance(value, "pandas", "DataFrame"):
        return row_labels(value) + [Column(name, _cells(series)) for name, series in value.items()]
    if is_instance(value, "pandas", "Series") and (value.name is not None or row_labels(value)):
        name = "value" if value.name is None else value.name
        return [*row_labels(value), Column(name, _cells(value))]
    if is_instance(value, "pandas", "MultiIndex"):
        return _levels(value)
    if is_instance(value, "polars", "DataFrame"):
        return [Column(series.name, series.to_list()) for series in value.get_columns()]
    if is_instance(value, "pyarrow", "Table", "RecordBatch"):
        return [Column(name, cells.to_pylist()) for name, cells in zip(value.column_names, value.columns, strict=True)]
    if is_instance(value, "numpy", "ndarray") and value.dtype.names and value.ndim == 1:
        return [Column(name, array_values(value[name])) for name in value.dtype.names]
    return None


def row_labels(table: Any) -> list[Column]:
    """The index of a pandas table, as columns. There are none for the default index, which only counts the rows."""
    index = table.index
    is_default = (
        is_instance(index, "pandas", "RangeIndex") and index.name is None and index.start == 0 and index.step == 1
    )
    return [] if is_default else _levels(index)


def column_axis(table: Any) -> Any:
    """What a table's column names are values of, as in a crosstab: a name, a list with one for each level, or None."""
    if not is_instance(table, "pandas", "DataFrame"):
        return None
    names = list(table.columns.names)
    if all(name is None for name in names):
        return None
    return names if len(names) > 1 else names[0]


def array_values(array: Any) -> Any:
    """A NumPy array or scalar as Python's own values."""
    if array.dtype.names:
        return list(array) if array.ndim else {name: array[name] for name in array.dtype.names}
    is_time = array.dtype.kind in "mM"  # `tolist` would give a bare count of nanoseconds.
    is_long_double = array.dtype.char in "gG"  # Python has no such type.
    if is_time or is_long_double:
        return [array_values(part) for part in array] if array.ndim else str(array)
    return array.tolist()


def _levels(index: Any) -> list[Column]:
    """A pandas index as one column for each of its levels."""
    columns = []
    for level, name in enumerate(index.names):
        if name is None:
            name = "index" if index.nlevels == 1 else f"level_{level}"
        columns.append(Column(name, _cells(index.get_level_values(level))))
    return columns


def _cells(series: Any) -> list[Any]:
    """The values of a pandas column, with None for each missing one, be it NaN, NaT or NA."""
    return [None if missing else cell for cell, missing in zip(series.tolist(), series.isna(), strict=True)]
