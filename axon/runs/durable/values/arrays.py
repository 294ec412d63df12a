"""Codecs for NumPy, pandas and polars. Text stays text in their parts, so that secrets in it are masked."""

from base64 import b64decode, b64encode
from importlib import import_module
from operator import attrgetter
from typing import Any

from axon.runs.durable.values.codec import Codec
from axon.runs.durable.values.problems import BadPart

_NUMERIC_KINDS = "biufcmM"  # NumPy's letters for booleans, numbers and times.
_POLARS_PARAMETERS = {
    "Array": ("inner", "size"),
    "Datetime": ("time_unit", "time_zone"),
    "Decimal": ("precision", "scale"),
    "Duration": ("time_unit",),
    "Enum": ("categories",),
    "List": ("inner",),
}


def _split_dtype(dtype: Any) -> list[Any]:
    if dtype.names:
        return [[(name, dtype[name]) for name in dtype.names]]
    return [dtype.subdtype or ("T" if dtype.kind == "T" else dtype.str)]


def _split_array(array: Any) -> list[Any]:
    content: Any
    if array.dtype.names:
        content = {name: array[name] for name in array.dtype.names}
    elif array.dtype.kind in _NUMERIC_KINDS:
        content = b64encode(array.tobytes()).decode()
    else:
        content = array.ravel().tolist()
    return [array.dtype, array.shape, content]


def _join_array(_: Any, dtype: Any, shape: tuple[int, ...], content: Any) -> Any:
    numpy = import_module("numpy")
    if dtype.kind in _NUMERIC_KINDS:
        return numpy.frombuffer(b64decode(content), dtype).reshape(shape).copy()
    array = numpy.empty(shape, dtype)
    cells = array if dtype.names else array.reshape(-1)
    for key, cell in content.items() if dtype.names else enumerate(content):
        cells[key] = cell
    return array


def _split_extension_array(array: Any) -> list[Any]:
    pandas = import_module("pandas")
    dtype = array.dtype
    if isinstance(dtype, pandas.StringDtype):
        return [list(array), dtype]
    if pandas.api.types.pandas_dtype(str(dtype)) != dtype:
        raise BadPart(f"has a column of the type `{dtype}`, which cannot be stored")
    return [list(array), str(dtype)]


def _cells(column: Any) -> Any:
    """The array behind a pandas Series or Index."""
    is_numpy = isinstance(column.dtype, import_module("numpy").dtype)
    return column.to_numpy() if is_numpy else column.array


def _split_zoned_times(array: Any) -> list[Any]:
    return [(array.tz_convert(None) if array.tz else array).to_numpy(), array.tz]


def _join_zoned_times(_: Any, times: Any, zone: Any) -> Any:
    array = import_module("pandas").array(times)
    return array.tz_localize("UTC").tz_convert(zone) if zone else array


def _join_timestamp(kind: Any, instant: Any, zone: Any) -> Any:
    return kind(instant).tz_localize("UTC").tz_convert(zone) if zone else kind(instant)


def _split_index(index: Any) -> list[Any]:
    has_frequency = index.dtype.kind in "mM"
    return [_cells(index), index.name, getattr(index, "freqstr", None) if has_frequency else None]


def _join_index(kind: Any, cells: Any, name: Any, frequency: str | None) -> Any:
    index = kind(cells, dtype=cells.dtype, name=name, tupleize_cols=False)
    if frequency:
        index.freq = frequency
    return index


def _join_series(kind: Any, cells: Any, index: Any, name: Any, attrs: dict[Any, Any]) -> Any:
    series = kind(cells, index=index, dtype=cells.dtype, name=name)
    series.attrs = attrs
    return series


def _split_frame(frame: Any) -> list[Any]:
    return [[_cells(column) for _, column in frame.items()], frame.index, frame.columns, frame.attrs]


def _join_frame(kind: Any, columns: list[Any], index: Any, names: Any, attrs: dict[Any, Any]) -> Any:
    pandas = import_module("pandas")
    by_position = {number: pandas.Series(cells, dtype=cells.dtype) for number, cells in enumerate(columns)}
    frame = kind(by_position, index=range(len(index)))
    frame.index = index
    frame.columns = names
    frame.attrs = attrs
    return frame


