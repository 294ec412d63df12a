"""Random values and exceptions, as source code that uses the names in `library.SHAPES`."""

from typing import NamedTuple


class Value(NamedTuple):
    """An expression, and an annotation that fits it."""

    source: str
    annotation: str


class Failure(NamedTuple):
    """An expression that raises, a class that catches it, and an expression that reads the caught `error`."""

    source: str
    caught_by: str
    reading: str


KEYS = [
    Value("None", "None"),
    Value("True", "bool"),
    Value("-7", "int"),
    Value("2**70", "int"),
    Value("2.0", "float"),
    Value("float('-inf')", "float"),
    Value("'-7'", "str"),
    Value("'NaN'", "str"),
    Value("'2027-03-01'", "str"),
    Value(r"'na\xefve \U0001f41d\n\0'", "str"),
    Value(r"b'\xff\0'", "bytes"),
    Value("Decimal('1.10')", "Decimal"),
    Value("date(2027, 3, 1)", "date"),
    Value("time(9, 30, tzinfo=UTC)", "time"),
    Value("timedelta(days=-1, microseconds=5)", "timedelta"),
    Value("datetime(2027, 3, 1, 9, 30, 0, 17)", "datetime"),
    Value("datetime(2027, 3, 1, tzinfo=timezone(timedelta(hours=5.5)))", "datetime"),
    Value("datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo('Europe/Paris'))", "datetime"),
    Value("UUID(int=12345)", "UUID"),
    Value("Path('data/a b.txt')", "Path"),
    Value("Colour.RED", "Colour"),
    Value("Colour.PAIR", "Colour"),
    Value("Level.HIGH", "Level"),
    Value("Access.READ | Access.WRITE", "Access"),
    Value("(1, ('a', None))", "tuple"),
    Value("frozenset({'x', 'y', 'z'})", "frozenset[str]"),
]
ATOMS = [
    *KEYS,
    Value("float('nan')", "float"),
    Value("-0.0", "float"),
    Value("set()", "set"),
    Value("{'$type': 'tuple', 'type': 'set', '$': [1]}", "dict"),
    Value("Taxed(10)", "Taxed"),
    Value("Verdict(isFraud=True, cents=3)", "Verdict"),
]
# In each, {0} is the inner value's source or its annotation.
WRAPPERS = [
    Value("[{0}]", "list[{0}]"),
    Value("({0}, 1)", "tuple[{0}, int]"),
    Value("{{'key': {0}}}", "dict[str, {0}]"),
    Value("Paid({0})", "Paid | Refused"),
    Value("Refused({0})", "Paid | Refused"),
    Value("Pair({0}, 2)", "Pair"),
    Value("Packet({0})", "Packet"),
    Value("Envelope(item={0})", "Envelope"),
]
FAILURES = [
    Failure("int('x')", "ValueError", "error.args"),
    Failure("{}[(1, 'a')]", "LookupError", "error.args"),
    Failure("open('no/such/file')", "FileNotFoundError", "(error.errno, error.filename, str(error))"),
    Failure(r"b'\xff'.decode()", "UnicodeDecodeError", "(error.object, error.start, str(error))"),
    Failure("json.loads('[1,')", "json.JSONDecodeError", "(error.pos, str(error))"),
    Failure("Decimal('x')", "ArithmeticError", "type(error).__name__"),
    Failure("Verdict(cents='x')", "pydantic.ValidationError", "type(error).__name__"),
    Failure("msgspec.json.decode('1', type=str)", "msgspec.ValidationError", "str(error)"),
    Failure("throw(subprocess.CalledProcessError(2, ['ls'], b'out'))", "subprocess.SubprocessError", "error.output"),
    Failure("throw(Declined('visa', code=Decimal(51)))", "Declined", "(error.code, str(error))"),
    Failure("throw(TimeoutError('theirs'))", "TimeoutError", "str(error)"),
    Failure("throw(ExceptionGroup('two', [KeyError(1), OSError(2)]))", "ExceptionGroup", "repr(error.exceptions)"),
]


def random_value(chance, depth=3):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(ATOMS)
    keys = [key.source for key in chance.sample(KEYS, 3)]
    shape = chance.choice(["set", "dict", "list", "wrapper", "wrapper", "wrapper"])
    if shape == "set":
        return Value(f"{{{', '.join(keys)}}}", "set")
    if shape == "dict":
        items = [f"{key}: {random_value(chance, depth - 1).source}" for key in keys]
        return Value(f"{{{', '.join(items)}}}", "dict")
    if shape == "list":
        items = [random_value(chance, depth - 1).source for _ in range(3)]
        return Value(f"[{', '.join(items)}]", "list")
    inner = random_value(chance, depth - 1)
    wrapper = chance.choice(WRAPPERS)
    return Value(wrapper.source.format(inner.source), wrapper.annotation.format(inner.annotation))