def _split_polars_type(dtype: Any) -> list[Any]:
    name = dtype.base_type().__name__
    if name == "Object":
        raise BadPart("has a column of the type `polars.Object`, which cannot be stored")
    if name == "Struct":
        return [name, [{field.name: field.dtype() if callable(field.dtype) else field.dtype for field in dtype.fields}]]
    parameters = [getattr(dtype, parameter) for parameter in _POLARS_PARAMETERS.get(name, ())]
    return [name, [parameter() if isinstance(parameter, type) else parameter for parameter in parameters]]


def _join_polars_type(base: Any, name: str, parameters: list[Any]) -> Any:
    kind = getattr(import_module("polars"), name)
    if not issubclass(kind, base):
        raise TypeError(f"{name} is not a data type")
    return kind(*parameters)


def _split_polars_series(series: Any) -> list[Any]:
    cells = series.to_physical() if series.dtype.is_temporal() else series  # Python's times have no nanoseconds.
    parts = [series.name, cells.to_list(), series.dtype]
    if series.dtype.is_nested() and not type(series)(*parts).equals(series):
        raise BadPart(f"has a column of the type `{series.dtype}`, which cannot be stored")
    return parts


def _join_polars_series(kind: Any, name: str, cells: list[Any], dtype: Any) -> Any:
    if dtype.is_temporal():
        return kind(name, cells, import_module("polars").Int64).cast(dtype)
    return kind(name, cells, dtype)


# The first that handles a class is used, so a subclass comes before its base.
ARRAY_CODECS = (
    Codec("numpy", "dtype", _split_dtype, subclasses=True),
    Codec("numpy", "ndarray", _split_array, _join_array),
    Codec(
        "numpy",
        "generic",
        lambda scalar: _split_array(import_module("numpy").asarray(scalar)),
        lambda *parts: _join_array(*parts)[()],
        subclasses=True,
    ),
    Codec("pandas", "DataFrame", _split_frame, _join_frame),
    Codec("pandas", "Series", lambda series: [_cells(series), series.index, series.name, series.attrs], _join_series),
    Codec(
        "pandas",
        "RangeIndex",
        attrgetter("start", "stop", "step", "name"),
        lambda kind, start, stop, step, name: kind(start, stop, step, name=name),
    ),
    Codec(
        "pandas",
        "MultiIndex",
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda kind, levels, codes, names: kind(levels, codes, names=names),
    ),
    Codec("pandas", "Index", _split_index, _join_index, subclasses=True),
    Codec(
        "pandas",
        "Categorical",
        attrgetter("codes", "categories", "ordered"),
        lambda kind, *parts: kind.from_codes(*parts),
    ),
    Codec("pandas.arrays", "DatetimeArray", _split_zoned_times, _join_zoned_times),
    Codec(
        "pandas.api.extensions",
        "ExtensionArray",
        _split_extension_array,
        lambda _, cells, dtype: import_module("pandas").array(cells, dtype),
        subclasses=True,
    ),
    Codec("pandas", "StringDtype", attrgetter("storage", "na_value")),
    Codec("pandas", "Timestamp", lambda moment: [moment.to_datetime64(), moment.tz], _join_timestamp),
    Codec("pandas", "Timedelta", lambda length: [length.to_timedelta64()]),
    Codec("pandas", "Interval", attrgetter("left", "right", "closed")),
    Codec(
        "pandas", "Period", attrgetter("ordinal", "freqstr"), lambda kind, number, unit: kind(ordinal=number, freq=unit)
    ),
    Codec("pandas.api.typing", "NAType", lambda _: [], lambda _: import_module("pandas").NA),
    Codec("pandas.api.typing", "NaTType", lambda _: [], lambda _: import_module("pandas").NaT),
    Codec("polars", "DataFrame", lambda frame: [frame.get_columns()]),
    Codec("polars", "Series", _split_polars_series, _join_polars_series),
    Codec("polars", "DataType", _split_polars_type, _join_polars_type, subclasses=True),
)
